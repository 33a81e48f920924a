"""Delimited text: CSV, TSV and their relatives."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from torch_rgmp.io import _limits
from torch_rgmp.io._block import Block
from torch_rgmp.io._grid import (
    SAMPLE_ROWS,
    Row,
    filled_rows,
    find_header,
    grid_blocks,
    names_a_column,
)
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import Options, ReadError

_DELIMITERS = ",;\t|"
_EXCEL_DELIMITER_LINE = re.compile(r'"?sep=(.)"?\n', re.I)


class _QuotingError(ReadError):
    """Quotes do not pair up, at least with the delimiter that was tried."""


def csv_blocks(source: Source, options: Options, size: int) -> Iterator[Block]:
    """Blocks of `size` rows of a delimited file."""
    # The default of 128 kB is below the size of a long document. The setting is process-wide.
    csv.field_size_limit(max(csv.field_size_limit(), _limits.LINE_CHARACTERS))
    delimiter = options.delimiter or _find_delimiter(source, options)
    return grid_blocks(source, options, _rows(source, options, delimiter), size, delimiter)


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
            yield line, [cell.strip() or None for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        message = (
            f"a quoted cell does not end properly ({error}); write a quote inside one as "
            '"", or set quoting=False if quotes are ordinary text'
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
        if position and not named and fitting < max(1, 0.8 * len(below)):
            return False, False, -1, 0
        return named, len(header) > 1, fitting, len(header)

    is_tsv = {".tsv", ".tab"}.intersection(suffix.lower() for suffix in source.path.suffixes)
    scores = {mark: score(mark) for mark in ("\t" if is_tsv else "") + _DELIMITERS}
    return max(scores, key=scores.__getitem__)
