"""Makes the draws of one round for a head h.

With m the margins of a mixture and J the row's slopes, h(m) = J·m + [h(m) − J·m]. The first part's Shapley values are
exact, so only the second is sampled.
"""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from shapjobs.models.encoding.row_hashes import mixed
from shapjobs.models.structure.forest import Forest
from shapjobs.solvers.coalitions.errors import Constants
from shapjobs.solvers.heads.cyclic import CyclicCoalitions
from shapjobs.solvers.heads.explained import ExplainedRows, MarginBackground
from shapjobs.solvers.heads.permutations import Permutations
from shapjobs.solvers.heads.picks import pick
from shapjobs.solvers.heads.tally import find_controls, tally
from shapjobs.solvers.margins import ExactMargins
from shapjobs.solvers.mixtures.blocks import LANES, PAIRS
from shapjobs.solvers.trees.outcomes import number_tests

MIXTURE_CELLS = 1_500_000  # in all arrays at once: more would leave the cache, and fewer would wait on Python
MOST_PLAYERS, MOST_PLAYERS_IF_SYMMETRIC = 41, 250  # for cyclic coalitions
_PICKS, _DESIGN = np.arange(2, dtype=np.uint64)[
    :, None
]  # mixed into the keys, for two separate streams of random numbers


class Design(Protocol):
    """Chooses and scores the coalitions of a draw. `picks` holds background rows, as (rows, blocks, lanes)."""

    error_constants: Constants
    cells: int  # the number of array elements that the design needs for one block

    def estimate(
        self, rows: ExplainedRows, picks: np.ndarray, controls: np.ndarray, keys: np.ndarray, first_block: int
    ) -> np.ndarray:
        """Return (rows, blocks, outputs, players, lanes): unbiased estimates, for the head less its slopes' part."""

    def permutation_noise(self, rows: ExplainedRows, picks: np.ndarray, rng: np.random.Generator) -> float:
        """Estimate the variance of a permutation and its reverse with no control variate, summed over a row's cells."""


def choose_design(exact: ExactMargins, player_of: np.ndarray, background: MarginBackground) -> Design:
    """Take cyclic coalitions for trees and for derived columns, unless permutations are far quicker.

    The cost of cyclic coalitions grows with the players, while that of a permutation grows with the splits that it can
    reach. Without trees, a permutation is both cheaper and more precise.
    """
    forest, joint = exact.margins.forest, exact.joint
    if joint:
        is_cyclic = bool(joint.others)
    elif forest:
        is_cyclic = len(background.players) <= (MOST_PLAYERS_IF_SYMMETRIC if _is_symmetric(forest) else MOST_PLAYERS)
    else:
        is_cyclic = False
    return (CyclicCoalitions if is_cyclic else Permutations)(exact, player_of, background)


def _is_symmetric(forest: Forest) -> bool:
    """Say whether most splits have the same test as their sibling, as CatBoost's do."""
    test = number_tests(forest)
    lefts = np.flatnonzero(test >= 0) + 1
    twins = (test[lefts] == test[forest.end[lefts]]) & (test[lefts] >= 0)
    return bool(4 * twins.sum() > len(lefts))


class Draws:
    """Picks background rows, has a design estimate the values against each, and adds up the estimates."""

    def __init__(self, design: Design, background: MarginBackground) -> None:
        self._design = design
        self._background = background
        self._cells = design.cells + 2 * len(background.head.constants) * len(background.players) * LANES

    def round(self, rows: ExplainedRows, keys: np.ndarray, draw_pairs: int) -> np.ndarray:
        """Return (rows, outputs, 3, players): the total, squares and fourths that these draws add to a Tally."""
        background = self._background
        sums = np.zeros((*rows.rest.shape, 3, len(background.players)))
        for part, first, blocks in self._pieces(len(keys), -(-draw_pairs // PAIRS)):
            part_rows = rows.take(part)
            picks = pick(background.slices, part_rows.chances, mixed(keys[part], _PICKS), first, blocks, draw_pairs)
            controls = find_controls(part_rows.attributions, background.attributions, part_rows.band_slopes, picks)
            values = self._design.estimate(part_rows, picks.rows, controls, mixed(keys[part], _DESIGN), first)
            tally(
                values,
                controls,
                picks.weights,
                draw_pairs - first * PAIRS,
                part_rows.rest,
                part_rows.shares,
                sums[part],
            )
        with np.errstate(invalid="ignore"):
            rounding = draw_pairs * rows.rest - sums[:, :, 0].sum(axis=2)  # what float32 rounding lost
            sums[:, :, 0] += draw_pairs * rows.linear + rounding[:, :, None] * rows.shares
        sums[np.isinf(sums)] = np.nan  # so that a row which meets an infinite output is rejected, or skipped by a pilot
        return sums

    def permutation_noise(self, rows: ExplainedRows, blocks: int, rng: np.random.Generator) -> float:
        """Estimate a permutation's variance against a fixed background row, from `blocks` blocks for each row."""
        total = 0.0
        for part, _, count in self._pieces(len(rows.rest), blocks):
            part_rows = rows.take(part)
            picks = rng.integers(
                len(self._background.margins), size=(len(part_rows.rest), count, LANES), dtype=np.int32
            )
            total += len(picks) * count * self._design.permutation_noise(part_rows, picks, rng)
        return total / (len(rows.rest) * blocks)

    def _pieces(self, rows: int, blocks: int) -> Iterator[tuple[slice, int, int]]:
        """Cut the work into pieces that fit in the cache.

        Yield a slice of rows, a first block and a count of blocks.
        """
        most = max(MIXTURE_CELLS // self._cells, 1)
        step = max(most // blocks, 1)
        for start in range(0, rows, step):
            for first in range(0, blocks, most):
                yield slice(start, start + step), first, min(most, blocks - first)
