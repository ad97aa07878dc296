"""The draws of one round, for a head h.

With m the margins along a permutation and J the row's slopes, h(m) = J·m + [h(m) − J·m]. The first part's Shapley
values are exact, so only the second is sampled.
"""

from collections.abc import Iterator

import numpy as np

from shapjobs.models.encoding.row_hashes import mixed
from shapjobs.models.structure.head import Head
from shapjobs.solvers.heads.explained import Background, ExplainedRows
from shapjobs.solvers.heads.mixtures import Mixtures
from shapjobs.solvers.heads.permutations import (
    add_attributions,
    additive_permutations,
    gains,
    random_orders,
    stratified_picks,
)
from shapjobs.solvers.heads.spans import BLOCK
from shapjobs.solvers.joint.parts import JointParts

PERMUTATION_CELLS = 1_000_000  # in all arrays at once: more would leave the cache, and fewer would wait on Python
_STRATA, _SAMPLE, _PLACES = np.arange(3, dtype=np.uint64)[:, None]  # each has random numbers of its own


class Draws:
    def __init__(self, head: Head, background: Background, mixtures: Mixtures | None, joint: JointParts | None) -> None:
        self._head = head
        self._background = background
        self._mixtures = mixtures
        self._joint = joint
        self._size = len(background.margins)
        self._players = len(background.players)

    def round(self, rows: ExplainedRows, keys: np.ndarray, draw_pairs: int) -> np.ndarray:
        """(rows, outputs, 3, players): the total, squares and fourths that these pairs of draws add to a Tally.

        As many as can be are stratified by background row. The rest take background rows at random.
        """
        sums = np.zeros((*rows.rest.shape, 3, self._players))
        whole = draw_pairs // self._size * self._size
        self._draw(rows._replace(slope_controls=0 * rows.slope_controls), mixed(keys, _STRATA), whole, True, sums)
        self._draw(rows, mixed(keys, _SAMPLE), draw_pairs - whole, False, sums)
        with np.errstate(invalid="ignore"):
            rounding = draw_pairs * rows.rest - sums[:, :, 0].sum(axis=2)  # of float32
            sums[:, :, 0] += draw_pairs * rows.linear + rounding[:, :, None] * rows.shares
        return _without_infinity(sums)

    def order_noise(self, rows: ExplainedRows, keys: np.ndarray, draw_pairs: int) -> float:
        """The variance of a draw with no control, against a given background row, summed over a row's cells."""
        first, second = np.zeros((2, *rows.rest.shape, 3, self._players))
        rows = rows.damped(0)
        self._draw(rows, keys, draw_pairs, False, first)
        self._draw(rows, keys, draw_pairs, False, second, order_keys=~keys)
        return float(
            np.nansum(np.square(_without_infinity(first) - _without_infinity(second))[:, :, 0])
            / (draw_pairs * len(keys))
        )

    def _draw(
        self,
        rows: ExplainedRows,
        keys: np.ndarray,
        draw_pairs: int,
        stratified: bool,
        sums: np.ndarray,
        order_keys: np.ndarray | None = None,
    ) -> None:
        background = self._background
        order_keys = keys if order_keys is None else order_keys
        for some, first, count in self._pieces(len(keys), draw_pairs):
            these = rows.take(some)
            places = mixed(keys[some], _PLACES)
            orders = random_orders(order_keys[some], 2 * first, 2 * count, self._players)
            if self._mixtures:
                blocks = np.arange(2 * first, 2 * (first + count), BLOCK, dtype=np.uint64)
                starts = self._mixtures.starts(mixed(places[:, None], blocks), 2 * first, stratified)
                picks = self._mixtures.picks(starts, 2 * count, stratified)
            else:
                picks = stratified_picks(places, first, count, draw_pairs, background.ranked)
            along = self._terms_along(these, picks, orders)
            if self._mixtures:
                self._mixtures.add(along, self._mixtures.outcomes(these.tested), orders, starts, stratified)
            if self._joint:
                self._joint.add_along(along, these.joint, picks, orders, background.players)
            along = along.reshape(len(along), len(orders), 2, -1)
            for output, scores in enumerate(self._head(along)):
                found = gains(np.ascontiguousarray(scores), along, these.slopes, output)
                add_attributions(found, orders, picks, these.corrections, background.slope_controls, output, sums[some])

    def _pieces(self, rows: int, draw_pairs: int) -> Iterator[tuple[slice, int, int]]:
        """Some rows, and the first and the count of some pairs. Only a row's last piece has part of a block."""
        block = BLOCK // 2
        most = max(PERMUTATION_CELLS // (4 * (self._players + 1) * self._head.arrays * block), 1) * block
        step = max(most // max(draw_pairs, 1), 1)
        for start in range(0, rows, step):
            for first in range(0, draw_pairs, most):
                yield slice(start, start + step), first, min(most, draw_pairs - first)

    def _terms_along(self, rows: ExplainedRows, picks: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """The margins along the permutations, if only their terms moved."""
        background = self._background
        if not (self._mixtures or self._joint):
            own, others = rows.attributions, background.attributions
            return additive_permutations(background.margins, rows.shifts, own, others, picks, orders)
        if rows.terms.shape[1]:
            return additive_permutations(background.margins, rows.shifts, rows.terms, background.terms, picks, orders)
        along = np.empty((len(self._head.margins), len(picks), 2, picks.shape[1], self._players + 1), np.float32)
        along[:] = (background.margins.T[:, picks] + rows.shifts[:, None])[:, :, None, :, None]
        return along


def _without_infinity(sums: np.ndarray) -> np.ndarray:
    """A row that meets an infinite output is NaN, so that it is rejected, or skipped by a pilot."""
    sums[np.isinf(sums)] = np.nan
    return sums
