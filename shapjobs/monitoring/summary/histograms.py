"""Computes histograms of attributions.

Their edges never move, so any two nights, shards or releases can be added up.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# Four bins to each doubling, on both sides of one bin for zero. These are a float32's top bits.
SIDE = 254 * 4
BINS = 2 * SIDE + 1
SHIFT = 21
LOWEST = 4

SIZES = (np.arange(LOWEST, LOWEST + SIDE, dtype=np.uint32) << SHIFT).view(np.float32)
EDGES = np.concatenate([[-np.inf], -SIZES[::-1], SIZES, [np.inf]]).astype(np.float32)


@dataclass(frozen=True)
class Histograms:
    """Holds many histograms at once. Only the bins that have rows are held."""

    keys: np.ndarray  # histogram * BINS + bin, sorted
    counts: np.ndarray

    @classmethod
    def sum(cls, parts: Sequence["Histograms"]) -> "Histograms":
        keys, position = np.unique(np.concatenate([part.keys for part in parts]), return_inverse=True)
        counts = np.bincount(position, np.concatenate([part.counts for part in parts]), len(keys))
        return cls(keys, counts.astype(np.int64))

    def coarsened(self, floor: np.ndarray, ceiling: np.ndarray | None = None) -> "Histograms":
        """Join the `floor` bins on either side of zero to the bin for zero, and those past `ceiling` to that one."""
        histogram, number = np.divmod(self.keys, BINS)
        size = np.abs(number - SIDE)
        joined = np.where(
            size <= floor[histogram], 0, size if ceiling is None else np.minimum(size, ceiling[histogram])
        )
        if (joined == size).all():
            return self
        keys = histogram * BINS + SIDE + np.sign(number - SIDE) * joined
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        return Histograms(keys[firsts], np.add.reduceat(self.counts, firsts))

    @cached_property
    def running(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.counts)])

    def between(self, edges: np.ndarray) -> np.ndarray:
        """Return the counts between neighbouring keys, along the last axis."""
        return np.diff(self.running[np.searchsorted(self.keys, edges)])
