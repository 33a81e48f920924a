"""What CSV files and spreadsheets share: finding the header, and cutting rows into blocks."""

import fnmatch
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice, takewhile, tee

from torch_rgmp._utils.messages import option, shorten
from torch_rgmp._utils.names import NameIndex, fold, tidy
from torch_rgmp.io import _limits
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import Block, NoRowsError, Options
from torch_rgmp.io.cells import Cell, as_text, is_missing, is_number, to_label

Row = tuple[int, list[Cell]]  # the line, and the cells
NumberedRow = tuple[int, int, list[Cell]]  # the line, the number among the rows, and the cells

# The header is looked for among this many rows that are not blank.
SAMPLE_ROWS = 50
_ROWS_BELOW_UNITS = 3  # fewer do not show that a column is one of numbers
# What spreadsheets call a row of totals, in the commonest languages.
_TOTAL = re.compile(
    r"(grand |sub)?(total[es]?|sum)( g[ée]n[ée]ral)?|average|summe|gesamt\w*|totaal|razem|suma"
    r"|итого|всего|[合总總][计計]",
    re.I,
)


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
        line = _end_of_title(source, options, sample)
        header = _numbered_header(source, [row for row in sample if row[0] > line])
    names = _column_names(source, options, header, line)
    if position + 1 == len(sample) < SAMPLE_ROWS and names_a_column(header, options):
        raise NoRowsError(str(source.error("no rows of data")))
    places = _places(source, options, names, line)
    body = [row for row in sample if row[0] > line]
    if options.labels and _starts_with_units([cells for _, cells in body]):
        line = body[0][0]
        source.warn("left out this row of units", line)
    below = dropwhile(lambda row: row[0] <= line, rows)
    data = _without_totals(source, _checked(source, options, below, header))
    # A column with neither a name nor a value is a margin, not data.
    unnamed = {name for name, cell in zip(names, header, strict=False) if cell is None}
    while batch := list(islice(data, size)):
        lines, numbers, cells = zip(*batch, strict=True)
        written = list(zip(*cells, strict=True))
        columns = {}
        for name, positions in places.items():
            column = _joined([written[i] for i in positions])
            if name not in unnamed or column.count(None) < len(column):
                columns[name] = column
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


def _end_of_title(source: Source, options: Options, sample: Sequence[Row]) -> int:
    """The last line of the title above a table with no header, or 0 if there is no title."""
    title = list(takewhile(lambda row: _is_lone(row[1]), sample))
    table = sample[len(title) :]
    if not title or len(table) < 2 or any(_is_lone(cells) for _, cells in table):
        return 0
    line, cells = title[-1]
    text = shorten(next(cell for cell in title[0][1] if cell is not None))
    is_apart = table[0][0] > line + 1
    is_short = source.unit == "line" and len(cells) < len(table[0][1]) and not options.pad_rows
    if is_apart or is_short:
        source.warn(f"left out the title {text}", title[0][0])
        return line
    if options.labels and options.untagged_rows is None:
        fix = f"delete it, or set {option('untagged_rows', 'keep')} if it is a row with no tags"
        raise source.error(f"{text} may be a title; {fix}", title[0][0])
    return 0


def _starts_with_units(rows: list[list[Cell]]) -> bool:
    """Whether the first row holds nothing but words such as `kg`, above columns of numbers."""
    if len(rows) < _ROWS_BELOW_UNITS + 1:
        return False
    first, *below = rows
    filled = [i for i, cell in enumerate(first) if not is_missing(cell)]
    if not filled or any(is_number(first[i]) or to_label(first[i]) is not None for i in filled):
        return False
    columns = ([row[i] for row in below if i < len(row) and row[i] is not None] for i in filled)
    return all(cells and all(map(is_number, cells)) for cells in columns)


def _numbered_header(source: Source, sample: Sequence[Row]) -> list[Cell]:
    if source.unit == "line":
        width = statistics.mode(len(cells) for _, cells in sample)
    else:
        width = max(_extent(cells) for _, cells in sample)
    return [str(i + 1) for i in range(width)]


def _column_names(source: Source, options: Options, header: list[Cell], line: int) -> list[str]:
    header = header[: _extent(header)]
    if len(header) > _limits.COLUMNS:
        raise source.error(f"more columns than the limit of {_limits.COLUMNS:,}", line)
    names = [f"Unnamed: {i}" if c is None else tidy(as_text(c)) for i, c in enumerate(header)]
    filled = [as_text(cell) for cell in header if cell is not None]
    is_counted = len(filled) > 2 and filled == [str(i) for i in range(len(filled))]
    if options.header_row is not None or is_counted:
        return names
    fix = (
        f"set {option('header_row', line)} if these are the names, or "
        f"{option('header_row', 0)} if the file has no header"
    )
    if all(map(is_number, filled)):
        raise source.error(f"numbers where the column names should be; {fix}", line)
    column_numbers = {str(i + 1) for i in range(len(names))}
    if len(options.labels) == 1 and options.labels[0] in column_numbers.intersection(names):
        doubt = f"{shorten(options.labels[0])} may be the name of a column, or a value"
        raise source.error(f"{doubt}; {fix}", line)
    return names


def _places(source: Source, options: Options, names: list[str], line: int) -> dict[str, list[int]]:
    """The positions of each name. Only tags, text and unused columns may have several."""
    places = defaultdict(list)
    for position, name in enumerate(names):
        places[name].append(position)
    if len(places) == len(names):
        return places
    distinct = list(places)
    index = NameIndex(distinct)
    features = options.number_columns
    if features is None:
        features = options.columns or distinct
    used = {i for name in features for i in index.match(name)}
    texts = {i for name in (*options.labels, *options.text_columns) for i in index.match(name)}
    for name in (distinct[i] for i in sorted(used - texts)):
        if len(places[name]) > 1:
            raise source.error(
                f"{len(places[name])} columns are named {shorten(name)}; rename them, leave them "
                f"out of {option('columns')}, or set {option('header_row')} to the header's line, "
                "or to 0 if there is none",
                line,
            )
    return places


def _joined(columns: list[Sequence[Cell]]) -> Sequence[Cell]:
    """Columns of one name as one, with a line for each cell. Jira writes a list in this way."""
    if len(columns) == 1:
        return columns[0]
    rows = zip(*columns, strict=True)
    return ["\n".join(as_text(cell) for cell in row if cell is not None) or None for row in rows]


def _checked(
    source: Source, options: Options, rows: Iterator[Row], header: list[Cell]
) -> Iterator[NumberedRow]:
    """The filled rows at the header's width, without the header where it is repeated."""
    width = _extent(header)
    is_text = source.unit == "line"
    has_header = options.header_row != 0 and width > 1
    padded = 0
    number = 0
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
            if is_text and not options.pad_rows:
                raise source.error(
                    f"{len(cells)} cells, but the header has {width}; quote cells that hold a line "
                    f"break, or set {option('pad_rows', True)} if the last cells are just empty",
                    line,
                )
            padded += width - len(cells)
            if padded > _limits.IMPLIED_CELLS:
                message = f"short rows imply more than {_limits.IMPLIED_CELLS:,} empty cells"
                raise source.error(message, line)
            cells = cells + [None] * (width - len(cells))
        if not has_header or cells[:width] != header[:width]:
            yield line, number, cells[:width]


def _without_totals(source: Source, rows: Iterator[NumberedRow]) -> Iterator[NumberedRow]:
    """All rows but a last one of totals. Where other rows start alike, `Total` is a category."""
    last = next(rows, None)
    if last is None:
        return
    is_category = False
    for row in rows:
        yield last
        is_category = is_category or _is_totals(last[2])
        last = row
    if _is_totals(last[2]) and not is_category:
        source.warn("left out this row of totals", last[0])
    else:
        yield last


def _is_totals(cells: list[Cell]) -> bool:
    filled = (cell for cell in cells if cell is not None)
    if not _TOTAL.fullmatch(str(next(filled)).partition("(")[0].strip(": ")):
        return False
    others = list(filled)
    are_labels = all(to_label(cell) is not None for cell in others)
    return all(map(is_number, others)) and not are_labels
