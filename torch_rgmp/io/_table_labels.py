"""From a table's label columns to a label matrix."""

from collections import Counter
from typing import Any

import numpy as np
from scipy import sparse

from torch_rgmp.io._block import Block
from torch_rgmp.io._cells import MISSING, as_text, parse_number
from torch_rgmp.io._indicators import TRUTH
from torch_rgmp.io._names import NameIndex, fold
from torch_rgmp.io._source import Source
from torch_rgmp.io._tags import find_separator, hashable, split_cells
from torch_rgmp.io._types import Options, label_matrix, listing, shorten


class IndicatorColumns:
    """One yes-or-no column per label. An empty cell is a missing label."""

    def __init__(self, source: Source, columns: list[str]) -> None:
        self.source = source
        self.names = columns

    def convert(self, block: Block) -> np.ndarray:
        y = np.empty((len(block.lines), len(self.names)), dtype=np.float32)
        for j, name in enumerate(self.names):
            cells = [str(c) if isinstance(c, list) else c for c in block.column(name)]
            values = {cell: _indicator(cell) for cell in set(cells)}
            column = [values[cell] for cell in cells]
            if None in column:
                row = column.index(None)
                raise self.source.error(
                    f"label column {shorten(name)} holds {shorten(cells[row])}, not 0/1, "
                    "true/false, yes/no or nothing; fix it, or leave the column out of labels=",
                    block.lines[row],
                    block.unit,
                )
            y[:, j] = column
        return y


class TagColumn:
    """One column of tags. The labels are its distinct tags, sorted, unless they are given."""

    def __init__(self, source: Source, column: str, cells: list[Any], options: Options) -> None:
        self.column = column
        separator = options.tag_separator
        where = f"column {shorten(column)}"
        if separator is None:
            try:
                separator = find_separator(cells, options.label_names, "tag_separator")
            except ValueError as error:
                raise source.error(f"{where}: {error}") from None
        tags = split_cells(cells, separator, options.label_names)
        found = sorted({tag for row in tags.values() for tag in row})
        if options.tag_separator is None and found == ["0", "1"]:
            raise source.error(
                f"{where} looks like vectors of 0 and 1; give each label a column of its own, "
                "or set tag_separator= if 0 and 1 are tags"
            )
        if options.label_names is not None:
            self.names = list(options.label_names)
            if unknown := sorted(set(found).difference(self.names)):
                source.warn(f"{where}: left out tags that are not known labels: {listing(unknown)}")
        elif not found:
            raise source.error(f"{where} holds no tags; check labels=")
        else:
            self.names = found
            for doubt in _doubts(found, separator == "" and options.tag_separator is None):
                source.warn(f"{where}: {doubt}")
        position = {name: j for j, name in enumerate(self.names)}
        self._positions = {
            cell: sorted(position[tag] for tag in row if tag in position)
            for cell, row in tags.items()
        }

    def convert(self, block: Block) -> Any:
        rows = [self._positions[hashable(cell)] for cell in block.column(self.column)]
        indices = [j for row in rows for j in row]
        ends = np.cumsum([0, *map(len, rows)])
        shape = (len(rows), len(self.names))
        return label_matrix(sparse.csr_matrix((np.ones(len(indices)), indices, ends), shape))


def holds_tags(column: str, cells: list[Any], options: Options) -> bool:
    """Whether a lone label column lists tags, rather than saying yes or no to one label."""
    if options.tag_separator is not None:
        return True
    if options.label_names is not None:
        return not NameIndex(options.label_names).find(column)
    values = [None if isinstance(cell, tuple) else _indicator(cell or None) for cell in cells]
    return None in values or bool(np.isnan(np.array(values, dtype=float)).all())


def _indicator(cell: Any) -> float | None:
    text = "?" if cell is None else as_text(cell).lower()
    if text in MISSING and text not in ("-", "none"):  # these two may as well mean "no"
        return np.nan
    value = TRUTH.get(text, parse_number(text.replace(",", "."), "."))
    return value if value in (0, 1) else None


def _doubts(tags: list[str], unsplit: bool) -> list[str]:
    doubts = []
    spellings = Counter(fold(tag).rstrip(".") for tag in tags)
    if alike := [tag for tag in tags if spellings[fold(tag).rstrip(".")] > 1]:
        doubts.append(f"these tags look alike but are separate labels: {listing(alike)}")
    words = Counter(word for tag in tags for word in set(tag.split()))
    joined = [tag for tag in tags if " " in tag and all(words[word] > 1 for word in tag.split())]
    whole = set(tags)
    if unsplit and (joined := joined or [t for t in tags if " " in t and whole & set(t.split())]):
        doubts.append(f"{shorten(joined[0])} is read as one tag; set tag_separator=' ' to split it")
    return doubts
