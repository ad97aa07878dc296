"""What is wrong with a job only in the light of the days that it has published."""

import datetime as dt
from collections.abc import Sequence

from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.errors import JobRefused
from shapjobs.pipeline.plan.model_cache import DatedModels, ModelCache
from shapjobs.pipeline.recipes.changes import cuts_days_elsewhere, has_changed_unseen
from shapjobs.pipeline.recipes.meaning import refuse_inherited_reasons
from shapjobs.pipeline.request import PartitionStatus
from shapjobs.sources.input import Input
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest, Recipe


class PublishedReasons:
    """Holds the job's `reasons` against those of the published days."""

    def __init__(self, models: DatedModels, store: Store) -> None:
        self._models = models
        self._store = store
        self._days = store.readable_manifests()

    def check(self, partition: Partition, recipes: Sequence[Recipe]) -> None:
        """Refuse these models for a day, if the job's reasons would pass to them from another kind of score."""
        refuse_inherited_reasons(self._models.job_for(partition), recipes, self._nearest(partition), self._store)

    def check_next_night(self) -> None:
        job, recipes = self._models.job_for(self._models.newest_day), self._models.newest.newest.recipes
        refuse_inherited_reasons(
            job, recipes, self._nearest(Partition(job.input.date_column, dt.date.max)), self._store
        )

    def _nearest(self, partition: Partition) -> Manifest | None:
        """Return the day itself, or else the last before it, or else the first after it. Early days come last."""
        days = [day for day in self._days if day == partition or not self._days[day].early] or list(self._days)
        nearest = max((day for day in days if not day.date or day <= partition), default=min(days, default=None))
        return self._days[nearest] if nearest else None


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
            "them all with `run --force` and an input.retention_days that covers them, or change the job back."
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
