"""What an output table must say about itself."""

import base64
import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from shapjobs.common.packing import packed, unpacked
from shapjobs.common.reason_counts import ReasonCounts
from shapjobs.config.settings import Settings
from shapjobs.explainer.explainer import Explainer
from shapjobs.explainer.reasons import RankedReasons
from shapjobs.solvers.attributions import Attributions
from shapjobs.store.records import Counts, Receipt, Recipe, Work


@dataclass(frozen=True)
class Provenance:
    """What every row of a run says about where it came from."""

    outputs: tuple[str, ...]
    players: tuple[str, ...]
    scale: str
    fill: str
    fill_id: str
    background_size: int
    method: str
    model_id: str | None  # only outside a job can these be None
    run_id: str | None

    @classmethod
    def of(cls, explainer: Explainer, model_id: str | None, run_id: str | None) -> "Provenance":
        model, fill = explainer.model, explainer.fill
        facts = model.scale.name, fill.spec.kind, fill.id, fill.size, explainer.solver.method
        return cls(model.reported, explainer.players, *facts, model_id, run_id)


@dataclass(frozen=True)
class Batch:
    """Some explained rows. Each table and array here has one row for each, unless it says otherwise."""

    provenance: Provenance
    keys: pa.Table  # under their names in the output
    kept: pa.Table  # the keys and the kept columns, likewise
    columns: pa.Table  # those that the tables have asked for in `input_columns`
    inputs: np.ndarray  # (rows, features), as the model read them
    attributions: Attributions
    reasons: RankedReasons | None
    rejected_keys: pa.Table  # of the rows that were rejected instead
    rejections: Sequence[str]  # why each of those was


@dataclass(frozen=True)
class Run:
    """A partition's finished run, as far as one model did it."""

    provenance: Provenance
    work: Work
    recipe: Recipe
    receipts: Sequence[Receipt]
    resumed: int  # shards that an earlier run had finished
    counts: Counts
    finished_at: dt.datetime
    player_of: np.ndarray  # for each feature
    coded: np.ndarray  # True for each feature whose values are not quantities


class Table:
    name: ClassVar[str]
    # The job's keys that change this table and no other. Any key that no table names changes them all.
    depends_on: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def concerns(cls, job: Settings) -> bool:
        """False where a change of the keys that it `depends_on` cannot matter to it."""
        return True

    @classmethod
    def is_rebuildable(cls, job: Settings) -> bool:
        """Whether a change to those keys is met from the published tables, with no row explained again."""
        return False

    @classmethod
    def for_job(cls, job: Settings, players: Sequence[str], outputs: Sequence[str]) -> Self | None:
        """With the few settings that it needs; None if the job does not ask for it."""
        return cls()

    @property
    def input_columns(self) -> Mapping[str, str]:
        """Further columns to read, and the key that names each."""
        return {}

    def check(self, sample: pa.Table) -> None:
        """Raise JobRefused if the input's first rows will not do."""

    def memory(self, sample: pa.Table, rows: int) -> int:
        """The bytes that it holds between batches, over so many rows like those."""
        return 0


class RowTable(Table, ABC):
    """Workers write its files, a batch at a time."""

    @abstractmethod
    def rows(self, batch: Batch) -> pa.Table:
        """With the same columns for every batch, an empty one too."""

    def rebuild(self, keys: pa.Table, explanations: pa.Table) -> tuple[pa.Table, ReasonCounts]:
        """The same from published rows, if it `is_rebuildable`."""
        raise NotImplementedError


class MergedTable(Table, ABC):
    """Each batch adds a small part, and the driver writes one file from their sum for each model."""

    def part(self, batch: Batch) -> Any:
        return pa.table({})

    def merge(self, first: Any, second: Any) -> Any:
        """In any order. It may use both up."""
        return pa.concat_tables([first, second])

    @abstractmethod
    def rows(self, total: Any, run: Run) -> Iterable[pa.Table]:
        """The file's rows, in pieces. With none, the partition does not have this table."""

    def to_text(self, part: Any) -> str:
        return base64.b64encode(packed(part)).decode()

    def from_text(self, text: str) -> Any:
        return unpacked(base64.b64decode(text))
