"""Reads an Iceberg table. pyiceberg asks the catalog and plans the files, which are read like any other Parquet."""

import errno
import io
import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.config.data import Data, IcebergTable
from shapjobs.config.section import has_scheme
from shapjobs.errors import JobRefused, NotReady, gist, is_outage, needs_extra, without_credentials
from shapjobs.sources.day_rule import Bounds
from shapjobs.sources.formats.iceberg_bounds import file_bounds
from shapjobs.sources.formats.table import Snapshot, TableSource, plain_schema
from shapjobs.storage.locate import locate
from shapjobs.storage.location import FileInfo, Location, Readable

FORMAT_VERSION = 3
SHARED_SECONDS = 300  # how long a worker reuses a loaded table, which is less than its credentials last
_EQUALITY_DELETES = 2  # a value of a file's `content`, which is a plain number in format version 1
_TRANSIENT_ERRORS = ("ServerError", "ServiceUnavailableError", "TooManyRequestsError")


class IcebergSource(TableSource):
    name = "iceberg"
    _spec: IcebergTable
    _data_files: list[Any]  # only on the driver

    def __str__(self) -> str:
        return f"{self._spec.catalog}.{self._spec.table}"

    @classmethod
    def recognises(cls, root: Location) -> bool:
        """Recognise no path, since only a table's catalog knows which snapshot is current."""
        return False

    @classmethod
    def open(cls, spec: Data) -> "IcebergSource":
        assert spec.iceberg is not None
        table = _load(spec.iceberg)
        with _catalog_faults(spec.iceberg):
            tasks = list(table.scan().plan_files())
            schema = plain_schema(table.schema().as_arrow())
        _refuse_unsupported(spec, table, tasks)
        prefix = table.location().rstrip("/") + "/"
        current = table.current_snapshot()
        files = {
            "name": pa.array([task.file.file_path.removeprefix(prefix) for task in tasks], pa.string()),
            "size": pa.array([task.file.file_size_in_bytes for task in tasks], pa.int64()),
            "modified": -np.arange(len(tasks), dtype=float),  # only an order: pyiceberg lists the newest first
            "deletes": pa.array([_deletes(task) for task in tasks], pa.string()),
        }
        names = {mapped.field_id: mapped.names for mapped in (table.name_mapping() or ())}
        stored_as = {field.name: (field.field_id, names.get(field.field_id, [])) for field in table.schema().fields}
        constants = _constants(table, schema, [task.file for task in tasks])
        snapshot = Snapshot(str(current and current.snapshot_id), schema, stored_as, pa.table(files), constants)
        source = cls(_root(table.location()), snapshot)
        source._spec = spec.iceberg
        source._table = table
        source._data_files = [task.file for task in tasks]
        return source

    def worker_state(self, names: Sequence[str]) -> dict[str, Any]:
        return super().worker_state(names) | {"table": self._spec.model_dump()}

    @classmethod
    def root_at(cls, address: str) -> Location:
        return _root(address)

    @classmethod
    def from_worker_state(cls, root: Location, notes: Mapping[str, Any]) -> Self:
        source = super().from_worker_state(root, notes)
        source._spec = IcebergTable(**notes["table"])
        return source

    @cached_property
    def _table(self) -> Any:
        return _load_cached(self._spec, int(time.time() // SHARED_SECONDS))

    def file(self, name: str) -> Readable:
        """Return a file as the catalog's client reaches it, since the catalog may hand out the credentials."""
        url = name if has_scheme(name) or name.startswith("/") else (self.root / name).url
        return _CatalogFile(url, self._table.io) if has_scheme(url) and not url.startswith("file:") else locate(url)

    def _log_bounds(self, column: str) -> Bounds:
        """Return a column's bounds by each file's metrics or, where a writer has left those out, by its partition."""
        field = self._table.schema().find_field(column)
        kind = self._snapshot.schema.field(column).type
        if not field.field_type.is_primitive or pa.types.is_floating(kind):
            return Bounds.unknown(len(self._data_files))
        specs = self._table.specs()
        by_file = [file_bounds(file, field, specs[file.spec_id]) for file in self._data_files]
        lows, highs, nulls = zip(*by_file, strict=True)
        return Bounds(pa.array(lows, kind), pa.array(highs, kind), np.array(nulls, np.int64))

    def _read_deleted(self, name: str, deletes: Mapping[str, Any]) -> np.ndarray:
        positions = [np.zeros(0, np.int64)]
        for path, kind in deletes["files"]:
            read = _deletion_vector if kind == "PUFFIN" else _position_deletes
            positions.append(read(self.file(path), deletes["of"]))
        return np.unique(np.concatenate(positions))


@dataclass(frozen=True)
class _CatalogFile(Readable):
    """Reads a file through pyiceberg's FileIO, which has the catalog's credentials."""

    io: Any

    def info(self) -> FileInfo | None:
        with suppress(FileNotFoundError), _as_storage_fault(self.url):
            return FileInfo(len(self.io.new_input(self.url)), version="", modified=0)
        return None

    def open(self) -> Any:
        with _as_storage_fault(self.url):
            return _Stream(self.url, self.io.new_input(self.url).open())


class _Stream(io.RawIOBase):
    """Wraps a pyiceberg stream so that any failed read is a storage fault, which is worth a retry.

    Arrow's clients raise the same error for a busy server as for a damaged file.
    """

    def __init__(self, url: str, stream: Any) -> None:
        self._url = url
        self._stream = stream

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._stream.seek(offset, whence)
        return self._stream.tell()

    def read(self, size: int = -1) -> bytes:
        with _as_storage_fault(self._url):
            return self._stream.read() if size < 0 else self._stream.read(size)

    def close(self) -> None:
        self._stream.close()
        super().close()


@contextmanager
def _as_storage_fault(url: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except Exception as error:  # each store's client has exceptions of its own
        raise OSError(errno.EIO, f"{url}: {without_credentials(gist(error))}") from None


def _root(address: str) -> Location:
    """Return a table's root, without checking its scheme.

    It is never opened. Remote files are read through pyiceberg, which supports schemes that we do not.
    """
    from shapjobs.storage.remote import RemoteLocation  # fsspec is slow to import

    is_local = address.startswith("file:") or not has_scheme(address)
    return locate(address) if is_local else RemoteLocation(address.rstrip("/"))


@lru_cache(maxsize=4)
def _load_cached(spec: IcebergTable, period: int) -> Any:
    """Load a table once for all of a worker's shards. A new `period` misses the cache, and renews the credentials."""
    return _load(spec)


def _load(spec: IcebergTable) -> Any:
    with needs_extra("an Iceberg table", "iceberg"):
        from pyiceberg.catalog import load_catalog

    with _catalog_faults(spec):
        return load_catalog(spec.catalog).load_table(spec.table)


@contextmanager
def _catalog_faults(spec: IcebergTable) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each kind of catalog has exceptions of its own
        message = without_credentials(gist(error))
        where = f"{spec.catalog}.{spec.table}"
        if "equality deletes" in message:
            raise JobRefused(
                f"{where}: this Iceberg table has equality deletes, which shapjobs cannot honour. Rewrite its data "
                "files, as Spark's rewrite_data_files does."
            ) from None
        is_busy = re.search(
            r"(?i)slow_?down|throttl|service_?unavailable|too many requests|network_connection", message
        )
        is_transient = is_outage(error) or type(error).__name__ in _TRANSIENT_ERRORS or is_busy
        raise (NotReady if is_transient else JobRefused)(
            f"{where}: Iceberg: {type(error).__name__}: {message}"
        ) from None


def _refuse_unsupported(spec: Data, table: Any, tasks: Sequence[Any]) -> None:
    files = [file for task in tasks for file in (task.file, *task.delete_files)]
    features = {
        f"{file.file_format.name} files" for file in files if file.file_format.name not in ("PARQUET", "PUFFIN")
    }
    features |= {"encrypted files" for file in files if file.key_metadata}
    features |= {"equality deletes" for file in files if file.content == _EQUALITY_DELETES}
    if table.format_version > FORMAT_VERSION:
        features.add(f"format version {table.format_version}")
    if features:
        raise JobRefused(f"{spec.address}: this Iceberg table has {min(features)}, which shapjobs cannot honour.")


def _deletes(task: Any) -> str | None:
    """Return JSON that names a data file and its delete files, or None if it has none."""
    files = sorted((file.file_path, file.file_format.name) for file in task.delete_files)
    return json.dumps({"of": task.file.file_path, "files": files}) if files else None


def _constants(table: Any, schema: pa.Schema, files: Sequence[Any]) -> pa.Table:
    """Return each file's value for the columns that it may lack: its partition's, or the initial default."""
    # For each partition spec: the index in a file's partition tuple of each column that is partitioned by its value.
    identity_indices = {
        spec_id: {part.source_id: i for i, part in enumerate(spec.fields) if str(part.transform) == "identity"}
        for spec_id, spec in table.specs().items()
    }
    columns = {}
    for field in table.schema().fields:
        if field.initial_default is not None or any(
            field.field_id in field_ids for field_ids in identity_indices.values()
        ):
            indexed_files = ((file, identity_indices[file.spec_id].get(field.field_id)) for file in files)
            values = [
                field.initial_default if index is None else file.partition[index] for file, index in indexed_files
            ]
            columns[field.name] = pa.array(values, schema.field(field.name).type)
    return pa.table(columns)


def _position_deletes(file: Readable, data_file: str) -> np.ndarray:
    with file.open() as content:
        table = pq.read_table(content, columns=["pos"], filters=[("file_path", "=", data_file)], use_threads=False)
    return table["pos"].to_numpy()


def _deletion_vector(file: Readable, data_file: str) -> np.ndarray:
    with needs_extra("an Iceberg table", "iceberg"):
        from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
        from pyiceberg.table.puffin import PuffinFile

    vectors = deletion_vectors_from_puffin_file(PuffinFile(file.read_bytes()))
    # pyiceberg may attach the vector of another file in the partition, so only those that name this file count.
    of_file = [vector.to_vector().to_numpy() for vector in vectors if vector.referenced_data_file == data_file]
    return np.concatenate([np.zeros(0, np.int64), *of_file])
