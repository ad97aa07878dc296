"""Implements the `tree` and `additive` methods, which are exact for a model whose outputs are its margins."""

import numpy as np

from shapjobs.games.fill import Fill
from shapjobs.models.encoding.rows import Problems, Rows
from shapjobs.models.model import Model
from shapjobs.solvers.attributions import ALL_OUTPUTS, Attributions, Needs
from shapjobs.solvers.margins import ExactMargins

JOINT_STEPS = 16  # A batch is at most this many of the joint parts' own batches, and so takes seconds at most.


class AffineSolver:
    """Explains a model whose outputs are sums of trees and terms. It needs no prediction for any mixture of rows."""

    def __init__(self, model: Model, fill: Fill, exact: ExactMargins) -> None:
        self._model = model
        self._exact = exact
        self._pairs = fill.pairs
        margins = exact.margins
        self.method = "tree" if margins.has_trees else "additive"
        self.batch_rows = min(exact.batch_rows, JOINT_STEPS * exact.joint_batch_rows)
        if fill.rows is None:
            assert margins.forest
            self._base = margins.forest.cover_mean() + margins.constants
        else:
            self._base = fill.predictions.mean(axis=0)
        self._base_rounding = model.rounding(fill.rows, fill.predictions).mean(axis=0) if fill.rows else 0.0
        exact.prepare()

    @property
    def strategy(self) -> str:
        return self._exact.strategy

    @property
    def kept_bytes(self) -> int:
        return self._exact.kept_bytes

    def screen(self, rows: Rows, problems: Problems) -> None:
        """Reject nothing, since this solver serves every row that the model accepts."""

    def solve(self, rows: Rows, prediction: np.ndarray, needs: Needs = ALL_OUTPUTS) -> Attributions:
        offset = np.zeros((len(rows), 1)) if rows.offset is None else rows.offset[:, None]
        offset = offset * self._model.scale.offset_factor
        inputs = self._exact.inputs_of(rows)
        values = self._exact.attributions(inputs)
        rounding = self._exact.rounding(inputs, values) + self._exact.margins.rounding_per_offset * np.abs(offset)
        tolerance = rounding + self._base_rounding + self._model.rounding(rows, prediction)
        pairs = self._exact.pairs(inputs) if self._pairs else None
        return Attributions.exact(prediction, self._base + offset, values, tolerance, pairs)
