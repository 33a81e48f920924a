"""The top of a CSV file or a sheet: its title, its header, and any row of units below that."""

import fnmatch
import statistics
from collections.abc import Iterator, Sequence
from itertools import dropwhile, takewhile
from typing import NamedTuple

from torch_rgmp._utils.messages import option, shorten
from torch_rgmp._utils.names import fold, tidy
from torch_rgmp.io import _limits
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import NoRowsError
from torch_rgmp.io.cells import Cell, as_text, is_missing, is_number, to_label

Row = tuple[int, list[Cell]]  # the line, and the cells

SAMPLE_ROWS = 50  # the header is looked for among this many rows that are not blank
_ROWS_BELOW_UNITS = 3  # fewer do not show that a column is one of numbers


class Header(NamedTuple):
    """The header of a table.

    Attributes:
        cells: As the file has them, or the columns' numbers if it has none.
        names: The name of each column.
        line: The header's line.
        last_line: The last line above the data.
    """

    cells: list[Cell]
    names: list[str]
    line: int
    last_line: int


def filled_rows(rows: Iterator[Row], options: ReadOptions) -> Iterator[Row]:
    """The rows that are not blank, from `header_row` on."""
    filled = ((line, cells) for line, cells in rows if cells.count(None) < len(cells))
    return dropwhile(lambda row: row[0] < (options.header_row or 1), filled)


def read_header(source: Source, sample: Sequence[Row], options: ReadOptions) -> Header:
    """The header of a table whose first filled rows are `sample`."""
    position = find_header(sample, options)
    line, cells = sample[position]
    if position:
        fix = f"set {option('header_row')} if it is not"
        source.warn(f"taken as the header, below the title {_first_cell(sample)}; {fix}", line)
    if options.header_row == 0:
        line = _end_of_title(source, options, sample)
    body = [row for row in sample if row[0] > line]
    if options.header_row == 0:
        cells = _column_numbers(source, body)

    cells = cells[: extent(cells)]
    if len(cells) > _limits.COLUMNS:
        raise source.error(f"more columns than the limit of {_limits.COLUMNS:,}", line)
    names = [_column_name(position, cell) for position, cell in enumerate(cells)]
    if options.header_row is None:
        _check_are_names(source, options, cells, line)
    if not body and len(sample) < SAMPLE_ROWS and names_a_column(cells, options):
        raise NoRowsError(str(source.error("no rows of data")))

    last_line = line
    if options.labels and _starts_with_units([row for _, row in body]):
        last_line, _ = body[0]
        source.warn("left out this row of units", last_line)
    return Header(cells, names, line, last_line)


def find_header(sample: Sequence[Row], options: ReadOptions) -> int:
    """The position of the header among a table's first rows, below any title."""
    if options.header_row is not None:
        return 0
    rows = [cells for _, cells in sample]
    below_title = next(i for i in range(len(rows)) if not _is_title(rows[i], rows[i + 1 :]))
    numbers = {as_text(cell) for cell in rows[below_title] if is_number(cell)}
    if numbers and numbers.isdisjoint([*options.labels, *options.text_columns]):
        below_title = 0  # that row is data, so what is above it was no title
    for position in (below_title, *range(len(rows))):
        if names_a_column(rows[position], options):
            return position
    return below_title


def names_a_column(cells: list[Cell], options: ReadOptions) -> bool:
    """Whether a row holds a name that the caller expects in the header."""
    if options.header_row == 0:
        return False
    names = {fold(cell) for cell in cells if cell is not None}
    chosen = [*options.labels, *options.columns]
    ends_of_ranges = [end for name in chosen for end in name.split(":")]
    trained = [*options.text_columns, *(options.number_columns or ()), *(options.decimals or ())]
    # A number may as well be a value, in a file that has no header.
    wanted = {fold(name) for name in (*chosen, *ends_of_ranges, *trained) if not name.isdecimal()}
    patterns = [fold(name) for name in chosen if "*" in name]
    return bool(names & wanted) or any(fnmatch.filter(names, pattern) for pattern in patterns)


def extent(cells: list[Cell]) -> int:
    """The number of cells up to the last one that is filled."""
    count = len(cells)
    while count and cells[count - 1] is None:
        count -= 1
    return count


def _first_cell(rows: Sequence[Row]) -> str:
    _, cells = rows[0]
    return shorten(next(cell for cell in cells if cell is not None))


def _is_lone(cells: list[Cell]) -> bool:
    return len(cells) - cells.count(None) == 1


def _is_title(cells: list[Cell], below: list[list[Cell]]) -> bool:
    """A title is narrower than the table below it."""
    if not below:
        return False
    width = statistics.median_low(map(extent, below))
    if _is_lone(cells):  # the header may be wider than most rows, whose last cells are empty
        width = max(width, extent(below[0]))
    return extent(cells) < width


def _end_of_title(source: Source, options: ReadOptions, sample: Sequence[Row]) -> int:
    """The last line of the title above a table with no header, or 0 if there is no title."""
    title = list(takewhile(lambda row: _is_lone(row[1]), sample))
    table = sample[len(title) :]
    if not title or len(table) < 2 or any(_is_lone(cells) for _, cells in table):
        return 0
    first_line, _ = title[0]
    last_line, last_cells = title[-1]
    table_line, table_cells = table[0]
    is_apart = table_line > last_line + 1
    may_be_short = source.unit != "line" or options.pad_rows
    if is_apart or (len(last_cells) < len(table_cells) and not may_be_short):
        source.warn(f"left out the title {_first_cell(title)}", first_line)
        return last_line
    if options.labels and options.untagged_rows is None:
        fix = f"delete it, or set {option('untagged_rows', 'keep')} if it is a row with no tags"
        raise source.error(f"{_first_cell(title)} may be a title; {fix}", first_line)
    return 0


def _column_numbers(source: Source, body: Sequence[Row]) -> list[Cell]:
    if source.unit == "line":
        width = statistics.mode(len(cells) for _, cells in body)
    else:
        width = max(extent(cells) for _, cells in body)
    return [str(number) for number in range(1, width + 1)]


def _column_name(position: int, cell: Cell) -> str:
    return f"Unnamed: {position}" if cell is None else tidy(as_text(cell))


def _check_are_names(source: Source, options: ReadOptions, cells: list[Cell], line: int) -> None:
    """Refuse a header that may be the first row of data."""
    filled = [tidy(as_text(cell)) for cell in cells if cell is not None]
    if len(filled) > 2 and filled == list(map(str, range(len(filled)))):  # pandas' 0, 1, 2
        return
    fix = (
        f"set {option('header_row', line)} if these are the names, or "
        f"{option('header_row', 0)} if the file has no header"
    )
    if all(map(is_number, filled)):
        raise source.error(f"numbers where the column names should be; {fix}", line)
    column_numbers = {str(number) for number in range(1, len(cells) + 1)}
    if len(options.labels) == 1 and options.labels[0] in column_numbers.intersection(filled):
        doubt = f"{shorten(options.labels[0])} may be the name of a column, or a value"
        raise source.error(f"{doubt}; {fix}", line)


def _starts_with_units(rows: list[list[Cell]]) -> bool:
    """Whether the first row holds nothing but words such as `kg`, above columns of numbers."""
    if len(rows) <= _ROWS_BELOW_UNITS:
        return False
    first, *below = rows
    filled = {position: cell for position, cell in enumerate(first) if not is_missing(cell)}
    for position, cell in filled.items():
        if is_number(cell) or to_label(cell) is not None:
            return False
        column = [row[position] for row in below if position < len(row)]
        values = [value for value in column if value is not None]
        if not values or not all(map(is_number, values)):
            return False
    return bool(filled)
