"""What the encoders of single columns have in common."""

from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from torch_rgmp.io._cells import MISSING, clean
from torch_rgmp.io._types import shorten


@dataclass
class Column:
    """How one column becomes features. Its fields are its whole state, in JSON's types."""

    kind: ClassVar[str]

    def raw(self, series: pd.Series) -> Any:
        """Features `[n, k]` in their own units, with NaN for a missing number."""
        raise NotImplementedError

    def scaled(self, series: pd.Series) -> Any:
        """Features `[n, k]` of about unit size, with no NaN."""
        return self.raw(series)

    def describe(self) -> str:
        """How the column is read, in a few words."""
        raise NotImplementedError


@dataclass
class IdColumn(Column):
    kind = "id"

    def describe(self) -> str:
        return "id, not a feature"


@dataclass
class IgnoredColumn(Column):
    kind = "ignore"
    empty: bool = False

    def describe(self) -> str:
        return "ignored, because it is empty" if self.empty else "ignored"


def cells_of(series: pd.Series) -> list[Any]:
    """The values of a column, with strings stripped and `None` for an empty cell."""
    return [clean(cell) for cell in series.tolist()]


def is_missing(cell: Any) -> bool:
    """Whether a cell of a column of numbers or dates stands for no value."""
    return cell is None or (isinstance(cell, str) and cell.lower() in MISSING)


def cell_message(series: pd.Series, row: int, problem: str) -> str:
    """A line about one cell. Rows count from 1, and on from where a batch starts."""
    index = series.index
    start = index.start if isinstance(index, pd.RangeIndex) and index.step == 1 else 0
    cell = shorten(series.iloc[row])
    return f"column {shorten(series.name)}, row {start + row + 1}: {cell} {problem}"
