"""The Shapley interaction index of a scene: what two players gain together, beyond what each gains alone.

It is the mean of that second difference over coalitions in which every other player is present with a chance t,
itself uniform between 0 and 1. One such coalition serves all pairs. The index is that of Grabisch and
Roubens (1999), and the integral over t is Owen's multilinear extension (1972).
"""

import math

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.games.chance import uniform
from shapjobs.games.game import Game, Scenes, worths_in_steps
from shapjobs.solvers.coalitions.index import Batch, Index
from shapjobs.solvers.coalitions.shapley import beyond, members, size_weights
from shapjobs.solvers.pair_numbers import pair_number


class Pairs(Index):
    name = "pairs"

    def __init__(self, game: Game) -> None:
        super().__init__(game)
        self.cells, self._ends = math.comb(game.players, 2), np.triu_indices(game.players, 1)

    def cost(self, players: np.ndarray) -> np.ndarray:
        return 2 + players * (players + 1)

    def exposed(self, active: np.ndarray) -> np.ndarray:
        return active[:, self._ends[0]] & active[:, self._ends[1]]

    def sample(self, batch: Batch, scenes: Scenes, active: np.ndarray) -> np.ndarray:
        """A coalition and its complement. Together they are exact for any interaction of three players."""
        scene = np.repeat(np.arange(len(scenes)), self.cost(active.sum(axis=1)))
        known = _neighbourhoods(active, ~scenes.key, len(scene))
        worths = worths_in_steps(self.game, batch.rows, scenes, scene, known)
        return _second_differences(active, known, worths, 2 * batch.noise[scenes.row])

    def divide(self, worths: np.ndarray, active: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return _divide(worths, active, 2 * noise)


@kernel
def _neighbourhoods(active: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """For a coalition and then its complement: itself, then with each player flipped, then each pair."""
    known, at = np.zeros((count, active.shape[1]), np.bool_), 0
    for scene in range(len(active)):
        players, chance = np.flatnonzero(active[scene]), uniform(keys[scene], active.shape[1])
        for complement in (False, True):
            first = at
            for i in range(len(players)):
                known[first, players[i]] = (uniform(keys[scene], i) < chance) != complement
            for i in range(len(players)):
                _flipped(known, first, at := at + 1, players[i])
            for i in range(len(players)):
                for j in range(i + 1, len(players)):
                    _flipped(known, first + 1 + i, at := at + 1, players[j])
            at += 1
    return known


@inner
def _flipped(known: np.ndarray, source: int, target: int, flip: int) -> None:
    for player in range(known.shape[1]):
        known[target, player] = known[source, player] != (player == flip)


@kernel
def _second_differences(active: np.ndarray, known: np.ndarray, worths: np.ndarray, noise: np.ndarray) -> np.ndarray:
    count, at = active.shape[1], 0
    effects = np.zeros((len(active), worths.shape[1], count * (count - 1) // 2))
    for scene in range(len(active)):
        players = np.flatnonzero(active[scene])
        for _ in range(2):
            first, at = at, at + 1 + len(players)
            for i in range(len(players)):
                for j in range(i + 1, len(players)):
                    half = 0.5 if known[first, players[i]] == known[first, players[j]] else -0.5
                    for output in range(worths.shape[1]):
                        worth = worths[:, output]
                        step = (worth[at] - worth[first + 1 + i]) - (worth[first + 1 + j] - worth[first])
                        cell = pair_number(players[i], players[j], count)
                        effects[scene, output, cell] += half * beyond(step, noise[scene, output])
                    at += 1
    return effects


@kernel
def _divide(worths: np.ndarray, active: np.ndarray, noise: np.ndarray) -> np.ndarray:
    count, at = active.shape[1], 0
    effects = np.zeros((len(active), worths.shape[1], count * (count - 1) // 2))
    for scene in range(len(active)):
        players = np.flatnonzero(active[scene])
        weights = size_weights(max(len(players) - 2, 0))
        for subset in range(1 << len(players)):
            size, here = members(subset), at + subset
            for i in range(len(players)):
                for j in range(i + 1, 0 if subset >> i & 1 else len(players)):
                    for output in range(0 if subset >> j & 1 else worths.shape[1]):
                        with_i, with_j = worths[here + (1 << i), output], worths[here + (1 << j), output]
                        step = (worths[here + (1 << i) + (1 << j), output] - with_i) - (with_j - worths[here, output])
                        cell = pair_number(players[i], players[j], count)
                        effects[scene, output, cell] += weights[size] * beyond(step, noise[scene, output])
        at += 1 << len(players)
    return effects
