"""Implements the `additive` method under the Gaussian conditional fill, for a model that is linear in its features.

Every coalition's value is then linear in the row, and so is every attribution. The game is enumerated once for each
feature, on a row that lies one step from the mean along that feature. That gives the attributions' slopes, and a row's
attributions are the slopes times its difference from the mean. The game is that of Aas, Jullum and Løland (2021).
"""

from dataclasses import replace

import numpy as np

from shapjobs.common.jit import kernel
from shapjobs.games.fits import Arrays, Fits
from shapjobs.games.game import Game, RowPairs
from shapjobs.models.encoding.rows import Problems, Rows
from shapjobs.solvers.attributions import ALL_OUTPUTS, Attributions, Needs
from shapjobs.solvers.coalitions.measure import Measure, PlayedRows
from shapjobs.solvers.coalitions.pairs import Pairs
from shapjobs.solvers.coalitions.shapley import Shapley
from shapjobs.solvers.margins import ExactMargins

MOST_COALITIONS = 2**23  # over all features, once for a job
STEP = 1024  # standard deviations. A step this long makes the model's rounding negligible


def affordable(game: Game) -> bool:
    """Say whether the game is small enough to be enumerated once for each feature."""
    return len(game.model.features) * 2 ** min(game.players, 62) <= MOST_COALITIONS


class ClosedFormSolver:
    method = "additive"
    strategy = "a closed form: the attributions are linear in the row"

    def __init__(self, game: Game, exact: ExactMargins, fits: Fits) -> None:
        self._game = game
        self._exact = exact
        self.batch_rows = exact.batch_rows
        self._mean = game.background.values.mean(axis=0, dtype=np.float64)
        measures: list[Measure] = [Shapley(game), Pairs(game)] if game.fill.pairs else [Shapley(game)]
        self._slopes = fits.once("closed form", lambda: self._fit(measures))

    @property
    def kept_bytes(self) -> int:
        return self._exact.kept_bytes

    def screen(self, rows: Rows, problems: Problems) -> None:
        self._game.screen(rows, problems)

    def solve(self, rows: Rows, prediction: np.ndarray, needs: Needs = ALL_OUTPUTS) -> Attributions:
        values, *pairs = (_multiply(rows.values - self._mean, slopes) for slopes in self._slopes)
        offset = np.zeros((len(rows), 1)) if rows.offset is None else rows.offset[:, None]
        offset = offset * self._game.model.scale.offset_factor
        exact = self._exact
        rounding = 2 * exact.rounding(exact.inputs_of(rows)) + exact.margins.rounding_per_offset * np.abs(offset)
        tolerance = rounding + self._game.model.rounding(rows, prediction)
        return Attributions.exact(prediction, self._game.base + offset, values, tolerance, pairs[0] if pairs else None)

    def _fit(self, measures: list[Measure]) -> Arrays:
        """Return the slopes of each measure's values in each feature, as arrays of (features, outputs, cells)."""
        background = self._game.background
        count = len(self._mean)
        spread = np.maximum(background.values.std(axis=0, dtype=np.float64), 1e-3 * np.abs(self._mean))
        steps = STEP * np.where(spread > 0, spread, 1)
        rows = replace(background, values=(self._mean + np.diag(steps)).astype(background.values.dtype))
        full = self._game.model.predict(rows)
        batch = PlayedRows(rows, full, self._game.bases(rows), np.zeros_like(full))
        row_pairs = RowPairs(np.arange(count), np.zeros(count, np.int64), np.zeros(count, np.uint64))
        active = self._game.active(rows, row_pairs)
        return tuple(measure.enumerate(batch, row_pairs, active) / steps[:, None, None] for measure in measures)


@kernel
def _multiply(weights: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Multiply (rows, features) by (features, outputs, cells).

    Unlike BLAS, this rounds each row in the same way whatever the other rows are.
    """
    flat = slopes.reshape(len(slopes), -1)
    out = np.zeros((len(weights), flat.shape[1]))
    for row in range(len(weights)):
        for feature in range(len(flat)):
            for cell in range(flat.shape[1]):
                out[row, cell] += weights[row, feature] * flat[feature, cell]
    return out.reshape(len(weights), slopes.shape[1], slopes.shape[2])
