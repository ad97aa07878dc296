"""Gives the Gauss–Legendre rules that work out Shapley weights exactly.

A Shapley weight is the integral of a polynomial over [0, 1] (Owen, Multilinear Extensions of Games, 1972). Every term
of such a sum is positive, so unlike the usual recurrences it is stable at any depth.
"""

from functools import cache

import numpy as np


@cache
def rules(players: int) -> np.ndarray:
    """Return a table whose entry q is the rule with q points, which is exact for boxes of up to 2q players.

    `table[q, 0, :q]` has the points and `table[q, 1, :q]` the weights. The last entry serves this many `players`.
    """
    most = (players + 1) // 2
    table = np.zeros((most + 1, 2, most))
    for count in range(1, most + 1):
        points, weights = np.polynomial.legendre.leggauss(count)
        table[count, :, :count] = (points + 1) / 2, weights / 2
    return table
