"""Histograms in six bytes a bin. A day of 500 segments and 500 features has tens of millions."""

from dataclasses import dataclass

import numpy as np

from shapjobs.jit import kernel
from shapjobs.monitoring.histograms import BINS, LOWEST, SHIFT, SIDE, Histograms


@dataclass(frozen=True)
class Tallies:
    starts: np.ndarray  # (histograms + 1,): where each one's bins begin
    bins: np.ndarray  # those that have rows, in order
    counts: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, rows: np.ndarray, starts: np.ndarray) -> "Tallies":
        """One for each segment and cell. `cells` is (cells, rows) of float32; `starts` divides `rows` into segments."""
        return cls(*_count(cells.view(np.uint32), rows, starts))

    def plus(self, other: "Tallies", source: np.ndarray, rows: int) -> "Tallies":
        """The sum's histogram i adds the other's `source[i]`, unless that is -1. No bin holds over `rows`."""
        most = len(self.bins) + len(other.bins)  # pages that are never written take no memory
        bins, counts = np.empty(most, np.uint16), np.empty(most, np.uint32 if rows < 2**32 else np.uint64)
        own, others = (self.starts, self.bins, self.counts), (other.starts, other.bins, other.counts)
        starts = _merge(*own, *others, source, bins, counts)
        return Tallies(starts, bins[: starts[-1]], counts[: starts[-1]])

    def histograms(self, chosen: np.ndarray) -> Histograms:
        sizes = np.diff(self.starts)[chosen]
        histogram = np.repeat(np.arange(len(chosen)), sizes)
        place = np.arange(sizes.sum()) + (self.starts[chosen] - (np.cumsum(sizes) - sizes))[histogram]
        return Histograms(histogram * BINS + self.bins[place], self.counts[place].astype(np.int64))


@kernel
def _count(bits: np.ndarray, rows: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    most, segments = len(bits) * min(len(rows), (len(starts) - 1) * BINS), len(starts) - 1
    bins, counts, used = np.empty(most, np.uint16), np.empty(most, np.uint32), 0
    ends, tally = np.zeros(segments * len(bits) + 1, np.int64), np.zeros(BINS, np.uint32)
    for segment in range(segments):
        for cell in range(len(bits)):
            least, most_used = SIDE, 0  # the sizes in use, so that the empty bins between the signs are passed over
            for row in rows[starts[segment] : starts[segment + 1]]:
                word = int(np.int64(bits[cell, row]))
                size = min(max(((word & 0x7FFFFFFF) >> SHIFT) - LOWEST + 1, 0), SIDE)
                least, most_used = min(least, size or SIDE), max(most_used, size)
                tally[np.uint64(SIDE + size * (1 - 2 * (word >> 31)))] += 1
            for low, high in ((-most_used, -least), (0, 0), (least, most_used)):
                for number in range(SIDE + low, SIDE + high + 1):
                    if tally[number]:
                        bins[used], counts[used] = number, tally[number]
                        tally[number], used = 0, used + 1
            ends[segment * len(bits) + cell + 1] = used
    return ends, bins[:used], counts[:used]


@kernel
def _merge(
    starts: np.ndarray,
    bins: np.ndarray,
    counts: np.ndarray,
    other_starts: np.ndarray,
    other_bins: np.ndarray,
    other_counts: np.ndarray,
    source: np.ndarray,
    out_bins: np.ndarray,
    out_counts: np.ndarray,
) -> np.ndarray:
    ends, used = np.zeros(len(source) + 1, np.int64), 0
    for histogram, other in enumerate(source):
        i, stop = (starts[histogram], starts[histogram + 1]) if histogram < len(starts) - 1 else (0, 0)
        j, other_stop = (other_starts[other], other_starts[other + 1]) if other >= 0 else (0, 0)
        while i < stop or j < other_stop:
            first, second = bins[i] if i < stop else BINS, other_bins[j] if j < other_stop else BINS
            out_bins[used], out_counts[used] = min(first, second), 0
            if first <= second:
                out_counts[used] += counts[i]
                i += 1
            if second <= first:
                out_counts[used] += other_counts[j]
                j += 1
            used += 1
        ends[histogram + 1] = used
    return ends
