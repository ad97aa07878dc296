"""From a batch of input rows to what it adds to each output table."""

from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import INSTANT, decoded
from shapjobs.common.stopwatch import Stopwatch
from shapjobs.config.settings import job_of
from shapjobs.errors import JobRefused
from shapjobs.pipeline.lineup import Lineup
from shapjobs.pipeline.prepare import Prepared
from shapjobs.sources.filters import apply_filters
from shapjobs.sources.model_versions import fault_of, versions_of
from shapjobs.sources.reader import SOURCE
from shapjobs.store.erasures import Erased
from shapjobs.store.records import Counts, Recipe
from shapjobs.tables.base import Batch, MergedTable, RowTable, Table
from shapjobs.tables.explanations import value_columns
from shapjobs.tables.registry import tables_for


@dataclass(frozen=True)
class BatchResult:
    rows: dict[str, pa.Table]  # of each row table
    parts: dict[str, dict[str, Any]]  # of each merged table, by version
    counts: dict[str, Counts]  # by version. Rows that name none count with the first
    first_rejection: str | None = None

    @classmethod
    def join(cls, results: Sequence["BatchResult"]) -> "BatchResult":
        """Of different versions. In the wide layout, a feature that one lacks is null in its rows."""
        if len(results) == 1:
            return results[0]
        return cls(
            {name: _joined([each.rows[name] for each in results]) for name in results[0].rows},
            {name: dict(ChainMap(*(each.parts[name] for each in results))) for name in results[0].parts},
            dict(ChainMap(*(each.counts for each in results))),
            next(filter(None, (each.first_rejection for each in results)), None),
        )


def _joined(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="default")


def explain_batch(lineup: Lineup, erased: Erased, run_id: str, table: pa.Table, watch: Stopwatch) -> BatchResult:
    """Rows that are forgotten count as filtered out."""
    with watch.timing("read"):
        chosen = erased.without(apply_filters(table, lineup.lead.input.filters))
        shares, strays, faults = _by_version(lineup, chosen)
    results, filtered = [], len(table) - len(chosen)
    for prepared, share in zip(lineup.members.values(), shares, strict=True):
        results.append(_explain(prepared, run_id, share, strays, faults, filtered, watch))
        strays, faults, filtered = strays[:0], [], 0
    return BatchResult.join(results)


def _by_version(lineup: Lineup, table: pa.Table) -> tuple[list[pa.Table], pa.Table, list[str]]:
    """Each member's rows, and the rest with what is wrong with each."""
    if not (len(table) and (column := lineup.lead.model.spec.version_column)):
        return [table] * len(lineup.members), table[:0], []
    versions, numbers = versions_of(table, column)
    faults = list(map(fault_of, versions))
    if unknown := [
        each for each, fault in zip(versions, faults, strict=True) if not fault and each not in lineup.members
    ]:
        raise JobRefused(
            f"some rows have the model version {unknown[0]!r}, which is not among this day's frozen models."
        )
    shares = [table.filter(np.array([each == version for each in versions])[numbers]) for version in lineup.members]
    faulty = np.array([fault is not None for fault in faults])[numbers]
    return shares, table.filter(faulty), [str(faults[number]) for number in numbers[faulty]]


def _explain(
    prepared: Prepared,
    run_id: str,
    table: pa.Table,
    strays: pa.Table,
    faults: list[str],
    filtered: int,
    watch: Stopwatch,
) -> BatchResult:
    read, table = len(table), prepared.labelled(table)
    explained = prepared.explainer.explain(table, watch, as_float32=True)
    rejected, version = sorted(explained.problems), prepared.recipe.version

    def of_explained(columns: pa.Table) -> pa.Table:
        return columns.take(explained.kept) if rejected else columns

    with watch.timing("write"):
        keys = _renamed(table, prepared.input.output_keys)
        rejected_keys = keys.take(pa.array(rejected, pa.int64()))
        if faults:
            rejected_keys = pa.concat_tables([rejected_keys, _renamed(strays, prepared.input.output_keys)])
        asked_for = dict.fromkeys(name for each in prepared.tables for name in each.input_columns)
        batch = Batch(
            labels=prepared.labels(run_id),
            keys=of_explained(keys),
            kept=of_explained(_renamed(table, prepared.input.output_columns)),
            columns=of_explained(table.select(list(asked_for))),
            inputs=explained.inputs,
            credits=explained.credits,
            rejected_keys=rejected_keys,
            rejections=[*(explained.problems[row] for row in rejected), *faults],
        )
        rows = {each.name: each.rows(batch) for each in prepared.tables if isinstance(each, RowTable)}
    with watch.timing("summarise"):
        parts = {name: {version: each.part(batch)} for name, each in merged_tables(prepared.tables).items()}
    counts = Counts(
        read=read + len(faults) + filtered,
        waiting=read - len(table),
        explained=len(explained.kept),
        filtered=filtered,
        rejected=len(batch.rejections),
        stopped_short=int(explained.credits.stopped_short.sum()),
    )
    return BatchResult(rows, parts, {version: counts}, next(iter([*explained.problems.values(), *faults]), None))


def merged_tables(tables: list[Table]) -> dict[str, MergedTable]:
    return {table.name: table for table in tables if isinstance(table, MergedTable)}


class Totals:
    """The sums so far of the merged tables' parts and of the counts, each by version."""

    def __init__(self, tables: dict[str, MergedTable]) -> None:
        self._tables = tables
        self.parts: dict[str, dict[str, Any]] = {name: {} for name in tables}
        self.counts: defaultdict[str, Counts] = defaultdict(Counts)

    def add(self, parts: Mapping[str, Mapping[str, Any]], counts: Mapping[str, Counts], as_text: bool = False) -> None:
        for version, count in counts.items():
            self.counts[version] += count
        for name, by_version in parts.items():
            table, totals = self._tables[name], self.parts[name]
            for version, given in by_version.items():
                part = table.from_text(given) if as_text else given
                totals[version] = table.merge(totals[version], part) if version in totals else part

    def to_text(self) -> dict[str, dict[str, str]]:
        """It uses the parts up."""
        return {
            name: {version: self._tables[name].to_text(totals.pop(version)) for version in list(totals)}
            for name, totals in self.parts.items()
        }


def empty_batch(lineup: Lineup, schema: pa.Schema) -> BatchResult:
    """It has each table's columns."""
    spec = lineup.lead.input
    if nested := [schema.field(key) for key in spec.keys if pa.types.is_nested(schema.field(key).type)]:
        raise JobRefused(f"input.keys: column {nested[0].name!r} holds {nested[0].type}. A key is one plain value.")
    dropped = {*spec.keys, *spec.keep} - spec.output_columns.keys()
    if spec.date_from and (times := [name for name in dropped if pa.types.is_timestamp(schema.field(name).type)]):
        raise JobRefused(f"the day would take the place of the times in {times[0]!r}. Set input.date_column: date.")
    source = [] if spec.keys else list(SOURCE)
    result = explain_batch(lineup, Erased(), "", pa.schema([*schema, *source]).empty_table(), Stopwatch())
    refuse_clashing_names(result, spec.date_column)
    return result


def refuse_clashing_names(result: BatchResult, date_column: str | None) -> None:
    """Also those that clash only for a reader that ignores case."""
    for name, table in result.rows.items():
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


class Rebuilder:
    """Makes some row tables again from published explanations. It needs no model."""

    def __init__(self, recipe: Recipe, names: list[str]) -> None:
        job = job_of(recipe.settings)
        self._keys, self._version = list(job.input.output_keys.values()), recipe.version
        self.tables: dict[str, list[RowTable]] = {}  # by the model's id
        columns = [*self._keys, "output", "model_id"]
        for member in recipe.members.values():
            wanted = (table for table in tables_for(job, list(member.players), member.outputs) if table.name in names)
            if tables := [table for table in wanted if isinstance(table, RowTable)]:
                self.tables[member.row_model_id] = tables
            columns += value_columns(job.output.layout, list(member.players))
        self.columns = list(dict.fromkeys(columns))

    def __call__(self, explanations: pa.Table, watch: Stopwatch) -> BatchResult:
        pieces: dict[str, list[pa.Table]] = {}
        for model_id, tables in self.tables.items():
            own = explanations.filter(pc.equal(explanations["model_id"], model_id))
            for table in tables:
                pieces.setdefault(table.name, []).append(table.rebuild(own.select(self._keys), own))
        rows = {name: _joined(each) for name, each in pieces.items()}
        return BatchResult(rows, {}, {self._version: Counts(read=len(explanations))})


def _renamed(table: pa.Table, names: Mapping[str, str]) -> pa.Table:
    return pa.Table.from_arrays([_as_written(table, name) for name in names], list(names.values()))


def _as_written(table: pa.Table, name: str) -> pa.ChunkedArray:
    is_instant = INSTANT in (table.field(name).metadata or {}) and table[name].type == pa.timestamp("us")
    return table[name].cast(pa.timestamp("us", "UTC")) if is_instant else decoded(table[name])
