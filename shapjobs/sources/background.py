"""Reads a job's background rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from shapjobs.common.filters import apply_filters, filter_columns, passes
from shapjobs.config.data import Background
from shapjobs.config.fill import FillSpec
from shapjobs.errors import JobRefused, RunFailed, as_refusal
from shapjobs.sources.base import Source
from shapjobs.sources.dataset import Dataset, open_dataset
from shapjobs.sources.fingerprints import hash_rows
from shapjobs.sources.reader import scan
from shapjobs.sources.registry import open_source

MAX_CELLS = 250_000_000  # every worker holds the background
BUCKET_BITS = 22  # `_draw_by_content` counts rows by this many leading bits of their hashes


def read_background(
    spec: Background, features: Sequence[str], source: Source | None = None, if_present: Sequence[str] = ()
) -> pa.Table:
    """Read every row that passes the filters, or a seeded sample of them if the job asks for one.

    The columns `if_present` come along if the background has them. They do not change which rows are drawn.
    """
    source = source or open_source(spec)
    try:
        kept = draw_rows(open_dataset(source), spec, features, if_present)
    finally:
        source.release()
    if not len(kept):
        lacking = "rows that pass its filters" if spec.filters else "rows"
        raise JobRefused(f"{spec.address}: the background has no {lacking}.")
    return kept


def fill_columns(fill: FillSpec, source: Source | None = None) -> list[str] | None:
    """List the columns of a fill's background or of its reference row, or return None if it has neither."""
    if fill.background:
        return open_dataset(source or open_source(fill.background)).columns
    return list(fill.reference) if isinstance(fill.reference, dict) else None


def chosen_positions(spec: Background, filtered_columns: pa.Table, count: int) -> np.ndarray:
    """Return the indices of those of `count` rows in memory that `read_background` would take from a file."""
    passing = np.flatnonzero(passes(filtered_columns, spec.filters)) if spec.filters else np.arange(count)
    table = pa.table({"position": passing})
    return _draw_by_position([table], spec, table[:0])["position"].to_numpy()


def draw_rows(dataset: Dataset, spec: Background, features: Sequence[str], if_present: Sequence[str] = ()) -> pa.Table:
    """Return a data set's rows that pass the background's filters, or the seeded sample of them.

    A table or a database may reorder its rows, so its sample is drawn by their content and not by their position.
    """
    uses = dict.fromkeys(filter_columns(spec.filters), "fill.background.filters names")
    others = [name for name in if_present if name not in features and _can_read(dataset, name)]
    columns = [*features, *others]
    schema = dataset.schema(uses | dict.fromkeys(columns, "the model takes"))
    if not spec.filters:
        _check_size(spec, min(dataset.rows, spec.rows or dataset.rows), features)

    def passing() -> Iterator[pa.Table]:
        return (apply_filters(table, spec.filters).select(columns) for table in scan(dataset, schema))

    empty = schema.empty_table().select(columns)
    try:
        if spec.rows and dataset.source.snapshot:
            return _draw_by_content(passing, spec, empty, features)
        kept = _draw_by_position(passing(), spec, empty)
        return kept if dataset.source.has_order else kept.take(np.argsort(hash_rows(kept.select(features))))
    except RunFailed as error:
        raise as_refusal(error) from None


def _can_read(dataset: Dataset, name: str) -> bool:
    with suppress(JobRefused):
        return bool(dataset.schema({name: ""}))
    return False


def random_sample(tables: Iterable[pa.Table], empty: pa.Table, size: int, seed: int | Sequence[int]) -> pa.Table:
    """Draw `size` rows, and keep their order. The same rows are drawn however they are divided into tables."""
    kept, keys = empty, np.zeros(0)
    random = np.random.default_rng(seed)
    for table in tables:
        keys = np.concatenate([keys, random.random(len(table))])
        lowest = np.sort(np.argsort(keys, kind="stable")[:size])
        kept = (pa.concat_tables([kept, table]) if len(kept) else table).take(lowest)
        keys = keys[lowest]
    return kept


def _draw_by_position(tables: Iterable[pa.Table], spec: Background, empty: pa.Table) -> pa.Table:
    """Return all rows, or a sample that depends on their order. Refuse as soon as there are too many to hold."""

    def size_checked_tables() -> Iterator[pa.Table]:
        rows = 0
        for table in tables:
            rows += len(table)
            _check_size(spec, min(rows, spec.rows or rows), table.column_names)
            yield table

    if spec.rows:
        return random_sample(size_checked_tables(), empty, spec.rows, spec.seed)
    return pa.concat_tables([table for table in size_checked_tables() if len(table)] or [empty])


def _draw_by_content(
    passing: Callable[[], Iterator[pa.Table]], spec: Background, empty: pa.Table, features: Sequence[str]
) -> pa.Table:
    """Draw a uniform sample that does not depend on the rows' order, so that a compaction does not change it.

    The sample is the rows at random ranks in the order of their hashes. A first pass counts the rows in each bucket of
    hashes, which shows the bucket of each rank. A second pass keeps the distinct rows of just those buckets.
    """
    shift = np.uint64(64 - BUCKET_BITS)
    counts = np.zeros(2**BUCKET_BITS, np.int64)
    for table in passing():
        np.add.at(counts, hash_rows(table.select(features)) >> shift, 1)
    ends = np.cumsum(counts)
    size = min(spec.rows or 0, int(ends[-1]))
    _check_size(spec, size, empty.column_names)
    ranks = np.sort(np.random.default_rng(spec.seed).choice(ends[-1], size, replace=False))
    buckets = np.searchsorted(ends, ranks, side="right")
    drawn = np.zeros(len(counts), np.bool_)
    drawn[buckets] = True
    tables = [empty]
    hashes = [np.zeros(0, np.uint64)]
    repeats = [np.zeros(0, np.int64)]
    for table in passing():
        distinct, first, times = np.unique(hash_rows(table.select(features)), return_index=True, return_counts=True)
        chosen = drawn[distinct >> shift]
        tables.append(table.take(first[chosen]))
        hashes.append(distinct[chosen])
        repeats.append(times[chosen])
    order = np.argsort(np.concatenate(hashes), kind="stable")
    # Turn each rank among all rows into a rank among the drawn buckets' rows, and that into the index of a kept row.
    rows_skipped = np.cumsum(counts * ~drawn)[buckets]
    indices = np.searchsorted(np.cumsum(np.concatenate(repeats)[order]), ranks - rows_skipped, side="right")
    return pa.concat_tables(tables).take(order[indices])


def _check_size(spec: Background, rows: int, features: Sequence[str]) -> None:
    if rows * len(features) > MAX_CELLS:
        raise JobRefused(
            f"{spec.address}: a background of {len(features)} features may have at most "
            f"{MAX_CELLS // len(features):,} rows. Ask for a sample with fill.background.rows."
        )
