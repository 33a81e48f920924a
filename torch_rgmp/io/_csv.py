"""Delimited text: CSV, TSV and their relatives."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile, islice
from typing import NamedTuple

from torch_rgmp._utils.messages import option
from torch_rgmp.io import _limits
from torch_rgmp.io._formulas import unguarded
from torch_rgmp.io._grid import grid_blocks
from torch_rgmp.io._header import SAMPLE_ROWS, Row, filled_rows, find_header, names_a_column
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import ReadError, RowBlock

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # which no text holds, so that a line is one cell
_REGULAR_ROWS = 0.8  # of the rows below a title, this fraction must fit the header
_EXCEL_DELIMITER_LINE = re.compile(r'"?sep=(.)"?\n', re.I)


class _QuotingError(ReadError):
    """Quotes do not pair up, at least with the delimiter that was tried."""


def csv_blocks(source: Source, options: ReadOptions, size: int) -> Iterator[RowBlock]:
    """Blocks of `size` rows of a delimited file."""
    # The default of 128 kB is below the size of a long document. The setting is process-wide.
    csv.field_size_limit(max(csv.field_size_limit(), _limits.LINE_CHARACTERS))
    delimiter = options.delimiter or _find_delimiter(source, options)
    if delimiter == ";":  # which a spreadsheet writes where the comma is the decimal mark
        source.usual_decimal = None
    return grid_blocks(source, options, _rows(source, options, delimiter), size)


def read_edge_list(path: str | os.PathLike[str]) -> list[list[str]]:
    """The filled rows of a file with two label names in each, header included."""
    attempts = []  # for each delimiter, the lines that do not have two names
    with Source(path) as source:
        for delimiter in _DELIMITERS:
            try:
                filled = list(filled_rows(_rows(source, ReadOptions(), delimiter), ReadOptions()))
            except _QuotingError:
                continue
            rows = {line: [cell for cell in cells if cell] for line, cells in filled}
            wrong = [line for line, names in rows.items() if len(names) != 2]
            if not wrong:
                return list(rows.values())
            attempts.append(wrong)
    line = min(attempts, key=len)[0] if attempts else None
    raise source.error("an edge list needs two label names in each row, and paired quotes", line)


def _lines(source: Source, delimiter: str) -> Iterator[str]:
    """The lines without Excel's `sep=;`, and without spaces after a closing quote."""
    padding = re.compile(rf'(?<!")((?:"")*+") ++(?={re.escape(delimiter)}|$)')
    for number, line in source.lines():
        if number == 1 and _EXCEL_DELIMITER_LINE.fullmatch(line):
            yield ""
        elif '" ' in line:
            yield padding.sub(r"\1", line)
        else:
            yield line


def _rows(source: Source, options: ReadOptions, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(
        _lines(source, delimiter),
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


class _Fit(NamedTuple):
    """How well a delimiter fits. An earlier field counts for more than all later ones."""

    names_a_column: bool = False
    has_several_columns: bool = False
    regular_rows: int = -1
    width: int = 0


def _find_delimiter(source: Source, options: ReadOptions) -> str:
    """The delimiter that gives the most rows of the header's width."""
    _, first_line = next(source.lines(), (1, ""))
    declared = _EXCEL_DELIMITER_LINE.fullmatch(first_line)
    if declared:
        return declared[1]
    candidates = _DELIMITERS  # of those that fit as well, the first wins
    if {".tsv", ".tab"}.intersection(suffix.lower() for suffix in source.path.suffixes):
        candidates = "\t" + candidates.replace("\t", "")
    return max(_NO_DELIMITER + candidates, key=lambda delimiter: _fit(source, options, delimiter))


def _fit(source: Source, options: ReadOptions, delimiter: str) -> _Fit:
    sample: list[Row] = []
    with suppress(_QuotingError):  # the rows up to there still count
        rows = filled_rows(_rows(source, options, delimiter), options)
        sample.extend(islice(rows, SAMPLE_ROWS))
    if not sample:
        return _Fit()
    if options.header_row == 0:
        return _fit_without_header([len(cells) for _, cells in sample], options)
    position = find_header(sample, options)
    header, *below = (cells for _, cells in sample[position:])
    regular = sum(len(cells) == len(header) for cells in below)
    is_named = names_a_column(header, options)
    # One column of texts, cut at their punctuation, looks like a title above ragged rows.
    if position and not is_named and regular < max(1, _REGULAR_ROWS * len(below)):
        return _Fit()
    return _Fit(is_named, len(header) > 1, regular, len(header))


def _fit_without_header(widths: list[int], options: ReadOptions) -> _Fit:
    if options.labels:  # beside them is another column, so a first line of one cell is a title
        widths = list(dropwhile(lambda width: width == 1, widths)) or widths
    width, regular = Counter(widths).most_common(1)[0]
    is_table = width > 1 and regular >= _REGULAR_ROWS * len(widths)
    return _Fit(False, is_table, regular, width)
