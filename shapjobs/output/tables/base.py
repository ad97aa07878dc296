"""Defines the base classes of the output tables, and what the pipeline hands to them.

Throughout this package, a *row* is a row of the input, and a *line* is a row of an output table.
"""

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

FEW_ROWS = 10  # Statistics of fewer rows than this could reveal a single row.
SELECTING_KEYS = ("reasons.when", "reasons.output", "reasons.predicted_class")  # these say which rows get reasons


@dataclass(frozen=True)
class Provenance:
    """Holds the labels that say which model, fill, method and run produced a row."""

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
    """Holds a batch of explained rows. Each table and array has one entry for each row, unless it says otherwise."""

    provenance: Provenance
    keys: pa.Table  # under their names in the output
    identity: pa.Table  # the keys and the columns of input.keep, likewise
    inputs: np.ndarray  # (rows, features), as the model read them
    attributions: Attributions
    reasons: RankedReasons | None
    rejected_keys: pa.Table  # the keys of the rows that were rejected instead
    rejections: Sequence[str]  # the message for each rejected row
    columns: pa.Table = field(default_factory=lambda: pa.table({}))  # those that tables ask for in `input_columns`
    version: str | None = None  # of the model, where the job has a model.version_column
    classes: np.ndarray | None = None  # (rows, lines): the indices of the outputs to write. None if all are written
    features: pa.Table | None = None  # as the input has them, where the job keeps them

    @classmethod
    def of(
        cls, explained: Explained, provenance: Provenance, keys: pa.Table, identity: pa.Table, **more: Any
    ) -> "Batch":
        """Make a batch from an explainer's result, and the keys and kept columns of all the rows that it was given."""
        rejected = sorted(explained.problems)
        return cls(
            provenance=provenance,
            keys=explained.of_kept_rows(keys),
            identity=explained.of_kept_rows(identity),
            inputs=explained.inputs,
            attributions=explained.attributions,
            reasons=explained.reasons,
            rejected_keys=keys.take(pa.array(rejected, pa.int64())),
            rejections=[explained.problems[row].text for row in rejected],
            **more,
        )

    def lines(self, amounts: np.ndarray) -> np.ndarray:
        """Reshape (rows, outputs, ...) to (lines, ...), and keep only the outputs that are written."""
        if self.classes is not None:
            amounts = amounts[np.arange(len(amounts))[:, None], self.classes]
        return amounts.reshape(amounts.shape[0] * amounts.shape[1], *amounts.shape[2:])

    @property
    def lines_per_row(self) -> int:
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
    """Holds one model's share of a partition's finished run."""

    provenance: Provenance
    work: Work
    recipe: Recipe
    receipts: Sequence[Receipt]
    resumed: int  # shards that an earlier run had finished
    counts: Counts
    finished_at: dt.datetime
    player_of: np.ndarray  # the index of each feature's player
    is_categorical: np.ndarray  # True for each categorical feature


@dataclass(frozen=True)
class Remaining:
    """Gives the rows of one model that remain in a day after an erasure, so that its aggregates can be recounted."""

    recipe: Recipe
    rows: Callable[[Sequence[str]], Iterator[PublishedRows]]  # reads them, with the named columns of `explanations`
    known: Collection[str | None]  # the segment columns that can be counted again. None stands for all rows together
    inputs: Summary | None  # the summary of their features, if the job's input still has these rows


def knows_selection(job: Settings, changed: Collection[str]) -> bool:
    """Say whether the published tables still tell which rows are selected, after the `changed` job keys changed."""
    return not (job.selects_by_input and set(SELECTING_KEYS).intersection(changed))


class Table:
    """Describes an output table. It says when a job has it, and which of the job's keys change it."""

    name: ClassVar[str]
    # The job's keys that change only the tables that name them here. A key that no table names changes all tables.
    depends_on: ClassVar[tuple[str, ...]] = ()
    is_internal: ClassVar[bool] = False  # True if it is neither mirrored nor returned by `shapjobs.Explainer`

    @classmethod
    def concerns(cls, job: Settings) -> bool:
        """Say whether a change of the keys in `depends_on` can matter to this table, for this job."""
        return True

    @classmethod
    def is_rebuildable(cls, job: Settings, changed: Collection[str]) -> bool:
        """Say whether the table can be rebuilt from the published tables after these job keys have changed."""
        return False

    @classmethod
    def for_job(cls, job: Settings, players: Sequence[str], outputs: Sequence[str]) -> Self | None:
        """Return the table with the few settings that it needs, or None if the job does not ask for it."""
        return cls()

    @property
    def input_columns(self) -> Mapping[str, str]:
        """Map each further input column that the table needs to the job key that names it."""
        return {}

    def check(self, sample: pa.Table) -> None:
        """Raise JobRefused if the input's first rows show that the table cannot be made."""

    def memory(self, sample: pa.Table, rows: int) -> int:
        """Estimate the bytes that the table holds between batches, for `rows` rows like those in the sample."""
        return 0


class RowTable(Table, ABC):
    """Describes a row-level table, which workers write a batch at a time.

    An erasure drops the erased rows' lines from it, and expiry deletes the whole table.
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
        """Return one batch's partial sums."""
        return pa.table({})

    def merge(self, first: Any, second: Any) -> Any:
        """Add up two parts, which come in any order. Neither may be used again afterwards."""
        return pa.concat_tables([first, second])

    @abstractmethod
    def rows(self, total: Any, run: FinishedRun) -> Iterable[pa.Table]:
        """Yield one model's lines, in pieces. If there are none, the partition does not have this table."""

    def to_text(self, part: Any) -> str:
        return base64.b64encode(packed(part)).decode()

    def from_text(self, text: str) -> Any:
        return unpacked(base64.b64decode(text))


class Aggregate(MergedTable, ABC):
    """Describes a merged table of statistics over rows, which must be corrected when rows are erased or expire."""

    @classmethod
    @abstractmethod
    def recount(cls, before: pa.Table, remaining: Remaining) -> pa.Table:
        """Count one model's lines again from the rows that remain. What cannot be counted is null."""

    @classmethod
    def anonymise(cls, table: pa.Table) -> pa.Table:
        """Drop whatever could reveal a single row, for a day whose rows are gone. By default, drop small segments."""
        is_small = table["segment_column"].is_valid().to_numpy() & (table["rows"].to_numpy() < FEW_ROWS)
        return table.filter(~is_small)
