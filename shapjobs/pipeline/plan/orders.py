"""The two kinds of work on a partition: explain its rows, or rebuild some tables from its published explanations."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shapjobs.config.data import InputSettings
from shapjobs.pipeline.plan.pilot import READ_SECONDS, WRITE_SECONDS, Pilot
from shapjobs.pipeline.plan.resources import Demand
from shapjobs.pipeline.recipes.batch import BatchResult
from shapjobs.pipeline.recipes.model_set import ModelSet
from shapjobs.pipeline.recipes.prepare import library_versions
from shapjobs.pipeline.request import DayPlan
from shapjobs.sources.dataset import Dataset
from shapjobs.sources.shards import Piece, Shard, cut_evenly, cut_shards
from shapjobs.store.erasures import Erased
from shapjobs.store.records import Recipe

ROUNDING = 0.01  # of a shard: so little is not worth another


@dataclass(frozen=True)
class Cut:
    """How a run's work is cut into shards."""

    workers: int
    seconds: float  # of work in a shard
    rows: int | None = None  # in a shard, where the job says so


@dataclass(frozen=True)
class WorkOrder(ABC):
    """What the workers are to do for a day that is due. `Work` is the part of it that is frozen for them."""

    day: DayPlan
    recipes: list[Recipe]
    dataset: Dataset  # what the workers read
    schema: pa.Schema
    empty: list[BatchResult]  # what no rows give, which shows each table's columns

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
        """The fields of a `Work` that depend on the kind of task."""

    @property
    def growth(self) -> int:
        """-1, 0 or 1, as the day will have fewer rows than it has, as many, or more."""
        before = self.day.published
        return int(np.sign(self.dataset.rows - before.counts.read)) if before else 1

    def shards(self, cut: Cut) -> list[Shard]:
        files = self.dataset.files
        if cut.rows:
            return cut_shards(files, cut.rows)
        # A slice of a row group costs the decoding of all rows before it, so a huge one is cut less finely.
        largest = max((rows for file in files for _, _, rows in file.parts), default=0)
        skipping = max((max(file.row_groups, default=0) for file in files), default=0) * self.read_seconds_per_row / 2
        seconds = max(cut.seconds, min(8 * skipping, largest * self.seconds_per_row / cut.workers))
        return cut_evenly(files, max(math.ceil(self.seconds / seconds - ROUNDING), 1))


@dataclass(frozen=True)
class ExplainOrder(WorkOrder):
    model_set: ModelSet
    pilots: list[Pilot]  # one for each model
    erased: Erased  # the keys to leave out
    digests_rows: bool  # whether the input is judged by its rows, and not by its files

    @property
    def input(self) -> InputSettings:
        return self.model_set.first.settings.input

    @property
    def pilot(self) -> Pilot:
        return max(self.pilots, key=lambda pilot: pilot.seconds_per_row)

    @property
    def seconds_per_row(self) -> float:
        return self.pilot.seconds_per_row

    @property
    def read_seconds_per_row(self) -> float:
        return self.pilot.read_seconds_per_row

    @property
    def demand(self) -> Demand:
        models = self.model_set.models
        rows = self.dataset.rows
        merged = sum(table.memory(self.pilots[0].sample, rows) for each in models for table in each.tables)
        return Demand.of([each.explainer for each in models], rows, self.seconds, merged)

    def for_workers(self) -> dict[str, Any]:
        models = self.model_set.models
        return {
            "fits_ids": [each.fits_id for each in models],
            "versions": {name: number for each in models for name, number in each.versions.items()},
            "digests_rows": self.digests_rows,
        }


@dataclass(frozen=True)
class RebuildOrder(WorkOrder):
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
        """Each file of `membership` must go with one of `explanations`."""
        return [(Piece(number, 0, file.rows),) for number, file in enumerate(self.dataset.files)]
