"""A linear model of correlated normal inputs."""

import numpy as np
import pandas as pd

RANDOM = np.random.default_rng(0)
NORMAL = pd.DataFrame(RANDOM.normal(size=(4000, 4)) @ RANDOM.normal(size=(4, 4)) + 3, columns=list("abcd"))
WEIGHTS = np.array([1, -2, 0.5, 0])


def linear(rows):
    return rows.to_numpy() @ WEIGHTS
