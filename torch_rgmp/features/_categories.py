"""Columns of categories, with one level in a cell or several."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import pandas as pd
from scipy import sparse

from torch_rgmp._utils.labels import ones_at
from torch_rgmp._utils.names import NameIndex, fold, tidy
from torch_rgmp.features._column import Column, cells_of, refuse_unknown_levels, warn_of_cells
from torch_rgmp.io.cells import TRUTH, Cell, are_rare, as_text, map_distinct, to_code

_MOST_LEVELS = 30_000  # as many features as a column of text may have
_SEPARATORS = "|;,"
_USUAL_ROWS = 3  # of a level that is no one-off


@dataclass
class CategoryColumn(Column):
    """One 0/1 feature per level. An empty cell or an unseen level sets none of them.

    A cell that is no level as it stands matches one that differs only in letter case, or else the
    only one with its value: a spreadsheet saves `02134` as `2134`, and an export `yes` as `TRUE`.

    Attributes:
        is_closed: Whether nearly all training rows had a usual level, so that new rows should too.
    """

    kind = "category"
    levels: list[str]
    is_closed: bool = False

    @classmethod
    def fit(cls, series: pd.Series) -> Self:
        counts: Counter[Any] = Counter(map_distinct(_level, cells_of(series)))
        del counts[None]
        counts = _by_commonest_spelling(counts)
        column = cls(sorted(level for level, _ in counts.most_common(_MOST_LEVELS)))
        one_offs = sum(count for count in counts.values() if count < _USUAL_ROWS)
        column.is_closed = len(counts) > 1 and are_rare(one_offs, counts.total())
        return column

    def raw(self, series: pd.Series) -> sparse.csr_matrix:
        levels = map_distinct(_level, cells_of(series))
        found = map_distinct(self._find, levels)
        unseen = [row for row, level in enumerate(levels) if level and not found[row]]
        if self.is_closed:
            refuse_unknown_levels(series, unseen)
        warn_of_cells(series, unseen, "is not a level that the model knows, and is read as empty")
        return ones_at(found, len(self.levels)).astype(float)

    def describe(self) -> str:
        return f"category, {len(self.levels):,} level{'' if len(self.levels) == 1 else 's'}"

    def _find(self, level: str | None) -> list[int]:
        if level is None:
            return []
        if found := self._by_name.find(level):
            return found[:1]
        found = self._by_value.get(self._value(level), [])
        return found if len(found) == 1 else []

    def _value(self, level: str) -> float | None:
        return TRUTH.get(level.lower(), to_code(level)) if self._holds_truth else to_code(level)

    @cached_property
    def _holds_truth(self) -> bool:
        """Not so for `F` beside `M`, or `1` beside `2`."""
        values = {TRUTH.get(level.lower()) for level in self.levels}
        return None not in values or {0, 1} <= values

    @cached_property
    def _by_name(self) -> NameIndex:
        return NameIndex(self.levels)

    @cached_property
    def _by_value(self) -> dict[float | None, list[int]]:
        positions = defaultdict(list)
        for position, level in enumerate(self.levels):
            positions[self._value(level)].append(position)
        return {**positions, None: []}


@dataclass
class SetColumn(CategoryColumn):
    """Any number of levels in a cell, as a list or as `Norway, Spain`."""

    kind = "set"

    @classmethod
    def fit(cls, series: pd.Series) -> Self:
        cells = cells_of(series)
        rows = map_distinct(partial(levels_in, separators=separator_of(cells)), cells)
        counts = _by_commonest_spelling(Counter(level for row in rows for level in row))
        return cls(sorted(level for level, _ in counts.most_common(_MOST_LEVELS)))

    def raw(self, series: pd.Series) -> sparse.csr_matrix:
        separators = "".join(set(_SEPARATORS).difference(*self.levels))
        rows = map_distinct(partial(levels_in, separators=separators), cells_of(series))
        found = {level: self._find(level) for level in set().union(*rows)}
        unseen = [i for i, row in enumerate(rows) if not all(found[level] for level in row)]
        warn_of_cells(series, unseen, "has a level that the model does not know, which is left out")
        places = [sorted({j for level in row for j in found[level]}) for row in rows]
        return ones_at(places, len(self.levels)).astype(float)

    def describe(self) -> str:
        return super().describe().replace("category,", "set of")


def _by_commonest_spelling(counts: Counter[str]) -> Counter[str]:
    """The counts with levels that differ only in letter case as one."""
    spellings: dict[str, str] = {}
    merged: Counter[str] = Counter()
    for level, count in counts.most_common():
        merged[spellings.setdefault(fold(level), level)] += count
    return merged


def separator_of(cells: Sequence[Cell]) -> str:
    """What joins the levels in these cells, or `""` if nothing does."""
    texts = "".join({cell for cell in cells if isinstance(cell, str)})
    return next((mark for mark in _SEPARATORS if mark in texts), "")


def levels_in(cell: Cell, separators: str) -> list[str]:
    """The distinct levels of one cell."""
    parts = cell if isinstance(cell, list) else [cell]
    if isinstance(cell, str):
        parts = re.split(f"[{separators}\n]", cell.removeprefix("[").removesuffix("]"))
        parts = [part.strip().strip("'\"") for part in parts]
    return list(filter(None, dict.fromkeys(map(_level, parts))))


def _level(cell: Cell) -> str | None:
    """A cell as text, so that 7, 7.0, `"7"` and `"7.0"` are one level."""
    return None if cell is None else re.sub(r"^(-?\d+)\.0$", r"\1", tidy(as_text(cell)))
