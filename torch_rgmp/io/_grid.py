"""What CSV files and spreadsheets share: finding the header, and cutting rows into blocks."""

import fnmatch
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, islice
from typing import Any

from torch_rgmp.io import _limits
from torch_rgmp.io._block import Block
from torch_rgmp.io._cells import as_text, is_number
from torch_rgmp.io._names import fold, tidy
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import Options, shorten

Row = tuple[int, list[Any]]

# The header is looked for among this many rows that are not blank.
SAMPLE_ROWS = 50
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.I)


def filled_rows(rows: Iterator[Row], options: Options) -> Iterator[Row]:
    """The rows that are not blank, from `header_row` on."""
    filled = (row for row in rows if row[1].count(None) < len(row[1]))
    return dropwhile(lambda row: row[0] < (options.header_row or 1), filled)


def find_header(sample: Sequence[Row], options: Options) -> int:
    """The position of the header among a table's first rows, below any title."""
    if options.header_row is not None:
        return 0
    rows = [cells for _, cells in sample]
    guess = next(i for i in range(len(rows)) if not _is_title(rows[i], rows[i + 1 :]))
    if any(is_number(cell) for cell in rows[guess]):
        guess = 0
    named = (i for i in (guess, *range(len(rows))) if names_a_column(rows[i], options))
    return next(named, guess)


def names_a_column(cells: list[Any], options: Options) -> bool:
    """Whether a row holds a name that the caller expects in the header."""
    names = {fold(cell) for cell in cells if cell is not None}
    wanted = {fold(name) for name in (*options.labels, *options.text_columns)}
    patterns = [fold(name) for name in options.labels if "*" in name]
    return bool(names & wanted) or any(fnmatch.filter(names, pattern) for pattern in patterns)


def grid_blocks(
    source: Source,
    options: Options,
    rows: Iterator[Row],
    size: int,
    delimiter: str | None = None,
) -> Iterator[Block]:
    """Blocks of `size` rows from below the header. `delimiter` is `None` for a spreadsheet."""
    unit = "line" if delimiter else "row"
    rows = filled_rows(rows, options)
    sample = list(islice(rows, SAMPLE_ROWS))
    if not sample:
        raise source.error("no rows of data")
    position = find_header(sample, options)
    line, header = sample[position]
    if position:
        skipped = shorten(next(cell for cell in sample[0][1] if cell is not None))
        message = f"taken as the header, below the title {skipped}; set header_row= if it is not"
        source.warn(message, line, unit)
    names = _column_names(source, options, header, line, unit)
    data = _checked(source, chain(sample[position + 1 :], rows), header, delimiter, unit)
    # A column with neither a name nor a value is a margin, not data.
    unnamed = {name for name, cell in zip(names, header, strict=False) if cell is None}
    while batch := list(islice(data, size)):
        lines, cells = zip(*batch, strict=True)
        columns = {
            name: column
            for name, column in zip(names, zip(*cells, strict=True), strict=True)
            if name not in unnamed or column.count(None) < len(column)
        }
        yield Block(columns, lines, unit, usual_decimal=None if delimiter == ";" else ".")


def _extent(cells: list[Any]) -> int:
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1] is not None), 0)


def _is_title(cells: list[Any], below: list[list[Any]]) -> bool:
    """A title is narrower than the table below it."""
    if not below:
        return False
    alone = len(cells) - cells.count(None) == 1
    width = statistics.median_low(map(_extent, below))
    return _extent(cells) < max(width, _extent(below[0]) if alone else 0)


def _column_names(
    source: Source, options: Options, header: list[Any], line: int, unit: str
) -> list[str]:
    header = header[: _extent(header)]
    if len(header) > _limits.COLUMNS:
        raise source.error(f"more columns than the limit of {_limits.COLUMNS:,}", line, unit)
    names = [f"Unnamed: {i}" if c is None else tidy(as_text(c)) for i, c in enumerate(header)]
    filled = [as_text(cell) for cell in header if cell is not None]
    numbered = len(filled) > 2 and filled == [str(i) for i in range(len(filled))]
    if options.header_row is None and all(map(is_number, filled)) and not numbered:
        raise source.error(
            f"numbers where the column names should be; add a header, or set header_row={line} "
            "if these are the names",
            line,
            unit,
        )
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise source.error(
            f"{count} columns are named {shorten(name)}; rename them, or set header_row= if this "
            "is not the header",
            line,
            unit,
        )
    return names


def _checked(
    source: Source, rows: Iterator[Row], header: list[Any], delimiter: str | None, unit: str
) -> Iterator[Row]:
    """Rows cut or padded to the header's width."""
    width = _extent(header)
    padded = line = 0
    cells: list[Any] = []
    for line, cells in rows:
        if len(cells) > width and _extent(cells) > width:
            fix = "quote cells that hold the delimiter, or set delimiter= or header_row="
            if not delimiter:
                fix = "name every column, or set header_row="
            message = f"{_extent(cells)} cells, but the header has {width}; {fix}"
            raise source.error(message, line, unit)
        if len(cells) < width:
            if delimiter and not padded:
                message = f"{len(cells)} cells, but the header has {width}; "
                source.warn(message + "the last cells of such lines are read as empty", line)
            padded += width - len(cells)
            if padded > _limits.IMPLIED_CELLS:
                message = f"short rows imply more than {_limits.IMPLIED_CELLS:,} empty cells"
                raise source.error(message, line, unit)
            cells = cells + [None] * (width - len(cells))
        if width > 1 and cells[:width] == header[:width]:
            source.warn("repeats the header and is left out", line, unit)
            continue
        yield line, cells[:width]
    first, *others = [cell for cell in cells if cell is not None] or [""]
    if _TOTAL.fullmatch(str(first)) and others and all(map(is_number, others)):
        source.warn("looks like a row of totals but is read as data; delete it if so", line, unit)
