"""Reads a Delta table. deltalake replays its log; the files are read like any other Parquet."""

import base64
import json
import re
import uuid
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.config.data import Data
from shapjobs.errors import JobRefused, listed, needs_extra
from shapjobs.sources.day_rule import Bounds, DayRule
from shapjobs.sources.formats.table import Snapshot, TableSource, plain_schema
from shapjobs.storage.delta_log import delta_faults, has_log, open_log, partition_texts
from shapjobs.storage.locate import locate
from shapjobs.storage.location import Location

READER_VERSION = 3
_SUPPORTED_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"}
_SUPPORTED_FEATURES |= {"v2Checkpoint", "vacuumProtocolCheck"}  # these concern only the log

_VECTOR_MAGIC = (1681511377).to_bytes(4, "little")
_Z85_TO_BASE85 = bytes.maketrans(
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)


class DeltaSource(TableSource):
    name = "delta"
    _actions: pa.Table  # the log's `add` actions, one for each file. Only the driver has them
    _log: Any  # deltalake's DeltaTable. Only the driver has it

    @classmethod
    def recognises(cls, root: Location) -> bool:
        return has_log(root)

    @classmethod
    def open(cls, spec: Data) -> "DeltaSource":
        root = locate(spec.path)
        return cls.of_log(root, open_log(root))

    @classmethod
    def of_log(cls, root: Location, log: Any) -> "DeltaSource":
        with delta_faults(root):
            _check_protocol(root, log.protocol())
            schema = pa.schema(log.schema().to_arrow())
            metadata = log.metadata()
            actions = pa.table(log.get_add_actions()).combine_chunks()
        mode = _mapping_mode(log)
        partition_columns = metadata.partition_columns
        stored_as = {
            field.name: (None, []) if field.name in partition_columns else _stored_as(field, mode) for field in schema
        }
        vectors = actions["deletion_vector"].to_pylist() if "deletion_vector" in actions.column_names else None
        files = {
            "name": pa.array(map(unquote, actions["path"].to_pylist()), pa.string()),
            "size": actions["size_bytes"],
            "modified": pc.divide(actions["modification_time"], 1000.0),
            "deletes": pa.array(
                [vector and json.dumps(vector) for vector in vectors or [None] * len(actions)], pa.string()
            ),
        }
        constants = pa.table({name: _per_file_field(actions, "partition", name) for name in partition_columns})
        source = cls(root, Snapshot(str(log.version()), plain_schema(schema), stored_as, pa.table(files), constants))
        source._actions = actions
        source._log = log
        return source

    def take_days_from(self, rule: DayRule) -> None:
        """Take the rule, and correct the partitions of timestamps that have no zone in the log.

        Spark 3 writes those by its session's clock, and deltalake takes them for UTC.
        """
        super().take_days_from(rule)
        constants = self._snapshot.constants
        name = rule.columns[0]
        is_all_utc = (rule.timezone, rule.source_timezone or "UTC") == ("UTC", "UTC")
        if is_all_utc or name not in constants.column_names or not getattr(constants[name].type, "tz", None):
            return
        with delta_faults(self.root):
            texts = partition_texts(self.root, self._log.version(), self._actions["path"].to_pylist())
            (key,) = _stored_as(pa.schema(self._log.schema().to_arrow()).field(name), _mapping_mode(self._log))[1]
        zoneless = [not re.search(r"^$|Z$|[+-]\d\d:?\d\d$", values.get(key) or "") for values in texts]
        if any(zoneless):
            taken_for_utc = constants[name]
            corrected = rule.instants(taken_for_utc.cast(pa.timestamp("us"))).cast(taken_for_utc.type)
            index = constants.column_names.index(name)
            constants = constants.set_column(index, name, pc.if_else(zoneless, corrected, taken_for_utc))
            self._snapshot = replace(self._snapshot, constants=constants)

    def _log_bounds(self, column: str) -> Bounds:
        if column in self._snapshot.constants.column_names:
            return Bounds.of_constants(self._snapshot.constants[column].combine_chunks())
        (stored,) = self._snapshot.stored_as[column][1]
        low, high, nulls = (_per_file_field(self._actions, kind, stored) for kind in ("min", "max", "null_count"))
        if low.type != high.type or pa.types.is_nested(nulls.type):
            return Bounds.unknown(len(low))
        return Bounds(low, high, nulls.cast(pa.int64()).fill_null(-1).to_numpy())

    def _read_deleted(self, name: str, deletes: Mapping[str, Any]) -> np.ndarray:
        """Decode one file's deletion vector. deltalake would decode those of the whole table."""
        with needs_extra("a Delta table", "delta"):
            from pyroaring import BitMap64

        content = self._read_vector(deletes)
        if not content.startswith(_VECTOR_MAGIC):
            raise ValueError("it is not a deletion vector")
        positions = np.frombuffer(BitMap64.deserialize(content[4:]).to_array(), np.int64)
        if len(positions) != deletes["cardinality"]:
            raise ValueError("it has another number of rows than the log says")
        return positions

    def _read_vector(self, descriptor: Mapping[str, Any]) -> bytes:
        """Return a deletion vector's bytes. They are inline ("i"), in a file named by a UUID ("u"), or at a path."""
        kind = descriptor["storageType"]
        text = descriptor["pathOrInlineDv"]
        size = descriptor["sizeInBytes"]
        if kind == "i":
            return _from_z85(text)[:size]
        if kind == "u":
            file = self.root / text[:-20] / f"deletion_vector_{uuid.UUID(bytes=_from_z85(text[-20:]))}.bin"
        with (file if kind == "u" else self.file(unquote(text))).open() as stored:
            stored.seek((descriptor["offset"] or 0) + 4)  # past the vector's length
            content = stored.read(size)
            checksum = stored.read(4)
        if zlib.crc32(content) != int.from_bytes(checksum, "big"):
            raise ValueError("its checksum is wrong")
        return content


def _check_protocol(root: Location, protocol: Any) -> None:
    if protocol.min_reader_version > READER_VERSION:
        raise JobRefused(f"{root}: this Delta table needs reader version {protocol.min_reader_version}.")
    unknown = sorted(set(protocol.reader_features or ()) - _SUPPORTED_FEATURES)
    if unknown:
        raise JobRefused(f"{root}: this Delta table has the feature {listed(unknown)}, which shapjobs cannot honour.")


def _mapping_mode(log: Any) -> str:
    return log.metadata().configuration.get("delta.columnMapping.mode", "none")


def _stored_as(field: pa.Field, mode: str) -> tuple[int | None, list[str]]:
    """Return a column's Parquet field id, or None, and its name in the files, under this column mapping mode."""
    if mode == "none":
        return None, [field.name]
    field_id = int(field.metadata[b"delta.columnMapping.id"]) if mode == "id" else None
    return field_id, [field.metadata[b"delta.columnMapping.physicalName"].decode()]


def _per_file_field(actions: pa.Table, column: str, name: str) -> pa.Array:
    """Return each file's partition value or statistic `column` for the table's column `name`, or else nulls."""
    if column not in actions.column_names or (index := actions[column].type.get_field_index(name)) < 0:
        return pa.nulls(len(actions))
    return pc.struct_field(actions[column], [index]).combine_chunks()


def _from_z85(text: str) -> bytes:
    return base64.b85decode(text.encode().translate(_Z85_TO_BASE85))
