"""Applying the lines that a reviewer accepted in the sheet of an audit.

A line names its row by an id or by the row's number, and repeats some of the row's cells. It is
applied only to a row that still has those, so that a sheet for another file changes nothing.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from torch_rgmp._utils.labels import tags_of
from torch_rgmp._utils.messages import listing, option, shorten
from torch_rgmp._utils.names import NameIndex, fold
from torch_rgmp._utils.typing import FilePath
from torch_rgmp.io._detect import detect_format
from torch_rgmp.io._formats import TABLE_READERS, whole_table
from torch_rgmp.io._label_matrix import with_cells
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._tag_changes import changed_tags
from torch_rgmp.io._tags import parse_tags
from torch_rgmp.io._types import Dataset, ReadError, RowBlock
from torch_rgmp.io.cells import Cell, are_alike, as_text, id_key, to_label

_NEEDED = ("label", "issue", "accept")
_AUDITS_COLUMNS = (*_NEEDED, "score", "because", "tags")
_CORRECTED_VALUES = {"missing": 1.0, "wrong": 0.0}


def check_is_no_sheet(table: RowBlock) -> None:
    """Refuse the sheet of an audit among the files of rows, where it would be read as more rows."""
    if table.columns.keys() >= set(_AUDITS_COLUMNS):
        raise table.source.error(f"is the sheet of an audit; give it as {option('corrections')}")


def reviewed(
    data: Dataset, table: RowBlock | None, path: FilePath, options: ReadOptions
) -> Dataset:
    """`data` with the accepted lines of the sheet at `path` applied.

    Args:
        data: Labelled rows.
        table: All the cells of their files, if those are tables.
        path: The sheet.
        options: Those of `read`.
    """
    sheet = _accepted_lines(path)
    labels = _labels(sheet, data.label_names, options)
    rows = _rows(sheet, data, table, options)
    values: dict[tuple[int, int | None], float] = {}
    for line, issue in enumerate(sheet.column("issue")):
        if fold(issue) not in _CORRECTED_VALUES:
            raise _error(sheet, line, f"the issue {shorten(issue)} is not 'missing' or 'wrong'")
        if labels[line] is not None:
            values |= {(row, labels[line]): _CORRECTED_VALUES[fold(issue)] for row in rows[line]}
    if not values:
        return data
    row, label = np.transpose(list(values))
    y = with_cells(data.y, row, label, np.array(list(values.values()), np.float32))
    return replace(data, y=y, corrected_tags=data.corrected_tags + len(values))


def _error(sheet: RowBlock, line: int, message: str) -> ReadError:
    return sheet.source.error(message, sheet.lines[line])


def _accepted_lines(path: FilePath) -> RowBlock:
    options = ReadOptions(text_columns=_NEEDED, pad_rows=True)  # which also finds the header
    with Source(path) as source:
        format = detect_format(source, options)
        if format not in TABLE_READERS:
            raise source.error(f"{option('corrections')} needs a table, but this is {format}")
        sheet = whole_table(source, replace(options, format=format))
    columns = dict(sheet.columns)
    for name in sheet.columns:
        if fold(name) in _AUDITS_COLUMNS and fold(name) not in columns:
            columns[fold(name)] = columns.pop(name)
    sheet = sheet._replace(columns=columns)
    lacking = [name for name in _NEEDED if name not in columns]
    if lacking:
        raise source.error(f"lacks the columns {listing(lacking)}, which an audit's sheet has")

    marks = sheet.column("accept")
    if all(mark is None for mark in marks):
        raise source.error("no line is marked; put an x under 'accept' in those that are right")
    for line, mark in enumerate(marks):
        if mark is not None and to_label(mark) not in (0, 1):
            problem = f"{shorten(mark)} under 'accept' is not x, yes/no, 0/1 or nothing"
            raise _error(sheet, line, problem)
    return sheet.take([line for line, mark in enumerate(marks) if to_label(mark) == 1])


def _labels(sheet: RowBlock, names: Sequence[str], options: ReadOptions) -> list[int | None]:
    """The column of `y` that each line is about, or `None` if its tag has since been dropped."""
    written = [as_text(cell) for cell in sheet.column("label")]
    today = changed_tags(written, options.rename_tags, options.drop_tags, names)
    index = NameIndex(names)
    labels: list[int | None] = []
    for line, tag in enumerate(written):
        if today[tag] is None:
            labels.append(None)
            continue
        found = index.find(today[tag])
        if len(found) != 1:
            raise _error(sheet, line, f"{shorten(tag)} is not one of the tags {listing(names)}")
        labels.append(found[0])
    return labels


def _rows(
    sheet: RowBlock, data: Dataset, table: RowBlock | None, options: ReadOptions
) -> list[list[int]]:
    """The rows of `data` that each line is about: one, unless the file has it twice."""
    shown = _shown_columns(sheet, data, table)
    if not shown:
        raise sheet.source.error("has no column that names each line's row, such as an id or 'row'")
    key = "row" if "row" in shown else next(iter(shown))
    rows_of_key = defaultdict(list)
    for row, cell in enumerate(shown.pop(key)):
        rows_of_key[id_key(cell)].append(row)

    found = []
    for line, cell in enumerate(sheet.column(key)):
        rows = rows_of_key.get(id_key(cell), [])
        if not rows:
            raise _error(sheet, line, f"the data has no {key} {shorten(cell)}")
        for name, cells in shown.items():
            rows = [row for row in rows if are_alike(sheet.column(name)[line], cells[row])]
            if not rows:
                problem = f"{key} {shorten(cell)} has another {shorten(name)} in the data"
                raise _error(sheet, line, f"{problem}; give the files as they were audited")
        found.append(rows)
    if key == "row" and not shown:
        _check_tags(sheet, data, found, options)
    return found


def _shown_columns(
    sheet: RowBlock, data: Dataset, table: RowBlock | None
) -> dict[str, Sequence[Cell]]:
    """For each column that the sheet took from the data, the cell of each row of `data`."""
    shown: dict[str, Sequence[Cell]] = {}
    if table is not None:
        positions = np.searchsorted(table.numbers, data.row_numbers)
        names = [name for name in table.columns if name not in data.label_columns]
        index = NameIndex(names)
        for name in sheet.columns:
            found = index.find(name) or index.find(name.removeprefix("input_"))
            if found and name not in _AUDITS_COLUMNS:
                cells = table.column(names[found[0]])
                shown[name] = [cells[position] for position in positions]
    # `row` holds the rows' numbers, unless it is the data's own column and was not renamed.
    if "row" in sheet.columns and ("row" not in shown or "input_row" in shown):
        shown["row"] = data.row_numbers.tolist()
    return shown


def _check_tags(
    sheet: RowBlock, data: Dataset, rows: list[list[int]], options: ReadOptions
) -> None:
    """Where a line shows nothing of its row but the tags, refuse a row that has others."""
    if "tags" not in sheet.columns:
        return
    known = [*data.label_names, *options.rename_tags, *options.drop_tags]
    audited = parse_tags(sheet.column("tags"), label_names=known)
    present = tags_of(sparse.csr_array(data.y)[[found[0] for found in rows]], data.label_names)
    suspects = [as_text(cell) for cell in sheet.column("label")]
    written = list({tag for tags in [*audited, suspects] for tag in tags})
    today = changed_tags(written, options.rename_tags, options.drop_tags, data.label_names)
    may_differ = defaultdict(lambda: {None})  # the user may have mended these in the file by now
    for found, tag in zip(rows, suspects, strict=True):
        may_differ[found[0]].add(today[tag])
    for line, found in enumerate(rows):
        differing = {today[tag] for tag in audited[line]}.symmetric_difference(present[line])
        if differing - may_differ[found[0]]:
            problem = f"row {sheet.column('row')[line]} has other tags in the data"
            raise _error(sheet, line, f"{problem}; give the files as they were audited")
