"""What is learnt for a job by explaining some of the background's own rows."""

import numpy as np

from shapjobs.games.fits import Arrays
from shapjobs.solvers.coalitions.budget import DEFAULT_SAMPLES
from shapjobs.solvers.coalitions.index import PlayedRows
from shapjobs.solvers.heads.draws import Draws
from shapjobs.solvers.heads.explained import Background

ROWS = 128
FEWEST_FOR_STRENGTH, FEWEST_FOR_BUDGET = 4, 16  # a smaller background cannot stand for the rows to be explained
STRENGTHS = (1.0, 0.5, 0.25, 0.0)
TRIAL_DRAW_PAIRS = 16
NOISE_TRIALS = 8
SAFETY = 0.85  # a default budget's variance here, as a share of the variance that it must not exceed
BUDGETS = (16, 32, 48, 64, 80, 96, 128, 192, 256, 384)  # in pairs of draws
PILOT_DRAW_PAIRS = 64  # for each row


class Calibration:
    def __init__(self, background: Background, batch: PlayedRows, draws: Draws, seed: int) -> None:
        self._draws = draws
        self._size = len(background.ranked)
        picks = background.ranked[(2 * np.arange(ROWS) + 1) * self._size // (2 * ROWS)]
        self._rows = background.explained(batch.take(picks), check=False)
        self._keys = np.random.default_rng([seed, 3]).integers(2**64, size=ROWS, dtype=np.uint64)

    def findings(self, first_round: int | None) -> Arrays:
        """The control variates' strength, the first round's size unless it is given, and the usual noise."""
        strength = self._best_strength()
        self._rows = self._rows.damped(strength)
        draw_pairs = first_round or self._default_budget()
        return np.array(strength), np.array(draw_pairs), self._usual_noise(draw_pairs)

    def _best_strength(self) -> float:
        """Where a margin moves most in the flat part of a steep head, its full slope would add noise."""
        if self._size < FEWEST_FOR_STRENGTH:
            return 1.0
        trials = (self._draws.round(self._rows.damped(each), self._keys, TRIAL_DRAW_PAIRS) for each in STRENGTHS)
        return STRENGTHS[int(np.argmin([np.nansum(sums[:, :, 1]) for sums in trials]))]

    def _default_budget(self) -> int:
        """The fewest pairs of draws that beat the general sampler's default, even where that is stratified."""
        if self._size < FEWEST_FOR_BUDGET:
            return DEFAULT_SAMPLES // 4
        trials = (self._keys + np.uint64(i) for i in range(NOISE_TRIALS))
        noise = np.mean([self._draws.order_noise(self._rows, keys, TRIAL_DRAW_PAIRS) for keys in trials])
        for draw_pairs in sorted(set(map(self._in_whole_strata, BUDGETS))):
            variance = np.nansum(self._draws.round(self._rows, self._keys, draw_pairs)[:, :, 1]) / (
                ROWS * draw_pairs**2
            )
            if variance <= SAFETY * noise / (DEFAULT_SAMPLES // 2):
                break
        return draw_pairs

    def _in_whole_strata(self, draw_pairs: int) -> int:
        return max(round(draw_pairs / self._size), 1) * self._size if self._size <= 1.25 * draw_pairs else draw_pairs

    def _usual_noise(self, first_round: int) -> np.ndarray:
        """(outputs, 2, players): the squares and fourths of a pair. They warn of what a row's draws may miss."""
        stratified = first_round >= self._size
        draw_pairs = self._size if stratified else min(first_round, PILOT_DRAW_PAIRS)
        rows = max(min(ROWS, 4 * ROWS * PILOT_DRAW_PAIRS // draw_pairs), 16)
        some = np.arange(rows) * ROWS // rows
        repeats = -(-PILOT_DRAW_PAIRS // draw_pairs)
        draw_pairs *= repeats if stratified else 1
        keys = (self._keys[some] + np.uint64(i) for i in range(1 if stratified else repeats))
        sums = np.concatenate([self._draws.round(self._rows.take(some), each, draw_pairs) for each in keys])
        return np.nan_to_num(sums[:, :, 1:], posinf=0).mean(axis=0) / draw_pairs
