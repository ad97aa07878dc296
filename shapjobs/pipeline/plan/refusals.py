"""Refuses a job that is valid in itself, but conflicts with the days that it has published."""

import datetime as dt
from bisect import bisect_left
from collections.abc import Sequence

from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.errors import JobRefused
from shapjobs.output.recipes.changes import cuts_days_elsewhere, has_changed_unseen
from shapjobs.output.recipes.meaning import refuse_inherited_reasons
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import ManifestHeader, Recipe
from shapjobs.pipeline.plan.model_cache import DatedModels, ModelCache
from shapjobs.pipeline.request import DayPlan
from shapjobs.sources.input import Input


class PublishedReasons:
    """Checks the job's `reasons` against those of the published days."""

    def __init__(self, models: DatedModels, store: Store) -> None:
        self._models = models
        self._store = store
        self._days = store.index.days
        self._on_time = [day for day, entry in self._days.items() if not entry.early]

    def check(self, partition: Partition, recipes: Sequence[Recipe]) -> None:
        """Refuse these models for a day, if they would inherit reasons that were set for another kind of score."""
        refuse_inherited_reasons(self._models.job_for(partition), recipes, self._nearest(partition), self._store)

    def check_next_night(self) -> None:
        """Make the same check for the job's newest models on a future day."""
        job, recipes = self._models.job_for(self._models.newest_day), self._models.newest_cache.newest_models.recipes
        refuse_inherited_reasons(
            job, recipes, self._nearest(Partition(job.input.date_column, dt.date.max)), self._store
        )

    def _nearest(self, partition: Partition) -> ManifestHeader | None:
        """Return the day itself, or else the last before it, or else the first after it. Early days come last."""
        days = self._on_time or list(self._days)
        if partition in self._days or not days:
            return self._days.get(partition)
        return self._days[days[max(bisect_left(days, partition) - 1, 0) if days[0].date else 0]]


def refuse_two_day_rules(job: Job, rows: Input, store: Store, plans: list[DayPlan]) -> None:
    """Refuse to assign rows to some days by a new rule while others keep the old, which would lose or double rows."""
    redone = {day.partition for day in plans if day.takes_todays_job}
    published = store.index.days.values()
    staying = (entry for entry in published if entry.counts.read and not (entry.expired or entry.partition in redone))
    files = next((day.files for day in reversed(plans) if day.files), {})
    typed_as_instants = bool(job.input.source_timezone) and rows.holds_instants(files)
    old = [entry.partition for entry in staying if cuts_days_elsewhere(entry.recipe, job.input, typed_as_instants)]
    if old and (days := sorted(rows.partitions(old[0].date, old[-1].date).keys() & old)):
        raise JobRefused(
            "input.date_from, source_timezone or timezone has changed, so rows may belong to other days now. "
            f"{len(days):,} published day(s), {days[0].date} to {days[-1].date}, would keep the old rule. Redo "
            "them all with `run --force` and an input.retention_days that covers them, or change the job back."
        )


def refuse_unseen_change(today: ModelCache, store: Store, plans: list[DayPlan]) -> None:
    """Refuse a model that has the same files as on the newest published day, but makes different predictions."""
    redone = {day.partition for day in plans if day.takes_todays_job}
    newest = next(reversed(store.index.days.values()), None) if redone else None
    if (
        newest
        and newest.partition not in redone
        and has_changed_unseen(newest.recipe, today.newest_models.first.recipe)
    ):
        raise JobRefused(
            f"the model's files are those of {newest.partition.date}, but it answers differently. Move what it reads "
            "into its folder, and list that in model.files. If it asks a service that has changed, change the "
            "model's own file too, so that it gets another model_id."
        )
