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
from typing import IO, Any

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
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS, _EXACT_INTEGERS = 2**20, 2**14, 2**15 - 1, 10**15
_NARROWEST, _WIDEST = 10, 60  # characters in a column of a sheet
_WIDTH_SAMPLE = 100  # the rows that set it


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
    if (first := next(frames, None)) is None:
        raise ValueError("there is no table to write: give an empty DataFrame for one without rows")
    names, frames = pd.Index(map(str, first.columns)), chain([first], frames)
    if names.has_duplicates:
        raise ValueError(f"two columns to write are named {shorten(names[names.duplicated()][0])}")
    header = list(names)
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # data, which the locale must not alter
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        sys.stdout.write("\ufeff" if excel else "")
        rows = ([printable(_delimited(c, joiner)) for c in row] for row in _rows(frames, header))
        csv.writer(sys.stdout, lineterminator="\n").writerows(rows)
        return
    with atomic_path(path) as draft:
        if kind == ".parquet":
            _write_parquet(draft, header, frames)
        elif kind == ".xlsx":
            _write_xlsx(draft, path, first, _rows(frames, header), joiner)
        else:
            encoding = "utf-8-sig" if excel and kind != ".jsonl" else "utf-8"
            with draft.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
                _write_text(file, kind, _rows(frames, header), joiner)


def _columns(frame: pd.DataFrame) -> Iterator[list[Cell]]:
    """Python's own objects, with `None` for a missing value."""
    for _, column in frame.items():
        if column.dtype == np.float32:  # as it prints: 0.1, not 0.10000000149
            column = pd.Series(column.to_numpy().astype(str).astype(float))
        yield [cell if isinstance(cell, str) else _plain(cell) for cell in column.tolist()]


def _plain(cell: Cell) -> Cell:
    cell = cell.tolist() if isinstance(cell, np.ndarray | np.number | np.bool_) else cell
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


def _write_text(file: IO[str], kind: str, rows: Iterator[Iterable[Cell]], joiner: str) -> None:
    if kind != ".jsonl":
        writer = csv.writer(file, delimiter="\t" if kind == ".tsv" else ",", lineterminator="\n")
        writer.writerows([_delimited(cell, joiner) for cell in row] for row in rows)
        return
    header = list(next(rows))
    for row in rows:
        cells = (str(c) if isinstance(c, float) and math.isinf(c) else c for c in row)
        record = dict(zip(header, cells, strict=True))
        print(json.dumps(record, ensure_ascii=False, default=str), file=file)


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
    for i, (name, cells) in enumerate(zip(first, _columns(first[:_WIDTH_SAMPLE]), strict=True)):
        longest = max(len(_text(cell, joiner)) for cell in [name, *cells])
        letter = openpyxl.utils.get_column_letter(i + 1)
        sheet.column_dimensions[letter].width = min(max(longest + 2, _NARROWEST), _WIDEST)

    def as_cell(value: Cell) -> Any:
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
        cell = openpyxl.cell.WriteOnlyCell(sheet, text)
        cell.data_type = "s"
        return cell if text else None

    try:
        for number, row in enumerate(rows, start=1):
            if number > _SHEET_ROWS:
                raise ValueError(too_large)
            sheet.append(list(map(as_cell, row)))
    finally:
        sheet.close()
    book.save(draft)


def _write_parquet(draft: Path, header: list[str], frames: Iterable[pd.DataFrame]) -> None:
    arrow = require("pyarrow", "Writing Parquet")
    parquet = require("pyarrow.parquet", "Writing Parquet")

    def as_array(column: pd.Series) -> Any:
        try:
            return arrow.array(column, from_pandas=True)
        except (ValueError, TypeError, OverflowError):  # its cells have no type in common
            cells = next(_columns(column.to_frame()))
            texts = (None if c is None else _text(c, ";") for c in cells)
            return arrow.array([t and t.encode(errors="backslashreplace").decode() for t in texts])

    tables = (arrow.table([as_array(c) for _, c in frame.items()], header) for frame in frames)
    # A file's types are fixed at its start, so rows wait until each column has shown its type.
    start = next(tables)
    while any("null" in str(t) for t in start.schema.types):
        if (table := next(tables, None)) is None:
            break
        start = arrow.concat_tables([start, table], promote_options="permissive")
    with closing(parquet.ParquetWriter(draft, start.schema)) as writer:
        for table in chain([start], tables):
            writer.write_table(table.cast(start.schema))
