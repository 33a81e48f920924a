"""What CSV files and spreadsheets share: finding the header, and cutting rows into blocks."""

import fnmatch
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice, tee

from torch_rgmp._utils.messages import option, shorten
from torch_rgmp._utils.names import fold, tidy
from torch_rgmp.io import _limits
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import Block, NoRowsError, Options
from torch_rgmp.io.cells import Cell, as_text, is_number

Row = tuple[int, list[Cell]]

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
    numbers = {as_text(cell) for cell in rows[guess] if is_number(cell)}
    if numbers and numbers.isdisjoint([*options.labels, *options.text_columns]):
        guess = 0
    named = (i for i in (guess, *range(len(rows))) if names_a_column(rows[i], options))
    return next(named, guess)


def names_a_column(cells: list[Cell], options: Options) -> bool:
    """Whether a row holds a name that the caller expects in the header."""
    if options.header_row == 0:
        return False
    names = {fold(cell) for cell in cells if cell is not None}
    chosen = [*options.labels, *options.columns]
    expected = [*options.text_columns, *(options.number_columns or ()), *(options.decimals or ())]
    ends = [end for name in chosen for end in name.split(":")]
    # A number may as well be a value, in a file that has no header.
    wanted = {fold(name) for name in (*chosen, *ends, *expected) if not name.isdecimal()}
    patterns = [fold(name) for name in chosen if "*" in name]
    return bool(names & wanted) or any(fnmatch.filter(names, pattern) for pattern in patterns)


def grid_blocks(
    source: Source, options: Options, rows: Iterator[Row], size: int
) -> Iterator[Block]:
    """Blocks of `size` rows from below the header."""
    rows, ahead = tee(rows)
    sample = list(islice(filled_rows(ahead, options), SAMPLE_ROWS))
    del ahead  # or `tee` would keep every row for it
    if not sample:
        raise source.error("no rows of data")
    position = find_header(sample, options)
    line, header = sample[position]
    if position:
        skipped = shorten(next(cell for cell in sample[0][1] if cell is not None))
        fix = f"set {option('header_row')} if it is not"
        source.warn(f"taken as the header, below the title {skipped}; {fix}", line)
    if options.header_row == 0:
        lengths = [len(c) if source.unit == "line" else _extent(c) for _, c in sample]
        width = statistics.mode(lengths) if source.unit == "line" else max(lengths)
        if _starts_with_title(sample):
            source.warn("looks like a title but is read as data; delete it if so", line)
        line, header = 0, [str(i + 1) for i in range(width)]
    names = _column_names(source, options, header, line)
    if line and position + 1 == len(sample) < SAMPLE_ROWS and names_a_column(header, options):
        raise NoRowsError(str(source.error("no rows of data")))
    data = _checked(source, dropwhile(lambda row: row[0] <= line, rows), header, bool(line))
    # A column with neither a name nor a value is a margin, not data.
    unnamed = {name for name, cell in zip(names, header, strict=False) if cell is None}
    while batch := list(islice(data, size)):
        lines, numbers, cells = zip(*batch, strict=True)
        columns = {
            name: column
            for name, column in zip(names, zip(*cells, strict=True), strict=True)
            if name not in unnamed or column.count(None) < len(column)
        }
        yield Block(source, columns, lines, numbers)


def _extent(cells: list[Cell]) -> int:
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1] is not None), 0)


def _is_lone(cells: list[Cell]) -> bool:
    return len(cells) - cells.count(None) == 1


def _is_title(cells: list[Cell], below: list[list[Cell]]) -> bool:
    """A title is narrower than the table below it."""
    if not below:
        return False
    width = statistics.median_low(map(_extent, below))
    return _extent(cells) < max(width, _extent(below[0]) if _is_lone(cells) else 0)


def _starts_with_title(sample: Sequence[Row]) -> bool:
    """Whether the first rows of a table with no header, and no later ones, fill a single cell."""
    alone = [_is_lone(cells) for _, cells in sample]
    rest = list(dropwhile(bool, alone))
    return alone[0] and len(rest) > 1 and not any(rest)


def _column_names(source: Source, options: Options, header: list[Cell], line: int) -> list[str]:
    header = header[: _extent(header)]
    if len(header) > _limits.COLUMNS:
        raise source.error(f"more columns than the limit of {_limits.COLUMNS:,}", line)
    names = [f"Unnamed: {i}" if c is None else tidy(as_text(c)) for i, c in enumerate(header)]
    filled = [as_text(cell) for cell in header if cell is not None]
    numbered = len(filled) > 2 and filled == [str(i) for i in range(len(filled))]
    headerless = f"{option('header_row', 0)} if the file has no header"
    if options.header_row is None and all(map(is_number, filled)) and not numbered:
        fix = f"set {option('header_row', line)} if these are the names, or {headerless}"
        raise source.error(f"numbers where the column names should be; {fix}", line)
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        fix = f"rename them, set {option('header_row')} to the header's line, or set {headerless}"
        raise source.error(f"{count} columns are named {shorten(name)}; {fix}", line)
    if options.header_row is None and len(options.labels) == 1 and not numbered:
        asked = options.labels[0]
        if asked in names and asked in map(str, range(1, len(names) + 1)):
            doubt = f"its {asked!r} may be a value, and {option('labels')} a column's number"
            source.warn(f"taken as the header, but {doubt}; set {headerless}", line)
    return names


def _checked(
    source: Source, rows: Iterator[Row], header: list[Cell], is_written: bool
) -> Iterator[tuple[int, int, list[Cell]]]:
    """The line, number and cells of each filled row, cut or padded to the header's width."""
    width, is_text = _extent(header), source.unit == "line"
    padded = number = last_line = 0
    last: list[Cell] = []
    for line, cells in rows:
        is_empty = cells.count(None) == len(cells)
        # An empty row counts. A bare line break is such a row only if there is one column.
        number += not (is_empty and is_text and len(cells) <= 1 < width)
        if is_empty:
            continue
        if len(cells) > width and _extent(cells) > width:
            fix = "name every column, or set"
            if is_text:
                fix = f"quote cells that hold the delimiter, or set {option('delimiter')} or"
            message = f"{_extent(cells)} cells, but the header has {width}; {fix} "
            raise source.error(message + option("header_row"), line)
        if len(cells) < width:
            if is_text and not padded:
                message = f"{len(cells)} cells, but the header has {width}; "
                source.warn(message + "the last cells of such lines are read as empty", line)
            padded += width - len(cells)
            if padded > _limits.IMPLIED_CELLS:
                message = f"short rows imply more than {_limits.IMPLIED_CELLS:,} empty cells"
                raise source.error(message, line)
            cells = cells + [None] * (width - len(cells))
        if is_written and width > 1 and cells[:width] == header[:width]:
            source.warn("repeats the header and is left out", line)
            continue
        last_line, last = line, cells[:width]
        yield line, number, last
    first, *others = [cell for cell in last if cell is not None] or [""]
    if _TOTAL.fullmatch(str(first)) and others and all(map(is_number, others)):
        source.warn("looks like a row of totals but is read as data; delete it if so", last_line)
