"""Text as dates. pandas converts them; the order of day and month and the century are set here."""

import datetime
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from torch_rgmp.io.cells._values import Cell

_TIME = (
    r"(?:(?:T|,? +)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:Z|UTC|GMT|[-+][\d:]{2,5})?)?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_VERSION = r"\d\.\d\d?\.\d\d$|\d\d\.\d\.\d\d$"  # 1.2.10 is not a date
_YEAR_LAST = re.compile(
    rf"(?!{_VERSION})(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark){_YEAR}{_TIME}", re.I
)
_YEAR_FIRST = re.compile(rf"(?P<year>\d{{4}})([-/.])(?P<month>\d\d?)\2\d\d?{_TIME}", re.I)
_NAMED_MONTH = re.compile(
    rf"(?:[a-z]{{3,9}}, )?(?:{_DAY}[- ]{_MONTH}|{_MONTH} {_DAY}),?[- ]{_YEAR}{_TIME}", re.I
)
_MONTHS = 12
# Java's letters as strptime's. A count of letters that is not listed reads as a single one does.
_JAVA_FIELDS = dict(zip("yMdDHhmsSaEZXz", "YmdjHIMSfpazzz", strict=True))
_JAVA_FIELDS |= {"yy": "y", "MMM": "b", "MMMM": "B", "EEEE": "A"}


@dataclass(frozen=True)
class DateFormat:
    """How the dates of a column are read. An order is `None` while nothing has decided it.

    Attributes:
        day_first: The order of 01/02/2024 and 01-02-2024.
        dotted_day_first: The order of 01.02.2024.
        last_year: The latest year that two digits stand for; by default that of POSIX.
        any_shape: Whether to try every text that holds a year, and not only the usual shapes.
    """

    day_first: bool | None = None
    dotted_day_first: bool | None = None
    last_year: int = 2068
    any_shape: bool = False

    @classmethod
    def fit(cls, texts: Collection[str], day_first: bool | None, any_shape: bool) -> Self:
        """The format of a training column, whose order the user may have given."""
        has_dots = any(match["mark"] == "." for match in _year_last(texts))
        given = cls(day_first, day_first if has_dots else None, any_shape=any_shape)
        years = [match["year"] for match in map(_match, texts) if match]
        return given.completed(texts).around([int(year) for year in years if len(year) == 4])

    def around(self, years: Collection[int]) -> Self:
        """With two digits standing for the hundred years around these, up to the last at least."""
        if not years:
            return self
        usual = np.median(list(years))
        near = [year for year in years if abs(year - usual) < 100]  # not a 9999 for "never"
        first = min(near or years)
        last = max(near or years)
        return replace(self, last_year=max(last, (first + last) // 2 + 49))

    def completed(self, texts: Collection[str]) -> Self:
        """With each undecided order taken from the first text that shows it, as 28/11/2023 does."""
        matches = _year_last(texts)
        dotted = [match for match in matches if match["mark"] == "."]
        others = [match for match in matches if match["mark"] != "."]
        # 01.02.2024 is written day first wherever it is in use.
        dotted_order = _first(self.dotted_day_first, _shown_order(dotted), True if dotted else None)
        order = _first(self.day_first, _shown_order(others), dotted_order)
        return replace(self, day_first=order, dotted_day_first=dotted_order)

    def swapped(self) -> Self:
        """With day and month the other way round."""
        dotted = not self.dotted_day_first
        return replace(self, day_first=not self.day_first, dotted_day_first=dotted)

    def order_of(self, text: str) -> bool | None:
        """Whether the day comes first in a date that is written like this one."""
        match = _YEAR_LAST.fullmatch(text)
        if match and match["mark"] == ".":
            return self.dotted_day_first
        return self.day_first

    def parse(self, text: str) -> datetime.datetime | None:
        """The time that the clock showed, whatever its zone; `None` if the text is no date."""
        match = _match(text)
        if match:
            spelled_out = self._spell_out(match)
            if spelled_out is None:
                return None
            text = spelled_out
        elif not (self.any_shape and re.search(r"\d{4}", text)):
            return None
        try:
            return pd.Timestamp(text).to_pydatetime(warn=False).replace(tzinfo=None)
        except (ValueError, OverflowError):
            return None

    def _spell_out(self, match: re.Match[str]) -> str | None:
        """The date in a form that leaves pandas nothing to guess."""
        text = match.string
        year = int(match["year"])
        if len(match["year"]) == 2:
            year = self.last_year - (self.last_year - year) % 100
        time = text[match.end("year") :]
        if match.re is _NAMED_MONTH:
            return f"{text[: match.start('year')]}{year:04}{time}"
        if match.re is _YEAR_FIRST:  # pandas would read 2024-13-01 as the 13th of January
            return text if int(match["month"]) <= _MONTHS else None
        day_first = self.order_of(text)
        day = int(match["first" if day_first else "second"])
        month = int(match["second" if day_first else "first"])
        is_decided = day_first is not None or day == month
        if not is_decided or month > _MONTHS:
            return None
        return f"{year:04}-{month:02}-{day:02}{time}"


def is_date(cell: Cell) -> bool:
    """Whether a cell is a date, or text in the shape of one."""
    if isinstance(cell, str):
        return bool(_match(cell))
    return isinstance(cell, datetime.date | np.datetime64)


def parse_java_dates(texts: pd.Series, pattern: str) -> pd.Series:
    """Dates in a format declared as in Java, such as `dd/MM/yyyy`; without one, in ISO 8601."""

    def field(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0].strip("'").replace("%", "%%") or "'"
        if match[1] not in _JAVA_FIELDS:
            raise ValueError(f"the field {match[0]} is not supported")
        return "%" + _JAVA_FIELDS.get(match[0], _JAVA_FIELDS[match[1]])

    def clock_time(text: str) -> datetime.datetime:
        if not layout:
            return pd.to_datetime(text, format="ISO8601").replace(tzinfo=None)
        text = re.sub(r"\b(UTC|GMT)(?=[-+])", "", text)
        if "%z" in layout:
            text = re.sub(r"\b(UTC|GMT)\b", "Z", text)
        return datetime.datetime.strptime(text, layout).replace(tzinfo=None)

    layout = re.sub(r"'[^']*'|%|([A-Za-z])\1*", field, pattern)
    return pd.to_datetime(texts.map({text: clock_time(text) for text in texts.dropna().unique()}))


def _match(text: str) -> re.Match[str] | None:
    return _YEAR_FIRST.fullmatch(text) or _YEAR_LAST.fullmatch(text) or _NAMED_MONTH.fullmatch(text)


def _year_last(texts: Collection[str]) -> list[re.Match[str]]:
    return list(filter(None, map(_YEAR_LAST.fullmatch, texts)))


def _shown_order(matches: list[re.Match[str]]) -> bool | None:
    """Whether the day comes first, by the first date in which only one part can be the month."""
    for match in matches:
        is_first_a_day = int(match["first"]) > _MONTHS
        is_second_a_day = int(match["second"]) > _MONTHS
        if is_first_a_day != is_second_a_day:
            return is_first_a_day
    return None


def _first(*orders: bool | None) -> bool | None:
    return next((order for order in orders if order is not None), None)
