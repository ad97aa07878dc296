"""Turns a batch of input rows into what one model adds to each output table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from shapjobs.common.columns import with_computable_types
from shapjobs.common.log import Stopwatch
from shapjobs.common.reason_counts import ReasonCounts
from shapjobs.config.data import InputSettings
from shapjobs.config.settings import Settings
from shapjobs.errors import JobRefused, RunFailed
from shapjobs.explainer.explained import Explained
from shapjobs.output.recipes.prepare import Prepared
from shapjobs.output.store.records import Counts, ModelTotals, Work
from shapjobs.output.tables.base import Batch, MergedTable, RowTable, Table
from shapjobs.output.tables.columns import renamed
from shapjobs.output.tables.registry import tables_for
from shapjobs.output.tables.rejected import Rejected


@dataclass(frozen=True)
class BatchResult:
    """Holds what one batch adds to the output tables and to the row counts."""

    rows: dict[str, pa.Table]  # the rows to write, by the name of their row table
    parts: dict[str, Any]  # the partial sums, by the name of their merged table
    counts: Counts
    first_rejection: str | None = None
    method: str | None = None  # the solver's method, or None if no solver ran


def explain_batch(prepared: Prepared, run_id: str, table: pa.Table, watch: Stopwatch) -> BatchResult:
    """Explain a batch, apart from rows that still wait for a label, and hand the result to each table."""
    labelled = prepared.labelled(table)
    explained = prepared.explainer.explain(labelled, watch=watch)
    with watch.timing("write"):
        batch = _batch(prepared, run_id, labelled, explained)
        rows = {output.name: output.rows(batch) for output in prepared.tables if isinstance(output, RowTable)}
    with watch.timing("summarise"):
        parts = {name: output.part(batch) for name, output in merged_tables(prepared.tables).items()}
    codes = prepared.explainer.reasons
    counts = Counts(
        read=len(table),
        waiting=len(table) - len(labelled),
        explained=len(explained.kept),
        rejected=len(batch.rejections),
        stopped_short=int(explained.attributions.stopped_short.sum()),
        reasons=codes.counts(explained.reasons) if codes and explained.reasons else ReasonCounts(),
    )
    return BatchResult(rows, parts, counts, explained.first_problem, batch.provenance.method)


def left_out(spec: InputSettings, filtered: int, rejected: pa.Table, reasons: Sequence[str]) -> BatchResult:
    """Return the result for the rows that reach no model: a count of `filtered` rows, and the `rejected` rows.

    `reasons` has the rejection message of each rejected row.
    """
    rows = {Rejected.name: Rejected.lines(renamed(rejected, spec.output_keys), reasons)}
    counts = Counts(read=filtered + len(reasons), filtered=filtered, rejected=len(reasons))
    return BatchResult(rows, {}, counts, next(iter(reasons), None))


def _batch(prepared: Prepared, run_id: str, table: pa.Table, explained: Explained) -> Batch:
    spec, explainer = prepared.settings.input, prepared.explainer
    input_columns = dict.fromkeys(name for output in prepared.tables for name in output.input_columns)
    features = with_computable_types(table.select(explainer.whole.features)) if spec.keep_features else None
    return Batch.of(
        explained,
        prepared.provenance(run_id),
        keys=renamed(table, spec.output_keys),
        identity=renamed(table, spec.output_columns),
        columns=explained.of_kept_rows(table.select(list(input_columns))),
        version=prepared.recipe.version,
        classes=explainer.written_classes(explained.attributions.prediction),
        features=None if features is None else explained.of_kept_rows(features),
    )


def merged_tables(tables: list[Table]) -> dict[str, MergedTable]:
    return {table.name: table for table in tables if isinstance(table, MergedTable)}


@dataclass
class Totals:
    """Holds one model's counts and merged tables, summed over the batches or shards so far."""

    tables: dict[str, MergedTable]
    counts: Counts = field(default_factory=Counts)
    parts: dict[str, Any] = field(default_factory=dict)
    method: str | None = None

    def add(self, counts: Counts, parts: Mapping[str, Any], method: str | None) -> None:
        self.counts += counts
        self.method = self.method or method
        for name, part in parts.items():
            self.parts[name] = self.tables[name].merge(self.parts[name], part) if name in self.parts else part

    def to_record(self) -> ModelTotals:
        """Return the totals as they are stored. This empties `parts`, to free their memory."""
        parts = {name: self.tables[name].to_text(self.parts.pop(name)) for name in list(self.parts)}
        return ModelTotals(counts=self.counts, parts=parts, method=self.method)


class TotalsByModel(dict[int, Totals]):
    """Maps a model's index among the plan's recipes to its totals, which are created on first access."""

    def __init__(self, work: Work) -> None:
        self._work = work

    def __missing__(self, model: int) -> Totals:
        recipe = self._work.recipes[model]
        table_arguments = Settings.from_stored(recipe.settings), list(recipe.players), recipe.outputs
        return self.setdefault(
            model, Totals({} if self._work.rebuilds else merged_tables(tables_for(*table_arguments)))
        )

    def add_records(self, records: Mapping[int, ModelTotals]) -> None:
        """Add what each model did in some shards."""
        try:
            for model, record in records.items():
                parts = {name: self[model].tables[name].from_text(text) for name, text in record.parts.items()}
                self[model].add(record.counts, parts, record.method)
        except JobRefused as error:  # work has begun, so it is too late to refuse
            raise RunFailed(str(error)) from None

    def to_records(self) -> dict[int, ModelTotals]:
        return {model: totals.to_record() for model, totals in self.items()}


def refuse_clashing_names(tables: Mapping[str, pa.Table], date_column: str | None) -> None:
    """Refuse a table with two columns of one name, even if they differ in case."""
    for name, table in tables.items():
        seen: dict[str, str] = {}
        for column in filter(None, [date_column, *table.column_names]):
            if column.casefold() in seen:
                first = seen[column.casefold()]
                is_wide_column = "attributions" not in table.column_names and column.startswith(("shap_", "std_error_"))
                alternative = ", or use the nested layout" if is_wide_column else ""
                raise JobRefused(
                    f"the {name} table would have the columns {first!r} and {column!r}. Give a kept column another "
                    f"name, as in keep: {{{first}: input_{first}}}{alternative}."
                )
            seen[column.casefold()] = column
