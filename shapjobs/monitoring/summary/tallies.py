"""Stores histograms in six bytes a bin, since a day of 500 segments and 500 features has tens of millions of bins."""

from dataclasses import dataclass

import numpy as np

from shapjobs.common.jit import kernel
from shapjobs.monitoring.summary.histograms import BINS, LOWEST, SHIFT, SIDE, Histograms


@dataclass(frozen=True)
class Tallies:
    """Holds many sparse histograms, one after another, as the rows of a CSR matrix."""

    starts: np.ndarray  # (histograms + 1,): where each histogram begins in `bins` and `counts`
    bins: np.ndarray  # the index of each bin that has rows, ascending within a histogram
    counts: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, rows: np.ndarray, starts: np.ndarray) -> "Tallies":
        """Count one histogram for each segment and cell, which is an output and a player.

        `cells` is (cells, rows) of float32. The row indices of segment s are `rows[starts[s] : starts[s + 1]]`.
        """
        return cls(*_count(cells.view(np.uint32), rows, starts))

    def absorb(self, other: "Tallies", source: np.ndarray, rows: int) -> "Tallies":
        """Return the sum of both sets of histograms. It reuses this object's arrays, so do not use this object again.

        Histogram i gains the other's `source[i]`, unless that is -1. No count is greater than `rows`.
        """
        others = other.starts, other.bins, other.counts
        starts = _sum_starts(self.starts, self.bins, *others[:2], source)
        bins = _grow(self.bins, starts[-1], np.uint16)
        counts = _grow(self.counts, starts[-1], np.uint32 if rows < 2**32 else np.uint64)
        _add_backwards(self.starts, bins, counts, *others, source, starts)
        return Tallies(starts, bins, counts)

    def histograms(self, chosen: np.ndarray) -> Histograms:
        """Return the histograms with these indices, numbered from 0 in that order."""
        sizes = np.diff(self.starts)[chosen]
        histogram = np.repeat(np.arange(len(chosen)), sizes)
        positions = np.arange(sizes.sum()) + (self.starts[chosen] - (np.cumsum(sizes) - sizes))[histogram]
        return Histograms(histogram * BINS + self.bins[positions], self.counts[positions].astype(np.int64))


@kernel
def _count(bits: np.ndarray, rows: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count the bins from the bits of the values, and return the arrays of a `Tallies`."""
    capacity = len(bits) * min(len(rows), (len(starts) - 1) * BINS)
    segments = len(starts) - 1
    bins = np.empty(capacity, np.uint16)
    counts = np.empty(capacity, np.uint32)
    used = 0
    ends = np.zeros(segments * len(bits) + 1, np.int64)
    tally = np.zeros(BINS, np.uint32)
    for segment in range(segments):
        for cell in range(len(bits)):
            innermost, outermost = SIDE, 0  # the distances from zero in use, so empty bins can be skipped
            for row in rows[starts[segment] : starts[segment + 1]]:
                word = int(np.int64(bits[cell, row]))
                distance = min(max(((word & 0x7FFFFFFF) >> SHIFT) - LOWEST + 1, 0), SIDE)
                innermost = min(innermost, distance or SIDE)
                outermost = max(outermost, distance)
                tally[np.uint64(SIDE + distance * (1 - 2 * (word >> 31)))] += 1
            for low, high in ((-outermost, -innermost), (0, 0), (innermost, outermost)):
                for bin_index in range(SIDE + low, SIDE + high + 1):
                    if tally[bin_index]:
                        bins[used] = bin_index
                        counts[used] = tally[bin_index]
                        tally[bin_index] = 0
                        used = used + 1
            ends[segment * len(bits) + cell + 1] = used
    return ends, bins[:used], counts[:used]


def _grow(array: np.ndarray, size: int, dtype: type) -> np.ndarray:
    """Lengthen an array in place. The system does that to a large block without copying it."""
    array = np.require(array, dtype, ["OWNDATA", "WRITEABLE"])
    array.resize(size, refcheck=False)
    return array


@kernel
def _sum_starts(
    starts: np.ndarray, bins: np.ndarray, other_starts: np.ndarray, other_bins: np.ndarray, source: np.ndarray
) -> np.ndarray:
    """Work out where each histogram of the sum begins."""
    ends = np.zeros(len(source) + 1, np.int64)
    for histogram, other in enumerate(source):
        i, stop = (starts[histogram], starts[histogram + 1]) if histogram < len(starts) - 1 else (0, 0)
        j, other_stop = (other_starts[other], other_starts[other + 1]) if other >= 0 else (0, 0)
        size = 0
        while i < stop and j < other_stop:
            # The side with the lower bin moves on, or both do. A branch here could not be predicted.
            i, j, size = i + (bins[i] <= other_bins[j]), j + (other_bins[j] <= bins[i]), size + 1
        ends[histogram + 1] = ends[histogram] + size + stop - i + other_stop - j
    return ends


@kernel
def _add_backwards(
    starts: np.ndarray,
    bins: np.ndarray,
    counts: np.ndarray,
    other_starts: np.ndarray,
    other_bins: np.ndarray,
    other_counts: np.ndarray,
    source: np.ndarray,
    sum_starts: np.ndarray,
) -> None:
    """Merge two sets of histograms from the end, so that no bin is overwritten before it has been read."""
    for histogram in range(len(source) - 1, -1, -1):
        other = source[histogram]
        first, i = (starts[histogram], starts[histogram + 1]) if histogram < len(starts) - 1 else (0, 0)
        other_first, j = (other_starts[other], other_starts[other + 1]) if other >= 0 else (0, 0)
        for target in range(sum_starts[histogram + 1] - 1, sum_starts[histogram] - 1, -1):
            held = int(np.int64(bins[i - 1])) if i > first else -1
            added = int(np.int64(other_bins[j - 1])) if j > other_first else -1
            # The side with the higher bin steps back, or both do. A branch here could not be predicted.
            i = i - (held >= added)
            j = j - (added >= held)
            count = (np.int64(counts[i]) if held >= added else 0) + (np.int64(other_counts[j]) if added >= held else 0)
            bins[target] = max(held, added)
            counts[target] = count
