"""The keys of one request to forget, as hashes that cannot be tested without a secret.

A row's quick hash goes through AES, which is cheap for a whole column. The few rows that then match are confirmed by a
keyed BLAKE2 digest of their text, so that nobody else is taken for them.
"""

import datetime as dt
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import Column, decoded
from shapjobs.common.hashing import hash_columns
from shapjobs.common.packing import packed, unpacked

DIGEST = np.dtype("S16")
CHUNK_ROWS = 65_536
_ZEROS_TO_NANOSECONDS = {"s": "000000000", "ms": "000000", "us": "000", "ns": ""}


@dataclass(frozen=True)
class Key:
    """Derived from the secret. It goes to workers with their tasks, and is never stored or shown."""

    content: bytes = field(repr=False)

    def tags(self, texts: Sequence[Column]) -> np.ndarray:
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

        blocks = np.zeros((len(texts[0]), 2), "<u8")
        blocks[:, 0] = hash_columns(texts)
        cipher = Cipher(algorithms.AES(self.content[:16]), modes.ECB())  # as a keyed function of one block
        return np.frombuffer(cipher.encryptor().update(blocks.tobytes()), "<u8")[::2].copy()

    def digests(self, texts: Sequence[Column]) -> np.ndarray:
        return _digests(self.content[16:], texts)


@dataclass(frozen=True)
class KeyList:
    columns: tuple[str, ...]  # by their names in the input
    until: dt.date | None  # the last day that it covers. None for a job without days
    tags: np.ndarray  # in order
    digests: np.ndarray  # likewise

    @classmethod
    def of(cls, keys: pa.Table, until: dt.date | None, key: Key) -> "KeyList":
        texts = list(map(as_text, keys.columns))
        return cls(tuple(keys.column_names), until, np.unique(key.tags(texts)), np.unique(key.digests(texts)))

    @classmethod
    def union(cls, lists: Sequence["KeyList"]) -> "KeyList":
        """Of lists with the same columns, so that a row is hashed once for them all."""
        if len(lists) == 1:
            return lists[0]
        tags, digests = (
            np.unique(np.concatenate([getattr(each, name) for each in lists])) for name in ("tags", "digests")
        )
        return cls(lists[0].columns, None, tags, digests)

    def find(self, columns: Sequence[Column], key: Key | None) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have one of these keys, and the digest of each."""
        assert key is not None
        texts = list(map(as_text, columns))
        rows = np.flatnonzero(_among(key.tags(texts), self.tags))
        digests = key.digests([text.take(rows) for text in texts])
        confirmed = _among(digests, self.digests)
        return rows[confirmed], digests[confirmed]

    def to_bytes(self) -> bytes:
        about = {"columns": self.columns, "until": self.until and str(self.until)}
        arrays = {name: pa.array([getattr(self, name).tobytes()], pa.large_binary()) for name in ("tags", "digests")}
        return packed(pa.table(arrays, metadata={"keyed": json.dumps(about)}))


@dataclass(frozen=True)
class SaltedList:
    """As stored up to format 3: with no secret, for every day, and with times cut to microseconds."""

    columns: tuple[str, ...]
    salt: str
    buckets: np.ndarray  # the first 24 bits of a quick hash
    digests: np.ndarray
    until = None

    def find(self, columns: Sequence[Column], key: Key | None) -> tuple[np.ndarray, np.ndarray]:
        texts = [as_text(_in_microseconds(column)) for column in columns]
        salts = pa.array(np.full(len(texts[0]), int(self.salt[:12], 16)))
        buckets = (hash_columns([salts, *texts]) >> np.uint64(40)).astype(np.int32)
        rows = np.flatnonzero(_among(buckets, self.buckets))
        digests = _digests(self.salt.encode(), [text.take(rows) for text in texts])
        confirmed = _among(digests, self.digests)
        return rows[confirmed], digests[confirmed]


def from_bytes(content: bytes) -> KeyList | SaltedList:
    table = unpacked(content)
    if b"keyed" not in table.schema.metadata:
        columns, salt = json.loads(table.schema.metadata[b"about"])
        digests = np.sort(np.array(table["digests"][0].as_py(), DIGEST))
        return SaltedList(tuple(columns), salt, table["buckets"][0].values.to_numpy(), digests)
    about = json.loads(table.schema.metadata[b"keyed"])
    until = dt.date.fromisoformat(about["until"]) if about["until"] else None
    tags = table["tags"][0].as_buffer()
    digests = table["digests"][0].as_buffer()
    return KeyList(tuple(about["columns"]), until, np.frombuffer(tags, "<u8"), np.frombuffer(digests, DIGEST))


def as_text(column: Column) -> Column:
    """One spelling for a key, whichever type a day has it in."""
    column = decoded(column.cast(getattr(column.type, "storage_type", column.type)))
    if pa.types.is_timestamp(column.type):
        zeros = _ZEROS_TO_NANOSECONDS[column.type.unit]
        ticks = column.cast(pa.int64())
        column = pc.if_else(pc.equal(ticks, 0), "0", pc.binary_join_element_wise(ticks.cast(pa.string()), zeros, ""))
    if pa.types.is_floating(column.type):  # whole numbers that a missing value has turned into floats
        whole = pc.and_(pc.equal(column, pc.floor(column)), pc.less(pc.abs(column), 2.0**63))
        column = pc.if_else(whole, column.cast(pa.int64(), safe=False).cast(pa.string()), column.cast(pa.string()))
    is_bytes = "binary" in str(column.type)
    return (column if is_bytes else column.cast(pa.string())).cast(pa.binary())


def _in_microseconds(column: Column) -> Column:
    is_time = pa.types.is_timestamp(column.type)
    return column.cast(pa.timestamp("us", column.type.tz), safe=False).cast(pa.int64()) if is_time else column


def _digests(key: bytes, texts: Sequence[Column]) -> np.ndarray:
    digests = np.empty(len(texts[0]), DIGEST)
    for start in range(0, len(digests), CHUNK_ROWS):
        rows = zip(*(text[start : start + CHUNK_ROWS].to_pylist() for text in texts), strict=True)
        found = [hashlib.blake2b(repr(row).encode(), key=key, digest_size=DIGEST.itemsize).digest() for row in rows]
        digests[start : start + CHUNK_ROWS] = found
    return digests


def _among(values: np.ndarray, in_order: np.ndarray) -> np.ndarray:
    return in_order[np.searchsorted(in_order, values).clip(max=len(in_order) - 1)] == values
