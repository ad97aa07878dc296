"""What a run reports."""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby


@dataclass(frozen=True)
class DayResult:
    date: dt.date | None  # None for a job without days
    state: str
    reason: str
    rows: int = 0  # explained and published, by this run or an earlier one


@dataclass(frozen=True)
class RunResult:
    """Counts are of this run's own work: rows read = rows explained + rows filtered out + rows set aside."""

    name: str
    output: str
    fill: str
    fill_id: str
    background_size: int
    method: str | None  # None if nothing was published
    rows_read: int
    rows_explained: int
    rows_filtered: int
    rows_rejected: int
    rows_stopped_short: int  # explained, but without reaching method.target_std_error
    top_features: dict[str, float]  # by mean absolute value, largest first
    days: list[DayResult]  # each one published, unchanged, kept, no input or failed

    @property
    def published(self) -> bool:
        return any(day.state == "published" for day in self.days)


def stretches(days: Sequence[DayResult]) -> Iterator[tuple[str, DayResult]]:
    """Neighbouring days that fared alike, as their span and one result with all their rows."""
    for _, group in groupby(days, lambda day: (day.state, day.reason)):
        first, *rest = group
        span = f"{first.date} to {rest[-1].date}" if rest else str(first.date or "all rows")
        yield span, replace(first, rows=first.rows + sum(day.rows for day in rest))
