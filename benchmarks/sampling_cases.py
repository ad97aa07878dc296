"""Real data sets and models whose exact values are within reach: by enumeration, or on trees."""

import pickle
import warnings
from dataclasses import dataclass
from functools import cache

from common import WORK, flights  # isort: skip

import numpy as np
import pandas as pd
import sklearn
import xgboost
from sklearn import datasets
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import scale

import shapjobs

warnings.simplefilter("ignore")
ROWS = slice(24, 64)  # the weights in the standard error were fitted on the rows before these


@dataclass(frozen=True)
class Case:
    title: str
    model: object
    predict: object  # from an array, for the peers
    data: pd.DataFrame
    output: str = "raw"

    @property
    def rows(self):
        return self.data[ROWS]

    def explain(self, size, estimator=None, rows=None, **method):
        fill = {"kind": "conditional", "estimator": estimator} if estimator else "interventional"
        rows, background = self.rows if rows is None else rows, self.data.tail(size)
        return shapjobs.explain(self.model, rows, fill, background=background, method=method, output=self.output)

    def exact(self, size, estimator=None):
        """A fill that draws has no exact values: they are sampled with a budget that dwarfs the one on trial."""
        path = WORK / f"exact-{self.title}-{size}-{estimator}-{xgboost.__version__}-{sklearn.__version__}.pickle"
        if not path.exists():
            tree = isinstance(self.model, xgboost.Booster) and self.output == "raw"
            method = {"samples": 40_000, "seed": 10**6} if estimator else {"kind": "tree" if tree else "exact"}
            path.write_bytes(pickle.dumps(self.explain(size, estimator, **method).values))
        return pickle.loads(path.read_bytes())

    def rarely_active(self):
        """Features that change under 10% of the predictions when they are shuffled, but some."""
        rows = self.data.sample(4000, replace=True, random_state=0, ignore_index=True)
        changed = (self.predict(rows.assign(**{name: rows[name].to_numpy()[::-1]}).to_numpy()) for name in rows)
        share = (np.abs(np.array(list(changed)) - self.predict(rows.to_numpy())) > 1e-9).mean(axis=1)
        return (share > 0) & (share < 0.1)


def shuffled(loader):
    rows, target = loader(return_X_y=True, as_frame=True)
    rows = rows.sample(frac=1, random_state=0)
    return rows.reset_index(drop=True), target[rows.index].to_numpy()


def boosted(title, rows, label, output="raw", trees=100, depth=6):
    settings = {"objective": "binary:logistic", "max_depth": depth, "eta": 0.1, "nthread": 1}
    model = xgboost.train(settings, xgboost.DMatrix(rows[:50_000], label[:50_000]), trees)
    kind = "margin" if output == "raw" else "value"
    return Case(title, model, lambda x: model.inplace_predict(x, predict_type=kind), rows.astype("f4"), output)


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
