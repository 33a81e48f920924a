"""Delimited text: CSV, TSV and their relatives."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile, islice

from torch_rgmp._utils.messages import option
from torch_rgmp.io import _limits
from torch_rgmp.io._formulas import unguarded
from torch_rgmp.io._grid import (
    SAMPLE_ROWS,
    Row,
    filled_rows,
    find_header,
    grid_blocks,
    names_a_column,
)
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import Block, Options, ReadError

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # which no text holds, so that a line is one cell
_REGULAR_ROWS = 0.8  # of the rows below a title, this fraction must fit the header
_EXCEL_DELIMITER_LINE = re.compile(r'"?sep=(.)"?\n', re.I)


class _QuotingError(ReadError):
    """Quotes do not pair up, at least with the delimiter that was tried."""


def csv_blocks(source: Source, options: Options, size: int) -> Iterator[Block]:
    """Blocks of `size` rows of a delimited file."""
    # The default of 128 kB is below the size of a long document. The setting is process-wide.
    csv.field_size_limit(max(csv.field_size_limit(), _limits.LINE_CHARACTERS))
    delimiter = options.delimiter or _find_delimiter(source, options)
    if delimiter == ";":  # which a spreadsheet writes where the comma is the decimal mark
        source.usual_decimal = None
    return grid_blocks(source, options, _rows(source, options, delimiter), size)


def read_edge_list(path: str | os.PathLike[str]) -> list[list[str]]:
    """The filled rows of a file with two label names in each, header included."""
    attempts = []
    with Source(path) as source:
        for delimiter in _DELIMITERS:
            with suppress(_QuotingError):
                filled = filled_rows(_rows(source, Options(), delimiter), Options())
                rows = {line: list(filter(None, cells)) for line, cells in filled}
                attempts.append([line for line, cells in rows.items() if len(cells) != 2])
                if not attempts[-1]:
                    return list(rows.values())
    line = min(attempts, key=len, default=[None])[0]
    raise source.error("an edge list needs two label names in each row, and paired quotes", line)


def _rows(source: Source, options: Options, delimiter: str) -> Iterator[Row]:
    padding = re.compile(rf'(?<!")((?:"")*+") ++(?={re.escape(delimiter)}|$)')
    lines = (
        "" if number == 1 and _EXCEL_DELIMITER_LINE.fullmatch(line) else line
        for number, line in source.lines()
    )
    reader = csv.reader(
        (padding.sub(r"\1", line) if '" ' in line else line for line in lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if options.quoting else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            yield line, [unguarded(cell.strip()) or None for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        message = (
            f"a quoted cell does not end properly ({error}); write a quote inside one as "
            f'"", or set {option("quoting", False)} if quotes are ordinary text'
        )
        raise _QuotingError(str(source.error(message.replace("\t", "\\t"), line))) from None


def _find_delimiter(source: Source, options: Options) -> str:
    """The delimiter that gives the most rows of the header's width."""
    _, first = next(source.lines(), (1, ""))
    if declared := _EXCEL_DELIMITER_LINE.fullmatch(first):
        return declared[1]

    def score(delimiter: str) -> tuple[bool, bool, int, int]:
        sample: list[Row] = []
        with suppress(_QuotingError):
            rows = filled_rows(_rows(source, options, delimiter), options)
            sample.extend(islice(rows, SAMPLE_ROWS))
        if not sample:
            return False, False, -1, 0
        position = find_header(sample, options)
        header, *below = (cells for _, cells in sample[position:])
        fitting = sum(len(cells) == len(header) for cells in below)
        named = names_a_column(header, options)
        # One column of texts, cut at their punctuation, looks like a title above ragged rows.
        if position and not named and fitting < max(1, _REGULAR_ROWS * len(below)):
            return False, False, -1, 0
        if options.header_row == 0:  # nothing sets the first row above the others
            if options.labels:  # beside them is another column, so a line of one cell is a title
                sample = list(dropwhile(lambda row: len(row[1]) == 1, sample)) or sample
            width, fitting = Counter(len(cells) for _, cells in sample).most_common(1)[0]
            return False, width > 1 and fitting >= _REGULAR_ROWS * len(sample), fitting, width
        return named, len(header) > 1, fitting, len(header)

    is_tsv = {".tsv", ".tab"}.intersection(suffix.lower() for suffix in source.path.suffixes)
    return max(dict.fromkeys(_NO_DELIMITER + ("\t" if is_tsv else "") + _DELIMITERS), key=score)
