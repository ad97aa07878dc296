"""Turns the scatter of a row's draws into a standard error whose interval of ±1.96 holds 95% of the time.

Each stratum gets two independent draws, as in a survey with two units a stratum (Cochran, Sampling Techniques, 1977).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import kernel

QUIET = 1e-24  # a row whose variance is below this share of the pilot's has shown only rounding
# How far a row's own variance is discounted if it rests on a single event. This is not fitted, since a larger discount
# would narrow the intervals of exactly those values that such an event has moved.
DOUBT = 0.9


class PilotNoise(NamedTuple):
    """Holds what one pair of draws adds to a Tally on average when the pilot explains background rows.

    The arrays are (outputs, cells).
    """

    squares: np.ndarray
    fourths: np.ndarray
    stratified: bool  # True if the draws were stratified by background row, so that all noise is from interactions

    def scaled(self, factors: np.ndarray) -> "PilotNoise":
        """Return the noise of rows whose draws are larger by `factors`, which is (rows, outputs)."""
        squared = factors[:, :, None] ** 2
        return PilotNoise(self.squares * squared, self.fourths * squared**2, self.stratified)


@dataclass(frozen=True)
class Tally:
    """Holds the running sums of each row's draws.

    Draws come in pairs from the same distribution, so half the difference within a pair is pure noise.
    """

    total: np.ndarray  # (rows, outputs, cells): the weighted sum of the pairs' means
    squares: np.ndarray  # the sum of the squares of the weighted half differences
    fourths: np.ndarray  # the sum of their fourth powers
    exposed: np.ndarray  # (rows, cells): whether any draw could have changed the cell
    draw_pairs: np.ndarray  # (rows,): how many pairs were drawn

    @classmethod
    def empty(cls, rows: int, outputs: int, cells: int) -> "Tally":
        total, squares, fourths = np.zeros((3, rows, outputs, cells))
        return cls(total, squares, fourths, np.zeros((rows, cells), np.bool_), np.zeros(rows, np.int64))

    def add_exact(self, row: np.ndarray, weight: np.ndarray, values: np.ndarray) -> None:
        np.add.at(self.total, row, weight[:, None, None] * values)

    def add_draw_pairs(
        self, row: np.ndarray, weight: np.ndarray, draws: np.ndarray, exposed: np.ndarray, orders: np.ndarray | int = 1
    ) -> None:
        """Add pairs of draws. `draws` has the two draws of each pair in turn, and `row` is sorted.

        `row`, `weight` and `exposed` have an entry for each pair. A pair whose draws are means over several `orders`
        counts as that many pairs.
        """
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
    """Holds the statistics from which each cell's standard error is estimated.

    An event is a pair of draws whose difference is large enough to matter to the variance.
    """

    squares: np.ndarray
    draw_pairs: np.ndarray
    events: np.ndarray  # their effective number, squares² / fourths, which is near 1 if one pair dominates
    typical: np.ndarray  # a typical event's square in the pilot or, if the pilot had none, in the row's other cells
    expected: np.ndarray  # how many events the pilot predicts for this number of pairs
    noisiness: np.ndarray  # the row's variance over all its cells, divided by the pilot's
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
    """Return (rows, outputs, cells) of standard errors after `draw_pairs` pairs. `usual` is the pilot's noise."""
    return np.sqrt(variance(evidence(tally, draw_pairs, usual), fitted)) / draw_pairs


def variance(seen: Evidence, fitted: Constants) -> np.ndarray:
    """Return the variance of each cell's total, as a blend of the row's own variance and the pilot's.

    The row's own is too small before a rare event has occurred, and too large just after. So the pilot's variance
    counts for much at first, and for less with each event. A cell in which the pilot saw no noise gets the row's own,
    inflated.
    """
    weight_of_row = 1 - DOUBT / np.maximum(seen.events, 1)
    weight_of_pilot = fitted.floor * seen.noisiness**fitted.by_noisiness / (1 + seen.events)
    weight_of_pilot *= np.where(seen.stratified, fitted.when_stratified, 1)
    without_pilot = seen.squares * (1 + fitted.few_draw_pairs / seen.draw_pairs) + fitted.blind_floor * seen.typical
    return np.where(
        seen.expected > 0, weight_of_row * seen.squares + weight_of_pilot * seen.expected * seen.typical, without_pilot
    )


def evidence(tally: Tally, draw_pairs: int, usual: PilotNoise | None) -> Evidence:
    """Compare a tally with the pilot's noise, `usual`, which is None if there was no pilot."""
    usual = usual or PilotNoise(np.zeros(tally.squares.shape[1:]), np.zeros(tally.squares.shape[1:]), stratified=False)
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


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, and give 0 where the divisor is 0."""
    return np.divide(
        numerator,
        denominator,
        out=np.zeros(np.broadcast_shapes(numerator.shape, denominator.shape)),
        where=denominator > 0,
    )


def _median_of_positive(amounts: np.ndarray) -> np.ndarray:
    """Return the median of the positive amounts along the last axis, which is kept, or 0 if there are none."""
    count = amounts.shape[-1]
    middle = np.minimum(count - ((amounts > 0).sum(axis=-1, keepdims=True) + 1) // 2, count - 1)
    return np.take_along_axis(np.sort(amounts), middle, axis=-1)
