"""The table strategy: explaining a row is one look-up and one vector addition for each group."""

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.models.forest import Forest
from shapjobs.solvers.trees.bundles import PASS_TABLES, Bundles, bundle
from shapjobs.solvers.trees.clauses import Clauses, evaluate, spell_out
from shapjobs.solvers.trees.entries import (
    LANES,
    MAX_BITS,
    ROWS,
    SQUARE,
    add_by_lane,
    aligned_zeros,
    index_square,
    load_sums,
    splat_sums,
    sum_entries,
)
from shapjobs.solvers.trees.fill_tables import fill_tables
from shapjobs.solvers.trees.groups import Groups, Nodes
from shapjobs.solvers.trees.outcomes import decide
from shapjobs.solvers.trees.quadrature import rules
from shapjobs.solvers.trees.simd import WORD, ZERO, prefetch, store

TILE_WORDS = 32  # rows whose indices are worked out together
TILE = TILE_WORDS * WORD
STRIDE = TILE + SQUARE  # between tables' indices, so that they do not share cache sets
CENSUS_ROWS = 16_384
SHIFT = 3  # x86 scales an index by at most 8 bytes for free, so where there is room it comes scaled by the other 8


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
        described = self._nodes, self._groups, self._clauses, self._bundles, self._census
        fill_tables(*described, rules(MAX_BITS), int(self._groups.bits.max()), entries)
        return entries

    def add(self, entries: np.ndarray, outcomes: np.ndarray, out: np.ndarray, start: int) -> None:
        targets, carried = targets_in(out, self._bundles.slots, start), aligned_zeros(outcomes.shape[1] * WORD * LANES)
        shift = SHIFT if self._groups.bits.max() + SHIFT <= MAX_BITS else 0
        _look_up(self._clauses, self._bundles, shift, entries, outcomes, carried, out, targets)


def targets_in(out: np.ndarray, slots: np.ndarray, start: int) -> np.ndarray:
    """Its last line takes the unused lanes."""
    return np.where(slots < 0, len(out) - 1, slots) * out.shape[1] + start


@inner
def index_rows(
    clauses: Clauses,
    group: int,
    outcomes: np.ndarray,
    word: int,
    met: np.ndarray,
    shift: int,
    index: np.ndarray,
    at: int,
) -> None:
    """Of a tile of rows, from `word` on, moved up by `shift` bits. So many lines of `met` must be 0."""
    words = min(TILE_WORDS, outcomes.shape[1] - word)
    for bit in range(shift + evaluate(clauses, group, outcomes, word, words, met[shift:]), MAX_BITS):
        for i in range(TILE_WORDS):
            met[bit, i] = 0
    for condition in range(clauses.start[clauses.first[group]], clauses.start[clauses.first[group + 1]]):
        for i in range(TILE_WORDS, 2 * TILE_WORDS, 8):  # the next tile's cache lines
            prefetch(outcomes, clauses.test[condition] * outcomes.shape[1] + word + i)
    for first in range(0, words, SQUARE // WORD):
        index_square(met, first, TILE_WORDS, index, at + first * WORD)


@inner
def index_place(row: int) -> int:
    return row // SQUARE * SQUARE + row % MAX_BITS * MAX_BITS + row % SQUARE // MAX_BITS


@kernel
def _count_indices(clauses: Clauses, outcomes: np.ndarray, rows: int, counts: np.ndarray) -> None:
    met, index = np.empty((MAX_BITS, TILE_WORDS), np.uint64), np.empty(TILE, np.uint16)
    first = 0
    for group in range(len(clauses.first) - 1):
        for word in range(0, outcomes.shape[1], TILE_WORDS):
            index_rows(clauses, group, outcomes, word, met, 0, index, 0)
            for row in range(min(TILE, rows - word * WORD)):
                counts[np.uint64(first + index[np.uint64(index_place(row))])] += 1
        first += 1 << (clauses.first[group + 1] - clauses.first[group])


@kernel
def _look_up(
    clauses: Clauses,
    bundles: Bundles,
    shift: int,
    entries: np.ndarray,
    outcomes: np.ndarray,
    carried: np.ndarray,
    out: np.ndarray,
    targets: np.ndarray,
) -> None:
    """`carried` holds each row's sums from one pass of a bundle to the next."""
    met, index = np.empty((MAX_BITS, TILE_WORDS), np.uint64), np.empty(PASS_TABLES * STRIDE, np.uint16)
    met.fill(0)
    rows, opens = outcomes.shape[1] * WORD, True
    for number in range(len(bundles.slots)):
        first, stop, closes = bundles.first[number], bundles.first[number + 1], bundles.closes[number]
        starts, lanes = bundles.start[first:stop], targets[number]
        # Fetch the next pass's tables meanwhile, in order; waiting for each miss costs a third of the time.
        ahead = bundles.start[stop]
        ahead_stop = bundles.start[bundles.first[min(number + 2, len(bundles.slots))]]
        pace = min((ahead_stop - ahead) // (rows // ROWS) + 1, ROWS)
        for tile in range(0, rows, TILE):
            for nth, group in enumerate(bundles.group[first:stop]):
                index_rows(clauses, group, outcomes, tile // WORD, met, shift, index, nth * STRIDE)
            for row in range(tile, min(tile + TILE, rows), ROWS):
                sums = splat_sums(ZERO) if opens else load_sums(carried, row * LANES)
                if shift:  # each has a constant step
                    sums = sum_entries(entries, starts, index, STRIDE, index_place(row - tile), LANES >> SHIFT, sums)
                else:
                    sums = sum_entries(entries, starts, index, STRIDE, index_place(row - tile), LANES, sums)
                if closes:
                    add_by_lane(sums, out, lanes, row)
                else:
                    store(carried, row * LANES, sums)
                for entry in range(ahead, min(ahead + pace, ahead_stop)):
                    prefetch(entries, entry * LANES)
                ahead += pace
        opens = closes
