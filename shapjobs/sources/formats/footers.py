"""Reads what a Parquet file's footer says."""

import json
import re
import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.common.columns import value_type
from shapjobs.errors import JobRefused, NotReady, gist
from shapjobs.sources.day_rule import Bounds
from shapjobs.storage.location import Readable

TAIL_BYTES = 2**16
_TEXT_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")


def read_footer(file: Readable) -> pq.FileMetaData:
    try:
        tail = file.read_bytes(last=TAIL_BYTES)
        if tail[-4:] == b"PAR1" and (length := int.from_bytes(tail[-8:-4], "little") + 8) > len(tail):
            tail = file.read_bytes(last=length)
    except OSError as error:
        raise NotReady(f"{file}: cannot be read: {gist(error)}") from None
    # Unpickling the bare footer is twice as quick as this, but aborts the process if the footer is damaged.
    try:
        reader = pq.ParquetReader()
        reader.open(pa.BufferReader(tail))  # `pq.read_metadata` does half as much work again
        return reader.metadata
    except (OSError, pa.ArrowException) as error:
        refuse_csv(file.url)
        raise NotReady(  # it may still be on its way
            f"{file}: this file is truncated or is not Parquet. Write it again, or move it out of "
            f"the data set. ({gist(error)})"
        ) from None


def refuse_csv(path: str) -> None:
    """Refuse a path that names a CSV file, with a command that converts it. Any other path passes."""
    if not path.lower().endswith(_TEXT_SUFFIXES):
        return
    target = re.sub(r"(?i)\.[ct]sv(\.gz)?$", ".parquet", path)
    reading = f'pd.read_csv({json.dumps(path)}, sep=None, engine="python", encoding="utf-8-sig")'
    script = f"import pandas as pd; {reading}.to_parquet({json.dumps(target)})"
    raise JobRefused(
        f"{path}: this is a CSV file, which does not say its columns' types. Convert it, and name the result:\n"
        f"  python -c {shlex.quote(script)}"
    ) from None


def row_groups(metadata: pq.FileMetaData) -> list[int]:
    """Return the row count of each row group."""
    return [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]


def column_bounds(metadata: pq.FileMetaData, column: str) -> Bounds | None:
    """Return a column's bounds in each row group, or None if it is nested or absent."""
    paths = [metadata.schema.column(i).path for i in range(metadata.num_columns)]
    if column not in paths:
        return None
    by_row_group = [
        metadata.row_group(i).column(paths.index(column)).statistics for i in range(metadata.num_row_groups)
    ]
    nulls = np.array(
        [
            statistics.null_count if statistics is not None and statistics.has_null_count else -1
            for statistics in by_row_group
        ],
        np.int64,
    )
    try:
        kind = value_type(metadata.schema.to_arrow_schema().field(column).type)
        ends = [
            (statistics.min, statistics.max) if statistics is not None and statistics.has_min_max else (None, None)
            for statistics in by_row_group
        ]
        return Bounds(pa.array([low for low, _ in ends], kind), pa.array([high for _, high in ends], kind), nulls)
    except (KeyError, ValueError, OverflowError, pa.ArrowException):  # such as a time beyond the year 9999
        return Bounds.unknown(len(by_row_group))._replace(nulls=nulls)
