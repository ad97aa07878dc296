"""Any game, where a coalition gains only what its connected parts gain. Its Shapley value is the Myerson value.

See Myerson, Graphs and Cooperation in Games (1977).
"""

import numpy as np

from shapjobs.common.jit import kernel
from shapjobs.games.chance import random_bits
from shapjobs.games.game import Game, Scenes, Wrapper, worths_in_steps
from shapjobs.models.base import Rows


class LinkedGame(Wrapper):
    """Every player is relevant, since one that the model never reads can still connect two that it does."""

    def __init__(self, game: Game, links: list[tuple[int, int]]) -> None:
        super().__init__(game)
        self.relevant = np.ones(self.players, np.bool_)
        ends = np.array(sorted([*links, *(link[::-1] for link in links)]))
        self._first, self._neighbours = np.searchsorted(ends[:, 0], np.arange(self.players + 1)), ends[:, 1].copy()

    def worths(self, rows: Rows, scenes: Scenes, scene: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Neighbouring coalitions share all but one of their parts, and each distinct part is played once."""
        labels, coalition, label, identity = _parts(self._first, self._neighbours, scene, known)
        _, example, which = np.unique(identity, return_index=True, return_inverse=True)
        example, which = np.sort(example), np.argsort(example).argsort()[which]
        parts, where = labels[coalition[example]] == label[example, None], scene[coalition[example]]
        empty = self.empties(rows, scenes)
        gains = worths_in_steps(self.inner, rows, scenes, where, parts) - empty[where]
        totals = [np.bincount(coalition, output[which], len(scene)) for output in gains.T]
        return empty[scene] + np.transpose(totals)


@kernel
def _parts(first: np.ndarray, neighbours: np.ndarray, scene: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, ...]:
    """Label each known player with the first of its part. List each part's coalition, label and 64-bit identity."""
    labels, pending, count = np.full(known.shape, -1, np.int32), np.empty(known.shape[1], np.int64), 0
    coalition, label = np.empty(known.size, np.int64), np.empty(known.size, np.int32)
    identity = np.empty(known.size, np.uint64)
    for i in range(len(known)):
        key = random_bits(np.uint64(0), scene[i])
        for start in range(known.shape[1]):
            if not known[i, start] or labels[i, start] >= 0:
                continue
            coalition[count], label[count], identity[count] = i, start, 0
            labels[i, start], pending[0], waiting = start, start, 1
            while waiting:
                waiting -= 1
                player = pending[waiting]
                identity[count] ^= random_bits(key, player)
                for other in neighbours[first[player] : first[player + 1]]:
                    if known[i, other] and labels[i, other] < 0:
                        labels[i, other], pending[waiting], waiting = start, other, waiting + 1
            count += 1
    return labels, coalition[:count], label[:count], identity[:count]
