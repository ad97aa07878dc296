"""Caches the job's models. Each is fetched and prepared once per run, when a day first needs it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from threading import RLock

from shapjobs.common.columns import unpacked
from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.config.monitoring import named_players
from shapjobs.errors import JobRefused, RunFailed, listed, refuse_unknown
from shapjobs.models.files import Examples
from shapjobs.models.isolation.load_check import sharing_trials
from shapjobs.models.load import open_model
from shapjobs.models.model import Model
from shapjobs.models.wrappers.compose import composed
from shapjobs.output.recipes.meaning import refuse_two_meanings
from shapjobs.output.recipes.prepare import (
    Materials,
    examples_from,
    meaning_of,
    played_features,
    prepare,
)
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import FEW_VERSIONS, Meaning, Recipe
from shapjobs.output.tables.published import published_features
from shapjobs.pipeline.batches.model_set import ModelSet, Sketch, Spool, count_to_hold
from shapjobs.sources.base import Source
from shapjobs.sources.dataset import Dataset
from shapjobs.sources.input import Input
from shapjobs.sources.listing import Files
from shapjobs.sources.model_versions import versions_in
from shapjobs.sources.registry import open_source


class ModelCache:
    """Prepares the model of one `model` section, or each of its versions."""

    newest: ModelSet  # the models that `example` needs
    example: Dataset  # the newest rows with which the models could be prepared

    def __init__(
        self, job: Job, rows: Input, examples: Sequence[Files], is_frozen: Callable[[bytes], bool], to_freeze: bool
    ) -> None:
        """Load the models of the newest rows.

        They learn their columns' types from the first of the `examples` that works, so that one bad day stops no other.
        """
        self._job = job
        self._input = rows
        self._to_freeze = to_freeze
        self._lock = RLock()
        self._is_frozen = is_frozen
        self._sketches: dict[str | None, Sketch] = {}
        self._spool = Spool()
        self._refusals: dict[str | None, JobRefused] = {}
        refusals = []
        for files in examples:
            try:
                self.example = rows.dataset(files)
                if not self.example.rows and files is not examples[-1]:  # an empty file may have the wrong types
                    continue
                self.newest_models = self.for_rows(self.example)
                return
            except JobRefused as error:
                refusals.append(error)
                self._refusals.clear()
        raise refusals[0]

    def for_rows(self, dataset: Dataset) -> ModelSet:
        """Return the models that these rows need. Some may be unusable, as long as `bad_rows` allows for their rows."""
        column = self._job.model.version_column
        if not column:
            return self._require_models([None], lambda: dataset)
        rows_by_version = versions_in(dataset, column, self._job.input.filters)
        versions = sorted(rows_by_version) if len(rows_by_version) > FEW_VERSIONS else list(rows_by_version)
        self._prepare(versions, lambda: dataset)
        unusable = {version: str(self._refusals[version]) for version in versions if version in self._refusals}
        self._check_unusable(list(unusable), rows_by_version)
        usable = [version for version in versions if version not in unusable]
        models = self._require_models(usable, lambda: dataset) if usable else self._placeholder_model(dataset, versions)
        return ModelSet(models.sketches, unusable)

    def _placeholder_model(self, dataset: Dataset, refused: list[str]) -> ModelSet:
        """Return a model from which the tables get their columns, for a day on which no row has a usable model."""
        if hasattr(self, "newest"):
            return ModelSet(self.newest_models.sketches[:1])
        if refused:
            raise self._refusals[refused[0]]
        column = self._job.model.version_column
        raise JobRefused(f"{dataset.source}: none of the newest rows names a model in {column!r}.")

    def _check_unusable(self, versions: list[str], rows_by_version: Mapping[str, int]) -> None:
        """Raise if a version's failure to load may be transient, or if these versions have more rows than allowed."""
        for error in (self._refusals[version] for version in versions):
            if error.is_transient:
                raise error
        lost, allowed = sum(map(rows_by_version.__getitem__, versions)), self._job.input.bad_rows.max_fraction
        if versions and len(versions) == len(rows_by_version) and allowed < 1:  # the fault may well be the job's
            raise self._refusals[versions[0]]
        if lost > allowed * sum(rows_by_version.values()):
            raise JobRefused(
                f"{self._refusals[versions[0]]} So {lost:,} row(s), of the model version(s) {listed(versions)}, cannot "
                f"be explained, which is more than input.bad_rows.max_fraction ({allowed:g}) allows."
            )

    def like(self, recipes: Sequence[Recipe], files: Files) -> ModelSet:
        """Return the job's models for the versions of a published day."""
        if not (self._job.model.version_column and recipes[0].version):
            return self.newest_models
        return self._require_models([recipe.version for recipe in recipes], partial(self._example_in, files))

    def can_load_any(self, versions: Collection[str], files: Files) -> bool:
        """Try to load these versions, and say whether any of them is usable."""
        if self._job.model.version_column:
            self._prepare(list(versions), partial(self._example_in, files))
        return any(version in self._sketches for version in versions)

    def _example_in(self, files: Files) -> Dataset:
        return self._input.dataset(files) if files else self.example

    def _require_models(self, versions: Sequence[str | None], example: Callable[[], Dataset]) -> ModelSet:
        """Prepare these versions and return their models. Raise the first refusal, if there is any."""
        self._prepare(versions, example)
        if refused := [self._refusals[version] for version in versions if version in self._refusals]:
            raise refused[0]
        return ModelSet([self._sketches[version] for version in versions])

    def _prepare(self, versions: Sequence[str | None], example: Callable[[], Dataset]) -> None:
        """Prepare each version that is not cached, and record the error of each that is refused.

        A version that was spooled is loaded again if it is now among those that the driver must hold.
        """
        input_materials = cache(lambda: Materials.of(example()))
        shared_materials = cache(lambda: input_materials().with_fill(self._job, self._shared_background))
        with self._lock, sharing_trials():
            for index, version in enumerate(versions):
                sketch, to_hold = self._sketches.get(version), index < count_to_hold(len(versions))
                if version in self._refusals or (sketch and (sketch.held or not to_hold)):
                    continue
                input_materials()  # outside the `try`, so that a fault in the input is not blamed on the model
                try:
                    materials = (
                        self._with_own_background(input_materials(), version)
                        if self._job.has_background_by_version
                        else shared_materials()
                    )
                    prepared = prepare(self._job, version, materials, self._is_frozen, self._to_freeze)
                    self._sketches[version] = Sketch.of(prepared, None if to_hold else self._spool)
                except JobRefused as error:
                    self._refusals[version] = error

    def _with_own_background(self, materials: Materials, version: str | None) -> Materials:
        """Add a version's own background. A missing one is refused, whereas a run waits for a shared background."""
        job = self._job.of_version(version)
        assert job.fill.background is not None
        source = open_source(job.fill.background)
        if not (source.root.info() or source.root.children()):
            raise JobRefused(f"{source.root}: this version's background is not there.")
        return materials.with_fill(job, source)

    @cached_property
    def _shared_background(self) -> Source | None:
        """Open the background. A Delta or Iceberg table that is the input too is read at the same snapshot."""
        spec = self._job.fill.background
        if not spec:
            return None
        is_the_input = spec.address == self._job.input.address and not spec.sql
        return self._input.source if is_the_input else open_source(spec)


class DatedModels:
    """Finds the `ModelCache` for each day. There are several only if the job lists its models by date."""

    def __init__(self, job: Job, rows: Input, store: Store, arrived: dict[Partition, Files], to_freeze: bool) -> None:
        self.job = job
        self._input = rows
        self._store = store
        self._arrived = arrived
        self._to_freeze = to_freeze
        self._lock = RLock()
        self._loaded: dict[int, ModelCache | JobRefused] = {}
        self._opened: dict[tuple[int, str | None], Model] = {}

    @cached_property
    def newest_day(self) -> Partition:
        days = [day for day, files in self._arrived.items() if files]
        return max(days or (self._input.partitions() if self.job.lists_models else ()), default=Partition())

    @property
    def newest_cache(self) -> ModelCache:
        return self.on(self.newest_day)

    def job_for(self, partition: Partition) -> Job:
        """Return the job as it applies to a day, or the whole job if no listed model covers the day."""
        with suppress(JobRefused):
            return self.job.on(partition.date)
        return self.job

    def on(self, partition: Partition) -> ModelCache:
        """Return the cache of the model that applies to a day, loading it on first use. A refusal is cached too."""
        job = self.job.on(partition.date)
        with self._lock:
            if id(job.model) not in self._loaded:
                try:
                    self._loaded[id(job.model)] = self._load(job)
                except JobRefused as error:
                    self._loaded[id(job.model)] = error
        loaded = self._loaded[id(job.model)]
        if isinstance(loaded, JobRefused):
            raise loaded
        return loaded

    def _load(self, job: Job) -> ModelCache:
        """Load a job's model. A listed model learns its columns' types from its own days, as others may lack them."""

        def own_days(days: dict[Partition, Files]) -> dict[Partition, Files]:
            return {day: files for day, files in days.items() if files and self.job_for(day).model is job.model}

        days = (own_days(self._arrived) or own_days(self._input.partitions())) if job.lists_models else self._arrived
        examples = self._input.examples(days, older_too=bool(job.model.version_column))
        return ModelCache(job, self._input, examples, self._store.is_frozen, self._to_freeze)

    def meaning_on(self, partition: Partition, like: Recipe) -> Meaning:
        """Say what the score of the job's model for a published day stands for. That needs no input."""
        job = self.job.on(partition.date)
        return meaning_of(self._open(job, like.version if job.model.version_column else None))

    def _open(self, job: Job, version: str | None = None) -> Model:
        """Open a model without preparing an explainer for it, and cache it."""
        with self._lock:
            if (id(job.model), version) not in self._opened:
                spec = job.model.of_version(version)
                self._opened[id(job.model), version] = composed(
                    spec, lambda model, _: open_model(model, self._examples, self._store.is_frozen)[0]
                )
            return self._opened[id(job.model), version]

    @cached_property
    def _examples(self) -> Examples:
        """Return the rows from which a model learns its column types: the input, or else the newest background."""
        with suppress(JobRefused):
            return examples_from(self._input.dataset(self._input.examples(self._arrived)[0]))
        for day in reversed(self._store.index.days.values()):
            with suppress(RunFailed):
                if day.recipe.background_id:
                    rows = unpacked(self._store.frozen(day.recipe.background_id))
                    return Examples(rows.column_names, rows.column)
        return Examples()

    def refuse_unknown_players(self, known: Collection[str]) -> None:
        """Refuse a name in `reasons` or `monitor` that none of the models and no published day has."""
        named = {name for entry in self.job.entries for name in named_players(entry.reasons, entry.monitor)}
        known = {*known, *published_features(self._store)}
        for entry in self.job.entries:
            if named - known and not entry.model.version_column:
                known |= {*played_features(self._open(entry), entry, None), *entry.players.groups}
        refuse_unknown(named, known, "reasons or monitor.alerts.ignore: none of the models has a feature")

    def refuse_shared_reasons(self) -> None:
        """Refuse listed models that share the job's cut-off and direction, but give different kinds of score."""
        sharing = [dated for dated in self.job.entries if dated.reasons and not dated.has_own_reasons]
        meanings = []
        for entry in sharing if len(sharing) > 1 else ():
            with suppress(JobRefused):  # an old model's file may be gone, and then no day can get it
                meanings += [] if entry.model.version_column else [meaning_of(self._open(entry))]
        refuse_two_meanings(meanings or [None])
