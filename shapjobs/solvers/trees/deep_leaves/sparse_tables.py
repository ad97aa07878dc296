"""Implements the sparse strategy: of a leaf's table that is too large, fill only the entries that the rows select.

Inputs are correlated, so 16,000 rows select only about a thousand of a leaf's entries.
"""

from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.models.structure.forest import Forest
from shapjobs.solvers.trees.deep_leaves.leaf_entries import SCRATCH, Misses, by_background, by_cover, shapley_weights
from shapjobs.solvers.trees.entries import (
    LANES,
    MAX_BITS,
    ROWS,
    SQUARE,
    add_by_lane,
    aligned_zeros,
    lowest_bit,
    splat_sums,
    sum_entries,
)
from shapjobs.solvers.trees.quadrature import rules
from shapjobs.solvers.trees.simd import WORD, ZERO, less, load, read, splat, store, write
from shapjobs.solvers.trees.tables.bundles import pack
from shapjobs.solvers.trees.tables.clauses import Clauses, build_clauses
from shapjobs.solvers.trees.tables.groups import Groups, Nodes
from shapjobs.solvers.trees.tables.indices import AHEAD, Lines, assign_lines, decide_lines, index_place, index_square
from shapjobs.solvers.trees.tables.lookup import targets_in

BUNDLE_TABLES = 8  # tables in a bundle. Their entries in use must stay in the core's own cache


class Layout(NamedTuple):
    """Lists the tables. There is one for each leaf and each output to which it adds."""

    first: np.ndarray  # (bundles + 1,) spans of tables
    leaf: np.ndarray
    value: np.ndarray
    bits: np.ndarray  # (tables, LANES): the bit that each lane's player has in the index, or 0 if it is unused


class _Indices(NamedTuple):
    """Holds room for finding which entries of a leaf's table the rows select."""

    of_row: np.ndarray  # (tables, rows): each row's index
    seen: np.ndarray  # 1 for each index that a row has; all 0 between uses
    distinct: np.ndarray


class SparseTables:
    entry_bytes = 0

    def __init__(self, forest: Forest, nodes: Nodes, groups: Groups, background: np.ndarray | None, size: int) -> None:
        self._clauses, self._tests = build_clauses(forest, nodes, groups)
        self._lines = assign_lines(self._clauses, self._tests)
        self._layout, self._slots = _lay_out(nodes, groups, self._clauses)
        self._misses = self._count_background(groups, background, size)
        arrays = (*self._clauses, *self._tests, *self._lines, *self._layout, *self._misses)
        self.bytes = sum(array.nbytes for array in arrays)

    def decide(self, columns: np.ndarray, start: int, stop: int) -> np.ndarray:
        return decide_lines(self._clauses, self._tests, self._lines, columns, start, stop)

    def _count_background(self, groups: Groups, background: np.ndarray | None, size: int) -> Misses:
        """Return the sets of players that the background misses. The list is empty if there is no background."""
        most = int(np.minimum(1 << groups.bits, size).sum()) + WORD  # a word of them is read at once
        first = np.zeros(len(groups.root) + 1, np.int64)
        misses = Misses(first, np.zeros(most, np.uint16), np.zeros(most, np.float32))
        if background is not None:
            outcomes = self.decide(background, 0, background.shape[1])
            counts = np.zeros(2**MAX_BITS, np.int64)
            _count_misses(self._clauses, self._lines, outcomes, size, misses, _scratch(outcomes, 1), counts)
        return Misses(first, *(array[: first[-1] + WORD].copy() for array in misses[1:]))

    def build(self) -> np.ndarray:
        return np.zeros(0, np.float32)

    def add(self, entries: np.ndarray, outcomes: np.ndarray, out: np.ndarray, start: int, wanted: int) -> None:
        _add_attributions(
            (self._clauses, self._lines, self._layout, self._misses),
            (shapley_weights(), rules(MAX_BITS)),
            outcomes,
            min(wanted, outcomes.shape[1] * WORD),
            (_scratch(outcomes, BUNDLE_TABLES), _room_for_entries(outcomes), aligned_zeros(SCRATCH)),
            out,
            targets_in(out, self._slots, start),
        )


def _lay_out(nodes: Nodes, groups: Groups, clauses: Clauses) -> tuple[Layout, np.ndarray]:
    """Pack the leaves' tables into bundles. Return the layout, and the slots as (bundles, lanes)."""
    value_column, leaf = np.nonzero(nodes.value[groups.root].T)
    sizes = groups.bits[leaf].astype(np.int64)
    spans = np.r_[0, np.cumsum(sizes)]
    table = np.repeat(np.arange(len(leaf)), sizes)
    bit = np.arange(spans[-1]) - spans[table]
    output = nodes.output[groups.root[leaf]] + value_column
    slots = output[table] * nodes.players + clauses.player[clauses.first[leaf[table]] + bit]
    bundle_of, lane, bundle_slots = pack(slots, spans, BUNDLE_TABLES)
    bits = np.zeros((len(leaf), LANES), np.uint32)
    bits[table, lane] = 1 << bit
    order = np.argsort(bundle_of, kind="stable")
    first = np.searchsorted(bundle_of[order], np.arange(len(bundle_slots) + 1))
    value = nodes.value[groups.root[leaf], value_column].astype(np.float32)
    return Layout(first, leaf[order], value[order], bits[order]), bundle_slots


def _scratch(outcomes: np.ndarray, tables: int) -> _Indices:
    of_row = np.empty((tables, outcomes.shape[1] * WORD + SQUARE), np.uint16)
    return _Indices(of_row, np.zeros(2**MAX_BITS, np.int8), np.empty(2**MAX_BITS, np.uint16))


def _room_for_entries(outcomes: np.ndarray) -> np.ndarray:
    return aligned_zeros(BUNDLE_TABLES * outcomes.shape[1] * WORD * LANES)


@inner
def _distinct_indices(
    clauses: Clauses,
    lines: Lines,
    leaf: int,
    outcomes: np.ndarray,
    index: np.ndarray,
    seen: np.ndarray,
    distinct_indices: np.ndarray,
) -> int:
    """Set each row's `index`, list the distinct indices, and return how many there are. `seen` is left all 0."""
    for square in range(0, outcomes.shape[1] * WORD, SQUARE):
        index_square(lines, leaf, outcomes, square, AHEAD, index, square)
    for row in range(outcomes.shape[1] * WORD):
        write(seen, read(index, row), 1)
    count = 0
    zeros = splat(np.int8(0))
    for start in range(0, 1 << (clauses.first[leaf + 1] - clauses.first[leaf]), WORD):
        marks = less(zeros, load(seen, start))
        store(seen, start, zeros)
        while marks:
            write(distinct_indices, count, start + lowest_bit(marks))
            marks = marks & (marks - np.uint64(1))
            count = count + 1
    return count


@inner
def _renumber(index: np.ndarray, rows: int, distinct: np.ndarray, entry_of: np.ndarray) -> None:
    """Replace each row's index by its position in `distinct`, which is where its entry was written."""
    for entry in range(len(distinct)):
        write(entry_of, distinct[entry], entry)
    for row in range(rows):
        write(index, row, read(entry_of, read(index, row)))


@kernel
def _count_misses(
    clauses: Clauses,
    lines: Lines,
    outcomes: np.ndarray,
    rows: int,
    misses: Misses,
    indices: _Indices,
    counts: np.ndarray,
) -> None:
    """Fill `misses` from the outcomes of the background's rows."""
    index, seen, distinct_indices = indices
    used = 0
    for leaf in range(len(clauses.first) - 1):
        distinct = _distinct_indices(clauses, lines, leaf, outcomes, index[0], seen, distinct_indices)
        for row in range(rows):
            counts[read(index, index_place(row))] += 1
        everyone = (1 << (clauses.first[leaf + 1] - clauses.first[leaf])) - 1
        for nth in range(distinct):
            count = counts[distinct_indices[nth]]
            if count:  # padding has indices too
                misses.players[used] = everyone ^ distinct_indices[nth]
                misses.share[used] = count / rows
                counts[distinct_indices[nth]] = 0
                used = used + 1
        misses.first[leaf + 1] = used


@kernel
def _add_attributions(
    leaves: tuple[Clauses, Lines, Layout, Misses],
    constants: tuple[np.ndarray, np.ndarray],
    outcomes: np.ndarray,
    rows: int,
    room: tuple[_Indices, np.ndarray, np.ndarray],
    out: np.ndarray,
    targets: np.ndarray,
) -> None:
    """For each bundle, work out the entries that these rows select, and add them to `out`.

    `outcomes` is (lines, words of rows), `out` is (slots, rows), and `targets` is (bundles, lanes) of offsets in `out`.
    """
    clauses, lines, layout, misses = leaves
    weights, rules = constants
    (index, seen, distinct_indices), entries, scratch = room
    starts = np.zeros(BUNDLE_TABLES + 1, np.int64)
    entry_of = np.empty(2**MAX_BITS, np.uint16)
    for bundle in range(len(targets)):
        first = layout.first[bundle]
        stop = layout.first[bundle + 1]
        for table in range(first, stop):
            leaf = layout.leaf[table]
            value = layout.value[table]
            bits = layout.bits[table]
            wanted = distinct_indices[
                : _distinct_indices(clauses, lines, leaf, outcomes, index[table - first], seen, distinct_indices)
            ]
            shares = clauses.share[clauses.first[leaf] : clauses.first[leaf + 1]]
            table_entries = entries[starts[table - first] * LANES :]
            if misses.first[-1]:
                by_background(misses, leaf, len(shares), weights, value, bits, wanted, table_entries)
            else:
                by_cover(shares, rules[(len(shares) + 1) // 2], value, bits, wanted, table_entries, scratch)
            starts[table - first + 1] = starts[table - first] + len(wanted)
            _renumber(index[table - first], outcomes.shape[1] * WORD, wanted, entry_of)
        table_starts = starts[: stop - first]
        lanes = targets[bundle]
        for row in range(0, rows, ROWS):
            sums = sum_entries(entries, table_starts, index, index.shape[1], index_place(row), LANES, splat_sums(ZERO))
            add_by_lane(sums, out, lanes, row)
