"""Implements the table strategy, which explains a row with one look-up and one vector addition for each table."""

import numpy as np

from shapjobs.common.jit import kernel
from shapjobs.models.structure.forest import Forest
from shapjobs.solvers.trees.entries import (
    LANES,
    MAX_BITS,
    ROWS,
    SQUARE,
    add_by_lane,
    aligned_empty,
    aligned_zeros,
    load_sums,
    splat_sums,
    sum_entries,
)
from shapjobs.solvers.trees.quadrature import rules
from shapjobs.solvers.trees.simd import WORD, ZERO, prefetch, read, store
from shapjobs.solvers.trees.tables.build import fill_tables
from shapjobs.solvers.trees.tables.bundles import PASS_TABLES, Bundles, bundle
from shapjobs.solvers.trees.tables.clauses import build_clauses
from shapjobs.solvers.trees.tables.groups import Groups, Nodes
from shapjobs.solvers.trees.tables.indices import AHEAD, Lines, assign_lines, decide_lines, index_place, index_square

CENSUS_ROWS = 16_384
# An entry is 64 bytes, but x86 addressing multiplies an index by at most 8. So an index that has 3 bits to spare is
# stored multiplied by the other 8.
SHIFT = 3


class Tables:
    """Holds some groups, and the share of the background at each index of each group.

    `build` makes the entries separately, since they take at least 8 times the memory and may not fit in the budget.
    """

    def __init__(self, forest: Forest, nodes: Nodes, groups: Groups, background: np.ndarray | None, size: int) -> None:
        self._nodes = nodes
        self._groups = groups
        self._clauses, self._tests = build_clauses(forest, nodes, groups)
        self._shift = SHIFT if groups.bits.max() + SHIFT <= MAX_BITS else 0
        self._lines = assign_lines(self._clauses, self._tests, self._shift)
        self._bundles = bundle(nodes, groups, self._clauses)
        self._census = np.zeros(0) if background is None else self._count_background(background, size)
        self.entry_bytes = int(self._bundles.start[-1]) * LANES * 4
        arrays = (*self._clauses, *self._tests, *self._lines, *self._bundles, self._census)
        self.bytes = sum(array.nbytes for array in arrays)

    def decide(self, columns: np.ndarray, start: int, stop: int) -> np.ndarray:
        return decide_lines(self._clauses, self._tests, self._lines, columns, start, stop)

    def _count_background(self, background: np.ndarray, size: int) -> np.ndarray:
        """Return the share of the background's `size` rows at each index of each group in turn."""
        counts = np.zeros((1 << self._groups.bits.astype(np.int64)).sum())
        for start in range(0, size, CENSUS_ROWS):
            outcomes = self.decide(background, start, min(start + CENSUS_ROWS, background.shape[1]))
            _count_indices(self._lines, self._groups.bits, self._shift, outcomes, size - start, counts)
        return counts / size

    def build(self) -> np.ndarray:
        entries = aligned_zeros(self._bundles.start[-1] * LANES)
        described = self._nodes, self._groups, self._clauses, self._bundles, self._census
        fill_tables(*described, rules(MAX_BITS), int(self._groups.bits.max()), entries)
        return entries

    def add(self, entries: np.ndarray, outcomes: np.ndarray, out: np.ndarray, start: int, wanted: int) -> None:
        """Add the attributions of the first `wanted` rows to `out`. The rows after those are padding."""
        targets = targets_in(out, self._bundles.slots, start)
        carried = aligned_empty((outcomes.shape[1] * WORD, LANES), np.float32)
        index = aligned_empty((PASS_TABLES, SQUARE), np.uint16)
        _look_up(self._lines, self._bundles, self._shift, entries, outcomes, wanted, index, carried, out, targets)


def targets_in(out: np.ndarray, slots: np.ndarray, start: int) -> np.ndarray:
    """Return where in `out` each lane's slot begins. The last line of `out` takes the unused lanes."""
    return np.where(slots < 0, len(out) - 1, slots) * out.shape[1] + start


@kernel
def _count_indices(
    lines: Lines, bits: np.ndarray, shift: int, outcomes: np.ndarray, rows: int, counts: np.ndarray
) -> None:
    index = np.empty(SQUARE, np.uint16)
    first = 0
    for group in range(len(bits)):
        for square in range(0, outcomes.shape[1] * WORD, SQUARE):
            index_square(lines, group, outcomes, square, AHEAD, index, 0)
            for row in range(min(SQUARE, rows - square)):
                counts[np.uint64(first + (read(index, index_place(row)) >> shift))] += 1
        first += 1 << bits[group]


@kernel
def _look_up(
    lines: Lines,
    bundles: Bundles,
    shift: int,
    entries: np.ndarray,
    outcomes: np.ndarray,
    wanted: int,
    index: np.ndarray,
    carried: np.ndarray,
    out: np.ndarray,
    targets: np.ndarray,
) -> None:
    """Add up the entries that each row selects. `carried` holds its sums from one pass of a bundle to the next."""
    rows = len(carried)
    opens = True
    for pass_index in range(len(bundles.slots)):
        first = bundles.first[pass_index]
        stop = bundles.first[pass_index + 1]
        closes = bundles.closes[pass_index]
        starts = bundles.start[first:stop]
        lanes = targets[pass_index]
        # Fetch the next pass's tables meanwhile, in order; waiting for each miss costs a third of the time.
        entry = bundles.start[stop]
        last = bundles.start[bundles.first[min(pass_index + 2, len(bundles.slots))]]
        pace = min((last - entry) // (rows // ROWS) + 1, ROWS)
        # Every other pass goes backwards, so that it starts among the sums that are still in the cache.
        direction = -1 if pass_index % 2 else 1
        for nth in range(0, rows, SQUARE):
            square = nth if direction > 0 else rows - SQUARE - nth
            for table in range(first, stop):
                group = read(bundles.group, table)
                index_square(lines, group, outcomes, square, direction * AHEAD, index, (table - first) * SQUARE)
            for step in range(min(SQUARE, wanted - square + ROWS - 1) // ROWS):
                row = square + step * ROWS
                index_offset = index_place(step * ROWS)
                sums = splat_sums(ZERO) if opens else load_sums(carried, row * LANES)
                if shift:  # each has a constant step
                    sums = sum_entries(entries, starts, index, SQUARE, index_offset, LANES >> SHIFT, sums)
                else:
                    sums = sum_entries(entries, starts, index, SQUARE, index_offset, LANES, sums)
                if closes:
                    add_by_lane(sums, out, lanes, row)
                else:
                    store(carried, row * LANES, sums)
                for ahead in range(pace):
                    prefetch(entries, (entry + ahead) * LANES)
                entry = min(entry + pace, last)
        opens = closes
