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
    # The last footer whose schema was converted, that schema, and whether it has nested columns.
    _latest: tuple[pq.FileMetaData, pa.Schema, bool] | None = None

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

        Most files repeat the schema of the one before, and comparing schemas is quicker than converting them.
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
    int96_columns = {column.path for column in metadata.schema if column.physical_type == "INT96"}
    zoneless = _noted_as_zoneless(metadata) if int96_columns else set()

    def instant(name: str) -> pa.Field:
        return pa.field(name, pa.timestamp("us"), metadata={INSTANT: ZONELESS if name in zoneless else b""})

    return pa.schema([instant(field.name) if field.name in int96_columns else field for field in schema])


def _noted_as_zoneless(metadata: pq.FileMetaData) -> set[str]:
    """Return the timestamp columns that had no zone before Arrow wrote them as INT96, going by its stored schema."""
    stored_schema = (metadata.metadata or {}).get(b"ARROW:schema")
    fields = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored_schema))) if stored_schema else ()
    return {field.name for field in fields if pa.types.is_timestamp(field.type) and not field.type.tz}
