"""The `tree` and `additive` methods, for a model whose outputs are its margins."""

import numpy as np

from shapjobs.games.fill import Fill
from shapjobs.models.base import Model, Rows
from shapjobs.solvers.credits import Credits
from shapjobs.solvers.margins import ExactMargins


class AffineSolver:
    def __init__(self, model: Model, fill: Fill, exact: ExactMargins) -> None:
        self._model, self._exact, self._pairs, margins = model, exact, fill.pairs, exact.margins
        self.method, self.batch_rows = "tree" if margins.forest else "additive", exact.batch_rows
        if fill.rows is None:
            assert margins.forest
            self._base = margins.forest.cover_mean() + margins.constants
        else:
            self._base = fill.predictions.mean(axis=0)
        self._base_rounding = model.rounding(fill.predictions).sum(axis=0) / max(fill.size, 1)
        exact.prepare()

    @property
    def strategy(self) -> str:
        return self._exact.strategy

    @property
    def kept_bytes(self) -> int:
        return self._exact.kept_bytes

    def screen(self, rows: Rows, problems: dict[int, str]) -> None:
        """It serves whatever the model takes."""

    def solve(self, rows: Rows, prediction: np.ndarray) -> Credits:
        offset = np.zeros((len(rows), 1)) if rows.offset is None else rows.offset[:, None]
        offset, ingredients = offset * self._model.scale.offset_factor, self._exact.ingredients(rows)
        rounding = self._exact.rounding(ingredients) + self._exact.margins.rounding_per_offset * np.abs(offset)
        return Credits(
            prediction=prediction,
            base_value=self._base + offset,
            values=self._exact.credits(ingredients),
            errors=None,
            sample_count=np.zeros(len(rows), np.int64),
            tolerance=rounding + self._base_rounding + self._model.rounding(prediction),
            stopped_short=np.zeros(len(rows), np.bool_),
            pairs=self._exact.pairs(ingredients) if self._pairs else None,
        )
