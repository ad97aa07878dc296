"""Holds what Delta and Iceberg share: a log names the Parquet files of a snapshot, and says how to read each."""

import base64
import json
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.common.columns import packed, unpacked
from shapjobs.common.fingerprint import fingerprint
from shapjobs.config.section import has_scheme
from shapjobs.errors import JobRefused, RunFailed, gist
from shapjobs.sources.base import Source
from shapjobs.sources.day_rule import Bounds
from shapjobs.sources.formats import parquet_rows
from shapjobs.sources.formats.footers import column_bounds, read_footer, row_groups
from shapjobs.sources.listing import Files
from shapjobs.storage.locate import locate
from shapjobs.storage.location import FileInfo, Location, Readable

FIELD_ID = b"PARQUET:field_id"


@dataclass(frozen=True)
class Snapshot:
    """Holds what a table's log says of one version."""

    id: str
    schema: pa.Schema
    stored_as: Mapping[str, tuple[int | None, Sequence[str]]]  # each column's Parquet field id, and names in the files
    files: pa.Table  # name, size, modified, and deletes: the format's own JSON, or null
    # For each file, the value of each column that a file may lack: its partition's, or a default. Others are null.
    constants: pa.Table


class TableSource(Source):
    """Reads a table that has a log. Workers get their files' part of the snapshot, and never read the log."""

    def __init__(self, root: Location, snapshot: Snapshot) -> None:
        super().__init__(root)
        self._snapshot = snapshot
        self.snapshot = snapshot.id
        self._file_index = {name: i for i, name in enumerate(snapshot.files["name"].to_pylist())}
        self._deletes = snapshot.files["deletes"].to_pylist()

    @abstractmethod
    def _read_deleted(self, name: str, deletes: Any) -> np.ndarray: ...

    @abstractmethod
    def _log_bounds(self, column: str) -> Bounds:
        """Return a column's bounds in every file, as the log states them."""

    def file(self, name: str) -> Readable:
        return locate(name) if has_scheme(name) or name.startswith("/") else self.root / name

    def listing(self, wanted: Callable[[str], bool | None] | None = None) -> Files:
        return self._listing

    @cached_property
    def _listing(self) -> Files:
        """List the files.

        Their bytes never change, so a file's version is a hash of its deletes and the table's columns.
        """
        snapshot = self._snapshot
        columns = fingerprint(
            [(field.name, str(field.type), snapshot.stored_as[field.name]) for field in snapshot.schema]
        )
        return {
            file["name"]: FileInfo(file["size"], fingerprint(columns, file["deletes"])[:16], file["modified"])
            for file in snapshot.files.sort_by("name").to_pylist()
        }

    def folders(self, name: str) -> dict[str, str | None]:
        return {}

    def is_unchanged(self, now: FileInfo, size: int, version: str) -> bool:
        return now.size == size

    def has_deleted(self, name: str) -> bool:
        return self._deletes[self._file_index[name]] is not None

    def deleted(self, name: str) -> np.ndarray:
        if not self.has_deleted(name):
            return super().deleted(name)
        try:
            return self._read_deleted(name, json.loads(self._deletes[self._file_index[name]]))
        except (ValueError, KeyError, IndexError, pa.ArrowException) as error:
            raise RunFailed(f"{self.file(name)}: the list of its deleted rows is damaged: {gist(error)}") from None

    def describe(self, name: str) -> tuple[pa.Schema, Sequence[int]]:
        return self._snapshot.schema, row_groups(read_footer(self.file(name)))

    def decode(self, name: str, columns: Sequence[str], start: int, stop: int, step: int) -> Iterator[pa.Table]:
        fields = [self._snapshot.schema.field(column) for column in columns]
        with self.file(name).open() as content:
            stored = self._stored_names(name, pq.read_schema(content), columns)
            if stored:
                tables = parquet_rows.decode(content, list(stored.values()), start, stop, step)
            else:
                tables = (pa.table({"": pa.nulls(min(step, stop - first))}) for first in range(start, stop, step))
            for table in tables:
                arrays = [
                    _cast_to_field(table[stored[field.name]], field)
                    if field.name in stored
                    else self._constant(name, field, table)
                    for field in fields
                ]
                yield pa.Table.from_arrays(arrays, columns)

    def _constant(self, name: str, field: pa.Field, like: pa.Table) -> pa.Array:
        """Return a column that a file lacks, as long as `like`: its partition value, its default, or nulls."""
        if field.name not in self._snapshot.constants.column_names:
            return pa.nulls(len(like), field.type)
        return pa.repeat(self._snapshot.constants[field.name][self._file_index[name]], len(like))

    def _stored_names(self, name: str, schema: pa.Schema, columns: Sequence[str]) -> dict[str, str]:
        """Map those of the table's columns that a file has to their names in the file."""
        by_id = {int(field.metadata[FIELD_ID]): field.name for field in schema if FIELD_ID in (field.metadata or {})}
        by_name = {spelling.casefold(): spelling for spelling in schema.names} | {
            spelling: spelling for spelling in schema.names
        }
        stored_names = {}
        for column in columns:
            field_id, names = self._snapshot.stored_as[column]
            if field_id is not None and not by_id and not any(names for _, names in self._snapshot.stored_as.values()):
                raise JobRefused(f"{self.file(name)}: its columns have no ids, and the table has no name mapping.")
            named = (by_name.get(spelling) or by_name.get(spelling.casefold()) for spelling in names)
            stored_names[column] = (
                by_id.get(field_id) if by_id and field_id is not None else next(filter(None, named), None)
            )
        return {column: stored for column, stored in stored_names.items() if stored}

    def file_bounds(self, names: Sequence[str], column: str) -> Bounds:
        if column not in self._snapshot.schema.names or not names:
            return Bounds.unknown(len(names))
        (low, high, nulls) = self._log_bounds(column)
        chosen = np.array([self._file_index[name] for name in names])
        return Bounds(low.take(chosen), high.take(chosen), nulls[chosen])

    def part_bounds(self, name: str, column: str) -> Bounds | None:
        footer = read_footer(self.file(name))
        field = self._snapshot.schema.field(column)
        stored = self._stored_names(name, footer.schema.to_arrow_schema(), [column]).get(column)
        if stored is None or any(
            stored_column.path == stored and stored_column.physical_type == "INT96" for stored_column in footer.schema
        ):
            return None
        bounds = column_bounds(footer, stored)
        return bounds and bounds._replace(
            low=_cast_to_field(bounds.low, field), high=_cast_to_field(bounds.high, field)
        )

    def worker_state(self, names: Sequence[str]) -> dict[str, Any]:
        snapshot = self._snapshot
        chosen = pa.array([self._file_index[name] for name in names], pa.int64())
        part = replace(snapshot, files=snapshot.files.take(chosen), constants=snapshot.constants.take(chosen))
        tables = {"schema": part.schema.empty_table(), "files": part.files, "constants": part.constants}
        texts = {key: base64.b64encode(packed(table)).decode() for key, table in tables.items()}
        return {"id": part.id, "stored_as": part.stored_as, **texts}

    @classmethod
    def from_worker_state(cls, root: Location, notes: Mapping[str, Any]) -> Self:
        schema, files, constants = (unpacked(base64.b64decode(notes[key])) for key in ("schema", "files", "constants"))
        return cls(root, Snapshot(notes["id"], schema.schema, notes["stored_as"], files, constants))


def plain_schema(schema: pa.Schema) -> pa.Schema:
    """Return a schema without metadata in which every column is nullable, since an older file may lack any column."""
    return pa.schema([pa.field(field.name, field.type) for field in schema])


def _cast_to_field(column: Any, field: pa.Field) -> Any:
    """Convert a column to the table's type, which may have been widened since the file was written."""
    if column.type == field.type:
        return column
    if _struct_field_names(column.type) != _struct_field_names(field.type):
        raise JobRefused(f"column {field.name!r} is a struct whose fields are mapped or have changed. Leave it out.")
    return column.cast(field.type, safe=not pa.types.is_timestamp(field.type))


def _struct_field_names(kind: pa.DataType) -> list[Any]:
    """List the names of the struct fields within a type, at any depth."""
    inner = [kind.field(i) for i in range(kind.num_fields)]
    return [
        *(field.name for field in inner if pa.types.is_struct(kind)),
        *(n for f in inner for n in _struct_field_names(f.type)),
    ]
