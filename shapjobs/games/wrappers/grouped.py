"""Any game, played by groups of its players."""

import numpy as np

from shapjobs.games.game import Game, RowPairs, Wrapper
from shapjobs.models.encoding.rows import Rows


class GroupedGame(Wrapper):
    def __init__(self, game: Game, group_of: np.ndarray) -> None:
        super().__init__(game)
        self._group_of = group_of
        self._order = np.argsort(group_of, kind="stable")
        self._starts = np.flatnonzero(np.diff(group_of[self._order], prepend=-1))
        self.players = len(self._starts)
        self.columns = game.columns[self._order[self._starts]]
        self.relevant = self._any_member(game.relevant)

    def coalition_values(self, rows: Rows, row_pairs: RowPairs, row_pair: np.ndarray, known: np.ndarray) -> np.ndarray:
        return self.inner.coalition_values(rows, row_pairs, row_pair, known.take(self._group_of, axis=1))

    def active(self, rows: Rows, row_pairs: RowPairs) -> np.ndarray:
        return self._any_member(self.inner.active(rows, row_pairs))

    def unmatched(self, rows: Rows, known: np.ndarray) -> np.ndarray | None:
        return self.inner.unmatched(rows, known.take(self._group_of, axis=1))

    def _any_member(self, flags: np.ndarray) -> np.ndarray:
        return np.logical_or.reduceat(flags.take(self._order, axis=-1), self._starts, axis=-1)
