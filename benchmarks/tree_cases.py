"""The models of trees.py, trained once and kept in the work folder."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from common import WORK, flights  # isort: skip

import catboost
import lightgbm
import numpy as np
import xgboost
from sklearn.ensemble import RandomForestRegressor


@dataclass(frozen=True)
class Case:
    title: str
    train: Callable
    contributions: Callable | None
    data: Callable = flights
    rows: int = 200_000
    background: int = 1000
    woodelf_rows: int = 12_500


def wide_flights():
    """The 28 columns and 172 noisy mixtures of pairs of them, so that the trees use all 200."""
    (features, late), random = flights(), np.random.default_rng(0)
    ranks = features.rank(pct=True).fillna(0.5).to_numpy(np.float32)
    mixtures = {
        f"mix_{i}": ranks[:, random.choice(28, 2)] @ random.normal(size=2) + random.normal(0, 0.02, len(ranks))
        for i in range(172)
    }
    return features.assign(**mixtures).astype(np.float32), late


def filled_flights():
    return flights()[0].fillna(-1), flights()[1]


def xgboost_case(trees, depth, data=flights, title=""):
    settings = {"objective": "binary:logistic", "max_depth": depth, "eta": 0.1}
    return Case(
        f"XGBoost, {title}{trees} trees of depth {depth}",
        lambda rows, late: xgboost.train(settings, xgboost.DMatrix(rows, late), trees),
        lambda model, rows: model.predict(xgboost.DMatrix(rows), pred_contribs=True)[:, :-1],
        data,
    )


def train_lightgbm(rows, late):
    return lightgbm.train({"objective": "binary", "num_leaves": 63, "verbose": -1}, lightgbm.Dataset(rows, late), 200)


def train_catboost(rows, late):
    return catboost.CatBoostClassifier(1000, depth=6, verbose=0, allow_writing_files=False).fit(rows, late)


def catboost_values(model, rows):
    return model.get_feature_importance(catboost.Pool(rows), type="ShapValues", thread_count=1)[:, :-1]


def train_forest(trees, rows, late):
    return RandomForestRegressor(trees, max_features=5, random_state=0).fit(rows.head(8000), late.head(8000))


CASES = {
    "depth6": xgboost_case(100, 6),
    "depth8": xgboost_case(300, 8),
    "lightgbm": Case(
        "LightGBM, 200 trees of 63 leaves", train_lightgbm, lambda m, rows: m.predict(rows, pred_contrib=True)[:, :-1]
    ),
    "catboost": Case("CatBoost, 1,000 trees of depth 6", train_catboost, catboost_values),
    "wide": xgboost_case(300, 6, wide_flights, "200 features, "),
    **{
        f"forest{n}": Case(
            f"random forest, {n} full trees", partial(train_forest, n), None, filled_flights, 10_000, 100, 100
        )
        for n in (20, 100)
    },
}


def trained(name):
    """The model, the rows to explain and the background."""
    case, path = CASES[name], WORK / f"{name}-{xgboost.__version__}.pickle"
    features, late = case.data()
    if not path.exists():
        path.write_bytes(pickle.dumps(case.train(features, late)))
    return pickle.loads(path.read_bytes()), features.tail(case.rows), features.head(case.background)
