"""The table strategy: explaining a row is one look-up and one vector addition for each group."""

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.models.forest import Forest
from shapjobs.solvers.trees.bundles import BUNDLE_TABLES, Bundles, bundle
from shapjobs.solvers.trees.clauses import Clauses, evaluate, spell_out
from shapjobs.solvers.trees.fill_tables import fill_tables
from shapjobs.solvers.trees.groups import MAX_BITS, Groups, Nodes
from shapjobs.solvers.trees.outcomes import decide
from shapjobs.solvers.trees.quadrature import rules
from shapjobs.solvers.trees.simd import LANES, WORD, add_entries, prefetch, splat, store, where

TILE_WORDS = 32  # rows whose indices are worked out together
TILE = TILE_WORDS * WORD
CENSUS_ROWS = 16_384


class Tables:
    """Some groups, with their background counted. The entries are built apart, being 8 times larger."""

    def __init__(self, forest: Forest, nodes: Nodes, groups: Groups, background: np.ndarray | None, size: int) -> None:
        self._nodes, self._groups = nodes, groups
        self._clauses, self.tests = spell_out(forest, nodes, groups)
        self._bundles = bundle(nodes, groups, self._clauses)
        self._census = np.zeros(0) if background is None else self._count(background, size)
        self.entry_bytes = int(self._bundles.start[-1]) * LANES * 4
        arrays = (*self._clauses, *self.tests, *self._bundles, self._census)
        self.bytes = sum(array.nbytes for array in arrays)

    def _count(self, background: np.ndarray, size: int) -> np.ndarray:
        counts = np.zeros((1 << self._groups.bits.astype(np.int64)).sum())
        for start in range(0, size, CENSUS_ROWS):
            outcomes = decide(self.tests, background, start, min(start + CENSUS_ROWS, background.shape[1]))
            _count_indices(self._clauses, outcomes, size - start, counts)
        return counts / size

    def build(self) -> np.ndarray:
        entries = aligned_zeros(self._bundles.start[-1] * LANES)
        fill_tables(self._nodes, self._groups, self._clauses, self._bundles, self._census, rules(MAX_BITS), entries)
        return entries

    def add(self, entries: np.ndarray, outcomes: np.ndarray, out: np.ndarray, start: int) -> None:
        spare = len(out) - 1
        targets = np.where(self._bundles.slots < 0, spare, self._bundles.slots) * out.shape[1] + start
        _look_up(self._clauses, self._bundles, entries, outcomes, out, targets)


def aligned_zeros(count: int) -> np.ndarray:
    """float32 that starts on a cache line, so that no entry straddles two."""
    padded = np.zeros(count + LANES, np.float32)
    skip = -padded.ctypes.data % (LANES * 4) // 4
    return padded[skip : skip + count]


@inner
def _index_rows(met: np.ndarray, bits: int, words: int, index: np.ndarray, at: int) -> None:
    for word in range(words):
        total, weight = splat(np.uint16(0)), splat(np.uint16(1))
        for bit in range(bits):
            total = where(met[bit, word], total + weight, total)
            weight = weight + weight
        store(index, at + word * WORD, total)


@kernel
def _count_indices(clauses: Clauses, outcomes: np.ndarray, rows: int, counts: np.ndarray) -> None:
    met, index = np.empty((MAX_BITS, TILE_WORDS), np.uint64), np.empty(TILE, np.uint16)
    first = 0
    for group in range(len(clauses.first) - 1):
        for word in range(0, outcomes.shape[1], TILE_WORDS):
            words = min(TILE_WORDS, outcomes.shape[1] - word)
            _index_rows(met, evaluate(clauses, group, outcomes, word, words, met), words, index, 0)
            for row in range(min(words * WORD, rows - word * WORD)):
                counts[np.uint64(first + index[row])] += 1
        first += 1 << (clauses.first[group + 1] - clauses.first[group])


@kernel
def _look_up(
    clauses: Clauses,
    bundles: Bundles,
    entries: np.ndarray,
    outcomes: np.ndarray,
    out: np.ndarray,
    targets: np.ndarray,
) -> None:
    met, index = np.empty((MAX_BITS, TILE_WORDS), np.uint64), np.empty(BUNDLE_TABLES * TILE, np.uint16)
    for number in range(len(bundles.slots)):
        first, stop = bundles.first[number], bundles.first[number + 1]
        starts, lanes = bundles.start[first:stop], targets[number]
        # Fetch the next bundle's tables meanwhile, in order; waiting for each miss costs a third of the time.
        ahead = bundles.start[stop]
        ahead_stop = bundles.start[bundles.first[min(number + 2, len(bundles.slots))]]
        pace = min((ahead_stop - ahead) // (outcomes.shape[1] * WORD // LANES) + 1, LANES)
        for word in range(0, outcomes.shape[1], TILE_WORDS):
            words = min(TILE_WORDS, outcomes.shape[1] - word)
            for table in range(first, stop):
                bits = evaluate(clauses, bundles.group[table], outcomes, word, words, met)
                _index_rows(met, bits, words, index, (table - first) * TILE)
            for row in range(0, words * WORD, LANES):
                add_entries(entries, starts, index, TILE, row, out, lanes, word * WORD + row)
                for entry in range(ahead, min(ahead + pace, ahead_stop)):
                    prefetch(entries, entry * LANES)
                ahead += pace
