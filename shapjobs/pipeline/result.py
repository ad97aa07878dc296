"""Defines what a run reports."""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import groupby

from shapjobs.common.reason_counts import ReasonCounts

LISTED_ALERTS, LISTED_CHANGES = 5, 2


class State(StrEnum):
    """Names the state of a day. The first three are due, and a run turns them into published, refreshed or failed."""

    MISSING = "missing"
    STALE = "stale"
    DAMAGED = "damaged"
    UNCHANGED = "unchanged"
    KEPT = "kept"
    NO_INPUT = "no input"
    PUBLISHED = "published"
    REFRESHED = "refreshed"  # some tables were redone, and no row was explained again
    FAILED = "failed"
    EXPIRED = "expired"  # its row-level tables are past output.keep_days

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class DayResult:
    """Holds what a run did about one day."""

    date: dt.date | None  # None for a job without days
    state: State  # published, refreshed, unchanged, kept, expired, no input or failed
    reason: str  # why it is in that state
    rows: int = 0  # explained and published, by this run or an earlier one
    alerts: dict[str, str] = field(default_factory=dict)  # the cause for each feature that drifted
    drift_note: str | None = None  # why the baseline was empty, or not all of it was used
    alert_id: str | None = None  # set where this run is the first to tell of the alerts, whichever run found them
    waiting: int = 0  # rows that have no label yet
    input_changes: dict[str, str] = field(default_factory=dict)  # what happened to the inputs that alerted, if known

    @property
    def is_written(self) -> bool:
        return self.state in (State.PUBLISHED, State.REFRESHED)


@dataclass(frozen=True)
class RunResult:
    """Holds what a run did.

    Counts are of this run's own work: rows read = rows explained + rows filtered out + rows rejected.
    """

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
    days: list[DayResult]  # each one published, refreshed, unchanged, kept, expired, no input or failed
    warnings: list[str] = field(default_factory=list)
    snapshot: str | None = None  # of an input that is a table
    rows_without_day: int = 0  # in the part of the input that was looked at
    models: list[str] = field(default_factory=list)  # the registered models, or the versions, that explained rows
    mirror: str | None = None
    rows_waiting: int = 0  # for their labels. They are among the rows read
    reasons: ReasonCounts | None = None  # for a job that has them
    swapped_by: dict[str, list[str]] = field(default_factory=dict)  # for "in" and "out", the features that do most

    @property
    def rows_in_words(self) -> str:
        """Say what became of the rows that were read. A count of 0 is left out."""
        others = {
            "filtered out": self.rows_filtered,
            "rejected": self.rows_rejected,
            "waiting for a label": self.rows_waiting,
        }
        rest = "".join(f" + {rows:,} {fate}" for fate, rows in others.items() if rows)
        return f"{self.rows_read:,} read = {self.rows_explained:,} explained{rest}"

    @property
    def published(self) -> bool:
        """Say whether any day was published."""
        return any(day.state == State.PUBLISHED for day in self.days)

    @property
    def written(self) -> list[DayResult]:
        return [day for day in self.days if day.is_written]

    @property
    def reported(self) -> list[DayResult]:
        """List the days whose drift is this run's to tell of."""
        return [day for day in self.days if day.alert_id or day.is_written]

    @property
    def drifted(self) -> list[DayResult]:
        """List the days for which this run raises an alert."""
        return [day for day in self.days if day.alerts and (day.alert_id or day.state == State.PUBLISHED)]


def stretches(results: Sequence[DayResult]) -> Iterator[tuple[str, DayResult]]:
    """Group consecutive days of the same state and reason, and yield each group's date range and summed result."""
    for _, group in groupby(results, lambda day: (day.state, day.reason)):
        first, *rest = days = list(group)
        span = f"{first.date} to {rest[-1].date}" if rest else str(first.date or "all rows")
        yield span, replace(first, rows=sum(day.rows for day in days), waiting=sum(day.waiting for day in days))


def alerts_in_words(days: Sequence[DayResult]) -> str:
    """Describe the alerts of the last day that has any, with the drift note of the last day that has rows."""
    alerted = [day for day in days if day.alerts]
    last = next((day for day in reversed(days) if day.rows), None)
    caveat = f" (on {last.date}, {last.drift_note})" if last and last.drift_note else ""
    if not alerted:
        return f"no alert{caveat}"
    causes = _by_cause(alerted[-1])
    if len(causes) > LISTED_ALERTS:
        causes[LISTED_ALERTS:] = [f"and {len(causes) - LISTED_ALERTS} more"]
    which = f"{len(alerted)} days alert, the last on" if len(alerted) > 1 else "on"
    return f"{which} {alerted[-1].date}, {'; '.join(causes)}{caveat}"


def _by_cause(day: DayResult) -> list[str]:
    """Return a phrase for each cause of a day's alerts: the features, the cause and any known input changes."""
    by_cause: dict[str, list[str]] = {}
    for feature, cause in day.alerts.items():
        by_cause.setdefault(cause, []).append(feature)
    phrases = []
    for cause, features in by_cause.items():
        shown = features[:LISTED_ALERTS]
        more = f" and {len(features) - len(shown)} more" if len(features) > len(shown) else ""
        changed = [feature for feature in shown if feature in day.input_changes][:LISTED_CHANGES]
        changes = [day.input_changes[feature] for feature in changed]
        if len(features) > 1:
            changes = [f"for {feature}, {change}" for feature, change in zip(changed, changes, strict=True)]
        phrases.append(f"{', '.join(shown)}{more}: {cause}" + (f" ({'; '.join(changes)})" if changed else ""))
    return phrases
