"""Take erased rows out of a day's `summary`, where one may be an input's extreme, or a whole segment."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import as_numbers, is_number
from shapjobs.common.hashing import hash_columns
from shapjobs.config.settings import Settings
from shapjobs.monitoring.summary.totals import Summary
from shapjobs.pipeline.erasure.search import Search, key_hashes
from shapjobs.store.published import read_part
from shapjobs.store.records import Manifest, Recipe
from shapjobs.tables.base import Provenance
from shapjobs.tables.columns import with_version
from shapjobs.tables.explanations import read_values, value_columns
from shapjobs.tables.scores import with_drift
from shapjobs.tables.summary import summary_pieces

_RANGE = ("input_min", "input_mean", "input_max")


def without_extremes(summary: pa.Table, most_rows: int) -> pa.Table:
    """For a summary that cannot be counted again. It loses its inputs' ranges, and any segment that may be theirs."""
    summary = summary.filter(pc.greater(summary["rows"], most_rows))
    for name in _RANGE:
        summary = summary.set_column(summary.column_names.index(name), name, pa.nulls(len(summary), pa.float64()))
    return summary


def without_few(table: pa.Table, most_rows: int) -> pa.Table:
    """For `scores` or `swaps` that cannot be counted again: without percentiles, and any line that may be theirs."""
    table = table.filter(pc.greater(table["rows"], most_rows))
    for place, field in enumerate(table.schema):
        if re.fullmatch(r"p\d\d", field.name):
            table = table.set_column(place, field, pa.nulls(len(table), field.type))
        elif field.name == "percentiles":
            table = table.set_column(place, field, pa.array([[]] * len(table), field.type))
    return table


def with_same_drift(scores: pa.Table, before: pa.Table) -> pa.Table:
    """An erasure changes no verdict."""
    cell = ("output", "segment_column", "segment")
    old = {tuple(map(line.get, cell)): line for line in before.select([*cell, "psi", "cause"]).to_pylist()}
    lines = [old.get(tuple(line.values()), {}) for line in scores.select(cell).to_pylist()]
    return with_drift(
        scores, np.array([line.get("psi") for line in lines], float), [line.get("cause") for line in lines]
    )


def recounted(search: Search, manifest: Manifest, recipe: Recipe, before: pa.Table) -> list[pa.Table] | None:
    """From the rows that remain, and their inputs. None if the input no longer has each of those just once."""
    job = Settings.from_stored(recipe.settings)
    players = list(recipe.players)
    keys = list(job.input.output_keys.values())
    remaining = np.concatenate([_NONE, *(hashes for hashes, _ in _explained(search, manifest, recipe, keys, []))])
    if not len(remaining):
        return [before[:0]]
    inputs, hashes, segments = _of_inputs(search, manifest, recipe, remaining)
    if inputs is None or not len(hashes) == len(remaining) == len(np.unique(hashes)):
        return None
    order = np.argsort(hashes)
    parts: list[Summary] = []
    for own, table in _explained(search, manifest, recipe, keys, value_columns(job.output.layout, players)):
        values = read_values(table, players)[0].reshape(len(own), len(recipe.outputs), len(players))
        places = order[np.searchsorted(hashes[order], own)]
        parts = [reduce(Summary.absorb, [*parts, Summary.of(values, np.zeros((len(own), 1)), _take(segments, places))])]
    (total,) = parts
    total = replace(total, inputs=inputs.inputs[[inputs.segments.index(each) for each in total.segments]])
    ids = {name: before[name][0].as_py() for name in ("fill_id", "model_id", "run_id")}
    provenance = Provenance(
        tuple(recipe.outputs), tuple(players), scale="", fill="", background_size=0, method="", **ids
    )
    player_of = np.repeat(np.arange(len(players)), [len(each) for each in recipe.players.values()])
    has_no_range = before["input_min"][: len(players)].is_null().to_numpy()
    return [
        with_version(piece, recipe.version)
        for piece in summary_pieces(total, provenance, player_of, has_no_range[player_of])
    ]


_NONE = np.zeros(0, np.uint64)


def _take(segments: pa.Table, places: np.ndarray) -> pa.Table:
    return segments.take(places) if segments.num_columns else segments


def _explained(
    search: Search, manifest: Manifest, recipe: Recipe, keys: list[str], more: list[str]
) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """One model's published rows, a file at a time, and the hash of each row's key."""
    columns = [*keys, "model_id", *more]
    for file in manifest.tables["explanations"]:
        table = read_part(search.store, manifest, "explanations", file, lambda parquet: parquet.read(columns))
        table = table.filter(pc.equal(table["model_id"], recipe.row_model_id))
        if len(table):
            yield key_hashes(table.select(keys))[:: len(recipe.outputs)], table


def _of_inputs(
    search: Search, manifest: Manifest, recipe: Recipe, wanted: np.ndarray
) -> tuple[Summary | None, np.ndarray, pa.Table]:
    """The sums of those rows' inputs, and each row's hash and segments."""
    job = Settings.from_stored(recipe.settings)
    features = [name for names in recipe.players.values() for name in names]
    total = None
    hashes = [_NONE]
    segments = []
    for table in search.input_rows(manifest, job.input, [*features, *job.monitor.segments]):
        own = key_hashes(table.select(list(job.input.output_keys)))
        chosen = np.isin(own, wanted)
        if chosen.any():
            table = table.filter(chosen)
            inputs = np.column_stack([_as_the_model_reads(table[name], job) for name in features])
            segments.append(table.select(job.monitor.segments))
            hashes.append(own[chosen])
            part = Summary.of(np.zeros((len(table), 1, 1)), inputs, segments[-1])
            total = part if total is None else total.absorb(part)
    return total, np.concatenate(hashes), pa.concat_tables(segments) if segments else pa.table({})


def _as_the_model_reads(column: pa.ChunkedArray, job: Settings) -> np.ndarray:
    """A category gets a number of its own, which tells whether it varies."""
    if not is_number(column.type):
        return np.where(column.is_null().to_numpy(), np.nan, hash_columns([column]) >> np.uint64(11))
    numbers = as_numbers(column, "", np.float32 if job.model.format == "xgboost" else np.float64).astype(np.float64)
    return np.where(numbers == job.model.missing, np.nan, numbers)
