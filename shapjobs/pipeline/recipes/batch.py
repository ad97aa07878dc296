"""From a batch of input rows to what one model adds to each output table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from shapjobs.common.columns import INSTANT, decoded
from shapjobs.common.reason_counts import ReasonCounts
from shapjobs.common.stopwatch import Stopwatch
from shapjobs.config.settings import Settings
from shapjobs.errors import JobRefused, RunFailed
from shapjobs.explainer.explained import Explained
from shapjobs.pipeline.recipes.prepare import Prepared
from shapjobs.store.records import Counts, ModelTotals, Work
from shapjobs.tables.base import Batch, MergedTable, RowTable, Table
from shapjobs.tables.registry import tables_for


@dataclass(frozen=True)
class BatchResult:
    rows: dict[str, pa.Table]  # of each row table
    parts: dict[str, Any]  # of each merged table
    counts: Counts
    first_rejection: str | None = None


@dataclass(frozen=True)
class LeftOut:
    """Rows of a batch that reach no model, and that must still be accounted for."""

    filtered: int = 0
    rejected: pa.Table | None = None
    reasons: Sequence[str] = ()


def explain_batch(prepared: Prepared, run_id: str, table: pa.Table, left_out: LeftOut, watch: Stopwatch) -> BatchResult:
    labelled = prepared.labelled(table)
    explained = prepared.explainer.explain(labelled, watch=watch, as_float32=True)
    with watch.timing("write"):
        batch = _batch(prepared, run_id, labelled, explained, left_out)
        rows = {each.name: each.rows(batch) for each in prepared.tables if isinstance(each, RowTable)}
    with watch.timing("summarise"):
        parts = {name: each.part(batch) for name, each in merged_tables(prepared.tables).items()}
    codes = prepared.explainer.reasons
    counts = Counts(
        read=len(table) + len(left_out.reasons) + left_out.filtered,
        waiting=len(table) - len(labelled),
        explained=len(explained.kept),
        filtered=left_out.filtered,
        rejected=len(batch.rejections),
        stopped_short=int(explained.attributions.stopped_short.sum()),
        reasons=codes.counts(explained.reasons) if codes and explained.reasons else ReasonCounts(),
    )
    return BatchResult(rows, parts, counts, next(iter([*explained.problems.values(), *left_out.reasons]), None))


def _batch(prepared: Prepared, run_id: str, table: pa.Table, explained: Explained, left_out: LeftOut) -> Batch:
    spec = prepared.settings.input
    rejected = sorted(explained.problems)

    def of_explained(columns: pa.Table) -> pa.Table:
        return columns.take(explained.kept) if rejected else columns

    keys = renamed(table, spec.output_keys)
    rejected_keys = keys.take(pa.array(rejected, pa.int64()))
    if left_out.reasons:
        rejected_keys = pa.concat_tables([rejected_keys, renamed(left_out.rejected, spec.output_keys)])
    asked_for = dict.fromkeys(name for each in prepared.tables for name in each.input_columns)
    return Batch(
        provenance=prepared.provenance(run_id),
        keys=of_explained(keys),
        kept=of_explained(renamed(table, spec.output_columns)),
        columns=of_explained(table.select(list(asked_for))),
        inputs=explained.inputs,
        attributions=explained.attributions,
        reasons=explained.reasons,
        rejected_keys=rejected_keys,
        rejections=[*(explained.problems[row] for row in rejected), *left_out.reasons],
        version=prepared.recipe.version,
    )


def merged_tables(tables: list[Table]) -> dict[str, MergedTable]:
    return {table.name: table for table in tables if isinstance(table, MergedTable)}


@dataclass
class Totals:
    """One model's counts and merged tables, summed over the batches or shards so far."""

    tables: dict[str, MergedTable]
    counts: Counts = field(default_factory=Counts)
    parts: dict[str, Any] = field(default_factory=dict)

    def add(self, counts: Counts, parts: Mapping[str, Any]) -> None:
        self.counts += counts
        for name, part in parts.items():
            self.parts[name] = self.tables[name].merge(self.parts[name], part) if name in self.parts else part

    def to_record(self) -> ModelTotals:
        """It uses the parts up."""
        parts = {name: self.tables[name].to_text(self.parts.pop(name)) for name in list(self.parts)}
        return ModelTotals(counts=self.counts, parts=parts)


def new_totals(work: Work) -> list[Totals]:
    """Return the totals of no rows, for each of a plan's models. A rebuild has only counts, for all together."""
    if work.rebuilds:
        return [Totals({})]
    jobs = ((Settings.from_stored(recipe.settings), list(recipe.players), recipe.outputs) for recipe in work.recipes)
    return [Totals(merged_tables(tables_for(*job))) for job in jobs]


def add_records(all_totals: Sequence[Totals], records: Sequence[ModelTotals]) -> None:
    """Add what each model did in some shards."""
    try:
        for totals, record in zip(all_totals, records, strict=True):
            totals.add(
                record.counts, {name: totals.tables[name].from_text(text) for name, text in record.parts.items()}
            )
    except JobRefused as error:  # work has begun, so it is too late to refuse
        raise RunFailed(str(error)) from None


def refuse_clashing_names(tables: Mapping[str, pa.Table], date_column: str | None) -> None:
    """Also those that clash only for a reader that ignores case."""
    for name, table in tables.items():
        seen: dict[str, str] = {}
        for column in filter(None, [date_column, *table.column_names]):
            if column.casefold() in seen:
                first = seen[column.casefold()]
                of_a_player = "attributions" not in table.column_names and column.startswith(("shap_", "std_error_"))
                raise JobRefused(
                    f"the {name} table would have the columns {first!r} and {column!r}. Give a kept column another "
                    f"name, as in keep: {{{first}: input_{first}}}{', or use the nested layout' * of_a_player}."
                )
            seen[column.casefold()] = column


def renamed(table: pa.Table, names: Mapping[str, str]) -> pa.Table:
    return pa.Table.from_arrays([_as_written(table, name) for name in names], list(names.values()))


def _as_written(table: pa.Table, name: str) -> pa.ChunkedArray:
    is_instant = INSTANT in (table.field(name).metadata or {}) and table[name].type == pa.timestamp("us")
    return table[name].cast(pa.timestamp("us", "UTC")) if is_instant else decoded(table[name])
