"""Defines what an output table must say about itself."""

import base64
import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import packed, unpacked
from shapjobs.common.reason_counts import ReasonCounts
from shapjobs.config.settings import Settings
from shapjobs.explainer.explained import Explained
from shapjobs.explainer.explainer import Explainer
from shapjobs.explainer.reasons import RankedReasons
from shapjobs.monitoring.summary.totals import Summary
from shapjobs.output.store.records import Counts, Receipt, Recipe, Work
from shapjobs.output.tables.columns import cycle, dictionary_of
from shapjobs.output.tables.rows import PublishedRows
from shapjobs.solvers.attributions import Attributions

FEW_ROWS = 10  # a line of a summary with fewer says too much of each
SELECTING_KEYS = ("reasons.when", "reasons.output", "reasons.predicted_class")  # these say which rows get reasons


@dataclass(frozen=True)
class Provenance:
    """Holds what every row of a run says about where it came from."""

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
        return cls(model.reported_outputs, explainer.players, *facts, model_id, run_id)


@dataclass(frozen=True)
class Batch:
    """Holds some explained rows. Each table and array here has one row for each, unless it says otherwise."""

    provenance: Provenance
    keys: pa.Table  # under their names in the output
    kept: pa.Table  # the keys and the kept columns, likewise
    inputs: np.ndarray  # (rows, features), as the model read them
    attributions: Attributions
    reasons: RankedReasons | None
    rejected_keys: pa.Table  # of the rows that were rejected instead
    rejections: Sequence[str]  # why each of those was
    columns: pa.Table = field(default_factory=lambda: pa.table({}))  # those that tables ask for in `input_columns`
    version: str | None = None  # of the model, where the job has a model.version_column
    classes: np.ndarray | None = None  # (rows, lines): the places of the outputs to write, unless all are written
    features: pa.Table | None = None  # as the input has them, where the job keeps them

    @classmethod
    def of(cls, explained: Explained, provenance: Provenance, keys: pa.Table, kept: pa.Table, **more: Any) -> "Batch":
        """Make a batch from an explainer's result, and the keys and kept columns of all the rows that it was given."""
        rejected = sorted(explained.problems)
        return cls(
            provenance=provenance,
            keys=explained.of_kept_rows(keys),
            kept=explained.of_kept_rows(kept),
            inputs=explained.inputs,
            attributions=explained.attributions,
            reasons=explained.reasons,
            rejected_keys=keys.take(pa.array(rejected, pa.int64())),
            rejections=[explained.problems[row].text for row in rejected],
            **more,
        )

    def lines(self, amounts: np.ndarray) -> np.ndarray:
        """Turn an array whose first axes are rows and outputs into one with an entry for each line that is written."""
        if self.classes is not None:
            amounts = amounts[np.arange(len(amounts))[:, None], self.classes]
        return amounts.reshape(amounts.shape[0] * amounts.shape[1], *amounts.shape[2:])

    @property
    def lines_a_row(self) -> int:
        return len(self.provenance.outputs) if self.classes is None else self.classes.shape[1]

    @property
    def outputs(self) -> pa.DictionaryArray:
        """Return the name of each line's output."""
        names = self.provenance.outputs
        return (
            cycle(names, len(self.attributions.values))
            if self.classes is None
            else dictionary_of(names, self.classes.ravel())
        )


@dataclass(frozen=True)
class FinishedRun:
    """Holds a partition's finished run, as far as one model did it."""

    provenance: Provenance
    work: Work
    recipe: Recipe
    receipts: Sequence[Receipt]
    resumed: int  # shards that an earlier run had finished
    counts: Counts
    finished_at: dt.datetime
    player_of: np.ndarray  # for each feature
    is_categorical: np.ndarray  # True for each feature whose values are not quantities


@dataclass(frozen=True)
class Remaining:
    """Holds one model's rows that an erasure has left of a day."""

    recipe: Recipe
    rows: Callable[[Sequence[str]], Iterator[PublishedRows]]  # with these columns of `explanations`
    known: Collection[str | None]  # the segment columns that can be counted again. None stands for all rows together
    inputs: Summary | None  # of their inputs, if the job's input still has them


def knows_selection(job: Settings, changed: Collection[str]) -> bool:
    """Say whether the published rows tell which of them get reasons, once these keys have changed."""
    return not (job.selects_by_input and set(SELECTING_KEYS).intersection(changed))


class Table:
    """Describes an output table. It says when a job has it, and which of the job's keys change it."""

    name: ClassVar[str]
    # The job's keys that change this table and no other. Any key that no table names changes them all.
    depends_on: ClassVar[tuple[str, ...]] = ()
    is_internal: ClassVar[bool] = False  # then neither a mirror nor an explainer has it

    @classmethod
    def concerns(cls, job: Settings) -> bool:
        """Say whether a change of the keys in `depends_on` can matter to this table, for this job."""
        return True

    @classmethod
    def is_rebuildable(cls, job: Settings, changed: Collection[str]) -> bool:
        """Say whether the published tables can meet a change of these keys, with no row explained again."""
        return False

    @classmethod
    def for_job(cls, job: Settings, players: Sequence[str], outputs: Sequence[str]) -> Self | None:
        """Return the table with the few settings that it needs, or None if the job does not ask for it."""
        return cls()

    @property
    def input_columns(self) -> Mapping[str, str]:
        """Map each further input column that the table needs to the key that names it."""
        return {}

    def check(self, sample: pa.Table) -> None:
        """Raise JobRefused if the input's first rows will not do."""

    def memory(self, sample: pa.Table, rows: int) -> int:
        """Estimate the bytes that the table holds between batches, over so many rows like the sample."""
        return 0


class RowTable(Table, ABC):
    """Describes a table of single rows, which workers write a batch at a time.

    Erasure drops lines, and expiry all of it.
    """

    @abstractmethod
    def rows(self, batch: Batch) -> pa.Table:
        """Return a batch's lines. Every batch gives the same columns, even an empty one."""

    def rebuild(self, keys: pa.Table, rows: PublishedRows) -> tuple[pa.Table, ReasonCounts]:
        """Make the lines again from published rows, for a table that `is_rebuildable`."""
        raise NotImplementedError


class MergedTable(Table, ABC):
    """Describes a table to which each batch adds a small part. The driver writes each model's lines from their sum."""

    def part(self, batch: Batch) -> Any:
        """Return what one batch adds."""
        return pa.table({})

    def merge(self, first: Any, second: Any) -> Any:
        """Add up two parts, which come in any order. It may use both up."""
        return pa.concat_tables([first, second])

    @abstractmethod
    def rows(self, total: Any, run: FinishedRun) -> Iterable[pa.Table]:
        """Yield one model's lines, in pieces. If there are none, the partition does not have this table."""

    def to_text(self, part: Any) -> str:
        return base64.b64encode(packed(part)).decode()

    def from_text(self, text: str) -> Any:
        return unpacked(base64.b64decode(text))


class Aggregate(MergedTable, ABC):
    """Describes a merged table that sums up rows, and so must say how it forgets them."""

    @classmethod
    @abstractmethod
    def recount(cls, before: pa.Table, remaining: Remaining) -> pa.Table:
        """Count one model's lines again from the rows that remain. What cannot be counted is null."""

    @classmethod
    def anonymise(cls, table: pa.Table) -> pa.Table:
        """Drop whatever may be a single row's own, for a day whose rows are gone."""
        is_small = table["segment_column"].is_valid().to_numpy() & (table["rows"].to_numpy() < FEW_ROWS)
        return table.filter(~is_small)
