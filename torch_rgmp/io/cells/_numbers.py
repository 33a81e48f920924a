"""One cell as a number: with either decimal mark, thousands separators, a currency or percent."""

import math
import numbers
import re
import sys
from collections.abc import Iterable
from decimal import Decimal

from torch_rgmp.io.cells._values import TRUTH, Cell, as_text, is_missing

# A float holds this many digits. Longer whole numbers are account numbers rather than amounts.
EXACT_DIGITS = 15
UNIT = re.compile(r"^[$€£¥₹]\s?|(?<=^[-+\u2212])[$€£¥₹]\s?|\s?[$€£¥₹%]$")

_SPACES = " \u00a0\u202f\u2009'\u2019"
_ACCOUNTING_NEGATIVE = re.compile(r"^\((.+)\)$|^(.+)-$")
_LEADING_ZEROS = re.compile(r"^0+(?=[0-9])")
_PLAIN = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9]|\.0)?")
_WITH_UNIT = re.compile(r"(.{0,30}?[0-9])\s?((?:[^\W\d_]|°)[^\s0-9,;|]{0,11})")
_TICKS = {"x", "\u00d7", "\u2713", "\u2714", "\u2714\ufe0f", "\u2611", "\u2705"}
_DIGITS_TO_ONE = str.maketrans("23456789", "1" * 8)
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[1-9][0-9]{{0,2}}(?:[{thousands}{_SPACES}][0-9]{{3}})++|[1-9][0-9]*+|0"
    digits = rf"(?:{whole})(?:[{decimal}][0-9]*+)?|[{decimal}][0-9]++"
    return re.compile(rf"[-+\u2212]?(?:(?:{digits})(?:e[-+]?[0-9]++)?|inf|infinity)", re.I | re.A)


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PYTHON = {
    ".": str.maketrans("\u2212", "-", "," + _SPACES),
    ",": str.maketrans("\u2212,", "-.", "." + _SPACES),
}


def readings(text: str) -> dict[str, float]:
    """The value of a text under each decimal mark that fits it. A code such as 007 has none."""
    if not text.isascii():
        text = text.translate(_FULL_WIDTH)
    if text.endswith((")", "-")):
        text = _ACCOUNTING_NEGATIVE.sub(r"-\1\2", text)
    bare = UNIT.sub("", text, count=1)
    divisor = 100 if text.endswith("%") else 1
    marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(bare)]
    return {mark: float(bare.translate(_TO_PYTHON[mark])) / divisor for mark in marks}


def shapes(texts: list[str]) -> set[str]:
    """Texts that are written in the same ways, but far fewer: 1.11 stands for 2.50 and 9.99."""
    found = "\0".join(texts).translate(_DIGITS_TO_ONE).replace("10", "11").split("\0")
    if len(found) != len(texts):  # one of them holds a NUL itself
        return set(texts)
    return set(found)


def is_number(cell: Cell) -> bool:
    """Whether a cell is a number, with either decimal mark."""
    if isinstance(cell, str):
        return bool(readings(cell))
    return isinstance(cell, numbers.Real | Decimal)


def is_plain_number(text: str) -> bool:
    """Whether nothing is lost when a text becomes a number, as it would be for 1.10 or 5%."""
    return len(text) <= EXACT_DIGITS and bool(_PLAIN.fullmatch(text))


def split_unit(cell: Cell) -> tuple[Cell, str | None]:
    """`90 Mins` as `90` and `min`. Any other cell comes back whole, with no unit."""
    match = _WITH_UNIT.fullmatch(cell) if isinstance(cell, str) else None
    if match is None or not readings(match[1]):
        return cell, None
    unit = match[2].lower().removesuffix(".")
    if len(unit) > 2:  # "ms" is no plural
        unit = unit.removesuffix("s")
    return match[1], unit


def is_code(cell: Cell) -> bool:
    """Whether a cell holds digits that are not an amount: 007, or too many for a float."""
    is_digits = isinstance(cell, str) and cell.isdigit()
    return is_digits and len(cell) > 1 and (cell[0] == "0" or len(cell) > EXACT_DIGITS)


def is_ambiguous(cell: Cell) -> bool:
    """Whether a cell's value depends on the decimal mark, as that of `1,234` does."""
    return isinstance(cell, str) and bool(re.search("[.,]", cell)) and len(readings(cell)) > 1


def shown_decimal(cells: Iterable[Cell]) -> str | None:
    """The decimal mark that cells such as `2,5` show, unless others show the other one."""
    found = map(readings, shapes([cell for cell in cells if isinstance(cell, str)]))
    marks = {mark for values in found if len(values) == 1 for mark in values}
    return marks.pop() if len(marks) == 1 else None


def to_number(cell: Cell, decimal: str | None = None, *, letters: bool = False) -> float | None:
    """The value of a cell in a column of numbers: NaN if it is missing, `None` if it has none.

    Args:
        cell: Among numbers, 007 is 7, and `true` and `yes` are 1.
        decimal: The mark of a cell that fits both; by default the point.
        letters: Whether `T`, `F`, `Y` and `N` are truth values too.
    """
    if is_missing(cell):
        return math.nan
    if isinstance(cell, int) and abs(cell) > sys.float_info.max:
        return math.inf
    if not isinstance(cell, str):
        return float(cell) if is_number(cell) else None
    values = readings(_LEADING_ZEROS.sub("", cell))
    if decimal in values:
        return values[decimal]
    if values:
        return next(iter(values.values()))
    if len(cell) == 1 and not letters:
        return None
    return TRUTH.get(cell.lower())


def to_code(text: str) -> float | None:
    """The value that a code keeps when a spreadsheet takes it for a number: 7 for 007."""
    if UNIT.search(text) or sum(map(str.isdigit, text.lstrip("0"))) > EXACT_DIGITS:
        return None
    return next(iter(readings(_LEADING_ZEROS.sub("", text)).values()), None)


def to_label(cell: Cell) -> float | None:
    """The value of a cell in a label's column: 1, 0, -1, NaN if it is missing, or else `None`."""
    text = "?" if cell is None else as_text(cell).lower()
    if is_missing(text) and text not in ("-", "none"):  # these two may as well mean "no"
        return math.nan
    if text in _TICKS:
        return 1.0
    if text in TRUTH:
        return TRUTH[text]
    value = readings(text.replace(",", ".")).get(".")
    return value if value in (0, 1, -1) else None
