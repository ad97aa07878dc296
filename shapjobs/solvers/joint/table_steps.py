"""What the tabulated trees give along permutations, for the sampler of heads."""

from typing import Any, NamedTuple

import numpy as np

from shapjobs.common.jit import inlined, inner, kernel
from shapjobs.solvers.trees.simd import gather, larger, loader, read, splatter, store, where_less

LANES = 16  # draws

_load, _splat = loader(LANES), splatter(LANES)


class Packed(NamedTuple):
    axes: np.ndarray  # (axes, 3): the feature, where its offsets begin, and its player's place in the tree
    offsets: np.ndarray  # what each code adds to the number of a cell
    trees: np.ndarray  # (trees + 1, 5): where its axes, players, cells and attributions begin; its first output
    players: np.ndarray
    leaves: np.ndarray  # (cells, width)
    attributions: np.ndarray  # for each tree, (cells, width, its players)


@kernel
def add_steps(
    packed: Packed, codes: np.ndarray, background: np.ndarray, picks: np.ndarray, times: np.ndarray, steps: np.ndarray
) -> None:
    """A row's draws go through each tree sixteen at a time, and their steps are kept by player until the end."""
    margins, _, _, draws, _ = steps.shape
    blocks, players = -(-draws // LANES), times.shape[1]
    gains = np.empty((blocks, margins, players, 2, LANES), np.float32)
    picked = np.zeros((blocks, len(background), LANES), np.int32)
    own_times = np.zeros((blocks, players, LANES), np.int32)
    cells = np.empty((2, players, LANES), np.int32)
    values = np.empty((players, 2, LANES), np.float32)
    for row in range(len(picks)):
        gains[:] = 0
        for draw in range(draws):
            for feature in range(len(background)):
                picked[draw // LANES, feature, draw % LANES] = background[feature, picks[row, draw]]
            for player in range(players):
                own_times[draw // LANES, player, draw % LANES] = times[row, player, draw]
        _through_trees(packed, codes[row], picked, own_times, cells, values, gains)
        for margin, draw, player in np.ndindex(margins, draws, players):
            for backwards in range(2):
                gain = gains[draw // LANES, margin, player, backwards, draw % LANES]
                steps[margin, row, backwards, draw, times[row, player, draw]] += gain


@inner
def _through_trees(
    packed: Packed,
    codes: np.ndarray,
    picked: np.ndarray,
    times: np.ndarray,
    cells: np.ndarray,
    values: np.ndarray,
    gains: np.ndarray,
) -> None:
    moves, moved = cells[0], cells[1]
    width = packed.leaves.shape[1]
    for tree in range(len(packed.trees) - 1):
        own, following = packed.trees[tree], packed.trees[tree + 1]
        players = packed.players[own[1] : following[1]]
        for block in range(len(picked)):
            start, end = _find_moves(packed, own[0], following[0], codes, picked[block], moves)
            _sum_moves(players, times[block], moves, moved)
            for i in range(width):
                leaves = packed.leaves[own[2] :, i:]
                _add_gains(leaves, width, start, end, players, times[block], moved, values, gains[block, own[4] + i])


@inlined
def _find_moves(
    packed: Packed, first: int, stop: int, codes: np.ndarray, picked: np.ndarray, moves: np.ndarray
) -> tuple[Any, int]:
    """By how many cells each of a tree's players moves each draw. Returns the cells of the draws' two ends."""
    start = move = zero = _splat(np.int32(0))
    end = 0
    for axis in range(first, stop):
        feature, offsets, place = read(packed.axes, 3 * axis), read(packed.axes, 3 * axis + 1), packed.axes[axis, 2]
        mine = read(packed.offsets, offsets + read(codes, feature))
        theirs = gather(packed.offsets, offsets, _load(picked, feature * LANES))
        same_player = axis > first and place == packed.axes[axis - 1, 2]
        move = (move if same_player else zero) + _splat(mine) - theirs
        store(moves, place * LANES, move)
        start, end = start + theirs, end + mine
    return start, end


@inlined
def _sum_moves(players: np.ndarray, times: np.ndarray, moves: np.ndarray, moved: np.ndarray) -> None:
    """How far each draw has moved once each player has."""
    zero = _splat(np.int32(0))
    for place in range(len(players)):
        time, so_far = _load(times, players[place] * LANES), zero
        for other in range(len(players)):
            so_far = so_far + where_less(time, _load(times, players[other] * LANES), zero, _load(moves, other * LANES))
        store(moved, place * LANES, so_far)


@inlined
def _add_gains(
    leaves: np.ndarray,
    width: int,
    start: Any,
    end: int,
    players: np.ndarray,
    times: np.ndarray,
    moved: np.ndarray,
    values: np.ndarray,
    gains: np.ndarray,
) -> None:
    """A player gains the tree's value after its move, less that after the move before. Look-ups cost the most."""
    stride = _splat(np.int32(width))
    for place in range(len(players)):
        so_far = _load(moved, place * LANES)
        store(values, 2 * place * LANES, gather(leaves, 0, (start + so_far) * stride))
        store(values, (2 * place + 1) * LANES, gather(leaves, 0, (_splat(np.int32(end)) - so_far) * stride))
    first, last = gather(leaves, 0, start * stride), _splat(read(leaves, end * width))
    zero = _splat(np.int32(0))
    for place in range(len(players)):
        time, latest, forwards, backwards = _load(times, players[place] * LANES), zero, first, last
        for other in range(len(players)):
            earlier = _load(times, players[other] * LANES)
            earlier = where_less(earlier, time, earlier, zero)
            forwards = where_less(latest, earlier, _load(values, 2 * other * LANES), forwards)
            backwards = where_less(latest, earlier, _load(values, (2 * other + 1) * LANES), backwards)
            latest = larger(latest, earlier)
        at = 2 * players[place] * LANES
        store(gains, at, _load(gains, at) + _load(values, 2 * place * LANES) - forwards)
        store(gains, at + LANES, _load(gains, at + LANES) + _load(values, (2 * place + 1) * LANES) - backwards)
