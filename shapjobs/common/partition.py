"""Defines the partition, which is planned, published and replaced as a whole, and parses dates and periods."""

import calendar
import datetime as dt
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Final, Literal, NamedTuple

from shapjobs.errors import JobRefused

FIRST: Final = "first"
AsOf = dt.datetime | Literal["first"] | None
"""Selects an edition of a day: the rows in force at a time, each key's earliest (FIRST), or the latest (None)."""


@dataclass(frozen=True, order=True)
class Partition:
    """Identifies one day of a daily job or, with neither a column nor a date, all rows of a job without days."""

    column: str | None = None
    date: dt.date | None = None

    def __str__(self) -> str:
        return self.folder or "all"

    @cached_property
    def folder(self) -> str:
        """Return the partition's folder within a table, such as date=2013-01-28. It is empty for a job without days."""
        return f"{self.column}={self.date}" if self.date else ""

    @classmethod
    @lru_cache(maxsize=8192)  # a run meets each of its days several times
    def parse(cls, name: str) -> "Partition | None":
        """Read a partition from the name that `str` gives it. Returns None for any other name."""
        column, _, day = name.rpartition("=")
        try:
            partition = cls(column, dt.date.fromisoformat(day)) if column else cls()
        except ValueError:
            return None
        return partition if str(partition) == name and "/" not in name else None


def parsed_as_of(time: dt.datetime | str | None) -> AsOf:
    """Parse a time, or the word `first`. A time without a zone is taken to be in this machine's zone."""
    if isinstance(time, str) and time.strip() == FIRST:
        return FIRST
    try:
        parsed = dt.datetime.fromisoformat(time.strip()) if isinstance(time, str) else time
        return None if parsed is None else parsed.astimezone(parsed.tzinfo)
    except (ValueError, AttributeError, OverflowError):
        raise JobRefused(f"{time!r} is not a time. Write one such as 2013-01-28T09:30:00+01:00, or `first`.") from None


def as_date(date: dt.date | str | None) -> dt.date | None:
    if isinstance(date, dt.datetime):
        return date.date()
    try:
        return dt.date.fromisoformat(date) if isinstance(date, str) else date
    except ValueError:
        raise JobRefused(f"{date!r} is not a date. Write it as YYYY-MM-DD.") from None


def as_of_in_words(as_of: AsOf) -> str:
    return f" as of {as_of.isoformat(' ', 'seconds')}" if isinstance(as_of, dt.datetime) else ""


class Span(NamedTuple):
    """Holds a range of days, with both ends included."""

    first: dt.date
    last: dt.date
    text: str  # as it was written


def as_span(period: dt.date | str) -> Span:
    """Read a day, a month, a year or FROM..TO. Both ends are included."""
    text = str(period.date() if isinstance(period, dt.datetime) else period).strip()
    start, _, end = text.partition("..")
    try:
        first, last = _first_and_last_day(start.strip())[0], _first_and_last_day((end or start).strip())[1]
    except ValueError:
        raise JobRefused(f"{text!r} is not a period. Write 2026-11, 2026-11-04 or 2026-11-01..2026-11-15.") from None
    if last < first:
        raise JobRefused(f"the period {text} ends before it begins.")
    return Span(first, last, text)


def _first_and_last_day(text: str) -> tuple[dt.date, dt.date]:
    """Return the first and the last day of a year, a month or a day."""
    if re.fullmatch(r"\d{4}", text):
        return dt.date(int(text), 1, 1), dt.date(int(text), 12, 31)
    if re.fullmatch(r"\d{4}-\d\d?", text):
        year, month = map(int, text.split("-"))
        return dt.date(year, month, 1), dt.date(year, month, calendar.monthrange(year, month)[1])
    return dt.date.fromisoformat(text), dt.date.fromisoformat(text)
