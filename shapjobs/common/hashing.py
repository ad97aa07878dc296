"""Hashes each row to 64 bits, from its values and not from their encoding or width.

Manifests store sums of these hashes, so the hashes must never change.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import Column, decoded, too_large
from shapjobs.common.jit import kernel

_NULL = np.uint64(0x7FF8000000000001)  # stands for a null: a NaN, but not the one that NumPy makes
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def hash_columns(columns: Sequence[Column]) -> np.ndarray:
    """Return a uint64 hash for each row. It depends on the order of the columns."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        start = 0
        for chunk in filter(len, column.chunks if isinstance(column, pa.ChunkedArray) else [column]):
            _absorb(hashes[start : start + len(chunk)], _writable(_bits(chunk)))
            start += len(chunk)
    return hashes


def _bits(array: pa.Array) -> np.ndarray:
    """Return a uint64 for each value: a number's float64 bits, a time's nanoseconds, or a hash of anything else."""
    if array.null_count == len(array):
        return np.full(len(array), _NULL)
    bits = _bits_of_values(array.storage if isinstance(array, pa.ExtensionArray) else array)
    return np.where(array.is_null().to_numpy(zero_copy_only=False), _NULL, bits) if array.null_count else bits


def _bits_of_values(array: pa.Array) -> np.ndarray:
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _bits(array.dictionary)[array.indices.fill_null(0).to_numpy()]
    if pa.types.is_struct(kind):
        return hash_columns(array.flatten())
    if pa.types.is_map(kind):
        return _bits(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if pa.types.is_nested(kind):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
        return _hash_slices(np.r_[0, np.cumsum(lengths)] * 8, _writable(_bits(array.flatten())).view(np.uint8))
    if pa.types.is_temporal(kind):
        ticks = array.view(pa.int64() if kind.bit_width == 64 else pa.int32()).fill_null(0).to_numpy()
        return (ticks.astype(np.int64) * _NANOSECONDS[getattr(kind, "unit", "ns")]).view(np.uint64)
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        numbers = array.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
        bits = numbers.view(np.uint64)
        large = too_large(array)
        if large.any():
            return np.where(large, array.fill_null(0).to_numpy().view(np.uint64), bits)
        return bits
    text = (array.cast(pa.string()) if pa.types.is_decimal(kind) else decoded(array)).cast(pa.large_binary())
    _, offset_buffer, content = text.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(text) + 1, 8 * text.offset)
    return _hash_slices(offsets - offsets[0], np.frombuffer(content or b"", np.uint8)[offsets[0] : offsets[-1]].copy())


def _writable(array: np.ndarray) -> np.ndarray:
    """Make an array contiguous and writable, so that each kernel is compiled for only one type."""
    return np.require(array, requirements=["C", "W"])


@kernel
def _absorb(hashes: np.ndarray, bits: np.ndarray) -> None:
    """Mix one column's bits into each row's hash, with one round of SplitMix64."""
    for row in range(len(hashes)):
        state = (hashes[row] ^ bits[row]) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        hashes[row] = state ^ (state >> np.uint64(31))


@kernel
def _hash_slices(offsets: np.ndarray, content: np.ndarray) -> np.ndarray:
    """Hash each `content[offsets[i] : offsets[i + 1]]` with FNV-1a."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        state = np.uint64(0xCBF29CE484222325)
        for position in range(offsets[row], offsets[row + 1]):
            state = (state ^ np.uint64(content[position])) * np.uint64(0x100000001B3)
        hashes[row] = state
    return hashes
