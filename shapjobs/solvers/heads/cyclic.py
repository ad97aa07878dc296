"""Draws coalitions as consecutive turns of one subset of a circle, on which the players sit in a random order.

The subset's size is uniform, so each coalition alone is a fair sample. Its members are spread so that any two players
share about as many of the turns as any other two. That cancels much of the noise that one player makes for another.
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
MOST_TRIES, SEARCHED_CELLS = 600, 2**22  # subsets of one size; and the players of all subsets that are tried


class CyclicCoalitions:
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
        scores = HeadScores(self._background.head.along(mixtures.margins, 3), self._wholes(rows, picks), sizes)
        return estimate_values(rows.slopes, controls, players, mixtures, scores)

    def mix(self, rows: ExplainedRows, picks: np.ndarray, inside: np.ndarray) -> Mixtures:
        """Work out the margins of these coalitions and of their complements."""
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

    def _wholes(self, rows: ExplainedRows, picks: np.ndarray) -> np.ndarray:
        """Return (rows, blocks, outputs, lanes): the head's rise from each background row, less the slopes' part."""
        head, starts = self._background.head, self._background.starts(rows, picks)
        ends = (rows.margins + rows.shifts[:, None])[:, None, :, None]
        with np.errstate(invalid="ignore"):
            wholes = head.along(ends, 2) - head.along(starts, 2)
            for margin in range(starts.shape[2]):
                wholes -= rows.slopes[:, None, :, margin, None] * (ends - starts)[:, :, None, margin]
        return np.ascontiguousarray(wholes)

    def permutation_noise(self, rows: ExplainedRows, picks: np.ndarray, rng: np.random.Generator) -> float:
        """Estimate a permutation's noise from draws that each try one player, in turn.

        The player joins four random coalitions, and leaves their complements.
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
    """Return (sizes, places): a bit for whether each size's subset holds that place on the circle, and the next seven.

    Sizes run from 0 to half of the players, since each coalition comes with its complement. Places go on past the end.
    """
    rng = np.random.default_rng(players)
    tries = int(np.clip(SEARCHED_CELLS // players**2, 1, MOST_TRIES))
    places = players + OCTET * octets_for(players)
    windows = np.zeros((players // 2 + 1, places), np.uint8)
    for size in range(1, len(windows)):
        subsets = rng.permuted(np.tile(np.arange(players) < size, (tries, 1)), axis=1)
        # How many members are each distance apart. As whole numbers, they break ties alike on every machine.
        distances = np.rint(np.fft.irfft(np.abs(np.fft.rfft(subsets)) ** 2, players))
        members = np.resize(subsets[np.square(distances).sum(axis=1).argmin()], places + OCTET).view(np.uint8)
        windows[size] = sum(members[bit : bit + places] << bit for bit in range(OCTET))
    return windows


@kernel
def draw_coalitions(
    keys: np.ndarray, first_block: int, windows: np.ndarray, players: np.ndarray, inside: np.ndarray
) -> np.ndarray:
    """Fill in these players' lines of `inside`. Return (rows, blocks, lanes): the size of each draw's coalitions."""
    rows, blocks, octets = inside.shape[:3]
    count = len(players)
    sizes = np.empty((rows, blocks, LANES), np.int32)
    places = np.zeros((LANES, count), np.int32)  # of each player, among all the windows
    for row, block in np.ndindex(rows, blocks):
        for lane in range(LANES):
            key = random_bits(keys[row], (first_block + block) * LANES + lane)
            size = 1 + int(uniform(~key, 0) * (count - 1))
            sizes[row, block, lane] = size = min(size, count - size)
            shuffle(key, size * windows.shape[1], places[lane])
        for octet, i in np.ndindex(octets, count):
            line = inside[row, block, octet, players[i]]
            for lane in range(LANES):
                write(line, lane, read(windows, read(places, lane * count + i) + OCTET * octet))
    return sizes
