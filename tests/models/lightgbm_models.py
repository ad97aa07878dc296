"""Small models for the tests of lightgbm."""

import lightgbm

from tests.examples import mixed_rows

ROWS, TARGET = mixed_rows()
QUIET = {"verbose": -1, "num_threads": 1, "min_data_in_leaf": 5, "min_data_per_group": 5, "num_leaves": 12}


def train(rows=ROWS, target=TARGET, rounds=6, **options):
    return lightgbm.train(QUIET | options, lightgbm.Dataset(rows, target), rounds)
