"""Measures the Shapley interaction index: what two players gain together, beyond what each gains alone.

The index is the mean of that second difference over coalitions in which every other player is present with a
probability t, itself uniform between 0 and 1. One such coalition serves all pairs. The index is that of Grabisch and
Roubens (1999), and the integral over t is Owen's multilinear extension (1972).
"""

import math

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.games.game import Game, RowPairs, coalition_values_in_steps
from shapjobs.games.rng import uniform
from shapjobs.solvers.coalitions.measure import Measure, PlayedRows
from shapjobs.solvers.coalitions.shapley import members, size_weights, zero_if_noise
from shapjobs.solvers.pair_numbers import pair_number


class Pairs(Measure):
    name = "pairs"

    def __init__(self, game: Game) -> None:
        super().__init__(game)
        self.cells = math.comb(game.players, 2)
        self._ends = np.triu_indices(game.players, 1)

    def cost(self, players: np.ndarray) -> np.ndarray:
        return 2 + players * (players + 1)

    def exposed(self, active: np.ndarray) -> np.ndarray:
        return active[:, self._ends[0]] & active[:, self._ends[1]]

    def sample(self, batch: PlayedRows, row_pairs: RowPairs, active: np.ndarray) -> np.ndarray:
        """Estimate from a coalition and its complement, which together are exact for interactions of three players."""
        row_pair = np.repeat(np.arange(len(row_pairs)), self.cost(active.sum(axis=1)))
        known = _neighbourhoods(active, ~row_pairs.key, len(row_pair))
        coalition_values = coalition_values_in_steps(self.game, batch.rows, row_pairs, row_pair, known)
        return _second_differences(active, known, coalition_values, 2 * batch.noise[row_pairs.row])

    def from_all_coalitions(self, coalition_values: np.ndarray, active: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return _exact_interactions(coalition_values, active, 2 * noise)


@kernel
def _neighbourhoods(active: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """List, for each row pair, a random coalition, its copies with one player flipped, and those with two flipped.

    The same list follows for the coalition's complement. The result is booleans of (`count` coalitions, players).
    """
    known = np.zeros((count, active.shape[1]), np.bool_)
    at = 0
    for row_pair in range(len(active)):
        players = np.flatnonzero(active[row_pair])
        probability = uniform(keys[row_pair], active.shape[1])
        for complement in (False, True):
            first = at
            for i in range(len(players)):
                known[first, players[i]] = (uniform(keys[row_pair], i) < probability) != complement
            for i in range(len(players)):
                at = at + 1
                _copy_flipped(known, first, at, players[i])
            for i in range(len(players)):
                for j in range(i + 1, len(players)):
                    at = at + 1
                    _copy_flipped(known, first + 1 + i, at, players[j])
            at += 1
    return known


@inner
def _copy_flipped(known: np.ndarray, source: int, target: int, flip: int) -> None:
    for player in range(known.shape[1]):
        known[target, player] = known[source, player] != (player == flip)


@kernel
def _second_differences(
    active: np.ndarray, known: np.ndarray, coalition_values: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Return (row pairs, outputs, pairs) of interactions, from the values of the coalitions of `_neighbourhoods`."""
    count = active.shape[1]
    at = 0
    effects = np.zeros((len(active), coalition_values.shape[1], count * (count - 1) // 2))
    for row_pair in range(len(active)):
        players = np.flatnonzero(active[row_pair])
        for _ in range(2):
            first = at
            at = at + 1 + len(players)
            for i in range(len(players)):
                for j in range(i + 1, len(players)):
                    half = 0.5 if known[first, players[i]] == known[first, players[j]] else -0.5
                    for output in range(coalition_values.shape[1]):
                        coalition_value = coalition_values[:, output]
                        step = (coalition_value[at] - coalition_value[first + 1 + i]) - (
                            coalition_value[first + 1 + j] - coalition_value[first]
                        )
                        cell = pair_number(players[i], players[j], count)
                        effects[row_pair, output, cell] += half * zero_if_noise(step, noise[row_pair, output])
                    at += 1
    return effects


@kernel
def _exact_interactions(coalition_values: np.ndarray, active: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return (row pairs, outputs, pairs) of interactions. The values are laid out as `Measure.divide` says."""
    count = active.shape[1]
    at = 0
    effects = np.zeros((len(active), coalition_values.shape[1], count * (count - 1) // 2))
    for row_pair in range(len(active)):
        players = np.flatnonzero(active[row_pair])
        weights = size_weights(max(len(players) - 2, 0))
        for subset in range(1 << len(players)):
            size = members(subset)
            here = at + subset
            for i in range(len(players)):
                for j in range(i + 1, 0 if subset >> i & 1 else len(players)):
                    for output in range(0 if subset >> j & 1 else coalition_values.shape[1]):
                        with_i = coalition_values[here + (1 << i), output]
                        with_j = coalition_values[here + (1 << j), output]
                        step = (coalition_values[here + (1 << i) + (1 << j), output] - with_i) - (
                            with_j - coalition_values[here, output]
                        )
                        cell = pair_number(players[i], players[j], count)
                        effects[row_pair, output, cell] += weights[size] * zero_if_noise(step, noise[row_pair, output])
        at += 1 << len(players)
    return effects
