"""Save small models with older libraries, each beside its own predictions. From this folder:

uv run --no-project --python 3.11 --with xgboost==1.7.6,lightgbm==3.3.5,scikit-learn==1.3.2,numpy==1.26.4,pandas==2.2.3 make.py 2023
uv run --no-project --python 3.11 --with xgboost==2.1.4,lightgbm==4.1.0,scikit-learn==1.4.2,numpy==1.26.4,pandas==2.2.3 make.py 2024
"""  # noqa: E501

import json
import sys
from pathlib import Path

import joblib
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

SHOWN = 12


def example():
    """Rows and a target that need no random numbers, so that every NumPy makes the same."""
    i = np.arange(240)
    rows = pd.DataFrame({"a": np.where(i % 5, np.sin(i), -999), "b": np.cos(3 * i), "c": pd.Categorical(i % 3 + 1)})
    return rows, np.where(i % 5, np.sin(i), 3) + rows["b"].to_numpy() + 4 * (i % 3 == 1)


def xgboost_models(rows, target):
    numbers, small = rows[["a", "b"]], {"n_estimators": 3, "max_depth": 3, "tree_method": "hist"}
    sentinel = xgboost.XGBRegressor(missing=-999, **small).fit(numbers, target)
    coded = xgboost.XGBRegressor(enable_categorical=True, **small).fit(rows, target)
    classes = xgboost.XGBClassifier(num_parallel_tree=2, **small).fit(numbers, np.digitize(target, [0, 2]))
    stopped = xgboost.XGBRegressor(**small | {"n_estimators": 20, "early_stopping_rounds": 2, "learning_rate": 1})
    stopped.fit(numbers[:30], target[:30], eval_set=[(numbers[30:], target[30:])], verbose=False)
    for name, model, inputs, suffixes in (
        ("sentinel", sentinel, numbers, ("json", "ubj", "joblib")),
        ("categories", coded, rows, ("json", "ubj", "joblib")),
        ("classes", classes, numbers, ("json",)),
        ("stopped", stopped, numbers, ("json", "joblib")),
    ):
        for suffix in suffixes:
            yield f"xgboost-{name}.{suffix}", model, model.predict(inputs[:SHOWN], output_margin=True)
    piped = make_pipeline(FunctionTransformer(), coded)
    yield "xgboost-piped.joblib", piped, piped.predict(rows[:SHOWN])
    yield "xgboost-binary.deprecated", sentinel, sentinel.predict(numbers[:SHOWN])


def other_models(rows, target):
    numbers, small = rows[["a", "b"]], {"n_estimators": 3, "num_leaves": 6, "verbose": -1}
    coded = lightgbm.LGBMClassifier(**small).fit(rows, target > 2)
    yield "lightgbm-categories.txt", coded.booster_, coded.predict(rows[:SHOWN], raw_score=True)
    yield "lightgbm-categories.joblib", coded, coded.predict(rows[:SHOWN], raw_score=True)
    for name, model in {
        "forest": RandomForestClassifier(2, max_depth=2, random_state=0),
        "boosting": GradientBoostingClassifier(n_estimators=2, max_depth=2),
        "logistic": LogisticRegression(),
    }.items():
        yield f"sklearn-{name}.joblib", model.fit(numbers, target > 2), model.predict_proba(numbers[:SHOWN])[:, 1]


def main(folder):
    folder.mkdir()
    predictions = {}
    for name, model, predicted in [*xgboost_models(*example()), *other_models(*example())]:
        path = str(folder / name)
        joblib.dump(model, path, compress=3) if name.endswith(".joblib") else model.save_model(path)
        predictions[name] = predicted.tolist()
    (folder / "predictions.json").write_text(json.dumps(predictions))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
