"""Finds the tests of a forest at which the explained row and a block's background rows go different ways."""

from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import kernel
from shapjobs.solvers.mixtures.blocks import LANES, load_lanes, low_bytes, splat_lanes
from shapjobs.solvers.trees.entries import aligned_empty
from shapjobs.solvers.trees.outcomes import Tests, as_columns, decide
from shapjobs.solvers.trees.simd import WORD, read, store, write

UNPACKED_BYTES = 2**24  # bounds the memory for outcomes while they are being packed
_BIT_POSITIONS = np.arange(32, dtype=np.uint32)


class Differences(NamedTuple):
    """Holds the outcomes of some rows and of the background, and room to compare them for one block."""

    rows: np.ndarray  # (rows, words), with a bit for each of 32 tests in a word
    background: np.ndarray  # (background rows, words)
    goes_right: np.ndarray  # 255 for each test at which the block's row goes right
    differ: np.ndarray  # (bytes, lanes): a bit for each test at which the draw's background row goes the other way
    spare: np.ndarray  # (words, lanes)

    @classmethod
    def between(cls, rows: np.ndarray, background: np.ndarray) -> "Differences":
        words = rows.shape[1]
        differ, spare = aligned_empty((4 * words, LANES), np.uint8), aligned_empty((words, LANES), np.uint32)
        return cls(rows, background, np.empty(32 * words, np.uint8), differ, spare)


def packed_outcomes(tests: Tests, tested: np.ndarray) -> np.ndarray:
    """Return (rows, words), with a bit set for each test at which the row goes right."""
    words = -(-len(tests.column) // 32)
    columns = as_columns(tested)
    packed = np.zeros((len(tested), 4 * words), np.uint8)
    step = WORD * max(UNPACKED_BYTES // (32 * words * WORD + 1), 1)
    for start in range(0, len(tested), step):
        rows = packed[start : start + step]
        outcomes = decide(tests, columns, start, start + -(-len(rows) // WORD) * WORD, spare=-len(tests.column) % 32)
        bits = np.unpackbits(outcomes.view(np.uint8), axis=1, count=len(rows), bitorder="little")
        rows[:] = np.transpose(sum(bits[bit::8] * np.uint8(1 << bit) for bit in range(8)))
    return packed.view(np.uint32)


@kernel
def compare(differences: Differences, row: int, picks: np.ndarray) -> None:
    """Fill in `goes_right` and `differ`, for one explained row and the background rows that one block picked."""
    explained, spare = differences.rows[row], differences.spare
    words = len(explained)
    for lane in range(LANES):
        picked = differences.background[picks[lane]]
        for word in range(words):
            write(spare, word * LANES + lane, read(picked, word))
    for word in range(words):
        outcomes = splat_lanes(read(explained, word))
        bits = outcomes >> load_lanes(_BIT_POSITIONS, 0) & splat_lanes(np.uint32(1))
        store(differences.goes_right, 32 * word, low_bytes(bits * splat_lanes(np.uint32(255))))
        different = load_lanes(spare, word * LANES) ^ outcomes
        for byte in range(4):
            store(
                differences.differ, (4 * word + byte) * LANES, low_bytes(different >> splat_lanes(np.uint32(8 * byte)))
            )
