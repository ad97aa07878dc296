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
SHARED_SECONDS = 300
_EQUALITY_DELETES = 2  # a file's `content`. Version 1 gives a plain number for it
_PASSING = ("ServerError", "ServiceUnavailableError", "TooManyRequestsError")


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
        _check(spec, table, tasks)
        prefix = table.location().rstrip("/") + "/"
        current = table.current_snapshot()
        files = {
            "name": pa.array([task.file.file_path.removeprefix(prefix) for task in tasks], pa.string()),
            "size": pa.array([task.file.file_size_in_bytes for task in tasks], pa.int64()),
            "modified": -np.arange(len(tasks), dtype=float),  # the newest come first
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

    def notes(self, names: Sequence[str]) -> dict[str, Any]:
        return super().notes(names) | {"table": self._spec.model_dump()}

    @classmethod
    def root_at(cls, address: str) -> Location:
        return _root(address)

    @classmethod
    def from_notes(cls, root: Location, notes: Mapping[str, Any]) -> Self:
        source = super().from_notes(root, notes)
        source._spec = IcebergTable(**notes["table"])
        return source

    @cached_property
    def _table(self) -> Any:
        return _shared(self._spec, int(time.time() // SHARED_SECONDS))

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
        found = [file_bounds(file, field, specs[file.spec_id]) for file in self._data_files]
        lows, highs, nulls = zip(*found, strict=True)
        return Bounds(pa.array(lows, kind), pa.array(highs, kind), np.array(nulls, np.int64))

    def _read_deleted(self, name: str, deletes: Mapping[str, Any]) -> np.ndarray:
        positions = [np.zeros(0, np.int64)]
        for path, kind in deletes["files"]:
            read = _deletion_vector if kind == "PUFFIN" else _position_deletes
            positions.append(read(self.file(path), deletes["of"]))
        return np.unique(np.concatenate(positions))


@dataclass(frozen=True)
class _CatalogFile(Readable):
    io: Any

    def info(self) -> FileInfo | None:
        with suppress(FileNotFoundError), _as_storage_fault(self.url):
            return FileInfo(len(self.io.new_input(self.url)), "", 0)
        return None

    def open(self) -> Any:
        with _as_storage_fault(self.url):
            return _Stream(self.url, self.io.new_input(self.url).open())


class _Stream(io.RawIOBase):
    """Represents a file whose faults are those of the storage.

    Arrow's clients raise the same for a busy server as for damage.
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
    """Return a table's root, which is never opened. The catalog's client knows more kinds of storage than ours."""
    from shapjobs.storage.remote import RemoteLocation  # fsspec is slow to import

    is_local = address.startswith("file:") or not has_scheme(address)
    return locate(address) if is_local else RemoteLocation(address.rstrip("/"))


@lru_cache(maxsize=4)
def _shared(spec: IcebergTable, period: int) -> Any:
    """Load a table once for a worker's shards in this period, which is shorter than its credentials last."""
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
        said = without_credentials(gist(error))
        where = f"{spec.catalog}.{spec.table}"
        if "equality deletes" in said:
            raise JobRefused(
                f"{where}: this Iceberg table has equality deletes, which shapjobs cannot honour. Rewrite its data "
                "files, as Spark's rewrite_data_files does."
            ) from None
        is_busy = re.search(r"(?i)slow_?down|throttl|service_?unavailable|too many requests|network_connection", said)
        passing = is_outage(error) or type(error).__name__ in _PASSING or is_busy
        raise (NotReady if passing else JobRefused)(f"{where}: Iceberg: {type(error).__name__}: {said}") from None


def _check(spec: Data, table: Any, tasks: Sequence[Any]) -> None:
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
    files = sorted((file.file_path, file.file_format.name) for file in task.delete_files)
    return json.dumps({"of": task.file.file_path, "files": files}) if files else None


def _constants(table: Any, schema: pa.Schema, files: Sequence[Any]) -> pa.Table:
    """Return each file's value for the columns that it may lack: its partition's, or the initial default."""
    places = {
        number: {part.source_id: i for i, part in enumerate(spec.fields) if str(part.transform) == "identity"}
        for number, spec in table.specs().items()
    }
    columns = {}
    for field in table.schema().fields:
        if field.initial_default is not None or any(field.field_id in field_ids for field_ids in places.values()):
            found = ((file, places[file.spec_id].get(field.field_id)) for file in files)
            values = [field.initial_default if place is None else file.partition[place] for file, place in found]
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
    # pyiceberg offers a vector to every file of its partition, where the manifest has no bounds of its path.
    of_file = [vector.to_vector().to_numpy() for vector in vectors if vector.referenced_data_file == data_file]
    return np.concatenate([np.zeros(0, np.int64), *of_file])
