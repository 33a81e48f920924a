"""Rows of a table as its reader hands them over, before any cell is interpreted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Block:
    """Consecutive rows, by column.

    Attributes:
        columns: The cells of each column. A column that is absent is empty in these rows.
        lines: Where each row starts in the file, for messages.
        unit: What `lines` counts.
        usual_decimal: The mark that `1.234` is assumed to have, if the format suggests one.
    """

    columns: Mapping[str, Sequence[Any]]
    lines: Sequence[int]
    unit: str = "line"
    usual_decimal: str | None = "."

    def column(self, name: str) -> Sequence[Any]:
        """The cells of a column."""
        return self.columns.get(name) or [None] * len(self.lines)


def concatenate(blocks: Iterable[Block]) -> Block:
    """All rows of one table as one block."""
    columns: dict[str, list[Any]] = {}
    lines: list[int] = []
    block = Block({}, [])
    for block in blocks:
        columns |= {name: [None] * len(lines) for name in block.columns if name not in columns}
        for name, cells in columns.items():
            cells += block.column(name)
        lines += block.lines
    return replace(block, columns=columns, lines=lines)
