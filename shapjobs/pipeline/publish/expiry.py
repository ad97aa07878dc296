"""Drop what is past its time: the single rows of old days, and rows that were replaced long ago."""

import datetime as dt
from collections.abc import Iterator, Sequence

from shapjobs.config.job import OutputSpec
from shapjobs.pipeline.request import Request
from shapjobs.store.commit import commit
from shapjobs.store.history import without_tables
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest
from shapjobs.store.staging import Staging
from shapjobs.tables.registry import ROW_TABLES


def expire(
    store: Store, spec: OutputSpec, manifests: Sequence[Manifest], request: Request, scheduled_day: dt.date | None
) -> Iterator[Manifest]:
    """Yields the days whose rows have just expired."""
    old_days = _past_keeping(spec.keep_days, manifests, request, scheduled_day)
    if old_days:
        store.remove_pages()  # first, so that a kill cannot leave them
    now = dt.datetime.now(dt.UTC)
    for old in manifests:
        history = old.history
        tables = old.tables
        expires = old.partition.date in old_days
        if history and spec.keep_replaced_days is not None:
            history = [each for each in history if now - each.at < dt.timedelta(spec.keep_replaced_days)]
        if expires:
            history = without_tables(history, ROW_TABLES)
            tables = {name: files for name, files in tables.items() if name not in ROW_TABLES}
        elif len(history) == len(old.history):
            continue
        new = old.successor(
            Staging.after(store, old).folder.name, tables=tables, history=history, expired=expires or old.expired
        )
        if commit(store, new, new_drift=False) and expires:
            yield new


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
