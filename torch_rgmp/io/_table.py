"""From a table's cells to data sets, in the same way for every format and batch size."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from torch_rgmp._utils.messages import option, shorten
from torch_rgmp._utils.names import NameIndex, fold
from torch_rgmp.io import cells
from torch_rgmp.io._label_columns import chosen_columns, label_columns
from torch_rgmp.io._source import Source
from torch_rgmp.io._table_labels import IndicatorColumns, LabelCells, TagColumns, holds_tags
from torch_rgmp.io._types import Block, Dataset, Options


class TableReading:
    """How each column of a table is to be read, decided from one pass over all its blocks.

    Args:
        source: The file that messages about the whole table name.
        options: Those of `read`.
        blocks: All rows, of one file or several.
        usual_labels: The column that holds the labels if `options` name none and it exists.

    Attributes:
        label_columns: The columns that hold the labels.
        lists_tags: Whether they mark only the labels that apply, and never say no.
        feature_names: The columns of `X`.
    """

    def __init__(
        self,
        source: Source,
        options: Options,
        blocks: Iterable[Block],
        usual_labels: Sequence[str] = (),
    ) -> None:
        self._source, self._options = source, options
        self._surveys: dict[str, cells.Survey] = {}
        self._ambiguous: dict[str, tuple[str, Source, int]] = {}  # a column's first such cell
        self._verbatim: set[str] = set()  # columns to keep that would lose something as numbers
        seen = self._survey(blocks, options.labels or usual_labels)

        names = list(self._surveys)
        asked = options.labels or [name for name in usual_labels if name in names]
        labels = self._label_columns(asked, seen)
        self._labels: TagColumns | IndicatorColumns | None = None
        if labels and holds_tags(list(labels), seen, options):
            self._labels = TagColumns(source, list(labels), seen, options)
        elif labels:
            self._labels = IndicatorColumns(source, labels, seen, options)
        self.label_columns = list(labels)
        self.lists_tags = self._labels is not None and not self._labels.says_no

        chosen = set(self._chosen(options.columns, "columns") or names)
        unused = {*labels, *(names[i] for i in label_columns(source, names, asked))}
        self.feature_names = [name for name in names if name in chosen and name not in unused]
        self._kept = self._chosen(options.keep, "keep")
        index, known = NameIndex(names), options.decimals or {}
        self._text = {names[i] for name in options.text_columns for i in index.match(name)}
        trained = {names[i]: mark for name, mark in known.items() for i in index.find(name)}
        self._decimals = self._choose_decimals(trained, unused)

    def convert(self, block: Block, start: int = 0) -> Dataset:
        """The data set of a block whose first row is row `start` of the table."""
        rows = pd.RangeIndex(start, start + len(block.lines))

        def frame(names: list[str], as_text: set[str]) -> pd.DataFrame:
            columns = {}
            for name in names:
                column, mark = block.column(name), self._decimals.marks.get(name)
                if name in as_text:
                    values = cells.text_array(column)
                else:
                    values = self._surveys[name].convert(column, mark)
                columns[name] = pd.Series(values, rows, dtype=values.dtype)
            return pd.DataFrame(columns, index=rows)

        X = frame(self.feature_names, self._text)
        cells.note_decimals(X, self._decimals)
        commas = {name for name in self._ambiguous if self._decimals.marks.get(name) != "."}
        return Dataset(
            X,
            None if self._labels is None else self._labels.convert(block),
            list(self.feature_names),
            [] if self._labels is None else list(self._labels.names),
            kept=frame(self._kept, self._verbatim | commas) if self._kept else None,
            label_columns=self.label_columns,
            row_numbers=np.array(block.numbers),
        )

    def _chosen(self, patterns: Sequence[str], asker: str, *, strict: bool = True) -> list[str]:
        names = list(self._surveys)
        found = chosen_columns(self._source, names, patterns, asker, strict=strict)
        return [names[i] for i in found]

    def _survey(self, blocks: Iterable[Block], labels: Sequence[str]) -> LabelCells:
        """Survey every column, and count the cells of those that may hold labels."""
        seen, rows = LabelCells(), 0
        candidates: list[str] = []
        kept: list[str] = []
        for block in blocks:
            if added := [name for name in block.columns if name not in self._surveys]:
                for name in added:
                    self._surveys[name] = cells.Survey()
                    self._surveys[name].add([None] if rows else [])
                names = list(self._surveys)
                found = label_columns(self._source, names, labels, strict=False)
                candidates = [names[i] for i in found]
                candidates += [name for name in _parts(names, labels) if name not in candidates]
                for name in (name for name in candidates if rows and name not in seen.counts):
                    if name not in added:
                        problem = f"the end of a range in {option('labels')} first occurs here"
                        raise block.source.error(f"{problem}; list the columns", block.lines[0])
                    seen.counts[name][""] = rows
                kept = self._chosen(self._options.keep, "keep", strict=False)
            seen.add(block, candidates)
            for name, survey in self._surveys.items():
                survey.add(column := block.column(name))
                if survey.needs_decimal and name not in self._ambiguous:
                    placed = zip(column, block.lines, strict=True)
                    cell, line = next(p for p in placed if cells.is_ambiguous(p[0]))
                    self._ambiguous[name] = cell, block.source, line
            for name in set(kept) - self._verbatim:
                texts = {cell for cell in block.column(name) if isinstance(cell, str)}
                if not all(map(cells.is_plain_number, texts)):
                    self._verbatim.add(name)
            rows += len(block.lines)
        if not rows:
            raise self._source.error("no rows of data")
        return seen

    def _label_columns(self, asked: Sequence[str], seen: LabelCells) -> dict[str, str]:
        """The columns of labels, each with the name that its label would have."""
        names = list(self._surveys)
        found = [names[i] for i in label_columns(self._source, names, asked)]
        parts = _parts(names, asked)
        own = [name for name in found if name not in parts]
        # spaCy's `cats` has its labels in the columns `cats.a` and `cats.b`.
        if parts and not any(cell for c in own for cell in seen.counts[c]):
            return parts
        if own and parts and self._source.is_nested:
            raise self._source.error(
                f"{shorten(own[0])} lists tags in some rows, and gives labels 0 or 1 in others"
            )
        return {name: name for name in found}

    def _choose_decimals(self, trained: dict[str, str], labels: set[str]) -> cells.Decimals:
        names = [name for name in self._surveys if name not in labels]
        shown = {n: None if n in self._text else self._surveys[n].decimal for n in names}
        marks = cells.choose_decimals(shown, self._options.decimal, trained)
        typed = [name for name in self.feature_names if name not in self._text]
        assumed = [n for n in typed if self._surveys[n].needs_decimal and n not in marks]
        needed = self._options.number_columns
        index = NameIndex(names if needed is None else needed)
        for name in list(assumed):
            cell, source, line = self._ambiguous[name]
            if source.usual_decimal is not None and "," not in cell:
                marks[name] = source.usual_decimal
            elif index.find(name):
                raise source.error(
                    f"{shorten(cell)} in column {shorten(name)} may have a decimal mark or a "
                    f"thousands separator; set {option('decimal', '.')} or "
                    f"{option('decimal', ',')}",
                    line,
                )
            else:
                self._text.add(name)
                assumed.remove(name)
        return cells.Decimals(marks, assumed)


def _parts(names: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """The columns inside the one object that `labels` may name, each with its own key."""
    if len(labels) != 1:
        return {}
    depth, prefix = labels[0].count(".") + 1, f"{fold(labels[0])}."
    return {n: n.split(".", depth)[-1] for n in names if fold(n).startswith(prefix)}
