"""Labels held as a column each, whose cells say yes or no."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from torch_rgmp._utils.messages import listing, option, shorten
from torch_rgmp.io._label_cells import LabelCells, cells_of, label_value
from torch_rgmp.io._label_columns import label_order
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._tag_cells import Tags
from torch_rgmp.io._tag_changes import new_names, wanted_labels
from torch_rgmp.io._types import ReadError, RowBlock
from torch_rgmp.io.cells import are_rare

# In a part of the table, this many empty cells are no chance, if hardly any cell there says no.
_MANY_GAPS = 5
_HARDLY = 0.25  # of the cells that are empty, and of those that say yes

_Values = dict[Tags, float | None]  # what each cell says, as `label_value` gives it


class IndicatorColumns:
    """One yes-or-no column per label, or several if `rename_tags` merges them.

    Args:
        source: The file that messages name.
        columns: Each column, with the name of its label.
        seen: Their cells.
        options: Those of `read`.

    Attributes:
        names: The labels.
        says_no: Whether any cell does, so that a row without labels was not just passed over.
    """

    def __init__(
        self, source: Source, columns: Mapping[str, str], seen: LabelCells, options: ReadOptions
    ) -> None:
        renamed = new_names(source, list(columns.values()), options)
        columns_of_label = defaultdict(list)
        for column, label in columns.items():
            columns_of_label[renamed[label]].append(column)
        found = list(columns_of_label)
        self.names = wanted_labels(found, options)
        order = label_order(source, found, self.names)
        self._columns = [columns_of_label[found[position]] for position in order]
        self._value_if_lacking = 0.0 if options.tags_not_in_file == "absent" else math.nan

        values = {cell: label_value(cell) for cell in seen.pooled(columns)}
        self.says_no = not {0, -1}.isdisjoint(values.values())
        used = [column for merged in self._columns for column in merged]
        self._values = self._settled(source, used, seen, values, options)

    def _settled(
        self,
        source: Source,
        columns: list[str],
        seen: LabelCells,
        values: _Values,
        options: ReadOptions,
    ) -> dict[Tags, float]:
        """0, 1 or NaN for each cell, once it is decided what empty cells and -1 mean."""
        said = set(values.values())
        if options.empty_labels == "absent":
            gaps = [cell for cell, value in values.items() if _is_gap(value)]
            values |= dict.fromkeys(["", "-", *gaps], 0.0)
        elif options.empty_labels is None:
            if 1 in said and not self.says_no:  # only the labels that apply are marked
                values |= dict.fromkeys(["", "-"], 0.0)
            _check_gaps(source, columns, seen, values)
        if 0 in said:  # beside a 0, -1 may mean that the label is missing
            values |= {cell: None for cell, value in values.items() if value == -1}
        for column in columns:
            strays = [cell for cell in seen.counts[column] if values[cell] is None]
            if strays:
                _report_strays(column, seen, strays)
        settled: dict[Tags, float] = {"": math.nan}
        for cell, value in values.items():
            settled[cell] = math.nan if value is None else max(value, 0)
        return settled

    def lacking_columns(self, block: RowBlock) -> list[str]:
        """The columns of the labels for which a file has none."""
        lacking = [merged for merged in self._columns if block.columns.keys().isdisjoint(merged)]
        return [column for merged in lacking for column in merged]

    def convert(self, block: RowBlock) -> np.ndarray:
        """The `[rows, L]` labels of a block."""
        y = np.full((len(block.lines), len(self.names)), self._value_if_lacking, np.float32)
        for label, columns in enumerate(self._columns):
            found = [column for column in columns if column in block.columns]
            if not found and block.source.is_nested:  # a record's absent key is an empty cell
                found = columns
            if found:
                said = np.array([self._column_values(block, column) for column in found])
                y[:, label] = np.where((said == 1).any(0), 1, said.sum(0))
        return y

    def _column_values(self, block: RowBlock, column: str) -> list[float]:
        return [self._values[cell] for cell in cells_of(block, column)]


class _Tally(NamedTuple):
    yes: int
    no: int
    gaps: int


def _is_gap(value: float | None) -> bool:
    return value is not None and math.isnan(value)


def _tally(counts: Counter[Tags], values: _Values) -> _Tally:
    return _Tally(
        yes=sum(count for cell, count in counts.items() if values.get(cell) == 1),
        no=sum(count for cell, count in counts.items() if values.get(cell) in (0, -1)),
        gaps=sum(count for cell, count in counts.items() if _is_gap(values.get(cell))),
    )


def _check_gaps(source: Source, columns: list[str], seen: LabelCells, values: _Values) -> None:
    """Refuse empty cells that may stand for no, since hardly any other cell does."""
    tally = _tally(seen.pooled(columns), values)
    if tally.no < min(tally.yes, tally.gaps):
        raise _refusal(source, f"in the label columns {listing(columns)}", tally)
    parts = {f"in the label column {shorten(name)}": seen.counts[name] for name in columns}
    parts["in the rows that have an empty label"] = seen.beside_gaps
    for where, counts in parts.items():
        tally = _tally(counts, values)
        fewer = min(tally.yes, tally.gaps)
        if fewer >= _MANY_GAPS and tally.no < _HARDLY * fewer:
            raise _refusal(source, where, tally)


def _refusal(source: Source, where: str, tally: _Tally) -> ReadError:
    return source.error(
        f"{where}, {tally.gaps:,} cells are empty and only {tally.no:,} say no; set "
        f"{option('empty_labels', 'absent')} if empty cells mean no, or "
        f"{option('empty_labels', 'missing')} if they mean not known"
    )


def _report_strays(column: str, seen: LabelCells, strays: list[Tags]) -> None:
    """Refuse the cells that say neither yes nor no; or, if they are few, tell of them."""
    source, line = seen.place(column, strays[0])
    problem = f"label column {shorten(column)} holds {shorten(strays[0])}"
    if label_value(strays[0]) == -1:
        fix = "write 0 for an absent label, and nothing for a missing one"
        raise source.error(f"{problem}, but 0 occurs too; {fix}", line)
    problem += ", not 0/1, true/false, yes/no, x or nothing"
    counts = seen.counts[column]
    count = sum(counts[cell] for cell in strays)
    if not are_rare(count, counts.total() - counts[""]):
        fix = f"leave it out of {option('labels')}, or set {option('tag_separator', '')}"
        raise source.error(f"{problem}; fix it, {fix} if the cells are tags", line)
    source.warn(f"{problem}, and is read as missing there ({count:,} in all)", line)
