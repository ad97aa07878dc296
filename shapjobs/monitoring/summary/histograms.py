"""Defines the bins of the attributions' histograms, and holds many histograms in sparse form.

The bins' edges never move, so the histograms of any two nights, shards or releases can be added up.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# There are four bins to each doubling, on both sides of one bin for zero. A value's bin comes from its float32 bits.
SIDE = 254 * 4  # the number of bins for each sign, and so the index of the bin for zero
BINS = 2 * SIDE + 1
SHIFT = 21  # This shift leaves the exponent and the top two bits of the mantissa.
LOWEST = 4  # the shifted bits of the smallest normal float32. Anything smaller counts as zero

SIZES = (np.arange(LOWEST, LOWEST + SIDE, dtype=np.uint32) << SHIFT).view(np.float32)  # the positive edges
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
        """Merge the `floor` bins on either side of zero into the zero bin, and the bins past `ceiling` into that bin.

        Both arrays have an entry for each histogram, and count bins outwards from zero.
        """
        histogram, bin_index = np.divmod(self.keys, BINS)
        distance = np.abs(bin_index - SIDE)
        joined = np.where(
            distance <= floor[histogram], 0, distance if ceiling is None else np.minimum(distance, ceiling[histogram])
        )
        if (joined == distance).all():
            return self
        keys = histogram * BINS + SIDE + np.sign(bin_index - SIDE) * joined
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        return Histograms(keys[firsts], np.add.reduceat(self.counts, firsts))

    @cached_property
    def running(self) -> np.ndarray:
        """Return the cumulative count before each key, and then the total."""
        return np.concatenate([[0], np.cumsum(self.counts)])

    def between(self, edges: np.ndarray) -> np.ndarray:
        """Return the counts between neighbouring `edges` along their last axis. Edges are encoded like `keys`."""
        return np.diff(self.running[np.searchsorted(self.keys, edges)])
