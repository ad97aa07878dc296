"""Writes the table `inputs`: the values that each row was explained from. Its columns are the same for any model."""

import json
from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import as_numbers, decoded, is_number, too_large
from shapjobs.config.settings import Settings
from shapjobs.output.tables.base import Batch, RowTable
from shapjobs.output.tables.columns import append_columns, cycle
from shapjobs.output.tables.rows import INPUTS

_INPUT = pa.struct(
    [
        pa.field("feature", pa.dictionary(pa.int32(), pa.string()), False),
        ("number", pa.float64()),
        ("text", pa.string()),
    ]
)


class InputsTable(RowTable):
    name = INPUTS

    @classmethod
    def for_job(cls, job: Settings, players: Sequence[str], outputs: Sequence[str]) -> Self | None:
        return cls() if job.input.keep_features else None

    def rows(self, batch: Batch) -> pa.Table:
        assert batch.features is not None
        count, names = len(batch.keys), tuple(batch.features.column_names)
        columns = [decoded(column).combine_chunks() for column in batch.features.columns]
        row_by_row = (np.arange(len(names)) * count + np.arange(count)[:, None]).ravel()
        numbers = pa.chunked_array(map(_numbers, columns), pa.float64()).combine_chunks().take(row_by_row)
        texts = pa.chunked_array(map(_texts, columns), pa.string()).combine_chunks().take(row_by_row)
        items = pa.StructArray.from_arrays([cycle(names, count), numbers, texts], fields=list(_INPUT))
        offsets = np.arange(count + 1, dtype=np.int32) * len(names)
        lists = pa.ListArray.from_arrays(offsets, items, pa.list_(pa.field("element", _INPUT, False)))
        return append_columns(batch.keys, {INPUTS: lists})


def _numbers(column: pa.Array) -> pa.Array:
    """Return a numeric column as float64, and any other as nulls."""
    if not is_number(column.type):
        return pa.nulls(len(column), pa.float64())
    return pa.array(as_numbers(column, ""), mask=column.is_null().to_numpy(zero_copy_only=False))


def _texts(column: pa.Array) -> pa.Array:
    """Return the values as text. Numbers are null, apart from whole numbers that a float would round."""
    if is_number(column.type):
        rounded = too_large(column)
        return (
            pc.if_else(rounded, column.cast(pa.string()), None) if rounded.any() else pa.nulls(len(column), pa.string())
        )
    try:
        return column.cast(pa.string())
    except pa.ArrowException:  # lists, and bytes that are not text
        return pa.array(
            [None if value is None else json.dumps(value, default=str) for value in column.to_pylist()], pa.string()
        )
