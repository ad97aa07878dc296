"""The unit that is planned, published and replaced as a whole."""

import datetime as dt
from dataclasses import dataclass
from functools import cached_property, lru_cache

from shapjobs.errors import JobRefused


@dataclass(frozen=True, order=True)
class Partition:
    """One day of a daily job or, with neither a column nor a date, all rows of a job without days."""

    column: str | None = None
    date: dt.date | None = None

    def __str__(self) -> str:
        return self.folder or "all"

    @cached_property
    def folder(self) -> str:
        """Within a table."""
        return f"{self.column}={self.date}" if self.date else ""

    @classmethod
    @lru_cache(maxsize=8192)  # a run meets each of its days several times
    def parse(cls, name: str) -> "Partition | None":
        """The inverse of `str`. None for any other name."""
        column, _, day = name.rpartition("=")
        try:
            partition = cls(column, dt.date.fromisoformat(day)) if column else cls()
        except ValueError:
            return None
        return partition if str(partition) == name and "/" not in name else None


def as_time(time: dt.datetime | str | None) -> dt.datetime | None:
    """As everywhere in Python, a time without a zone is by this machine's clock."""
    try:
        parsed = dt.datetime.fromisoformat(time.strip()) if isinstance(time, str) else time
        return None if parsed is None else parsed.astimezone(parsed.tzinfo)
    except (ValueError, AttributeError, OverflowError):
        raise JobRefused(f"{time!r} is not a time. Write one such as 2013-01-28T09:30:00+01:00.") from None


def as_date(date: dt.date | str | None) -> dt.date | None:
    if isinstance(date, dt.datetime):
        return date.date()
    try:
        return dt.date.fromisoformat(date) if isinstance(date, str) else date
    except ValueError:
        raise JobRefused(f"{date!r} is not a date. Write it as YYYY-MM-DD.") from None
