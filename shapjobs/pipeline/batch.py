"""From a batch of input rows to what it adds to each output table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shapjobs.common.columns import INSTANT, decoded
from shapjobs.common.stopwatch import Stopwatch
from shapjobs.config.settings import job_of
from shapjobs.errors import JobRefused
from shapjobs.pipeline.prepare import Prepared
from shapjobs.sources.filters import apply_filters
from shapjobs.sources.reader import SOURCE
from shapjobs.store.records import Counts, Recipe
from shapjobs.tables.base import Batch, MergedTable, RowTable, Table
from shapjobs.tables.explanations import value_columns
from shapjobs.tables.registry import tables_for


@dataclass(frozen=True)
class BatchResult:
    rows: dict[str, pa.Table]  # of each row table
    parts: dict[str, Any]  # of each merged table
    counts: Counts
    first_rejection: str | None = None


def explain_batch(prepared: Prepared, run_id: str, table: pa.Table, watch: Stopwatch) -> BatchResult:
    with watch.timing("read"):
        chosen = apply_filters(table, prepared.input.filters)
    explained = prepared.explainer.explain(chosen, watch, as_float32=True)
    rejected = sorted(explained.problems)

    def of_explained(columns: pa.Table) -> pa.Table:
        return columns.take(explained.kept) if rejected else columns

    with watch.timing("write"):
        keys = _renamed(chosen, prepared.input.output_keys)
        asked_for = dict.fromkeys(name for each in prepared.tables for name in each.input_columns)
        batch = Batch(
            labels=prepared.labels(run_id),
            keys=of_explained(keys),
            kept=of_explained(_renamed(chosen, prepared.input.output_columns)),
            columns=of_explained(chosen.select(list(asked_for))),
            inputs=explained.inputs,
            credits=explained.credits,
            rejected_keys=keys.take(pa.array(rejected, pa.int64())),
            rejections=[explained.problems[row] for row in rejected],
        )
        rows = {each.name: each.rows(batch) for each in prepared.tables if isinstance(each, RowTable)}
    with watch.timing("summarise"):
        parts = {name: each.part(batch) for name, each in merged_tables(prepared.tables).items()}
    counts = Counts(
        read=len(table),
        explained=len(explained.kept),
        filtered=len(table) - len(chosen),
        rejected=len(rejected),
        stopped_short=int(explained.credits.stopped_short.sum()),
    )
    return BatchResult(rows, parts, counts, next(iter(explained.problems.values()), None))


def merged_tables(tables: list[Table]) -> dict[str, MergedTable]:
    return {table.name: table for table in tables if isinstance(table, MergedTable)}


def empty_batch(prepared: Prepared, schema: pa.Schema) -> BatchResult:
    """It has each table's columns."""
    spec = prepared.input
    if nested := [schema.field(key) for key in spec.keys if pa.types.is_nested(schema.field(key).type)]:
        raise JobRefused(f"input.keys: column {nested[0].name!r} holds {nested[0].type}. A key is one plain value.")
    source = [] if spec.keys else list(SOURCE)
    result = explain_batch(prepared, "", pa.schema([*schema, *source]).empty_table(), Stopwatch())
    refuse_clashing_names(result, spec.date_column)
    return result


def refuse_clashing_names(result: BatchResult, date_column: str | None) -> None:
    """Also those that clash only for a reader that ignores case."""
    for name, table in result.rows.items():
        seen: dict[str, str] = {}
        for column in filter(None, [date_column, *table.column_names]):
            if column.casefold() in seen:
                raise JobRefused(
                    f"the {name} table would have the columns {seen[column.casefold()]!r} and {column!r}. Give "
                    f"a kept column another name, as in keep: {{{column}: input_{column}}}, or use the nested layout."
                )
            seen[column.casefold()] = column


class Rebuilder:
    """Makes some row tables again from published explanations. It needs no model."""

    def __init__(self, recipe: Recipe, names: list[str]) -> None:
        job, players = job_of(recipe.settings), list(recipe.players)
        wanted = (table for table in tables_for(job, players, recipe.outputs) if table.name in names)
        self.tables = [table for table in wanted if isinstance(table, RowTable)]
        self._keys = list(job.input.output_keys.values())
        self.columns = [*self._keys, "output", *value_columns(job.output.layout, players)]

    def __call__(self, explanations: pa.Table, watch: Stopwatch) -> BatchResult:
        rows = {table.name: table.rebuild(explanations.select(self._keys), explanations) for table in self.tables}
        return BatchResult(rows, {}, Counts(read=len(explanations)))


def _renamed(table: pa.Table, names: Mapping[str, str]) -> pa.Table:
    return pa.Table.from_arrays([_as_written(table, name) for name in names], list(names.values()))


def _as_written(table: pa.Table, name: str) -> pa.ChunkedArray:
    is_instant = INSTANT in (table.field(name).metadata or {}) and table[name].type == pa.timestamp("us")
    return table[name].cast(pa.timestamp("us", "UTC")) if is_instant else decoded(table[name])
