"""CatBoost with statistics of categories and of their combinations."""

from functools import cache

import catboost
import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV

from tests.solvers.joint.cases import (
    BAD,
    RISK,
    ROWS,
    applicants,
    assert_exact,
    assert_sampled,
    probability,
    strategy,
)

SETTINGS = {"iterations": 25, "depth": 5, "learning_rate": 0.3, "verbose": 0, "thread_count": 1}
SETTINGS |= {"allow_writing_files": False, "cat_features": ("town", "trade"), "max_ctr_complexity": 4}
THREE = np.digitize(RISK, [-0.5, 1])
NEW = ROWS[:4].assign(town=["nowhere", *ROWS["town"][1:4]], trade=[*ROWS["trade"][:3], "z"], rate=[0.5, np.nan, 0, 1])


def with_statistic(text):
    return {"simple_ctr": [text], "combinations_ctr": [text]}


CASES = {
    "default": (BAD, {"loss_function": "Logloss"}),
    "regression": (RISK, {}),
    "three classes": (THREE, {"loss_function": "MultiClass"}),
    "borders": (RISK, with_statistic("Borders:TargetBorderCount=3:Prior=0.5:Prior=-1")),
    "buckets": (RISK, with_statistic("Buckets:TargetBorderCount=2")),
    "mean of a binarised target": (RISK, with_statistic("BinarizedTargetMeanValue:TargetBorderCount=5")),
    "counter": (RISK, with_statistic("Counter:Prior=40")),
    "beside one-hot codes": (RISK, {"one_hot_max_size": 5}),
    "missing goes right": (RISK, {"nan_mode": "Max"}),
    "few keys kept": (RISK, {"ctr_leaf_count_limit": 8}),
    "counted with the test rows": (RISK, {"counter_calc_method": "Full"}),
    "trees of any shape": (RISK, {"grow_policy": "Lossguide", "max_leaves": 12}),
    "deep": (RISK, {"depth": 9, "iterations": 4}),
}


@cache
def fitted(name):
    target, settings = CASES[name]
    rows = ROWS.assign(rate=ROWS["rate"].mask(ROWS.index % 9 == 0))
    return catboost.CatBoost(SETTINGS | settings).fit(rows, target)


@pytest.mark.parametrize("name", CASES)
def test_margins_are_exact_also_for_new_levels(name):
    assert_exact(fitted(name), fitted(name).predict, NEW)


@pytest.mark.parametrize("tables", [True, False])
@pytest.mark.parametrize("groups", [{}, {"where": ["town", "rate"], "who": ["age", "income"]}], ids=["alone", "groups"])
@pytest.mark.slow
def test_by_table_and_row_by_row(tables, groups, monkeypatch):
    if not tables:
        monkeypatch.setattr("shapjobs.solvers.joint.classes.MOST_CELLS", 0)
    model = fitted("three classes")
    assert ("too large for a table" in strategy(monkeypatch, model)) != tables
    assert_exact(model, model.predict, NEW, groups=groups)
    assert_sampled(model, lambda rows: model.predict(rows, "Probability"), NEW, groups=groups, output="probability")


@pytest.mark.parametrize("kind", ["cbm", "json"])
@pytest.mark.slow
def test_from_its_file(kind, tmp_path):
    model = fitted("default")
    model.save_model(path := str(tmp_path / f"model.{kind}"), kind)
    assert_exact(path, model.predict, NEW, features=list(ROWS))


@pytest.mark.slow
def test_thousands_of_levels_stay_within_the_budget(monkeypatch):
    rows, risk = applicants(12_000, towns=2500)
    model = catboost.CatBoost(SETTINGS | {"iterations": 60, "depth": 6}).fit(rows, risk)
    keys = {"rows": rows[:3], "background": rows[-30:], "method": {"memory_mb": 1}}
    assert_exact(model, model.predict, **keys)
    assert "in 1 MB of tables, and" in strategy(monkeypatch, model, **keys)


@pytest.mark.slow
def test_calibrated(monkeypatch):
    model = CalibratedClassifierCV(catboost.CatBoostClassifier(**SETTINGS), cv=2).fit(ROWS, BAD)
    assert_sampled(model, probability(model), output="probability")
    assert "from the model's margins" in strategy(monkeypatch, model, output="probability", method="sampled")
