"""Reads plain Parquet files."""

import base64
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.common.columns import INSTANT, ZONELESS, with_pandas_types
from shapjobs.config.data import Data
from shapjobs.sources.base import Source
from shapjobs.sources.day_rule import Bounds
from shapjobs.sources.formats import parquet_rows
from shapjobs.sources.formats.footers import column_bounds, read_footer, row_groups
from shapjobs.sources.listing import refuse_part_of_table
from shapjobs.storage.locate import locate
from shapjobs.storage.location import Location


class ParquetSource(Source):
    name = "parquet"
    _latest: tuple[pq.FileMetaData, pa.Schema, bool] | None = None  # and whether it has nested columns

    @classmethod
    def recognises(cls, root: Location) -> bool:
        """Recognise any path, since Parquet files have any suffix, or none."""
        return True

    @classmethod
    def open(cls, spec: Data) -> Source:
        source = cls(locate(spec.path))
        source.may_be_a_file = source.root.info() is not None
        if not source.may_be_a_file:
            refuse_part_of_table(source.root)
        return source

    def describe(self, name: str) -> tuple[pa.Schema, Sequence[int]]:
        """Read a file's footer.

        Most files repeat the schema of the one before, which is quicker to see than to convert.
        """
        metadata = read_footer(self.file(name))
        latest = self._latest
        if latest is None or not _same_schema(latest[0], metadata, latest[2]):
            schema = _schema(metadata)
            if latest and latest[1].equals(schema, check_metadata=True):
                schema = latest[1]
            self._latest = latest = metadata, schema, any(kind.num_fields for kind in schema.types)
        return latest[1], row_groups(metadata)

    def decode(self, name: str, columns: Sequence[str], start: int, stop: int, step: int) -> Iterator[pa.Table]:
        with self.file(name).open() as content:
            yield from parquet_rows.decode(content, columns, start, stop, step)

    def is_all_null(self, name: str, column: str) -> bool:
        metadata = read_footer(self.file(name))
        bounds = column_bounds(metadata, column)
        return bounds is not None and bounds.nulls.tolist() == row_groups(metadata)

    def part_bounds(self, name: str, column: str) -> Bounds | None:
        return column_bounds(read_footer(self.file(name)), column)


def _same_schema(known: pq.FileMetaData, other: pq.FileMetaData, nested: bool) -> bool:
    """Compare two files' schemas. Arrow's `equals` ignores nested names, so those are compared as text."""
    if known.metadata != other.metadata or not known.schema.equals(other.schema):
        return False
    return not nested or str(known.schema).partition("\n")[2] == str(other.schema).partition("\n")[2]


def _schema(metadata: pq.FileMetaData) -> pa.Schema:
    """Return a file's schema. INT96 times are in microseconds, since nanoseconds overflow for 9999-12-31."""
    schema = metadata.schema.to_arrow_schema()
    schema = with_pandas_types(pa.schema([field.remove_metadata() for field in schema], metadata.metadata))
    if pa.timestamp("ns") not in schema.types:
        return schema
    legacy = {column.path for column in metadata.schema if column.physical_type == "INT96"}
    zoneless = _noted_as_zoneless(metadata) if legacy else set()

    def instant(name: str) -> pa.Field:
        return pa.field(name, pa.timestamp("us"), metadata={INSTANT: ZONELESS if name in zoneless else b""})

    return pa.schema([instant(field.name) if field.name in legacy else field for field in schema])


def _noted_as_zoneless(metadata: pq.FileMetaData) -> set[str]:
    """List the times that had no zone before Arrow wrote them as INT96, which it notes in the file."""
    noted = (metadata.metadata or {}).get(b"ARROW:schema")
    fields = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(noted))) if noted else ()
    return {field.name for field in fields if pa.types.is_timestamp(field.type) and not field.type.tz}
