"""Plain Parquet files."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.common.columns import INSTANT, with_pandas_types
from shapjobs.errors import NotReady, gist
from shapjobs.filesystem.location import Location
from shapjobs.sources import parquet_rows
from shapjobs.sources.base import Source


class ParquetSource(Source):
    name = "parquet"
    _latest: tuple[object, pa.Schema] | None = None

    @classmethod
    def recognises(cls, root: Location) -> bool:
        """Its files have any suffix, or none."""
        return True

    def describe(self, file: Location) -> tuple[pa.Schema, Sequence[int]]:
        """Most files repeat the schema of the one before, which is quicker to see than to convert."""
        metadata, latest = _metadata(file), self._latest
        # Not `schema.equals`, which ignores the names of nested columns. The text's first line is a memory address.
        stored = str(metadata.schema).partition("\n")[2], metadata.metadata
        if latest is None or latest[0] != stored:
            schema = _schema(metadata)
            if latest and latest[1].equals(schema, check_metadata=True):
                schema = latest[1]
            self._latest = latest = stored, schema
        return latest[1], [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]

    def decode(self, file: Location, names: Sequence[str], start: int, stop: int, step: int) -> Iterator[pa.Table]:
        with file.open() as content:
            yield from parquet_rows.decode(content, names, start, stop, step)

    def is_all_null(self, file: Location, name: str) -> bool:
        metadata = _metadata(file)
        if name not in metadata.schema.names:
            return False
        index = metadata.schema.names.index(name)
        statistics = [metadata.row_group(i).column(index).statistics for i in range(metadata.num_row_groups)]
        return sum(s.null_count for s in statistics if s is not None and s.has_null_count) == metadata.num_rows


def _metadata(location: Location) -> pq.FileMetaData:
    try:
        tail = location.read_bytes(last=2**16)
        if tail[-4:] == b"PAR1" and (length := int.from_bytes(tail[-8:-4], "little") + 8) > len(tail):
            tail = location.read_bytes(last=length)
    except OSError as error:
        raise NotReady(f"{location}: cannot be read: {gist(error)}") from None
    try:
        return pq.read_metadata(pa.BufferReader(tail))
    except (OSError, pa.ArrowException) as error:
        raise NotReady(  # it may still be on its way
            f"{location}: this file is truncated or is not Parquet. Write it again, or move it out of "
            f"the data set. ({gist(error)})"
        ) from None


def _schema(metadata: pq.FileMetaData) -> pa.Schema:
    """INT96 times are read in microseconds, since nanoseconds overflow for dates such as 9999-12-31."""
    schema = metadata.schema.to_arrow_schema()
    schema = with_pandas_types(pa.schema([field.remove_metadata() for field in schema], metadata.metadata))
    if pa.timestamp("ns") not in schema.types:
        return schema
    legacy = {column.path for column in metadata.schema if column.physical_type == "INT96"}
    instant = {"type": pa.timestamp("us"), "metadata": {INSTANT: b""}}
    return pa.schema([pa.field(field.name, **instant) if field.name in legacy else field for field in schema])
