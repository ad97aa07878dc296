"""Defines `Request`, which says what a run is asked to do, and `DayPlan`, which says what one partition needs."""

import datetime as dt
import zoneinfo
from dataclasses import dataclass, field

from shapjobs.common.partition import Partition
from shapjobs.config.operations import ScheduleSpec
from shapjobs.errors import JobRefused, ShapjobsError
from shapjobs.output.store.index import Entry
from shapjobs.output.store.records import Recipe
from shapjobs.pipeline.result import State
from shapjobs.sources.listing import Files

MAX_DAYS = 36_600
EXPIRED = "its rows are past output.keep_days"
NOT_ARRIVED = "its input has not arrived"


@dataclass(frozen=True)
class Request:
    """Says which days to run. With neither a range nor a scheduled time, it covers every day that has input."""

    first: dt.date | None = None
    last: dt.date | None = None
    force: bool = False
    scheduled_at: dt.datetime | None = None
    backfill: bool = False
    only_reasons: bool = False  # a backfill that gives days just the job's `reasons` and `monitor`

    def replaces_model(self, partition: Partition) -> bool:
        """Say whether a day gets the job's model and fill. Otherwise it keeps those it was published with."""
        return self.force or self.backfill or not partition.date

    def asks_for(self, partition: Partition) -> bool:
        """Say whether the request asks for this day in particular. Then its files are checked more closely."""
        return bool(self.first) or self.replaces_model(partition)

    def forces_just(self, partition: Partition) -> bool:
        """Say whether the request forces this day and no other. Such a day may lose rows, whatever the retention."""
        return self.force and not self.backfill and self.first == partition.date == self.last

    def span(self, daily: bool, schedule: ScheduleSpec) -> tuple[dt.date, dt.date] | None:
        """Return the first and the last day to look at, or None for all days."""
        if self.first and self.last:
            if not daily:
                raise JobRefused("this job has no days. Set input.date_column, or name no date.")
            if not 0 <= (self.last - self.first).days < MAX_DAYS:
                raise JobRefused(f"{self.first} to {self.last} is not a date range of 1 to {MAX_DAYS:,} days.")
            return self.first, self.last
        if not (self.scheduled_at and daily):
            return None
        local = self.scheduled_at.astimezone(zoneinfo.ZoneInfo(schedule.timezone))
        last = local.date() - dt.timedelta(schedule.lag_days)
        return last - dt.timedelta(schedule.lookback_days), last


@dataclass(frozen=True)
class DayPlan:
    """Holds what one partition needs, and why.

    A plan that is due becomes a `WorkOrder`, unless the day is to be emptied. Every plan ends as a `DayResult`.
    """

    partition: Partition
    state: State
    reason: str
    published: Entry | None = None
    files: Files = field(default_factory=dict)
    generation: int = 0  # the day's latest generation when it was planned, or 0 for a new day
    own_recipes: list[Recipe] | None = None  # set if the day is to use these recipes instead of the job's
    rebuilds: list[str] = field(default_factory=list)  # the tables to rebuild, if no row needs explaining again
    to_empty: bool = False  # whether all its rows have left the input
    stays_early: bool = False  # whether it keeps a model with which it was explained before its date
    is_damaged: bool = False
    dayless: float = 0  # its share of the rows that have no day
    error: ShapjobsError | None = None  # why it has failed

    @property
    def due(self) -> bool:
        return self.state in (State.MISSING, State.STALE, State.DAMAGED)

    @property
    def takes_todays_job(self) -> bool:
        """Say whether the day's rows are to be explained with the job's current model and settings."""
        return self.due and not (self.own_recipes or self.rebuilds or self.to_empty)
