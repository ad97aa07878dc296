"""Finds frozen backgrounds that hold a forgotten row.

A row is recognised by the keys that were frozen with the background. Where the background's source had no keys, or it
was frozen before format 5, the row is recognised by its feature values.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import unpacked, with_computable_types
from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.errors import ShapjobsError
from shapjobs.models.encoding.row_hashes import row_hashes
from shapjobs.output.store.erasures import noted_backgrounds
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Manifest, Recipe
from shapjobs.pipeline.erasure.search import Search
from shapjobs.sources.dataset import open_dataset
from shapjobs.sources.reader import scan
from shapjobs.sources.registry import open_source


def with_forgotten_rows(job: Job, search: Search, days: Sequence[Manifest]) -> list[str]:
    """Return the ids of the backgrounds that hold a forgotten row.

    The input of `days` is searched for the feature values of the forgotten rows.
    """
    forgotten_hashes = cache(partial(_forgotten_feature_hashes, job, search, days))
    held = set()
    pairs = {(recipe.background_id, recipe.background_keys_id) for recipe in _all_recipes(search.store)}
    for background_id, keys_id in pairs:
        with suppress(ShapjobsError):  # it has been deleted
            keys = unpacked(search.store.frozen(keys_id)) if keys_id else pa.table({})
            if background_id and set(search.keys.columns) <= set(keys.column_names) and len(search.matches(keys)[0]):
                held.add(background_id)
            elif background_id:
                rows = with_computable_types(unpacked(search.store.frozen(background_id)))
                forgotten = forgotten_hashes(columns := tuple(sorted(rows.column_names)))
                if len(forgotten) and np.isin(forgotten, row_hashes(rows.select(columns))).any():
                    held.add(background_id)
    return list(held)


def _forgotten_feature_hashes(
    job: Job, search: Search, days: Sequence[Manifest], columns: tuple[str, ...]
) -> np.ndarray:
    """Hash the forgotten rows' feature values. Values that another row shares are left out, as they identify nobody."""
    hashes = [np.zeros(0, np.uint64)]
    for tables in (search.input_rows(day, more=columns) for day in days):
        forgotten, others = _split_hashes(search, tables, columns)
        hashes.append(np.setdiff1d(forgotten, others))
    for background in job.backgrounds:
        with suppress(ShapjobsError):  # most backgrounds lack the key columns
            dataset = open_dataset(open_source(background))
            schema = dataset.schema(dict.fromkeys([*search.keys.columns, *columns], ""))
            hashes.append(np.setdiff1d(*_split_hashes(search, scan(dataset, schema), columns)))
    return np.concatenate(hashes)


def _split_hashes(
    search: Search, tables: Iterator[pa.Table], columns: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the hashes of the features of the forgotten rows, and those of all other rows."""
    forgotten = [np.zeros(0, np.uint64)]
    others = [np.zeros(0, np.uint64)]
    for table in tables:
        rows = search.matches(table)[0]
        hashes = row_hashes(with_computable_types(table.select(columns)))
        forgotten.append(hashes[rows])
        others.append(np.delete(hashes, rows))
    return np.concatenate(forgotten), np.concatenate(others)


def days_resting_on(store: Store, identity: str) -> list[Partition]:
    """List the days whose published values were computed with the frozen object of this id."""
    days = store.index.refresh().values()
    return [day.partition for day in days if day.counts.read and not day.expired and identity in day.object_ids]


def delete_unused(store: Store) -> None:
    """Delete each background that holds a forgotten row, once no published day depends on it.

    Frozen objects that no recipe names are deleted with it, since they may have been fitted to that background.
    """
    noted = {identity for _, identity in noted_backgrounds(store) if store.frozen_file(identity).info()}
    unused = {identity for identity in noted if not days_resting_on(store, identity)}
    if unused:
        recipes = list(_all_recipes(store))
        named = {identity for recipe in recipes for identity in recipe.object_ids}
        named |= {str(recipe.background_keys_id) for recipe in recipes if recipe.background_id not in unused}
        fitted = {name for name in store.frozen_file("").children() if name not in named and "." not in name}
        for identity in (*fitted, *unused):
            store.frozen_file(identity).remove()


def _all_recipes(store: Store) -> Iterator[Recipe]:
    for latest in store.index.refresh().values():
        for manifest in (latest, *store.earlier_manifests(latest.partition, latest.generation - 1)):
            yield from manifest.recipes
