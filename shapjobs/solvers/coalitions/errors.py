"""Turns the scatter of a row's draws into a standard error whose interval of ±1.96 holds 95% of the time.

Each stratum gets two independent draws, as in a survey with two units a stratum (Cochran, Sampling Techniques, 1977).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import kernel

QUIET = 1e-24  # a share of the usual variance that is only rounding
DOUBT = 0.9  # in a lone event. It is not fitted: more would narrow the intervals of just the values that one has moved


class PilotNoise(NamedTuple):
    """Holds what one pair of draws adds to a Tally on average, for background rows, as (outputs, cells)."""

    squares: np.ndarray
    fourths: np.ndarray
    stratified: bool  # by background row. All noise is then from interactions, which are rarer

    def stretched(self, factors: np.ndarray) -> "PilotNoise":
        """Return the noise of rows whose draws are larger by `factors`, which is (rows, outputs)."""
        squared = factors[:, :, None] ** 2
        return PilotNoise(self.squares * squared, self.fourths * squared**2, self.stratified)


@dataclass(frozen=True)
class Tally:
    """Sums up a row's draws. They come in pairs with the same distribution, so half their difference is pure noise."""

    total: np.ndarray  # (rows, outputs, cells): the weighted sum of the pairs' means
    squares: np.ndarray  # of the weighted half differences
    fourths: np.ndarray
    exposed: np.ndarray  # (rows, cells): whether any draw could have borne on the cell
    draw_pairs: np.ndarray  # (rows,) that were drawn

    @classmethod
    def empty(cls, rows: int, outputs: int, cells: int) -> "Tally":
        total, squares, fourths = np.zeros((3, rows, outputs, cells))
        return cls(total, squares, fourths, np.zeros((rows, cells), np.bool_), np.zeros(rows, np.int64))

    def add_exact(self, row: np.ndarray, weight: np.ndarray, values: np.ndarray) -> None:
        np.add.at(self.total, row, weight[:, None, None] * values)

    def add_draw_pairs(
        self, row: np.ndarray, weight: np.ndarray, draws: np.ndarray, exposed: np.ndarray, orders: np.ndarray | int = 1
    ) -> None:
        """Add these pairs of draws. A draw that is the mean over several `orders` counts as that many."""
        _add(self.total, self.squares, self.fourths, row, weight, draws)
        starts = np.flatnonzero(np.diff(row, prepend=-1))
        self.exposed[row[starts]] |= np.logical_or.reduceat(exposed, starts)
        self.draw_pairs[row[starts]] += np.add.reduceat(np.broadcast_to(orders, row.shape), starts)


@kernel
def _add(
    total: np.ndarray,
    squares: np.ndarray,
    fourths: np.ndarray,
    row: np.ndarray,
    weight: np.ndarray,
    draws: np.ndarray,
) -> None:
    for draw_pair in range(len(row)):
        for output in range(draws.shape[1]):
            for cell in range(draws.shape[2]):
                first = draws[2 * draw_pair, output, cell]
                second = draws[2 * draw_pair + 1, output, cell]
                square = (weight[draw_pair] * (first - second) / 2) ** 2
                at = (row[draw_pair], output, cell)
                total[at] += weight[draw_pair] * (first + second) / 2
                squares[at] += square
                fourths[at] += square * square


class Evidence(NamedTuple):
    """Holds what a cell's error is estimated from. An event is a difference in a pair that matters to the variance."""

    squares: np.ndarray
    draw_pairs: np.ndarray
    events: np.ndarray  # the effective number seen: few where one draw holds most of the squares
    typical: np.ndarray  # the square of a typical event: in the background or, with none there, in the row's cells
    expected: np.ndarray  # the events that so many pairs of draws have in the background
    noisiness: np.ndarray  # of the whole row, against the background's rows
    stratified: np.ndarray


class Constants(NamedTuple):
    """Holds the weights of `variance`.

    benchmarks/fit_errors.py fits them to made-up data, and benchmarks/intervals.py tries them on real data.
    """

    floor: float
    by_noisiness: float
    when_stratified: float
    few_draw_pairs: float
    blind_floor: float


FOR_PERMUTATIONS = Constants(1.42, 0.398, 1.31, 4.66, 0.431)
FOR_CYCLIC = Constants(1.74, 0.650, 1.08, 0.945, 0.861)


def standard_errors(tally: Tally, draw_pairs: int, usual: PilotNoise | None, fitted: Constants) -> np.ndarray:
    return np.sqrt(variance(evidence(tally, draw_pairs, usual), fitted)) / draw_pairs


def variance(seen: Evidence, fitted: Constants) -> np.ndarray:
    """Blend a row's own variance with that of background rows, which counts for less with each event that is seen.

    Alone, the row's own is too small where a rare event has not come yet, and too large just after one has.
    """
    weight_of_row = 1 - DOUBT / np.maximum(seen.events, 1)
    usual = fitted.floor * seen.noisiness**fitted.by_noisiness / (1 + seen.events)
    usual *= np.where(seen.stratified, fitted.when_stratified, 1)
    blind = seen.squares * (1 + fitted.few_draw_pairs / seen.draw_pairs) + fitted.blind_floor * seen.typical
    return np.where(seen.expected > 0, weight_of_row * seen.squares + usual * seen.expected * seen.typical, blind)


def evidence(tally: Tally, draw_pairs: int, usual: PilotNoise | None) -> Evidence:
    """Compare a tally with the usual noise of background rows."""
    usual = usual or PilotNoise(np.zeros(tally.squares.shape[1:]), np.zeros(tally.squares.shape[1:]), False)
    event_size = _ratio(tally.fourths, tally.squares)
    typical = _ratio(usual.fourths, usual.squares)
    expected = _ratio(draw_pairs * usual.squares, typical)
    if (tally.exposed & (expected == 0).any(axis=-2)).any():
        typical = np.where(expected > 0, typical, _median_of_positive(event_size))
    noisiness = _ratio(tally.squares.sum(axis=2, keepdims=True), draw_pairs * usual.squares.sum(axis=-1, keepdims=True))
    # A row that showed no noise at all has given no measure of its size.
    noisiness = np.where(noisiness > QUIET, noisiness, 1 / (1 + expected.sum(axis=-1, keepdims=True)))
    events = _ratio(tally.squares, event_size)
    stratified = np.array(usual.stratified)
    return Evidence(tally.squares, np.array(draw_pairs), events, typical, expected, noisiness, stratified)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Divide, and give 0 where the divisor is 0."""
    return np.divide(above, below, out=np.zeros(np.broadcast_shapes(above.shape, below.shape)), where=below > 0)


def _median_of_positive(amounts: np.ndarray) -> np.ndarray:
    """Return the median of the positive amounts along the last axis, which is kept, or 0 if there are none."""
    count = amounts.shape[-1]
    middle = np.minimum(count - ((amounts > 0).sum(axis=-1, keepdims=True) + 1) // 2, count - 1)
    return np.take_along_axis(np.sort(amounts), middle, axis=-1)
