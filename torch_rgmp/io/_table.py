"""From a table's cells to data sets, in the same way for every format and batch size."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from torch_rgmp._utils.messages import option, shorten
from torch_rgmp._utils.names import NameIndex, fold
from torch_rgmp.io import _fasttext, cells
from torch_rgmp.io._indicator_columns import IndicatorColumns
from torch_rgmp.io._label_cells import LabelCells, holds_tags
from torch_rgmp.io._label_columns import chosen_columns, label_columns
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._tag_columns import TagColumns
from torch_rgmp.io._types import Dataset, RowBlock


class _PlacedCell(NamedTuple):
    text: str
    source: Source
    line: int


class TableReading:
    """How each column of a table is to be read, decided from one pass over all its blocks.

    Args:
        source: The file that messages about the whole table name.
        options: Those of `read`, with the file's `format`.
        blocks: All rows, of one file or several.

    Attributes:
        label_columns: The columns that hold the labels.
        lists_tags: Whether they mark only the labels that apply, and never say no.
        feature_names: The columns of `X`.
    """

    def __init__(self, source: Source, options: ReadOptions, blocks: Iterable[RowBlock]) -> None:
        usual_labels = []
        if options.format == "fasttext":
            texts = [*options.text_columns, _fasttext.TEXT]
            options = replace(options, text_columns=texts, tag_separator="")
            usual_labels = [_fasttext.TAGS]
        self._source = source
        self._options = options
        self._surveys: dict[str, cells.Survey] = {}
        self._label_cells = LabelCells()
        self._ambiguous: dict[str, _PlacedCell] = {}  # a column's first cell such as 1,234
        self._verbatim: set[str] = set()  # columns to keep that would lose something as numbers
        self._survey(blocks, options.labels or usual_labels)

        names = list(self._surveys)
        asked = options.labels or [name for name in usual_labels if name in names]
        asked = self._with_changed_labels(asked)
        labels = self._find_label_columns(asked)
        self.label_columns = list(labels)
        self._labels = self._read_labels(labels)
        self.lists_tags = self._labels is not None and not self._labels.says_no

        chosen = set(self._chosen(options.columns, "columns") or names)
        not_features = {*labels, *(names[i] for i in label_columns(source, names, asked))}
        others = [name for name in names if name not in not_features]
        self.feature_names = [name for name in others if name in chosen]
        self._kept = self._chosen(options.keep, "keep")
        self._texts = self._matching(options.text_columns)
        self._decimals = self._choose_decimals(others)

    def convert(self, block: RowBlock, start: int = 0) -> Dataset:
        """The data set of a block whose first row is row `start` of the table."""
        rows = pd.RangeIndex(start, start + len(block.lines))
        X = self._frame(block, rows, self.feature_names, self._texts)
        cells.note_decimals(X, self._decimals)
        data = Dataset(
            X,
            None,
            list(self.feature_names),
            [],
            label_columns=self.label_columns,
            format=self._options.format,
            row_numbers=np.array(block.numbers),
        )
        if self._labels is not None:
            y = self._labels.convert(block)
            data = replace(data, y=y, label_names=list(self._labels.names))
        if self._kept:
            commas = {name for name in self._ambiguous if self._decimals.marks.get(name) != "."}
            data = replace(data, kept=self._frame(block, rows, self._kept, self._verbatim | commas))
        return data

    def lacking_label_columns(self, block: RowBlock) -> list[str]:
        """The columns of labels that other files have, and that of `block` does not."""
        return [] if self._labels is None else self._labels.lacking_columns(block)

    def _frame(
        self, block: RowBlock, rows: pd.Index, names: list[str], texts: set[str]
    ) -> pd.DataFrame:
        columns = {}
        for name in names:
            if name in texts:
                values = cells.text_array(block.column(name))
            else:
                mark = self._decimals.marks.get(name)
                values = self._surveys[name].convert(block.column(name), mark)
            columns[name] = pd.Series(values, rows, dtype=values.dtype)
        return pd.DataFrame(columns, index=rows)

    def _chosen(self, patterns: Sequence[str], asker: str, *, strict: bool = True) -> list[str]:
        names = list(self._surveys)
        found = chosen_columns(self._source, names, patterns, asker, strict=strict)
        return [names[i] for i in found]

    def _matching(self, patterns: Iterable[str]) -> set[str]:
        names = list(self._surveys)
        index = NameIndex(names)
        return {names[i] for pattern in patterns for i in index.match(pattern)}

    def _survey(self, blocks: Iterable[RowBlock], labels: Sequence[str]) -> None:
        """Survey every column, and count the cells of those that may hold labels."""
        rows = 0
        candidates: list[str] = []
        kept: list[str] = []
        for block in blocks:
            added = [name for name in block.columns if name not in self._surveys]
            if added:
                for name in added:
                    self._surveys[name] = cells.Survey()
                    self._surveys[name].add([None] if rows else [])
                candidates = self._label_candidates(labels)
                if rows:
                    self._count_earlier_rows(block, candidates, added, rows)
                kept = self._chosen(self._options.keep, "keep", strict=False)
            # An absent key is an empty cell. A file without the column says nothing of the label.
            is_nested = block.source.is_nested
            counted = [name for name in candidates if is_nested or name in block.columns]
            self._label_cells.add(block, counted)
            self._survey_block(block, kept)
            rows += len(block.lines)
        if not rows:
            raise self._source.error("no rows of data")

    def _label_candidates(self, labels: Sequence[str]) -> list[str]:
        """The columns seen so far that `labels` may turn out to mean."""
        names = list(self._surveys)
        asked = self._with_changed_labels(labels)
        found = [names[i] for i in label_columns(self._source, names, asked, strict=False)]
        return list(dict.fromkeys([*found, *_parts(names, asked)]))

    def _count_earlier_rows(
        self, block: RowBlock, candidates: list[str], added: list[str], rows: int
    ) -> None:
        """For the label columns that first show in `block`, after this many `rows`."""
        for name in candidates:
            if name in self._label_cells.counts:
                continue
            if name not in added:
                problem = f"the end of a range in {option('labels')} first occurs here"
                raise block.source.error(f"{problem}; list the columns", block.lines[0])
            if block.source.is_nested:
                self._label_cells.counts[name][""] = rows

    def _survey_block(self, block: RowBlock, kept: list[str]) -> None:
        for name, survey in self._surveys.items():
            column = block.column(name)
            survey.add(column)
            if survey.needs_decimal and name not in self._ambiguous:
                row = next(row for row, cell in enumerate(column) if cells.is_ambiguous(cell))
                self._ambiguous[name] = _PlacedCell(column[row], block.source, block.lines[row])
        for name in set(kept) - self._verbatim:
            texts = {cell for cell in block.column(name) if isinstance(cell, str)}
            if not all(map(cells.is_plain_number, texts)):
                self._verbatim.add(name)

    def _with_changed_labels(self, asked: Sequence[str]) -> list[str]:
        """A label's column may go by its old name or its new one, and a dropped one may be gone."""
        renamed = self._options.rename_tags
        changed = {*renamed, *renamed.values(), *self._options.drop_tags}
        if changed.isdisjoint(asked):
            return list(asked)
        names = [*asked, *(renamed[name] for name in asked if name in renamed)]
        index = NameIndex(list(self._surveys))
        found = [name for name in names if name not in changed or index.find(name)]
        return found or list(asked)

    def _find_label_columns(self, asked: Sequence[str]) -> dict[str, str]:
        """The columns of labels, each with the name that its label would have."""
        names = list(self._surveys)
        found = [names[i] for i in label_columns(self._source, names, asked)]
        # spaCy's `cats` has its labels in the columns `cats.a` and `cats.b`.
        parts = _parts(names, asked)
        wholes = [name for name in found if name not in parts]
        if parts and not any(self._label_cells.pooled(wholes)):
            return parts
        if wholes and parts and self._source.is_nested:
            raise self._source.error(
                f"{shorten(wholes[0])} lists tags in some rows, and gives labels 0 or 1 in others"
            )
        return {name: name for name in found}

    def _read_labels(self, columns: dict[str, str]) -> TagColumns | IndicatorColumns | None:
        if not columns:
            return None
        if holds_tags(list(columns), self._label_cells, self._options):
            return TagColumns(self._source, list(columns), self._label_cells, self._options)
        return IndicatorColumns(self._source, columns, self._label_cells, self._options)

    def _choose_decimals(self, names: list[str]) -> cells.Decimals:
        """The decimal mark of these columns. One in doubt that need not be numbers stays text."""
        index = NameIndex(names)
        trained: dict[str, str] = {}
        for name, mark in (self._options.decimals or {}).items():
            trained |= {names[i]: mark for i in index.find(name)}
        shown = {name: self._surveys[name].decimal for name in names}
        shown |= dict.fromkeys(self._texts.intersection(names))
        marks = cells.choose_decimals(shown, self._options.decimal, trained)

        numbers = self._options.number_columns
        must_be_numbers = index if numbers is None else NameIndex(numbers)
        assumed = []
        for name in self.feature_names:
            if name in self._texts or name in marks or not self._surveys[name].needs_decimal:
                continue
            cell = self._ambiguous[name]
            if cell.source.usual_decimal is not None and "," not in cell.text:
                marks[name] = cell.source.usual_decimal
                assumed.append(name)
            elif must_be_numbers.find(name):
                raise cell.source.error(
                    f"{shorten(cell.text)} in column {shorten(name)} may have a decimal mark or a "
                    f"thousands separator; set {option('decimal', '.')} or "
                    f"{option('decimal', ',')}",
                    cell.line,
                )
            else:
                self._texts.add(name)
        return cells.Decimals(marks, assumed)


def _parts(names: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """The columns inside the one object that `labels` may name, each with its own key."""
    if len(labels) != 1:
        return {}
    depth = labels[0].count(".") + 1
    prefix = f"{fold(labels[0])}."
    return {name: name.split(".", depth)[-1] for name in names if fold(name).startswith(prefix)}
