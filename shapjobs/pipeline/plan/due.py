"""Finds which partitions a run looks at, and what each of them needs."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.errors import RunFailed
from shapjobs.output.store.damage import days_in_doubt, unfinished_commits
from shapjobs.output.store.index import Entry
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import InputNote
from shapjobs.pipeline.batches.model_set import ModelSet
from shapjobs.pipeline.plan.arrivals import InputCheck
from shapjobs.pipeline.plan.judge import Judge
from shapjobs.pipeline.plan.model_cache import DatedModels
from shapjobs.pipeline.request import DayPlan, Request
from shapjobs.pipeline.result import State
from shapjobs.sources.days import dayless
from shapjobs.sources.input import Input
from shapjobs.sources.listing import Files

MAX_GAP_DAYS = 366  # the days in a longer gap are not late, and are not listed


@dataclass(frozen=True)
class Findings:
    """Holds what a run has found out about its days."""

    days: list[DayPlan]  # in date order
    models: DatedModels
    judge: Judge
    unfinished: set[Partition]  # the days whose latest commit has still to be finished
    note: InputNote | None  # the new input note, which a run saves once it has published


def plan_days(job: Job, rows: Input, store: Store, request: Request, to_freeze: bool = True) -> Findings:
    """Look at the input and the output, and return the plan of each day that the request covers."""
    span = request.span(bool(rows.date_column), job.schedule)
    waiting = _dates_waiting_for_labels(job, store, span[0]) if span and not request.first else []
    date_range = (min([*waiting, span[0]]), span[1]) if span else ()
    published_columns = _published_columns(store) if job.input.sql else set()
    rows.watch(published_columns)
    arrived = rows.look_at(*date_range)
    if rows.dayless and not (arrived or request.only_reasons):
        raise RunFailed(_too_many_without_day(job, rows))
    models = DatedModels(job, rows, store, arrived, to_freeze)
    if request.only_reasons:
        models.refuse_unknown_players(())
    elif job.input.sql:  # the database is queried again only if the models add columns to watch
        rows.watch(published_columns | _load_newest_models(models).column_uses().keys())
        arrived = rows.look_at(*date_range)
    else:
        _load_newest_models(models)
    known_dates = sorted({known_day.date for known_day in (*arrived, *store.index.latest) if known_day.date})
    dates = [*waiting, *_each_day(*span)] if span else _with_gaps(known_dates)
    partitions = [Partition(rows.date_column, date) for date in dates] or [Partition()]
    dayless_rows = dayless.by_day(rows.dayless, arrived)
    entries = [entry for day in partitions if (entry := store.index.days.get(day)) and not entry.expired]
    arrivals, maybe_damaged, unfinished = store.root.together(
        lambda: InputCheck(job.input, rows, store),
        lambda: days_in_doubt(store, entries, request.asks_for),
        lambda: unfinished_commits(store),
    )
    judge = Judge(arrivals, store, models, _dayless_faults(job, rows, arrived, dayless_rows))

    def plan_of(partition: Partition) -> DayPlan:
        day = judge.plan(
            request, partition, arrived.get(partition, {}), partition in maybe_damaged or partition in unfinished
        )
        return replace(day, dayless=dayless_rows.get(partition, 0))

    days = store.root.map(plan_of, partitions)
    if span and not request.only_reasons:
        days += _others_that_lost_rows(rows, store, arrivals, judge, set(partitions))
    return Findings(sorted(days, key=lambda day: day.partition), models, judge, unfinished, arrivals.new_note)


def _load_newest_models(models: DatedModels) -> ModelSet:
    """Load and check the job's models for its newest rows. An error here fails the whole job, not just one day."""
    newest = models.newest_cache.newest_models
    if models.job.lists_models:
        models.refuse_unknown_players(newest.first.recipe.players)
        models.refuse_shared_reasons()
    return newest


def _others_that_lost_rows(
    rows: Input, store: Store, arrivals: InputCheck, judge: Judge, requested: set[Partition]
) -> list[DayPlan]:
    """Judge the days outside the request whose input has lost rows, so that a moved row is not published twice."""
    others = [entry for day, entry in store.index.days.items() if day not in requested and day.date]
    all_days = rows.all_days if others else {}

    def plan_of(published: Entry) -> DayPlan | None:
        day = published.partition
        if not arrivals.has_lost_rows(published):
            return None
        files = all_days.get(day, {})
        return judge.plan(Request(), day, rows.files_of(day) if files and not rows.shows_changes else files)

    return [
        planned
        for planned in store.root.map(plan_of, others)
        if planned and (planned.due or planned.state == State.FAILED)
    ]


def _published_columns(store: Store) -> set[str]:
    """Return the input columns of every day that may be redone with its own model."""
    live = (entry for entry in store.index.days.values() if not entry.expired)
    return {name for entry in live for name in entry.input_columns}


def _dayless_faults(
    job: Job, rows: Input, arrived: dict[Partition, Files], shares: Mapping[Partition, float]
) -> dict[Partition, str]:
    """Return an error message for each day, even a published one, whose files have too many rows without a day."""
    allowed = job.input.bad_rows.max_fraction
    too_many = (day for day, share in shares.items() if share > allowed * (rows.row_count(arrived[day]) + share))
    return {day: _too_many_without_day(job, rows) for day in too_many}


def _too_many_without_day(job: Job, rows: Input) -> str:
    return (
        f"{rows.warnings[0]} That is more than input.bad_rows.max_fraction ({job.input.bad_rows.max_fraction:g}) "
        "allows. Correct the rows, leave them out with input.filters, or raise the limit."
    )


def _dates_waiting_for_labels(job: Job, store: Store, before: dt.date) -> list[dt.date]:
    """List the earlier days that have rows without labels, since labels may come long after `lookback_days`."""
    has_labels = any(entry.model.label_column for entry in job.entries)
    published = store.index.days.values() if has_labels else ()
    dates = (heading.partition.date for heading in published if heading.counts.waiting and not heading.expired)
    return [date for date in dates if date and date < before]


def _each_day(first: dt.date, last: dt.date) -> list[dt.date]:
    return [first + dt.timedelta(days) for days in range((last - first).days + 1)]


def _with_gaps(dates: list[dt.date]) -> list[dt.date]:
    """Return the sorted dates with the days between them filled in, except in gaps longer than `MAX_GAP_DAYS`."""
    filled = dates[:1]
    for before, date in pairwise(dates):
        filled += _each_day(before, date)[1:] if (date - before).days <= MAX_GAP_DAYS else [date]
    return filled
