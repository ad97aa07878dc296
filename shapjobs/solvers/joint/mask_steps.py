"""What the trees of `masked` give along permutations, for the sampler of heads.

A draw is a round trip: from its background row to the explained row, and back in the same order. A word has a bit for
each of 64 draws, in the place that its background row has in the masks. A line has such a word for each time of the
trip. Lines pass down a tree, and a leaf's value is added where a draw's bit turns on, and taken off where it turns off.
"""

from typing import Any, NamedTuple

import numpy as np

from shapjobs.common.jit import inlined, inner, kernel
from shapjobs.solvers.joint.descent import Nodes
from shapjobs.solvers.trees.simd import WORD, any_set, count_bits, loader, read, splatter, store, write
from shapjobs.solvers.trees.tables.entries import aligned_empty

VECTOR = 8  # words
LISTED_TURNS = 512

_load, _splat = loader(VECTOR), splatter(VECTOR)


class Scratch(NamedTuple):
    draws: np.ndarray  # the one at each bit, or -1
    from_row: np.ndarray  # a line for each player: whether it is the explained row's
    reached: np.ndarray  # a line for each depth and side
    is_reached: np.ndarray  # whether that line has any bit
    partial: np.ndarray  # lines of a test's outcomes, with only its first few players decided
    turns: np.ndarray  # (listed, 3): the bits that turn at a leaf, those that are then on, and their place in `changes`
    values: np.ndarray  # of those leaves
    changes: np.ndarray  # (margins, times, 64)


def scratch_for(nodes: Nodes, players: int, margins: int, moving: int) -> Scratch:
    """Of the `players`, only some are `moving`."""
    length = -(-(2 * moving + 1) // VECTOR) * VECTOR
    depths = 2 * (int(nodes.depth.max()) + 2)
    return Scratch(
        draws=np.empty(WORD, np.int64),
        from_row=aligned_empty((players, length), np.int64),
        reached=aligned_empty((depths, length), np.int64),
        is_reached=np.zeros(depths, np.bool_),
        partial=aligned_empty((2 ** int(nodes.arity.max()), length), np.int64),
        turns=np.empty((LISTED_TURNS + length, 3), np.int64),
        values=np.empty(LISTED_TURNS + length, np.float32),
        changes=np.empty((margins, 2 * moving + 1, WORD), np.float32),
    )


@kernel
def add_steps(
    nodes: Nodes,
    masks: np.ndarray,
    size: int,
    picks: np.ndarray,
    times: np.ndarray,
    scratch: Scratch,
    steps: np.ndarray,
) -> None:
    """Where a word has at most 32 background rows, they are repeated along it."""
    waiting = np.empty(size, np.int64)  # each background row's next draw
    following = np.empty(picks.shape[1], np.int64)
    for row in range(len(picks)):
        waiting[:] = -1
        for draw in range(picks.shape[1]):
            following[draw] = waiting[picks[row, draw]]
            waiting[picks[row, draw]] = draw
        for word in range(-(-size // WORD)):
            own = masks[row, word // 2].ravel()[word % 2 :]
            heads = waiting[WORD * word : WORD * (word + 1)]
            while heads.max() >= 0:
                _set_lines(times[row], _take_draws(heads, following, scratch.draws), scratch)
                _through_trees(nodes, own, len(heads), scratch)
                _hand_over(scratch, steps, row)


@inner
def _take_draws(waiting: np.ndarray, following: np.ndarray, draws: np.ndarray) -> int:
    """Returns the bits that have got one."""
    used = 0
    draws.fill(-1)
    for bit in range(WORD // len(waiting) * len(waiting)):
        draw = waiting[bit % len(waiting)]
        if draw >= 0:
            draws[bit], waiting[bit % len(waiting)] = draw, following[draw]
            used |= 1 << bit
    return used


@inner
def _set_lines(times: np.ndarray, used: int, scratch: Scratch) -> None:
    from_row, moving = scratch.from_row, scratch.changes.shape[1] // 2
    from_row.fill(0)
    for player in range(len(from_row)):
        for bit in range(WORD):
            if used >> bit & 1:
                time = times[player, scratch.draws[bit]]
                from_row[player, time] ^= 1 << bit
                from_row[player, moving + time] ^= 1 << bit
        for time in range(1, from_row.shape[1]):
            from_row[player, time] ^= from_row[player, time - 1]
    scratch.reached[0].fill(used)
    scratch.is_reached[0] = True
    scratch.changes.fill(0)


@inner
def _through_trees(nodes: Nodes, masks: np.ndarray, rows: int, scratch: Scratch) -> None:
    """`masks` has this word of each at every other place. It is for so many background rows."""
    kept = -1 if rows == WORD else (1 << rows) - 1
    copies = 0
    for copy in range(WORD // rows):
        copies |= 1 << (copy * rows)
    node = listed = 0
    while node < len(nodes.end):
        depth = read(nodes.depth, node)
        here = 2 * depth + read(nodes.side, node)
        if not scratch.is_reached[here]:
            node = read(nodes.end, node)
            continue
        if read(nodes.arity, node):
            _decide(nodes, node, masks, kept, copies, scratch)
            _split(scratch, here, 2 * depth + 2)
        else:
            for i in range(nodes.value.shape[1]):
                listed = _list_turns(scratch, here, nodes.output[node] + i, np.float32(nodes.value[node, i]), listed)
                listed = _add_turns(scratch, listed) if listed >= LISTED_TURNS else listed
        node += 1
    _add_turns(scratch, listed)


@inlined
def _decide(nodes: Nodes, node: int, masks: np.ndarray, kept: int, copies: int, scratch: Scratch) -> None:
    """Leave the test's outcomes in the first line of `partial`. Each player in turn halves the lines."""
    partial, length = scratch.partial, scratch.partial.shape[1]
    first, start, arity = read(nodes.masks, node), read(nodes.start, node), read(nodes.arity, node)
    player = read(nodes.players, start) * length
    for line in range(1 << (arity - 1)):
        without = _splat((read(masks, 2 * (first + 2 * line)) & kept) * copies)
        with_it = _splat((read(masks, 2 * (first + 2 * line + 1)) & kept) * copies)
        for at in range(0, length, VECTOR):
            store(partial, line * length + at, _chosen(_load(scratch.from_row, player + at), with_it, without))
    for decided in range(1, arity):
        player = read(nodes.players, start + decided) * length
        for line in range(0, length << (arity - 1 - decided), length):
            for at in range(0, length, VECTOR):
                without, with_it = _load(partial, 2 * line + at), _load(partial, 2 * line + length + at)
                store(partial, line + at, _chosen(_load(scratch.from_row, player + at), with_it, without))


@inlined
def _chosen(bits: Any, yes: Any, no: Any) -> Any:
    return no ^ (bits & (yes ^ no))


@inlined
def _split(scratch: Scratch, here: int, below: int) -> None:
    reached, length = scratch.reached, scratch.reached.shape[1]
    any_left = any_right = _splat(np.int64(0))
    for at in range(0, length, VECTOR):
        both = _load(reached, here * length + at)
        right = both & _load(scratch.partial, at)
        store(reached, below * length + at, both ^ right)
        store(reached, (below + 1) * length + at, right)
        any_left, any_right = any_left | (both ^ right), any_right | right
    scratch.is_reached[below], scratch.is_reached[below + 1] = any_set(any_left), any_set(any_right)


@inlined
def _list_turns(scratch: Scratch, here: int, margin: int, value: np.float32, listed: int) -> int:
    """A time at which nothing turns is written too, and then written over. That spares a branch."""
    line, times = here * scratch.reached.shape[1], scratch.changes.shape[1]
    before = read(scratch.reached, line)
    for time in range(1, times):
        now = read(scratch.reached, line + time)
        listed = _note(scratch, listed, before ^ now, now, (margin * times + time) * WORD, value)
        before = now
    return listed


@inlined
def _note(scratch: Scratch, at: int, turning: int, on: int, place: int, value: np.float32) -> int:
    write(scratch.turns, 3 * at, turning)
    write(scratch.turns, 3 * at + 1, on)
    write(scratch.turns, 3 * at + 2, place)
    write(scratch.values, at, value)
    return at + (turning != 0)


@inlined
def _add_turns(scratch: Scratch, listed: int) -> int:
    """One bit of each in a pass, for the same reason. Returns how many are left, which is none."""
    turns, changes = scratch.turns, scratch.changes
    while listed:
        left = 0
        for i in range(listed):
            turning, on, place = read(turns, 3 * i), read(turns, 3 * i + 1), read(turns, 3 * i + 2)
            value = read(scratch.values, i)
            bit = count_bits(~turning & (turning - 1))
            sign = np.float32(2 * (on >> bit & 1) - 1)
            write(changes, place + bit, read(changes, place + bit) + sign * value)
            left = _note(scratch, left, turning & (turning - 1), on, place, value)
        listed = left
    return 0


@inner
def _hand_over(scratch: Scratch, steps: np.ndarray, row: int) -> None:
    moving = scratch.changes.shape[1] // 2
    for margin in range(len(steps)):
        for bit in range(WORD):
            draw = scratch.draws[bit]
            for time in range(1, moving + 1 if draw >= 0 else 0):
                steps[margin, row, 0, draw, time] += scratch.changes[margin, time, bit]
                steps[margin, row, 1, draw, time] += scratch.changes[margin, moving + time, bit]
