"""Columns of dates, whether they are stored as dates or as text."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from torch_rgmp._utils.messages import option
from torch_rgmp.features._column import (
    Column,
    are_slips,
    cell_message,
    cells_of,
    handle_strays,
    has_many_strays,
    refuse_unreadable,
)
from torch_rgmp.features._numbers import centre_and_spread, standardise, usual_centre_and_spread
from torch_rgmp.features._rare import LEAST_ROWS
from torch_rgmp.io.cells import DateFormat, as_text, is_missing

_SECONDS_A_DAY = 86_400
_DAYS_A_YEAR = 365.2425


@dataclass
class DateColumn(Column):
    """A date, as its year and its place in the year, the week and the day.

    Times are taken as the clock showed them; a time zone is left out.

    Attributes:
        format: How a date that is written as text is read.
        has_time: Whether the time of day is a feature.
        centres: The mean of each feature.
        spreads: The standard deviation of each feature.
        takes_strays: Whether many training cells were no dates, and the type was set all the same.
    """

    kind = "date"
    format: DateFormat
    has_time: bool = False
    centres: list[float] = field(default_factory=list)
    spreads: list[float] = field(default_factory=list)
    takes_strays: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.format, dict):  # as it is stored
            self.format = DateFormat(**self.format)

    @classmethod
    def fit(cls, series: pd.Series, *, lenient: bool, day_first: bool | None = None) -> Self:
        if has_date_dtype(series):
            years = series.dt.year.dropna().astype(int).tolist()
            column = cls(DateFormat(day_first, any_shape=lenient).around(years))
        else:
            filled = [text for text in _texts(series) if text]
            column = cls(DateFormat.fit(filled, day_first, lenient))
        column.takes_strays = True  # while training rows are read, `lenient` decides
        days = column._days(series, strict=not lenient)
        column.takes_strays = has_many_strays(series, days)
        column.has_time = bool((days % 1 > 0).any())
        for part in column._parts(days).T:
            centre, spread = centre_and_spread(part)
            column.centres.append(centre)
            column.spreads.append(spread)
        return column

    def without_rare(self, series: pd.Series) -> Self:
        parts = self.raw(series).T[:, :, None]  # [k, n, 1]
        scales = list(map(usual_centre_and_spread, parts))
        format = self.format
        if np.count_nonzero(~np.isnan(parts[0])) < LEAST_ROWS:  # its century tells their year
            format = replace(format, last_year=DateFormat.last_year)
        return replace(
            self,
            format=format,
            centres=[centre for centre, _ in scales],
            spreads=[spread for _, spread in scales],
        )

    def raw(self, series: pd.Series) -> np.ndarray:
        return self._parts(self._days(series))

    def scaled(self, series: pd.Series) -> np.ndarray:
        parts = standardise(self.raw(series), np.array(self.centres), np.array(self.spreads))
        return parts / np.sqrt(parts.shape[1])  # together they weigh as one number

    def describe(self) -> str:
        what = "date and time" if self.has_time else "date"
        if self.format.day_first is None:
            return what
        return f"{what}, {'day' if self.format.day_first else 'month'} first"

    def _parts(self, days: np.ndarray) -> np.ndarray:
        """`[n, k]`: the year, and a sine and a cosine for each cycle."""
        turns = [days / _DAYS_A_YEAR % 1, np.floor(days) % 7 / 7]
        if self.has_time:
            turns.append(days % 1)
        waves = [wave(2 * np.pi * turn) for turn in turns for wave in (np.sin, np.cos)]
        return np.column_stack([1970 + days / _DAYS_A_YEAR, *waves])

    def _days(self, series: pd.Series, *, strict: bool = False) -> np.ndarray:
        """Days since 1970, with NaN for a missing date."""
        if isinstance(series.dtype, pd.PeriodDtype):
            series = series.dt.to_timestamp()
        if isinstance(series.dtype, pd.DatetimeTZDtype):
            series = series.dt.tz_localize(None)
        if isinstance(series.dtype, np.dtype) and series.dtype.kind == "M":
            dates = series.to_numpy("datetime64[s]")
        else:
            dates = self._parse(series, strict)
        return np.where(np.isnat(dates), np.nan, dates.astype(np.int64) / _SECONDS_A_DAY)

    def _parse(self, series: pd.Series, strict: bool) -> np.ndarray:
        texts = _texts(series)
        distinct = list(dict.fromkeys(filter(None, texts)))
        format = self.format.completed(distinct)
        dates = {text: format.parse(text) for text in distinct}
        unread = [text for text in distinct if dates[text] is None]
        _refuse_doubtful_order(series, texts, unread, format)
        strays = [row for row, text in enumerate(texts) if text and dates[text] is None]
        if not self.takes_strays:
            refuse_unreadable(series, strays, "a date")
        handle_strays(series, strays, self.kind, strict=strict)
        return np.array([dates[text] if text else None for text in texts], dtype="datetime64[s]")


def has_date_dtype(series: pd.Series) -> bool:
    """Whether the column is stored as dates."""
    return series.dtype.kind == "M" or isinstance(series.dtype, pd.PeriodDtype)


def _texts(series: pd.Series) -> list[str | None]:
    return [None if is_missing(cell) else as_text(cell) for cell in cells_of(series)]


def _refuse_doubtful_order(
    series: pd.Series, texts: list[str | None], unread: list[str], format: DateFormat
) -> None:
    problems: dict[str | None, str | None] = {}
    for text in unread:
        problems[text] = _problem_of_order(text, format)
    doubtful = [row for row, text in enumerate(texts) if problems.get(text)]
    if doubtful and not are_slips(series, doubtful):
        first = doubtful[0]
        raise ValueError(cell_message(series, first, str(problems[texts[first]])))


def _problem_of_order(text: str, format: DateFormat) -> str | None:
    """Why a cell that the format cannot read puts the column's other dates in doubt, if it does."""
    day_first = format.order_of(text)
    if not format.swapped().parse(text):  # it is no date in either order
        return None
    if day_first is not None and format.any_shape:
        return None
    fix = (
        "write dates as 2024-02-01, or fit the model with the column's type "
        f"({option('column_types')}) as 'date-dmy' or 'date-mdy'"
    )
    if day_first is None:
        return f"may have the day or the month first; {fix}"
    return f"is not a date with the {'day' if day_first else 'month'} first, as others are; {fix}"
