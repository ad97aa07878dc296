import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import shap
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import shapjobs
from shapjobs import JobRefused
from tests import oracle
from tests.examples import booster, margin_of, mixed_rows
from tests.models.checks import assert_exact, beside_thresholds

ROWS, TARGET = mixed_rows()
NUMBERS = ROWS.drop(columns="city")
CLASSES = np.digitize(TARGET, [0, 1.5])
TWO = np.c_[TARGET, -(TARGET**2) / 4]


@pytest.mark.parametrize("suffix", ["json", "ubj"])
@pytest.mark.parametrize(
    ("target", "settings"),
    [
        (TARGET, {}),
        (TARGET, {"max_cat_to_onehot": 10}),
        (TARGET > 2, {"objective": "binary:logistic"}),
        (TARGET > 2, {"objective": "binary:logitraw"}),
        (TARGET > 2, {"objective": "binary:hinge"}),
        (TARGET > 2, {"objective": "rank:pairwise"}),
        (np.exp(TARGET / 3), {"objective": "count:poisson"}),
        (np.exp(TARGET / 3), {"objective": "reg:tweedie"}),
        (np.exp(TARGET / 3), {"objective": "survival:cox"}),
        (TARGET, {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}),
        (CLASSES, {"objective": "multi:softprob", "num_class": 3}),
        (CLASSES, {"objective": "multi:softmax", "num_class": 3, "num_parallel_tree": 2}),
        (TWO, {}),
        (TARGET, {"booster": "dart", "rate_drop": 0.5}),
        (TARGET, {"num_parallel_tree": 3, "subsample": 0.7}),
        (TARGET, {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 40}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*dart")
@pytest.mark.slow
def test_saved_models(tmp_path, target, settings, suffix):
    model = booster(ROWS, target, **settings)
    model.save_model(path := tmp_path / f"model.{suffix}")
    by_cover = assert_exact(path, margin_of(model), ROWS.head(6), ROWS.tail(20), cover=False)
    own = model.predict(xgboost.DMatrix(ROWS.head(6), enable_categorical=True), pred_contribs=True)
    assert_allclose(by_cover.values, np.moveaxis(own, -1, 1)[:, :-1], atol=1e-5)


@pytest.mark.parametrize(
    ("target", "settings"), [(TWO, {}), (CLASSES, {"objective": "multi:softprob", "num_class": 3})]
)
def test_vector_leaves(target, settings):
    model = booster(NUMBERS, target, multi_strategy="multi_output_tree", **settings)
    assert_exact(model, margin_of(model), NUMBERS.head(6), NUMBERS.tail(20))


def test_pruned_trees_keep_dead_nodes():
    model = booster(NUMBERS, TARGET, tree_method="exact", gamma=8, max_depth=6)
    trees = json.loads(model.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    assert any(tree["tree_param"]["num_deleted"] != "0" for tree in trees)
    assert_exact(model, margin_of(model), NUMBERS.head(6), NUMBERS.tail(20))


@pytest.mark.parametrize("settings", [{"rounds": 0}, {"gamma": 1e9}])
def test_a_model_without_splits_gives_no_credit(settings):
    model = booster(NUMBERS, TARGET, base_score=2, **settings)
    assert not assert_exact(model, margin_of(model), NUMBERS.head(2), NUMBERS.tail(3)).values.any()


def test_agrees_with_shap_where_shap_is_right():
    rows = NUMBERS.fillna(0)
    model, background = booster(rows, TARGET, rounds=30), rows.tail(100)
    ours = shapjobs.explain(model, rows.head(50), "interventional", background=background)
    assert_allclose(ours.values, shap.TreeExplainer(model, background).shap_values(rows.head(50)), atol=1e-5)


def test_columns_bind_by_name():
    model = booster(ROWS, TARGET)
    shuffled = ROWS[ROWS.columns[::-1]].assign(city=ROWS["city"].astype(object), extra="x")
    results = [shapjobs.explain(model, rows, "interventional", background=rows) for rows in (ROWS, shuffled)]
    assert_array_equal(results[0].values, results[1].values)
    assert results[0].fill_id == results[1].fill_id


@pytest.mark.slow
def test_the_whole_background_is_used():
    model = booster(ROWS, TARGET)
    assert_exact(model, margin_of(model), ROWS.head(2), mixed_rows(20_000, seed=1)[0], cover=False)


@pytest.mark.parametrize("cities", [["Zürich", "東京", "São Paulo", "Oslo"], ["éa", "b", "c"], [-3, 70, 5, 12]])
def test_category_names(cities):
    rows, target = mixed_rows(cities=cities)
    model = booster(rows, target)
    assert_exact(model, margin_of(model), rows.head(8), rows.tail(20))


def test_garbled_names_that_the_data_cannot_restore_are_asked_for():
    rows, target = mixed_rows(cities=(cities := ["Oslo", "Zürich", "東京"]))
    saved = json.loads(booster(rows, target).save_raw("json"))
    # As XGBoost 3.2 writes them: lengths in characters, and as many bytes as there are characters.
    content = np.frombuffer("".join(cities).encode()[:12], np.int8).tolist()
    saved["learner"]["gradient_booster"]["model"]["cats"]["enc"][3] = {"offsets": [0, 4, 10, 12], "values": content}
    model = xgboost.Booster(model_file=bytearray(json.dumps(saved).encode()))
    some = rows[rows["city"] == "東京"].astype({"city": object})
    with pytest.raises(JobRefused, match=r"garbled.*model\.categories"):
        shapjobs.explain(model, some, "path_dependent")
    result = shapjobs.explain(model, some, "path_dependent", categories={"city": cities})
    assert_allclose(result.predictions, margin_of(booster(rows, target))(rows.loc[some.index]))


def test_large_category_sets():
    rows, target = mixed_rows(6000, cities=[f"c{i}" for i in range(300)])
    model = booster(rows, target, max_cat_threshold=200)
    assert_exact(model, margin_of(model), rows.head(6), rows.tail(20))


def test_unknown_codes_follow_the_library():
    rows = ROWS.assign(city=ROWS["city"].cat.codes.astype(float).replace(-1, np.nan))
    kinds = ["q", "q", "q", "c", "q"]
    model = xgboost.train({}, xgboost.DMatrix(rows, TARGET, feature_types=kinds, enable_categorical=True), 5)
    odd = rows.head(5).assign(city=[99, -1, 2.5, 1e9, np.nan])
    assert_exact(model, model.inplace_predict, odd, rows.tail(10))


def test_the_sentinel_applies_to_rows_and_background():
    rows = NUMBERS.fillna(-999)
    model = booster(rows, TARGET, missing=-999)
    assert_exact(model, margin_of(model, missing=-999), rows.head(12), rows.tail(20), missing=-999)
    wrapper = xgboost.XGBRegressor(n_estimators=5, missing=-999).fit(rows, TARGET)
    assert_exact(wrapper, wrapper.predict, rows.head(12), rows.tail(20))


def test_trained_on_sparse_rows():
    rows = NUMBERS.fillna(0)
    model = booster(scipy.sparse.csr_matrix(rows), TARGET)

    def predict(frame):
        return margin_of(model)(scipy.sparse.csr_matrix(frame))

    assert_exact(model, predict, rows.head(12), rows.tail(20), missing=0, features=list(rows))


def test_an_offset_is_part_of_the_base_value():
    offset = np.linspace(-2, 2, len(ROWS))
    model = booster(ROWS, np.exp(TARGET / 3), base_margin=offset, objective="count:poisson")

    def predict(rows, margin=0.0):
        matrix = xgboost.DMatrix(rows, enable_categorical=True, base_margin=np.zeros(len(rows)) + margin)
        return model.predict(matrix, output_margin=True)

    rows, background = ROWS.assign(exposure=offset).head(5), ROWS.tail(20)
    result = shapjobs.explain(model, rows, "interventional", background=background, offset_column="exposure")
    assert_allclose(result.predictions, predict(ROWS.head(5), offset[:5]), atol=1e-6)
    assert_allclose(result.base_values, predict(background).mean() + offset[:5], atol=1e-6)
    assert_allclose(result.values, oracle.against_background(predict, ROWS.head(5), background), atol=1e-5)


@pytest.mark.slow
def test_early_stopping_follows_whatever_saved_the_model(tmp_path):
    wrapper = xgboost.XGBRegressor(n_estimators=200, early_stopping_rounds=5, learning_rate=0.9)
    wrapper.fit(NUMBERS[:300], TARGET[:300], eval_set=[(NUMBERS[300:], TARGET[300:])], verbose=False)
    wrapper.save_model(path := tmp_path / "model.json")
    every = margin_of(wrapper.get_booster())
    rows, background = NUMBERS.head(4), NUMBERS.tail(10)
    assert np.abs(every(rows) - wrapper.predict(rows)).max() > 0.01
    assert_exact(path, wrapper.predict, rows, background)
    assert_exact(path, every, rows, background, iterations="all")
    assert_exact(wrapper.get_booster(), every, rows, background)
    assert_exact(wrapper.get_booster(), wrapper.predict, rows, background, iterations="best")


def test_large_integers_are_rounded_to_float32_once():
    low = 2**60 + 2**36  # halfway between two float32; by way of float64, low + 1 would round down
    rows = pd.DataFrame({"time": np.repeat([2**60, 2**60 + 2**37], 20)})
    model = booster(rows, np.repeat([0.0, 5.0], 20))
    near = pd.DataFrame({"time": [low - 1, low + 1]})
    assert np.ptp(assert_exact(model, margin_of(model), near, rows).predictions) > 1


def test_large_outputs_pass_the_check_at_their_own_scale():
    model = booster(ROWS, 1e7 + 1e3 * TARGET, rounds=300, eta=0.02)
    result = shapjobs.explain(model, ROWS, "path_dependent")
    assert_allclose(result.base_values + result.values.sum(axis=1), margin_of(model)(ROWS), rtol=2e-5)


def test_a_model_without_names_needs_them_from_the_job():
    model = booster(NUMBERS.to_numpy(), TARGET)
    with pytest.raises(JobRefused, match=r"model\.features"):
        shapjobs.explain(model, NUMBERS, "path_dependent")
    named = shapjobs.explain(model, NUMBERS, "path_dependent", features=NUMBERS.columns)
    assert_array_equal(named.values, shapjobs.explain(model, NUMBERS.to_numpy(), "path_dependent").values)


@given(seed=st.integers(0, 10**6), depth=st.integers(1, 12), method=st.sampled_from(["hist", "approx"]))
@pytest.mark.slow
def test_random_models_on_and_beside_thresholds(seed, depth, method):
    rows, target = mixed_rows(300, seed)
    model = booster(rows, target, rounds=3, max_depth=depth, tree_method=method)
    edge = beside_thresholds(model, rows, np.float32, seed=seed)
    assert_exact(model, margin_of(model), edge.head(4), edge.tail(8), missing=np.nan)
