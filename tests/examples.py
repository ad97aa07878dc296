"""Data and models that several test files use."""

import numpy as np
import pandas as pd
import xgboost

HOUSES = pd.DataFrame(
    [(1, 1, 1)] * 2 + [(1, 1, 0)] + [(1, 0, 1)] * 2 + [(0, 1, 0)] * 2 + [(0, 0, 0)] * 3,
    columns=["large", "garden", "bedrooms"],
)
SIXTEEN = pd.DataFrame([(1, 1)] * 3 + [(1, 0)] * 9 + [(0, 1)] + [(0, 0)] * 3, columns=["large", "garden"])
CITIES = ["Oslo", "Lima", "Pune", "Cork", "Graz", "Nice"]


def price(houses):
    return 100 + 60 * houses["large"] + 20 * houses["large"] * houses["garden"]


def one_exact_tree(rows, target):
    settings = {"eta": 1, "lambda": 0, "min_child_weight": 0, "base_score": 0}
    return xgboost.train(settings, xgboost.DMatrix(rows, target), 1)


def mixed_rows(count=600, seed=0, cities=CITIES):
    """Floats with gaps, integers, a category with gaps, and a target with interactions among them."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "income": random.normal(size=count),
            "debt": np.where(random.random(count) < 0.2, np.nan, random.normal(size=count)),
            "visits": random.integers(0, 6, count),
            "city": pd.Categorical.from_codes(random.integers(-1, len(cities), count), sorted(cities)),
            "noise": random.normal(size=count),
        }
    )
    effect = np.sin(rows["city"].cat.codes * 2.0)
    target = rows["income"] * effect + rows["debt"].fillna(2) * (rows["visits"] > 2) + effect + 0.3 * rows["visits"]
    return rows, target.to_numpy() + random.normal(0, 0.1, count)


def booster(rows, target, rounds=8, missing=np.nan, base_margin=None, **settings):
    matrix = xgboost.DMatrix(rows, target, enable_categorical=True, missing=missing, base_margin=base_margin)
    return xgboost.train({"max_depth": 4, "nthread": 1} | settings, matrix, rounds)


def margin_of(model, missing=np.nan, **options):
    def predict(rows):
        matrix = xgboost.DMatrix(rows, enable_categorical=True, missing=missing)
        return model.predict(matrix, output_margin=True, **options)

    return predict
