"""Writes the table `scores`: the distribution of the predictions, for each output and segment."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from shapjobs.config.settings import Settings
from shapjobs.monitoring.summary.scores import CELL, PERCENTILES, added, bin_scores, statistics
from shapjobs.output.store.records import Recipe
from shapjobs.output.tables.base import SELECTING_KEYS, Aggregate, Batch, FinishedRun, Remaining, knows_selection
from shapjobs.output.tables.columns import IDS, copy_matching, with_nulls, with_version, without_numbers
from shapjobs.output.tables.rows import PublishedRows

NAMED_PERCENTILES = (5, 25, 50, 75, 95)
_DRIFT = ["psi", "alert", "cause"]


@dataclass(frozen=True)
class Scores(Aggregate):
    """Describes the table of the predictions' distribution.

    `pipeline/publish/baselines.py` fills in its `psi`, `alert` and `cause`.
    """

    name = "scores"
    depends_on = ("monitor.segments", *SELECTING_KEYS)
    segments: Sequence[str]
    selects: bool  # whether the job has a reasons.when

    @classmethod
    def for_job(cls, job: Settings, players: Sequence[str], outputs: Sequence[str]) -> Self:
        return cls(job.monitor.segments, bool(job.reasons and job.reasons.when))

    @classmethod
    def is_rebuildable(cls, job: Settings, changed: Collection[str]) -> bool:
        """Say whether published rows are enough: they must have the same segments, their selection, and every class."""
        return "monitor.segments" not in changed and knows_selection(job, changed) and not job.top_classes

    def part(self, batch: Batch) -> pa.Table:
        attributions, selected = batch.attributions, batch.reasons.selected if batch.reasons else None
        return bin_scores(
            attributions.prediction, attributions.base_value, selected, batch.columns.select(self.segments)
        )

    def merge(self, first: pa.Table, second: pa.Table) -> pa.Table:
        return added(first, second)

    def rows(self, total: pa.Table, run: FinishedRun) -> Iterator[pa.Table]:
        ids = {name: getattr(run.provenance, name) for name in IDS}
        yield scores_table(*statistics(total), run.provenance.outputs, ids, self.selects)

    @classmethod
    def recount(cls, before: pa.Table, remaining: Remaining) -> pa.Table:
        """Count the lines again from the rows that an erasure has left. Each keeps its `psi`, `alert` and `cause`.

        A line whose segment cannot be recounted gets null statistics, or is dropped if it has few rows.
        """
        unknown = before.filter([name not in remaining.known for name in before["segment_column"].to_pylist()])
        lines = [without_numbers(cls.anonymise(unknown), [*CELL, *_DRIFT])]
        counted = counted_scores(remaining.rows(["base_value"]), before["run_id"][0].as_py())
        return pa.concat_tables([*(copy_matching(table, before, CELL, _DRIFT) for table in counted.values()), *lines])

    @classmethod
    def anonymise(cls, table: pa.Table) -> pa.Table:
        percentiles = ["percentiles", *(f"p{percent:02}" for percent in NAMED_PERCENTILES)]
        return with_nulls(super().anonymise(table), percentiles)


def counted_scores(pieces: Iterable[PublishedRows], run_id: str) -> dict[int, pa.Table]:
    """Compute the table from published rows, with its drift columns blank, for each model by its recipe's index."""
    totals: dict[int, pa.Table] = {}
    models: dict[int, tuple[Recipe, bool]] = {}  # each model's recipe, and whether its selection is known
    for rows in pieces:
        part = bin_scores(rows.amounts("prediction"), rows.amounts("base_value"), rows.selected, rows.segments)
        totals[rows.model] = added(totals[rows.model], part) if rows.model in totals else part
        models[rows.model] = rows.recipe, rows.selected is not None
    tables = {}
    for model, (recipe, selects) in models.items():
        ids = {"fill_id": recipe.fill_id, "model_id": recipe.row_model_id, "run_id": run_id}
        table = scores_table(*statistics(totals[model]), recipe.outputs, ids, selects)
        tables[model] = with_version(table, recipe.version)
    return tables


def scores_table(
    cells: pa.Table, numbers: Mapping[str, np.ndarray], outputs: Sequence[str], ids: Mapping[str, str], selects: bool
) -> pa.Table:
    """Return a line for each of `cells`, which are combinations of an output and a segment.

    The drift columns are blank. A number that is NaN is unknown, and becomes null.
    """
    count = len(cells)
    percentiles = numbers["percentiles"].reshape(count, len(PERCENTILES))
    known = ~np.isnan(percentiles[:, 0])
    offsets = pa.array(np.r_[0, np.cumsum(np.where(known, len(PERCENTILES), 0))].astype(np.int32))
    amounts = {name: numbers[name] for name in ("mean", "std")}
    amounts |= {f"p{percent:02}": percentiles[:, percent - 1] for percent in NAMED_PERCENTILES}
    amounts["selected_share"] = numbers["selected_share"] if selects else np.full(count, np.nan)
    amounts |= {name: numbers[name] for name in ("base_value", "base_value_std")}
    columns = {
        "output": pa.array(outputs, pa.string()).take(cells["output"]),
        "segment_column": cells["segment_column"],
        "segment": cells["segment"],
        "rows": numbers["rows"],
        **{name: pa.array(array, pa.float64(), from_pandas=True) for name, array in amounts.items()},
        "percentiles": pa.ListArray.from_arrays(offsets, percentiles[known].ravel()),
        "psi": pa.nulls(count, pa.float64()),
        "alert": np.zeros(count, np.bool_),
        "cause": pa.nulls(count, pa.string()),
        **{name: pa.repeat(pa.scalar(ids[name], pa.string()), count) for name in IDS},
    }
    return pa.table(columns)


def with_drift(scores: pa.Table, psi: np.ndarray, causes: Sequence[str | None]) -> pa.Table:
    columns = {
        "psi": pa.array(psi, pa.float64(), from_pandas=True),
        "alert": pa.array([cause is not None for cause in causes], pa.bool_()),
        "cause": pa.array(causes, pa.string()),
    }
    for name, column in columns.items():
        scores = scores.set_column(scores.column_names.index(name), name, column)
    return scores
