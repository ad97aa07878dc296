"""The `tree` method: the kernels of `trees/`, applied to a model and a fill."""

import numpy as np

from shapjobs.games.fill import Fill
from shapjobs.models.base import Model, Rows
from shapjobs.solvers.credits import Credits
from shapjobs.solvers.trees.solver import ForestSolver

BATCH_CELLS = 4_000_000


class TreeSolver:
    method = "tree"

    def __init__(self, model: Model, fill: Fill, memory_mb: int) -> None:
        self._model, forest = model, model.forest
        background = None if fill.rows is None else model.tree_inputs(fill.rows)
        self._kernels = ForestSolver(forest, np.arange(len(model.features)), background, memory_mb * 2**20)
        self._base = forest.cover_mean() if fill.rows is None else model.predict(fill.rows).mean(axis=0)
        self._rounding, self._rounding_per_offset = forest.rounding()
        self.batch_rows = int(np.clip(BATCH_CELLS // (len(model.features) * len(model.outputs)), 64, 65_536))

    @property
    def strategy(self) -> str:
        return self._kernels.strategy

    def solve(self, rows: Rows, prediction: np.ndarray) -> Credits:
        offset = np.zeros((len(rows), 1)) if rows.offset is None else rows.offset[:, None]
        return Credits(
            prediction=prediction,
            base_value=self._base + offset,
            values=self._kernels.credits(self._model.tree_inputs(rows)),
            errors=None,
            sample_count=np.zeros(len(rows), np.int64),
            tolerance=self._rounding + self._rounding_per_offset * np.abs(offset),
        )
