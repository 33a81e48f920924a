"""The cells of a table's label columns, and whether they list tags or say yes and no."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain

from torch_rgmp._utils.messages import shorten
from torch_rgmp._utils.names import NameIndex
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._tag_cells import Tags, hashable
from torch_rgmp.io._types import RowBlock
from torch_rgmp.io.cells import are_rare, is_missing, is_number, map_distinct, to_label


class LabelCells:
    """How often each cell occurs in the columns that may hold labels, and where it first does.

    Attributes:
        counts: The cells of each column.
        beside_gaps: The cells of the rows in which one of these columns is empty.
    """

    def __init__(self) -> None:
        self.counts: dict[str, Counter[Tags]] = defaultdict(Counter)
        self.beside_gaps: Counter[Tags] = Counter()
        self._places: dict[tuple[str, Tags], tuple[Source, int]] = {}
        self._rows_with_several = 0
        self._rows_with_repeats = 0

    def add(self, block: RowBlock, names: list[str]) -> None:
        """Take these columns of a block into account."""
        columns = [cells_of(block, name) for name in names]
        for name, cells in zip(names, columns, strict=True):
            counts = Counter(cells)
            unseen = counts.keys() - self.counts[name].keys()
            if unseen:
                first_lines = dict(zip(reversed(cells), reversed(block.lines), strict=True))
                for cell in unseen:
                    self._places[name, cell] = (block.source, first_lines[cell])
            self.counts[name].update(counts)
        if len(names) > 1:
            for row in zip(*columns, strict=True):
                self._add_row(row)

    def _add_row(self, row: tuple[Tags, ...]) -> None:
        if "" in row:
            self.beside_gaps.update(row)
        if len(row) - row.count("") > 1:
            self._rows_with_several += 1
            self._rows_with_repeats += _repeats_a_cell(row)

    def place(self, name: str, cell: Tags) -> tuple[Source, int]:
        """The file and line where a column first has this cell."""
        return self._places[name, cell]

    def pooled(self, names: Iterable[str]) -> Counter[Tags]:
        """How often each cell occurs in these columns together."""
        counts: Counter[Tags] = Counter()
        for name in names:
            counts.update(self.counts[name])
        return counts

    @property
    def rows_repeat_cells(self) -> bool:
        """Whether rows tend to say the same in two columns, as with `ja` and `nein`."""
        return 2 * self._rows_with_repeats > self._rows_with_several


def _repeats_a_cell(row: tuple[Tags, ...]) -> bool:
    distinct = set(row)
    if len(distinct) == len(row):
        return False
    return any(cell and not is_missing(cell) and row.count(cell) > 1 for cell in distinct)


def cells_of(block: RowBlock, name: str) -> list[Tags]:
    """A column's cells as text or tuples of tags, with `""` for an empty one."""
    cells = block.column(name)
    try:
        return map_distinct(hashable, cells)
    except ValueError:
        for cell, line in zip(cells, block.lines, strict=True):  # again, to find the line
            try:
                hashable(cell)
            except ValueError as error:
                raise block.source.error(f"column {shorten(name)}: {error}", line) from None
        raise


def label_value(cell: Tags) -> float | None:
    """1 for yes, 0 or -1 for no, NaN for an empty cell, and `None` for anything else."""
    if isinstance(cell, tuple):
        return None
    return to_label(cell or None)


def holds_tags(columns: list[str], seen: LabelCells, options: ReadOptions) -> bool:
    """Whether label columns list tags, rather than each saying yes or no to one label."""
    if len(columns) == 1:
        return _column_holds_tags(columns[0], seen, options)
    counts = [seen.counts[name] for name in columns]
    cells = set(chain(*counts))
    if all(label_value(cell) is not None for cell in cells):
        return False
    are_words = all(map(_are_mostly_words, counts))
    if options.label_names and all(map(NameIndex(columns).find, options.label_names)):
        return are_words
    if _are_said_to_be_tags(options) and not all(map(_are_mostly_yes_or_no, counts)):
        return True
    if options.label_names is not None:
        return are_words
    # Words for yes and no in another language are few, and recur within a row.
    words = {cell for cell in cells if cell and not is_missing(cell)}
    are_all_rows_alike = len(words) == len(columns) and "" not in cells
    may_be_yes_or_no = seen.rows_repeat_cells or len(words) == 1 or are_all_rows_alike
    return are_words and not may_be_yes_or_no


def _are_said_to_be_tags(options: ReadOptions) -> bool:
    return options.tag_separator is not None or options.tag_names is not None


def _column_holds_tags(name: str, seen: LabelCells, options: ReadOptions) -> bool:
    if _are_said_to_be_tags(options):
        return True
    if options.label_names is not None:
        if not NameIndex([*options.label_names, *options.rename_tags]).find(name):
            return True
        if len(options.label_names) == 1:  # the column is named as the only label
            return False
    values = set(map(label_value, seen.counts[name]))
    values = {value for value in values if value is None or not math.isnan(value)}
    return None in values or not values or {-1, 0} <= values


def _are_mostly_yes_or_no(counts: Counter[Tags]) -> bool:
    others = sum(count for cell, count in counts.items() if label_value(cell) is None)
    return are_rare(others, counts.total())


def _are_mostly_words(counts: Counter[Tags]) -> bool:
    """Whether at least half the filled cells are neither numbers nor yes or no."""
    filled = [cell for cell in counts if cell and not is_missing(cell)]
    words = [cell for cell in filled if label_value(cell) is None and not is_number(cell)]
    return 2 * sum(counts[cell] for cell in words) >= sum(counts[cell] for cell in filled)
