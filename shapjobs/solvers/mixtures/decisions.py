"""Decides the trees' tests for the mixtures of one block.

A plain test reads one player, so a mixture goes the explained row's way or the background row's. A joint test reads
several, and the caller supplies its outcome for every subset of them that may come from the explained row.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shapjobs.common.jit import inlined, inner
from shapjobs.solvers.mixtures.blocks import LANES, LINE, load_lanes, splat_lanes, where_bit
from shapjobs.solvers.trees.simd import read, store


class TestedPlayers(NamedTuple):
    """Lists the players that each test reads."""

    start: np.ndarray  # each test's span of `players`
    players: np.ndarray
    first: np.ndarray  # each test's first player
    subsets: np.ndarray  # where a joint test's outcomes begin in `BlockOutcomes.subsets`; -1 for a plain test
    joint: np.ndarray  # the indices of the joint tests
    plain: np.ndarray  # (count, 3): a byte of the outcomes, a player, and the bits of its plain tests in that byte

    @classmethod
    def of(cls, players_by_column: Sequence[tuple[int, ...]], column: np.ndarray) -> "TestedPlayers":
        """List each test's players. `column` has the column that each test reads."""
        arities = np.array(list(map(len, players_by_column)))
        arity = arities[column]
        start = np.r_[0, np.cumsum(arity)]
        shifts = np.repeat((np.cumsum(arities) - arities)[column] - start[:-1], arity)
        players = np.array([player for listed in players_by_column for player in listed])[shifts + np.arange(start[-1])]
        sizes = np.where(arity > 1, 2**arity, 0)
        plain = np.flatnonzero(arity == 1)
        count = players.max(initial=0) + 1
        keys, entry = np.unique(plain // 8 * count + players[start[plain]], return_inverse=True)
        bits = np.bincount(entry, 1 << plain % 8, len(keys))
        subsets = np.where(arity > 1, np.cumsum(sizes) - sizes, -1)
        entries = np.column_stack([*np.divmod(keys, count), bits])
        arrays = start, players, players[start[:-1]], subsets, np.flatnonzero(arity > 1), entries
        return cls(*(array.astype(np.int32) for array in arrays))


class BlockOutcomes(NamedTuple):
    """Holds the outcomes from which the tests of one block's mixtures are decided."""

    goes_right: np.ndarray  # 255 for each test at which the explained row goes right
    differ: np.ndarray  # (bytes, lanes): a bit for each test at which the draw's background row goes the other way
    subsets: np.ndarray  # (subsets of all joint tests, lanes): 255 where that mixture goes right
    spare: np.ndarray  # scratch space, with a line for each subset of the widest joint test


@inner
def mark_live(tests: TestedPlayers, block: BlockOutcomes, live: np.ndarray) -> None:
    """Mark, for each draw, the players that can change the outcome of any test."""
    for entry in range(len(tests.plain)):
        byte, player, bits = tests.plain[entry, 0], tests.plain[entry, 1], tests.plain[entry, 2]
        changes = load_lanes(block.differ, byte * LANES) & splat_lanes(np.uint8(bits))
        store(live, player * LANES, load_lanes(live, player * LANES) | changes)
    for test in tests.joint:
        first, arity = tests.subsets[test], tests.start[test + 1] - tests.start[test]
        for bit in range(arity):
            line = tests.players[tests.start[test] + bit] * LANES
            changes = load_lanes(live, line)
            for subset in range(1 << arity):
                neighbour = load_lanes(block.subsets, (first + (subset ^ 1 << bit)) * LANES)
                changes = changes | (load_lanes(block.subsets, (first + subset) * LANES) ^ neighbour)
            store(live, line, changes)


@inner
def decide_tests(
    tests: TestedPlayers, listed: np.ndarray, block: BlockOutcomes, inside: np.ndarray, outcomes: np.ndarray, slot: int
) -> None:
    """Write a line of `outcomes` for each listed test, from `slot` on. A bit is set where its mixture goes right."""
    everywhere, line = splat_lanes(np.uint8(255)), slot * LINE
    for i in range(len(listed)):  # joint tests too, since a loop without a branch is quicker
        test = read(listed, i)
        differ = where_bit(block.differ, (test >> 3) * LANES, np.uint8(1 << (test & 7)), everywhere)
        complement = splat_lanes(read(block.goes_right, test)) ^ (
            differ & load_lanes(inside, read(tests.first, test) * LANES)
        )
        store(outcomes, line, complement ^ differ)
        store(outcomes, line + LANES, complement)
        line += LINE
    for i in range(len(listed) if len(tests.joint) else 0):
        if read(tests.subsets, read(listed, i)) >= 0:
            _decide_joint(tests, read(listed, i), block, inside, outcomes, (slot + i) * LINE)


@inlined
def _decide_joint(
    tests: TestedPlayers, test: int, block: BlockOutcomes, inside: np.ndarray, outcomes: np.ndarray, line: int
) -> None:
    """Decide a joint test. Each player in turn picks between the subsets with and without it, halving their number."""
    start, first, spare = read(tests.start, test), read(tests.subsets, test) * LANES, block.spare
    arity = read(tests.start, test + 1) - start
    member = load_lanes(inside, read(tests.players, start) * LANES)
    for at in range(0, LANES << arity, LINE):
        without, with_it = load_lanes(block.subsets, first + at), load_lanes(block.subsets, first + at + LANES)
        store(spare, at, _select_bits(member, with_it, without))
        store(spare, at + LANES, _select_bits(member, without, with_it))
    for decided in range(1, arity):
        member = load_lanes(inside, read(tests.players, start + decided) * LANES)
        for at in range(0, LANES << (arity - decided), LINE):
            without, with_it = 2 * at, 2 * at + LINE
            store(spare, at, _select_bits(member, load_lanes(spare, with_it), load_lanes(spare, without)))
            without, with_it = without + LANES, with_it + LANES
            store(spare, at + LANES, _select_bits(member, load_lanes(spare, without), load_lanes(spare, with_it)))
    store(outcomes, line, load_lanes(spare, 0))
    store(outcomes, line + LANES, load_lanes(spare, LANES))


@inlined
def _select_bits(bits: Any, yes: Any, no: Any) -> Any:
    """Take each bit from `yes` where it is set in `bits`, and otherwise from `no`."""
    return no ^ (bits & (yes ^ no))
