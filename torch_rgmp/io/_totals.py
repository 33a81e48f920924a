"""The row of totals below a spreadsheet's table, which is known by its word or by its sums."""

import math
import re
from collections.abc import Iterator, Sequence

from torch_rgmp.io._source import Source
from torch_rgmp.io._types import RowBlock
from torch_rgmp.io.cells import Cell, is_number, to_label, to_number

NumberedRow = tuple[int, int, list[Cell]]  # the line, the number among the rows, and the cells

# What spreadsheets call a row of totals, in the commonest languages.
_TOTAL = re.compile(
    r"(grand |sub)?(total[es]?|sum)( g[ée]n[ée]ral)?|average|summe|gesamt\w*|totaal|razem|suma"
    r"|итого|всего|[合总總][计計]",
    re.I,
)
_LEFT_OUT = "left out this row of totals"
_LEAST_TERMS = 3  # a number may be the sum of fewer by chance
_ROUNDING = 1e-3  # a sheet adds its numbers before it rounds them


def without_named_totals(source: Source, rows: Iterator[NumberedRow]) -> Iterator[NumberedRow]:
    """All rows but a last one that says `Total`. If other rows do too, that is a category."""
    last = next(rows, None)
    if last is None:
        return
    is_category = False
    for row in rows:
        yield last
        is_category = is_category or _says_total(last)
        last = row
    if _says_total(last) and not is_category:
        line, _, _ = last
        source.warn(_LEFT_OUT, line)
    else:
        yield last


def _says_total(row: NumberedRow) -> bool:
    _, _, cells = row
    first, *others = (cell for cell in cells if cell is not None)
    word = str(first).partition("(")[0].strip(": ")
    if not _TOTAL.fullmatch(word):
        return False
    are_labels = all(to_label(cell) is not None for cell in others)
    return all(map(is_number, others)) and not are_labels


def without_sums(table: RowBlock) -> RowBlock:
    """A whole table, without its last row if that holds nothing but the sums of its columns."""
    most_terms = 0
    for cells in table.columns.values():
        if cells[-1] is None:
            continue
        terms = _terms_of_last(cells)
        if terms is None:
            return table
        most_terms = max(most_terms, len(terms))
    if most_terms < _LEAST_TERMS:
        return table
    table.source.warn(_LEFT_OUT, table.lines[-1])
    return table.take(range(len(table.lines) - 1))


def _terms_of_last(cells: Sequence[Cell]) -> list[float] | None:
    """The numbers other than 0 that add up to the last cell, or `None` if they do not."""
    if not is_number(cells[-1]):
        return None
    for mark in ".,":
        *values, total = (to_number(cell, mark) or 0.0 for cell in cells)
        terms = [value for value in values if value and math.isfinite(value)]
        if math.isclose(sum(terms), total, rel_tol=_ROUNDING):
            return terms
    return None
