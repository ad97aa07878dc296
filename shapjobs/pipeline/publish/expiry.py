"""Drop what is past its time: the single rows of old days, and rows that were replaced long ago."""

import datetime as dt
from collections.abc import Iterator, Sequence
from contextlib import suppress

from shapjobs.config.job import OutputSpec
from shapjobs.pipeline.erasure.rewrite import Revision, expired
from shapjobs.pipeline.request import Request
from shapjobs.store.commit import commit
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest
from shapjobs.tables.day import Day


def expire(
    store: Store, spec: OutputSpec, manifests: Sequence[Manifest], request: Request, scheduled_day: dt.date | None
) -> Iterator[Manifest]:
    """Yields the days whose rows have just expired."""
    old_days = _past_keeping(spec.keep_days, manifests, request, scheduled_day)
    if old_days:
        store.remove_pages()  # first, so that a kill cannot leave them
    now = dt.datetime.now(dt.UTC)
    for old in manifests:
        expires = old.partition.date in old_days
        if not expires and spec.keep_replaced_days is None:
            continue
        day = Day(store, old)
        kept_for = dt.timedelta.max if spec.keep_replaced_days is None else dt.timedelta(spec.keep_replaced_days)
        history = [each for each in day.history if now - each.at < kept_for]
        with suppress(FileNotFoundError):  # a rival has taken the generation, and cleaned up
            if expires and commit(store, new := expired(day, history), new_drift=False):
                yield new
            elif not expires and (revision := Revision(day, history)).has_changes:
                commit(store, revision.manifest(), new_drift=False)


def _past_keeping(
    keep_days: int | None, manifests: Sequence[Manifest], request: Request, scheduled_day: dt.date | None
) -> set[dt.date]:
    """Days are counted back from a scheduled run's own, or from the newest that has begun. Named days are spared."""
    if not keep_days:
        return set()
    dated = {each.partition.date: each for each in manifests if each.partition.date}
    tomorrow = dt.date.today() + dt.timedelta(1)
    newest = max((date for date in (*dated, scheduled_day) if date and date <= tomorrow), default=dt.date.min)
    old = (date for date in dated if (newest - date).days >= keep_days and not dated[date].expired)
    return {date for date in old if not (request.first and request.last and request.first <= date <= request.last)}
