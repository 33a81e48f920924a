"""What CSV files and spreadsheets share: cutting the rows below the header into blocks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice, tee

from torch_rgmp._utils.messages import option, shorten
from torch_rgmp._utils.names import NameIndex
from torch_rgmp.io import _limits
from torch_rgmp.io._header import SAMPLE_ROWS, Header, Row, extent, filled_rows, read_header
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._totals import NumberedRow, without_named_totals
from torch_rgmp.io._types import ReadError, RowBlock, in_batches
from torch_rgmp.io.cells import Cell, as_text


def grid_blocks(
    source: Source, options: ReadOptions, rows: Iterator[Row], size: int
) -> Iterator[RowBlock]:
    """Blocks of `size` rows from below the header."""
    rows, ahead = tee(rows)
    sample = list(islice(filled_rows(ahead, options), SAMPLE_ROWS))
    del ahead  # or `tee` would keep every row for it
    if not sample:
        raise source.error("no rows of data")
    header = read_header(source, sample, options)
    places = _places(source, options, header)
    unnamed = {name for name, cell in zip(header.names, header.cells, strict=True) if cell is None}

    below = dropwhile(lambda row: row[0] <= header.last_line, rows)
    data = without_named_totals(source, _data_rows(source, options, below, header.cells))
    for batch in in_batches(data, size):
        lines, numbers, cells = zip(*batch, strict=True)
        written = list(zip(*cells, strict=True))
        columns = {}
        for name, positions in places.items():
            column = _joined([written[position] for position in positions])
            is_margin = name in unnamed and column.count(None) == len(column)
            if not is_margin:
                columns[name] = column
        yield RowBlock(source, columns, lines, numbers)


def _places(source: Source, options: ReadOptions, header: Header) -> dict[str, list[int]]:
    """The positions of each name. Only tags, text and unused columns may have several."""
    places = defaultdict(list)
    for position, name in enumerate(header.names):
        places[name].append(position)
    if len(places) == len(header.names):
        return places
    names = list(places)
    index = NameIndex(names)
    features = options.number_columns
    if features is None:
        features = options.columns or names
    used = {i for name in features for i in index.match(name)}
    texts = {i for name in (*options.labels, *options.text_columns) for i in index.match(name)}
    for name in (names[i] for i in sorted(used - texts)):
        if len(places[name]) > 1:
            raise source.error(
                f"{len(places[name])} columns are named {shorten(name)}; rename them, leave them "
                f"out of {option('columns')}, or set {option('header_row')} to the header's line, "
                "or to 0 if there is none",
                header.line,
            )
    return places


def _joined(columns: list[Sequence[Cell]]) -> Sequence[Cell]:
    """Columns of one name as one, with a line for each cell. Jira writes a list in this way."""
    if len(columns) == 1:
        return columns[0]
    rows = zip(*columns, strict=True)
    return ["\n".join(as_text(cell) for cell in row if cell is not None) or None for row in rows]


def _data_rows(
    source: Source, options: ReadOptions, rows: Iterator[Row], header: list[Cell]
) -> Iterator[NumberedRow]:
    """The filled rows at the header's width, without the header where it is repeated."""
    width = len(header)
    is_text = source.unit == "line"
    may_repeat_header = options.header_row != 0 and width > 1
    padded = 0
    number = 0
    for line, cells in rows:
        if cells.count(None) == len(cells):
            # An empty row counts. A bare line break is such a row only if there is one column.
            is_bare_line = is_text and len(cells) <= 1 < width
            if not is_bare_line:
                number += 1
            continue
        number += 1
        if len(cells) > width and extent(cells) > width:
            raise _too_many_cells(source, extent(cells), width, line)
        if len(cells) < width:
            if is_text and not options.pad_rows:
                raise _too_few_cells(source, len(cells), width, line)
            padded += width - len(cells)
            if padded > _limits.IMPLIED_CELLS:
                message = f"short rows imply more than {_limits.IMPLIED_CELLS:,} empty cells"
                raise source.error(message, line)
            cells = cells + [None] * (width - len(cells))
        cells = cells[:width]
        if not (may_repeat_header and cells == header):
            yield line, number, cells


def _too_many_cells(source: Source, count: int, width: int, line: int) -> ReadError:
    if source.unit == "line":
        fix = f"quote cells that hold the delimiter, or set {option('delimiter')} or"
    else:
        fix = "name every column, or set"
    message = f"{count} cells, but the header has {width}; {fix} {option('header_row')}"
    return source.error(message, line)


def _too_few_cells(source: Source, count: int, width: int, line: int) -> ReadError:
    return source.error(
        f"{count} cells, but the header has {width}; quote cells that hold a line break, or set "
        f"{option('pad_rows', True)} if the last cells are just empty",
        line,
    )
