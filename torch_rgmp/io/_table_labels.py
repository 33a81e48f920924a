"""From a table's label columns to a label matrix."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain

import numpy as np
from scipy import sparse

from torch_rgmp._utils.messages import listing, option, shorten
from torch_rgmp._utils.names import NameIndex
from torch_rgmp.io._label_columns import label_order
from torch_rgmp.io._source import Source
from torch_rgmp.io._tag_names import named
from torch_rgmp.io._tags import Tags, hashable, split_cells
from torch_rgmp.io._types import Block, Matrix, Options, ReadError, label_matrix
from torch_rgmp.io.cells import are_rare, is_missing, is_number, map_distinct, to_label

_MAY_BE_TAGS = ("na", "none")  # of the words for no value: North America, or a class of its own
# In a part of the table, this many empty cells are no chance, if hardly any cell there says no.
_MANY_GAPS = 5
_HARDLY = 0.25  # of the cells that are empty, and of those that say yes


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
        self._rows_with_repeats = self._rows_with_several = 0

    def add(self, block: Block, names: list[str]) -> None:
        """Take these columns of a block into account."""
        columns = [cells_of(block, name) for name in names]
        for name, cells in zip(names, columns, strict=True):
            counts = Counter(cells)
            if not counts.keys() <= self.counts[name].keys():
                lines = dict(zip(reversed(cells), reversed(block.lines), strict=True))
                for cell in counts.keys() - self.counts[name].keys():
                    self._places[name, cell] = block.source, lines[cell]
            self.counts[name].update(counts)
        for row in zip(*columns, strict=True) if len(names) > 1 else ():
            if "" in row:
                self.beside_gaps.update(row)
            if len(row) - row.count("") > 1:
                self._rows_with_several += 1
                self._rows_with_repeats += _is_repeated(row)

    def place(self, name: str, cell: Tags) -> tuple[Source, int]:
        """The file and line where a column first has this cell."""
        return self._places[name, cell]

    @property
    def rows_repeat_cells(self) -> bool:
        """Whether rows tend to say the same in two columns, as with `ja` and `nein`."""
        return 2 * self._rows_with_repeats > self._rows_with_several


def _is_repeated(row: tuple[Tags, ...]) -> bool:
    distinct = set(row)
    if len(distinct) == len(row):
        return False
    return any(cell and not is_missing(cell) and row.count(cell) > 1 for cell in distinct)


def cells_of(block: Block, name: str) -> list[Tags]:
    """A column's cells as text or tuples of tags, with `""` for an empty one."""
    cells = block.column(name)
    try:
        return map_distinct(hashable, cells)
    except ValueError:
        for cell, line in zip(cells, block.lines, strict=True):
            try:
                hashable(cell)
            except ValueError as error:
                raise block.source.error(f"column {shorten(name)}: {error}", line) from None
        raise


def _value(cell: Tags) -> float | None:
    return None if isinstance(cell, tuple) else to_label(cell or None)


def holds_tags(columns: list[str], seen: LabelCells, options: Options) -> bool:
    """Whether label columns list tags, rather than each saying yes or no to one label."""
    is_told = options.tag_separator is not None or options.tag_names is not None
    values = {cell: _value(cell) for cell in set(chain(*(seen.counts[c] for c in columns)))}
    if len(columns) == 1:
        if is_told:
            return True
        if (names := options.label_names) is not None:
            is_a_label = bool(NameIndex(names).find(columns[0]))
            if not is_a_label or len(names) == 1:
                return not is_a_label
        found = {value for value in values.values() if value is None or not math.isnan(value)}
        return None in found or not found or {-1, 0} <= found
    if None not in values.values():
        return False
    if options.label_names and all(map(NameIndex(columns).find, options.label_names)):
        return _mostly_words(seen.counts[c] for c in columns)
    if is_told and not all(_mostly_yes_or_no(seen.counts[c]) for c in columns):
        return True
    words = {cell for cell in values if cell and not is_missing(cell)}
    all_rows_alike = len(words) == len(columns) and "" not in values
    is_yes_or_no = seen.rows_repeat_cells or len(words) == 1 or all_rows_alike
    is_known = options.label_names is not None
    return _mostly_words(seen.counts[c] for c in columns) and (is_known or not is_yes_or_no)


def _mostly_yes_or_no(counts: Counter[Tags]) -> bool:
    others = sum(count for cell, count in counts.items() if _value(cell) is None)
    return are_rare(others, counts.total())


def _mostly_words(columns: Iterable[Counter[Tags]]) -> bool:
    """Whether in each column, at least half the cells are neither numbers nor yes or no."""
    for counts in columns:
        filled = {cell: n for cell, n in counts.items() if cell and not is_missing(cell)}
        words = sum(n for cell, n in filled.items() if _value(cell) is None and not is_number(cell))
        if 2 * words < sum(filled.values()):
            return False
    return True


class IndicatorColumns:
    """One yes-or-no column per label.

    Attributes:
        says_no: Whether any cell does, so that a row without labels was not just passed over.
    """

    def __init__(
        self, source: Source, columns: Mapping[str, str], seen: LabelCells, options: Options
    ) -> None:
        own, found = list(columns.values()), list(columns)
        self.names = own if options.label_names is None else list(options.label_names)
        self.columns = [found[i] for i in label_order(source, own, self.names)]
        values = {cell: _value(cell) for name in found for cell in seen.counts[name]}
        said = set(values.values())
        self.says_no = bool(said & {0, -1})
        gaps = [cell for cell, value in values.items() if _is_gap(value)]
        if options.empty_labels == "absent":
            values |= dict.fromkeys(["", "-", *gaps], 0.0)
        elif options.empty_labels is None:
            if 1 in said and not self.says_no:  # only the labels that apply are marked
                values |= dict.fromkeys(["", "-"], 0.0)
            _check_gaps(source, self.columns, seen, values)
        if 0 in said:  # beside a 0, -1 may mean that the label is missing
            values |= {cell: None for cell, value in values.items() if value == -1}
        for name in self.columns:
            _report_strays(name, seen, [c for c in seen.counts[name] if values[c] is None])
        self._values = {cell: math.nan if v is None else max(v, 0) for cell, v in values.items()}
        self._values.setdefault("", math.nan)

    def convert(self, block: Block) -> np.ndarray:
        y = np.empty((len(block.lines), len(self.names)), dtype=np.float32)
        for j, name in enumerate(self.columns):
            y[:, j] = [self._values[cell] for cell in cells_of(block, name)]
        return y


def _is_gap(value: float | None) -> bool:
    return value is not None and math.isnan(value)


def _check_gaps(
    source: Source, columns: list[str], seen: LabelCells, values: Mapping[Tags, float | None]
) -> None:
    """Refuse empty cells that may stand for no, since hardly any other cell does."""

    def tally(counts: Counter[Tags]) -> tuple[int, int, int]:
        yes = sum(count for cell, count in counts.items() if values.get(cell) == 1)
        no = sum(count for cell, count in counts.items() if values.get(cell) in (0, -1))
        gaps = sum(count for cell, count in counts.items() if _is_gap(values.get(cell)))
        return yes, no, gaps

    def refusal(where: str, no: int, gaps: int) -> ReadError:
        return source.error(
            f"{where}, {gaps:,} cells are empty and only {no:,} say no; set "
            f"{option('empty_labels', 'absent')} if empty cells mean no, or "
            f"{option('empty_labels', 'missing')} if they mean not known"
        )

    everywhere: Counter[Tags] = Counter()
    for name in columns:
        everywhere.update(seen.counts[name])
    yes, no, gaps = tally(everywhere)
    if no < min(yes, gaps):
        raise refusal(f"in the label columns {listing(columns)}", no, gaps)
    parts = {f"in the label column {shorten(name)}": seen.counts[name] for name in columns}
    parts["in the rows that have an empty label"] = seen.beside_gaps
    for where, counts in parts.items():
        yes, no, gaps = tally(counts)
        if min(yes, gaps) >= _MANY_GAPS and no < _HARDLY * min(yes, gaps):
            raise refusal(where, no, gaps)


def _report_strays(name: str, seen: LabelCells, strays: list[Tags]) -> None:
    if not strays:
        return
    counts, (source, line) = seen.counts[name], seen.place(name, strays[0])
    problem = f"label column {shorten(name)} holds {shorten(strays[0])}"
    if _value(strays[0]) == -1:
        fix = "write 0 for an absent label, and nothing for a missing one"
        raise source.error(f"{problem}, but 0 occurs too; {fix}", line)
    problem += ", not 0/1, true/false, yes/no, x or nothing"
    count = sum(counts[cell] for cell in strays)
    if not are_rare(count, counts.total() - counts[""]):
        fix = f"leave it out of {option('labels')}, or set {option('tag_separator', '')}"
        raise source.error(f"{problem}; fix it, {fix} if the cells are tags", line)
    source.warn(f"{problem}, and is read as missing there ({count:,} in all)", line)


class TagColumns:
    """Columns of tags. The labels are their distinct tags, sorted, unless they are given."""

    says_no = False

    def __init__(
        self, source: Source, columns: list[str], seen: LabelCells, options: Options
    ) -> None:
        self.columns = columns
        where = f"column{'s' if len(columns) > 1 else ''} {listing(columns)}"
        known = options.label_names
        cells: Counter[Tags] = Counter({"": 0})
        for name in columns:
            cells.update(seen.counts[name])
        fillers = {cell for cell in cells if is_missing(cell)}.difference(known or ())
        if len(columns) == 1:  # with several, they fill up the rows that have fewer tags
            fillers = {cell for cell in fillers if str(cell).lower() not in _MAY_BE_TAGS}
        try:
            tags = _split({c: n for c, n in cells.items() if c not in fillers}, options)
        except ValueError as error:
            raise source.error(f"{where}: {error}") from None
        tags |= {cell: {} for cell in fillers}
        found = sorted(set(chain(*tags.values())))
        if options.tag_names is not None:
            names = named(source, found, options)
            for cell, row in tags.items():
                tags[cell] = {names[tag]: value for tag, value in row.items() if tag in names}
            found = sorted(set(names.values()))
        if known is None and not found:
            raise source.error(f"{where} holds no tags; check {option('labels')}")
        self.names = list(found if known is None else known)
        unknown = sorted(set(found).difference(self.names))
        if options.new_tags:
            self.names += unknown
        elif unknown == found and found:
            problem = (
                f"none of the tags {listing(found)} is one of the labels {listing(self.names)}"
            )
            raise source.error(f"{where}: {problem}; set {option('new_tags', True)} to keep them")
        elif unknown:
            source.warn(f"{where}: left out tags that are not known labels: {listing(unknown)}")
        position = {name: j for j, name in enumerate(self.names)}
        self._values = {
            cell: {position[tag]: value for tag, value in row.items() if tag in position}
            for cell, row in tags.items()
        }

    def convert(self, block: Block) -> Matrix:
        places: list[int] = []
        values: list[float] = []
        ends = [0]
        for cells in zip(*(cells_of(block, name) for name in self.columns), strict=True):
            row = {j: value for cell in cells for j, value in self._values[cell].items()}
            places += row
            values += row.values()
            ends.append(len(places))
        y = sparse.csr_matrix((values, places, ends), (len(block.lines), len(self.names)))
        return label_matrix(y.sorted_indices())


def _split(cells: Mapping[Tags, int], options: Options) -> dict[Tags, dict[str, float]]:
    separator = options.tag_separator
    if separator is None and options.tag_names is not None:
        texts = "".join(cell for cell in cells if isinstance(cell, str))
        if not re.search(r"[^][0-9.,;|\s]", texts):  # only numbers, so all the rest separates
            separator = ",;| \t"
    return split_cells(cells, separator, options.label_names, "tag_separator")
