"""Finds the lines of a Parquet file that have certain keys, and reads as little else as it can."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shapjobs.errors import JobRefused, listed
from shapjobs.output.store.keys import as_text, parsed_key

Wanted = Mapping[str, Sequence[Any]]
"""Maps columns to the values to look for. Any but an Arrow scalar, bytes or None is parsed from its text."""


def matching_rows(file: pq.ParquetFile, wanted: Wanted, columns: Sequence[str] | None) -> pa.Table:
    schema = file.schema_arrow
    if not wanted:
        return file.read(columns)
    if absent := [name for name in wanted if name not in schema.names]:
        raise JobRefused(f"there is no column {absent[0]!r} to find keys in, only {listed(schema.names)}.")
    texts = {name: spelled_values(tuple(values), name, schema.field(name).type) for name, values in wanted.items()}
    matches = []
    for group in _groups_that_may_hold(file, texts):
        keys = file.read_row_group(group, list(wanted), use_threads=False)
        chosen = np.all([pc.is_in(as_text(keys[name]), spelt).to_numpy() for name, spelt in texts.items()], axis=0)
        if chosen.any():
            matches.append(file.read_row_group(group, columns).filter(chosen))
    return pa.concat_tables(matches) if matches else file.read_row_groups([], columns)


@lru_cache(maxsize=8)  # Every day is searched for the same values.
def spelled_values(values: tuple[Any, ...], name: str, kind: pa.DataType) -> pa.Array:
    """Spell these values of a column as `as_text` spells the column."""
    spelled = []
    for value in values:
        is_exact = isinstance(value, pa.Scalar | bytes | None)
        spelled.append(as_text(pa.repeat(value if is_exact else parsed_key(str(value), name, kind), 1)))
    return pa.chunked_array(spelled, pa.binary()).combine_chunks()


def _groups_that_may_hold(file: pq.ParquetFile, texts: Mapping[str, pa.Array]) -> list[int]:
    """List the row groups that may have the keys, by the statistics of the first column if it is integer or text."""
    first, groups = file.schema_arrow.field(0), list(range(file.num_row_groups))
    if first.name not in texts or texts[first.name].null_count:
        return groups
    if not (pa.types.is_integer(first.type) or first.type == pa.string()):
        return groups
    try:
        values = sorted(texts[first.name].cast(pa.string()).cast(first.type).to_pylist())
    except pa.ArrowInvalid:  # the comparison of texts will find none
        return groups

    def may_hold(group: int) -> bool:
        statistics = file.metadata.row_group(group).column(0).statistics
        if statistics is None or not statistics.has_min_max:
            return True
        index = bisect_left(values, statistics.min)
        return index < len(values) and values[index] <= statistics.max

    return list(filter(may_hold, groups))
