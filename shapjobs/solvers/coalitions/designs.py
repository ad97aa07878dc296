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
STEPS = 20_000_000  # of the search, for one set
MOST_PASSES = 200
LIKENESS = 3.0  # how much more alike the steps from near coalitions are taken to be. Any from 0.5 to 6 does as well


@lru_cache(maxsize=256)
def balanced_orders(players: int, count: int) -> np.ndarray:
    """Return `count` orders of the players that balance each other. They are the same on every machine."""
    orders = np.tile(np.arange(players), (count, 1))
    if count == 1 or players < 3:
        return orders
    orders = np.random.default_rng([players, count]).permuted(orders, axis=1)
    places = orders.argsort(axis=1)
    before = places[:, :, None] < places[:, None, :]
    apart = (before[:, None] != before[None]).sum(axis=3)
    # The covariance of two antithetic steps, in a game whose values are alike where its coalitions are.
    costs = np.round(2**20 * np.cosh(LIKENESS * np.linspace(-1, 1, players))).astype(np.int64)
    for _ in range(min(STEPS // (count * players) ** 2 + 1, MOST_PASSES)):
        if not _improve(orders, places, apart, costs):
            break
    return orders


@kernel
def _improve(orders: np.ndarray, places: np.ndarray, apart: np.ndarray, costs: np.ndarray) -> int:
    """Move each player of each order to where it costs least, and return the gain.

    `apart[a, b, i]` counts the players that come before player i in just one of the orders a and b.
    """
    players = orders.shape[1]
    gain = 0
    for order in range(len(orders)):
        for player in range(players):
            cost = 0
            for place in range(places[order, player] - 1, -1, -1):
                cost += _swap(orders, places, apart, costs, order, place)
            least, best = cost, 0
            for place in range(players - 1):
                cost += _swap(orders, places, apart, costs, order, place)
                if cost < least:
                    least = cost
                    best = place + 1
            for place in range(players - 2, best - 1, -1):
                _swap(orders, places, apart, costs, order, place)
            gain -= least
    return gain


@inner
def _swap(orders: np.ndarray, places: np.ndarray, apart: np.ndarray, costs: np.ndarray, order: int, place: int) -> int:
    """Exchange the player at this place with the next, and return what that costs."""
    first = orders[order, place]
    second = orders[order, place + 1]
    cost = 0
    for other in range(len(orders)):
        if other != order:
            change = 1 if places[other, first] < places[other, second] else -1
            for player in (first, second):
                now = apart[order, other, player]
                cost += costs[now + change] - costs[now]
                apart[order, other, player] = apart[other, order, player] = now + change
    orders[order, place], orders[order, place + 1] = second, first
    places[order, first], places[order, second] = place + 1, place
    return cost
