"""Columns of dates, whether they are stored as dates or as text."""

import datetime
import re
import warnings
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from torch_rgmp.estimators.table._column import Column, cell_message, cells_of, is_missing
from torch_rgmp.estimators.table._numbers import centre_and_spread, standardise
from torch_rgmp.io._cells import as_text

_TIME = (
    r"(?:(?:T|,? +)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:Z|UTC|GMT|[-+][\d:]{2,5})?)?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
# A version such as 1.2.10 is not a date.
_YEAR_LAST = re.compile(
    rf"(?!\d\.\d\d?\.\d\d$|\d\d\.\d\.\d\d$)(\d\d?)([-/.])(\d\d?)\2(\d{{4}}|\d\d)({_TIME})", re.I
)
_UNAMBIGUOUS = re.compile(
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?"
    rf"|(?:[a-z]{{3,9}}, )?(?:{_DAY}[- ]{_MONTH}|{_MONTH} {_DAY}),?[- ](?:\d{{4}}|\d\d)){_TIME}",
    re.I,
)
_SECONDS_A_DAY = 86_400
_DAYS_A_YEAR = 365.2425


@dataclass
class DateColumn(Column):
    """A date, as its year and its place in the year, the week and the day.

    Times are taken as the clock showed them; a time zone is left out.

    Attributes:
        day_first: How 01/02/2024 is read, if the training rows or the user said.
        has_time: Whether the time of day is a feature.
        lenient: Whether a cell that is no date counts as missing, rather than as an error.
        centres: The mean of each feature.
        spreads: The standard deviation of each feature.
    """

    kind = "date"
    day_first: bool | None = None
    has_time: bool = False
    lenient: bool = False
    centres: list[float] = field(default_factory=list)
    spreads: list[float] = field(default_factory=list)

    @classmethod
    def fit(cls, series: pd.Series, *, lenient: bool, day_first: bool | None = None) -> Self:
        if day_first is None and not has_date_dtype(series):
            day_first = _find_order(series)
        column = cls(day_first, lenient=lenient)
        days = column._days(series)
        column.has_time = bool((days % 1 > 0).any())
        for part in column._parts(days).T:
            centre, spread = centre_and_spread(part)
            column.centres.append(centre)
            column.spreads.append(spread)
        return column

    def raw(self, series: pd.Series) -> np.ndarray:
        return self._parts(self._days(series))

    def scaled(self, series: pd.Series) -> np.ndarray:
        parts = standardise(self.raw(series), np.array(self.centres), np.array(self.spreads))
        return parts / np.sqrt(parts.shape[1])  # together they weigh as one number

    def describe(self) -> str:
        order = {None: "", True: ", day first", False: ", month first"}[self.day_first]
        return ("date and time" if self.has_time else "date") + order

    def _parts(self, days: np.ndarray) -> np.ndarray:
        turns = [days / _DAYS_A_YEAR % 1, np.floor(days) % 7 / 7]
        if self.has_time:
            turns.append(days % 1)
        waves = [wave(2 * np.pi * turn) for turn in turns for wave in (np.sin, np.cos)]
        return np.column_stack([1970 + days / _DAYS_A_YEAR, *waves])

    def _days(self, series: pd.Series) -> np.ndarray:
        """Days since 1970, with NaN for a missing date."""
        if isinstance(series.dtype, pd.PeriodDtype):
            series = series.dt.to_timestamp()
        if isinstance(series.dtype, pd.DatetimeTZDtype):
            series = series.dt.tz_localize(None)
        if isinstance(series.dtype, np.dtype) and series.dtype.kind == "M":
            dates = series.to_numpy("datetime64[s]")
        else:
            dates = self._parse(series)
        return np.where(np.isnat(dates), np.nan, dates.astype(np.int64) / _SECONDS_A_DAY)

    def _parse(self, series: pd.Series) -> np.ndarray:
        day_first = _find_order(series) if self.day_first is None else self.day_first
        texts = [None if is_missing(cell) else as_text(cell) for cell in cells_of(series)]
        dates = {text: _parse_date(text, day_first, self.lenient) for text in set(texts) if text}
        strays = [row for row, text in enumerate(texts) if text and dates[text] is None]
        order = {None: "", True: " with the day first", False: " with the month first"}[day_first]
        if strays and not self.lenient:
            problem = (
                f"is not a date{order}; fix the cell, or set the column's type: 'date' reads such "
                "cells as missing, 'category' keeps them"
            )
            raise ValueError(cell_message(series, strays[0], problem))
        if strays:
            problem = f"is not a date{order} and is read as missing ({len(strays)} such in all)"
            warnings.warn(cell_message(series, strays[0], problem), stacklevel=2)
        return np.array([dates[text] if text else None for text in texts], dtype="datetime64[s]")


def has_date_dtype(series: pd.Series) -> bool:
    """Whether the column is stored as dates."""
    return series.dtype.kind == "M" or isinstance(series.dtype, pd.PeriodDtype)


def is_date(cell: Any) -> bool:
    """Whether a cell is a date, or text in the shape of one."""
    if isinstance(cell, str):
        return bool(_UNAMBIGUOUS.fullmatch(cell) or _YEAR_LAST.fullmatch(cell))
    return isinstance(cell, datetime.date | np.datetime64)


def _find_order(series: pd.Series) -> bool | None:
    """Whether the day comes first; `None` if no cell depends on it."""
    ambiguous = None
    dotted = False
    for row, cell in enumerate(cells_of(series)):
        if isinstance(cell, str) and (match := _YEAR_LAST.fullmatch(cell)):
            first, second = int(match[1]), int(match[3])
            if (first > 12) != (second > 12):
                return first > 12
            dotted |= match[2] == "."
            if ambiguous is None and first != second:
                ambiguous = row
    if dotted:  # 01.02.2024 is written day first wherever it is in use
        return True
    if ambiguous is not None:
        problem = (
            "may have the day or the month first; write dates as 2024-02-01, or set the column's "
            "type to 'date-dmy' or 'date-mdy' when fitting"
        )
        raise ValueError(cell_message(series, ambiguous, problem))
    return None


def _parse_date(text: str, day_first: bool | None, any_shape: bool) -> datetime.datetime | None:
    if match := _YEAR_LAST.fullmatch(text):
        month, day = (match[3], match[1]) if day_first else (match[1], match[3])
        year = int(match[4])
        if len(match[4]) == 2:
            year += 2000 if year < 69 else 1900
        text = f"{year:04}-{month:0>2}-{day:0>2}{match[5]}"
    elif not (is_date(text) or (any_shape and re.search(r"\d{4}", text))):
        return None
    try:
        stamp = pd.Timestamp(text)
    except (ValueError, OverflowError):
        return None
    # pandas reads 2024-13-01 as the 13th of January where it can.
    if (month_first := re.match(r"\d{4}[-/.](\d\d?)[-/.]", text)) and int(month_first[1]) > 12:
        return None
    return stamp.to_pydatetime(warn=False).replace(tzinfo=None)
