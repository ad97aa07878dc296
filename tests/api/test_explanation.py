"""An `Explanation` in a notebook: slices, frames and shap's plots."""

import pickle

import lightgbm
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import shap
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import shapjobs
from shapjobs import JobRefused

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "home": pd.Categorical(RANDOM.choice(["other", "owner", "rent", None], 200)),
        "zone": pd.Categorical(RANDOM.choice([1, 2, 30], 200)),
        "age": RANDOM.normal(40, 9, 200),
    },
    index=pd.Index(range(1000, 1200), name="customer"),
)
TARGET = (ROWS["home"] == "owner") + 0.5 * (ROWS["zone"] == 2) + ROWS["age"] / 9
OPTIONS = {"n_estimators": 8, "verbose": -1, "n_jobs": 1, "min_data_per_group": 5, "cat_smooth": 1}
AMOUNT = lightgbm.LGBMRegressor(**OPTIONS).fit(ROWS, TARGET)
GRADE = lightgbm.LGBMClassifier(**OPTIONS).fit(ROWS, pd.qcut(TARGET, 4, labels=list("abcd")))
GREY = mpl.colors.to_rgb("#777777")


@pytest.fixture(scope="module")
def result():
    return shapjobs.Explainer(AMOUNT, "path_dependent", reasons={"adverse": "higher"}, interactions=True)(ROWS)


@pytest.fixture(scope="module")
def graded():
    return shapjobs.explain(GRADE, ROWS, "path_dependent")


@pytest.fixture
def axes():
    mpl.use("agg")
    yield pyplot.figure().gca()
    pyplot.close("all")


MASK = (ROWS["age"] > 40).to_numpy()


@pytest.mark.parametrize(
    "index", [0, -1, slice(100), [3, 1], MASK, (slice(None), "age"), (slice(5, 9), [2, 0]), (4, 2)]
)
def test_slices_are_those_of_shap(result, index):
    ours, theirs = result[index], shap.TreeExplainer(AMOUNT)(ROWS)[index]
    assert ours.shape == np.shape(theirs.values)
    assert_allclose(ours.values, theirs.values, atol=1e-6)
    assert np.shape(ours.to_shap().data) == ours.shape


def test_a_slice_takes_everything_along(result):
    assert len(result) == 200
    assert repr(result) == "<Explanation of 200 rows × 3 features: raw scale, path_dependent fill, method tree>"
    part = result[10:20][[2, 5]]
    assert part.reasons == [result.reasons[12], result.reasons[15]]
    assert part[1].reasons == result.reasons[15]
    assert part.to_pandas().index.tolist() == [1012, 1015]
    assert_allclose(part.predictions, AMOUNT.predict(ROWS)[[12, 15]])
    assert_array_equal(part[:, ["age", "home"]].interactions, result.interactions[[12, 15]][:, [2, 0]][:, :, [2, 0]])
    assert [row.predictions for row in part] == list(part.predictions)
    with pytest.raises(JobRefused, match="Did you mean 'age'"):
        result[:, "Age"]
    with pytest.raises(JobRefused, match="a slice has no tables"):
        part.to_arrow()


def test_frames_and_classes(graded):
    assert_array_equal(graded[..., "c"].values, graded.values[:, :, 2])
    assert_array_equal(graded[3, :, 1].base_values, graded.base_values[3, 1])
    pd.testing.assert_frame_equal(graded.to_pandas("c"), pd.DataFrame(graded.values[:, :, 2], ROWS.index, ROWS.columns))
    assert_array_equal(graded.to_pandas().loc[(1003, "b")], graded.values[3, :, 1])
    assert graded.to_shap()[:, :, "c"].shape == (200, 3)
    with pytest.raises(JobRefused, match="no 'e' among the outputs"):
        graded.to_pandas("e")


def test_categories_are_grey_in_the_beeswarm(result, axes):
    shap.plots.beeswarm(result.to_shap(), show=False, color_bar=False)
    names = [label.get_text() for label in axes.get_yticklabels()]
    swarms = [points for points in axes.collections if len(points.get_offsets())]
    is_grey = {
        names[round(points.get_offsets()[:, 1].mean())]: points.get_array() is None
        and np.allclose(points.get_facecolor()[0, :3], GREY)
        for points in swarms
    }
    assert is_grey == {"home": True, "zone": True, "age": False}


def test_the_waterfall_shows_inputs_and_ends_at_the_prediction(result, axes):
    row = int(np.flatnonzero(ROWS["home"] == "rent")[0])
    shap.plots.waterfall(result[row].to_shap(), show=False)
    labels = [
        label.get_text() for own in pyplot.gcf().axes for label in (*own.get_yticklabels(), *own.get_xticklabels())
    ]
    assert "rent = home" in labels
    assert any(f"{AMOUNT.predict(ROWS)[row]:.3f}".rstrip("0") in label for label in labels)


@pytest.mark.parametrize("feature", ["age", "home", "zone"])
def test_scatter(result, axes, feature):
    shap.plots.scatter(result.to_shap()[:, feature], color=result.to_shap()[:, "age"], ax=axes, show=False)
    points = np.concatenate([own.get_offsets() for own in axes.collections])
    assert_allclose(np.sort(points[:, 1]), np.sort(result[:, feature].values), atol=1e-6)
    if feature == "home":
        assert {label.get_text() for label in axes.get_xticklabels()} == {"other", "owner", "rent", "missing"}


def test_bar(result, axes):
    shap.plots.bar(result.to_shap(), ax=axes, show=False)
    assert_allclose(
        sorted(bar.get_width() for bar in axes.patches), sorted(np.abs(result.values).mean(axis=0)), atol=1e-6
    )


def test_a_pickled_result_refuses_a_table_that_it_lacks():
    result = shapjobs.explain(
        lambda rows: rows["a"], pd.DataFrame({"a": [1.0]}), {"kind": "reference", "reference": "zeros"}
    )
    with pytest.raises(shapjobs.JobRefused, match="no table 'reasons'"):
        pickle.loads(pickle.dumps(result)).to_arrow("reasons")
