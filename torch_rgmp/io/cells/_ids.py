"""What makes a column one of ids, and when two cells hold the same value."""

import datetime
import re
from collections.abc import Hashable, Sequence

from torch_rgmp._utils.messages import printable
from torch_rgmp._utils.names import tidy
from torch_rgmp.io.cells._dates import DateFormat
from torch_rgmp.io.cells._numbers import to_code, to_number
from torch_rgmp.io.cells._values import Cell, as_text, is_missing

DISTINCT_IDS = 0.9  # of the rows; an export may hold a few of them twice

_ID_WORDS = {"id", "uid", "uuid", "guid"}
_ID_NAMES = {"index", "idx", "key", "row", "rowid", "docid", "unnamed 0", "index level 0"}
_SERIAL = re.compile(r"[a-z]{0,10}[-_#]?[0-9][-_0-9]*|(?=.*[0-9])[0-9a-f-]{16,}", re.I)
_DAY_FIRST = DateFormat(day_first=True, dotted_day_first=True)
_SPREADSHEET_EPOCH = datetime.datetime(1899, 12, 30)
_SHOWN_DIGITS = 7  # a spreadsheet saves no more of a fraction than it shows


def is_id_name(name: str) -> bool:
    """Whether a column's name is like `id`, `ticketId` or `doc_id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words = re.findall(r"[^\W_]+", spaced.lower())
    if not words:
        return False
    return words[0] in _ID_WORDS or words[-1] in _ID_WORDS or " ".join(words) in _ID_NAMES


def are_serials(texts: Sequence[str]) -> bool:
    """Such as `DOC-17`; or keys of one length, such as `eebbqej` and `ed00q6i`."""
    have_one_length = len(set(map(len, texts))) == 1
    are_keys = have_one_length and all(re.fullmatch("[0-9a-z]+", text) for text in texts)
    return (are_keys and not "".join(texts).isalpha()) or all(map(_SERIAL.fullmatch, texts))


def id_key(cell: Cell) -> str:
    """The form in which an id stays the same when a spreadsheet saves `007` as `7`."""
    text = as_text(cell)
    value = to_code(text) if text.replace(".", "").isdecimal() else None
    return as_text(value) if value is not None and value.is_integer() else text


def are_alike(first: Cell, second: Cell) -> bool:
    """Whether two cells hold the same, though a spreadsheet may have saved one in its own way."""
    return first == second or not meanings(first).isdisjoint(meanings(second))


def meanings(cell: Cell) -> set[Hashable]:
    """What a cell may stand for, under either decimal mark and either order of day and month."""
    if is_missing(cell):
        return {None}
    numbers = {to_number(cell, mark) for mark in ".,"}
    if None not in numbers:
        return {_rounded(number) for number in numbers if number is not None}
    text = " ".join(map(as_text, cell)) if isinstance(cell, list) else as_text(cell)
    dates = {order.parse(text) for order in (_DAY_FIRST, _DAY_FIRST.swapped())}
    times = {date for date in dates if date is not None}
    if times:
        return {*map(_to_the_minute, times), *map(_as_serial, times)}
    words = tuple(re.findall(r"\w+", tidy(printable(text))))
    return {words or text}


def _rounded(number: float) -> float:
    return number if number.is_integer() else float(f"{number:.{_SHOWN_DIGITS}g}")


def _to_the_minute(date: datetime.datetime) -> datetime.datetime:
    return date.replace(second=0, microsecond=0)


def _as_serial(date: datetime.datetime) -> float:
    """The number that a spreadsheet saves for a date whose cell has lost its format."""
    return _rounded((date - _SPREADSHEET_EPOCH) / datetime.timedelta(days=1))
