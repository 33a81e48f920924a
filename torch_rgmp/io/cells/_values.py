"""Cells, and the words for true, false and no value."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd

Cell: TypeAlias = Any  # a workbook, a Parquet file or a DataFrame may hold any object
T = TypeVar("T")

# Only these make a column one of truth values: the other words may as well be categories.
BOOLEANS = {"true": 1.0, "false": 0.0}
TRUTH = (
    BOOLEANS
    | dict.fromkeys(["yes", "y", "t", "1", "1.0"], 1.0)
    | dict.fromkeys(["no", "n", "f", "0", "0.0"], 0.0)
)
_MISSING = frozenset(
    {"na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "?", "-", "--", ".", "\\n"}
    | {"\u2013", "\u2014", "#n/a", "#div/0!", "#value!", "#num!", "#ref!"}
)
_CELLS_PER_SLIP = 20  # with day and month swapped, more than half of all dates are bad


class Text(str):
    """A cell that its file marks as text, so that its column is not one of numbers."""


def clean(value: object) -> Cell:
    """A value from a format that has types, as a cell."""
    if isinstance(value, str):
        return value.strip() or None
    if isinstance(value, np.ndarray | tuple | set | frozenset):
        return list(value)
    is_nan = isinstance(value, float | np.floating) and value != value
    if is_nan or value is pd.NA or value is pd.NaT:
        return None
    return value


def as_text(cell: Cell) -> str:
    """A cell as a person would write it: 7.0 is `7`."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def is_missing(cell: Cell) -> bool:
    """Whether a cell stands for no value among numbers or dates. Among texts, `NA` is a text."""
    return cell is None or (isinstance(cell, str) and cell.lower() in _MISSING)


def are_rare(bad: int, cells: float) -> bool:
    """Whether so few of a column's cells are bad that they are slips, and not another format."""
    return bad * _CELLS_PER_SLIP <= cells


def map_distinct(convert: Callable[[Cell], T], cells: Sequence[Cell]) -> list[T]:
    """`convert` of each cell, called once for each distinct text."""
    done = {text: convert(text) for text in {cell for cell in cells if isinstance(cell, str)}}
    return [done[cell] if isinstance(cell, str) else convert(cell) for cell in cells]
