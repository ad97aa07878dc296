"""Frozen backgrounds that hold a forgotten row. They have no keys, so a row is known there by its features."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import unwrapped
from shapjobs.common.packing import unpacked
from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.errors import ShapjobsError
from shapjobs.models.encoding.row_hashes import row_hashes
from shapjobs.pipeline.erasure.search import Found, Search
from shapjobs.sources.dataset import open_dataset
from shapjobs.sources.reader import scan
from shapjobs.sources.registry import open_source
from shapjobs.store.erasures import noted_backgrounds
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest, Recipe


def holding(job: Job, search: Search, days: Sequence[Found]) -> list[str]:
    """Their ids. The person's features come from the input, and from the job's background if that has their key."""
    hashes_by_columns: dict[tuple[str, ...], np.ndarray] = {}
    found = []
    for identity in {each.background_id for each in _all_recipes(search.store) if each.background_id}:
        with suppress(ShapjobsError):  # it has been deleted
            rows = unwrapped(unpacked(search.store.frozen(identity)))
            columns = tuple(sorted(rows.column_names))
            if columns not in hashes_by_columns:
                hashes_by_columns[columns] = _their_rows(job, search, days, columns)
            theirs = hashes_by_columns[columns]
            if len(theirs) and np.isin(theirs, row_hashes(rows.select(columns))).any():
                found.append(identity)
    return found


def _their_rows(job: Job, search: Search, days: Sequence[Found], columns: tuple[str, ...]) -> np.ndarray:
    """From the input, only those that nobody else has that day, since many people may share a few values."""
    found = [np.zeros(0, np.uint64)]
    for tables in (search.input_rows(day.manifest, more=columns) for day in days):
        theirs, others = _split(search, tables, columns)
        found.append(np.setdiff1d(theirs, others))
    with suppress(ShapjobsError):  # most have no keys
        if job.fill.background:
            dataset = open_dataset(open_source(job.fill.background))
            schema = dataset.schema(dict.fromkeys([*search.keys.columns, *columns], ""))
            found.append(np.setdiff1d(*_split(search, scan(dataset, schema), columns)))
    return np.concatenate(found)


def _split(search: Search, tables: Iterator[pa.Table], columns: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    theirs = [np.zeros(0, np.uint64)]
    others = [np.zeros(0, np.uint64)]
    for table in tables:
        rows = search.matches(table)[0]
        hashes = row_hashes(unwrapped(table.select(columns)))
        theirs.append(hashes[rows])
        others.append(np.delete(hashes, rows))
    return np.concatenate(theirs), np.concatenate(others)


def days_resting_on(store: Store, identity: str) -> list[Partition]:
    manifests = store.readable_manifests().values()
    return [each.partition for each in manifests if _rests(each) and identity in each.object_ids]


def _rests(manifest: Manifest) -> bool:
    return bool(manifest.counts.read) and not manifest.expired


def delete_unused(store: Store) -> None:
    """Those that hold a forgotten row, once no published value rests on them, with whatever was fitted to them."""
    noted = {identity for _, identity in noted_backgrounds(store) if store.frozen_file(identity).info()}
    unused = {identity for identity in noted if not days_resting_on(store, identity)}
    if unused:
        named = {identity for recipe in _all_recipes(store) for identity in recipe.object_ids}
        fitted = {name for name in store.frozen_file("").children() if name not in named and "." not in name}
        for identity in (*fitted, *unused):
            store.frozen_file(identity).remove()


def _all_recipes(store: Store) -> Iterator[Recipe]:
    for latest in store.readable_manifests().values():
        for manifest in (latest, *store.earlier_manifests(latest.partition, latest.generation - 1)):
            yield from manifest.recipes
