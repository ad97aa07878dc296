"""Defines the game in which a missing input is taken from a background row, or from the one reference row."""

import numpy as np

from shapjobs.common.jit import kernel
from shapjobs.games.fill import Fill
from shapjobs.games.game import Game, RowPairs
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.model import Model


class InterventionalGame(Game):
    def __init__(self, model: Model, fill: Fill) -> None:
        super().__init__(model, fill)
        self.empty = fill.predictions
        self.relevant = model.reads
        self._background_rows = np.ascontiguousarray(self.background.values)

    def active(self, rows: Rows, row_pairs: RowPairs) -> np.ndarray:
        explained = rows.values[row_pairs.row]
        other = self._background_rows[row_pairs.background_row]
        return (explained != other) & ~(np.isnan(explained) & np.isnan(other)) & self.relevant

    def coalition_values(self, rows: Rows, row_pairs: RowPairs, row_pair: np.ndarray, known: np.ndarray) -> np.ndarray:
        mixed = _mix(
            np.ascontiguousarray(rows.values),
            self._background_rows,
            row_pairs.row,
            row_pairs.background_row,
            row_pair,
            known,
        )
        return self.model.predict(rows.with_values(mixed))


@kernel
def _mix(
    rows: np.ndarray, others: np.ndarray, row: np.ndarray, other: np.ndarray, row_pair: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """Build each coalition's mixture, with the explained row's known inputs and the background row's others."""
    mixed = np.empty(known.shape, rows.dtype)
    for i in range(len(row_pair)):
        row_index = row[row_pair[i]]
        other_index = other[row_pair[i]]
        for j in range(known.shape[1]):
            # Both are loaded, so that the choice needs no branch.
            explained, background_row = rows[row_index, j], others[other_index, j]
            mixed[i, j] = explained if known[i, j] else background_row
    return mixed
