"""Finds balanced sets of orders, in which each player comes between any two others about equally often.

A draw relabels the players of one fixed set at random. Each of its orders is then uniformly random, so the estimate
stays unbiased, and two draws are independent, so their difference still measures the noise. This is randomised
quasi-Monte Carlo over permutations; Mitchell, Cooper, Frank and Holmes (2022) pick such sets by other kernels.
"""

from functools import lru_cache

import numpy as np

from shapjobs.common.jit import inner, kernel

MOST_ORDERS = 32
MOST_PLAYERS = 100  # beyond these, random orders are as balanced as any
STEPS = 20_000_000  # bounds the work of the search for one set
MOST_PASSES = 200
LIKENESS = 3.0  # how fast two steps decorrelate as their coalitions differ. Any value from 0.5 to 6 does as well


@lru_cache(maxsize=256)
def balanced_orders(players: int, count: int) -> np.ndarray:
    """Return `count` orders of the players that balance each other. They are the same on every machine."""
    orders = np.tile(np.arange(players), (count, 1))
    if count == 1 or players < 3:
        return orders
    orders = np.random.default_rng([players, count]).permuted(orders, axis=1)
    positions = orders.argsort(axis=1)
    before = positions[:, :, None] < positions[:, None, :]
    apart = (before[:, None] != before[None]).sum(axis=3)
    # For each value of `apart`: the covariance of two antithetic steps, if similar coalitions have similar values.
    costs = np.round(2**20 * np.cosh(LIKENESS * np.linspace(-1, 1, players))).astype(np.int64)
    for _ in range(min(STEPS // (count * players) ** 2 + 1, MOST_PASSES)):
        if not _improve(orders, positions, apart, costs):
            break
    return orders


@kernel
def _improve(orders: np.ndarray, positions: np.ndarray, apart: np.ndarray, costs: np.ndarray) -> int:
    """Move each player of each order to the position where it costs least, and return how far the total cost fell.

    `positions[a, i]` is the position of player i in order a. `apart[a, b, i]` counts the players that come before
    player i in just one of the orders a and b. Both are kept up to date.
    """
    players = orders.shape[1]
    gain = 0
    for order in range(len(orders)):
        for player in range(players):
            cost = 0
            for position in range(positions[order, player] - 1, -1, -1):
                cost += _swap(orders, positions, apart, costs, order, position)
            least, best = cost, 0
            for position in range(players - 1):
                cost += _swap(orders, positions, apart, costs, order, position)
                if cost < least:
                    least = cost
                    best = position + 1
            for position in range(players - 2, best - 1, -1):
                _swap(orders, positions, apart, costs, order, position)
            gain -= least
    return gain


@inner
def _swap(
    orders: np.ndarray, positions: np.ndarray, apart: np.ndarray, costs: np.ndarray, order: int, position: int
) -> int:
    """Exchange the player at this position with the next player, and return the change in the total cost."""
    first = orders[order, position]
    second = orders[order, position + 1]
    cost = 0
    for other in range(len(orders)):
        if other != order:
            change = 1 if positions[other, first] < positions[other, second] else -1
            for player in (first, second):
                now = apart[order, other, player]
                cost += costs[now + change] - costs[now]
                apart[order, other, player] = apart[other, order, player] = now + change
    orders[order, position], orders[order, position + 1] = second, first
    positions[order, first], positions[order, second] = position + 1, position
    return cost
