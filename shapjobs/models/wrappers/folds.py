"""The boosters of a cross-validation, whose predictions are averaged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shapjobs.models.encoding.rows import Rows
from shapjobs.models.model import Model, Predictor
from shapjobs.models.structure.scores import Score, mean


def averaged(folds: Sequence[Model]) -> Model:
    """They were trained on parts of one data set, so they share an encoder. Their mean has no one link."""
    return replace(folds[0], predictor=Folds([fold.predictor for fold in folds]), link=None)


@dataclass(frozen=True)
class Folds(Predictor):
    folds: Sequence[Predictor]

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        return np.mean([fold.score(rows, linked) for fold in self.folds], axis=0)

    def describe(self, linked: bool) -> list[Score]:
        return mean([fold.describe(linked) for fold in self.folds])
