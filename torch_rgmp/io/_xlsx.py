"""Excel workbooks."""

import re
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import Any

from torch_rgmp._utils.messages import listing, option
from torch_rgmp._utils.names import NameIndex
from torch_rgmp._utils.optional import require
from torch_rgmp.io._grid import grid_blocks
from torch_rgmp.io._header import SAMPLE_ROWS, Row, filled_rows, names_a_column
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import RowBlock
from torch_rgmp.io.cells import Cell, clean

_LAST_ROW = 1_048_576  # Excel's limit


def xlsx_blocks(source: Source, options: ReadOptions, size: int) -> Iterator[RowBlock]:
    """Blocks of `size` rows of one sheet."""
    source.unit = "row"
    return grid_blocks(source, options, _rows(source, options), size)


def _rows(source: Source, options: ReadOptions) -> Iterator[Row]:
    with source.parsing("an xlsx workbook"):
        sheet = _choose_sheet(source, options, _workbook(source, formulas=True))
        results = None  # a second reader, for the formulas' results, from the first formula on
        for number, cells in enumerate(islice(sheet.iter_rows(), _LAST_ROW), start=1):
            formulas = [i for i, cell in enumerate(cells) if cell.data_type == "f"]
            if formulas and results is None:
                results = _workbook(source, formulas=False)[sheet.title].iter_rows(min_row=number)
            if results is not None:
                cells = next(results)
            for position in formulas:
                _check_result(source, cells[position])
            yield number, [_value(cell) for cell in cells]


def _check_result(source: Source, cell: Any) -> None:
    if cell.value is None and cell.data_type == "n":
        raise source.error(
            f"the formula in {cell.coordinate} has no saved result; open the file in a "
            "spreadsheet program and save it"
        )


def _workbook(source: Source, *, formulas: bool) -> Any:
    openpyxl = require("openpyxl", "Reading xlsx")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles
        book = openpyxl.load_workbook(source.archive, read_only=True, data_only=not formulas)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some writers state a size that cuts rows off
    return book


def _choose_sheet(source: Source, options: ReadOptions, book: Any) -> Any:
    sheets = book.worksheets
    if options.sheet is not None:
        titles = [sheet.title for sheet in sheets]
        found = NameIndex(titles).find(options.sheet)
        if not found:
            raise source.error(f"{option('sheet', options.sheet)} is not one of {listing(titles)}")
        return sheets[found[0]]
    filled = []
    named = []  # those that have a column that the caller expects
    for sheet in sheets:
        rows = enumerate(map(list, islice(sheet.values, _LAST_ROW)), start=1)
        sample = list(islice(filled_rows(rows, options), SAMPLE_ROWS))
        if sample and sheet.sheet_state == "visible":
            filled.append(sheet)
            if any(names_a_column(cells, options) for _, cells in sample):
                named.append(sheet)
    candidates = named or filled or sheets[:1]
    if len(candidates) > 1:
        choices = listing([sheet.title for sheet in candidates])
        raise source.error(f"several sheets hold data; set {option('sheet')} to one of {choices}")
    return candidates[0]


def _value(cell: Any) -> Cell:
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))  # shown as 007
    if isinstance(cell.value, str):  # openpyxl leaves a carriage return and `_` as escapes
        return clean(cell.value.replace("_x000D_", "").replace("_x005F_", "_"))
    return clean(cell.value)
