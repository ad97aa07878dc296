"""Measures Shapley values in a row pair. A player's step is what it adds on joining, and its value is its mean step.

Orders are sampled (Castro, Gómez and Tejada, 2009), each with its reverse as an antithetic pair (Mitchell, Cooper,
Frank and Holmes, Sampling Permutations for Shapley Value Estimation, 2022).
"""

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.games.game import Game, RowPairs, coalition_values_in_steps
from shapjobs.games.rng import uniform
from shapjobs.solvers.coalitions.designs import MOST_PLAYERS, balanced_orders
from shapjobs.solvers.coalitions.measure import Measure, PlayedRows

RECURRING_PLAYERS = 32  # with more players, repeated coalitions are too rare to be worth finding


class Shapley(Measure):
    name, sums_up = "values", True

    def __init__(self, game: Game) -> None:
        super().__init__(game)
        self.cells = game.players
        self.balances = game.players <= MOST_PLAYERS

    def cost(self, players: np.ndarray) -> np.ndarray:
        return 2 * np.maximum(players - 1, 0)

    def exposed(self, active: np.ndarray) -> np.ndarray:
        return active

    def sample(self, batch: PlayedRows, row_pairs: RowPairs, active: np.ndarray) -> np.ndarray:
        """Estimate from an order and its reverse, which together share any interaction of two players exactly."""
        return self._along_orders(batch, row_pairs, _random_orders(active, ~row_pairs.key), active.sum(axis=1))

    def sample_sets(self, batch: PlayedRows, row_pairs: RowPairs, active: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the mean over a balanced set of `counts` orders and their reverses."""
        sizes = active.sum(axis=1)
        row_pair = np.repeat(np.arange(len(row_pairs)), counts)
        orders = _random_orders(active, ~row_pairs.key)[row_pair]
        for size, count in set(zip(sizes.tolist(), counts.tolist(), strict=True)):
            alike = ((sizes == size) & (counts == count))[row_pair]
            positions = np.tile(balanced_orders(size, count), (alike.sum() // count, 1))
            orders[alike, :size] = np.take_along_axis(orders[alike], positions, axis=1)
        attributions = self._along_orders(
            batch, row_pairs.take(row_pair), orders, sizes[row_pair], recurring=self.cells <= RECURRING_PLAYERS
        )
        return np.add.reduceat(attributions, np.cumsum(counts) - counts) / counts[:, None, None]

    def _along_orders(
        self, batch: PlayedRows, row_pairs: RowPairs, orders: np.ndarray, sizes: np.ndarray, recurring: bool = False
    ) -> np.ndarray:
        """Return (row pairs, outputs, players): each player's mean step along an order and its reverse.

        The first `sizes[i]` entries of `orders[i]` are the active players. With `recurring`, a coalition that several
        adjacent orders of the same row pair share is evaluated once.
        """
        row_pair = np.repeat(np.arange(len(row_pairs)), self.cost(sizes))
        known = _coalitions_along(orders, sizes, len(row_pair))
        if recurring:  # The smallest and largest coalitions are few, so they recur often.
            changes = np.diff(row_pairs.row, prepend=-1) | np.diff(row_pairs.background_row, prepend=-1)
            coalition_ids = np.cumsum(changes != 0)[row_pair] << self.cells | known @ (1 << np.arange(self.cells))
            _, first, inverse = np.unique(coalition_ids, return_index=True, return_inverse=True)
            coalition_values = coalition_values_in_steps(
                self.game, batch.rows, row_pairs, row_pair[first], known[first]
            )[inverse]
        else:
            coalition_values = coalition_values_in_steps(self.game, batch.rows, row_pairs, row_pair, known)
        empty = self.game.empties(batch.rows, row_pairs)
        full = batch.full[row_pairs.row]
        return _mean_steps(orders, sizes, coalition_values, empty, full, batch.noise[row_pairs.row])

    def from_all_coalitions(self, coalition_values: np.ndarray, active: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return _exact_values(coalition_values, active, noise)


@inner
def zero_if_noise(difference: float, noise: float) -> float:
    """Return the difference, or 0 if it is within the noise. NaN passes, so that a model's fault is not hidden."""
    return 0.0 if abs(difference) <= noise else difference


@kernel
def size_weights(others: int) -> np.ndarray:
    """Return the Shapley weight of each size of coalition, for a player that has this many `others`.

    It is the probability that a random order puts exactly one given set of that size before the player.
    """
    weights = np.full(others + 1, 1 / (others + 1))
    for size in range(1, others + 1):
        weights[size] = weights[size - 1] * size / (others - size + 1)
    return weights


@inner
def members(subset: int) -> int:
    """Count the players in a subset, which is a bit mask."""
    count = 0
    while subset:
        subset = subset & (subset - 1)
        count = count + 1
    return count


@kernel
def _random_orders(active: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return a random order of each row pair's active players."""
    orders = np.zeros(active.shape, np.int64)
    for row_pair in range(len(active)):
        order = orders[row_pair]
        size = 0
        for player in range(active.shape[1]):
            if active[row_pair, player]:
                position = int(uniform(keys[row_pair], player) * (size + 1))
                order[size] = order[position]
                order[position] = player
                size = size + 1
    return orders


@kernel
def _coalitions_along(orders: np.ndarray, sizes: np.ndarray, count: int) -> np.ndarray:
    """List the coalitions along each order and then along its reverse, apart from the empty and the full one."""
    known = np.empty((count, orders.shape[1]), np.bool_)
    at = 0
    for row_pair in range(len(orders)):
        order = orders[row_pair]
        size = sizes[row_pair]
        for reverse in range(2):
            for step in range(size - 1):
                for player in range(orders.shape[1]):
                    known[at, player] = known[at - 1, player] & (step > 0)
                known[at, order[size - 1 - step if reverse else step]] = True
                at += 1
    return known


@kernel
def _mean_steps(
    orders: np.ndarray,
    sizes: np.ndarray,
    coalition_values: np.ndarray,
    empty: np.ndarray,
    full: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """Credit each player with the mean of its steps in an order and in the reverse."""
    attributions = np.zeros((len(orders), full.shape[1], orders.shape[1]))
    at = 0
    for row_pair in range(len(orders)):
        size = sizes[row_pair]
        for reverse in range(2):
            for output in range(full.shape[1]):
                before = empty[row_pair, output]
                for step in range(size):
                    after = coalition_values[at + step, output] if step < size - 1 else full[row_pair, output]
                    player = orders[row_pair, size - 1 - step if reverse else step]
                    attributions[row_pair, output, player] += zero_if_noise(after - before, noise[row_pair, output]) / 2
                    before = after
            at += max(size - 1, 0)
    return attributions


@kernel
def _exact_values(coalition_values: np.ndarray, active: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return (row pairs, outputs, players) of Shapley values. The input is laid out as `Measure.divide` says."""
    attributions = np.zeros((len(active), coalition_values.shape[1], active.shape[1]))
    at = 0
    for row_pair in range(len(active)):
        players = np.flatnonzero(active[row_pair])
        weights = size_weights(max(len(players) - 1, 0))
        for subset in range((1 << len(players)) - 1):
            weight = weights[members(subset)]
            for bit in range(len(players)):
                if not subset >> bit & 1:
                    for output in range(coalition_values.shape[1]):
                        step = (
                            coalition_values[at + subset + (1 << bit), output] - coalition_values[at + subset, output]
                        )
                        attributions[row_pair, output, players[bit]] += weight * zero_if_noise(
                            step, noise[row_pair, output]
                        )
        at += 1 << len(players)
    return attributions
