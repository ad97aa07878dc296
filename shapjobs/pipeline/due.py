"""Decide what each partition needs. Content and file versions decide, never paths."""

import datetime as dt
import zoneinfo
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.config.operations import ScheduleSpec
from shapjobs.errors import JobRefused, RunFailed
from shapjobs.pipeline.changes import Changes, changes_between, cuts_days_elsewhere, has_changed_unseen
from shapjobs.pipeline.lineup import Today
from shapjobs.pipeline.result import State
from shapjobs.sources import dayless
from shapjobs.sources.input import Input
from shapjobs.sources.listing import Files
from shapjobs.sources.versions import input_id
from shapjobs.store.commit import damage, unsettled
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest, Recipe

MAX_DAYS = 36_600
MAX_GAP_DAYS = 366  # the days in a longer gap are not late, and are not listed
EXPIRED = "its rows are past output.keep_days"
NOT_ARRIVED = "its input has not arrived"
ROWS_LEFT = "its rows have left the input"


@dataclass(frozen=True)
class Request:
    """Which days to run. With neither a range nor a scheduled time, every day that has input."""

    first: dt.date | None = None
    last: dt.date | None = None
    force: bool = False
    scheduled_at: dt.datetime | None = None

    def names(self, partition: Partition) -> bool:
        """Only then may today's job rewrite it."""
        return self.force or bool(self.first) or not partition.date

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
    rewritten: bool = False  # whether its rows have just been found, unchanged, in other files
    dayless: float = 0  # its share of the rows that have no day

    @property
    def due(self) -> bool:
        return self.state in (State.MISSING, State.STALE, State.DAMAGED)


def find_needs(
    job: Job, rows: Input, store: Store, request: Request, to_freeze: bool = True
) -> tuple[Today, list[Need]]:
    """The job as it stands, and each partition's need in date order."""
    span = request.span(bool(rows.date_column), job.schedule)
    waiting = _waiting(job, store, span[0]) if span and not request.first else []
    arrived = rows.look_at(*((min([*waiting, span[0]]), span[1]) if span else ()))
    if rows.dayless and not arrived:
        raise RunFailed(_too_many_without_day(job, rows))
    examples = rows.examples(arrived, older_too=bool(job.model.version_column))
    today = Today(job, rows, examples, store.is_frozen, to_freeze)
    known = sorted({each.date for each in (*arrived, *store.partitions()) if each.date})
    dates = [*waiting, *_each_day(*span)] if span else _with_gaps(known)
    partitions = [Partition(rows.date_column, date) for date in dates] or [Partition()]
    judge = partial(_judge, rows, store, request, today, next(iter(arrived), Partition()).date)
    needs = store.root.map(judge, partitions, (arrived.get(each, {}) for each in partitions))
    shares = dayless.by_day(rows.dayless, arrived)
    return today, [_with_dayless(job, rows, need, shares.get(need.partition, 0)) for need in needs]


def _with_dayless(job: Job, rows: Input, need: Need, share: float) -> Need:
    """A day that is published already fails too, or rows that came later would be dropped in silence."""
    if not share or need.state in (State.FAILED, State.EXPIRED):
        return need
    dated = rows.dataset(need.files).rows if need.files else 0
    if share > job.input.bad_rows.max_fraction * (dated + share):
        return replace(need, state=State.FAILED, reason=_too_many_without_day(job, rows))
    return replace(need, dayless=share)


def _too_many_without_day(job: Job, rows: Input) -> str:
    return (
        f"{rows.warnings[0]} That is more than input.bad_rows.max_fraction ({job.input.bad_rows.max_fraction:g}) "
        "allows. Correct the rows, leave them out with input.filters, or raise the limit."
    )


def _waiting(job: Job, store: Store, before: dt.date) -> list[dt.date]:
    """Labels may come long after any `lookback_days`."""
    manifests = store.readable_manifests().values() if job.model.label_column else ()
    dates = (each.partition.date for each in manifests if each.counts.waiting and not each.expired)
    return [date for date in dates if date and date < before]


def refuse_two_day_rules(job: Job, rows: Input, store: Store, needs: list[Need]) -> None:
    """Where one day is cut by an old rule and its neighbour by a new one, rows are lost or doubled between them."""
    redone = {need.partition for need in needs if need.due and not (need.own_recipe or need.rebuilds)}
    staying = (each for each in store.readable_manifests().values() if not (each.expired or each.partition in redone))
    files = next((need.files for need in reversed(needs) if need.files), {})
    typed_as_instants = bool(job.input.source_timezone) and rows.holds_instants(files)
    old = [each.partition for each in staying if cuts_days_elsewhere(each.recipe, job.input, typed_as_instants)]
    if old and (days := sorted(rows.partitions(old[0].date, old[-1].date).keys() & old)):
        raise JobRefused(
            "input.date_from, source_timezone or timezone has changed, so rows may belong to other days now. "
            f"{len(days):,} published day(s), {days[0].date} to {days[-1].date}, would keep the old rule. Redo "
            "them all with `run --force`, or change the job back."
        )


def refuse_unseen_change(today: Today, store: Store, needs: list[Need]) -> None:
    """Before days that stay are joined by others with the same `model_id`, and another model's values."""
    redone = {need.partition for need in needs if need.due and not (need.own_recipe or need.rebuilds)}
    newest = next(reversed(store.readable_manifests().values()), None) if redone else None
    if newest and newest.partition not in redone and has_changed_unseen(newest.recipe, today.newest.recipe):
        raise JobRefused(
            f"the model's files are those of {newest.partition.date}, but it answers differently. Move what it reads "
            "into its folder, and list that in model.files. If it asks a service that has changed, change the "
            "model's own file too, so that it gets another model_id."
        )


def _judge(
    rows: Input,
    store: Store,
    request: Request,
    today: Today,
    earliest: dt.date | None,
    partition: Partition,
    files: Files,
) -> Need:
    """`earliest` is the first day looked at that has input."""
    named = request.names(partition)
    try:
        manifest = store.manifest(partition)
    except RunFailed as error:
        if named and files:
            return Need(partition, State.DAMAGED, str(error), None, files, store.generation(partition))
        return Need(partition, State.FAILED, str(error))
    arrived = bool(files) or partition in rows.finished
    if manifest is None:
        state, reason = (State.MISSING, "new input") if arrived else (State.NO_INPUT, NOT_ARRIVED)
        return Need(partition, state, reason, None, files)
    need = partial(Need, partition, manifest=manifest, files=files, generation=manifest.generation)
    if manifest.expired:
        return (
            need(State.STALE, "it had expired, and was named")
            if request.first and files
            else need(State.EXPIRED, EXPIRED)
        )
    faults = damage(store, manifest, thorough=named)
    if not arrived and rows.judged_by_rows and partition.date and (left := _left(manifest, request, earliest, faults)):
        return need(*left)
    if not arrived:
        return need(State.FAILED if faults and named else State.KEPT, "; ".join(["its input is gone", *faults[:1]]))
    changes = changes_since(manifest.recipe, today, files)
    rebuildable = changes.rebuilds and not (faults or request.force or unsettled(store, manifest))
    if request.force or (named and changes and not rebuildable):
        return need(State.STALE, str(changes) or "forced")
    own, how = (manifest.recipe, "; redone with the day's own model and job") if changes and not named else (None, "")
    known = is_known_input(store, manifest, files)
    if not (known or rows.has_digest(files, manifest.input_digest, manifest.input_columns)):
        return need(State.STALE, f"the input changed{how}", own_recipe=own)
    need = partial(need, rewritten=not known and bool(manifest.input_columns))
    if faults:
        return need(State.DAMAGED, f"{faults[0]}{how}", own_recipe=own)
    if named and changes:
        reason = f"{changes}; that reaches only {' and '.join(changes.rebuilds)}"
        return need(State.STALE, reason, rebuilds=changes.rebuilds)
    if changes:
        return need(State.KEPT, f"{changes} since; --date or backfill redoes it")
    return need(State.UNCHANGED, "nothing changed")


def _left(
    manifest: Manifest, request: Request, earliest: dt.date | None, faults: list[str]
) -> tuple[State, str] | None:
    """Of a day that has no rows now. The oldest go when a table is trimmed; any others may have moved."""
    date = manifest.partition.date
    if not (manifest.counts.read or faults):
        return State.UNCHANGED, "nothing changed"
    if not (request.first == date == request.last or (earliest and date and earliest < date)):
        return None
    if request.force:
        return State.STALE, ROWS_LEFT
    return State.FAILED, f"{ROWS_LEFT}, and may have moved to other days. `run --date {date} --force` empties it."


def changes_since(recipe: Recipe, today: Today, files: Files) -> Changes:
    try:
        new = today.like(recipe, files).recipe
    except JobRefused:  # an old version may have left the registry
        return Changes(["one of its models has become unavailable"], [])
    return changes_between(recipe, new)


def is_known_input(store: Store, manifest: Manifest, files: Files) -> bool:
    """Whether these are the files that were explained, or have been found to hold the same rows."""
    identity = input_id(files)
    return identity == manifest.input_id or (bool(manifest.input_columns) and identity == store.same_input(manifest))


def _each_day(first: dt.date, last: dt.date) -> list[dt.date]:
    return [first + dt.timedelta(days) for days in range((last - first).days + 1)]


def _with_gaps(dates: list[dt.date]) -> list[dt.date]:
    filled = dates[:1]
    for before, date in pairwise(dates):
        filled += _each_day(before, date)[1:] if (date - before).days <= MAX_GAP_DAYS else [date]
    return filled
