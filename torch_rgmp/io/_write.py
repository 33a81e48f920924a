"""Writing a table for a person or a program, in which text stays text."""

import csv
import datetime
import io
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torch_rgmp._utils.atomic import atomic_path
from torch_rgmp._utils.messages import printable, shorten
from torch_rgmp._utils.optional import require
from torch_rgmp._utils.typing import FilePath
from torch_rgmp.io._formulas import guarded
from torch_rgmp.io.cells import Cell, as_text, clean

SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet")

# Excel's limits.
_SHEET_ROWS = 2**20
_SHEET_COLUMNS = 2**14
_CELL_CHARACTERS = 2**15 - 1
_EXACT_INTEGERS = 10**15
# The width of a sheet's column, in characters, follows from its first rows.
_NARROWEST = 10
_WIDEST = 60
_WIDTH_SAMPLE = 100


def write_table(
    path: FilePath | None,
    table: pd.DataFrame | Iterable[pd.DataFrame],
    *,
    joiner: str = ";",
    excel: bool = False,
) -> None:
    """Write a table, without its index. An existing file is replaced once the new one is whole.

    Text that a spreadsheet would run as a formula is a cell of text in xlsx, and gets a leading
    apostrophe in CSV and TSV, which `read` removes. A table or a text that is too large for xlsx
    is refused.

    Args:
        path: A name that ends in `.csv`, `.tsv`, `.jsonl`, `.xlsx` or `.parquet`; or `None` for
            CSV on standard output.
        table: A DataFrame; or one or more with the same columns, which are written as they come.
        joiner: What joins the items of a list, in the formats that have no lists. An item that
            holds it is put in quotes.
        excel: Whether CSV and TSV start with a byte-order mark, without which Excel garbles
            letters beyond ASCII.

    Example:
        >>> import pandas as pd
        >>> write_table(None, pd.DataFrame({"text": ["=1+1"], "tags": [["a", "b"]]}))
        text,tags
        '=1+1,a;b
    """
    kind = ".csv" if path is None else Path(path).suffix.lower()
    if kind not in SUFFIXES:
        raise ValueError(f"cannot write {path}: its name must end in {', '.join(SUFFIXES)}")
    frames = iter([table] if isinstance(table, pd.DataFrame) else table)
    first = next(frames, None)
    if first is None:
        raise ValueError("there is no table to write: give an empty DataFrame for one without rows")
    frames = chain([first], frames)
    names = pd.Index(map(str, first.columns))
    if names.has_duplicates:
        raise ValueError(f"two columns to write are named {shorten(names[names.duplicated()][0])}")
    header = list(names)
    if path is None:
        _print_csv(_rows(frames, header), joiner, excel)
        return
    with atomic_path(path) as draft:
        if kind == ".parquet":
            _write_parquet(draft, header, frames)
        elif kind == ".xlsx":
            _write_xlsx(draft, path, first, _rows(frames, header), joiner)
        elif kind == ".jsonl":
            _write_jsonl(draft, _rows(frames, header))
        else:
            delimiter = "\t" if kind == ".tsv" else ","
            _write_csv(draft, _rows(frames, header), delimiter, joiner, excel)


def _columns(frame: pd.DataFrame) -> Iterator[list[Cell]]:
    """Python's own objects, with `None` for a missing value."""
    for _, column in frame.items():
        if column.dtype == np.float32:  # as it prints: 0.1, not 0.10000000149
            column = pd.Series(column.to_numpy().astype(str).astype(float))
        yield [cell if isinstance(cell, str) else _plain(cell) for cell in column.tolist()]


def _plain(cell: Cell) -> Cell:
    if isinstance(cell, np.ndarray | np.number | np.bool_):
        cell = cell.tolist()
    return clean(cell)


def _rows(frames: Iterable[pd.DataFrame], header: list[str]) -> Iterator[Iterable[Cell]]:
    yield header
    for frame in frames:
        yield from zip(*_columns(frame), strict=True)


def _text(cell: Cell, joiner: str) -> str:
    if isinstance(cell, list):
        items = map(str, cell)
        return joiner.join(f'"{item}"' if joiner and joiner in item else item for item in items)
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return "" if cell is None else as_text(cell)


def _delimited(cell: Cell, joiner: str) -> str:
    text = _text(cell, joiner)
    if not isinstance(cell, int | float | Decimal):
        text = guarded(text)
    return re.sub("\r\n?", "\n", text)  # the csv module would not quote it, and so end the row


def _print_csv(rows: Iterator[Iterable[Cell]], joiner: str, excel: bool) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # data, which the locale must not alter
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    if excel:
        sys.stdout.write("\ufeff")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows([printable(_delimited(cell, joiner)) for cell in row] for row in rows)


def _write_csv(
    draft: Path, rows: Iterator[Iterable[Cell]], delimiter: str, joiner: str, excel: bool
) -> None:
    encoding = "utf-8-sig" if excel else "utf-8"
    with draft.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
        writer.writerows([_delimited(cell, joiner) for cell in row] for row in rows)


def _write_jsonl(draft: Path, rows: Iterator[Iterable[Cell]]) -> None:
    header = list(next(rows))
    with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        for row in rows:
            record = dict(zip(header, map(_json_value, row), strict=True))
            print(json.dumps(record, ensure_ascii=False, default=str), file=file)


def _json_value(cell: Cell) -> Cell:
    is_infinite = isinstance(cell, float) and math.isinf(cell)  # for which JSON has no number
    return str(cell) if is_infinite else cell


def _write_xlsx(
    draft: Path, path: FilePath, first: pd.DataFrame, rows: Iterator[Iterable[Cell]], joiner: str
) -> None:
    openpyxl = require("openpyxl", "Writing xlsx")
    too_large = (
        f"cannot write {path}: a sheet holds at most {_SHEET_ROWS:,} rows and "
        f"{_SHEET_COLUMNS:,} columns; write .csv or .parquet"
    )
    if first.shape[1] > _SHEET_COLUMNS:
        raise ValueError(too_large)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")
    sheet.freeze_panes = "A2"
    for number, width in enumerate(_widths(first, joiner), start=1):
        sheet.column_dimensions[openpyxl.utils.get_column_letter(number)].width = width

    def as_cell(value: Cell) -> Any:
        value = _sheet_value(value, joiner, path)
        if not isinstance(value, str):
            return value
        cell = openpyxl.cell.WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # even if it starts like a formula
        return cell

    try:
        for number, row in enumerate(rows, start=1):
            if number > _SHEET_ROWS:
                raise ValueError(too_large)
            sheet.append(list(map(as_cell, row)))
    finally:
        sheet.close()
    book.save(draft)


def _widths(frame: pd.DataFrame, joiner: str) -> Iterator[int]:
    for name, cells in zip(frame, _columns(frame[:_WIDTH_SAMPLE]), strict=True):
        longest = max(len(_text(cell, joiner)) for cell in [name, *cells])
        yield min(max(longest + 2, _NARROWEST), _WIDEST)


def _sheet_value(value: Cell, joiner: str, path: FilePath) -> Cell:
    """A number or a date if Excel holds it exactly, and otherwise text."""
    if value is None or (isinstance(value, int | float) and abs(value) < _EXACT_INTEGERS):
        return value
    if isinstance(value, datetime.date) and value.year >= 1900:
        return value.replace(tzinfo=None) if isinstance(value, datetime.datetime) else value
    # Excel reads _x0041_ as the letter A, unless its underscore is written in the same way.
    text = re.sub("_(?=x[0-9a-fA-F]{4}_)", "_x005F_", printable(_text(value, joiner)))
    if len(text) > _CELL_CHARACTERS:
        raise ValueError(
            f"cannot write {path}: a cell holds at most {_CELL_CHARACTERS:,} characters, but "
            f"{shorten(text)} has {len(text):,}; write .csv or .parquet"
        )
    return text or None


def _write_parquet(draft: Path, header: list[str], frames: Iterable[pd.DataFrame]) -> None:
    arrow = require("pyarrow", "Writing Parquet")
    parquet = require("pyarrow.parquet", "Writing Parquet")

    def as_array(column: pd.Series) -> Any:
        try:
            return arrow.array(column, from_pandas=True)
        except (ValueError, TypeError, OverflowError):  # its cells have no type in common
            cells = next(_columns(column.to_frame()))
            return arrow.array([None if cell is None else _utf8_text(cell) for cell in cells])

    def as_table(frame: pd.DataFrame) -> Any:
        return arrow.table([as_array(column) for _, column in frame.items()], header)

    tables = map(as_table, frames)
    # A file's types are fixed at its start, so rows wait until each column has shown its type.
    start = next(tables)
    while any("null" in str(column_type) for column_type in start.schema.types):
        table = next(tables, None)
        if table is None:
            break
        start = arrow.concat_tables([start, table], promote_options="permissive")
    with closing(parquet.ParquetWriter(draft, start.schema)) as writer:
        for table in chain([start], tables):
            writer.write_table(table.cast(start.schema))


def _utf8_text(cell: Cell) -> str:
    return _text(cell, ";").encode(errors="backslashreplace").decode()
