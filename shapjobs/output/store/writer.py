"""Writes one Parquet file of an output table, and reports its rows, size and hash."""

import base64
import hashlib
import io
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.output.store.records import StoredFile
from shapjobs.storage.location import Location

_ATTRIBUTIONS = ("attributions.list.element.value", "shap_")
CHUNK_ROWS = 2048  # Arrow flattens a list column a chunk at a time, and a small chunk stays in the CPU's cache.


class PartWriter:
    """Writes one file. The first rows open it, so a shard that has none leaves no file."""

    def __init__(self, location: Location, stack: ExitStack) -> None:
        self._location = location
        self._stack = stack
        self._parquet: pq.ParquetWriter | None = None
        self._rows = 0

    def write(self, table: pa.Table) -> None:
        if self._parquet is None:
            self._sink = _HashingSink(self._stack.enter_context(self._location.writer()))
            self._parquet = self._stack.enter_context(_parquet_writer(self._sink, table.schema))
        self._parquet.write_table(pa.Table.from_batches(table.to_batches(CHUNK_ROWS), table.schema))
        self._rows += table.num_rows

    @property
    def stored(self) -> StoredFile | None:
        """Return what was written, or None if nothing was. It is complete only once the stack has closed."""
        if self._parquet is None:
            return None
        digest = self._sink.digest.hexdigest()
        return StoredFile(name=self._location.name, rows=self._rows, size=self._sink.size, sha256=digest)


def write_part(location: Location, pieces: Iterable[pa.Table]) -> StoredFile:
    with ExitStack() as stack:
        writer = PartWriter(location, stack)
        for table in pieces:
            writer.write(table)
    assert writer.stored
    return writer.stored


class _HashingSink(io.RawIOBase):
    """Hashes and counts the bytes on their way to a file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.digest = hashlib.sha256()
        self.size = 0

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self._file.write(content)
        self.digest.update(content)
        self.size += len(content)
        return len(content)


@contextmanager
def _parquet_writer(sink: _HashingSink, schema: pa.Schema) -> Iterator[pq.ParquetWriter]:
    options, plain_schema = _options(schema.serialize().to_pybytes())
    with pq.ParquetWriter(sink, schema, **options) as writer:
        writer.add_key_value_metadata({"ARROW:schema": plain_schema})
        yield writer


@lru_cache(maxsize=32)  # every day has the same few schemas
def _options(serialized_schema: bytes) -> tuple[dict[str, Any], bytes]:
    """Return how to write a table, and the schema to store in its file."""
    schema = pa.ipc.read_schema(pa.py_buffer(serialized_schema))
    leaves = dict(_leaves(schema))
    options = {
        # Attributions hardly compress. Snappy finds that out at once; zstd takes a third longer to save 8%.
        "compression": {path: "snappy" if path.startswith(_ATTRIBUTIONS) else "zstd" for path in leaves},
        # A dictionary of float attributions costs six times the CPU and makes the file larger.
        "use_dictionary": [path for path, kind in leaves.items() if _is_text(kind)],
        "write_statistics": [path for path in leaves if not path.startswith(("attributions.", "shap_", "std_error_"))],
        "write_page_checksum": True,
        "write_batch_size": 16_384,
        "store_schema": False,
    }
    # Repeated text comes as dictionary arrays for speed. Readers are told that it is plain text.
    plain = pa.schema([field.with_type(plain_type(field.type)) for field in schema])
    return options, base64.b64encode(plain.serialize())


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) or kind == pa.string()


def _leaves(fields: Any, prefix: str = "") -> Iterator[tuple[str, pa.DataType]]:
    """Yield the dotted Parquet path and the type of each leaf column."""
    for field in fields:
        if pa.types.is_list(field.type) and pa.types.is_struct(field.type.value_type):
            yield from _leaves(field.type.value_type, f"{prefix}{field.name}.list.element.")
        elif pa.types.is_struct(field.type):
            yield from _leaves(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field.type


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Return a type with each dictionary replaced by its value type, which is the type that readers see."""
    if pa.types.is_list(kind):
        return pa.list_(kind.value_field.with_type(plain_type(kind.value_type)))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(plain_type(field.type)) for field in kind])
    return kind.value_type if pa.types.is_dictionary(kind) else kind
