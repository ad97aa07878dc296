"""The models that explain a partition: one, or one for each version that its rows name."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from threading import RLock

from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.config.monitoring import named_players
from shapjobs.errors import JobRefused, refuse_unknown
from shapjobs.models.compose import composed
from shapjobs.models.load import open_model
from shapjobs.pipeline.prepare import Prepared, examples_from, prepare
from shapjobs.sources.base import Source
from shapjobs.sources.dataset import Dataset
from shapjobs.sources.input import Input
from shapjobs.sources.listing import Files
from shapjobs.sources.model_versions import versions_in
from shapjobs.sources.registry import open_source
from shapjobs.store.records import Recipe


@dataclass(frozen=True)
class Lineup:
    members: dict[str, Prepared]  # by version, the commonest first. The only one of a job without versions is ""

    @classmethod
    def of(cls, members: Iterable[Prepared]) -> "Lineup":
        return cls({each.recipe.version: each for each in members})

    @property
    def lead(self) -> Prepared:
        return next(iter(self.members.values()))

    @cached_property
    def recipe(self) -> Recipe:
        return Recipe.of(each.recipe for each in self.members.values())

    def column_uses(self) -> dict[str, str]:
        return {name: use for each in self.members.values() for name, use in each.column_uses().items()}


class Today:
    """The job as it stands. Each version is fetched and prepared once a run, when it is first needed."""

    newest: Lineup  # of the newest rows
    example: Dataset  # some of those

    def __init__(
        self, job: Job, rows: Input, examples: Sequence[Files], is_frozen: Callable[[bytes], bool], to_freeze: bool
    ) -> None:
        """Types are learnt from the first of the examples that will do, so that one bad day does not stop others."""
        self._job, self._input, self._to_freeze, self._lock = job, rows, to_freeze, RLock()
        self._is_frozen = is_frozen
        self._prepared: dict[str, Prepared] = {}
        self._refusals: dict[str, JobRefused] = {}
        refusals = []
        for files in examples:
            try:
                self.example = rows.dataset(files)
                if not self.example.rows and files is not examples[-1]:  # writers are careless about their types
                    continue
                self.newest = self.for_rows(self.example)
                return
            except JobRefused as error:
                refusals.append(error)
                self._refusals.clear()
        raise refusals[0]

    def for_rows(self, dataset: Dataset) -> Lineup:
        if not (column := self._job.model.version_column):
            return self._lineup([""], lambda: dataset)
        if versions := versions_in(dataset, column, self._job.input.filters):
            return self._lineup(versions, lambda: dataset)
        if not hasattr(self, "newest"):
            raise JobRefused(f"{dataset.source}: none of the newest rows names a model in {column!r}.")
        return Lineup.of([self.newest.lead])

    def like(self, recipe: Recipe, files: Files) -> Lineup:
        """With the versions of a published partition."""
        if not (self._job.model.version_column and recipe.version):
            return self.newest
        return self._lineup(list(recipe.members), lambda: self._input.dataset(files))

    def _lineup(self, versions: list[str], example: Callable[[], Dataset]) -> Lineup:
        with self._lock:
            for version in versions:
                if version not in self._prepared and version not in self._refusals:
                    self._prepare(version, example())
        if refused := [self._refusals[version] for version in versions if version in self._refusals]:
            raise refused[0]
        return Lineup.of(self._prepared[version] for version in versions)

    def _prepare(self, version: str, example: Dataset) -> None:
        try:
            self._prepared[version] = prepare(
                self._job, version, example, self._background, self._is_frozen, self._to_freeze
            )
        except JobRefused as error:
            self._refusals[version] = error

    @cached_property
    def _background(self) -> Source | None:
        """A table that is the input too is read at the input's snapshot."""
        if not (spec := self._job.fill.background):
            return None
        return self._input.source if spec.address == self._job.input.address else open_source(spec)


class Models:
    """The job as it stands on each day. Each model of a list is loaded when a day first needs it."""

    def __init__(
        self,
        job: Job,
        rows: Input,
        arrived: dict[Partition, Files],
        is_frozen: Callable[[bytes], bool],
        to_freeze: bool,
    ) -> None:
        self.job, self._input, self._arrived = job, rows, arrived
        self._is_frozen, self._to_freeze, self._lock = is_frozen, to_freeze, RLock()
        self._loaded: dict[int, Today | JobRefused] = {}
        days = [day for day, files in arrived.items() if files] or (rows.partitions() if job.dated_models else ())
        self.newest = self.on(max(days, default=Partition()))
        if job.dated_models:
            self._refuse_unknown_players()

    def job_for(self, partition: Partition) -> Job:
        with suppress(JobRefused):
            return self.job.on(partition.date)
        return self.job

    def on(self, partition: Partition) -> Today:
        job = self.job.on(partition.date)
        with self._lock:
            if id(job.model) not in self._loaded:
                try:
                    self._loaded[id(job.model)] = self._load(job)
                except JobRefused as error:
                    self._loaded[id(job.model)] = error
        found = self._loaded[id(job.model)]
        if isinstance(found, JobRefused):
            raise found
        return found

    def _load(self, job: Job) -> Today:
        """A model learns its columns' types from its own days, since the others may lack them."""

        def own_days(days: dict[Partition, Files]) -> dict[Partition, Files]:
            return {day: files for day, files in days.items() if files and self.job_for(day).model is job.model}

        days = (own_days(self._arrived) or own_days(self._input.partitions())) if job.dated_models else self._arrived
        examples = self._input.examples(days, older_too=bool(job.model.version_column))
        return Today(job, self._input, examples, self._is_frozen, self._to_freeze)

    def _refuse_unknown_players(self) -> None:
        """Each model of a list takes what the job says of its own features. A name that none has is a typo."""
        named = named_players(self.job.reasons, self.job.monitor)
        known = set(self.newest.newest.recipe.players)
        for _, spec in self.job.dated_models:
            if named - known and not spec.version_column:
                model = composed(spec, lambda own, _: open_model(own, examples_from(self.newest.example))[0])
                known |= set(model.features)
        refuse_unknown(named, known, "reasons or monitor.alerts.ignore: none of the models has a feature")
