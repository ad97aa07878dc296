"""Any game, where each row's own offset goes inside the model's link."""

import numpy as np

from shapjobs.games.game import Scenes, Wrapper
from shapjobs.models.base import Rows

BASE_CELLS = 1_000_000


class OffsetGame(Wrapper):
    """The inner game is played at an offset of 0. A stand-in takes the offset of the row that it stands in for."""

    def worths(self, rows: Rows, scenes: Scenes, scene: np.ndarray, known: np.ndarray) -> np.ndarray:
        worths = self.inner.worths(rows, scenes, scene, known)
        if rows.offset is None:
            return worths
        worths = self.model.scale.shifted(worths, rows.offset[scenes.row[scene]])
        if (nobody := ~known.any(axis=1)).any():
            worths[nobody] = self.empties(rows, scenes.take(scene[nobody]))
        return worths

    def active(self, rows: Rows, scenes: Scenes) -> np.ndarray:
        return self.inner.active(rows, scenes)

    def empties(self, rows: Rows, scenes: Scenes) -> np.ndarray:
        if len(self.empty) < self.fill.size:  # one stand-in for the whole background
            present, row = np.unique(scenes.row, return_inverse=True)
            return self.bases(rows.take(present))[row]
        empty = self.empty[scenes.stand_in]
        return empty if rows.offset is None else self.model.scale.shifted(empty, rows.offset[scenes.row])

    def bases(self, rows: Rows) -> np.ndarray:
        if rows.offset is None:
            return self.inner.bases(rows)
        scale = self.model.scale
        if scale.offset_link == "exp":  # it scales each prediction, and so their mean
            return scale.shifted(self.base, rows.offset)
        step, predictions = max(BASE_CELLS // self.fill.predictions.size, 1), self.fill.predictions
        offsets = (rows.offset[i : i + step, None] for i in range(0, len(rows), step))
        return np.concatenate([scale.shifted(predictions, offset).mean(axis=1) for offset in offsets])
