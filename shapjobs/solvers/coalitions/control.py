"""Fits a control variate for each background row, which is added to every estimate that is made against that row.

Against a sample of the background, attributions add up to the prediction less the sample's mean, not less the
base value. A background row's control variates add up to its prediction less the base value, which corrects the sum.
Over the whole background each player's control variates add up to 0, so the estimate is unbiased however rough they
are. The nearer they come to the background row's true attributions, the more of the sample's noise they cancel.
"""

import numpy as np

from shapjobs.games.game import PLAY_CELLS, Game, RowPairs
from shapjobs.solvers.coalitions.measure import Measure, PlayedRows

PILOT = 1024  # permutations between two background rows, to learn the players' main effects
BINS = 16
REFINED_ROWS = 2048  # in a background this small, each row also gets permutations of its own
REFINING_PERMUTATIONS = 8
TINY = np.finfo(float).tiny


def fit_control_variates(measure: Measure, background: PlayedRows, columns: np.ndarray, seed: int) -> np.ndarray:
    """Return the control variates, as (background rows, outputs, players). `columns` has one feature of each player."""
    random = np.random.default_rng(seed)
    size = len(background.rows)

    def sample_against_random_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        others = random.integers(size, size=len(rows))
        row_pairs = RowPairs(rows, others, random.integers(2**64, size=len(rows), dtype=np.uint64))
        step = max(PLAY_CELLS // measure.cells**2, 1)
        parts = (row_pairs.take(slice(i, i + step)) for i in range(0, len(rows), step))
        attributions = [measure.sample(background, part, measure.game.active(background.rows, part)) for part in parts]
        return others, np.nan_to_num(np.concatenate(attributions), posinf=0, neginf=0)

    rows = random.integers(size, size=PILOT)
    others, attributions = sample_against_random_rows(rows)
    effects = _main_effects(background.rows.values[:, columns], np.r_[rows, others], np.r_[attributions, -attributions])
    if size <= REFINED_ROWS:
        rounds = (sample_against_random_rows(np.arange(size)) for _ in range(REFINING_PERMUTATIONS))
        effects = np.asarray(sum(sampled + effects[partners] for partners, sampled in rounds)) / REFINING_PERMUTATIONS
    effects -= effects.mean(axis=0)
    remainders = background.full - measure.game.base - effects.sum(axis=2)
    return effects + remainders[:, :, None] * _remainder_shares(measure, background, attributions)


def for_offsets(control_variates: np.ndarray, game: Game, batch: PlayedRows, row_pairs: RowPairs) -> np.ndarray:
    """Return the control variates for rows that have an offset inside the link, as (row pairs, outputs, players).

    The offset changes each row's game. So the control variates are scaled by the row's stretch, and what their sum then
    lacks is shared among the players.
    """
    stretched = control_variates[row_pairs.background_row] * game.offset_factors(batch.rows)[row_pairs.row, :, None]
    remainders = game.empties(batch.rows, row_pairs) - batch.base[row_pairs.row] - stretched.sum(axis=2)
    sizes = np.square(control_variates[:PILOT]).sum(axis=0)
    return stretched + remainders[:, :, None] * sizes / np.maximum(sizes.sum(axis=1, keepdims=True), TINY)


def _main_effects(values: np.ndarray, rows: np.ndarray, attributions: np.ndarray) -> np.ndarray:
    """Estimate each player's attribution in every background row, from its mean in bins of the player's value.

    `values` is (background rows, players). `attributions` are samples, and `rows` has the background row of each.
    """
    effects = np.empty((len(values), *attributions.shape[1:]))
    for player, column in enumerate(values.T):
        levels = np.unique(column[rows])
        if len(levels) > 4 * BINS:
            levels = np.unique(np.sort(column[rows])[:: len(rows) // BINS])
        bins = np.searchsorted(levels, column)
        counts = np.bincount(bins[rows], minlength=len(levels) + 1)
        for output in range(attributions.shape[1]):
            sums = np.bincount(bins[rows], attributions[:, output, player], len(counts))
            effects[:, output, player] = (sums / (counts + 1))[bins]
    return effects


def _remainder_shares(measure: Measure, background: PlayedRows, attributions: np.ndarray) -> np.ndarray:
    """Return, as (outputs, players), each player's share of what a row's control variates lack of their due sum.

    Only players that were seen to matter take any, so that a feature which the model ignores keeps its 0.
    """
    sizes = np.square(attributions).sum(axis=0)
    for output in np.flatnonzero(sizes.sum(axis=1) == 0):  # The pilot saw no change, so try the two extreme rows.
        ends = np.array([background.full[:, output].argmax()]), np.array([background.full[:, output].argmin()])
        row_pairs = RowPairs(*ends, np.zeros(1, np.uint64))
        sizes[output] = np.abs(
            measure.sample(background, row_pairs, measure.game.active(background.rows, row_pairs))[0, output]
        )
    return sizes / np.maximum(sizes.sum(axis=1, keepdims=True), TINY)
