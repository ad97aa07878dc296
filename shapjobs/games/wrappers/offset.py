"""Any game, where each row's own offset goes inside the model's link."""

import numpy as np

from shapjobs.games.game import RowPairs, Wrapper
from shapjobs.models.encoding.rows import Rows

BASE_CELLS = 1_000_000


class OffsetGame(Wrapper):
    """The inner game is played at an offset of 0. A background row takes the offset of the explained row."""

    def coalition_values(self, rows: Rows, row_pairs: RowPairs, row_pair: np.ndarray, known: np.ndarray) -> np.ndarray:
        coalition_values = self.inner.coalition_values(rows, row_pairs, row_pair, known)
        if rows.offset is None:
            return coalition_values
        coalition_values = self.model.scale.shifted(coalition_values, rows.offset[row_pairs.row[row_pair]])
        nobody = ~known.any(axis=1)
        if nobody.any():
            coalition_values[nobody] = self.empties(rows, row_pairs.take(row_pair[nobody]))
        return coalition_values

    def active(self, rows: Rows, row_pairs: RowPairs) -> np.ndarray:
        return self.inner.active(rows, row_pairs)

    def empties(self, rows: Rows, row_pairs: RowPairs) -> np.ndarray:
        if len(self.empty) < self.fill.size:  # one background row for the whole background
            present, row = np.unique(row_pairs.row, return_inverse=True)
            return self.bases(rows.take(present))[row]
        empty = self.empty[row_pairs.background_row]
        return empty if rows.offset is None else self.model.scale.shifted(empty, rows.offset[row_pairs.row])

    def bases(self, rows: Rows) -> np.ndarray:
        if rows.offset is None:
            return self.inner.bases(rows)
        scale = self.model.scale
        if scale.offset_link == "exp":  # it scales each prediction, and so their mean
            return scale.shifted(self.base, rows.offset)
        step = max(BASE_CELLS // self.fill.predictions.size, 1)
        predictions = self.fill.predictions
        offsets = (rows.offset[i : i + step, None] for i in range(0, len(rows), step))
        return np.concatenate([scale.shifted(predictions, offset).mean(axis=1) for offset in offsets])
