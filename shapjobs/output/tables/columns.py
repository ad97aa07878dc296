"""Provides cheap ways to build the columns of a table."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import INSTANT, decoded
from shapjobs.output.store.keys import encode_keys

IDS = ("fill_id", "model_id", "run_id")


def append_columns(identity: pa.Table, columns: Mapping[str, np.ndarray | pa.Array]) -> pa.Table:
    """Return the table `identity` with `columns` appended."""
    arrays = [pa.array(column) if isinstance(column, np.ndarray) else column for column in columns.values()]
    return pa.Table.from_arrays([*identity.columns, *arrays], [*identity.column_names, *columns])


def renamed(table: pa.Table, names: Mapping[str, str]) -> pa.Table:
    """Return some of the input's columns under their names in the output."""
    return pa.Table.from_arrays([_as_written(table, name) for name in names], list(names.values()))


def _as_written(table: pa.Table, name: str) -> pa.ChunkedArray:
    is_instant = INSTANT in (table.field(name).metadata or {}) and table[name].type == pa.timestamp("us")
    return table[name].cast(pa.timestamp("us", "UTC")) if is_instant else decoded(table[name])


def with_version(table: pa.Table, version: str | None) -> pa.Table:
    """Add the column `model_version`, which only a job with `model.version_column` has."""
    return table.append_column("model_version", pa.repeat(version, len(table))) if version else table


def with_nulls(table: pa.Table, names: Collection[str], where: np.ndarray | None = None) -> pa.Table:
    """Make the named columns null, in all lines or in those that the mask `where` marks."""
    for index, field in enumerate(table.schema):
        if field.name in names:
            nulls = pa.nulls(len(table), field.type)
            table = table.set_column(index, field, nulls if where is None else pc.if_else(where, nulls, table[index]))
    return table


def without_numbers(table: pa.Table, labels: Collection[str]) -> pa.Table:
    """Make all columns null apart from `labels`, the ids and the model version."""
    return with_nulls(table, set(table.column_names) - {*labels, *IDS, "model_version"})


def copy_matching(table: pa.Table, source: pa.Table, alike_in: Sequence[str], names: Sequence[str]) -> pa.Table:
    """Copy the columns `names` from the line of `source` that agrees in the columns `alike_in`, or else null them."""
    source_lines = pc.index_in(encode_keys(table.select(alike_in)), encode_keys(source.select(alike_in)))
    for name in names:
        table = table.set_column(table.column_names.index(name), name, source[name].take(source_lines))
    return table


@lru_cache(maxsize=16)
def cycle(names: tuple[str | None, ...], times: int) -> pa.DictionaryArray:
    """Return a dictionary column that repeats the whole sequence of names `times` times."""
    return dictionary_of(names, np.tile(np.arange(len(names)), times))


def dictionary_of(names: tuple[str | None, ...], codes: np.ndarray) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32), pa.array(names, pa.string()), safe=False)
