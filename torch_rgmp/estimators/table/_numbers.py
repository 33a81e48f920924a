"""Columns of numbers, whether they are stored as numbers or as text."""

import re
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp.estimators.table._column import Column, cell_message, cells_of, is_missing
from torch_rgmp.io._cells import is_number, parse_number

_CLIP = 4.0
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


@dataclass
class NumberColumn(Column):
    """A number.

    Attributes:
        centre: Subtracted when scaling, and so the value that a missing one takes.
        spread: What scaling divides by.
        decimal: The decimal mark of text cells, if the training rows showed it.
        lenient: Whether a cell that is no number counts as missing, rather than as an error.
    """

    kind = "number"
    centre: float = 0.0
    spread: float = 1.0
    decimal: str | None = None
    lenient: bool = False

    @classmethod
    def fit(cls, series: pd.Series, *, lenient: bool) -> Self:
        column = cls(lenient=lenient)
        if not has_number_dtype(series):
            column.decimal = _decimal_mark(cells_of(series))
        values = column.raw(series)
        if sparse.issparse(values):  # centring would fill the zeros in
            column.spread = float(np.nanmax(np.abs(values.data), initial=0)) or 1.0
        else:
            column.centre, column.spread = centre_and_spread(values)
        return column

    def raw(self, series: pd.Series) -> Any:
        if is_sparse(series):
            rows = series.array.sp_index.to_int_index().indices
            values = series.array.sp_values.astype(np.float64)
            _check_finite(series, values, rows)
            return sparse.csc_matrix((values, rows, [0, len(rows)]), (len(series), 1))
        if series.dtype.kind == "m":
            values = series.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        elif has_number_dtype(series):
            values = series.to_numpy(np.float64, na_value=np.nan)
        else:
            values = self._parse(series)
        _check_finite(series, values, np.arange(len(series)))
        return values[:, None]

    def scaled(self, series: pd.Series) -> Any:
        values = self.raw(series)
        if not sparse.issparse(values):
            return standardise(values, self.centre, self.spread)
        if self.centre:
            return standardise(values.toarray(), self.centre, self.spread)
        values.data = standardise(values.data, 0.0, self.spread)
        return values

    def describe(self) -> str:
        return "number with a decimal comma" if self.decimal == "," else "number"

    def _parse(self, series: pd.Series) -> np.ndarray:
        cells = cells_of(series)
        usual = self.decimal or _decimal_mark(cells)
        values = np.full(len(cells), np.nan)
        strays = []
        for row, cell in enumerate(cells):
            if is_missing(cell):
                continue
            readings = _readings(cell)
            if usual in readings:
                values[row] = readings[usual]
            elif len(set(readings.values())) > 1 and "," in cell:
                problem = "may have a decimal comma or a thousands separator; convert it to numbers"
                raise ValueError(cell_message(series, row, problem))
            elif readings:
                values[row] = next(iter(readings.values()))
            else:
                strays.append(row)
        if strays and not self.lenient:
            problem = (
                "is not a number; fix the cell, or set the column's type: 'number' reads such "
                "cells as missing, 'category' keeps them"
            )
            raise ValueError(cell_message(series, strays[0], problem))
        if strays:
            problem = f"is not a number and is read as missing ({len(strays)} such in all)"
            warnings.warn(cell_message(series, strays[0], problem), stacklevel=2)
        return values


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
    if not len(known) or known.min() == known.max():
        return float(known[0]) if len(known) else 0.0, 1.0
    return float(known.mean()), float(known.std()) or 1.0


def standardise(values: np.ndarray, centre: Any, spread: Any) -> np.ndarray:
    """Clipped z-scores, with 0 for a missing value."""
    return np.nan_to_num(np.clip((values - centre) / spread, -_CLIP, _CLIP))


def _readings(cell: Any) -> dict[str, float]:
    """A cell's value under each decimal mark that fits it, the point first."""
    if not isinstance(cell, str):
        return dict.fromkeys(".,", float(cell)) if is_number(cell) else {}
    if cell.lower() in _TRUTH:
        return dict.fromkeys(".,", _TRUTH[cell.lower()])
    text = re.sub(r"^0+(?=[0-9])", "", cell)
    return {mark: value for mark in ".," if (value := parse_number(text, mark)) is not None}


def _decimal_mark(cells: list[Any]) -> str | None:
    readings = map(_readings, {cell for cell in cells if isinstance(cell, str)})
    marks = {mark for reading in readings if len(reading) == 1 for mark in reading}
    return marks.pop() if len(marks) == 1 else None


def _check_finite(series: pd.Series, values: np.ndarray, rows: np.ndarray) -> None:
    too_large = np.abs(values) > np.finfo(np.float32).max
    if too_large.any():
        problem = "is infinite or too large for float32; replace it, with NaN if it is unknown"
        raise ValueError(cell_message(series, int(rows[too_large.argmax()]), problem))
