"""What errors and warnings share: how they quote the user's text and name an argument."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

# A message should fit a few lines of a terminal.
_QUOTED_CHARACTERS = 60
_LISTED_NAMES = 8
_CONTROLS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_FLAGS: ContextVar[Mapping[str, str]] = ContextVar("flags")


@contextmanager
def spelled_as(flags: Mapping[str, str]) -> Iterator[None]:
    """Within the block, messages name these arguments by their flags."""
    token = _FLAGS.set(flags)
    try:
        yield
    finally:
        _FLAGS.reset(token)


def argument(name: str) -> str:
    """An argument's name: `top_k`, or under the command `--top-k`."""
    return _FLAGS.get({}).get(name, name)


def option(name: str, value: object = None) -> str:
    """An argument to set: `decimal=` or `decimal=','`, or under the command `--decimal ','`."""
    flag = argument(name)
    shown = "" if value is None else repr(value)
    if flag == name:
        return f"{name}={shown}"
    if value is None or isinstance(value, bool):
        return flag
    return f"{flag} {shown}"


def printable(text: str) -> str:
    """`text` with escapes for the characters that a terminal would obey, or that XML forbids."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def shorten(value: object) -> str:
    """A cell or name as it is quoted in a message: on one line, and not too long."""
    text = str(value)
    if len(text) > _QUOTED_CHARACTERS:
        text = text[: _QUOTED_CHARACTERS - 3] + "..."
    return repr(text)


def listing(names: Sequence[object]) -> str:
    """The first few of many names."""
    listed = ", ".join(map(shorten, names[:_LISTED_NAMES]))
    if len(names) > _LISTED_NAMES:
        listed += f" and {len(names) - _LISTED_NAMES} more"
    return listed


class CellWarning(UserWarning):
    """Some cells of one column have the same problem. `first` is a message about the first."""

    def __init__(self, column: str, first: str, values: set[str], rows: int) -> None:
        super().__init__(column, first, values, rows)
        self.column = column
        self.first = first
        self.values = values
        self.rows = rows

    def add(self, later: "CellWarning") -> None:
        """Count in the same column's cells from a later batch."""
        self.values |= later.values
        self.rows += later.rows

    def __str__(self) -> str:
        count = len(self.values)
        values = "1 such value" if count == 1 else f"{count:,} such values"
        rows = "1 row" if self.rows == 1 else f"{self.rows:,} rows"
        return f"{self.first} ({values} in {rows})"
