"""Defines the games in which a missing input is drawn given the known ones, or given its causes."""

from collections.abc import Iterator

import numpy as np

from shapjobs.games.estimators import Estimator
from shapjobs.games.estimators.matching import Matching
from shapjobs.games.fill import Fill
from shapjobs.games.game import Game, RowPairs
from shapjobs.models.encoding.row_hashes import mixed
from shapjobs.models.encoding.rows import Problems, Rows
from shapjobs.models.model import Model

COUNTED_COALITIONS = 256  # the sample from which a causal game estimates its share of unmatched coalitions


class ConditionalGame(Game):
    """Draws each missing input given the known ones. The empty coalition is worth the mean background prediction."""

    draws = True

    def __init__(self, model: Model, fill: Fill, estimator: Estimator) -> None:
        super().__init__(model, fill)
        self.estimator = estimator

    def screen(self, rows: Rows, problems: Problems) -> None:
        self.estimator.screen(rows, problems)

    def coalition_values(self, rows: Rows, row_pairs: RowPairs, row_pair: np.ndarray, known: np.ndarray) -> np.ndarray:
        filled = self._fill_unknown(
            np.ascontiguousarray(rows.values[row_pairs.row[row_pair]]), known, row_pairs.key[row_pair]
        )
        return np.where(known.any(axis=1, keepdims=True), self.model.predict(rows.with_values(filled)), self.base)

    def _fill_unknown(self, values: np.ndarray, known: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self.estimator.complete(values, known, keys)


class MeanGame(ConditionalGame):
    """Replaces each missing input by its conditional mean, which is all that a linear model needs."""

    draws = False


class CausalGame(ConditionalGame):
    """Draws each missing input given its causes, which gives the causal Shapley values of Heskes et al. (2020).

    Each group is drawn given all earlier groups and, unless it is confounded, given its own known inputs.
    """

    def __init__(self, model: Model, fill: Fill, estimator: Estimator) -> None:
        super().__init__(model, fill, estimator)
        masks = (np.isin(model.features, group) for group in fill.order)
        self._groups = list(zip(masks, fill.spec.confounded or (), strict=True))

    def _fill_unknown(self, values: np.ndarray, known: np.ndarray, keys: np.ndarray) -> np.ndarray:
        for _ in self._draw(values, known, keys):
            pass
        return values

    def _draw(self, values: np.ndarray, known: np.ndarray, keys: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Fill the unknown cells of `values` in place, a group at a time.

        Before each draw, yield masks of the cells that it is conditioned on and of the cells that it fills.
        """
        earlier = np.zeros(known.shape[1], np.bool_)
        for index, (group, confounded) in enumerate(self._groups):
            conditions = earlier | (known & group & (not confounded))
            wanted = group & ~known
            yield conditions, wanted
            group_keys = mixed(keys, np.array([index], np.uint64))
            if confounded and not index:  # There is nothing to condition on, so draw a background row.
                drawn = self.background.values[group_keys % np.uint64(self.fill.size)]
            else:
                drawn = self.estimator.complete(values, conditions, group_keys)
            np.copyto(values, drawn, where=wanted)
            earlier |= group

    def unmatched(self, rows: Rows, known: np.ndarray) -> np.ndarray | None:
        if not isinstance(self.estimator, Matching):
            return None
        known = known[np.random.default_rng(0).permutation(len(known))[:COUNTED_COALITIONS]]
        shares = []
        for row in rows.values:
            values = np.tile(row, (len(known), 1))
            failed = np.zeros(len(known), np.bool_)
            for conditions, wanted in self._draw(values, known, np.arange(len(known), dtype=np.uint64)):
                failed |= wanted.any(axis=1) & ~self.estimator.finds(values, conditions)
            shares.append(failed.mean())
        return np.array(shares)
