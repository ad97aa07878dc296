"""Samples a head over margins, round by round."""

from dataclasses import replace

import numpy as np

from shapjobs.games.fits import Arrays, Fits
from shapjobs.games.game import Game
from shapjobs.models.encoding.row_hashes import mixed
from shapjobs.models.structure.head import ROUNDING
from shapjobs.solvers.coalitions.budget import Budget
from shapjobs.solvers.coalitions.errors import PilotNoise, Tally
from shapjobs.solvers.coalitions.measure import PlayedRows
from shapjobs.solvers.coalitions.rounds import Estimate, RoundSampler
from shapjobs.solvers.heads.draws import Draws, choose_design
from shapjobs.solvers.heads.explained import ExplainedRows, MarginBackground
from shapjobs.solvers.heads.pilot import Calibration
from shapjobs.solvers.margins import ExactMargins
from shapjobs.solvers.mixtures.blocks import PAIRS


class HeadSampler(RoundSampler):
    """Samples a model that is a head over margins, with the margins' exact attributions as control variates."""

    def __init__(self, game: Game, exact: ExactMargins, budget: Budget, background: PlayedRows, fits: Fits) -> None:
        assert game.model.structure
        super().__init__(game, budget, game.players, PAIRS)
        self._head = game.model.structure.head
        exact.prepare()
        self._background = MarginBackground(game, exact, self._head, fits)
        design = choose_design(exact, game.fill.players.of, self._background)
        self.error_constants = design.error_constants
        self._draws = Draws(design, self._background)
        self._strength = 1.0
        self._pilot_noise: PilotNoise | None = None
        if game.fill.size > 1:
            self._run_pilot(background, fits)

    def _run_pilot(self, background: PlayedRows, fits: Fits) -> None:
        def findings() -> Arrays:
            pilot = Calibration(self._background, background, self._draws, self._budget.seed)
            return pilot.findings(None if self._budget.by_default else self.rounds[0])

        strength, draw_pairs, noise = fits.once("pilot", findings)
        self._strength = float(strength)
        self.rounds[0] = int(draw_pairs)
        all_players_noise = np.zeros((2, len(noise), self.cells))
        all_players_noise[:, :, self._background.players] = noise.swapaxes(0, 1)
        self._pilot_noise = PilotNoise(
            all_players_noise[0], all_players_noise[1], stratified=self.rounds[0] >= self._game.fill.size
        )

    @property
    def strategy(self) -> str:
        return ", scored from the model's margins with their exact values as control variates"

    def estimate(self, batch: PlayedRows, keys: np.ndarray) -> Estimate:
        rows = self._background.explained(batch).damped(self._strength)

        def play(unfinished: np.ndarray, keys: np.ndarray, done: int, size: int, tally: Tally) -> PilotNoise | None:
            unfinished_rows = rows if len(unfinished) == len(keys) else rows.take(unfinished)
            self._draw_round(
                unfinished_rows, mixed(keys[unfinished], np.array([done], np.uint64)), size, unfinished, tally
            )
            return self._pilot_noise

        magnitudes = np.maximum(np.abs(batch.full - self._head.constants), np.abs(batch.base - self._head.constants))
        return self.in_rounds(replace(batch, noise=np.maximum(batch.noise, ROUNDING / 4 * magnitudes)), keys, play)

    def _draw_round(
        self, rows: ExplainedRows, keys: np.ndarray, size: int, unfinished: np.ndarray, tally: Tally
    ) -> None:
        """Add `size` pairs of draws to the tally. `unfinished` has the index in the tally of each of `rows`."""
        sums = self._draws.round(rows, keys, size)
        players = self._background.players
        everyone = len(unfinished) == len(tally.total) and len(players) == self.cells
        at = ... if everyone else np.ix_(unfinished, np.arange(sums.shape[1]), players)
        for i, array in enumerate((tally.total, tally.squares, tally.fourths)):
            array[at] += sums[:, :, i]
        tally.exposed[np.ix_(unfinished, players)] = rows.exposed
        tally.draw_pairs[unfinished] += np.where(rows.exposed.any(axis=1), size, 0)
