"""Makes draws that lead from the background row to the explained row, one player at a time.

Each draw follows a random order and its reverse, and a player's estimate is the mean of its two steps.
"""

import math

import numpy as np

from shapjobs.common.jit import fused, kernel
from shapjobs.games.rng import random_bits, shuffle
from shapjobs.solvers.coalitions.errors import FOR_PERMUTATIONS
from shapjobs.solvers.heads.explained import ExplainedRows, MarginBackground
from shapjobs.solvers.margins import ExactMargins
from shapjobs.solvers.mixtures.blocks import LANES, LINE, Paths, load_lanes
from shapjobs.solvers.mixtures.spans import SpannedForest
from shapjobs.solvers.mixtures.terms import add_term_steps
from shapjobs.solvers.trees.entries import aligned_zeros
from shapjobs.solvers.trees.simd import load, read, splat, store, write


class Permutations:
    """Implements `draws.Design` with permutations."""

    error_constants = FOR_PERMUTATIONS

    def __init__(self, exact: ExactMargins, player_of: np.ndarray, background: MarginBackground) -> None:
        self._background = background
        self._all_players = int(player_of.max()) + 1
        self.cells = LINE * (len(background.players) + 2) * background.head.arrays + LANES * self._all_players
        self._forest = None
        if (forest := exact.margins.forest) and exact.background is not None:
            self._forest = SpannedForest(forest, player_of[forest.owner], exact.background)
        self._quadratics = exact.joint.quadratics if exact.joint else []

    def estimate(
        self, rows: ExplainedRows, picks: np.ndarray, controls: np.ndarray, keys: np.ndarray, first_block: int
    ) -> np.ndarray:
        """Estimate each draw's values. The controls are unused, since a permutation gives any additive part exactly."""
        return self._estimate(rows, picks, keys, first_block)

    def _estimate(self, rows: ExplainedRows, picks: np.ndarray, keys: np.ndarray, first_block: int) -> np.ndarray:
        players = self._background.players
        times = np.zeros((*picks.shape[:2], self._all_players, LANES), np.int32)
        draw_times(keys, first_block, players, times)
        margins = self.follow(rows, picks, times)
        return _mean_steps(self._background.head.along(margins, 2), margins, rows.slopes, players, times)

    def follow(self, rows: ExplainedRows, picks: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the margins at each time of each permutation, laid out as `Paths.steps` is."""
        background = self._background
        shape = *picks.shape[:2], rows.margins.shape[1], len(background.players) + 2, 2, LANES
        paths = Paths(picks, times, aligned_zeros(math.prod(shape)).reshape(shape))
        if rows.terms.size:
            add_term_steps(rows.terms, background.terms, background.players, paths)
        if self._forest:
            self._forest.add(rows.tested, paths)
        for part, prepared in zip(self._quadratics, rows.joint.parts, strict=True):
            part.add_steps(prepared, paths)
        _accumulate(background.starts(rows, picks).reshape(-1, LANES), paths.steps.reshape(-1, shape[3], LINE))
        return paths.steps

    def permutation_noise(self, rows: ExplainedRows, picks: np.ndarray, rng: np.random.Generator) -> float:
        keys = rng.integers(2**64, size=(2, len(picks)), dtype=np.uint64)
        first, second = (self._estimate(rows.damped(0), picks, row_keys, 0).astype(np.float64) for row_keys in keys)
        with np.errstate(invalid="ignore"):
            squares = np.square(first - second)
        return float(squares[np.isfinite(squares)].sum() / (2 * picks.size))


@kernel
def draw_times(keys: np.ndarray, first_block: int, players: np.ndarray, times: np.ndarray) -> None:
    """Draw a random order for each lane, and write into `times` when each of these players switches, from 1 on."""
    rows, blocks = times.shape[:2]
    orders = np.zeros((LANES, len(players)), np.int32)
    for row, block in np.ndindex(rows, blocks):
        for lane in range(LANES):
            shuffle(random_bits(keys[row], (first_block + block) * LANES + lane), 1, orders[lane])
        for i in range(len(players)):
            line = times[row, block, players[i]]
            for lane in range(LANES):
                write(line, lane, read(orders, lane * len(players) + i))


@kernel
def _accumulate(starts: np.ndarray, steps: np.ndarray) -> None:
    """Turn steps into margins in place, by a running sum from `starts`.

    The spare last time repeats the final margin.
    """
    for line in range(len(steps)):
        line_steps = steps[line]
        store(line_steps, 0, load_lanes(starts[line], 0))
        store(line_steps, LANES, load_lanes(starts[line], 0))
        line_steps[-1] = 0
        margin = load(line_steps, 0)
        for at in range(LINE, line_steps.size, LINE):
            margin = margin + load(line_steps, at)
            store(line_steps, at, margin)


@fused
def _mean_steps(
    scores: np.ndarray, margins: np.ndarray, slopes: np.ndarray, players: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Return (rows, blocks, outputs, players, lanes): each player's mean step in the head, less the slopes' part."""
    rows, blocks, outputs, time_count = scores.shape[:4]
    values = np.empty((rows, blocks, outputs, len(players), LANES), np.float32)
    steps = np.empty((time_count, LINE), np.float32)
    for row, block, output in np.ndindex(rows, blocks, outputs):
        scored = scores[row, block, output]
        for at in range(LINE, (time_count - 1) * LINE, LINE):
            step = load(scored, at) - load(scored, at - LINE)
            for margin in range(margins.shape[2]):
                along = margins[row, block, margin]
                step = step - splat(slopes[row, output, margin]) * (load(along, at) - load(along, at - LINE))
            store(steps, at, splat(np.float32(0.5)) * step)
        for i in range(len(players)):
            player_times, player_values = times[row, block, players[i]], values[row, block, output, i]
            for lane in range(LANES):
                forwards, backwards = read(player_times, lane), time_count - 1 - read(player_times, lane)
                write(
                    player_values,
                    lane,
                    read(steps, forwards * LINE + lane) + read(steps, backwards * LINE + LANES + lane),
                )
    return values
