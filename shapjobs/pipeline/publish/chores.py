"""Tidies up once a run's days are published: it expires rows, finishes erasures, and updates caches and the mirror."""

import datetime as dt
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from shapjobs.config.job import OutputSpec
from shapjobs.errors import RunFailed
from shapjobs.output.store.commit import DAYS_AT_ONCE, commit, sweep_abandoned
from shapjobs.output.store.erasures import erasure_names, mark
from shapjobs.output.store.index import Entry
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Manifest
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.registry import MIRRORED_TABLES
from shapjobs.pipeline.erasure.rewrite import Revision, expired
from shapjobs.pipeline.erasure.sweep import finish_erasures
from shapjobs.pipeline.plan.planner import Plan
from shapjobs.pipeline.request import Request


def expire(store: Store, spec: OutputSpec, request: Request, scheduled_day: dt.date | None) -> list[Manifest]:
    """Drop the row-level tables of old days, and history that was replaced long ago. Return the days that expired."""
    days = list(store.index.days.values())
    old_dates = _past_keeping(spec.keep_days, days, request, scheduled_day)
    if old_dates:
        store.remove_pages()  # first, so that a kill cannot leave them
    now = dt.datetime.now(dt.UTC)
    kept_for = dt.timedelta.max if spec.keep_replaced_days is None else dt.timedelta(spec.keep_replaced_days)

    def has_old_history(day: Entry) -> bool:
        return day.first_replaced_at is not None and now - day.first_replaced_at >= kept_for

    def expire_day(entry: Entry) -> Manifest | None:
        day = Day(store, store.manifest_of(entry))
        history = [replaced for replaced in day.history if now - replaced.at < kept_for]
        with suppress(FileNotFoundError):  # another run has taken the generation, and cleaned up
            if day.partition.date in old_dates:
                return new if commit(store, new := expired(day, history), new_drift=False) else None
            if (revision := Revision(day, history)).has_changes:
                commit(store, revision.manifest(), new_drift=False)
        return None

    due = [day for day in days if day.partition.date in old_dates or has_old_history(day)]
    return list(filter(None, store.root.map(expire_day, due, most=DAYS_AT_ONCE)))


def _past_keeping(
    keep_days: int | None, days: Sequence[Entry], request: Request, scheduled_day: dt.date | None
) -> set[dt.date]:
    """Return the dates that are past `keep_days`, apart from those that the request names.

    Age is counted from the newest published or scheduled day, ignoring days later than tomorrow.
    """
    if not keep_days:
        return set()
    dated = {entry.partition.date: entry for entry in days if entry.partition.date}
    tomorrow = dt.date.today() + dt.timedelta(1)
    newest = max((date for date in (*dated, scheduled_day) if date and date <= tomorrow), default=dt.date.min)
    old = (date for date in dated if (newest - date).days >= keep_days and not dated[date].expired)
    return {date for date in old if not (request.first and request.last and request.first <= date <= request.last)}


def complete_erasures(plan: Plan) -> None:
    """Finish any stopped erasure, and repeat one that came during this run, since it may have missed the run's rows."""
    store = plan.store
    names = erasure_names(store)
    for name in set(names) - plan.erasures.lists.keys():
        mark(store, name, done=False)
        store.resamples.remove()
    if names and (faults := finish_erasures(plan.job, store, plan.mirror)):
        raise RunFailed(f"forgotten rows may be left: {faults[0]}")


def save_notes(plan: Plan) -> None:
    """Save the index and the input note for the next run, and delete what earlier runs have abandoned."""
    store = plan.store

    def save_index() -> None:
        with suppress(OSError):  # it is only a cache
            store.index.save()

    if store.index.days and plan.note:
        store.save_input_note(plan.note)
    store.root.together(save_index, partial(sweep_abandoned, store))


def update_mirror(plan: Plan) -> None:
    """Bring the mirror up to date, and purge the rows of expired days from it."""
    store = plan.store
    if plan.mirror:
        plan.mirror.catch_up(store, [day.partition for day in plan.idle if plan.request.asks_for(day.partition)])
        if plan.job.output.keep_days:
            plan.mirror.purge(MIRRORED_TABLES, [day for day, entry in store.index.days.items() if entry.expired])
