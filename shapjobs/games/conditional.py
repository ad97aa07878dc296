"""A missing input is drawn given the known ones."""

from typing import Protocol

import numpy as np

from shapjobs.games.fill import Fill
from shapjobs.games.game import Game, RowPairs
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.model import Model


class Estimator(Protocol):
    """A joint distribution of the features, fitted to the background."""

    def screen(self, rows: Rows, problems: dict[int, str]) -> None: ...

    def complete(self, values: np.ndarray, known: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """The rows with their unknown cells drawn. Rows with one key share their noise, so differences are calm."""


class ConditionalGame(Game):
    """The empty coalition is worth the mean prediction of the background itself, whatever the estimator."""

    draws = True

    def __init__(self, model: Model, fill: Fill, estimator: Estimator) -> None:
        super().__init__(model, fill)
        self.estimator = estimator

    def screen(self, rows: Rows, problems: dict[int, str]) -> None:
        self.estimator.screen(rows, problems)

    def coalition_values(self, rows: Rows, row_pairs: RowPairs, row_pair: np.ndarray, known: np.ndarray) -> np.ndarray:
        filled = self._filled(
            np.ascontiguousarray(rows.values[row_pairs.row[row_pair]]), known, row_pairs.key[row_pair]
        )
        return np.where(known.any(axis=1, keepdims=True), self.model.predict(rows.holding(filled)), self.base)

    def _filled(self, values: np.ndarray, known: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self.estimator.complete(values, known, keys)


class MeanGame(ConditionalGame):
    """Its estimator gives each missing input's conditional mean, which is all that a linear model needs."""

    draws = False
