"""Columns of categories."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp.estimators.table._column import Column, cells_of
from torch_rgmp.io._cells import as_text
from torch_rgmp.io._names import NameIndex, tidy

_MOST_LEVELS = 30_000


@dataclass
class CategoryColumn(Column):
    """One 0/1 feature per level. An empty cell or an unseen level sets none of them.

    A cell that is not a level as it stands still matches one that differs only in letter case.
    """

    kind = "category"
    levels: list[str]

    @classmethod
    def fit(cls, series: pd.Series) -> Self:
        counts = Counter(level for level in levels_of(series) if level is not None)
        return cls(sorted(level for level, _ in counts.most_common(_MOST_LEVELS)))

    def raw(self, series: pd.Series) -> sparse.csr_matrix:
        levels = levels_of(series)
        index = NameIndex(self.levels)
        found = {level: [] if level is None else index.find(level)[:1] for level in set(levels)}
        columns = [column for level in levels for column in found[level]]
        ends = np.cumsum([0, *(len(found[level]) for level in levels)])
        shape = (len(levels), len(self.levels))
        return sparse.csr_matrix((np.ones(len(columns)), columns, ends), shape)

    def describe(self) -> str:
        return f"category, {len(self.levels):,} level{'' if len(self.levels) == 1 else 's'}"


def levels_of(series: pd.Series) -> list[str | None]:
    """Cells as text, so that 7, 7.0, `"7"` and `"7.0"` are one level."""
    texts = [None if cell is None else as_text(cell) for cell in cells_of(series)]
    levels = {text: re.sub(r"^(-?\d+)\.0$", r"\1", tidy(text)) for text in set(texts) if text}
    return [levels[text] if text else None for text in texts]
