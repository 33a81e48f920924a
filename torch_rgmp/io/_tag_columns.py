"""Labels held as tags, in one column or in several."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import chain

from scipy import sparse

from torch_rgmp._utils.messages import listing, option
from torch_rgmp.io._label_cells import LabelCells, cells_of
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._tag_cells import Tags
from torch_rgmp.io._tag_changes import new_names, wanted_labels
from torch_rgmp.io._tag_names import named
from torch_rgmp.io._tags import split_cells
from torch_rgmp.io._types import ReadMatrix, RowBlock, label_matrix
from torch_rgmp.io.cells import is_missing

_MAY_BE_TAGS = ("na", "none")  # of the words for no value: North America, or a class of its own

_CellTags = dict[Tags, dict[str, float]]  # each cell's tags, with 1, or NaN if one is disputed


class TagColumns:
    """Columns of tags.

    Attributes:
        names: The labels: the distinct tags, sorted, unless `label_names` gives them.
    """

    says_no = False

    def __init__(
        self, source: Source, columns: list[str], seen: LabelCells, options: ReadOptions
    ) -> None:
        self._columns = columns
        where = f"column{'s' if len(columns) > 1 else ''} {listing(columns)}"
        try:
            tags = _split(seen.pooled(columns), len(columns), options)
        except ValueError as error:
            raise source.error(f"{where}: {error}") from None
        if options.tag_names is not None:
            is_training = options.label_names is None
            names = named(source, _distinct(tags), options.tag_names, is_training=is_training)
            tags = _renamed(tags, names)
        if options.rename_tags or options.drop_tags:
            tags = _renamed(tags, new_names(source, _distinct(tags), options))

        self.names = _labels(source, where, _distinct(tags), options)
        position = {name: label for label, name in enumerate(self.names)}
        self._values = {
            cell: {position[tag]: value for tag, value in row.items() if tag in position}
            for cell, row in tags.items()
        }

    def lacking_columns(self, block: RowBlock) -> list[str]:
        """Those of the columns that a file does not have."""
        return [name for name in self._columns if name not in block.columns]

    def convert(self, block: RowBlock) -> ReadMatrix:
        """The `[rows, L]` labels of a block."""
        labels: list[int] = []
        values: list[float] = []
        ends = [0]
        columns = [cells_of(block, name) for name in self._columns]
        for cells in zip(*columns, strict=True):
            row = {label: value for cell in cells for label, value in self._values[cell].items()}
            labels += row
            values += row.values()
            ends.append(len(labels))
        y = sparse.csr_matrix((values, labels, ends), (len(block.lines), len(self.names)))
        return label_matrix(y.sorted_indices())


def _split(counts: Counter[Tags], num_columns: int, options: ReadOptions) -> _CellTags:
    known = options.label_names
    if known is not None:
        known = [*known, *options.rename_tags, *options.drop_tags]
    fillers = {cell for cell in counts if is_missing(cell)}.difference(known or ())
    if num_columns == 1:  # with several, they fill up the rows that have fewer tags
        fillers = {cell for cell in fillers if str(cell).lower() not in _MAY_BE_TAGS}
    cells = {"": 0} | {cell: count for cell, count in counts.items() if cell not in fillers}

    separator = options.tag_separator
    if separator is None and options.tag_names is not None:
        texts = "".join(cell for cell in cells if isinstance(cell, str))
        if not re.search(r"[^][0-9.,;|\s]", texts):  # only numbers, so all the rest separates
            separator = ",;| \t"
    return split_cells(cells, separator, known, "tag_separator") | {cell: {} for cell in fillers}


def _distinct(tags: _CellTags) -> list[str]:
    return sorted(set(chain.from_iterable(tags.values())))


def _renamed(tags: _CellTags, names: Mapping[str, str]) -> _CellTags:
    """Each tag under its name, if it has one. Of two with one name, an undisputed one counts."""
    renamed: _CellTags = {}
    for cell, row in tags.items():
        renamed[cell] = {}
        for tag, value in row.items():
            if tag in names and renamed[cell].get(names[tag]) != 1:
                renamed[cell][names[tag]] = value
    return renamed


def _labels(source: Source, where: str, found: list[str], options: ReadOptions) -> list[str]:
    """The columns of `y`, given the tags that were `found`."""
    if options.label_names is None and not found:
        raise source.error(f"{where} holds no tags; check {option('labels')}")
    names = wanted_labels(found, options)
    unknown = sorted(set(found).difference(names))
    if options.new_tags:
        return names + unknown
    if found and unknown == found:
        problem = f"none of the tags {listing(found)} is one of the labels {listing(names)}"
        raise source.error(f"{where}: {problem}; set {option('new_tags', True)} to keep them")
    if unknown:
        source.warn(f"{where}: left out tags that are not known labels: {listing(unknown)}")
    return names
