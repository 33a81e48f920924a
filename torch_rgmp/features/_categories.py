"""Columns of categories, with one level in a cell or several."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any, Self

import pandas as pd
from scipy import sparse

from torch_rgmp._utils.labels import ones_at
from torch_rgmp._utils.names import fold, tidy
from torch_rgmp.features._column import Column, cells_of, refuse_unknown_levels, warn_of_cells
from torch_rgmp.features._hashes import hashed
from torch_rgmp.features._rare import LEAST_ROWS, are_common
from torch_rgmp.io.cells import TRUTH, Cell, are_rare, as_text, map_distinct, to_code

_MOST_LEVELS = 30_000  # as many features as a column of text may have
_SEPARATORS = "|;,"

_Places = dict[int | None, list[int]]


@dataclass
class CategoryColumn(Column):
    """One 0/1 feature per level. An empty cell or an unseen level sets none of them.

    A cell that is no level as it stands matches one that differs only in letter case, or else the
    only one with its value: a spreadsheet saves `02134` as `2134`, and an export `yes` as `TRUE`.

    Attributes:
        spellings: Each level, `hashed`.
        folded: Likewise, in the form that disregards letter case.
        values: Likewise, the number or truth value of each level that has one.
        holds_truth: Whether the levels are truth values. Not so for `F` beside `M`.
        is_closed: Whether nearly all training rows had a usual level, so that new rows should too.
    """

    kind = "category"
    spellings: list[int]
    folded: list[int]
    values: list[int | None]
    holds_truth: bool
    is_closed: bool = False

    @classmethod
    def fit(cls, series: pd.Series) -> Self:
        counts: Counter[Any] = Counter(map_distinct(_level, cells_of(series)))
        del counts[None]
        counts = _by_commonest_spelling(counts)
        column = cls.of_levels(_commonest(counts))
        one_offs = sum(count for count in counts.values() if count < LEAST_ROWS)
        column.is_closed = len(counts) > 1 and are_rare(one_offs, counts.total())
        return column

    @classmethod
    def of_levels(cls, levels: Sequence[str]) -> Self:
        """The column that has one feature for each of these levels."""
        truths = {TRUTH.get(level.lower()) for level in levels}
        holds_truth = None not in truths or {0, 1} <= truths
        return cls(
            spellings=[hashed(level) for level in levels],
            folded=[hashed(fold(level)) for level in levels],
            values=[_hashed_value(level, holds_truth) for level in levels],
            holds_truth=holds_truth,
        )

    def without_rare(self, series: pd.Series) -> Self:
        one_hot = self.raw(series)
        common = are_common(one_hot)
        left_out = one_hot[:, ~common].nnz
        return replace(
            self,
            spellings=list(compress(self.spellings, common)),
            folded=list(compress(self.folded, common)),
            values=list(compress(self.values, common)),
            is_closed=self.is_closed and are_rare(left_out, one_hot.nnz),
        )

    def raw(self, series: pd.Series) -> sparse.csr_matrix:
        levels = map_distinct(_level, cells_of(series))
        places = map_distinct(self._find, levels)
        unseen = [row for row, level in enumerate(levels) if level and not places[row]]
        if self.is_closed:
            refuse_unknown_levels(series, unseen)
        warn_of_cells(series, unseen, "is not a level that the model knows, and is read as empty")
        return ones_at(places, len(self.spellings)).astype(float)

    def describe(self) -> str:
        count = len(self.spellings)
        return f"category, {count:,} level{'' if count == 1 else 's'}"

    def _find(self, level: str | None) -> list[int]:
        """The place of a level's feature, in a list that is empty if it has none."""
        if level is None:
            return []
        by_name = self._by_spelling.get(hashed(level)) or self._by_folded.get(hashed(fold(level)))
        if by_name:
            return by_name[:1]
        by_value = self._by_value.get(_hashed_value(level, self.holds_truth), [])
        return by_value if len(by_value) == 1 else []

    @cached_property
    def _by_spelling(self) -> _Places:
        return _places(self.spellings)

    @cached_property
    def _by_folded(self) -> _Places:
        return _places(self.folded)

    @cached_property
    def _by_value(self) -> _Places:
        return _places(self.values)


@dataclass
class SetColumn(CategoryColumn):
    """Any number of levels in a cell, as a list or as `Norway, Spain`.

    Attributes:
        separators: The marks that may join levels: those that no level holds.
    """

    kind = "set"
    separators: str = _SEPARATORS

    @classmethod
    def fit(cls, series: pd.Series) -> Self:
        cells = cells_of(series)
        rows = map_distinct(partial(levels_in, separators=separator_of(cells)), cells)
        counts = _by_commonest_spelling(Counter(level for row in rows for level in row))
        return cls.of_levels(_commonest(counts))

    @classmethod
    def of_levels(cls, levels: Sequence[str]) -> Self:
        in_levels = set("".join(levels))
        separators = "".join(mark for mark in _SEPARATORS if mark not in in_levels)
        return replace(super().of_levels(levels), separators=separators)

    def raw(self, series: pd.Series) -> sparse.csr_matrix:
        rows = map_distinct(partial(levels_in, separators=self.separators), cells_of(series))
        places_of = {level: self._find(level) for level in set().union(*rows)}
        unseen = []
        places = []
        for row, levels in enumerate(rows):
            if not all(places_of[level] for level in levels):
                unseen.append(row)
            places.append(sorted({place for level in levels for place in places_of[level]}))
        warn_of_cells(series, unseen, "has a level that the model does not know, which is left out")
        return ones_at(places, len(self.spellings)).astype(float)

    def describe(self) -> str:
        return super().describe().replace("category,", "set of")


def _by_commonest_spelling(counts: Counter[str]) -> Counter[str]:
    """The counts with levels that differ only in letter case as one."""
    spellings: dict[str, str] = {}
    merged: Counter[str] = Counter()
    for level, count in counts.most_common():
        commonest = spellings.setdefault(fold(level), level)
        merged[commonest] += count
    return merged


def _commonest(counts: Counter[str]) -> list[str]:
    return sorted(level for level, _ in counts.most_common(_MOST_LEVELS))


def _hashed_value(level: str, holds_truth: bool) -> int | None:
    value = to_code(level)
    if holds_truth:
        value = TRUTH.get(level.lower(), value)
    if value is None:
        return None
    return hashed("0" if value == 0 else float(value).hex())  # -0 is 0


def _places(hashes: Sequence[int | None]) -> _Places:
    """The positions at which each hash stands."""
    places: _Places = defaultdict(list)
    for position, key in enumerate(hashes):
        if key is not None:
            places[key].append(position)
    return places


def separator_of(cells: Sequence[Cell]) -> str:
    """What joins the levels in these cells, or `""` if nothing does."""
    texts = "".join({cell for cell in cells if isinstance(cell, str)})
    return next((mark for mark in _SEPARATORS if mark in texts), "")


def levels_in(cell: Cell, separators: str) -> list[str]:
    """The distinct levels of one cell."""
    parts = cell if isinstance(cell, list) else [cell]
    if isinstance(cell, str):
        parts = re.split(f"[{separators}\n]", cell.removeprefix("[").removesuffix("]"))
        parts = [part.strip().strip("'\"") for part in parts]
    return list(filter(None, dict.fromkeys(map(_level, parts))))


def _level(cell: Cell) -> str | None:
    """A cell as text, so that 7, 7.0, `"7"` and `"7.0"` are one level."""
    if cell is None:
        return None
    return re.sub(r"^(-?\d+)\.0$", r"\1", tidy(as_text(cell)))
