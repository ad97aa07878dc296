"""Keeps the keys of one request to forget, as hashes that cannot be tested without a secret.

A row's *tag* is a quick hash of its key, put through AES, which is cheap for a whole column. The few rows whose tags
match are confirmed by a keyed BLAKE2 *digest* of their text, so that a collision erases nobody else's row.
"""

import datetime as dt
import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import Column, packed, unpacked
from shapjobs.common.hashing import hash_columns
from shapjobs.output.store.keys import as_text, spellings

DIGEST = np.dtype("S16")
CHUNK_ROWS = 65_536


@dataclass(frozen=True)
class SecretKey:
    """Holds the cryptographic key that is derived from the secret, and hashes rows' keys with it.

    It goes to workers with their tasks, and is never stored or shown.
    """

    content: bytes = field(repr=False)

    def tags(self, texts: Sequence[Column]) -> np.ndarray:
        """Return a quick keyed hash of each row's key, by which a whole column is screened."""
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

        blocks = np.zeros((len(texts[0]), 2), "<u8")
        blocks[:, 0] = hash_columns(texts)
        cipher = Cipher(algorithms.AES(self.content[:16]), modes.ECB())  # as a keyed function of one block
        return np.frombuffer(cipher.encryptor().update(blocks.tobytes()), "<u8")[::2].copy()

    def digests(self, texts: Sequence[Column]) -> np.ndarray:
        """Return a keyed digest of each row's key, by which a match is confirmed."""
        return _digests(self.content[16:], texts)


@dataclass(frozen=True)
class KeyList:
    """Holds the hashed keys of one request to forget, and the days that it covers."""

    columns: tuple[str, ...]  # by their names in the input
    until: dt.date | None  # the last day that it covers. None for a job without days
    tags: np.ndarray  # sorted
    digests: np.ndarray  # sorted independently of the tags
    later_days: frozenset[dt.date] = frozenset()  # the days after `until` that were already published

    @classmethod
    def of(cls, keys: pa.Table, until: dt.date | None, key: SecretKey, later_days: Iterable[dt.date] = ()) -> "KeyList":
        texts = list(map(as_text, keys.columns))
        tags, digests = np.unique(key.tags(texts)), np.unique(key.digests(texts))
        return cls(tuple(keys.column_names), until, tags, digests, frozenset(later_days))

    @classmethod
    def union(cls, lists: Sequence["KeyList"]) -> "KeyList":
        """Join lists that have the same columns, so that a row is hashed once for them all."""
        if len(lists) == 1:
            return lists[0]
        tags, digests = (
            np.unique(np.concatenate([getattr(keys, name) for keys in lists])) for name in ("tags", "digests")
        )
        return cls(lists[0].columns, None, tags, digests)

    def find(self, columns: Sequence[Column], key: SecretKey | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the rows that have one of these keys, and the digests of the keys that were found."""
        assert key is not None
        return _find(columns, lambda texts: _is_in_sorted(key.tags(texts), self.tags), key.digests, self.digests)

    def to_bytes(self) -> bytes:
        later_days = sorted(map(str, self.later_days))
        about = {"columns": self.columns, "until": self.until and str(self.until), "later_days": later_days}
        arrays = {name: pa.array([getattr(self, name).tobytes()], pa.large_binary()) for name in ("tags", "digests")}
        return packed(pa.table(arrays, metadata={"keyed": json.dumps(about)}))


@dataclass(frozen=True)
class SaltedList:
    """Holds a request as stored up to format 3: with no secret, for every day, and with times cut to microseconds."""

    columns: tuple[str, ...]
    salt: str
    buckets: np.ndarray  # the first 24 bits of a quick hash
    digests: np.ndarray
    until = None
    later_days = ()

    def find(self, columns: Sequence[Column], key: SecretKey | None) -> tuple[np.ndarray, np.ndarray]:
        def may_match(texts: Sequence[Column]) -> np.ndarray:
            salts = pa.array(np.full(len(texts[0]), int(self.salt[:12], 16)))
            return _is_in_sorted((hash_columns([salts, *texts]) >> np.uint64(40)).astype(np.int32), self.buckets)

        digests_of = partial(_digests, self.salt.encode())
        return _find(list(map(_in_microseconds, columns)), may_match, digests_of, self.digests)


def _find(
    columns: Sequence[Column],
    may_match: Callable[[Sequence[Column]], np.ndarray],
    digests_of: Callable[[Sequence[Column]], np.ndarray],
    wanted: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Screen the rows with a quick test, and confirm the few that pass by their digests."""
    matches = []
    for texts in spellings(columns):
        indices = np.flatnonzero(may_match(texts))
        digests = digests_of([text.take(indices) for text in texts])
        confirmed = _is_in_sorted(digests, wanted)
        matches.append((indices[confirmed], digests[confirmed]))
    indices, digests = map(np.concatenate, zip(*matches, strict=True))
    return np.unique(indices), digests


def from_bytes(content: bytes) -> KeyList | SaltedList:
    table = unpacked(content)
    if b"keyed" not in table.schema.metadata:
        columns, salt = json.loads(table.schema.metadata[b"about"])
        digests = np.sort(np.array(table["digests"][0].as_py(), DIGEST))
        return SaltedList(tuple(columns), salt, table["buckets"][0].values.to_numpy(), digests)
    about = json.loads(table.schema.metadata[b"keyed"])
    until = dt.date.fromisoformat(about["until"]) if about["until"] else None
    tags = np.frombuffer(table["tags"][0].as_buffer(), "<u8")
    digests = np.frombuffer(table["digests"][0].as_buffer(), DIGEST)
    later_days = frozenset(map(dt.date.fromisoformat, about.get("later_days", ())))
    return KeyList(tuple(about["columns"]), until, tags, digests, later_days)


def _in_microseconds(column: Column) -> Column:
    is_time = pa.types.is_timestamp(column.type)
    return column.cast(pa.timestamp("us", column.type.tz), safe=False).cast(pa.int64()) if is_time else column


def _digests(key: bytes, texts: Sequence[Column]) -> np.ndarray:
    digests = np.empty(len(texts[0]), DIGEST)
    for start in range(0, len(digests), CHUNK_ROWS):
        rows = zip(*(text[start : start + CHUNK_ROWS].to_pylist() for text in texts), strict=True)
        chunk = [hashlib.blake2b(repr(row).encode(), key=key, digest_size=DIGEST.itemsize).digest() for row in rows]
        digests[start : start + CHUNK_ROWS] = chunk
    return digests


def _is_in_sorted(values: np.ndarray, sorted_values: np.ndarray) -> np.ndarray:
    return sorted_values[np.searchsorted(sorted_values, values).clip(max=len(sorted_values) - 1)] == values
