"""Cheap ways to build the columns of a table."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import pyarrow as pa


def beside(identity: pa.Table, columns: Mapping[str, np.ndarray | pa.Array]) -> pa.Table:
    arrays = [pa.array(column) if isinstance(column, np.ndarray) else column for column in columns.values()]
    return pa.Table.from_arrays([*identity.columns, *arrays], [*identity.column_names, *columns])


def with_version(table: pa.Table, version: str | None) -> pa.Table:
    """Only a job with `model.version_column` has this column."""
    return table.append_column("model_version", pa.repeat(version, len(table))) if version else table


@lru_cache(maxsize=16)
def cycle(names: tuple[str | None, ...], times: int) -> pa.DictionaryArray:
    return coded(names, np.tile(np.arange(len(names)), times))


def coded(names: tuple[str | None, ...], codes: np.ndarray) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32), pa.array(names, pa.string()), safe=False)
