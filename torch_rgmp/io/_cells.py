"""Reading a column of cells as numbers, truth values, dates or text.

A cell is a stripped, non-empty string, `None` if it is empty, or a Python object if its format
has types. What a column holds depends on all its cells, so they are surveyed before any is
converted.
"""

import datetime
import math
import numbers
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

# Missing values in a column of numbers or dates. In a column of text they are text.
MISSING = frozenset(
    {"na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "?", "-", "--", ".", "\\n"}
    | {"\u2013", "\u2014", "#n/a", "#div/0!", "#value!", "#num!", "#ref!"}
)

_SPACES = " \u00a0\u202f\u2009'\u2019"
_UNIT = re.compile(r"^[$€£¥₹]\s?|(?<=^[-+\u2212])[$€£¥₹]\s?|\s?[$€£¥₹%]$")
_ACCOUNTING_NEGATIVE = re.compile(r"^\((.+)\)$|^(.+)-$")
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_PLAIN = r"[-+]?+(?:0|[1-9][0-9]{0,14}+)(?:\.[0-9]++)?+(?:[eE][-+]?+[0-9]++)?+"
_PLAIN_CELLS = re.compile(rf"(?:{_PLAIN}\0)*+")
# Integers of this size lose digits as floats. They are account numbers rather than amounts.
_LONG_INTEGER = 10**15


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[1-9][0-9]{{0,2}}(?:[{thousands}{_SPACES}][0-9]{{3}})++|[1-9][0-9]*+|0"
    digits = rf"(?:{whole})(?:[{decimal}][0-9]*+)?|[{decimal}][0-9]++"
    return re.compile(rf"[-+\u2212]?(?:(?:{digits})(?:e[-+]?[0-9]++)?|inf|infinity)", re.I | re.A)


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PYTHON = {
    ".": str.maketrans("\u2212", "-", "," + _SPACES),
    ",": str.maketrans("\u2212,", "-.", "." + _SPACES),
}


def clean(cell: Any) -> Any:
    """A value from a format that has types, as a cell."""
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, np.ndarray | tuple | set | frozenset):
        return list(cell)
    if cell is pd.NA or cell is pd.NaT or (isinstance(cell, float | np.floating) and cell != cell):
        return None
    return cell


def as_text(cell: Any) -> str:
    """A cell as a person would write it: 7.0 is `7`."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def parse_number(text: str, decimal: str) -> float | None:
    """The value of `text` with this decimal mark, or `None`. Codes such as 007 are not numbers."""
    if not text.isascii():
        text = text.translate(_FULL_WIDTH)
    if text.endswith((")", "-")):
        text = _ACCOUNTING_NEGATIVE.sub(r"-\1\2", text)
    bare = _UNIT.sub("", text, count=1)
    if not _NUMBER[decimal].fullmatch(bare):
        return None
    return float(bare.translate(_TO_PYTHON[decimal])) / (100 if text.endswith("%") else 1)


def is_number(cell: Any) -> bool:
    """Whether a cell is a number, with either decimal mark."""
    if isinstance(cell, str):
        return any(parse_number(cell, mark) is not None for mark in _NUMBER)
    return isinstance(cell, numbers.Real | Decimal)


class ColumnSurvey:
    """What the cells of a column seen so far have in common.

    Attributes:
        marks: The decimal marks with which every cell is a number.
        ambiguous: A cell, such as `1,234`, whose value depends on the mark.
    """

    def __init__(self) -> None:
        self.marks = set(_NUMBER)
        self.ambiguous: str | None = None
        self._kinds: set[str] = set()
        self._currencies: set[str] = set()
        self._has_gaps = False
        self._has_markers = False
        self._has_fractions = False
        self._has_long_integers = False
        self._plain = True

    @property
    def kind(self) -> str:
        """`number`, `truth`, `date` or `text`. A column of empty cells is one of numbers."""
        if not self._kinds:
            return "text" if self._has_markers else "number"
        is_code = self._has_long_integers and not self._has_fractions
        if len(self._kinds) > 1 or len(self._currencies) > 1 or not self.marks or is_code:
            return "text"
        return next(iter(self._kinds))

    def add(self, cells: Iterable[Any]) -> None:
        """Take more cells into account."""
        texts: dict[str, None] = {}
        for cell in cells:
            if isinstance(cell, str):
                texts[cell] = None
            else:
                self._add_typed(cell)
        tried_at_once = False
        for text in texts:
            if "text" in self._kinds:
                return
            self._add_text(text)
            if self._has_fractions and self.marks == {"."} and not tried_at_once:
                # Plain numbers could add nothing now, and one match over all is much faster.
                tried_at_once = True
                if _PLAIN_CELLS.fullmatch("\0".join(texts) + "\0"):
                    return

    def convert(self, cells: Sequence[Any], decimal: str) -> Any:
        """Surveyed cells as an array whose type depends only on the survey."""
        if self.kind == "text":
            return text_array(cells)
        if self.kind == "date":
            dates = [_naive(cell) if isinstance(cell, datetime.date) else None for cell in cells]
            return np.array(dates, dtype="datetime64[us]")
        if not self._plain:
            values = {cell: _value(cell, decimal) for cell in set(cells)}
            cells = [values[cell] for cell in cells]
        column = np.array(cells, dtype=np.float64)
        if self._has_gaps or self._has_markers or self._has_fractions:
            return column
        return column.astype(bool if self.kind == "truth" else np.int64)

    def _add_typed(self, cell: Any) -> None:
        if cell is None:
            self._has_gaps = True
        elif isinstance(cell, bool | np.bool_):
            self._kinds.add("truth")
        elif isinstance(cell, float | np.floating | Decimal):
            self._kinds.add("number")
            self._has_fractions = True
        elif isinstance(cell, int | np.integer):
            size = abs(int(cell))
            self._kinds.add("number" if size < 1e308 else "text")
            self._has_long_integers |= size >= _LONG_INTEGER
        else:
            self._kinds.add("date" if isinstance(cell, datetime.date) else "text")

    def _add_text(self, text: str) -> None:
        self._plain = self._plain and bool(_PLAIN_CELLS.fullmatch(text + "\0"))
        lower = text.lower()
        if lower in MISSING:
            self._has_markers = True
            return
        if lower in ("true", "false"):
            self._kinds.add("truth")
            return
        values = {m: value for m in self.marks if (value := parse_number(text, m)) is not None}
        self.marks = set(values)
        self._kinds.add("number" if values else "text")
        if len(set(values.values())) > 1:
            self.ambiguous = self.ambiguous or text
            self._plain = False
        if (unit := _UNIT.search(text)) and not text.endswith("%"):
            self._currencies.add(unit[0].strip())
        if text.lstrip("+-").isdigit():
            self._has_long_integers |= any(abs(v) >= _LONG_INTEGER for v in values.values())
        else:
            self._has_fractions = True


def text_array(cells: Sequence[Any]) -> np.ndarray:
    """Cells as an object array of strings, lists, and `None` where they are empty."""
    texts = (c if c is None or isinstance(c, str | list) else as_text(c) for c in cells)
    return np.fromiter(texts, dtype=object, count=len(cells))


def _naive(date: datetime.date) -> datetime.date:
    return date.replace(tzinfo=None) if isinstance(date, datetime.datetime) else date


def _value(cell: Any, decimal: str) -> float:
    if not isinstance(cell, str):
        return math.nan if cell is None else float(cell)
    if cell.lower() in ("true", "false"):
        return float(cell.lower() == "true")
    value = parse_number(cell, decimal)
    return math.nan if value is None else value
