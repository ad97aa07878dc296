"""Which partitions a run looks at, and what each of them needs."""

import datetime as dt
from dataclasses import dataclass, replace
from itertools import pairwise

from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.errors import JobRefused, RunFailed
from shapjobs.pipeline.plan.departures import Departures
from shapjobs.pipeline.plan.judge import Judge
from shapjobs.pipeline.plan.model_cache import DatedModels, ModelCache
from shapjobs.pipeline.recipes.changes import cuts_days_elsewhere, has_changed_unseen
from shapjobs.pipeline.request import PartitionStatus, Request
from shapjobs.pipeline.result import State
from shapjobs.sources.days import dayless
from shapjobs.sources.input import Input
from shapjobs.store.layout import Store
from shapjobs.store.records import InputNote

MAX_GAP_DAYS = 366  # the days in a longer gap are not late, and are not listed


@dataclass(frozen=True)
class Findings:
    statuses: list[PartitionStatus]  # in date order
    models: DatedModels
    judge: Judge
    note: InputNote | None  # for a run to leave, once it has published


def find_statuses(job: Job, rows: Input, store: Store, request: Request, to_freeze: bool = True) -> Findings:
    span = request.span(bool(rows.date_column), job.schedule)
    waiting = _waiting(job, store, span[0]) if span and not request.first else []
    ends = (min([*waiting, span[0]]), span[1]) if span else ()
    published_columns = _published_columns(store) if job.input.sql else set()
    rows.watch(published_columns)
    arrived = rows.look_at(*ends)
    if rows.dayless and not arrived:
        raise RunFailed(_too_many_without_day(job, rows))
    models = DatedModels(job, rows, arrived, store.is_frozen, to_freeze)
    if job.input.sql:  # it is asked again only if the job has come to read other columns
        rows.watch(published_columns | models.newest.newest.column_uses().keys())
        arrived = rows.look_at(*ends)
    known = sorted({each.date for each in (*arrived, *store.partitions()) if each.date})
    dates = [*waiting, *_each_day(*span)] if span else _with_gaps(known)
    partitions = [Partition(rows.date_column, date) for date in dates] or [Partition()]
    judge = Judge(rows, store, request, models)
    note = None
    statuses = store.root.map(judge, partitions, (arrived.get(each, {}) for each in partitions))
    if rows.date_column:
        statuses, note = Departures(job, rows, store, request, judge, statuses).settle()
    if shares := dayless.by_day(rows.dayless, arrived):
        statuses = [_with_dayless(job, rows, status, shares.get(status.partition, 0)) for status in statuses]
    return Findings(statuses, models, judge, note)


def _published_columns(store: Store) -> set[str]:
    """Those of the input, for any day that may be redone with its own model."""
    live = (each for each in store.readable_manifests().values() if not each.expired)
    return {name for each in live for name in each.input_columns}


def _with_dayless(job: Job, rows: Input, status: PartitionStatus, share: float) -> PartitionStatus:
    """A day that is published already fails too, or rows that came later would be dropped in silence."""
    if not share or status.state in (State.FAILED, State.EXPIRED):
        return status
    dated = rows.dataset(status.files).rows if status.files else 0
    if share > job.input.bad_rows.max_fraction * (dated + share):
        return replace(status, state=State.FAILED, reason=_too_many_without_day(job, rows))
    return replace(status, dayless=share)


def _too_many_without_day(job: Job, rows: Input) -> str:
    return (
        f"{rows.warnings[0]} That is more than input.bad_rows.max_fraction ({job.input.bad_rows.max_fraction:g}) "
        "allows. Correct the rows, leave them out with input.filters, or raise the limit."
    )


def _waiting(job: Job, store: Store, before: dt.date) -> list[dt.date]:
    """Labels may come long after any `lookback_days`."""
    manifests = store.readable_manifests().values() if _has_labels(job) else ()
    dates = (each.partition.date for each in manifests if each.counts.waiting and not each.expired)
    return [date for date in dates if date and date < before]


def _has_labels(job: Job) -> bool:
    return any(model.label_column for model in (job.model, *(model for _, model in job.dated_models)))


def refuse_two_day_rules(job: Job, rows: Input, store: Store, statuses: list[PartitionStatus]) -> None:
    """Where one day is cut by an old rule and its neighbour by a new one, rows are lost or doubled between them."""
    redone = {status.partition for status in statuses if status.takes_todays_job}
    manifests = store.readable_manifests().values()
    staying = (each for each in manifests if each.counts.read and not (each.expired or each.partition in redone))
    files = next((status.files for status in reversed(statuses) if status.files), {})
    typed_as_instants = bool(job.input.source_timezone) and rows.holds_instants(files)
    old = [each.partition for each in staying if cuts_days_elsewhere(each.recipe, job.input, typed_as_instants)]
    if old and (days := sorted(rows.partitions(old[0].date, old[-1].date).keys() & old)):
        raise JobRefused(
            "input.date_from, source_timezone or timezone has changed, so rows may belong to other days now. "
            f"{len(days):,} published day(s), {days[0].date} to {days[-1].date}, would keep the old rule. Redo "
            "them all with `run --force`, or change the job back."
        )


def refuse_unseen_change(today: ModelCache, store: Store, statuses: list[PartitionStatus]) -> None:
    """Before days that stay are joined by others with the same `model_id`, and another model's values."""
    redone = {status.partition for status in statuses if status.takes_todays_job}
    newest = next(reversed(store.readable_manifests().values()), None) if redone else None
    if newest and newest.partition not in redone and has_changed_unseen(newest.recipe, today.newest.first.recipe):
        raise JobRefused(
            f"the model's files are those of {newest.partition.date}, but it answers differently. Move what it reads "
            "into its folder, and list that in model.files. If it asks a service that has changed, change the "
            "model's own file too, so that it gets another model_id."
        )


def _each_day(first: dt.date, last: dt.date) -> list[dt.date]:
    return [first + dt.timedelta(days) for days in range((last - first).days + 1)]


def _with_gaps(dates: list[dt.date]) -> list[dt.date]:
    filled = dates[:1]
    for before, date in pairwise(dates):
        filled += _each_day(before, date)[1:] if (date - before).days <= MAX_GAP_DAYS else [date]
    return filled
