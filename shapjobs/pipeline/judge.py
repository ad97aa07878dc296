"""What one partition needs. Content and file versions decide, never paths.

A day keeps the model and the fill with which it was published, unless the run is a backfill or is forced.
"""

from bisect import bisect_left
from dataclasses import replace
from functools import cached_property

from shapjobs.common.partition import Partition
from shapjobs.errors import JobRefused, RunFailed
from shapjobs.pipeline.changes import Changes, changes_between, same_model
from shapjobs.pipeline.lineup import Models
from shapjobs.pipeline.own_recipe import with_todays_rules
from shapjobs.pipeline.request import EXPIRED, NOT_ARRIVED, ROWS_LEFT, Need, Request
from shapjobs.pipeline.result import State
from shapjobs.sources.input import Input
from shapjobs.sources.listing import Files
from shapjobs.sources.versions import input_id
from shapjobs.store.commit import damage, unsettled
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest, Recipe


class Judge:
    def __init__(self, rows: Input, store: Store, request: Request, models: Models) -> None:
        self._input, self._store, self._request, self._models = rows, store, request, models

    def __call__(self, partition: Partition, files: Files) -> Need:
        try:
            manifest = self._store.manifest(partition)
        except RunFailed as error:
            if not (self._request.names(partition) and files):
                return Need(partition, State.FAILED, str(error))
            generation = self._store.generation(partition)
            return self._unpublished(Need(partition, State.DAMAGED, str(error), None, files, generation))
        if manifest:
            need = Need(partition, State.UNCHANGED, "nothing changed", manifest, files, manifest.generation)
            return self._expired(need, manifest) if manifest.expired else self._published(need, manifest)
        if files or partition in self._input.finished:
            return self._unpublished(Need(partition, State.MISSING, "new input", None, files))
        return Need(partition, State.NO_INPUT, NOT_ARRIVED)

    def for_a_schedule(self) -> "Judge":
        """For a day that the run was not asked for."""
        return Judge(self._input, self._store, Request(), self._models)

    def _unpublished(self, need: Need) -> Need:
        """A day that comes late takes the model of the days around it, unless the job says which scored it."""
        job = self._models.job
        if self._request.replaces_model(need.partition) or job.dated_models or job.model.version_column:
            return need
        place = bisect_left(self._manifests, need.partition, key=lambda each: each.partition)
        if place == len(self._manifests):
            return need
        first, last = self._manifests[max(place - 1, 0)], self._manifests[place]
        if not same_model(first.recipe, last.recipe):
            date = need.partition.date
            reason = (
                f"it has come late, and {first.partition.date} and {last.partition.date} were explained with different "
                "models. List the models by date under `model`, each with its `from`, or give it the job's own with "
                f"`backfill --from {date} --to {date}`."
            )
            return replace(need, state=State.FAILED, reason=reason)
        own = self._own_recipe(need, first.recipe, named=True)
        return (
            replace(need, own_recipe=own, reason=f"{need.reason}, which takes the model of {first.partition.date}")
            if own
            else need
        )

    @cached_property
    def _manifests(self) -> list[Manifest]:
        return list(self._store.readable_manifests().values())

    def _expired(self, need: Need, manifest: Manifest) -> Need:
        if self._request.first and need.files:
            return self._redone(need, manifest, State.STALE, "it had expired, and was named")
        return replace(need, state=State.EXPIRED, reason=EXPIRED)

    def _published(self, need: Need, manifest: Manifest) -> Need:
        partition, request = need.partition, self._request
        faults = damage(self._store, manifest, thorough=request.names(partition))
        need = replace(need, is_damaged=True) if faults else need
        if not need.files:
            return self._without_input(need, manifest, faults)
        known = is_known_input(self._store, manifest, need.files)
        if not (known or self._input.has_digest(need.files, manifest.input_digest, manifest.input_columns)):
            return self._redone(replace(need, input_changed=True), manifest, State.STALE, "the input changed")
        if not known and manifest.input_columns:
            need = replace(need, rewritten=True)
        changes = self.changes_since(manifest.recipe, need)
        if request.force or (request.replaces_model(partition) and changes and not changes.rebuilds):
            return replace(need, state=State.STALE, reason=str(changes) or "forced")
        if faults:
            return self._redone(need, manifest, State.DAMAGED, faults[0])
        if not changes:
            return need
        return self.kept(need, f"{changes} since; backfill redoes it")

    def _without_input(self, need: Need, manifest: Manifest, faults: list[str]) -> Need:
        """Whether it was trimmed for its age is a matter of the other days, and so is settled later."""
        if self._input.is_being_written(need.partition) or not need.partition.date:
            return self.kept(need, "its input is being written again" if need.partition.date else "its input is gone")
        if manifest.counts.read or faults:
            return replace(need, state=State.STALE, reason=ROWS_LEFT, input_changed=True)
        return need

    def kept(self, need: Need, reason: str) -> Need:
        """Its rows stay. If it is named, it takes today's `reasons` and `monitor` as far as it can."""
        manifest, named = need.manifest, self._request.names(need.partition)
        assert manifest is not None
        need = replace(need, state=State.KEPT, reason=reason, own_recipe=None)
        if need.is_damaged:
            reason = f"{reason}; {damage(self._store, manifest, thorough=named)[0]}"
            return replace(need, state=State.FAILED if named else State.KEPT, reason=reason)
        if not named:
            return need
        has_its_input = bool(need.files) and not need.input_changed
        wanted = self._with_todays_rules(need, manifest.recipe, named=True, segments_too=has_its_input)
        changes = changes_between(manifest.recipe, wanted, ignoring=("input.bad_rows",))
        if not changes or not (has_its_input or changes.rebuilds):
            return need
        own = wanted if self.changes_since(wanted, need) else None
        if has_its_input and (not changes.rebuilds or unsettled(self._store, manifest)):
            return replace(need, state=State.STALE, reason=str(changes), own_recipe=own)
        reason = f"{changes}; that reaches only {' and '.join(changes.rebuilds)}"
        return replace(need, state=State.STALE, reason=reason, own_recipe=own, rebuilds=changes.rebuilds)

    def _redone(self, need: Need, manifest: Manifest, state: State, reason: str) -> Need:
        if self._request.replaces_model(need.partition):
            changes = self.changes_since(manifest.recipe, need)
            return replace(need, state=state, reason=f"{reason}, and {changes}" if changes else reason)
        own = self._own_recipe(need, manifest.recipe, self._request.names(need.partition))
        return replace(
            need, state=state, own_recipe=own, reason=reason + "; redone with the day's own model" * bool(own)
        )

    def _own_recipe(self, need: Need, recipe: Recipe, named: bool) -> Recipe | None:
        """None where today's is the same."""
        wanted = self._with_todays_rules(need, recipe, named, segments_too=bool(need.files))
        return wanted if self.changes_since(wanted, need) else None

    def _with_todays_rules(self, need: Need, recipe: Recipe, named: bool, segments_too: bool) -> Recipe:
        def has_columns(names: list[str]) -> bool:
            return segments_too and set(names) <= set(self._input.dataset(need.files).columns)

        return with_todays_rules(recipe, self._models.job_for(need.partition), named, has_columns)

    def changes_since(self, recipe: Recipe, need: Need) -> Changes:
        try:
            new = self._models.on(need.partition).like(recipe, need.files).recipe
        except JobRefused:  # an old version may have left the registry
            return Changes(["one of its models has become unavailable"], [])
        return changes_between(recipe, new)


def is_known_input(store: Store, manifest: Manifest, files: Files) -> bool:
    """Whether these are the files that were explained, or have been found to hold the same rows."""
    identity = input_id(files)
    return identity == manifest.input_id or (bool(manifest.input_columns) and identity == store.same_input(manifest))
