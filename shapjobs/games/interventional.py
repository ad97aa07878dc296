"""A missing input is taken from the stand-in: a background row, or the one reference row."""

import numpy as np

from shapjobs.common.jit import kernel
from shapjobs.games.fill import Fill
from shapjobs.games.game import Game, Scenes
from shapjobs.models.base import Model, Rows


class InterventionalGame(Game):
    def __init__(self, model: Model, fill: Fill) -> None:
        super().__init__(model, fill)
        self.empty, self.relevant = fill.predictions, model.reads
        self._stand_ins = np.ascontiguousarray(self.background.values)

    def active(self, rows: Rows, scenes: Scenes) -> np.ndarray:
        own, other = rows.values[scenes.row], self._stand_ins[scenes.stand_in]
        return (own != other) & ~(np.isnan(own) & np.isnan(other)) & self.relevant

    def worths(self, rows: Rows, scenes: Scenes, scene: np.ndarray, known: np.ndarray) -> np.ndarray:
        mixed = _mix(np.ascontiguousarray(rows.values), self._stand_ins, scenes.row, scenes.stand_in, scene, known)
        return self.model.predict(rows.holding(mixed))


@kernel
def _mix(
    rows: np.ndarray, others: np.ndarray, row: np.ndarray, other: np.ndarray, scene: np.ndarray, known: np.ndarray
) -> np.ndarray:
    mixed = np.empty(known.shape, rows.dtype)
    for i in range(len(scene)):
        a, b = row[scene[i]], other[scene[i]]
        for j in range(known.shape[1]):
            own, stand_in = rows[a, j], others[b, j]  # both are loaded, so that the choice needs no branch
            mixed[i, j] = own if known[i, j] else stand_in
    return mixed
