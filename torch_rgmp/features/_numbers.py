"""Columns of numbers, whether they are stored as numbers or as text."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from torch_rgmp._utils.messages import option, shorten
from torch_rgmp.features._column import (
    Block,
    Column,
    are_slips,
    cell_message,
    cells_of,
    handle_strays,
    has_many_strays,
    refuse_unreadable,
    warn_of_cells,
)
from torch_rgmp.features._rare import LEAST_ROWS, common_sizes, without_odd_values
from torch_rgmp.io.cells import (
    Cell,
    is_ambiguous,
    is_missing,
    map_distinct,
    noted_decimals,
    shown_decimal,
    split_unit,
    to_number,
)

_CLIP = 4.0  # standard deviations; an outlier would otherwise outweigh a row's whole text


@dataclass
class NumberColumn(Column):
    """A number.

    Attributes:
        centre: Subtracted when scaling, and so the value that a missing one takes.
        spread: What scaling divides by.
        decimal: The decimal mark of the training rows, for new rows that show none themselves.
        is_truth: Whether the training rows held only 0 and 1, so that `Y` and `N` mean those.
        unit: What follows the number, as in `90 min`. A cell with another unit is no number.
        takes_strays: Whether many training cells were no numbers, and its type was set anyway.
    """

    kind = "number"
    centre: float = 0.0
    spread: float = 1.0
    decimal: str | None = None
    is_truth: bool = False
    unit: str | None = None
    takes_strays: bool = False

    @classmethod
    def fit(cls, series: pd.Series, *, lenient: bool) -> Self:
        is_parsed = not has_number_dtype(series)
        column = cls()
        if is_parsed:
            column.unit = usual_unit(cells_of(series))
        column.decimal = column._decimal_of(series)
        column.takes_strays = True  # while training rows are read, `lenient` decides
        values = column.raw(series, strict=not lenient)
        column.takes_strays = is_parsed and has_many_strays(series, np.ravel(values))
        if sparse.issparse(values):  # centring would fill the zeros in
            column.spread = float(np.nanmax(np.abs(values.data), initial=0)) or 1.0
        else:
            column.centre, column.spread = centre_and_spread(values)
            column.is_truth = bool(np.isin(values[~np.isnan(values)], (0, 1)).all())
        return column

    def without_rare(self, series: pd.Series) -> Self:
        values = self.raw(series)
        if not isinstance(values, np.ndarray):
            return replace(self, spread=float(common_sizes(values)[0]))
        centre, spread = usual_centre_and_spread(values)
        column = replace(self, centre=centre, spread=spread)
        if self.unit is not None:
            with_unit = sum(split_unit(cell)[1] == self.unit for cell in cells_of(series))
            if with_unit < LEAST_ROWS:
                column.unit = None
                column.takes_strays = True  # as the cells that have it now are
        return column

    def raw(self, series: pd.Series, *, strict: bool = False) -> Block:
        if is_sparse(series):
            rows = series.array.sp_index.to_int_index().indices
            values = series.array.sp_values.astype(np.float64)
            values = _finite(series, values, rows, strict)
            return sparse.csc_matrix((values, rows, [0, len(rows)]), (len(series), 1))
        if series.dtype.kind == "m":
            values = series.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        elif has_number_dtype(series):
            values = series.to_numpy(np.float64, na_value=np.nan)
            self._check_assumed_decimal(series)
        else:
            values = self._parse(series, strict)
        return _finite(series, values, np.arange(len(series)), strict)[:, None]

    def scaled(self, series: pd.Series) -> Block:
        values = self.raw(series)
        if isinstance(values, np.ndarray):
            return standardise(values, self.centre, self.spread)
        if self.centre:
            return standardise(values.toarray(), self.centre, self.spread)
        values.data = standardise(values.data, 0.0, self.spread)
        return values

    def describe(self) -> str:
        description = "number"
        if self.unit is not None:
            description += f" of {self.unit}"
        if self.decimal == ",":
            description += " with a decimal comma"
        return description

    def _cells(self, series: pd.Series) -> list[Cell]:
        """The cells without the column's unit."""

        def bare(cell: Cell) -> Cell:
            number, unit = split_unit(cell)
            return number if unit == self.unit else cell

        if self.unit is None:
            return cells_of(series)
        return map_distinct(bare, cells_of(series))

    def _decimal_of(self, series: pd.Series) -> str | None:
        """The mark that a column's texts show, or else the one that its file was read with."""
        shown = None
        if not has_number_dtype(series):
            shown = shown_decimal(self._cells(series))
        return shown or noted_decimals(series).marks.get(str(series.name))

    def _parse(self, series: pd.Series, strict: bool) -> np.ndarray:
        cells = self._cells(series)
        decimal = self._decimal_of(series) or self.decimal
        if decimal is None:
            _refuse_ambiguous(series, cells)
        values = map_distinct(partial(to_number, decimal=decimal, letters=self.is_truth), cells)
        strays = [row for row, value in enumerate(values) if value is None]
        if not self.takes_strays:
            refuse_unreadable(series, strays, f"a {self.describe()}")
        handle_strays(series, strays, self.kind, strict=strict)
        return np.array(values, dtype=np.float64)

    def _check_assumed_decimal(self, series: pd.Series) -> None:
        if self.decimal == "," and series.name in noted_decimals(series).assumed:
            raise ValueError(
                f"column {shorten(series.name)} was read as if 1.234 had a decimal point, but the "
                f"training rows had a decimal comma; settle the decimal mark by reading the file "
                f"with {option('decimal')}, or with the model's features_.read_options()"
            )


def _refuse_ambiguous(series: pd.Series, cells: list[Cell]) -> None:
    for row, cell in enumerate(cells):
        if isinstance(cell, str) and "," in cell and is_ambiguous(cell):
            fix = f"convert it to numbers, or read the file with {option('decimal')}"
            problem = f"may have a decimal comma or a thousands separator; {fix}"
            raise ValueError(cell_message(series, row, problem))


def usual_unit(cells: list[Cell]) -> str | None:
    """The unit that more than half the filled cells have, if there is one."""
    filled = [cell for cell in cells if not is_missing(cell)]
    units = Counter(unit for _, unit in map_distinct(split_unit, filled))
    return next((unit for unit, count in units.items() if 2 * count > units.total()), None)


def has_number_dtype(series: pd.Series) -> bool:
    """Whether the column is stored as numbers, truth values or durations."""
    return series.dtype.kind in "biufm"


def is_sparse(series: pd.Series) -> bool:
    """Whether the cells that a column omits are zeros, as they are for `to_coo`."""
    dtype = series.dtype
    is_numeric = isinstance(dtype, pd.SparseDtype) and dtype.kind in "biuf"
    return is_numeric and (pd.isna(dtype.fill_value) or not dtype.fill_value)


def centre_and_spread(values: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation of the known values; 0 and 1 where there are none."""
    known = values[~np.isnan(values)]
    if not len(known):
        return 0.0, 1.0
    if known.min() == known.max():
        return float(known[0]), 1.0
    return float(known.mean()), float(known.std()) or 1.0


def usual_centre_and_spread(values: np.ndarray) -> tuple[float, float]:
    """`centre_and_spread` of the distinct rows' `values [n, 1]`, less any odd ones."""
    return centre_and_spread(without_odd_values(values))


def standardise(values: np.ndarray, centre: ArrayLike, spread: ArrayLike) -> np.ndarray:
    """Clipped z-scores, with 0 for a missing value."""
    return np.nan_to_num(np.clip(np.subtract(values, centre) / spread, -_CLIP, _CLIP))


def _finite(series: pd.Series, values: np.ndarray, rows: np.ndarray, strict: bool) -> np.ndarray:
    """`values`, which are those of the `rows`, with NaN for any that float32 cannot hold."""
    too_large = np.abs(values) > np.finfo(np.float32).max
    bad = rows[too_large].tolist()
    if not bad:
        return values
    problem = "is infinite or too large for float32"
    if strict and not are_slips(series, bad):
        fix = "replace it, with NaN if it is unknown"
        raise ValueError(cell_message(series, bad[0], f"{problem}; {fix}"))
    warn_of_cells(series, bad, f"{problem}, and is read as missing")
    return np.where(too_large, np.nan, values)
