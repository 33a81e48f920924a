"""From a table's cells to data sets, in the same way for every format and batch size."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from torch_rgmp.io._block import Block
from torch_rgmp.io._cells import ColumnSurvey, text_array
from torch_rgmp.io._mulan import label_columns
from torch_rgmp.io._names import NameIndex
from torch_rgmp.io._source import Source
from torch_rgmp.io._table_labels import IndicatorColumns, TagColumn, holds_tags
from torch_rgmp.io._tags import hashable
from torch_rgmp.io._types import Dataset, Options, shorten


class TableReading:
    """How each column of a table is to be read, decided from one pass over all its blocks."""

    def __init__(self, source: Source, options: Options, blocks: Iterable[Block]) -> None:
        self._source, self._options = source, options
        self._surveys: dict[str, ColumnSurvey] = {}
        self._ambiguous_at: dict[str, tuple[int, str]] = {}
        self._usual_decimal: str | None = "."
        label_cells = self._survey(blocks)

        names = list(self._surveys)
        labels = [names[i] for i in label_columns(source, names, options.labels)]
        self._labels: TagColumn | IndicatorColumns | None = None
        if len(labels) == 1 and holds_tags(labels[0], list(label_cells[labels[0]]), options):
            self._labels = TagColumn(source, labels[0], list(label_cells[labels[0]]), options)
        elif labels:
            self._labels = IndicatorColumns(source, labels)

        index = NameIndex(names)
        self._text = {names[i] for name in options.text_columns for i in index.find(name)}
        for name in labels:
            del self._surveys[name]
        self._decimals = self._choose_decimals()

    def convert(self, block: Block, start: int = 0) -> Dataset:
        """The data set of a block whose first row is row `start` of the table."""
        rows = pd.RangeIndex(start, start + len(block.lines))
        columns = {}
        for name, survey in self._surveys.items():
            cells = block.column(name)
            if name in self._text:
                values = text_array(cells)
            else:
                values = survey.convert(cells, self._decimals.get(name, "."))
            columns[name] = pd.Series(values, rows, dtype=values.dtype)
        X = pd.DataFrame(columns, index=rows)
        if self._labels is None:
            return Dataset(X, None, list(columns), [])
        return Dataset(X, self._labels.convert(block), list(columns), list(self._labels.names))

    def _survey(self, blocks: Iterable[Block]) -> dict[str, dict[Any, None]]:
        """Survey every column. Returns the distinct cells of one that may hold tags."""
        label_cells: dict[str, dict[Any, None]] = {}
        rows = 0
        for block in blocks:
            self._usual_decimal = block.usual_decimal
            added = [name for name in block.columns if name not in self._surveys]
            for name in added:
                self._surveys[name] = ColumnSurvey()
                self._surveys[name].add([None] if rows else [])
            if added:
                label_cells |= {name: {"": None} for name in self._label_candidates(added)}
            for name, survey in self._surveys.items():
                cells = block.column(name)
                survey.add(cells)
                if survey.ambiguous and name not in self._ambiguous_at:
                    line = block.lines[cells.index(survey.ambiguous)]
                    self._ambiguous_at[name] = (line, block.unit)
                if name in label_cells:
                    label_cells[name].update(dict.fromkeys(map(hashable, cells)))
            rows += len(block.lines)
        if not rows:
            raise self._source.error("no rows of data")
        return label_cells

    def _label_candidates(self, names: list[str]) -> list[str]:
        found = label_columns(self._source, names, self._options.labels, strict=False)
        return [names[i] for i in found] if len(found) == 1 else []

    def _choose_decimals(self) -> dict[str, str]:
        """A column's own cells settle its mark; else the option; else the other columns."""
        numeric = {
            name: survey
            for name, survey in self._surveys.items()
            if survey.kind == "number" and name not in self._text
        }
        marks = {name: min(s.marks) for name, s in numeric.items() if len(s.marks) == 1}
        seen = set(marks.values())
        for name, survey in numeric.items():
            if name in marks or survey.ambiguous is None:
                continue
            if self._options.decimal or len(seen) == 1:
                marks[name] = self._options.decimal or min(seen)
            elif self._usual_decimal and "," not in survey.ambiguous:
                marks[name] = self._usual_decimal
            else:
                raise self._source.error(
                    f"{shorten(survey.ambiguous)} in column {shorten(name)} may have a decimal "
                    "mark or a thousands separator; set decimal='.' or decimal=','",
                    *self._ambiguous_at[name],
                )
        return marks
