"""From a batch of input rows to the rows of each output table."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from shapjobs.config.job import InputSpec
from shapjobs.errors import JobRefused
from shapjobs.models.columns import decoded
from shapjobs.monitoring.summary import Summary
from shapjobs.recipe import Prepared
from shapjobs.stopwatch import Stopwatch
from shapjobs.storage import tables
from shapjobs.storage.dataset import INSTANT
from shapjobs.storage.filters import apply_filters
from shapjobs.storage.reader import SOURCE
from shapjobs.storage.records import Counts


@dataclass(frozen=True)
class BatchResult:
    tables: dict[str, pa.Table]
    counts: Counts
    first_rejection: str | None
    summary: Summary


def process_batch(prepared: Prepared, batch: pa.Table, run_id: str, watch: Stopwatch) -> BatchResult:
    job, labels = prepared.recipe.job, prepared.labels(run_id)
    with watch.timing("read"):
        chosen = apply_filters(batch, job.input.filters)
    explained = prepared.explainer.explain(chosen, watch, as_float32=True)
    with watch.timing("write"):
        identity, keys = _identity(chosen, job.input, job.input.keep), _identity(chosen, job.input)
        kept = identity.take(explained.kept) if explained.problems else identity
        results = {
            "explanations": tables.explanations(kept, explained.credits, labels, job.output.layout),
            "rejected": tables.rejected(keys, explained.problems),
        }
        keys = keys.take(explained.kept) if explained.problems else keys
        if prepared.reasons:
            results["reasons"] = prepared.reasons.table(keys, explained.credits)
        if job.interactions:
            results["interactions"] = tables.interactions(keys, explained.credits, labels, job.interactions.top)
    with watch.timing("summarise"):
        segments = chosen.select(job.monitor.segments)
        segments = segments.take(explained.kept) if explained.problems else segments
        summary = Summary.of(explained.credits.values, explained.inputs, segments)
    counts = Counts(
        read=len(batch),
        explained=len(kept),
        filtered=len(batch) - len(chosen),
        rejected=len(explained.problems),
        stopped_short=int(explained.credits.stopped_short.sum()),
    )
    return BatchResult(results, counts, next(iter(explained.problems.values()), None), summary)


def empty_batch(prepared: Prepared, schema: pa.Schema) -> BatchResult:
    """Each table's columns. Refuses names that would clash, also for readers that ignore case."""
    spec = prepared.recipe.job.input
    for key in (key for key in spec.keys if pa.types.is_nested(schema.field(key).type)):
        raise JobRefused(f"input.keys: column {key!r} holds {schema.field(key).type}. A key is one plain value.")
    source = [] if spec.keys else list(SOURCE)
    result = process_batch(prepared, pa.schema([*schema, *source]).empty_table(), "", Stopwatch())
    for name, table in result.tables.items():
        seen: dict[str, str] = {}
        for column in filter(None, [spec.date_column, *table.column_names]):
            if column.casefold() in seen:
                raise JobRefused(
                    f"the {name} table would have the columns {seen[column.casefold()]!r} and {column!r}. Give "
                    f"a kept column another name, as in keep: {{{column}: input_{column}}}, or use the nested layout."
                )
            seen[column.casefold()] = column
    return result


def _identity(table: pa.Table, spec: InputSpec, kept: Iterable[str] = ()) -> pa.Table:
    """The keys and some kept columns, under their names in the output. The day is in the folder's name."""
    names = {name: spec.keep.get(name, name) for name in [*(spec.keys or SOURCE.names), *kept]}
    names = {name: shown for name, shown in names.items() if not name == shown == spec.date_column}
    return pa.Table.from_arrays([_as_written(table, name) for name in names], list(names.values()))


def _as_written(table: pa.Table, name: str) -> pa.ChunkedArray:
    is_instant = INSTANT in (table.field(name).metadata or {}) and table[name].type == pa.timestamp("us")
    return table[name].cast(pa.timestamp("us", "UTC")) if is_instant else decoded(table[name])
