"""Decide what each partition needs. Content and file versions decide, never paths."""

import datetime as dt
import zoneinfo
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.config.operations import ScheduleSpec
from shapjobs.errors import JobRefused, NotReady, RunFailed
from shapjobs.pipeline.changes import changes_between
from shapjobs.pipeline.prepare import Prepared, prepare
from shapjobs.pipeline.result import State
from shapjobs.sources.base import Source
from shapjobs.sources.dataset import open_dataset
from shapjobs.sources.listing import Files
from shapjobs.sources.versions import same_input
from shapjobs.store.commit import damage, unsettled
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest, Recipe

MAX_DAYS = 36_600
MAX_GAP_DAYS = 366  # the days in a longer gap are not late, and are not listed
NOT_ARRIVED = "its input has not arrived"
EXAMPLE_DAYS, EXAMPLE_FILES = 3, 100


@dataclass(frozen=True)
class Request:
    """Which days to run. With neither a range nor a scheduled time, every day that has input."""

    first: dt.date | None = None
    last: dt.date | None = None
    force: bool = False
    scheduled_at: dt.datetime | None = None

    def span(self, daily: bool, schedule: ScheduleSpec) -> tuple[dt.date, dt.date] | None:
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
class Need:
    """What one partition needs, and why."""

    partition: Partition
    state: State
    reason: str
    manifest: Manifest | None = None
    files: Files = field(default_factory=dict)
    generation: int = 0  # the one that was judged
    own_recipe: Recipe | None = None  # where it is to be redone with that, and not with today's
    rebuilds: list[str] = field(default_factory=list)  # where only these tables are stale

    @property
    def due(self) -> bool:
        return self.state in (State.MISSING, State.STALE, State.DAMAGED)


def find_needs(
    job: Job, source: Source, store: Store, request: Request, to_freeze: bool = True
) -> tuple[Prepared, list[Need]]:
    """The job as it stands, and each partition's need in date order."""
    span = request.span(bool(source.date_column), job.schedule)
    arrived = source.partitions(*(span or ()))
    prepared = _prepare(job, source, arrived or source.partitions(), to_freeze)
    known = sorted({each.date for each in (*arrived, *store.partitions()) if each.date})
    dates = _each_day(*span) if span else _with_gaps(known)
    partitions = [Partition(source.date_column, date) for date in dates] or [Partition()]
    judge = partial(_judge, source, store, request, prepared.recipe)
    with ThreadPoolExecutor(store.root.threads) as pool:
        return prepared, list(pool.map(judge, partitions, (arrived.get(each, {}) for each in partitions)))


def _prepare(job: Job, source: Source, arrived: dict[Partition, Files], to_freeze: bool) -> Prepared:
    """Types are learnt from the newest day that can be read, so that one bad day does not stop the others."""
    if not arrived:
        waiting = f", or for its {source.ready_marker}" if source.ready_marker else ""
        raise NotReady(f"{source.root}: there is no Parquet file here. Check the path, or wait for the input{waiting}.")
    refusals = []
    for files in reversed(list(arrived.values())[-EXAMPLE_DAYS:]):
        try:
            return prepare(job, open_dataset(source, dict(list(files.items())[:EXAMPLE_FILES])), to_freeze)
        except JobRefused as error:
            refusals.append(error)
    raise refusals[0]


def _judge(source: Source, store: Store, request: Request, recipe: Recipe, partition: Partition, files: Files) -> Need:
    named = request.force or bool(request.first) or not partition.date  # only then may today's job rewrite it
    try:
        manifest = store.manifest(partition)
    except RunFailed as error:
        if named and files:
            return Need(partition, State.DAMAGED, str(error), None, files, store.generation(partition))
        return Need(partition, State.FAILED, str(error))
    if manifest is None:
        state, reason = (State.MISSING, "new input") if files else (State.NO_INPUT, NOT_ARRIVED)
        return Need(partition, state, reason, None, files)
    need = partial(Need, partition, manifest=manifest, files=files, generation=manifest.generation)
    changes, faults = changes_between(manifest.recipe, recipe), damage(store, manifest, thorough=named)
    rebuildable = changes.rebuilds and not (faults or request.force or unsettled(store, manifest))
    if not files:
        return need(State.FAILED if faults and named else State.KEPT, "; ".join(["its input is gone", *faults[:1]]))
    if request.force or (named and changes and not rebuildable):
        return need(State.STALE, str(changes) or "forced")
    own, how = (manifest.recipe, "; redone with the day's own model and job") if changes and not named else (None, "")
    if not same_input(source.root, files, manifest.input_id, manifest.input_digest):
        return need(State.STALE, f"the input changed{how}", own_recipe=own)
    if faults:
        return need(State.DAMAGED, f"{faults[0]}{how}", own_recipe=own)
    if named and changes:
        reason = f"{changes}; that reaches only {' and '.join(changes.rebuilds)}"
        return need(State.STALE, reason, rebuilds=changes.rebuilds)
    if changes:
        return need(State.KEPT, f"{changes} since; --date or backfill redoes it")
    return need(State.UNCHANGED, "nothing changed")


def _each_day(first: dt.date, last: dt.date) -> list[dt.date]:
    return [first + dt.timedelta(days) for days in range((last - first).days + 1)]


def _with_gaps(dates: list[dt.date]) -> list[dt.date]:
    filled = dates[:1]
    for before, date in pairwise(dates):
        filled += _each_day(before, date)[1:] if (date - before).days <= MAX_GAP_DAYS else [date]
    return filled
