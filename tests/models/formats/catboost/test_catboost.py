from functools import partial

import catboost
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import shapjobs
from tests.models.catboost_models import ROWS, TARGET, rows_and_target, train
from tests.models.checks import assert_exact, beside_thresholds


def raw(model):
    return partial(model.predict, prediction_type="RawFormulaVal")


@pytest.mark.parametrize("form", ["cbm", "json"])
@pytest.mark.parametrize("policy", ["SymmetricTree", "Depthwise", "Lossguide"])
@pytest.mark.parametrize(
    ("target", "loss"), [(TARGET, "RMSE"), ((TARGET > 1) * 1, "Logloss"), (np.digitize(TARGET, [0, 1]), "MultiClass")]
)
@pytest.mark.slow
def test_every_shape_of_tree(target, loss, policy, form, tmp_path):
    model = train(target=target, loss_function=loss, grow_policy=policy)
    model.save_model(str(tmp_path / "model"), form)
    assert_exact(tmp_path / "model", raw(model), ROWS.head(4), ROWS.tail(20))


def test_the_cover_fill_agrees_with_its_own_values():
    model = train()
    own = model.get_feature_importance(catboost.Pool(ROWS, cat_features=["city"]), type="ShapValues")
    assert_allclose(shapjobs.explain(model, ROWS, "path_dependent").values, own[:, :-1], atol=1e-5)


def test_scale_bias_and_gaps_that_go_high():
    model = train(nan_mode="Max")
    model.set_scale_and_bias(2.5, [-7.0])
    assert_exact(model, raw(model), ROWS.head(12), ROWS.tail(20), scale=5)


def test_integer_categories_and_an_unseen_one():
    model = train(categories=["visits", "city"])
    rows = ROWS.head(4).assign(visits=[0, 3, 77, 5], city=["Oslo", "Atlantis", "東京", "Lima"])
    assert_exact(model, raw(model), rows, ROWS.tail(20))


@pytest.mark.cluster
def test_on_workers_a_missing_category_sets_its_row_aside(project):
    (model := train()).save_model(str(project.folder / "model.cbm"))
    project.set(model={"path": "model.cbm"}, input={"bad_rows": {"max_fraction": 0.5}}, cluster={"workers": 1})
    project.settings["fill"] = {"kind": "path_dependent"}
    assert project.run().rows_rejected == project.rows["city"].isna().sum() > 0
    assert_allclose(project.read()["prediction"], raw(model)(project.rows.dropna(subset="city")[list(ROWS)]))


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from(["SymmetricTree", "Lossguide"]), st.sampled_from(["Min", "Max"]))
@pytest.mark.slow
def test_random_models_beside_their_thresholds(seed, policy, gaps):
    rows, target = rows_and_target(seed)
    model = train(rows, target, grow_policy=policy, nan_mode=gaps, random_seed=seed)
    near = beside_thresholds(model, rows, np.float32, 16, seed)
    assert_exact(model, raw(model), near[:6], near[6:])
