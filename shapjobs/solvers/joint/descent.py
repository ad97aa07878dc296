"""Computes the exact attributions for `masked`, by descending each tree with sets of background rows.

A state is a set of players that must come from the explained row, a set that must come from the background row, and
the background rows that reach a node on those terms. It is the recursion of interventional TreeSHAP (Lundberg and
others, 2020), for many background rows at once. A test decides a player only for the rows where that player matters.

A state takes three words. In `sets`, bit b says that the path's player b comes from the explained row, and bit b + 32
that it comes from the background row. `low` and `high` have a bit for each of the 128 background rows.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import inlined, inner, kernel
from shapjobs.models.structure.forest import Forest
from shapjobs.models.structure.inputs import Unsupported
from shapjobs.solvers.trees.simd import count_bits, loader, read, splatter, store, write

LANES = 128  # background rows in a pass
MOST_ARITY = 8  # the most players that one test may read
PATH_PLAYERS = 32  # the most on the path to one leaf. They are numbered along the path, so two sets fit in one word

_load8, _splat8 = loader(8), splatter(8)


class MaskedNodes(NamedTuple):
    """Holds a forest's nodes, in the forest's order, as the kernels here need them."""

    end: np.ndarray
    depth: np.ndarray
    side: np.ndarray  # 1 for a right child
    arity: np.ndarray  # the number of players that the node's test reads; 0 at a leaf
    masks: np.ndarray  # the index of the first mask of the node's test
    start: np.ndarray  # its span of `players` and `bits`: its test's players or, at a leaf, its path's
    players: np.ndarray
    bits: np.ndarray  # each of those players' number on the path, which is its bit in a state's sets
    value: np.ndarray
    output: np.ndarray
    gains: np.ndarray  # [a, b]: each player's gain, if `a` come from the explained row and `b` from the background row
    ones: np.ndarray  # (256, 8): the bits of each byte


def layout(forest: Forest, test: np.ndarray, players: Sequence[tuple[int, ...]], first: np.ndarray) -> MaskedNodes:
    """Lay the forest out for the kernels. For each test, `players` has its players and `first` its first mask."""
    paths: list[tuple[int, ...]] = []
    listed: list[tuple[int, ...]] = []
    depth = np.zeros(len(test), np.int64)
    for node, (parent, node_test) in enumerate(zip(forest.parent.tolist(), test.tolist(), strict=True)):
        path = paths[parent] if parent >= 0 else ()
        paths.append(
            path if node_test < 0 else path + tuple(player for player in players[node_test] if player not in path)
        )
        listed.append(path if node_test < 0 else players[node_test])
        depth[node] = depth[parent] + 1 if parent >= 0 else 0
    if max(map(len, paths)) > PATH_PLAYERS:
        raise Unsupported(f"its trees mix columns, and read more than {PATH_PLAYERS} on the way to one leaf")
    sizes = np.array(list(map(len, listed)))
    counts = range(PATH_PLAYERS + 1)
    return MaskedNodes(
        end=forest.end.astype(np.int64),
        depth=depth,
        side=((forest.parent >= 0) & (forest.parent != np.arange(len(test)) - 1)).astype(np.int64),
        arity=np.where(test < 0, 0, sizes),
        masks=first[test],
        start=np.r_[0, np.cumsum(sizes)],
        players=np.array([player for node_players in listed for player in node_players], np.int64),
        bits=np.array(
            [path.index(player) for path, node_players in zip(paths, listed, strict=True) for player in node_players]
        ),
        value=np.ascontiguousarray(forest.value),
        output=forest.output.astype(np.int64),
        gains=np.array([[1 / (a * math.comb(a + b, a)) if a else 0 for b in counts] for a in counts], np.float32),
        ones=(np.arange(256)[:, None] >> np.arange(8) & 1).astype(np.float32),
    )


class _Scratch(NamedTuple):
    states: np.ndarray  # a list of states for each depth and side, at 2 * depth + side
    counts: np.ndarray  # the number of words in use in each list
    cases: np.ndarray  # see `_list_cases`
    known: np.ndarray  # a cache: for each way that a test's players are already decided, a node and its span of cases
    pending: np.ndarray  # the stack of `_list_cases`
    sums: np.ndarray  # the attribution of each player on the path, for a leaf whose value is 1


@kernel
def attributions(nodes: MaskedNodes, masks: np.ndarray, size: int, capacity: int, found: np.ndarray) -> int:
    """Add each row's attributions, summed over the `size` background rows, to `found`.

    Return how many rows were done before one had more states than `capacity`.
    """
    lists = 2 * (nodes.depth.max() + 1)
    widest = nodes.arity.max()
    scratch = _Scratch(
        np.empty((lists, 3 * capacity), np.int64),
        np.zeros(lists, np.int64),
        np.empty((5**widest + 1, 5), np.int64),
        np.empty((4**widest, 3), np.int64),
        np.empty((widest * (widest + 1) + 1, 5), np.int64),
        np.empty(PATH_PLAYERS, np.float32),
    )
    for row in range(len(masks)):
        for part in range(masks.shape[1]):
            scratch.known[:] = -1
            if not _descend(nodes, masks[row, part].view(np.int64), size - LANES * part, scratch, found[row]):
                found[row] = 0
                return row
    return len(masks)


@inner
def _descend(nodes: MaskedNodes, masks: np.ndarray, rows_left: int, scratch: _Scratch, out: np.ndarray) -> bool:
    """Carry the states down every tree for one pass of background rows. Return False if a list of states overflows."""
    states, counts = scratch.states, scratch.counts
    node = 0
    while node < len(nodes.end):
        depth = read(nodes.depth, node)
        here = 2 * depth + read(nodes.side, node)
        if depth == 0:
            counts[0] = _emit(states[0], 0, 0, _first_bits(rows_left), _first_bits(rows_left - 64))
        arity = read(nodes.arity, node)
        if read(counts, here) == 0:
            node = nodes.end[node]
            continue
        if arity == 0:
            _attribute(nodes, node, states[here], counts[here], scratch.sums, out)
        elif arity == 1:
            if not _split_by_one(nodes, node, masks, states, counts, here, 2 * depth + 2):
                return False
        elif not _split_by_several(nodes, node, masks, scratch, here):
            return False
        node += 1
    return True


@inner
def _first_bits(count: int) -> int:
    """Return a word whose lowest `count` bits are set."""
    return -1 if count >= 64 else (1 << max(count, 0)) - 1


@inlined
def _emit(states: np.ndarray, at: int, sets: int, low: int, high: int) -> int:
    """Append a state, and return the new end of the list.

    A state without rows is written too, and then written over. That spares a branch which cannot be predicted.
    """
    write(states, at, sets)
    write(states, at + 1, low)
    write(states, at + 2, high)
    return at + 3 * ((low | high) != 0)


@inlined
def _attribute(nodes: MaskedNodes, leaf: int, states: np.ndarray, used: int, sums: np.ndarray, out: np.ndarray) -> None:
    """Share a leaf's value among the players of the states that reach it."""
    start = nodes.start[leaf]
    players = nodes.start[leaf + 1] - start
    gains, ones = nodes.gains, nodes.ones
    for first in range(0, players, 16):
        gained = lost = more_gained = more_lost = _splat8(np.float32(0))
        for at in range(0, used, 3):
            sets = read(states, at)
            from_row = count_bits(sets & 0xFFFFFFFF)
            from_background = count_bits(sets) - from_row
            row_count = np.float32(count_bits(read(states, at + 1)) + count_bits(read(states, at + 2)))
            gain = _splat8(row_count * read(gains, from_row * (PATH_PLAYERS + 1) + from_background))
            loss = _splat8(row_count * read(gains, from_background * (PATH_PLAYERS + 1) + from_row))
            sets >>= first
            gained = gained + gain * _load8(ones, 8 * (sets & 255))
            lost = lost + loss * _load8(ones, 8 * (sets >> 32 & 255))
            more_gained = more_gained + gain * _load8(ones, 8 * (sets >> 8 & 255))
            more_lost = more_lost + loss * _load8(ones, 8 * (sets >> 40 & 255))
        store(sums, first, gained - lost)
        store(sums, first + 8, more_gained - more_lost)
    for i in range(nodes.value.shape[1]):
        value = nodes.value[leaf, i]
        line = (nodes.output[leaf] + i) * out.shape[1]
        for bit in range(players):
            offset = line + read(nodes.players, start + bit)
            write(out, offset, read(out, offset) + value * read(sums, bit))


@inlined
def _split_by_one(
    nodes: MaskedNodes, node: int, masks: np.ndarray, states: np.ndarray, counts: np.ndarray, here: int, below: int
) -> bool:
    """Send the states of list `here` down a test that reads one player. Return False if a list would overflow.

    The children's lists are `below` and the next. Background rows that go the explained row's way follow it, `along`.
    The others go along if the player comes from the explained row, and `away` if it comes from the background row.
    """
    if 2 * counts[here] + 3 > states.shape[1]:
        return False
    first = nodes.masks[node]
    bit = nodes.bits[nodes.start[node]]
    way = masks[first + 1, 0] & 1  # the explained row's
    differ_low = masks[first, 0] ^ -way
    differ_high = masks[first, 1] ^ -way
    source, along, away = states[here], states[below + way], states[below + 1 - way]
    went_along = went_away = 0
    for at in range(0, counts[here], 3):
        sets, low, high = read(source, at), read(source, at + 1), read(source, at + 2)
        unless_from_row = (sets >> bit & 1) - 1
        unless_from_background = (sets >> (bit + 32) & 1) - 1
        may_leave_low = low & differ_low & unless_from_row
        may_leave_high = high & differ_high & unless_from_row
        went_along = _emit(along, went_along, sets, low ^ may_leave_low, high ^ may_leave_high)
        stay_low, stay_high = may_leave_low & unless_from_background, may_leave_high & unless_from_background
        went_along = _emit(along, went_along, sets | 1 << bit, stay_low, stay_high)
        went_away = _emit(away, went_away, sets | 1 << (bit + 32), may_leave_low, may_leave_high)
    counts[below + way] = went_along
    counts[below + 1 - way] = went_away
    return True


@inlined
def _split_by_several(nodes: MaskedNodes, node: int, masks: np.ndarray, scratch: _Scratch, here: int) -> bool:
    """Send the states down a test that reads several players. Return False if a list would overflow."""
    states, counts, cases, known, pending, _ = scratch
    arity = nodes.arity[node]
    bits = nodes.bits[nodes.start[node] : nodes.start[node] + arity]
    test_masks = masks[nodes.masks[node] :]
    below = 2 * nodes.depth[node] + 2
    source, left, right = states[here], states[below], states[below + 1]
    went_left = went_right = listed = 0
    for at in range(0, counts[here], 3):
        sets, low, high = read(source, at), read(source, at + 1), read(source, at + 2)
        both = 0
        for j in range(arity):
            both |= (sets >> read(bits, j) & 0x100000001) << j
        from_row = both & 255
        key = 3 * (from_row | both >> 32 << arity)
        if read(known, key) != node:
            write(known, key, node)
            write(known, key + 1, listed)
            undecided = ~(both | both >> 32) & (1 << arity) - 1
            listed = _list_cases(test_masks, bits, from_row, undecided, cases, listed, pending)
            write(known, key + 2, listed)
        if max(went_left, went_right) + 3 * (read(known, key + 2) - read(known, key + 1)) > len(left):
            return False
        for case in range(5 * read(known, key + 1), 5 * read(known, key + 2), 5):
            more = sets | read(cases, case)
            went_left = _emit(left, went_left, more, low & read(cases, case + 1), high & read(cases, case + 2))
            went_right = _emit(right, went_right, more, low & read(cases, case + 3), high & read(cases, case + 4))
    counts[below] = went_left
    counts[below + 1] = went_right
    return True


@inlined
def _list_cases(
    masks: np.ndarray, bits: np.ndarray, from_row: int, undecided: int, cases: np.ndarray, at: int, pending: np.ndarray
) -> int:
    """Append to `cases`, from line `at` on, the ways to settle a test by deciding few players. Return the new end.

    `from_row` and `undecided` are masks over the test's players. A case is five words: the decisions to add to a
    state's `sets`, two words of the background rows that then go left, and two of those that go right. A line of
    `pending` is `from_row`, `undecided`, the decisions so far, and two words of the rows that are not yet settled.
    """
    waiting = _write_line(pending, 0, from_row, undecided, 0, -1, -1)
    while waiting:
        waiting -= 1
        from_row, undecided, sets = pending[waiting, 0], pending[waiting, 1], pending[waiting, 2]
        low, high = pending[waiting, 3], pending[waiting, 4]
        left_low, left_high, right_low, right_high = low, high, low, high
        subset = undecided
        while True:
            goes_low, goes_high = read(masks, 2 * (from_row | subset)), read(masks, 2 * (from_row | subset) + 1)
            left_low, left_high = left_low & ~goes_low, left_high & ~goes_high
            right_low, right_high = right_low & goes_low, right_high & goes_high
            if subset == 0:
                break
            subset = (subset - 1) & undecided
        settled_low, settled_high = left_low | right_low, left_high | right_high
        _write_line(cases, at, sets, left_low, left_high, right_low, right_high)
        if settled_low | settled_high:
            at += 1
        low, high = low ^ settled_low, high ^ settled_high
        while low | high:
            player = undecided & -undecided
            undecided ^= player
            matters_low, matters_high = _where_it_matters(masks, from_row, undecided, player)
            matters_low, matters_high = matters_low & low, matters_high & high
            if matters_low | matters_high:
                bit = 1 << bits[count_bits(player - 1)]
                waiting = _write_line(
                    pending, waiting, from_row | player, undecided, sets | bit, matters_low, matters_high
                )
                waiting = _write_line(
                    pending, waiting, from_row, undecided, sets | bit << 32, matters_low, matters_high
                )
                low, high = low ^ matters_low, high ^ matters_high
    return at


@inlined
def _where_it_matters(masks: np.ndarray, from_row: int, undecided: int, player: int) -> tuple[int, int]:
    """Return the background rows for which this player can change the test's outcome, as two words."""
    low = high = 0
    subset = undecided
    while True:
        without, with_it = 2 * (from_row | subset), 2 * (from_row | subset | player)
        low |= read(masks, without) ^ read(masks, with_it)
        high |= read(masks, without + 1) ^ read(masks, with_it + 1)
        if subset == 0:
            return low, high
        subset = (subset - 1) & undecided


@inlined
def _write_line(lines: np.ndarray, at: int, first: int, second: int, third: int, fourth: int, fifth: int) -> int:
    """Write five numbers as line `at`, and return the number of the next line."""
    for i, number in enumerate((first, second, third, fourth, fifth)):
        write(lines, 5 * at + i, number)
    return at + 1
