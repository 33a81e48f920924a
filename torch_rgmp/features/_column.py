"""What the encoders of single columns have in common."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.messages import CellWarning, option, shorten
from torch_rgmp.io.cells import Cell, are_rare, clean, is_missing

Block: TypeAlias = np.ndarray | sparse.spmatrix

ROW_NUMBERS = "row of the file"  # the name of an index that holds the numbers for messages
_LEAST_UNREAD = 3  # fewer words among numbers, or unknown levels, may be those of a few odd rows
_MANY_LOST = 0.2  # of the cells: four times as many as training lets pass


@dataclass
class Column:
    """How one column becomes features. Its fields are its whole state, in JSON's types."""

    kind: ClassVar[str]

    def raw(self, series: pd.Series) -> Block:
        """Features `[n, k]` in their own units, with NaN for a missing number."""
        raise NotImplementedError

    def scaled(self, series: pd.Series) -> Block:
        """Features `[n, k]` of about unit size, with no NaN."""
        return self.raw(series)

    def without_rare(self, series: pd.Series) -> Self:
        """This column without what it knows of only one or two of the distinct rows `series`."""
        return self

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


def cells_of(series: pd.Series) -> list[Cell]:
    """The values of a column, with strings stripped and `None` for an empty cell."""
    return [clean(cell) for cell in series.tolist()]


def cell_message(series: pd.Series, row: int, problem: str) -> str:
    """A line about one cell."""
    cell = shorten(series.iloc[row])
    return f"column {shorten(series.name)}, row {_row_number(series, row)}: {cell} {problem}"


def _row_number(series: pd.Series, row: int) -> int:
    """Rows count from 1, and on from where a batch starts."""
    index = series.index
    if index.name == ROW_NUMBERS:
        return int(index[row])
    if isinstance(index, pd.RangeIndex) and index.step == 1:
        return index.start + row + 1
    return row + 1


def are_slips(series: pd.Series, rows: Sequence[int]) -> bool:
    """Whether these cells are rare in the column, of which `series` may be the latest batch."""
    filled_share = sum(cell is not None for cell in cells_of(series)) / len(series)
    rows_so_far = _row_number(series, len(series) - 1)
    return are_rare(len(rows), filled_share * rows_so_far)


def is_small_batch(X: object) -> bool:
    """Whether `X` is the latest batch of a file, and so short that its rows may all be slips."""
    if not isinstance(X, pd.DataFrame):
        return False
    rows_so_far = _row_number(X.iloc[:, 0], len(X) - 1)
    return are_rare(len(X), rows_so_far)


def has_many_strays(series: pd.Series, values: np.ndarray) -> bool:
    """Whether more than a few of the cells that hold something gave NaN."""
    is_filled = np.array([not is_missing(cell) for cell in cells_of(series)])
    is_stray = is_filled & np.isnan(values)
    return not are_rare(int(is_stray.sum()), is_filled.sum())


def refuse_unreadable(series: pd.Series, rows: Sequence[int], expected: str) -> None:
    """Refuse new rows if these cells show that the column is not written as in training.

    A word such as `TBD` says that there is no value. A cell with digits would lose one.
    """
    if not rows or are_slips(series, rows):
        return
    filled = sum(not is_missing(cell) for cell in cells_of(series))
    with_digits = [row for row in rows if re.search(r"\d", str(series.iloc[row]))]
    many_are_lost = len(with_digits) >= max(_LEAST_UNREAD, _MANY_LOST * filled)
    most_are_unread = 2 * len(rows) > filled and (with_digits or len(rows) >= _LEAST_UNREAD)
    if many_are_lost or most_are_unread:
        problem = (
            f"is not {expected}, and {len(rows):,} of {filled:,} cells cannot be read; write them "
            "as in training, or leave them empty"
        )
        raise ValueError(cell_message(series, (with_digits or rows)[0], problem))


def refuse_unknown_levels(series: pd.Series, rows: Sequence[int]) -> None:
    """Refuse new rows if these are all their filled cells, and not just one new level."""
    if len(rows) < _LEAST_UNREAD or are_slips(series, rows):
        return
    filled = sum(cell is not None for cell in cells_of(series))
    if len(rows) == filled and len(set(map(str, series.iloc[rows]))) > 1:
        problem = (
            "is not a level that the model knows, nor is any other cell there; write them as in "
            "training, or leave them empty"
        )
        raise ValueError(cell_message(series, rows[0], problem))


def warn_of_cells(series: pd.Series, rows: Sequence[int], problem: str) -> None:
    """Give one warning for these cells, if there are any."""
    if rows:
        first = cell_message(series, rows[0], problem)
        values = set(map(str, series.iloc[rows]))
        warnings.warn(CellWarning(str(series.name), first, values, len(rows)), stacklevel=2)


def without_cell_warnings() -> warnings.catch_warnings:
    """A block in which to read cells again that have been read, and warned of, before."""
    return warnings.catch_warnings(action="ignore", category=CellWarning)


def handle_strays(series: pd.Series, rows: Sequence[int], kind: str, *, strict: bool) -> None:
    """Report cells that are not of the column's kind.

    They are refused only while the kind is inferred, and if they are enough to put it in doubt.
    """
    if rows and strict and not are_slips(series, rows):
        problem = (
            f"is not a {kind}; fix the cell, or set the column's type with "
            f"{option('column_types')}: {kind!r} reads such cells as missing, 'category' keeps them"
        )
        raise ValueError(cell_message(series, rows[0], problem))
    warn_of_cells(series, rows, f"is not a {kind} and is read as missing")
