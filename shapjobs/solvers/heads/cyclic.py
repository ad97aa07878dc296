"""Draws coalitions as consecutive turns, or rotations, of one subset of a circle of players in a random order.

The subset's size is uniform, so each coalition alone is an unbiased sample. The subset's members are spread so that all
pairs of players are together in about equally many turns. That cancels much of the noise that one player makes for
another.
"""

from functools import cache

import numpy as np

from shapjobs.common.jit import kernel
from shapjobs.games.rng import random_bits, shuffle, uniform
from shapjobs.solvers.coalitions.errors import FOR_CYCLIC
from shapjobs.solvers.heads.cyclic_values import HeadScores, estimate_values
from shapjobs.solvers.heads.explained import ExplainedRows, MarginBackground
from shapjobs.solvers.heads.slopes import needed_precision
from shapjobs.solvers.margins import ExactMargins
from shapjobs.solvers.mixtures.blocks import LANES, OCTET, SCORED, Mixtures
from shapjobs.solvers.mixtures.forest import MixedForest
from shapjobs.solvers.mixtures.terms import add_terms
from shapjobs.solvers.trees.entries import aligned_empty
from shapjobs.solvers.trees.simd import read, write

PLAYERS_PER_OCTET = 12  # so that a draw takes about two thirds of the turns. More would repeat some
MOST_TRIES, SEARCHED_CELLS = 600, 2**22  # `windows_for` tries this many subsets of a size, or this many cells in all


class CyclicCoalitions:
    """Implements `draws.Design` with cyclic coalitions."""

    error_constants = FOR_CYCLIC

    def __init__(self, exact: ExactMargins, player_of: np.ndarray, background: MarginBackground) -> None:
        self._background = background
        self._all_players = int(player_of.max()) + 1
        self._octets = octets_for(len(background.players))
        self.cells = self._octets * (SCORED * background.head.arrays + self._all_players * LANES // 4)
        precision = needed_precision(background.head, background.margins)
        self._forest = None
        if (forest := exact.margins.forest) and exact.background is not None:
            players = [(player,) for player in player_of[forest.owner].tolist()]
            self._forest = MixedForest(forest, players, exact.background, precision)
        self._joint_scorers = [part.scorer(precision) for part in exact.joint.others] if exact.joint else []

    def estimate(
        self, rows: ExplainedRows, picks: np.ndarray, controls: np.ndarray, keys: np.ndarray, first_block: int
    ) -> np.ndarray:
        players = self._background.players
        inside = np.zeros((*picks.shape[:2], self._octets, self._all_players, LANES), np.uint8)
        sizes = draw_coalitions(keys, first_block, windows_for(len(players)), players, inside)
        mixtures = self.mix(rows, picks, inside)
        scores = HeadScores(self._background.head.along(mixtures.margins, 3), self._draw_totals(rows, picks), sizes)
        return estimate_values(rows.slopes, controls, players, mixtures, scores)

    def mix(self, rows: ExplainedRows, picks: np.ndarray, inside: np.ndarray) -> Mixtures:
        """Work out the margins of the coalitions in `inside`, and of their complements."""
        background = self._background
        margins = aligned_empty((*inside.shape[:3], rows.margins.shape[1], OCTET, 2, LANES), np.float32)
        margins[:] = background.starts(rows, picks)[:, :, None, :, None, None]
        mixtures = Mixtures(picks, inside, margins, np.zeros_like(inside[:, :, 0]))
        if rows.terms.size:
            add_terms(rows.terms, background.terms, background.players, mixtures)
        if self._forest:
            self._forest.add(rows.tested, mixtures)
        for scorer, prepared in zip(self._joint_scorers, rows.joint.parts, strict=True):
            scorer(prepared, mixtures)
        return mixtures

    def _draw_totals(self, rows: ExplainedRows, picks: np.ndarray) -> np.ndarray:
        """Return what each draw's values must add up to, as (rows, blocks, outputs, lanes).

        That is the head's rise from the background row to the explained row, less the slopes' part of the rise.
        """
        head, starts = self._background.head, self._background.starts(rows, picks)
        ends = (rows.margins + rows.shifts[:, None])[:, None, :, None]
        with np.errstate(invalid="ignore"):
            totals = head.along(ends, 2) - head.along(starts, 2)
            for margin in range(starts.shape[2]):
                totals -= rows.slopes[:, None, :, margin, None] * (ends - starts)[:, :, None, margin]
        return np.ascontiguousarray(totals)

    def permutation_noise(self, rows: ExplainedRows, picks: np.ndarray, rng: np.random.Generator) -> float:
        """Estimate the variance that a permutation would have, from draws that each measure the steps of one player.

        The draws take the players in turn. A draw's player joins four random coalitions, and leaves their complements.
        """
        players = self._background.players
        members = np.zeros((*picks.shape[:2], len(players), LANES), np.uint8)
        for bit in range(0, OCTET, 2):  # a uniform chance of membership gives a uniform size, as a permutation does
            chances = rng.integers(2**16, size=picks.shape, dtype=np.uint16)[:, :, None]
            members |= (rng.integers(2**16, size=members.shape, dtype=np.uint16) < chances) * np.uint8(3 << bit)
        tried = (rng.integers(len(players)) + np.arange(picks.size).reshape(picks.shape)) % len(players)
        np.put_along_axis(members, tried[:, :, None], 0b10101010, axis=2)
        inside = np.zeros((*picks.shape[:2], 1, self._all_players, LANES), np.uint8)
        inside[:, :, 0, players] = members
        scores = self._background.head.along(self.mix(rows, picks, inside).margins, 3).astype(np.float64)
        with np.errstate(invalid="ignore"):
            steps = scores[..., 1::2, :, :] - scores[..., ::2, :, :]
            variances = ((steps[..., 0, :] - steps[..., 1, :]) / 2).var(axis=-2, ddof=1)
        return float(len(players) * np.nansum(variances) / picks.size)


def octets_for(players: int) -> int:
    """Return how many octets of coalitions a draw has."""
    return max((players + PLAYERS_PER_OCTET // 2) // PLAYERS_PER_OCTET, 1)


@cache
def windows_for(players: int) -> np.ndarray:
    """Return an evenly spread subset of the circle for each size, as bytes of (sizes, positions).

    Bit b of a byte says whether the subset holds the position b further on, so a byte gives one player's membership of
    eight consecutive turns. Positions wrap around past the end of the circle. Sizes run from 0 to half of the players,
    since each coalition comes with its complement.
    """
    rng = np.random.default_rng(players)
    tries = int(np.clip(SEARCHED_CELLS // players**2, 1, MOST_TRIES))
    positions = players + OCTET * octets_for(players)
    windows = np.zeros((players // 2 + 1, positions), np.uint8)
    for size in range(1, len(windows)):
        subsets = rng.permuted(np.tile(np.arange(players) < size, (tries, 1)), axis=1)
        # Count the pairs of members at each distance. Rounding the counts breaks ties alike on every machine.
        distances = np.rint(np.fft.irfft(np.abs(np.fft.rfft(subsets)) ** 2, players))
        members = np.resize(subsets[np.square(distances).sum(axis=1).argmin()], positions + OCTET).view(np.uint8)
        windows[size] = sum(members[bit : bit + positions] << bit for bit in range(OCTET))
    return windows


@kernel
def draw_coalitions(
    keys: np.ndarray, first_block: int, windows: np.ndarray, players: np.ndarray, inside: np.ndarray
) -> np.ndarray:
    """Draw cyclic coalitions of these players into `inside`. Return each draw's size, as (rows, blocks, lanes)."""
    rows, blocks, octets = inside.shape[:3]
    count = len(players)
    sizes = np.empty((rows, blocks, LANES), np.int32)
    window_indices = np.zeros((LANES, count), np.int32)  # each player's index in the flattened `windows`
    for row, block in np.ndindex(rows, blocks):
        for lane in range(LANES):
            key = random_bits(keys[row], (first_block + block) * LANES + lane)
            size = 1 + int(uniform(~key, 0) * (count - 1))
            sizes[row, block, lane] = size = min(size, count - size)
            shuffle(key, size * windows.shape[1], window_indices[lane])
        for octet, i in np.ndindex(octets, count):
            line = inside[row, block, octet, players[i]]
            for lane in range(LANES):
                write(line, lane, read(windows, read(window_indices, lane * count + i) + OCTET * octet))
    return sizes
