"""Excel workbooks."""

import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from typing import Any

from torch_rgmp._optional import require
from torch_rgmp.io._block import Block
from torch_rgmp.io._cells import clean
from torch_rgmp.io._grid import SAMPLE_ROWS, Row, filled_rows, grid_blocks, names_a_column
from torch_rgmp.io._names import NameIndex
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import Options, listing, shorten

_LAST_ROW = 1_048_576


def xlsx_blocks(source: Source, options: Options, size: int) -> Iterator[Block]:
    """Blocks of `size` rows of one sheet."""
    return grid_blocks(source, options, _rows(source, options), size)


def _rows(source: Source, options: Options) -> Iterator[Row]:
    with source.parsing("an xlsx workbook"), _workbook(source, formulas=True) as book:
        yield from _sheet_rows(source, _choose_sheet(source, options, book))


@contextmanager
def _workbook(source: Source, *, formulas: bool) -> Iterator[Any]:
    openpyxl = require("openpyxl", "Reading xlsx")
    with source.seekable() as content:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles
            book = openpyxl.load_workbook(content, read_only=True, data_only=not formulas)
        with closing(book):
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some writers state a size that cuts rows off
            yield book


def _choose_sheet(source: Source, options: Options, book: Any) -> Any:
    sheets = book.worksheets
    if options.sheet is not None:
        titles = [sheet.title for sheet in sheets]
        if not (found := NameIndex(titles).find(options.sheet)):
            raise source.error(f"sheet={shorten(options.sheet)} is not one of {listing(titles)}")
        return sheets[found[0]]
    filled, named = [], []
    for sheet in sheets:
        rows = enumerate(map(list, islice(sheet.values, _LAST_ROW)), start=1)
        sample = list(islice(filled_rows(rows, options), SAMPLE_ROWS))
        if sample and sheet.sheet_state == "visible":
            filled.append(sheet)
            if any(names_a_column(cells, options) for _, cells in sample):
                named.append(sheet)
    candidates = named or filled or sheets[:1]
    if len(candidates) > 1:
        titles = [sheet.title for sheet in candidates]
        raise source.error(f"several sheets hold data; set sheet= to one of {listing(titles)}")
    return candidates[0]


def _sheet_rows(source: Source, sheet: Any) -> Iterator[Row]:
    """The values of a sheet. The results of formulas take a second reader, opened on demand."""
    with ExitStack() as stack:
        results = None
        for number, cells in enumerate(islice(sheet.iter_rows(), _LAST_ROW), start=1):
            formulas = [i for i, cell in enumerate(cells) if cell.data_type == "f"]
            if formulas and results is None:
                book = stack.enter_context(_workbook(source, formulas=False))
                results = book[sheet.title].iter_rows(min_row=number)
            if results is not None:
                cells = next(results)
            for cell in (cells[i] for i in formulas):
                if cell.value is None and cell.data_type == "n":
                    raise source.error(
                        f"the formula in {cell.coordinate} has no saved result; open the file in "
                        "a spreadsheet program and save it"
                    )
            yield number, [_value(cell) for cell in cells]


def _value(cell: Any) -> Any:
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))  # shown as 007
    return clean(cell.value)
