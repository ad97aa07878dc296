"""The `tree` method: the kernels of `trees/`, applied to a model and a fill."""

from functools import partial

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
        self._columns = np.union1d(forest.column[forest.column >= 0], [0])  # a one-hot step makes many more
        background = None if fill.rows is None else self._inputs(fill.rows)
        solver = partial(ForestSolver, forest.on_columns(self._columns), fill.players.of, background)
        self._kernels = solver(memory_mb * 2**20)
        self._pairs = solver(memory_mb * 2**20 - self._kernels.bytes, pairs=True) if fill.pairs else None
        self._base = forest.cover_mean() if fill.rows is None else fill.predictions.mean(axis=0)
        self._rounding, self._rounding_per_offset = forest.rounding()
        cells = max((self._pairs or self._kernels).cells * len(model.outputs), len(model.features), len(self._columns))
        self.batch_rows = int(np.clip(BATCH_CELLS // cells, 64, 65_536))

    def _inputs(self, rows: Rows) -> np.ndarray:
        width = len(self._model.forest.owner)
        step, used = max(2 * BATCH_CELLS // width, 1), slice(None) if width == len(self._columns) else self._columns
        parts = [self._model.tree_inputs(rows.take(slice(i, i + step)))[:, used] for i in range(0, len(rows), step)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    @property
    def strategy(self) -> str:
        return self._kernels.strategy + (f". For pairs: {self._pairs.strategy}" if self._pairs else "")

    def screen(self, rows: Rows, problems: dict[int, str]) -> None:
        """It serves whatever the model takes."""

    def solve(self, rows: Rows, prediction: np.ndarray) -> Credits:
        offset = np.zeros((len(rows), 1)) if rows.offset is None else rows.offset[:, None]
        inputs = self._inputs(rows)
        return Credits(
            prediction=prediction,
            base_value=self._base + offset,
            values=self._kernels.credits(inputs),
            errors=None,
            sample_count=np.zeros(len(rows), np.int64),
            tolerance=self._rounding + self._rounding_per_offset * np.abs(offset),
            stopped_short=np.zeros(len(rows), np.bool_),
            pairs=self._pairs.credits(inputs) if self._pairs else None,
        )
