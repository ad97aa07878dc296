"""What the tabulated trees give along permutations, for the sampler of heads."""

import math
from typing import Any, NamedTuple

import numpy as np

from shapjobs.common.jit import inlined, inner, kernel
from shapjobs.solvers.trees.simd import gather, loader, read, splatter, store, where_equal, where_less
from shapjobs.solvers.trees.tables.entries import aligned_zeros

LANES = 16  # draws
TOGETHER_BYTES = 2**19  # for the draws of the rows that share a table while it is in the cache

_load, _splat = loader(LANES), splatter(LANES)


class Packed(NamedTuple):
    # (axes, 6): the feature, where its offsets begin, its player's place in the tree, its stride in cells,
    # and the shift and the mask of its class in `background`
    axes: np.ndarray
    offsets: np.ndarray  # what each code adds to the number of a cell
    trees: np.ndarray  # (trees + 1, 5): where its axes, players, cells and attributions begin; its first output
    players: np.ndarray
    leaves: np.ndarray  # (cells, width)
    attributions: np.ndarray  # for each tree, (cells, width, its players)
    background: np.ndarray  # (trees, background rows): the row's classes on all axes, as fields of bits


class Scratch(NamedTuple):
    """For some rows' draws, and then for one vector of them in one tree."""

    picks: np.ndarray
    times: np.ndarray  # (rows, vectors, players, lanes)
    gains: np.ndarray  # (rows, vectors, margins, players, 2, lanes): forwards and backwards
    classes: np.ndarray  # of one row's picks, in one tree
    moves: np.ndarray  # for each of the tree's players: by how many cells it moves the draw
    ranks: np.ndarray  # likewise: how many of the others have moved before it
    cells: np.ndarray  # likewise: where the draw then is, forwards and backwards. Last is where it began
    values: np.ndarray  # of those cells


def scratch_for(margins: int, players: int, draws: int) -> Scratch:
    vectors = -(-draws // LANES)
    rows = max(TOGETHER_BYTES // (4 * LANES * vectors * players * (1 + 2 * margins)), 1)

    def lanes(*shape: int, dtype: type = np.int32) -> np.ndarray:
        return aligned_zeros(math.prod(shape) * LANES).view(dtype).reshape(*shape, LANES)

    return Scratch(
        picks=lanes(rows, vectors),
        times=lanes(rows, vectors, players),
        gains=lanes(rows, vectors, margins, players, 2, dtype=np.float32),
        classes=lanes(vectors),
        moves=lanes(players),
        ranks=lanes(players),
        cells=lanes(2 * players + 1),
        values=lanes(2 * players + 1, dtype=np.float32),
    )


@kernel
def add_steps(
    packed: Packed, codes: np.ndarray, picks: np.ndarray, times: np.ndarray, scratch: Scratch, steps: np.ndarray
) -> None:
    """Some rows' draws go through each tree a vector at a time, and their steps are kept by player until the end."""
    margins, _, _, draws, _ = steps.shape
    players, together = times.shape[1], len(scratch.picks)
    for first in range(0, len(picks), together):
        rows = min(together, len(picks) - first)
        scratch.gains.fill(0)
        for row, draw in np.ndindex(rows, draws):
            scratch.picks[row, draw // LANES, draw % LANES] = picks[first + row, draw]
            for player in range(players):
                scratch.times[row, draw // LANES, player, draw % LANES] = times[first + row, player, draw]
        for tree in range(len(packed.trees) - 1):
            _through_tree(packed, tree, codes[first : first + rows], scratch)
        for row, margin, draw, player in np.ndindex(rows, margins, draws, players):
            for backwards in range(2):
                gain = scratch.gains[row, draw // LANES, margin, player, backwards, draw % LANES]
                steps[margin, first + row, backwards, draw, times[first + row, player, draw]] += gain


@inner
def _through_tree(packed: Packed, tree: int, codes: np.ndarray, scratch: Scratch) -> None:
    width = packed.leaves.shape[1]
    own, following = packed.trees[tree], packed.trees[tree + 1]
    players = packed.players[own[1] : following[1]]
    for row in range(len(codes)):
        picks = scratch.picks[row]
        _look_up(packed.background, tree * packed.background.shape[1], picks, picks.size, scratch.classes)
        for vector in range(len(picks)):
            classes = _load(scratch.classes, vector * LANES)
            start, end = _find_moves(packed, own[0], following[0], codes[row], classes, scratch.moves)
            _find_cells(players, scratch.times[row, vector], start, end, width, scratch)
            for i in range(width):
                first = own[2] * width + i
                _look_up(packed.leaves, first, scratch.cells, (2 * len(players) + 1) * LANES, scratch.values)
                last = _splat(read(packed.leaves, first + end * width))
                _add_gains(players, last, scratch, scratch.gains[row, vector, own[4] + i])


@inlined
def _look_up(table: np.ndarray, first: int, places: np.ndarray, count: int, found: np.ndarray) -> None:
    """A loop of its own, since a place is cheaper to load from memory than to take out of a register."""
    for at in range(0, count, 8):
        store(found, at, gather(table, first, places, at))


@inlined
def _find_moves(
    packed: Packed, first: int, stop: int, codes: np.ndarray, classes: Any, moves: np.ndarray
) -> tuple[Any, int]:
    """Returns the cells of the draws' two ends."""
    start = move = zero = _splat(np.int32(0))
    end, last_place = 0, -1
    for axis in range(6 * first, 6 * stop, 6):
        place = read(packed.axes, axis + 2)
        mine = read(packed.offsets, read(packed.axes, axis + 1) + read(codes, read(packed.axes, axis)))
        theirs = classes >> _splat(read(packed.axes, axis + 4)) & _splat(read(packed.axes, axis + 5))
        theirs = theirs * _splat(read(packed.axes, axis + 3))
        move = (move if place == last_place else zero) + _splat(mine) - theirs
        store(moves, place * LANES, move)
        start, end, last_place = start + theirs, end + mine, place
    return start, end


@inlined
def _find_cells(players: np.ndarray, times: np.ndarray, start: Any, end: int, width: int, scratch: Scratch) -> None:
    zero, stride = _splat(np.int32(0)), _splat(np.int32(width))
    for place in range(len(players)):
        time, moved, rank = _load(times, read(players, place) * LANES), _load(scratch.moves, place * LANES), zero
        for other in range(len(players)):
            earlier = where_less(_load(times, read(players, other) * LANES), time, _splat(np.int32(-1)), zero)
            moved, rank = moved + (earlier & _load(scratch.moves, other * LANES)), rank - earlier
        store(scratch.ranks, place * LANES, rank)
        store(scratch.cells, 2 * place * LANES, (start + moved) * stride)
        store(scratch.cells, (2 * place + 1) * LANES, (_splat(np.int32(end)) - moved) * stride)
    store(scratch.cells, 2 * len(players) * LANES, start * stride)


@inlined
def _add_gains(players: np.ndarray, last: Any, scratch: Scratch, gains: np.ndarray) -> None:
    """A player gains the tree's value after its move, less that after the move before."""
    ranks, values = scratch.ranks, scratch.values
    for place in range(len(players)):
        wanted = _load(ranks, place * LANES) - _splat(np.int32(1))
        forwards, backwards = _load(values, 2 * len(players) * LANES), last
        for other in range(len(players)):
            rank = _load(ranks, other * LANES)
            forwards = where_equal(rank, wanted, _load(values, 2 * other * LANES), forwards)
            backwards = where_equal(rank, wanted, _load(values, (2 * other + 1) * LANES), backwards)
        at = 2 * read(players, place) * LANES
        store(gains, at, _load(gains, at) + _load(values, 2 * place * LANES) - forwards)
        store(gains, at + LANES, _load(gains, at + LANES) + _load(values, (2 * place + 1) * LANES) - backwards)
