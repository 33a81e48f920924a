"""Whether all cells of a column are numbers, truth values or dates, and their conversion."""

import datetime
import sys
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache, partial

import numpy as np

from torch_rgmp.io.cells._numbers import (
    EXACT_DIGITS,
    UNIT,
    is_ambiguous,
    readings,
    shapes,
    to_number,
)
from torch_rgmp.io.cells._values import BOOLEANS, Cell, as_text, is_missing, map_distinct

_KINDS = {"number", "truth", "date", "text"}
_CELLS_AT_ONCE = 1024  # a column of texts is given up after this many


class Survey:
    """What the cells of a column have in common. It takes them in any number of batches.

    It gathers their traits. Beside their kinds, these are: `gap`, an empty cell; `marker`, a word
    such as `NA`; `.` or `,`, a decimal mark that a cell shows; `ambiguous`, a number that fits both
    marks; `fraction`; `long`, more digits than a float holds; and `currency $` and the like.
    """

    def __init__(self) -> None:
        self._traits: set[str] = set()

    def add(self, cells: Sequence[Cell]) -> None:
        """Take more cells into account."""
        for start in range(0, len(cells), _CELLS_AT_ONCE):
            if "text" in self._traits:
                return
            some = cells[start : start + _CELLS_AT_ONCE]
            examples = {type(cell): cell for cell in some}  # one stands for all of its type
            if int in examples:
                examples[int] = max((cell for cell in some if type(cell) is int), key=abs)
            if str in examples:
                del examples[str]
                texts = [cell for cell in some if type(cell) is str]
                self._traits.update(*map(_text_traits, shapes(texts)))
            self._traits.update(*map(_typed_traits, examples.values()))

    @property
    def kind(self) -> str:
        """`number`, `truth`, `date` or `text`. A column of empty cells is one of numbers."""
        traits = self._traits
        kinds = traits & _KINDS
        if not kinds:
            return "text" if "marker" in traits else "number"
        currencies = [trait for trait in traits if trait.startswith("currency")]
        holds_codes = "long" in traits and "fraction" not in traits
        if len(kinds) > 1 or len(currencies) > 1 or {".", ","} <= traits or holds_codes:
            return "text"
        return kinds.pop()

    @property
    def decimal(self) -> str | None:
        """The decimal mark that a column of numbers shows."""
        if self.kind != "number":
            return None
        return next((mark for mark in ".," if mark in self._traits), None)

    @property
    def needs_decimal(self) -> bool:
        """Whether it is a column of numbers that leaves the value of one, such as `1,234`, open."""
        return "ambiguous" in self._traits and self.kind == "number" and not self.decimal

    def convert(self, cells: Sequence[Cell], decimal: str | None) -> np.ndarray:
        """Surveyed cells as an array whose type depends only on the survey."""
        if self.kind == "text":
            return text_array(cells)
        if self.kind == "date":
            return np.array(list(map(_clock_time, cells)), dtype="datetime64[us]")
        values = _numbers(cells, decimal)
        if self._traits & {"gap", "marker", "fraction"}:
            return values
        return values.astype(bool if self.kind == "truth" else np.int64)


def text_array(cells: Sequence[Cell]) -> np.ndarray:
    """Cells as an object array of strings, lists, and `None` where they are empty."""
    texts = (cell if cell is None or type(cell) in (str, list) else as_text(cell) for cell in cells)
    return np.fromiter(texts, dtype=object, count=len(cells))


@lru_cache(maxsize=4096)
def _text_traits(text: str) -> tuple[str, ...]:
    if is_missing(text):
        return ("marker",)
    values = readings(text)
    if not values:
        return ("truth" if text.lower() in BOOLEANS else "text",)
    traits = ["number"]
    if len(values) == 1:
        traits += values
    if is_ambiguous(text):
        traits.append("ambiguous")
    unit = UNIT.search(text)
    if unit and not text.endswith("%"):
        traits.append(f"currency {unit[0].strip()}")
    digits = text.lstrip("+-")
    if not digits.isdigit():
        traits.append("fraction")
    elif len(digits) > EXACT_DIGITS:
        traits.append("long")
    return tuple(traits)


def _typed_traits(cell: Cell) -> tuple[str, ...]:
    if cell is None:
        return ("gap",)
    if isinstance(cell, bool):
        return ("truth",)
    if isinstance(cell, float | np.floating | Decimal):
        return ("number", "fraction")
    if isinstance(cell, int) and abs(cell) < sys.float_info.max:
        return ("number", "long") if abs(cell) >= 10**EXACT_DIGITS else ("number",)
    return ("date" if isinstance(cell, datetime.date) else "text",)


def _numbers(cells: Sequence[Cell], decimal: str | None) -> np.ndarray:
    plain = cells
    if decimal == ",":
        plain = [c.replace(".", "").replace(",", ".") if isinstance(c, str) else c for c in cells]
    with suppress(ValueError):  # NumPy reads plain numbers, and is far quicker
        return np.array(plain, dtype=np.float64)
    return np.array(map_distinct(partial(to_number, decimal=decimal), cells), dtype=np.float64)


def _clock_time(cell: Cell) -> datetime.date | None:
    if isinstance(cell, datetime.datetime):
        return cell.replace(tzinfo=None)
    return cell if isinstance(cell, datetime.date) else None
