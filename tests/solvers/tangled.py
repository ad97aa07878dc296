"""A function whose inputs all interact, and rows for it."""

import numpy as np
import pandas as pd

WIDE = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 10))).add_prefix("x")


def tangled(rows):
    """x8 matters in about one row of a hundred, and x9 in none."""
    x = rows.to_numpy().T
    rare = (x[8] > 1.5) & (x[0] > 0.5) & (x[1] > 0)
    return np.tanh(x[0] * x[1] + x[2] * x[3] * x[4]) + np.maximum(x[5] + x[6], x[7] * x[0]) + 2 * rare
