"""Find the status of one partition. Content and file versions decide, never paths."""

from bisect import bisect_left
from dataclasses import replace
from functools import cached_property

from shapjobs.common.partition import Partition
from shapjobs.errors import JobRefused, RunFailed
from shapjobs.pipeline.plan.decision import Action, Arrived, Facts, Stored, decide
from shapjobs.pipeline.plan.model_cache import DatedModels
from shapjobs.pipeline.plan.own_recipe import with_todays_rules
from shapjobs.pipeline.recipes.changes import Changes, changes_between, same_model
from shapjobs.pipeline.request import EXPIRED, NOT_ARRIVED, ROWS_LEFT, PartitionStatus, Request
from shapjobs.pipeline.result import State
from shapjobs.sources.fingerprints import input_id
from shapjobs.sources.input import Input
from shapjobs.sources.listing import Files
from shapjobs.store.commit import damage, unsettled
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest, Recipe


class Judge:
    def __init__(self, rows: Input, store: Store, request: Request, models: DatedModels) -> None:
        self._input = rows
        self._store = store
        self._request = request
        self._models = models

    def __call__(self, partition: Partition, files: Files) -> PartitionStatus:
        status, facts = self._look_at(partition, files)
        action = decide(facts, self._request, partition)
        if action == Action.WAIT:
            return replace(status, state=State.NO_INPUT, reason=NOT_ARRIVED)
        if action == Action.FAIL:
            return replace(status, state=State.FAILED)
        if action == Action.LEAVE:
            return status
        if action == Action.KEEP:
            return self.kept(status, self._why_kept(status))
        if action == Action.EMPTY:  # unless it was trimmed for its age, which only the other days can show
            return replace(status, state=State.STALE, reason=ROWS_LEFT, input_changed=True)
        if action == Action.EXPLAIN_WITH_NEIGHBOURS_MODEL:
            return self._like_its_neighbours(status)
        return self._to_explain(status, with_own_model=action == Action.EXPLAIN_WITH_OWN_MODEL)

    def for_a_schedule(self) -> "Judge":
        """For a day that the run was not asked for."""
        return Judge(self._input, self._store, Request(), self._models)

    def _look_at(self, partition: Partition, files: Files) -> tuple[PartitionStatus, Facts]:
        """The facts, and its status as far as they go."""
        arrived = Arrived.NEW if files else Arrived.NOTHING
        try:
            manifest = self._store.manifest(partition)
        except RunFailed as error:
            status = PartitionStatus(
                partition, State.DAMAGED, str(error), None, files, self._store.generation(partition)
            )
            return status, Facts(Stored.UNREADABLE, arrived)
        if manifest is None:
            facts = Facts(Stored.NOTHING, Arrived.NEW if partition in self._input.finished else arrived)
            return PartitionStatus(partition, State.MISSING, "new input", None, files), facts
        status = PartitionStatus(partition, State.UNCHANGED, "nothing changed", manifest, files, manifest.generation)
        if manifest.expired:
            return replace(status, state=State.EXPIRED, reason=EXPIRED), Facts(Stored.EXPIRED, arrived)
        return self._look_at_published(status, manifest)

    def _look_at_published(self, status: PartitionStatus, manifest: Manifest) -> tuple[PartitionStatus, Facts]:
        stored = Stored.WHOLE if manifest.counts.read else Stored.NO_ROWS
        faults = damage(self._store, manifest, thorough=self._request.names(status.partition))
        if faults:
            stored = Stored.DAMAGED
            status = replace(status, state=State.DAMAGED, reason=faults[0], is_damaged=True)
        if not status.files:
            is_being_written = self._input.is_being_written(status.partition)
            return status, Facts(stored, Arrived.BEING_WRITTEN if is_being_written else Arrived.NOTHING)
        if not is_known_input(self._store, manifest, status.files):
            if not self._input.has_digest(status.files, manifest.input_digest, manifest.input_columns):
                status = replace(status, state=State.STALE, reason="the input changed", input_changed=True)
                return status, Facts(stored, Arrived.NEW)
            status = replace(status, rewritten=bool(manifest.input_columns))
        changes = self.changes_since(manifest.recipes, status)
        return status, Facts(stored, Arrived.SAME, bool(changes), bool(changes) and not changes.rebuilds)

    def _why_kept(self, status: PartitionStatus) -> str:
        if status.files and status.manifest:
            return f"{self.changes_since(status.manifest.recipes, status)} since; backfill redoes it"
        return "its input is being written again" if status.partition.date else "its input is gone"

    def _to_explain(self, status: PartitionStatus, with_own_model: bool) -> PartitionStatus:
        if status.manifest is None:
            return status
        recipes = status.manifest.recipes
        if status.state == State.EXPIRED:
            status = replace(status, state=State.STALE, reason="it had expired, and was named")
        if with_own_model:
            own = self._own_recipes(status, recipes, self._request.names(status.partition))
            return replace(
                status, own_recipes=own, reason=status.reason + "; redone with the day's own model" * bool(own)
            )
        changes = self.changes_since(recipes, status)
        if status.state == State.UNCHANGED:
            return replace(status, state=State.STALE, reason=str(changes) or "forced")
        return replace(status, reason=f"{status.reason}, and {changes}" if changes else status.reason)

    def _like_its_neighbours(self, status: PartitionStatus) -> PartitionStatus:
        """The newest day gets the job's model. So does any day, if the job says which model scored it."""
        job = self._models.job
        if job.dated_models or job.model.version_column:
            return status
        place = bisect_left(self._manifests, status.partition, key=lambda each: each.partition)
        if place == len(self._manifests):
            return status
        before = self._manifests[max(place - 1, 0)]
        after = self._manifests[place]
        if not same_model(before.recipe, after.recipe):
            date = status.partition.date
            reason = (
                f"it has come late, and {before.partition.date} and {after.partition.date} were explained with "
                "different models. List the models by date under `model`, each with its `from`, or give it the job's "
                f"own with `backfill --from {date} --to {date}`."
            )
            return replace(status, state=State.FAILED, reason=reason)
        own = self._own_recipes(status, before.recipes, named=True)
        if own is None:
            return status
        return replace(
            status, own_recipes=own, reason=f"{status.reason}, which takes the model of {before.partition.date}"
        )

    @cached_property
    def _manifests(self) -> list[Manifest]:
        return list(self._store.readable_manifests().values())

    def kept(self, status: PartitionStatus, reason: str) -> PartitionStatus:
        """Its rows stay. If it is named, it takes today's `reasons` and `monitor` as far as it can."""
        manifest = status.manifest
        named = self._request.names(status.partition)
        assert manifest is not None
        status = replace(status, state=State.KEPT, reason=reason, own_recipes=None)
        if status.is_damaged:
            reason = f"{reason}; {damage(self._store, manifest, thorough=named)[0]}"
            return replace(status, state=State.FAILED if named else State.KEPT, reason=reason)
        if not named:
            return status
        has_its_input = bool(status.files) and not status.input_changed
        wanted = self._with_todays_rules(status, manifest.recipes, named=True, segments_too=has_its_input)
        changes = changes_between(manifest.recipes, wanted, ignoring=("input.bad_rows",))
        if not changes or not (has_its_input or changes.rebuilds):
            return status
        own = wanted if self.changes_since(wanted, status) else None
        if has_its_input and (not changes.rebuilds or unsettled(self._store, manifest)):
            return replace(status, state=State.STALE, reason=str(changes), own_recipes=own)
        reason = f"{changes}; that reaches only {' and '.join(changes.rebuilds)}"
        return replace(status, state=State.STALE, reason=reason, own_recipes=own, rebuilds=changes.rebuilds)

    def _own_recipes(self, status: PartitionStatus, recipes: list[Recipe], named: bool) -> list[Recipe] | None:
        """None where the job's are the same."""
        wanted = self._with_todays_rules(status, recipes, named, segments_too=bool(status.files))
        return wanted if self.changes_since(wanted, status) else None

    def _with_todays_rules(
        self, status: PartitionStatus, recipes: list[Recipe], named: bool, segments_too: bool
    ) -> list[Recipe]:
        def has_columns(names: list[str]) -> bool:
            return segments_too and set(names) <= set(self._input.dataset(status.files).columns)

        job = self._models.job_for(status.partition)
        return [with_todays_rules(recipe, job, named, has_columns) for recipe in recipes]

    def changes_since(self, recipes: list[Recipe], status: PartitionStatus) -> Changes:
        try:
            new = self._models.on(status.partition).like(recipes, status.files).recipes
        except JobRefused:  # an old version may have left the registry
            return Changes(["one of its models has become unavailable"], [])
        return changes_between(recipes, new)


def is_known_input(store: Store, manifest: Manifest, files: Files) -> bool:
    """Whether these are the files that were explained, or have been found to hold the same rows."""
    identity = input_id(files)
    return identity == manifest.input_id or (bool(manifest.input_columns) and identity == store.same_input(manifest))
