"""A model with each kind of head, for any data."""

from functools import cache

from common import flights  # isort: skip

import lightgbm
import numpy as np
import xgboost
from sampling_cases import estimator_case, shuffled
from sklearn import datasets
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer

from shapjobs.demo.flights import FEATURES, load_flights


def xgb(trees, kind=xgboost.XGBClassifier, **settings):
    return kind(n_estimators=trees, max_depth=6, learning_rate=10 / max(trees, 30), n_jobs=1, **settings)


def scorecard():
    bins = KBinsDiscretizer(10, quantile_method="averaged_inverted_cdf")
    return make_pipeline(SimpleImputer(), bins, LogisticRegression(max_iter=300))


def heads(data, rows, amount, trees=100, train=20_000):
    """`amount` is at least 0, and mostly 0. The classes are cut from it."""
    binary = (amount > 0) * 1
    five = np.digitize(amount, np.r_[1e-9, np.quantile(amount[amount > 0], [0.25, 0.5, 0.75])])
    leafwise = lightgbm.LGBMClassifier(n_estimators=2 * trees, num_leaves=63, learning_rate=0.05, n_jobs=1, verbose=-1)
    deep = RandomForestClassifier(trees // 10, min_samples_leaf=10, random_state=0)
    blend = VotingClassifier([("a", xgb(trees // 2)), ("b", scorecard()), ("c", deep)], voting="soft")
    models = {
        "XGBoost, probability": (xgb(trees), binary, "probability"),
        "LightGBM, probability": (leafwise, binary, "probability"),
        "5 classes": (xgb(trees), five, "probability"),
        "calibrated on 5 folds": (CalibratedClassifierCV(xgb(trees)), binary, "probability"),
        "the same, log-odds": (CalibratedClassifierCV(xgb(trees)), binary, "log_odds"),
        "isotonic on 5 folds": (CalibratedClassifierCV(xgb(trees), method="isotonic"), binary, "probability"),
        "Tweedie amount": (xgb(trees, xgboost.XGBRegressor, objective="reg:tweedie"), amount, "response"),
        "scorecard, probability": (scorecard(), binary, "probability"),
        "blend with deep trees": (blend, binary, "probability"),
    }
    return {
        name: estimator_case(f"{data}, {name}", model, rows, label, output, train=train)
        for name, (model, label, output) in models.items()
    }


@cache
def on_flights(trees=100):
    """The amount is the minutes of delay past a quarter of an hour."""
    delays = load_flights().drop_duplicates(FEATURES).sample(frac=1, random_state=0)["arr_delay"].to_numpy()
    return heads(
        "flights" if trees == 100 else f"flights, {trees} trees", flights()[0], np.maximum(delays - 15, 0), trees
    )


@cache
def on_digits():
    """The amount is how far a digit is above 5, and a little for its ink. Pixels near the edge are rarely active."""
    rows, digit = shuffled(datasets.load_digits)
    return heads("digits", rows.astype("f4"), (digit > 5) * (digit - 5 + rows.mean(axis=1).to_numpy() / 10), trees=20)
