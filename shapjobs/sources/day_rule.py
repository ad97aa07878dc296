"""Finds the day of a row, from its columns. Days are counted from 1970, as in Arrow."""

import datetime as dt
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import Column, as_numbers, decoded, is_number, is_text
from shapjobs.errors import JobRefused

_EPOCH = dt.date(1970, 1, 1).toordinal()
FIRST_DAY, LAST_DAY = dt.date.min.toordinal() - _EPOCH, dt.date.max.toordinal() - _EPOCH
NO_DAY = FIRST_DAY - 1  # the day number of a row whose date is missing or invalid
OFFSET_DAYS = 2  # how far two time zones can move a date

_TICKS_A_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_ISO_8601 = (
    r"^\s*(?P<year>\d{4})[-/]?(?P<month>\d\d)[-/]?(?P<day>\d\d)"
    r"(?:[ T](?P<hour>\d\d)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,]\d+)?)?)?"
    r" ?(?P<zone>Z|UTC|(?P<sign>[+-])(?P<hours>\d\d)(?::?(?P<minutes>\d\d))?)?)?\s*$"
)


def day_number(date: dt.date) -> int:
    return date.toordinal() - _EPOCH


def date_of(day: int) -> dt.date:
    return dt.date.fromordinal(day + _EPOCH)


class Bounds(NamedTuple):
    """Holds one column's minimum, maximum and null count, for each of some files or parts. An unknown end is null."""

    low: pa.Array
    high: pa.Array
    nulls: np.ndarray  # -1 where unknown

    @classmethod
    def unknown(cls, count: int) -> "Bounds":
        return cls(pa.nulls(count), pa.nulls(count), np.full(count, -1))

    @classmethod
    def of_constants(cls, values: pa.Array) -> "Bounds":
        return cls(values, values, np.where(values.is_null().to_numpy(zero_copy_only=False), -1, 0))


def folder_values(values: Sequence[str | None]) -> pa.Array:
    """Return partition values from folder names as an array, padding a date such as 2013-1-1 with zeros."""
    return pa.array([value and re.sub(r"(?<=-)(\d)(?=-|$)", r"0\1", value) for value in values], pa.string())


@dataclass(frozen=True)
class DayRule:
    """Says from which columns a row takes its day, and in which zone a day begins."""

    columns: tuple[str, ...]  # one, or year, month and day
    timezone: str = "UTC"
    source_timezone: str | None = None  # the zone in which times without a zone were written

    def instants(self, clock_times: Column) -> Column:
        """Attach the source's zone to naive times. A time that a clock change skips or repeats may be an hour off."""
        if self.source_timezone is None and self.timezone != "UTC":
            raise JobRefused(
                f"input.timezone is {self.timezone}, but the times in {self.columns[0]!r} have no zone, so their days "
                "are unknown. Say where they were written, in input.source_timezone: UTC, for example, or "
                f"{self.timezone} to keep the dates that they show."
            )
        return pc.assume_timezone(
            clock_times, self.source_timezone or "UTC", ambiguous="earliest", nonexistent="latest"
        )

    def days(self, columns: Sequence[Column]) -> np.ndarray:
        """Return each row's day, or NO_DAY where it has none."""
        if len(columns) == 3:
            return _calendar_days(*map(self._whole_numbers, columns, self.columns))
        column = decoded(columns[0])
        if column.null_count == len(column):
            return np.full(len(column), NO_DAY)
        if pa.types.is_timestamp(column.type):
            return self._days_of_timestamps(column)
        if pa.types.is_date(column.type):
            return _wall_clock_days(column.cast(pa.timestamp("s")))
        if is_text(column.type):
            return self._days_of_texts(column)
        digits = self._whole_numbers(column, self.columns[0])  # YYYYMMDD
        return _calendar_days(np.where(digits < 10**7, 0, digits // 10_000), digits // 100 % 100, digits % 100)

    def reach(self, bounds: Sequence[Bounds]) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and last day that rows can have in each file or part.

        `bounds` has one item for each column.
        """
        if len(bounds) == 3:
            return self._calendar_reach(bounds)
        low, high, _ = bounds[0]
        # Statistics may truncate a text before its zone, so a bound without a zone must not make `instants` refuse.
        rule = replace(self, source_timezone=self.source_timezone or self.timezone) if is_text(low.type) else self
        first = rule.days([low])
        last = rule.days([high])
        unknown = (first == NO_DAY) | (last == NO_DAY)
        if is_text(low.type):
            first, last = _text_reach(decoded(low), decoded(high), first, last)
        return np.where(unknown, FIRST_DAY, first), np.where(unknown, LAST_DAY, last)

    def _days_of_timestamps(self, column: Column) -> np.ndarray:
        if not column.type.tz:
            if (self.source_timezone or "UTC") == self.timezone:
                return _wall_clock_days(column)
            column = self.instants(column)
        return _wall_clock_days(pc.local_timestamp(column.cast(pa.timestamp(column.type.unit, self.timezone))))

    def _days_of_texts(self, column: Column) -> np.ndarray:
        texts = _IsoTexts.of(column)
        days = texts.days.copy()
        for chosen, zone in ((texts.has_zone, "UTC"), (texts.has_time & ~texts.has_zone, None)):
            if chosen.any():
                days[chosen] = self._days_of_timestamps(pa.array(texts.seconds[chosen], pa.timestamp("s", zone)))
        return days[texts.indices]

    def _whole_numbers(self, column: Column, name: str) -> np.ndarray:
        """Read a column as whole numbers, with 0 for anything else."""
        if is_text(column.type):
            column = decoded(column)
            column = pc.if_else(pc.match_substring_regex(column, r"^\d{1,4}(\.0)?$"), column, "0").cast(pa.float64())
        elif not is_number(column.type) and column.null_count < len(column):
            raise JobRefused(f"input.date_from: column {name!r} holds {column.type}, which names no day.")
        numbers = as_numbers(column, name)
        return np.where((numbers == np.floor(numbers)) & (np.abs(numbers) < 10**8), numbers, 0).astype(np.int64)

    def _calendar_reach(self, bounds: Sequence[Bounds]) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and last possible days, from the bounds of a year, a month and a day column."""
        lows = []
        highs = []
        for (low, high, _), name, most in zip(bounds, self.columns, (9999, 12, 31), strict=True):
            least = self._whole_numbers(low, name)
            greatest = self._whole_numbers(high, name)
            known = (least > 0) & (greatest > 0) & (greatest <= most)
            if is_text(low.type):  # as text, 10 lies between 1 and 2
                known &= _equal(low, high)
            lows.append(np.where(known, least, 1))
            highs.append(np.where(known, greatest, most))
        ends = [_month_starts(year, month) + day - 1 for year, month, day in (lows, highs)]
        invalid = (_calendar_days(*lows) == NO_DAY) | (_calendar_days(*highs) == NO_DAY)
        return np.where(invalid, ends[0] - 4, ends[0]), ends[1]  # 31 February overflows by up to 3 days, so step back


class _IsoTexts(NamedTuple):
    """Holds a column's distinct texts, parsed."""

    days: np.ndarray  # the date that each text shows, or NO_DAY
    seconds: np.ndarray  # since 1970: in UTC if the text has a zone, and otherwise in wall-clock time
    has_time: np.ndarray
    has_zone: np.ndarray
    indices: np.ndarray  # for each row of the column, the index of its text in the arrays above

    @classmethod
    def of(cls, column: Column) -> "_IsoTexts":
        distinct = pc.unique(column)
        matches = pc.extract_regex(distinct, _ISO_8601)

        def text(group: str) -> pa.Array:
            return pc.struct_field(matches, group).fill_null("")

        def number(group: str) -> np.ndarray:
            return pc.utf8_lpad(text(group), 1, "0").cast(pa.int64()).to_numpy()

        def has(group: str) -> np.ndarray:
            return pc.not_equal(text(group), "").to_numpy(zero_copy_only=False) & (days != NO_DAY)

        days = _calendar_days(number("year"), number("month"), number("day"))
        west = pc.equal(text("sign"), "-").to_numpy(zero_copy_only=False)
        offset_minutes = np.where(west, -1, 1) * (60 * number("hours") + number("minutes"))
        seconds = (
            days * 86_400
            + 60 * (60 * number("hour") + number("minute") - offset_minutes)
            + np.minimum(number("second"), 59)
        )
        return cls(days, seconds, has("hour"), has("zone"), pc.index_in(column, distinct).to_numpy())


def _wall_clock_days(clock_times: Column) -> np.ndarray:
    """Return the day that each naive timestamp shows, or NO_DAY if it is null or out of range."""
    days = clock_times.cast(pa.int64()).fill_null(0).to_numpy() // _TICKS_A_DAY[clock_times.type.unit]
    valid = clock_times.is_valid().to_numpy(zero_copy_only=False) & (days >= FIRST_DAY) & (days <= LAST_DAY)
    return np.where(valid, days, NO_DAY)


def _month_starts(year: np.ndarray, month: np.ndarray) -> np.ndarray:
    return ((year - 1970) * 12 + month - 1).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def _calendar_days(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Return the day number of each year, month and day, or NO_DAY if there is no such date."""
    days = _month_starts(year, month) + day - 1
    valid = (year >= 1) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1)
    return np.where(valid & (days < _month_starts(year, month + 1)), days, NO_DAY)


def _text_reach(low: pa.Array, high: pa.Array, first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Widen the bounds of dates in text, which sort by date only within one year and one spelling."""
    same_spelling = _equal(*(pc.utf8_slice_codeunits(end, 0, 5) for end in (low, high)))
    slack = np.where(_equal(low, high), 0, np.where(same_spelling, 2 * OFFSET_DAYS, 366 + 2 * OFFSET_DAYS))
    return np.minimum(first, last) - slack, np.maximum(first, last) + slack


def _equal(first: pa.Array, second: pa.Array) -> np.ndarray:
    return pc.equal(first, second).fill_null(False).to_numpy(zero_copy_only=False)
