"""Scores trees on every mixture along 64 permutations at once: 32 draws of one row, each in both directions.

Time runs from 0, when every input is the background row's, to the number of players, when every input is the
explained row's. A player's time is its position in the order. Where the two rows agree on a test, a permutation goes
their way at all times; where they differ, it goes the explained row's way from the tested player's time on. So a
permutation is at each node for one span of time, and the spans of all 64 pass down a tree together, as two vectors
of small integers. Branches that no permutation reaches are never visited, and the cost does not grow with the players.
"""

from typing import Any, NamedTuple

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.models.structure.forest import Forest
from shapjobs.solvers.mixtures.blocks import LANES, Paths, where_bit
from shapjobs.solvers.mixtures.differences import Differences, compare, packed_outcomes
from shapjobs.solvers.trees.entries import aligned_empty
from shapjobs.solvers.trees.outcomes import distinct_tests
from shapjobs.solvers.trees.simd import WORD, bit_places, larger, less, list_bits, load, read, smaller, store, write

GROVE = 1000  # nodes. Small trees are descended together, as a grove, so that no node waits on its parent
SPAN = 2 * WORD  # 64 beginnings, then 64 ends
LISTED_LEAVES = 64
_BIT_POSITIONS = bit_places()


class _Trees(NamedTuple):
    roots: np.ndarray
    groves: np.ndarray  # where each grove begins in `roots`
    splits: np.ndarray  # (nodes, 4): test, player, and the two children; a child that is a leaf is stored as ~node
    leaves: np.ndarray  # (nodes, 2): the number of the tree, and its first output
    value: np.ndarray  # (nodes, width)
    largest: int  # a bound on the number of leaves in one grove


class _Scratch(NamedTuple):
    """Holds the working arrays for one grove. Each node that the descent visits takes the next free slot."""

    nodes: np.ndarray  # the node in each slot
    spans: np.ndarray  # for each slot, when each of the 64 permutations enters the node, and when each leaves
    reached: np.ndarray  # 1 for a slot where any span is not empty
    pending: np.ndarray  # the slots of the splits that are next
    found: np.ndarray  # the slots of the leaves that are reached
    times: np.ndarray  # (players + 2, 64): when each player switches, then the end of time, then time 0
    row_leaves: np.ndarray  # the explained row's leaf in each tree
    places: np.ndarray  # the table for `list_bits`
    visits: np.ndarray  # each visit of a permutation to a leaf, as SPAN * slot + permutation, which indexes `spans`
    values: np.ndarray  # for each leaf's slot, its value less that of the explained row's leaf
    targets: np.ndarray  # for each leaf's slot, where its margin begins in a block's steps


class SpannedForest:
    """Holds a forest and its background, laid out for following permutations."""

    def __init__(self, forest: Forest, player_of: np.ndarray, background: np.ndarray) -> None:
        """Lay the forest out. `player_of` has the player of each column, and `background` is (rows, columns)."""
        test, self._tests = distinct_tests(forest)
        self._trees = _lay_out_trees(forest, test, player_of[forest.column])
        self._background = packed_outcomes(self._tests, background)

    def add(self, tested: np.ndarray, paths: Paths) -> None:
        """Add the trees' steps to `paths.steps`, for explained rows whose columns are `tested`."""
        differences = Differences.between(packed_outcomes(self._tests, tested), self._background)
        _add(self._trees, differences, _scratch_for(self._trees, paths.times.shape[2], paths.steps.shape[3] - 1), paths)


def _lay_out_trees(forest: Forest, test: np.ndarray, player: np.ndarray) -> _Trees:
    nodes = np.arange(len(test))
    roots = np.flatnonzero((forest.parent < 0) & (test >= 0))
    left = np.minimum(nodes + 1, nodes[-1])
    children = [np.where(test[child] < 0, ~child, child) for child in (left, np.minimum(forest.end[left], nodes[-1]))]
    splits = np.column_stack([test, player, *children]).astype(np.int32)
    leaves = np.column_stack([np.searchsorted(roots, nodes, "right") - 1, forest.output]).astype(np.int32)
    groves = np.flatnonzero(np.diff(roots // GROVE, prepend=-1, append=-1))
    largest = np.diff(np.r_[roots, len(nodes)][groves]).max(initial=0) // 2 + np.diff(groves).max(initial=0)
    return _Trees(roots, groves, splits, leaves, np.ascontiguousarray(forest.value, np.float32), int(largest))


def _scratch_for(trees: _Trees, players: int, end_of_time: int) -> _Scratch:
    time = np.int8 if end_of_time <= np.iinfo(np.int8).max else np.int16
    queue = 2 * trees.largest + 4
    times = aligned_empty((players + 2, WORD), time)
    times[players], times[players + 1] = end_of_time, 0
    return _Scratch(
        nodes=np.empty(queue, np.int32),
        spans=aligned_empty((queue * SPAN,), time),
        reached=np.empty(queue, np.int32),
        pending=np.empty(queue, np.int32),
        found=np.empty(queue, np.int32),
        times=times,
        row_leaves=np.empty(len(trees.roots), np.int32),
        places=_BIT_POSITIONS,
        visits=np.empty(LISTED_LEAVES * WORD + 8, np.int32),
        values=np.empty(queue, np.float32),
        targets=np.empty(queue, np.int32),
    )


@kernel
def _add(trees: _Trees, differences: Differences, scratch: _Scratch, paths: Paths) -> None:
    rows, blocks, _ = paths.picks.shape
    for row, block in np.ndindex(rows, blocks):
        compare(differences, row, paths.picks[row, block])
        if block == 0:
            _find_row_leaves(trees, differences.goes_right, scratch.row_leaves)
        _set_times(paths.times[row, block], scratch.times)
        for grove in range(len(trees.groves) - 1):
            roots = trees.roots[trees.groves[grove] : trees.groves[grove + 1]]
            leaf_count = _reach_leaves(trees.splits, roots, differences, scratch)
            for start in range(0, leaf_count, LISTED_LEAVES):
                leaf_slots = scratch.found[start : min(start + LISTED_LEAVES, leaf_count)]
                _add_steps(trees, leaf_slots, scratch, paths.steps[row, block])


@inner
def _find_row_leaves(trees: _Trees, goes_right: np.ndarray, row_leaves: np.ndarray) -> None:
    splits = trees.splits
    for tree in range(len(row_leaves)):
        node = trees.roots[tree]
        while node >= 0:
            node = read(splits, 4 * node + 2 + (read(goes_right, read(splits, 4 * node)) & 1))
        row_leaves[tree] = ~node


@inner
def _set_times(forwards: np.ndarray, times: np.ndarray) -> None:
    """Write each player's times: in 32 permutations from `forwards`, and then in their reverses."""
    end_of_time = times[len(forwards), 0]
    for player in range(len(forwards)):
        for lane in range(LANES):
            times[player, lane] = forwards[player, lane]
            times[player, LANES + lane] = end_of_time - forwards[player, lane]


@inner
def _reach_leaves(splits: np.ndarray, roots: np.ndarray, differences: Differences, scratch: _Scratch) -> int:
    """List in `scratch.found` the slots of the leaves that any permutation reaches, and return how many there are.

    The descent goes level by level, without a branch. Both children get a slot, and only then are the reached ones
    listed. If the address of a store depended on a comparison, the CPU would hold back the next node's loads, and take
    four times as long.
    """
    nodes = scratch.nodes
    spans = scratch.spans
    reached = scratch.reached
    pending = scratch.pending
    times = scratch.times
    first = load(times, (len(times) - 1) * WORD)
    last = load(times, (len(times) - 2) * WORD)
    for slot in range(len(roots)):
        nodes[slot] = roots[slot]
        pending[slot] = slot
        store(spans, SPAN * slot, first)
        store(spans, SPAN * slot + WORD, last)
    slots = len(roots)
    waiting = len(roots)
    leaves = 0
    while waiting:
        for i in range(waiting):
            parent = read(pending, i)
            slot = slots + 2 * i
            split = 4 * read(nodes, parent)
            begins = load(spans, SPAN * parent)
            ends = load(spans, SPAN * parent + WORD)
            test = read(splits, split)
            right = np.int64(read(differences.goes_right, test)) & 1
            turns = load(times, WORD * read(splits, split + 1))
            turns = where_bit(differences.differ, (test >> 3) * LANES, np.uint8(1 << (test & 7)), turns)
            _fill_slot(nodes, spans, reached, slot, read(splits, split + 2 + right), larger(begins, turns), ends)
            _fill_slot(nodes, spans, reached, slot + 1, read(splits, split + 3 - right), begins, smaller(ends, turns))
        level = slots
        slots = slots + 2 * waiting
        waiting = 0
        for slot in range(level, slots):
            here = read(reached, slot)
            is_leaf = read(nodes, slot) >> 31
            write(pending, waiting, np.int32(slot))
            write(scratch.found, leaves, np.int32(slot))
            waiting = waiting + (here & ~is_leaf)
            leaves = leaves + (here & is_leaf)
    return leaves


@inner
def _fill_slot(
    nodes: np.ndarray, spans: np.ndarray, reached: np.ndarray, slot: int, node: int, begins: Any, ends: Any
) -> None:
    write(nodes, slot, node)
    write(reached, slot, np.int32(less(begins, ends) != 0))
    store(spans, SPAN * slot, begins)
    store(spans, SPAN * slot + WORD, ends)


@inner
def _add_steps(trees: _Trees, leaf_slots: np.ndarray, scratch: _Scratch, steps: np.ndarray) -> None:
    """Add the value of each reached leaf where a permutation enters it, and take it off where it leaves.

    Values are relative to the explained row's leaf, where every permutation ends. That spares a third of the work.
    """
    spans = scratch.spans
    visits = scratch.visits
    values = scratch.values
    targets = scratch.targets
    width = trees.value.shape[1]
    for i in range(width):
        listed = 0
        for slot in leaf_slots:
            leaf = ~read(scratch.nodes, slot)
            row_leaf = read(scratch.row_leaves, read(trees.leaves, 2 * leaf))
            value = read(trees.value, leaf * width + i) - read(trees.value, row_leaf * width + i)
            write(values, slot, value)
            write(targets, slot, np.int32((read(trees.leaves, 2 * leaf + 1) + i) * steps.shape[1] * WORD))
            permutations = less(load(spans, SPAN * slot), load(spans, SPAN * slot + WORD))
            more = list_bits(permutations, np.int32(SPAN * slot), scratch.places, visits, listed)
            listed = more if value else listed
        for nth in range(listed):
            visit = np.int64(read(visits, nth))
            value = read(values, visit >> 7)
            permutation = read(targets, visit >> 7) + (visit & (WORD - 1))
            begin = permutation + WORD * read(spans, visit)
            end = permutation + WORD * read(spans, visit + WORD)
            write(steps, begin, read(steps, begin) + value)
            write(steps, end, read(steps, end) - value)
