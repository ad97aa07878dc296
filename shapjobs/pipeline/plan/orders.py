"""Defines the two kinds of work on a partition: explain its rows, or rebuild tables from its explanations."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shapjobs.config.data import InputSettings
from shapjobs.output.recipes.prepare import library_versions
from shapjobs.output.store.erasures import Erased
from shapjobs.output.store.records import FEW_VERSIONS, Recipe
from shapjobs.pipeline.batches.batch import BatchResult
from shapjobs.pipeline.batches.model_set import ModelSet
from shapjobs.pipeline.plan.pilot import READ_SECONDS, WRITE_SECONDS, Pilot
from shapjobs.pipeline.plan.resources import Demand
from shapjobs.pipeline.request import DayPlan
from shapjobs.sources.dataset import Dataset
from shapjobs.sources.shards import Piece, Shard, cut_evenly, cut_shards

ROUNDING = 0.01  # an excess of this fraction of a shard is not worth another shard
LOAD_SECONDS, LOADED_BYTES_A_SECOND = 0.02, 50e6  # for a worker to load and prepare one of many models


@dataclass(frozen=True)
class Cut:
    """Says how a run's work is cut into shards."""

    workers: int
    seconds: float  # the work to aim for in each shard
    rows: int | None = None  # cluster.shard_rows, which overrides `seconds`


@dataclass(frozen=True)
class WorkOrder(ABC):
    """Holds what the workers are to do for a day that is due. `Work` is the part of it that is frozen for them."""

    day: DayPlan
    recipes: list[Recipe]
    dataset: Dataset  # what the workers read
    schema: pa.Schema
    empty: list[BatchResult]  # the results for an empty batch, which give each table's columns

    @property
    @abstractmethod
    def seconds_per_row(self) -> float: ...

    @property
    @abstractmethod
    def read_seconds_per_row(self) -> float: ...

    @property
    def seconds(self) -> float:
        return self.dataset.rows * self.seconds_per_row

    @property
    def demand(self) -> Demand:
        return Demand(self.seconds)

    @abstractmethod
    def for_workers(self) -> dict[str, Any]:
        """Return the fields of a `Work` that depend on the kind of order."""

    @property
    def growth(self) -> int:
        """Return -1 if the day will lose rows, 0 if it keeps their number, and 1 if it gains rows or is new."""
        before = self.day.published
        return int(np.sign(self.dataset.rows - before.counts.read)) if before else 1

    def version_groups(self, cut: Cut) -> int:
        """Return the number of groups into which the models are divided. Each range of rows gets a shard per group."""
        return 1

    def shards(self, cut: Cut) -> list[Shard]:
        groups = self.version_groups(cut)
        return [shard for shard in self._cut_rows(cut, groups) for _ in range(groups)]

    def _cut_rows(self, cut: Cut, groups: int) -> list[Shard]:
        """Cut the rows into ranges, each of which makes `groups` shards of about `cut.seconds`."""
        files = self.dataset.files
        if cut.rows:
            return cut_shards(files, cut.rows)
        # A slice of a row group costs the decoding of all rows before it, so a huge one is cut less finely.
        largest_part = max((rows for file in files for _, _, rows in file.parts), default=0)
        skip_seconds = (
            max((max(file.row_groups, default=0) for file in files), default=0) * self.read_seconds_per_row / 2
        )
        shard_seconds = max(cut.seconds, min(8 * skip_seconds, largest_part * self.seconds_per_row / cut.workers))
        return cut_evenly(files, max(math.ceil(self.seconds / shard_seconds / groups - ROUNDING), 1))


@dataclass(frozen=True)
class ExplainOrder(WorkOrder):
    """Tells the workers to explain a day's input rows."""

    model_set: ModelSet
    pilots: list[Pilot]  # one for each model that is held
    erased: Erased  # the keys to leave out
    digests_rows: bool  # whether the input is judged by its rows, and not by its files

    @property
    def input(self) -> InputSettings:
        return self.model_set.first.settings.input

    @property
    def pilot(self) -> Pilot:
        """Return the pilot of the slowest model."""
        return max(self.pilots, key=lambda pilot: pilot.seconds_per_row)

    @property
    def seconds_per_row(self) -> float:
        return self.pilot.seconds_per_row

    @property
    def read_seconds_per_row(self) -> float:
        return self.pilot.read_seconds_per_row

    @property
    def seconds(self) -> float:
        return super().seconds + self._loading_seconds

    @property
    def _model_bytes(self) -> int:
        """Estimate the memory of all the models together, going by those that are held."""
        held = self.model_set.held
        return sum(model.kept_bytes for model in held) * len(self.recipes) // len(held)

    @property
    def _allowed_bytes(self) -> int:
        return self.model_set.first.settings.method.bytes_for_models

    @property
    def _loading_seconds(self) -> float:
        """Estimate the time to load each model once. For a few models, that is too little to plan for."""
        count = len(self.recipes)
        return count * LOAD_SECONDS + self._model_bytes / LOADED_BYTES_A_SECOND if count > FEW_VERSIONS else 0

    def version_groups(self, cut: Cut) -> int:
        """Return the number of model groups that wastes the least time, raised until each group fits a worker.

        Each group reads all rows, and each range of rows loads all models. With g groups and a fixed number of shards,
        that costs g * reading + shards / g * loading, which is least at the square root below.
        """
        shards = math.ceil(self.seconds / cut.seconds - ROUNDING)
        reading = max(self.dataset.rows, 1) * self.read_seconds_per_row
        quickest = min(round(math.sqrt(shards * self._loading_seconds / reading)), shards)
        return min(max(quickest, math.ceil(self._model_bytes / self._allowed_bytes), 1), len(self.recipes))

    @property
    def demand(self) -> Demand:
        held, rows = self.model_set.held, self.dataset.rows
        merged_bytes = sum(table.memory(self.pilots[0].sample, rows) for model in held for table in model.tables)
        model_bytes = max(min(self._model_bytes, self._allowed_bytes), *(model.kept_bytes for model in held))
        return Demand.of([model.explainer for model in held], rows, self.seconds, model_bytes, merged_bytes)

    def for_workers(self) -> dict[str, Any]:
        sketches, held = self.model_set.sketches, self.model_set.held
        may_differ = len(sketches) > 1 and self.model_set.first.settings.output.layout == "wide"
        return {
            "fits_ids": [model.fits_id for model in held] + [None] * (len(sketches) - len(held)),
            "unusable": self.model_set.unusable,
            "wide_columns": self.empty[0].rows["explanations"].column_names if may_differ else [],
            "versions": {name: version for sketch in sketches for name, version in sketch.library_versions.items()},
            "digests_rows": self.digests_rows,
        }


@dataclass(frozen=True)
class RebuildOrder(WorkOrder):
    """Tells the workers to make some tables again from a day's published explanations."""

    tables: list[str]

    @property
    def read_seconds_per_row(self) -> float:
        return 2 * READ_SECONDS * len(self.recipes[0].players)

    @property
    def seconds_per_row(self) -> float:
        return self.read_seconds_per_row + WRITE_SECONDS * len(self.recipes[0].players)

    def for_workers(self) -> dict[str, Any]:
        return {"fits_ids": [], "versions": library_versions(), "digests_rows": False, "rebuilds": self.tables}

    @property
    def growth(self) -> int:
        return 0

    def shards(self, cut: Cut) -> list[Shard]:
        """Make a shard of each file, since each file of `membership` must go with one of `explanations`."""
        return [(Piece(index, 0, file.rows),) for index, file in enumerate(self.dataset.files)]
