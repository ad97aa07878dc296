"""Any game, where a coalition gains only what its connected parts gain. Its Shapley value is the Myerson value.

See Myerson, Graphs and Cooperation in Games (1977).
"""

import numpy as np

from shapjobs.common.jit import kernel
from shapjobs.games.game import Game, RowPairs, Wrapper, coalition_values_in_steps
from shapjobs.games.rng import random_bits
from shapjobs.models.encoding.rows import Rows


class LinkedGame(Wrapper):
    """Every player is relevant, since one that the model never reads can still connect two that it does."""

    def __init__(self, game: Game, links: list[tuple[int, int]]) -> None:
        super().__init__(game)
        self.relevant = np.ones(self.players, np.bool_)
        ends = np.array(sorted([*links, *(link[::-1] for link in links)]))
        self._first = np.searchsorted(ends[:, 0], np.arange(self.players + 1))
        self._neighbours = ends[:, 1].copy()

    def coalition_values(self, rows: Rows, row_pairs: RowPairs, row_pair: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Neighbouring coalitions share all but one of their parts, and each distinct part is played once."""
        labels, coalition, label, identity = _parts(self._first, self._neighbours, row_pair, known)
        _, example, which = np.unique(identity, return_index=True, return_inverse=True)
        example, which = np.sort(example), np.argsort(example).argsort()[which]
        parts = labels[coalition[example]] == label[example, None]
        where = row_pair[coalition[example]]
        empty = self.empties(rows, row_pairs)
        gains = coalition_values_in_steps(self.inner, rows, row_pairs, where, parts) - empty[where]
        totals = [np.bincount(coalition, output[which], len(row_pair)) for output in gains.T]
        return empty[row_pair] + np.transpose(totals)


@kernel
def _parts(
    first: np.ndarray, neighbours: np.ndarray, row_pair: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Label each known player with the first of its part. List each part's coalition, label and 64-bit identity."""
    labels = np.full(known.shape, -1, np.int32)
    pending = np.empty(known.shape[1], np.int64)
    count = 0
    coalition = np.empty(known.size, np.int64)
    label = np.empty(known.size, np.int32)
    identity = np.empty(known.size, np.uint64)
    for i in range(len(known)):
        key = random_bits(np.uint64(0), row_pair[i])
        for start in range(known.shape[1]):
            if not known[i, start] or labels[i, start] >= 0:
                continue
            coalition[count] = i
            label[count] = start
            identity[count] = 0
            labels[i, start] = start
            pending[0] = start
            waiting = 1
            while waiting:
                waiting -= 1
                player = pending[waiting]
                identity[count] ^= random_bits(key, player)
                for other in neighbours[first[player] : first[player + 1]]:
                    if known[i, other] and labels[i, other] < 0:
                        labels[i, other] = start
                        pending[waiting] = other
                        waiting = waiting + 1
            count += 1
    return labels, coalition[:count], label[:count], identity[:count]
