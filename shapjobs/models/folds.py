"""The boosters of a cross-validation, whose predictions are averaged."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from shapjobs.models.base import Model, Rows
from shapjobs.models.reading.scores import Score, mean


class Folds(Model):
    """They were trained on parts of one data set, so they share their features and categories."""

    def __init__(self, folds: Sequence[Model]) -> None:
        first = folds[0]
        super().__init__(first.spec, first.features, first.outputs)
        self._folds, self.library, self.has_probability = folds, first.library, first.has_probability
        self.levels, self.categorical = first.levels, first.categorical

    def encode(self, table: pa.Table, like: Rows | None = None) -> Rows:
        return self._folds[0].encode(table, like)

    def as_given(self, table: pa.Table, rows: Rows, own: pd.DataFrame | None) -> pd.DataFrame | None:
        return self._folds[0].as_given(table, rows, own)

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        return np.mean([fold.score(rows, linked) for fold in self._folds], axis=0)

    def describe(self, linked: bool) -> list[Score]:
        return mean([fold.describe(linked) for fold in self._folds])
