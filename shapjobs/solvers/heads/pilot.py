"""What is learnt for a job by explaining some of the background's own rows."""

import numpy as np

from shapjobs.games.fits import Arrays
from shapjobs.solvers.coalitions.budget import DEFAULT_SAMPLES
from shapjobs.solvers.coalitions.index import Batch
from shapjobs.solvers.heads.draws import Draws
from shapjobs.solvers.heads.subjects import Background

ROWS = 128
FEWEST_FOR_STRENGTH, FEWEST_FOR_BUDGET = 4, 16  # a smaller background cannot stand for the rows to be explained
STRENGTHS = (1.0, 0.5, 0.25, 0.0)
TRIAL_COUPLES = 16
NOISE_TRIALS = 8
SAFETY = 0.85  # a default budget's variance here, as a share of the variance that it must not exceed
BUDGETS = (16, 32, 48, 64, 80, 96, 128, 192, 256, 384)  # in couples
SURVEY_COUPLES = 64  # for each row


class Pilot:
    def __init__(self, background: Background, batch: Batch, draws: Draws, seed: int) -> None:
        self._draws, self._size = draws, len(background.ranked)
        picks = background.ranked[(2 * np.arange(ROWS) + 1) * self._size // (2 * ROWS)]
        self._rows = background.subjects(batch.take(picks), check=False)
        self._keys = np.random.default_rng([seed, 3]).integers(2**64, size=ROWS, dtype=np.uint64)

    def findings(self, first_round: int | None) -> Arrays:
        """The control variates' strength, the couples of the first round unless they are given, and the usual noise."""
        strength = self._best_strength()
        self._rows = self._rows.damped(strength)
        couples = first_round or self._default_budget()
        return np.array(strength), np.array(couples), self._usual_noise(couples)

    def _best_strength(self) -> float:
        """Where a margin moves most in the flat part of a steep head, its full slope would add noise."""
        if self._size < FEWEST_FOR_STRENGTH:
            return 1.0
        trials = (self._draws.round(self._rows.damped(each), self._keys, TRIAL_COUPLES) for each in STRENGTHS)
        return STRENGTHS[int(np.argmin([np.nansum(sums[:, :, 1]) for sums in trials]))]

    def _default_budget(self) -> int:
        """The fewest couples that beat the general sampler's default, even where that visits every background row."""
        if self._size < FEWEST_FOR_BUDGET:
            return DEFAULT_SAMPLES // 4
        trials = (self._keys + np.uint64(i) for i in range(NOISE_TRIALS))
        noise = np.mean([self._draws.order_noise(self._rows, keys, TRIAL_COUPLES) for keys in trials])
        for couples in sorted(set(map(self._in_whole_visits, BUDGETS))):
            variance = np.nansum(self._draws.round(self._rows, self._keys, couples)[:, :, 1]) / (ROWS * couples**2)
            if variance <= SAFETY * noise / (DEFAULT_SAMPLES // 2):
                break
        return couples

    def _in_whole_visits(self, couples: int) -> int:
        return max(round(couples / self._size), 1) * self._size if self._size <= 1.25 * couples else couples

    def _usual_noise(self, first_round: int) -> np.ndarray:
        """(outputs, 2, players): the squares and fourths of a couple. They warn of what a row's draws may miss."""
        visiting = first_round >= self._size
        couples = self._size if visiting else min(first_round, SURVEY_COUPLES)
        rows = max(min(ROWS, 4 * ROWS * SURVEY_COUPLES // couples), 16)
        some, repeats = np.arange(rows) * ROWS // rows, -(-SURVEY_COUPLES // couples)
        couples *= repeats if visiting else 1
        keys = (self._keys[some] + np.uint64(i) for i in range(1 if visiting else repeats))
        sums = np.concatenate([self._draws.round(self._rows.take(some), each, couples) for each in keys])
        return np.nan_to_num(sums[:, :, 1:], posinf=0).mean(axis=0) / couples
