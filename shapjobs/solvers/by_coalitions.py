"""Implements the `exact` and `sampled` methods, which find Shapley values by evaluating a game's coalitions."""

from dataclasses import replace

import numpy as np

from shapjobs.config.settings import MethodSpec
from shapjobs.games.fits import Fits
from shapjobs.games.game import Game
from shapjobs.models.encoding.rows import Problems, Rows
from shapjobs.solvers.attributions import ALL_OUTPUTS, Attributions, Needs
from shapjobs.solvers.coalitions.budget import Budget
from shapjobs.solvers.coalitions.measure import PlayedRows
from shapjobs.solvers.coalitions.pairs import Pairs
from shapjobs.solvers.coalitions.rounds import RoundSampler
from shapjobs.solvers.coalitions.sampler import GeneralSampler
from shapjobs.solvers.coalitions.shapley import Shapley
from shapjobs.solvers.heads.sampler import HeadSampler
from shapjobs.solvers.margins import ExactMargins

BATCH_CELLS = 250_000
MOST_BATCH_ROWS = 4096
COUNTED_PLAYERS = 12  # beyond these, the unmatched share is taken over a fixed sample of coalitions


class CoalitionSolver:
    """Explains any game, by enumerating its coalitions or by sampling them."""

    def __init__(
        self, game: Game, method: MethodSpec, exact: bool, fits: Fits, margins: ExactMargins | None = None
    ) -> None:
        """Prepare the samplers. With `margins`, the values come from `HeadSampler` in place of `GeneralSampler`."""
        self.method = "exact" if exact else "sampled"
        self._game = game
        self._budget = Budget.of(method, exact, game.draws)
        self._margins = margins
        self._output_size = np.abs(game.fill.predictions).max(axis=0)
        self._background = self._played_rows(game.background, game.fill.predictions)
        self._sampler: RoundSampler = (
            HeadSampler(game, margins, self._budget, self._background, fits)
            if margins
            else GeneralSampler(Shapley(game), self._budget, self._background, fits)
        )
        self._pairs = GeneralSampler(Pairs(game), self._budget, self._background, fits) if game.fill.pairs else None
        self._coalitions = _coalitions_to_count(game.players)
        self.batch_rows = _batch_rows(game, margins)

    @property
    def strategy(self) -> str:
        budget = self._budget
        if not budget.samples:
            return "every coalition of the features that can matter"
        unit = "draws, with every coalition for each" if budget.enumerates else "samples"
        text = f"{sum(self._sampler.rounds) * budget.samples_per_pair:,} {unit}"
        if budget.target:
            text = f"until every standard error is at most {budget.target:g}, or for {text}"
        if budget.to_settle:
            text += f" (up to {budget.to_settle:,} while a row's reasons are in doubt)"
        return text + self._sampler.strategy + self._game.strategy

    @property
    def kept_bytes(self) -> int:
        return self._margins.kept_bytes if self._margins else 0

    def screen(self, rows: Rows, problems: Problems) -> None:
        self._game.screen(rows, problems)

    def solve(self, rows: Rows, prediction: np.ndarray, needs: Needs = ALL_OUTPUTS) -> Attributions:
        assert rows.keys is not None
        game_rows = rows.with_values(np.ascontiguousarray(rows.values))
        full = prediction
        offset = np.zeros((len(rows), 1))
        scale = self._game.model.scale
        if scale.offset_link != "identity":
            game_rows = replace(game_rows, offset=rows.offset)
        elif rows.offset is not None:  # Outside a link, an offset only moves the base value, so the game omits it.
            full = self._game.model.predict(game_rows)
            offset = scale.offset_factor * rows.offset[:, None]
        batch = self._played_rows(game_rows, full)
        estimate = self._sampler.estimate(replace(batch, needs=needs), rows.keys)
        pairs = self._pairs.estimate(replace(batch, needs=Needs(needs.outputs)), rows.keys) if self._pairs else None
        largest_errors = np.max([needs.largest_errors(result.errors) for result in (estimate, pairs) if result], axis=0)
        offset_rounding = (
            0 if rows.offset is None else 1e-4 * (np.abs(offset) + np.maximum(self._output_size, np.abs(full)))
        )
        sizes = np.abs(full) + self._output_size + np.abs(estimate.values).sum(axis=2) + estimate.errors.sum(axis=2)
        return Attributions(
            prediction=prediction,
            base_value=batch.base + offset,
            values=estimate.values,
            errors=estimate.errors,
            sample_count=estimate.samples,
            tolerance=(self._game.players + 1) * batch.noise + 1e-9 * sizes + offset_rounding,
            stopped_short=largest_errors > (self._budget.target or np.inf),
            unmatched=self._game.unmatched(game_rows, self._coalitions),
            pairs=pairs.values if pairs else None,
            pair_errors=pairs.errors if pairs else None,
        )

    def _played_rows(self, rows: Rows, full: np.ndarray) -> PlayedRows:
        """Prepare rows for the samplers. `full` is their predictions, which are the values of the full coalition."""
        noise = self._game.model.jitter * np.maximum(np.abs(full), self._output_size)
        return PlayedRows(self._game.ready(rows), full, self._game.bases(rows), noise)


def _coalitions_to_count(players: int) -> np.ndarray:
    """Return the coalitions over which a row's unmatched share is measured, as booleans of (coalitions, players)."""
    if players > COUNTED_PLAYERS:
        return np.random.default_rng(0).random((2**COUNTED_PLAYERS, players)) < 0.5
    return np.arange(2**players)[:, None] >> np.arange(players) & 1 > 0


def _batch_rows(game: Game, margins: ExactMargins | None) -> int:
    """Return how many rows to solve at once, so that their results fit in `BATCH_CELLS`."""
    cells = game.players**2 if game.fill.pairs else game.players
    outputs, most = len(game.base), MOST_BATCH_ROWS
    if margins:
        outputs, most = max(outputs, margins.margins.count), min(most, margins.joint_batch_rows)
    return int(np.clip(BATCH_CELLS // (cells * outputs), 1, most))
