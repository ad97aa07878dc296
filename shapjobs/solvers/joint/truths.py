"""Looks up the outcomes of joint tests on mixtures, in the tests' own grids.

This serves the sampler for heads on the trees that `tabulated` solves. Its cost does not grow with the background.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import inlined, kernel
from shapjobs.solvers.joint.base import players_of
from shapjobs.solvers.joint.classes import TruthTable
from shapjobs.solvers.mixtures.blocks import LANES, load_lanes, splat_lanes
from shapjobs.solvers.trees.simd import read, store, write


class PackedTruthTables(NamedTuple):
    """Holds the truth tables of joint tests in flat arrays, for the kernel."""

    tests: np.ndarray  # (tests + 1, 3): where its axes, its cells and its subsets begin
    axes: np.ndarray  # (axes, 3): the feature, where its offsets begin, and its player's index among the test's
    offsets: np.ndarray  # what each code adds to the flat index of a cell
    goes_right: np.ndarray  # 0 or 255 for each cell
    most_players: int

    @classmethod
    def of(cls, truths: Sequence[TruthTable], player_of: np.ndarray) -> "PackedTruthTables":
        axes, offsets, sizes = [], [np.zeros(0, np.int32)], [(0, 0, 0)]
        begin = most_players = 0
        for truth in truths:
            players = players_of(truth.classes, player_of)
            for axis, (feature, classes) in enumerate(truth.classes.items()):
                offsets.append((classes * math.prod(truth.goes_right.shape[axis + 1 :])).astype(np.int32))
                axes.append((feature, begin, players.index(player_of[feature])))
                begin += len(classes)
            sizes.append((len(truth.classes), truth.goes_right.size, 2 ** len(players)))
            most_players = max(most_players, len(players))
        cells = np.concatenate([np.zeros(0, np.bool_), *(truth.goes_right.ravel() for truth in truths)])
        listed_axes = np.array(axes, np.int64).reshape(-1, 3)
        return cls(np.cumsum(sizes, axis=0), listed_axes, np.concatenate(offsets), cells * np.uint8(255), most_players)


@kernel
def joint_outcomes(
    tables: PackedTruthTables, explained: np.ndarray, background: np.ndarray, picks: np.ndarray
) -> np.ndarray:
    """Return (rows, blocks, subsets of all the tests, lanes), with 255 where a test goes right.

    `explained` and `background` are codes, as (rows, features).
    """
    rows, blocks, _ = picks.shape
    all_outcomes = np.empty((rows, blocks, tables.tests[-1, 2], LANES), np.uint8)
    picked = np.empty((explained.shape[1], LANES), np.int32)
    moves = np.empty((tables.most_players + 1, LANES), np.int32)
    cells = np.empty((1 << tables.most_players, LANES), np.int32)
    for row, block in np.ndindex(rows, blocks):
        for feature, lane in np.ndindex(picked.shape):
            picked[feature, lane] = background[picks[row, block, lane], feature]
        codes, outcomes = explained[row], all_outcomes[row, block]
        for test in range(len(tables.tests) - 1):
            first, count = tables.tests[test, 2] * LANES, (tables.tests[test + 1, 2] - tables.tests[test, 2]) * LANES
            _find_moves(tables, test, codes, picked, moves, cells)
            _list_cells(moves, count, cells)
            goes_right = tables.goes_right[tables.tests[test, 1] :]
            for at in range(count):
                write(outcomes, first + at, read(goes_right, read(cells, at)))
    return all_outcomes


@inlined
def _find_moves(
    tables: PackedTruthTables, test: int, codes: np.ndarray, picked: np.ndarray, moves: np.ndarray, cells: np.ndarray
) -> None:
    """Write the cell of each draw's background row in the first line of `cells`.

    Write in `moves` how far the cell's index moves when each player switches to the explained row.
    """
    start = splat_lanes(np.int32(0))
    spare = tables.most_players * LANES
    for line in range(0, spare, LANES):
        store(moves, line, start)
    for axis in range(tables.tests[test, 0], tables.tests[test + 1, 0]):
        feature, offsets, line = (
            tables.axes[axis, 0],
            tables.offsets[tables.axes[axis, 1] :],
            tables.axes[axis, 2] * LANES,
        )
        for lane in range(LANES):
            write(moves, spare + lane, read(offsets, read(picked, feature * LANES + lane)))
        offset = load_lanes(moves, spare)
        store(moves, line, load_lanes(moves, line) + splat_lanes(read(offsets, read(codes, feature))) - offset)
        start = start + offset
    store(cells, 0, start)


@inlined
def _list_cells(moves: np.ndarray, count: int, cells: np.ndarray) -> None:
    """List the cell of each subset of the players, counting in binary, until `count` elements are filled."""
    filled, line = LANES, 0
    while filled < count:
        for at in range(0, filled, LANES):
            store(cells, filled + at, load_lanes(cells, at) + load_lanes(moves, line))
        filled, line = 2 * filled, line + LANES
