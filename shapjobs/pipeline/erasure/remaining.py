"""What a day's sums are counted from after an erasure: its remaining rows, and any inputs that are still there."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import as_numbers, is_number
from shapjobs.common.hashing import hash_columns
from shapjobs.config.settings import Settings
from shapjobs.monitoring.summary.totals import Summary
from shapjobs.pipeline.erasure.search import Search
from shapjobs.store.keys import key_hashes
from shapjobs.tables.base import Remaining
from shapjobs.tables.day import Day
from shapjobs.tables.rows import MEMBERSHIP, Rows

_NO_HASHES = np.zeros(0, np.uint64)


class _Inputs(NamedTuple):
    sums: Summary
    hashes: np.ndarray  # of each row's key, in order
    segments: pa.Table  # of each of those rows


def remaining_rows(search: Search, day: Day, model: int, with_inputs: bool) -> Remaining:
    """`day` is an edition from which the erased rows are gone already."""
    recipe = day.manifest.recipes[model]
    if not day.knows_rows_of(model):
        return Remaining(recipe, lambda _: iter(()), (), None)
    job = Settings.from_stored(recipe.settings)
    inputs = _of_inputs(search, day, model) if with_inputs else None
    is_stored = [name for name in job.monitor.segments if day.is_whole(MEMBERSHIP) or name in job.input.output_columns]
    # A day from before format 5 has no segments but its kept columns, so the others come from its input.
    lacking = [name for name in job.monitor.segments if inputs and name not in is_stored]

    def rows(columns: Sequence[str]) -> Iterator[Rows]:
        for own in _rows_of(day, model, columns):
            if inputs and lacking:
                places = np.searchsorted(inputs.hashes, key_hashes(own.columns(day.keys)))
                own = replace(own, segments=inputs.segments.take(places))
            yield own

    return Remaining(recipe, rows, {None, *is_stored, *lacking}, inputs.sums if inputs else None)


def _rows_of(day: Day, model: int, columns: Sequence[str]) -> Iterator[Rows]:
    return (rows for rows in day.rows([*day.keys, *columns]) if rows.model == model)


def _of_inputs(search: Search, day: Day, model: int) -> _Inputs | None:
    """Return None unless the input has each of the model's remaining rows just once."""
    recipe = day.manifest.recipes[model]
    job = Settings.from_stored(recipe.settings)
    wanted = np.concatenate([_NO_HASHES, *(key_hashes(rows.columns(day.keys)) for rows in _rows_of(day, model, []))])
    features = [name for names in recipe.players.values() for name in names]
    total, hashes, segments = None, [_NO_HASHES], []
    for table in search.input_rows(day.manifest, job.input, [*features, *job.monitor.segments]):
        own = key_hashes(table.select(list(job.input.output_keys)))
        chosen = np.isin(own, wanted)
        if chosen.any():
            table = table.filter(chosen)
            inputs = np.column_stack([_as_the_model_reads(table[name], job) for name in features])
            segments.append(table.select(job.monitor.segments))
            hashes.append(own[chosen])
            part = Summary.of(np.zeros((len(table), 1, 1)), inputs, segments[-1])
            total = part if total is None else total.absorb(part)
    found, order = np.unique(np.concatenate(hashes), return_index=True)
    if total is None or not len(found) == len(wanted) == sum(map(len, hashes)):
        return None
    return _Inputs(total, found, pa.concat_tables(segments).take(order) if job.monitor.segments else pa.table({}))


def _as_the_model_reads(column: pa.ChunkedArray, job: Settings) -> np.ndarray:
    """A category gets a number of its own, which tells whether it varies."""
    if not is_number(column.type):
        return np.where(column.is_null().to_numpy(), np.nan, hash_columns([column]) >> np.uint64(11))
    numbers = as_numbers(column, "", np.float32 if job.model.format == "xgboost" else np.float64).astype(np.float64)
    return np.where(numbers == job.model.missing, np.nan, numbers)
