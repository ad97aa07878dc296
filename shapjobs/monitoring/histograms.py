"""Histograms of attributions. The bins never change, so any two nights, shards or releases can be added up."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# Four bins to each doubling, from 2^-24 to 2^40, on both sides of one bin for zero. These are a float32's top bits.
SIDE = 256
BINS = 2 * SIDE + 1
SHIFT = 21
LOWEST = (127 - 24) << 2

_SIZES = (np.arange(LOWEST, LOWEST + SIDE, dtype=np.uint32) << SHIFT).view(np.float32)
EDGES = np.concatenate([[-np.inf], -_SIZES[::-1], _SIZES, [np.inf]]).astype(np.float32)


@dataclass(frozen=True)
class Histograms:
    """Many at once, holding only the bins that have rows."""

    keys: np.ndarray  # histogram * BINS + bin, sorted
    counts: np.ndarray

    @classmethod
    def sum(cls, parts: Sequence["Histograms"]) -> "Histograms":
        keys, position = np.unique(np.concatenate([part.keys for part in parts]), return_inverse=True)
        counts = np.bincount(position, np.concatenate([part.counts for part in parts]), len(keys))
        return cls(keys, counts.astype(np.int64))

    @cached_property
    def running(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.counts)])

    def between(self, edges: np.ndarray) -> np.ndarray:
        """The counts between neighbouring keys, along the last axis."""
        return np.diff(self.running[np.searchsorted(self.keys, edges)])
