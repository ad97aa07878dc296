"""Reads what is needed to recount a day's sums after an erasure: its remaining rows, and their inputs if available."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import as_numbers, is_number
from shapjobs.common.hashing import hash_columns
from shapjobs.config.settings import Settings
from shapjobs.monitoring.summary.totals import Summary
from shapjobs.output.store.keys import key_hashes
from shapjobs.output.store.records import FEW_VERSIONS
from shapjobs.output.tables.base import Remaining
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.rows import MEMBERSHIP, PublishedRows
from shapjobs.pipeline.erasure.search import Search

_NO_HASHES = np.zeros(0, np.uint64)


class _Inputs(NamedTuple):
    """Holds what the input says of one model's remaining rows."""

    sums: Summary
    hashes: np.ndarray  # the hash of each row's key, sorted
    segments: pa.Table  # the segment columns, in the order of `hashes`


class RemainingReader:
    """Reads one model's remaining rows of an edition, and the input rows that may belong to them.

    With few `models`, the day is read once for each model. With many, it is read once and their rows are kept in
    memory.
    """

    def __init__(self, search: Search, day: Day, models: Collection[int]) -> None:
        self.day = day
        self._search = search
        self._models = models
        self._rows: dict[tuple[str, ...], dict[int, list[PublishedRows]]] = {}  # by the columns that were asked for

    def rows(self, model: int, columns: Sequence[str]) -> Iterable[PublishedRows]:
        wanted = (*self.day.keys, *columns)
        if len(self._models) <= FEW_VERSIONS:
            return (rows for rows in self.day.rows(wanted) if rows.model == model)
        if wanted not in self._rows:
            self._rows[wanted] = {}
            for rows in (rows for rows in self.day.rows(wanted) if rows.model in self._models):
                self._rows[wanted].setdefault(rows.model, []).append(rows)
        return self._rows[wanted].get(model, [])

    def key_hashes(self, model: int) -> np.ndarray:
        return np.concatenate([_NO_HASHES, *(key_hashes(rows.columns(self.day.keys)) for rows in self.rows(model, []))])

    def input_rows(self, model: int, wanted: np.ndarray) -> Iterable[pa.Table]:
        """Return tables that include the input rows whose key hashes are in `wanted`. They may have other rows too."""
        if len(self._models) <= FEW_VERSIONS:
            return self._scan([model])
        tables, hashes, order = self._held_input
        starts, stops = np.searchsorted(hashes, wanted), np.searchsorted(hashes, wanted, "right")
        positions = np.r_[starts[stops > starts], starts[stops > starts + 1] + 1]  # a second row reveals a repeated key
        return [table.take(order[positions]) for table in tables]

    def _scan(self, models: Collection[int]) -> Iterator[pa.Table]:
        recipes, job = self.day.manifest.recipes, self.day.settings
        features = (name for model in models for names in recipes[model].players.values() for name in names)
        return self._search.input_rows(self.day.manifest, job.input, [*features, *job.monitor.segments])

    @cached_property
    def _held_input(self) -> tuple[list[pa.Table], np.ndarray, np.ndarray]:
        """Read the input rows of all the models.

        Return a list of at most one table, the sorted hashes of its keys, and the row index of each hash.
        """
        wanted, keys = (
            np.concatenate(list(map(self.key_hashes, self._models))),
            list(self.day.settings.input.output_keys),
        )
        pieces = [table.filter(np.isin(key_hashes(table.select(keys)), wanted)) for table in self._scan(self._models)]
        tables = [pa.concat_tables(pieces).combine_chunks()] if pieces else []
        hashes = key_hashes(tables[0].select(keys)) if tables else _NO_HASHES
        order = np.argsort(hashes)
        return tables, hashes[order], order


def remaining_rows(reader: RemainingReader, model: int, with_inputs: bool) -> Remaining:
    """Gather what is needed to recount one model's sums, in an edition that has already lost the erased rows."""
    day = reader.day
    recipe = day.manifest.recipes[model]
    if not day.knows_rows_of(model):
        return Remaining(recipe, lambda _: iter(()), (), None)
    job = Settings.from_stored(recipe.settings)
    inputs = _summarise_inputs(reader, model) if with_inputs else None
    stored_segments = [
        name for name in job.monitor.segments if day.is_whole(MEMBERSHIP) or name in job.input.output_columns
    ]
    # A day from before format 5 has no segments but its kept columns, so the others come from its input.
    input_segments = [name for name in job.monitor.segments if inputs and name not in stored_segments]

    def rows(columns: Sequence[str]) -> Iterator[PublishedRows]:
        for published in reader.rows(model, columns):
            if inputs and input_segments:
                positions = np.searchsorted(inputs.hashes, key_hashes(published.columns(day.keys)))
                published = replace(published, segments=inputs.segments.take(positions))
            yield published

    return Remaining(recipe, rows, {None, *stored_segments, *input_segments}, inputs.sums if inputs else None)


def _summarise_inputs(reader: RemainingReader, model: int) -> _Inputs | None:
    """Summarise the inputs of a model's remaining rows. Return None unless the input has each row exactly once."""
    recipe = reader.day.manifest.recipes[model]
    job = Settings.from_stored(recipe.settings)
    wanted = reader.key_hashes(model)
    features = [name for names in recipe.players.values() for name in names]
    total, hashes, segments = None, [_NO_HASHES], []
    for table in reader.input_rows(model, wanted):
        table_hashes = key_hashes(table.select(list(job.input.output_keys)))
        chosen = np.isin(table_hashes, wanted)
        if chosen.any():
            table = table.filter(chosen)
            inputs = np.column_stack([_as_the_model_reads(table[name], job) for name in features])
            segments.append(table.select(job.monitor.segments))
            hashes.append(table_hashes[chosen])
            part = Summary.of(np.zeros((len(table), 1, 1)), inputs, segments[-1])
            total = part if total is None else total.absorb(part)
    distinct_hashes, order = np.unique(np.concatenate(hashes), return_index=True)
    if total is None or not len(distinct_hashes) == len(wanted) == sum(map(len, hashes)):
        return None
    return _Inputs(
        total, distinct_hashes, pa.concat_tables(segments).take(order) if job.monitor.segments else pa.table({})
    )


def _as_the_model_reads(column: pa.ChunkedArray, job: Settings) -> np.ndarray:
    """Return a column as floats. A category becomes a 53-bit hash, which is enough to tell whether it varies."""
    if not is_number(column.type):
        return np.where(column.is_null().to_numpy(), np.nan, hash_columns([column]) >> np.uint64(11))
    numbers = as_numbers(column, "", np.float32 if job.model.format == "xgboost" else np.float64).astype(np.float64)
    return np.where(numbers == job.model.missing, np.nan, numbers)
