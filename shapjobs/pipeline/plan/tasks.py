"""The two kinds of work on a partition: explain its rows, or rebuild some tables from its published explanations."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shapjobs.config.data import InputSettings
from shapjobs.pipeline.plan.pilot import READ_SECONDS, WRITE_SECONDS, Pilot
from shapjobs.pipeline.plan.resources import Demand
from shapjobs.pipeline.recipes.batch import BatchResult, Totals, merged_tables
from shapjobs.pipeline.recipes.model_set import ModelSet
from shapjobs.pipeline.recipes.prepare import library_versions
from shapjobs.pipeline.request import PartitionStatus
from shapjobs.sources.dataset import Dataset
from shapjobs.sources.shards import Piece, cut_shards
from shapjobs.store.erasures import Erased
from shapjobs.store.records import Recipe

SHARDS_PER_WORKER = 8  # so that workers finish together and progress moves
SHARD_SECONDS = (0.4, 60.0)  # long enough to dwarf a task's overhead; short enough to lose little in a crash


@dataclass(frozen=True)
class PartitionTask(ABC):
    status: PartitionStatus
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

    @abstractmethod
    def new_totals(self) -> list[Totals]: ...

    def shards(self, rows: int) -> list[tuple[Piece, ...]]:
        return cut_shards(self.dataset.files, rows)

    def shard_rows(self, total_rows: int, workers: int) -> int:
        seconds = total_rows * self.seconds_per_row / (workers * SHARDS_PER_WORKER)
        seconds = min(max(seconds, SHARD_SECONDS[0]), SHARD_SECONDS[1])
        # A slice of a row group costs the decoding of all rows before it, so a huge one is cut less finely.
        largest = max((rows for file in self.dataset.files for _, _, rows in file.parts), default=0)
        skipping = (
            max((max(file.row_groups, default=0) for file in self.dataset.files), default=0)
            * self.read_seconds_per_row
            / 2
        )
        seconds = max(seconds, min(8 * skipping, largest * self.seconds_per_row / workers))
        return int(seconds / self.seconds_per_row) + 1


@dataclass(frozen=True)
class ExplainTask(PartitionTask):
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

    def new_totals(self) -> list[Totals]:
        return [Totals(merged_tables(each.tables)) for each in self.model_set.models]


@dataclass(frozen=True)
class RebuildTask(PartitionTask):
    tables: list[str]

    @property
    def read_seconds_per_row(self) -> float:
        return 2 * READ_SECONDS * len(self.recipes[0].players)

    @property
    def seconds_per_row(self) -> float:
        return self.read_seconds_per_row + WRITE_SECONDS * len(self.recipes[0].players)

    def for_workers(self) -> dict[str, Any]:
        return {"fits_ids": [], "versions": library_versions(), "digests_rows": False, "rebuilds": self.tables}

    def shards(self, rows: int) -> list[tuple[Piece, ...]]:
        """Each file of `membership` must go with one of `explanations`."""
        return [(Piece(number, 0, file.rows),) for number, file in enumerate(self.dataset.files)]

    def new_totals(self) -> list[Totals]:
        return [Totals({})]
