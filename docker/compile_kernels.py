"""Use every kernel once, so that the image holds them all compiled. A library that it lacks is passed over."""

import tempfile
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import shapjobs

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(RANDOM.normal(size=(3000, 40))).add_prefix("x").assign(kind=RANDOM.integers(4, size=3000))
ROWS["kind"], NOISE = ROWS["kind"].astype("category"), RANDOM.integers(2, size=3000)
FEW = ROWS.iloc[:, :8]
SAMPLED = {"kind": "sampled", "samples": 8}


def models():
    """Shallow and deep trees, in single and in double precision, and a scorecard."""
    label = ROWS["kind"] == 1
    if find_spec("xgboost"):
        import xgboost

        matrix = xgboost.DMatrix(ROWS, label ^ (NOISE * ROWS["x0"] > 0), enable_categorical=True)
        yield xgboost.train({"objective": "binary:logistic", "max_depth": 30, "min_child_weight": 0}, matrix, 3), ROWS
    if find_spec("lightgbm"):
        import lightgbm

        yield lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(ROWS, label), 3), ROWS
    if find_spec("sklearn"):
        from sklearn import calibration, ensemble, linear_model, pipeline, preprocessing

        numbers, linear = ROWS.drop(columns="kind"), linear_model.LogisticRegression
        yield ensemble.RandomForestClassifier(2, random_state=0).fit(numbers, NOISE), numbers
        yield calibration.CalibratedClassifierCV(linear(), method="isotonic", cv=2).fit(FEW, NOISE), FEW
        yield (
            pipeline.make_pipeline(preprocessing.KBinsDiscretizer(3, strategy="uniform"), linear()).fit(FEW, NOISE),
            FEW,
        )
        trees = ensemble.GradientBoostingClassifier(n_estimators=3)
        blend = ensemble.StackingClassifier([("a", trees), ("b", linear())], cv=2, stack_method="decision_function")
        yield blend.fit(FEW, NOISE), FEW
        for count in (50, 150):  # so many players are sampled along permutations, whose times then need two bytes
            wide = pd.DataFrame(RANDOM.normal(size=(300, count))).add_prefix("x")
            model = ensemble.GradientBoostingClassifier(n_estimators=60, max_depth=5, max_features=1, random_state=0)
            keys = {"background": wide[:9], "output": "probability", "method": SAMPLED}
            shapjobs.explain(model.fit(wide, NOISE[:300]), wide[:2], "interventional", **keys)
        regression, gaussian = linear_model.Ridge().fit(FEW, NOISE), {"kind": "conditional", "estimator": "gaussian"}
        shapjobs.explain(regression, FEW[:2], gaussian, background=FEW[:50])
        encoder = preprocessing.SplineTransformer()  # a step may give its table in either order
        shapjobs.explain(
            pipeline.make_pipeline(encoder, linear()).fit(FEW, NOISE), FEW[:2], "interventional", background=FEW[:9]
        )
        counts = linear_model.PoissonRegressor().fit(FEW, NOISE)
        shapjobs.explain(counts, FEW[:2], "interventional", background=FEW[:9], output="response", method=SAMPLED)


def explain_models():
    for model, rows in models():
        for interactions in (False, True):
            shapjobs.explain(
                model, rows[:3], "interventional", background=rows[:9], interactions=interactions, method={"samples": 8}
            )
            if "Forest" in type(model).__name__ or "Booster" in type(model).__name__:
                shapjobs.explain(model, rows[:3], "path_dependent", interactions=interactions)
        shapjobs.explain(model, rows[:3], "interventional", background=rows[:9], output="probability", method=SAMPLED)


def ratio(rows):
    return rows.assign(ratio=rows["x0"] / rows["x1"])


def joint_models():
    """Those in which a column reads several features, and a net."""
    if find_spec("catboost"):
        import catboost

        rows = FEW.assign(kind=ROWS["kind"].astype(int), band=FEW["x0"].round().astype(int))
        settings = {
            "cat_features": ["kind", "band"],
            "max_ctr_complexity": 2,
            "verbose": 0,
            "allow_writing_files": False,
        }
        yield catboost.CatBoostClassifier(20, **settings).fit(rows, (rows["kind"] + rows["band"]) % 2), rows
    if find_spec("sklearn"):
        from sklearn import ensemble, linear_model, neural_network, preprocessing
        from sklearn.pipeline import make_pipeline

        for steps in (
            (preprocessing.PolynomialFeatures(2), linear_model.LogisticRegression()),
            (preprocessing.FunctionTransformer(ratio), ensemble.GradientBoostingClassifier(n_estimators=9)),
            (preprocessing.FunctionTransformer(ratio), linear_model.LogisticRegression()),
            (neural_network.MLPClassifier([4], tol=1),),
        ):
            yield make_pipeline(*steps).fit(FEW, FEW["x0"] / FEW["x1"] > 1), FEW


def explain_joint_models():
    for model, rows in joint_models():
        shapjobs.explain(model, rows[:3], "interventional", background=rows[:9])
        shapjobs.explain(model, rows[:3], "interventional", background=rows[:9], output="probability", method=SAMPLED)


def explain_a_function():
    def explain(fill, method, rows=FEW, **keys):
        shapjobs.explain(lambda some: some.prod(axis=1), rows[:2], fill, background=rows[:60], method=method, **keys)

    explain("interventional", "exact", interactions=True)
    explain("interventional", SAMPLED | {"samples": 480}, interactions=True)
    explain("interventional", SAMPLED, FEW.iloc[:, :3], players={"links": [["x0", "x1"], ["x1", "x2"]]})
    causal = {"kind": "causal", "estimator": "matching", "order": [["x0"], ["x1"]], "confounded": [False, False]}
    explain(causal, SAMPLED, FEW.iloc[:, :2].round())


def explain_under_each_estimator():
    """A function is given doubles, and XGBoost singles."""
    rows, takers = FEW.iloc[:, :3].round(), [lambda some: some.prod(axis=1)]
    if find_spec("xgboost"):
        import xgboost

        takers.append(xgboost.train({}, xgboost.DMatrix(rows, rows.prod(axis=1)), 2))
    fills = [{"kind": "conditional", "estimator": name} for name in ("gaussian", "copula", "forest", "matching")]
    for model, fill, method in product(takers, ["interventional", *fills], (SAMPLED, {"kind": "exact"})):
        shapjobs.explain(model, rows[:2], fill, background=rows[:60], method=method)


def run_a_job(folder):
    """For the tables, and the hashes of rows."""
    (folder / "model.py").write_text("def predict(rows):\n    return rows['x0'] * rows['x1']")
    ROWS[:50].assign(day="2024-01-01", name="a").to_parquet(folder / "rows.parquet")
    job = {
        "name": "compile",
        "input": {"path": str(folder / "rows.parquet"), "date_column": "date", "date_from": "day", "keep": ["name"]},
        "model": {"path": str(folder / "model.py"), "format": "python", "features": ["x0", "x1"]},
        "fill": {"kind": "reference", "reference": "zeros"},
        "output": {"path": str(folder / "out")},
        "cluster": {"executor": "serial", "shard_rows": 20},
    }
    shapjobs.run(job, prefect=False)


if __name__ == "__main__":
    explain_models()
    explain_joint_models()
    explain_a_function()
    explain_under_each_estimator()
    with tempfile.TemporaryDirectory() as scratch:
        run_a_job(Path(scratch))
