"""What the trees give for every mixture along 64 permutations at once: 32 draws of one row, each in both directions.

Time runs from 0, when every input is the background row's, to the number of players, when every input is the
explained row's. A player's time is its place in the order. Where the two rows agree on a test, a permutation goes
their way at all times; where they differ, it goes the explained row's way from the tested player's time on. So a
permutation is at each node for one span of time, and the spans of all 64 pass down a tree together, as two vectors
of small integers. Branches that no permutation reaches are never visited, which is what lets this serve deep trees.
"""

from typing import Any, NamedTuple

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.models.structure.forest import Forest
from shapjobs.solvers.trees.simd import (
    WORD,
    bit_places,
    larger,
    less,
    list_bits,
    load,
    read,
    smaller,
    store,
    where_twice,
    write,
)

BLOCK = 32  # draws
GROVE = 1000  # nodes. Small trees are descended together, so that no node waits on its parent
SPAN = 2 * WORD  # 64 beginnings, then 64 ends
LISTED_LEAVES = 64


class Trees(NamedTuple):
    roots: np.ndarray
    groves: np.ndarray  # where each run of roots begins
    splits: np.ndarray  # (nodes, 4): test, player, and the two children; a leaf is its number's complement
    leaves: np.ndarray  # (nodes, 2): the number of the tree, and its first output
    value: np.ndarray  # (nodes, width)
    largest: int  # the leaves of the largest grove


class Scratch(NamedTuple):
    nodes: np.ndarray  # the one in each slot
    spans: np.ndarray  # of each slot
    reached: np.ndarray  # 1 for a slot where any span is not empty
    pending: np.ndarray  # the slots of the splits that are next
    found: np.ndarray  # the slots of leaves
    differ: np.ndarray  # for each test, the draws whose background row goes the other way
    times: np.ndarray  # (players + 2, 64): each player's, then the end of time, then its beginning
    own: np.ndarray  # the explained row's leaf in each tree
    places: np.ndarray
    visits: np.ndarray  # of permutations to some leaves, each as the place of its beginning among those leaves' spans
    values: np.ndarray  # of those leaves
    targets: np.ndarray  # where their margins begin in `steps`
    steps: np.ndarray  # (margins, players + 2, 64): by how much a margin changes at each time


def packed(forest: Forest, test: np.ndarray, player: np.ndarray) -> Trees:
    nodes = np.arange(len(test))
    roots = np.flatnonzero((forest.parent < 0) & (test >= 0))
    left = np.minimum(nodes + 1, nodes[-1])
    children = [np.where(test[child] < 0, ~child, child) for child in (left, np.minimum(forest.end[left], nodes[-1]))]
    splits = np.column_stack([test, player, *children]).astype(np.int32)
    leaves = np.column_stack([np.searchsorted(roots, nodes, "right") - 1, forest.output]).astype(np.int32)
    groves = np.flatnonzero(np.diff(roots // GROVE, prepend=-1, append=-1))
    largest = np.diff(np.r_[roots, len(nodes)][groves]).max(initial=0) // 2 + np.diff(groves).max(initial=0)
    return Trees(roots, groves, splits, leaves, np.ascontiguousarray(forest.value, np.float32), int(largest))


def scratch_for(trees: Trees, margins: int, players: int, tests: int) -> Scratch:
    time = np.int8 if players < np.iinfo(np.int8).max else np.int16
    queue = 2 * trees.largest + 4
    times = _aligned((players + 2) * WORD, time).reshape(-1, WORD)
    times[players], times[players + 1] = players + 1, 0
    return Scratch(
        nodes=np.empty(queue, np.int32),
        spans=_aligned(queue * SPAN, time),
        reached=np.empty(queue, np.int32),
        pending=np.empty(queue, np.int32),
        found=np.empty(queue, np.int32),
        differ=np.empty(tests, np.uint32),
        times=times,
        own=np.empty(len(trees.roots), np.int32),
        places=_PLACES,
        visits=np.empty(LISTED_LEAVES * WORD + 8, np.int32),
        values=np.empty(queue, np.float32),
        targets=np.empty(queue, np.int32),
        steps=_aligned(margins * (players + 2) * WORD, np.float32).reshape(margins, -1, WORD),
    )


_PLACES = bit_places()


def _aligned(count: int, dtype: type) -> np.ndarray:
    """Beginning on a cache line, so that no vector straddles two."""
    memory: np.ndarray = np.empty(count + WORD, dtype)
    start = -memory.ctypes.data % 64 // memory.itemsize
    return memory[start : start + count]


@kernel
def add_trees(
    trees: Trees,
    own: np.ndarray,
    other: np.ndarray,
    starts: np.ndarray,
    orders: np.ndarray,
    scratch: Scratch,
    permutations: np.ndarray,
) -> None:
    """`own` and `other` are outcomes: the rows', and those of a sequence in which each block has its start."""
    rows, draws, _ = orders.shape
    for row in range(rows):
        mine = own[row // BLOCK]
        bit = row % BLOCK
        _find_own_leaves(trees, mine, bit, scratch.own)
        for first in range(0, draws, BLOCK):
            count = min(draws - first, BLOCK)
            _set_times(orders[row, first : first + count], scratch.times)
            _compare(mine, bit, other, starts[row, first // BLOCK], count, scratch.differ)
            scratch.steps.fill(0)
            for grove in range(len(trees.groves) - 1):
                stop = _reach_leaves(
                    trees.splits, trees.roots[trees.groves[grove] : trees.groves[grove + 1]], mine, bit, scratch
                )
                for start in range(0, stop, LISTED_LEAVES):
                    _add_steps(trees, scratch.found[start : min(start + LISTED_LEAVES, stop)], scratch)
            _accumulate(scratch.steps, count, permutations, row, first)


@inner
def _find_own_leaves(trees: Trees, mine: np.ndarray, bit: int, own: np.ndarray) -> None:
    splits = trees.splits
    for tree in range(len(own)):
        node = trees.roots[tree]
        while node >= 0:
            node = read(splits, 4 * node + 2 + (read(mine, read(splits, 4 * node)) >> bit & 1))
        own[tree] = ~node


@inner
def _set_times(orders: np.ndarray, times: np.ndarray) -> None:
    draws, players = orders.shape
    for draw in range(draws):
        for place in range(players):
            player = np.uint16(orders[draw, place])
            times[player, draw], times[player, BLOCK + draw] = place + 1, players - place


@inner
def _compare(mine: np.ndarray, bit: int, other: np.ndarray, start: int, count: int, differ: np.ndarray) -> None:
    low = other[start // BLOCK]
    high = other[start // BLOCK + 1]
    shift = np.uint32(start % BLOCK)
    used = np.uint32((1 << count) - 1)
    up = np.uint32(BLOCK - 1 - shift)
    sign = np.uint32(BLOCK - 1 - bit)
    for test in range(len(differ)):
        theirs = np.uint32(low[test] >> shift) | np.uint32(np.uint32(high[test] << up) << np.uint32(1))
        differ[test] = (theirs ^ np.uint32(np.int32(mine[test] << sign) >> np.int32(BLOCK - 1))) & used


@inner
def _reach_leaves(splits: np.ndarray, roots: np.ndarray, mine: np.ndarray, bit: int, scratch: Scratch) -> int:
    """List the slots of the leaves that any permutation reaches, and count them. Level by level, and without a branch.

    Both children get a slot, and only then are the reached ones listed. If the place of a store depended on a
    comparison, the CPU would hold back the next node's loads, and take four times as long.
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
            right = np.int64(read(mine, test)) >> bit & 1
            turns = where_twice(read(scratch.differ, test), load(times, WORD * read(splits, split + 1)), first)
            _put(nodes, spans, reached, slot, read(splits, split + 2 + right), larger(begins, turns), ends)
            _put(nodes, spans, reached, slot + 1, read(splits, split + 3 - right), begins, smaller(ends, turns))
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
def _put(
    nodes: np.ndarray, spans: np.ndarray, reached: np.ndarray, slot: int, node: int, begins: Any, ends: Any
) -> None:
    write(nodes, slot, node)
    write(reached, slot, np.int32(less(begins, ends) != 0))
    store(spans, SPAN * slot, begins)
    store(spans, SPAN * slot + WORD, ends)


@inner
def _add_steps(trees: Trees, found: np.ndarray, scratch: Scratch) -> None:
    """Values are relative to the row's own leaf, where every permutation ends. That spares a third of the work."""
    spans = scratch.spans
    visits = scratch.visits
    values = scratch.values
    targets = scratch.targets
    steps = scratch.steps
    width = trees.value.shape[1]
    for i in range(width):
        listed = 0
        for slot in found:
            leaf = ~read(scratch.nodes, slot)
            own = read(scratch.own, read(trees.leaves, 2 * leaf))
            value = read(trees.value, leaf * width + i) - read(trees.value, own * width + i)
            write(values, slot, value)
            write(targets, slot, np.int32((read(trees.leaves, 2 * leaf + 1) + i) * steps.shape[1] * WORD))
            permutations = less(load(spans, SPAN * slot), load(spans, SPAN * slot + WORD))
            more = list_bits(permutations, np.int32(SPAN * slot), scratch.places, visits, listed)
            listed = more if value else listed
        for number in range(listed):
            visit = np.int64(read(visits, number))
            value = read(values, visit >> 7)
            permutation = read(targets, visit >> 7) + (visit & (WORD - 1))
            begin = permutation + WORD * read(spans, visit)
            end = permutation + WORD * read(spans, visit + WORD)
            write(steps, begin, read(steps, begin) + value)
            write(steps, end, read(steps, end) - value)


@inner
def _accumulate(steps: np.ndarray, count: int, permutations: np.ndarray, row: int, first: int) -> None:
    (margins, rows, _, draws, cuts) = permutations.shape
    times = steps.shape[1]
    for margin in range(margins):
        at = margin * times * WORD
        for time in range(2, cuts):
            store(steps, at + time * WORD, load(steps, at + time * WORD) + load(steps, at + (time - 1) * WORD))
        for draw in range(count):
            before = ((margin * rows + row) * 2 * draws + first + draw) * cuts
            after = before + draws * cuts + cuts - 1
            for time in range(1, cuts):
                write(
                    permutations,
                    before + time,
                    read(permutations, before + time) + read(steps, at + time * WORD + draw),
                )
                write(
                    permutations,
                    after - time,
                    read(permutations, after - time) + read(steps, at + time * WORD + BLOCK + draw),
                )
