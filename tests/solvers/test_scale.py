"""Models far larger than the demo's, against XGBoost's own contributions or brute force."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal

import shapjobs
from tests import oracle
from tests.examples import booster, margin_of

pytestmark = pytest.mark.slow


def normal_rows(count, features):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(count, features)).astype("f4")).add_prefix("x")


@pytest.mark.parametrize(
    ("features", "rounds", "options"),
    [
        (2000, 30, {"colsample_bytree": 0.05, "max_depth": 7, "max_bin": 16}),
        (6, 5000, {"eta": 0.01, "max_depth": 3}),
        (6, 2, {"objective": "multi:softprob", "num_class": 100}),
        (6, 2, {"objective": "multi:softprob", "num_class": 100, "multi_strategy": "multi_output_tree"}),
    ],
)
def test_wide_long_and_many_classes(features, rounds, options):
    rows = normal_rows(500, features)
    model = booster(
        rows, np.arange(500) % 100 if "num_class" in options else rows["x0"] * rows["x1"], rounds, **options
    )
    some, background = rows.head(3), rows.tail(10)
    result = shapjobs.explain(model, some, "interventional", background=background)
    if features < 10:
        assert_allclose(result.values, oracle.against_background(margin_of(model), some, background), atol=5e-5)
    if "multi_strategy" not in options:
        own = np.moveaxis(model.predict(xgboost.DMatrix(some), pred_contribs=True)[..., :-1], -1, 1)
        assert_allclose(shapjobs.explain(model, some, "path_dependent").values, own, atol=5e-5)


def test_a_million_background_rows():
    rows = normal_rows(1_000_000, 3)
    model = booster(rows.head(2000), rows.head(2000).prod(axis=1), 5)
    result = shapjobs.explain(model, rows.head(1), "interventional", background=rows)
    assert result.background_size == 1_000_000
    assert_allclose(result.values, oracle.against_background(margin_of(model), rows.head(1), rows), atol=1e-5)


def test_past_the_budget_tables_are_rebuilt_and_not_kept(project, cli):
    rows = normal_rows(20_000, 30)
    model = booster(rows, rows.sum(axis=1) ** 2, 120, max_depth=8)
    values, peaks = [], []
    for budget in (2000, 1):
        shapjobs.explain(model, rows.head(1), "path_dependent", iterations=1)  # loads the kernels
        tracemalloc.start()
        values.append(shapjobs.explain(model, rows.head(99), "path_dependent", method={"memory_mb": budget}).values)
        peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
        tracemalloc.stop()
    assert_array_equal(*values)
    assert peaks[1] < 80 < peaks[0]
    model.save_model(project.folder / "model.json")
    rows.assign(id=0).to_parquet(project.folder / "rows/part.parquet")
    project.set(method={"memory_mb": 1}).settings["fill"] = {"kind": "path_dependent"}
    assert "over the budget" in json.loads(cli("plan", project.job, "--json")[1])["strategy"]
