"""Real data sets and models whose exact values are within reach: by enumeration, or on trees."""

import math
import pickle
import warnings
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from common import WORK, flights  # isort: skip

import numpy as np
import pandas as pd
import sklearn
import xgboost
from scipy.special import logit
from sklearn import datasets
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import scale

import shapjobs

warnings.simplefilter("ignore")
ROWS = slice(24, 64)
TRUE_SAMPLES = 50_000


@dataclass(frozen=True)
class Case:
    title: str
    model: object
    predict: object  # from an array, for the peers
    data: pd.DataFrame
    output: str = "raw"
    hidden: bool = False  # whether to pass the model as a function, so that the general sampler gets it
    truth: str = "exact"  # the method that gives its exact values
    pairs: bool = False  # whether its interactions are on trial, in place of its values

    @property
    def rows(self):
        return self.data[ROWS]

    def explain(self, size, estimator=None, **method):
        fill = {"kind": "conditional", "estimator": estimator} if estimator else "interventional"
        model = (lambda frame: self.predict(frame.to_numpy())) if self.hidden else self.model
        keys = {"background": self.data.tail(size), "method": method, "output": self.output}
        result = shapjobs.explain(model, self.rows, fill, interactions=self.pairs, **keys)
        if not self.pairs:
            return result
        cells = slice(None), *np.triu_indices(self.data.shape[1], 1)
        return replace(result, values=result.interactions[cells], std_errors=result.interaction_std_errors[cells])

    def exact(self, size, estimator=None):
        """Where exact values are out of reach, they are sampled with a budget that dwarfs the one on trial."""
        path = WORK / f"exact-{self.title}-{size}-{estimator}-{xgboost.__version__}-{sklearn.__version__}.pickle"
        if not path.exists():
            method = {"kind": self.truth, "samples": TRUE_SAMPLES, "seed": 10**6}
            method |= {"kind": "sampled", "samples": 40_000} if estimator else {}
            path.write_bytes(pickle.dumps(replace(self, hidden=False).explain(size, estimator, **method).values))
        return pickle.loads(path.read_bytes())

    @cached_property
    def rarely_active(self):
        """Features that change under 10% of the predictions when they are shuffled, but some."""
        if self.pairs:
            return np.zeros(math.comb(self.data.shape[1], 2), bool)
        rows = self.data.sample(4000, replace=True, random_state=0, ignore_index=True)
        changed = (self.predict(rows.assign(**{name: rows[name].to_numpy()[::-1]}).to_numpy()) for name in rows)
        share = np.abs(np.array(list(changed)) - self.predict(rows.to_numpy())) > 1e-9
        share = share.reshape(*share.shape[:2], -1).any(axis=2).mean(axis=1)
        return (share > 0) & (share < 0.1)


def pairs_of(case):
    return replace(case, title=f"{case.title}, interactions", pairs=True)


def estimator_case(title, model, rows, label, output, truth="sampled", train=20_000):
    """For a scikit-learn estimator, which is fitted here once."""
    path = WORK / f"model-{title}-{xgboost.__version__}-{sklearn.__version__}.pickle"
    if not path.exists():
        path.write_bytes(pickle.dumps(model.fit(rows[:train], label[:train])))
    model = pickle.loads(path.read_bytes())

    def predict(array):
        frame = pd.DataFrame(array, columns=rows.columns)
        scores = model.predict(frame) if output == "response" else model.predict_proba(frame)
        scores = scores[:, 1] if scores.shape[1:] == (2,) else scores
        return logit(scores) if output == "log_odds" else scores

    return Case(title, model, predict, rows, output, truth=truth)


def shuffled(loader):
    rows, target = loader(return_X_y=True, as_frame=True)
    rows = rows.sample(frac=1, random_state=0)
    return rows.reset_index(drop=True), target[rows.index].to_numpy()


def boosted(title, rows, label, output="raw", trees=100, depth=6):
    settings = {"objective": "binary:logistic", "max_depth": depth, "eta": 0.1, "nthread": 1}
    model = xgboost.train(settings, xgboost.DMatrix(rows[:50_000], label[:50_000]), trees)
    kind = "margin" if output == "raw" else "value"
    predict, truth = partial(model.inplace_predict, predict_type=kind), "tree" if output == "raw" else "exact"
    return Case(title, model, predict, rows.astype("f4"), output, hidden=output != "raw", truth=truth)


def network(title, loader, classify):
    rows, target = shuffled(loader)
    rows[:] = scale(rows := rows.astype(float))
    model = (MLPClassifier if classify else MLPRegressor)(hidden_layer_sizes=(32, 16), max_iter=400, random_state=0)
    model.fit(rows, target == 1 if classify else scale(target))
    predict = (lambda x: model.predict_proba(x)[:, 1]) if classify else model.predict
    return Case(title, model, predict, rows, "probability" if classify else "raw")


@cache
def cases():
    (features, late), cancer, digits = flights(), shuffled(datasets.load_breast_cancer), shuffled(datasets.load_digits)
    twelve = ["month", "day", "sched_dep_time", "distance", "carrier", "origin", "temp", "humid", "precip", "visib"]
    return {
        "diabetes": network("diabetes, 10 features, neural net", datasets.load_diabetes, False),
        "wine": network("wine, 13, neural net, probability", datasets.load_wine, True),
        "twelve": boosted(
            "flights, 12, XGBoost, probability", features[[*twelve, "seats", "engines"]], late, "probability"
        ),
        "flights": boosted("flights, 28, XGBoost", features, late),
        "cancer": boosted("breast cancer, 30, XGBoost", *cancer, depth=5),
        "digits": boosted("digits, 64, XGBoost", digits[0], digits[1] % 2, trees=40),
    }
