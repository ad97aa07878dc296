import pickle
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import shapjobs
from shapjobs import JobRefused
from tests.examples import mixed_rows
from tests.models.checks import assert_exact, beside_thresholds
from tests.models.lightgbm_models import ROWS, TARGET, train


def raw(model):
    return partial(model.predict, raw_score=True)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        (TARGET, {}),
        (TARGET > 1, {"objective": "binary"}),
        (np.digitize(TARGET, [0, 1]), {"objective": "multiclass", "num_class": 3}),
        (np.abs(TARGET), {"objective": "poisson"}),
        (TARGET, {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0}),
        (TARGET, {"max_cat_to_onehot": 20}),
    ],
)
def test_objectives_from_a_saved_file(target, options, tmp_path):
    model = train(target=target, **options)
    model.save_model(tmp_path / "model.txt")
    result = assert_exact(tmp_path / "model.txt", raw(model), ROWS.head(6), ROWS.tail(30))
    own = model.predict(ROWS.head(6), pred_contrib=True).reshape(6, -1, 6)[:, :, :-1]
    assert_allclose(result.values.reshape(6, 5, -1), own.transpose(0, 2, 1), atol=1e-5)


def test_a_gap_that_training_never_saw():
    model, rows = train(ROWS.fillna({"debt": 1.0})), ROWS.assign(income=ROWS["income"].mask(ROWS.index % 2 == 0))
    assert_exact(model, raw(model), rows.head(8), rows.tail(30))


def test_zero_as_missing():
    rows = ROWS.assign(income=np.where(ROWS.index % 3, ROWS["income"], np.where(ROWS.index % 2, 0, 1e-36)))
    model = train(rows, TARGET + 3 * (rows["income"].abs() < 1e-30), zero_as_missing=True)
    assert_exact(model, raw(model), rows.head(12), rows.tail(30))


def test_random_forest_mode_averages():
    model = train(boosting="rf", bagging_fraction=0.7, bagging_freq=1)
    assert_exact(model, model.predict, ROWS.head(6), ROWS.tail(30))


def test_linear_leaves_are_no_tree_game():
    with pytest.raises(JobRefused, match="leaves are linear"):
        shapjobs.explain(train(linear_tree=True), ROWS, "interventional", background=ROWS, method="tree")


def test_timestamps_need_float64():
    rows = pd.DataFrame({"time": 1.7e9 + np.arange(600) / 4, "income": ROWS["income"]})
    model = train(rows, np.sin(np.arange(600) / 20) * rows["income"])
    assert_exact(model, raw(model), beside_thresholds(model, rows, np.float64), rows[::20])


def test_names_with_spaces_integer_categories_and_another_order():
    rows, target = mixed_rows(cities=["Zürich", "東京", "São Paulo", "Oslo"])
    rows = rows.rename(columns={"income": "net income"}).assign(visits=pd.Categorical(rows["visits"] * 7 + 3))
    model = train(rows, target)
    result = assert_exact(model, raw(model), rows.head(6), rows.tail(30))
    plain = rows.head(6).astype({"visits": int, "city": object}).iloc[:, ::-1]
    assert_array_equal(shapjobs.explain(model, plain, "path_dependent").values, result.values)
    assert result.features[0] == "net income"


def test_an_unseen_category_follows_the_library():
    model, rows = train(), ROWS.assign(city=ROWS["city"].cat.rename_categories({"Oslo": "Atlantis"}))
    assert_exact(model, raw(model), rows[rows["city"] == "Atlantis"].head(3), rows.tail(30))


def test_an_offset_is_part_of_the_base_value():
    model, rows = train(), ROWS.assign(start=np.arange(600.0))
    result = shapjobs.explain(model, rows, "interventional", background=ROWS, offset_column="start")
    assert_allclose(result.base_values, raw(model)(ROWS).mean() + rows["start"])
    assert_allclose(result.predictions, raw(model)(ROWS) + rows["start"])


@pytest.mark.cluster
def test_a_pickled_wrapper_stops_at_its_best_round_on_workers_too(project):
    labels = np.array(["low", "mid", "top"])[np.digitize(TARGET, [0, 1])]
    model = lightgbm.LGBMClassifier(learning_rate=0.9, verbose=-1)
    stop = [lightgbm.early_stopping(3, verbose=False)]
    model.fit(ROWS[:400], labels[:400], eval_set=[(ROWS[400:], labels[400:])], callbacks=stop)
    (project.folder / "model.pkl").write_bytes(pickle.dumps(model))
    with pytest.raises(JobRefused, match="format: sklearn"):
        project.set(model={"path": "model.pkl"}).run()
    project.set(model={"format": "sklearn"}, cluster={"workers": 1}).run()
    assert project.read()["output"].to_pylist()[:3] == ["low", "mid", "top"]
    assert_allclose(project.read()["prediction"], raw(model)(ROWS).ravel())


@pytest.mark.slow
def test_ten_thousand_levels():
    random = np.random.default_rng(0)
    codes = np.arange(60_000) % 10_000
    rows = pd.DataFrame({"shop": pd.Categorical([f"s{code}" for code in codes]), "x": random.normal(size=60_000)})
    model = train(rows, random.normal(size=10_000)[codes] * (1 + rows["x"]), max_cat_threshold=4000, cat_smooth=1)
    assert_exact(model, raw(model), rows[::5003], rows[7::301])


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.booleans(), st.integers(2, 40))
@pytest.mark.slow
def test_random_models_beside_their_thresholds(seed, zero_as_missing, leaves):
    rows, target = mixed_rows(300, seed)
    model = train(rows, target, zero_as_missing=zero_as_missing, num_leaves=leaves)
    near = beside_thresholds(model, rows, np.float64, 16, seed)
    assert_exact(model, raw(model), near[:6], near[6:])


def test_a_mistyped_category_in_a_reference_row():
    reference = ROWS.iloc[0].to_dict() | {"city": "oslo"}
    with pytest.raises(JobRefused, match="Did you mean 'Oslo'"):
        shapjobs.explain(train(), ROWS[:1], {"kind": "reference", "reference": reference})


def test_an_ordered_category_that_is_all_null():
    rows = ROWS.assign(city=ROWS["city"].cat.as_ordered())
    model = lightgbm.train({"verbose": -1}, lightgbm.Dataset(rows, TARGET), 5)
    result = shapjobs.explain(model, rows[:5].assign(city=None), "path_dependent")
    assert_allclose(result.predictions, model.predict(rows[:5].assign(city=rows["city"].where(rows.index < 0))))


def test_a_number_that_meant_missing():
    model, marked = train(), ROWS.assign(debt=ROWS["debt"].fillna(-999))
    found, plain = (
        shapjobs.explain(model, rows[:40], "interventional", background=rows[-30:], **keys)
        for rows, keys in ((marked, {"missing": -999}), (ROWS, {}))
    )
    assert_array_equal(found.predictions, raw(model)(ROWS[:40]))
    assert_array_equal(found.values, plain.values)


def test_features_that_contradict_the_models_own_are_refused():
    with pytest.raises(JobRefused, match=r"model\.features"):
        shapjobs.explain(train(), ROWS[:2], "path_dependent", features=list(ROWS)[::-1])
