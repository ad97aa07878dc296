"""Tunes a job's sampling by explaining some of the background's own rows."""

import numpy as np

from shapjobs.games.fits import Arrays
from shapjobs.solvers.coalitions.budget import DEFAULT_SAMPLES
from shapjobs.solvers.coalitions.measure import PlayedRows
from shapjobs.solvers.heads.draws import Draws
from shapjobs.solvers.heads.explained import MarginBackground
from shapjobs.solvers.mixtures.blocks import PAIRS

ROWS = 128
FEWEST_FOR_STRENGTH, FEWEST_FOR_BUDGET = 4, 16  # a smaller background cannot stand for the rows to be explained
STRENGTHS = (1.0, 0.5, 0.25, 0.0)
TRIAL_DRAW_PAIRS = 16
NOISE_BLOCKS = 8  # for each row
SAFETY = 0.65  # a default budget must bring the pilot's variance below this share of the general sampler's
BUDGETS = PAIRS * np.array([1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 32])  # in pairs of draws
PILOT_DRAW_PAIRS = 64  # for each row


class Calibration:
    """Runs the pilot, on background rows that are evenly spaced in the ranking by prediction."""

    def __init__(self, background: MarginBackground, batch: PlayedRows, draws: Draws, seed: int) -> None:
        self._draws = draws
        self._size = len(background.margins)
        picks = background.slices.ranked[(2 * np.arange(ROWS) + 1) * self._size // (2 * ROWS)]
        self._rows = background.explained(batch.take(picks), check=False)
        self._rng = np.random.default_rng([seed, 3])
        self._keys = self._rng.integers(2**64, size=ROWS, dtype=np.uint64)

    def findings(self, first_round: int | None) -> Arrays:
        """Return the control variates' strength, the first round's pairs of draws, and the pilot's noise.

        If `first_round` is None, the pilot chooses that round's size.
        """
        strength = self._best_strength()
        self._rows = self._rows.damped(strength)
        draw_pairs = first_round or self._default_budget()
        return np.array(strength), np.array(draw_pairs), self._measure_noise(draw_pairs)

    def _best_strength(self) -> float:
        """Return the strength of the control variates that gives the least noise.

        Where a margin moves most in the flat part of a steep head, its full slope would add noise.
        """
        if self._size < FEWEST_FOR_STRENGTH:
            return 1.0
        trials = (
            self._draws.round(self._rows.damped(strength), self._keys, TRIAL_DRAW_PAIRS) for strength in STRENGTHS
        )
        return STRENGTHS[int(np.argmin([np.nansum(sums[:, :, 1]) for sums in trials]))]

    def _default_budget(self) -> int:
        """Return the fewest pairs of draws that beat the general sampler's default, even where that is stratified."""
        if self._size < FEWEST_FOR_BUDGET:
            return DEFAULT_SAMPLES // 4
        noise = self._draws.permutation_noise(self._rows, NOISE_BLOCKS, self._rng)
        for draw_pairs in BUDGETS.tolist():
            squares = self._draws.round(self._rows, self._keys, draw_pairs)[:, :, 1]
            if np.nansum(squares) / (ROWS * draw_pairs**2) <= SAFETY * noise / (DEFAULT_SAMPLES // 2):
                break
        return draw_pairs

    def _measure_noise(self, first_round: int) -> np.ndarray:
        """Return (outputs, 2, players): the mean square and fourth power that one pair of draws adds to a Tally.

        These reveal rare large differences that a row's own few draws may miss.
        """
        draw_pairs = min(first_round, max(self._size, PILOT_DRAW_PAIRS))  # more strata than rows are no finer
        row_count = max(min(ROWS, 4 * ROWS * PILOT_DRAW_PAIRS // draw_pairs), 16)
        chosen = np.arange(row_count) * ROWS // row_count
        keys = (self._keys[chosen] + np.uint64(i) for i in range(-(-PILOT_DRAW_PAIRS // draw_pairs)))
        sums = np.concatenate(
            [self._draws.round(self._rows.take(chosen), trial_keys, draw_pairs) for trial_keys in keys]
        )
        return np.nan_to_num(sums[:, :, 1:], posinf=0).mean(axis=0) / draw_pairs
