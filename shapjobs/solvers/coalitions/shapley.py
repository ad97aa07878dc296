"""The Shapley value of a scene: a player's mean step when the players enter in every order.

Orders are sampled (Castro, Gómez and Tejada, 2009), each with its reverse as an antithetic pair (Mitchell, Cooper,
Frank and Holmes, Sampling Permutations for Shapley Value Estimation, 2022).
"""

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.games.chance import uniform
from shapjobs.games.game import Game, Scenes, worths_in_steps
from shapjobs.solvers.coalitions.index import Batch, Index


class Shapley(Index):
    name, sums_up = "values", True

    def __init__(self, game: Game) -> None:
        super().__init__(game)
        self.cells = game.players

    def cost(self, players: np.ndarray) -> np.ndarray:
        return 2 * np.maximum(players - 1, 0)

    def exposed(self, active: np.ndarray) -> np.ndarray:
        return active

    def sample(self, batch: Batch, scenes: Scenes, active: np.ndarray) -> np.ndarray:
        """An order and its reverse. Together they share any interaction of two players exactly."""
        sizes = active.sum(axis=1)
        scene = np.repeat(np.arange(len(scenes)), self.cost(sizes))
        orders, known = _walks(active, ~scenes.key, len(scene))
        worths = worths_in_steps(self.game, batch.rows, scenes, scene, known)
        empty, full = self.game.empties(batch.rows, scenes), batch.full[scenes.row]
        return _steps(orders, sizes, worths, empty, full, batch.noise[scenes.row])

    def divide(self, worths: np.ndarray, active: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return _divide(worths, active, noise)


@inner
def beyond(difference: float, noise: float) -> float:
    """NaN passes, so that a model's fault is not hidden."""
    return 0.0 if abs(difference) <= noise else difference


@kernel
def size_weights(others: int) -> np.ndarray:
    """The chance that a random order puts a given set of each size, and no more of the others, before a player."""
    weights = np.full(others + 1, 1 / (others + 1))
    for size in range(1, others + 1):
        weights[size] = weights[size - 1] * size / (others - size + 1)
    return weights


@inner
def members(subset: int) -> int:
    count = 0
    while subset:
        subset, count = subset & (subset - 1), count + 1
    return count


@kernel
def _walks(active: np.ndarray, keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each scene's order, and the coalitions strictly between its ends: forwards, then in reverse."""
    orders, known, at = np.empty(active.shape, np.int64), np.empty((count, active.shape[1]), np.bool_), 0
    for scene in range(len(active)):
        order, size = orders[scene], 0
        for player in range(active.shape[1]):
            if active[scene, player]:
                place = int(uniform(keys[scene], player) * (size + 1))
                order[size] = order[place]
                order[place], size = player, size + 1
        for reverse in range(2):
            for step in range(size - 1):
                for player in range(active.shape[1]):
                    known[at, player] = known[at - 1, player] & (step > 0)
                known[at, order[size - 1 - step if reverse else step]] = True
                at += 1
    return orders, known


@kernel
def _steps(
    orders: np.ndarray, sizes: np.ndarray, worths: np.ndarray, empty: np.ndarray, full: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    credits, at = np.zeros((len(orders), full.shape[1], orders.shape[1])), 0
    for scene in range(len(orders)):
        size = sizes[scene]
        for reverse in range(2):
            for output in range(full.shape[1]):
                before = empty[scene, output]
                for step in range(size):
                    after = worths[at + step, output] if step < size - 1 else full[scene, output]
                    player = orders[scene, size - 1 - step if reverse else step]
                    credits[scene, output, player] += beyond(after - before, noise[scene, output]) / 2
                    before = after
            at += max(size - 1, 0)
    return credits


@kernel
def _divide(worths: np.ndarray, active: np.ndarray, noise: np.ndarray) -> np.ndarray:
    credits, at = np.zeros((len(active), worths.shape[1], active.shape[1])), 0
    for scene in range(len(active)):
        players = np.flatnonzero(active[scene])
        weights = size_weights(max(len(players) - 1, 0))
        for subset in range((1 << len(players)) - 1):
            weight = weights[members(subset)]
            for bit in range(len(players)):
                if not subset >> bit & 1:
                    for output in range(worths.shape[1]):
                        step = worths[at + subset + (1 << bit), output] - worths[at + subset, output]
                        credits[scene, output, players[bit]] += weight * beyond(step, noise[scene, output])
        at += 1 << len(players)
    return credits
