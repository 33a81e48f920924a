"""From a table's label columns to a label matrix."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain

import numpy as np

from torch_rgmp._utils.labels import ones_at
from torch_rgmp._utils.messages import listing, option, shorten
from torch_rgmp._utils.names import NameIndex, fold
from torch_rgmp.io._label_columns import label_order
from torch_rgmp.io._source import Source
from torch_rgmp.io._tag_names import named
from torch_rgmp.io._tags import Tags, find_separator, hashable, split_cells, trading_places
from torch_rgmp.io._types import Block, Matrix, Options, label_matrix
from torch_rgmp.io.cells import are_rare, is_missing, is_number, map_distinct, to_label

# These may join tags, but as well be part of one. Some have a form that is seldom within one.
_DOUBTFUL_MARKS = {"#": r"\w#\w", "/": r"\w / \w", "<>": "><"} | dict.fromkeys("+&@:", "")
_DOUBTFUL_MARKS |= {mark: mark for mark in "\u3001\uff0c\uff1b\u060c"}  # other scripts' commas
_ROWS_ALIKE = 10  # fewer may have the same tags by chance


class LabelCells:
    """How often each cell occurs in the columns that may hold labels, and where it first does."""

    def __init__(self) -> None:
        self.counts: dict[str, Counter[Tags]] = defaultdict(Counter)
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
    """One yes-or-no column per label. An empty cell is a missing label, unless no cell says no."""

    def __init__(
        self, source: Source, columns: Mapping[str, str], seen: LabelCells, options: Options
    ) -> None:
        own, found = list(columns.values()), list(columns)
        self.names = own if options.label_names is None else list(options.label_names)
        self.columns = [found[i] for i in label_order(source, own, self.names)]
        values = {cell: _value(cell) for name in found for cell in seen.counts[name]}
        said = set(values.values())
        if 1 in said and not said & {0, -1}:
            if "" in values:
                source.warn(
                    "no label column holds a 0, so an empty cell is read as an absent label, and "
                    "not as a missing one"
                )
            values |= {"": 0.0, "-": 0.0}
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

    def __init__(
        self, source: Source, columns: list[str], seen: LabelCells, options: Options
    ) -> None:
        self.columns = columns
        where = f"column{'s' if len(columns) > 1 else ''} {listing(columns)}"
        cells = dict.fromkeys(chain([""], *(seen.counts[name] for name in columns)))
        known, separator = options.label_names, options.tag_separator
        if separator is None:
            try:
                separator = find_separator(cells, known, "tag_separator")
            except ValueError as error:
                raise source.error(f"{where}: {error}") from None
            # Beside lists, a cell with a comma may be one tag: Label Studio writes a lone one bare.
            has_lists = any(isinstance(cell, tuple) and cell for cell in cells)
            if known is None and (separator == "#" or (separator == "," and has_lists)):
                fix = f"set {option('tag_separator', '')} if it is part of a tag"
                source.warn(f"{where}: {separator!r} is read as what separates tags; {fix}")
        tags = split_cells(cells, separator, known)
        if len(columns) > 1:  # a row with fewer tags than there are columns
            fillers = [c for c in cells if c and is_missing(c) and c not in (known or ())]
            if fillers:
                source.warn(f"{where}: {listing(fillers)} is read as no tag")
            tags |= dict.fromkeys(fillers, ())
        found = sorted(set(chain(*tags.values())))
        is_told = options.tag_separator is not None or options.tag_names is not None
        if not is_told and _are_vectors(found) and not set(found) <= set(known or ()):
            raise source.error(
                f"{where} looks like vectors of 0 and 1; give each label a column of its own, "
                f"or set {option('tag_separator')} if 0 and 1 are tags"
            )
        if options.tag_names is not None:
            names = named(source, found, options.tag_names)
            tags = {cell: tuple(names[tag] for tag in row) for cell, row in tags.items()}
            found = sorted(set(names.values()))
            if known is None and (first := options.tag_names.get("0")) not in (None, *found):
                fix = f"if tags count from 1, start {option('tag_names')} with an empty line"
                source.warn(f"{where}: no row has the tag 0, {shorten(first)}; {fix}")
        if known is not None:
            unknown = sorted(set(found).difference(known))
            self.names = [*known, *(unknown if options.new_tags else ())]
            if unknown and not options.new_tags:
                source.warn(f"{where}: left out tags that are not known labels: {listing(unknown)}")
        elif not found:
            raise source.error(f"{where} holds no tags; check {option('labels')}")
        else:
            self.names = found
            is_listed = all(isinstance(cell, tuple) for cell in cells if cell)
            unsplit = not (separator or is_told or is_listed or len(columns) > 1)
            for doubt in _doubts(found, unsplit):
                source.warn(f"{where}: {doubt}")
            counts = seen.counts[columns[0]]
            if counts.total() >= _ROWS_ALIKE and all(len(tags[c]) == len(found) for c in counts):
                source.warn(f"{where}: every row has every tag; list only the tags that apply")
        position = {name: j for j, name in enumerate(self.names)}
        self._positions = {
            cell: [position[tag] for tag in row if tag in position] for cell, row in tags.items()
        }

    def convert(self, block: Block) -> Matrix:
        rows = zip(*(cells_of(block, name) for name in self.columns), strict=True)
        places = [sorted({j for cell in row for j in self._positions[cell]}) for row in rows]
        return label_matrix(ones_at(places, len(self.names)))


def _are_vectors(tags: list[str]) -> bool:
    spelled = sorted(re.sub(r"\.0*$", "", tag).lower() for tag in tags)
    return spelled in (["0", "1"], ["false", "true"])


def _doubts(tags: list[str], unsplit: bool) -> list[str]:
    doubts = []
    spellings = Counter(fold(tag).rstrip(".") for tag in tags)
    if alike := [tag for tag in tags if spellings[fold(tag).rstrip(".")] > 1]:
        doubts.append(f"these tags look alike but are separate labels: {listing(alike)}")
    if all(re.fullmatch(r"[01]|0\.[0-9]+|1\.0+", tag) for tag in tags) and "." in "".join(tags):
        doubts.append(f"{listing(tags)} look like scores, but are read as the names of tags")
    if unsplit and (joined := _joined_tag(tags)):
        fix = f"set {option('tag_separator', joined[1])} to split it, or to '' to keep it whole"
        doubts.append(f"{shorten(joined[0])} is read as one tag; {fix}")
    return doubts


def _joined_tag(tags: list[str]) -> tuple[str, str] | None:
    """A tag that may well be several, and the character between them."""
    if 2 * len(slashed := [tag for tag in tags if re.search(r"\w/\w", tag)]) > len(tags):
        return slashed[0], "/"
    for mark, form in _DOUBTFUL_MARKS.items():
        shown = next((tag for tag in tags if form and re.search(form, tag)), None)
        if tag := trading_places(tags, mark) or shown:
            return tag, mark
    words, whole = Counter(word for tag in tags for word in set(tag.split())), set(tags)
    spaced = [(tag, tag.split()) for tag in tags if " " in tag]
    joined = [tag for tag, own in spaced if all(words[word] > 1 for word in own)]
    joined += [tag for tag, own in spaced if whole.intersection(own)]
    return (joined[0], " ") if joined else None
