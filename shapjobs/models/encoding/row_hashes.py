"""Hashes rows by their values, whatever types a file stored them in."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import Column, as_numbers, decoded, is_number

_MISSING = np.uint64(0x7FF8000000000000)


def row_hashes(table: pa.Table) -> np.ndarray:
    hashes = np.zeros(table.num_rows, np.uint64)
    for column in table.columns:
        hashes = mixed(hashes, value_bits(column))
    return hashes


def value_bits(column: Column) -> np.ndarray:
    """Return 64 bits for each value, which are equal for 3 and 3.0, and for null and NaN."""
    if is_number(column.type) or column.null_count == len(column):
        return number_bits(as_numbers(column, ""))
    column = decoded(column)
    levels = pc.unique(column)
    digests = [hashlib.blake2b(str(level).encode(), digest_size=8).digest() for level in levels.to_pylist()]
    bits = np.where(levels.is_null().to_numpy(zero_copy_only=False), _MISSING, np.frombuffer(b"".join(digests), "<u8"))
    return bits[pc.index_in(column, levels).to_numpy(zero_copy_only=False)]


def number_bits(numbers: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(numbers), _MISSING, (numbers.astype(np.float64) + 0.0).view(np.uint64))


def mixed(hashes: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Mix bits into hashes by one round of SplitMix64. Stored fingerprints depend on it, so it must never change."""
    state = (hashes ^ bits) + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
