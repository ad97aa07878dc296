"""Every family against brute force over the user's own object."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import ensemble, linear_model
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import shapjobs
from shapjobs import JobRefused
from tests import oracle
from tests.models import zoo
from tests.models.zoo import ROWS, as_user_calls, coded, fitted

pytestmark = pytest.mark.filterwarnings("ignore:Missing values detected", "ignore:Detected multiclass")

SOME, BACKGROUND = ROWS.head(4), ROWS.tail(20)
GROUPS = {"money": ["income", "debt"]}
PLAYERS = [["income", "debt"], ["visits"], ["city"], ["noise"]]


def forbid_asking_about_mixtures(monkeypatch):
    monkeypatch.delattr("shapjobs.games.interventional._mix")


@pytest.mark.parametrize("name", zoo.EXACT)
def test_an_affine_head_is_exact(name):
    model, target, output = zoo.EXACT[name]
    predict = as_user_calls(model := fitted(model, target), output)
    result = shapjobs.explain(model, SOME, "interventional", background=BACKGROUND, output=output)
    assert result.method in ("tree", "additive")
    assert not result.std_errors.any()
    assert not result.sample_counts.any()
    assert_allclose(result.values, oracle.against_background(predict, SOME, BACKGROUND), atol=1e-5)
    assert_allclose(result.predictions, predict(SOME), atol=1e-5)

    one = BACKGROUND.dropna().head(1)
    fill = {"kind": "reference", "reference": one.iloc[0]}
    result = shapjobs.explain(model, SOME, fill, players={"groups": GROUPS}, interactions=True, output=output)
    worth = oracle.background_game(predict, SOME.head(1), one, PLAYERS)
    assert_allclose(result.values[0], oracle.shapley(worth, 4), atol=1e-5)
    assert_allclose(result.interactions[0], oracle.interaction_index(worth, 4), atol=1e-5)
    assert not result.interaction_std_errors.any()


@pytest.mark.parametrize("name", zoo.SAMPLED)
@pytest.mark.slow
def test_any_other_head_is_sampled_from_its_margins_without_bias(name, monkeypatch):
    forbid_asking_about_mixtures(monkeypatch)
    model, target, output = zoo.SAMPLED[name]
    predict = as_user_calls(model := fitted(model, target), output)
    method = {"kind": "sampled", "samples": 20_004}
    result = shapjobs.explain(model, SOME, "interventional", background=BACKGROUND, method=method, output=output)
    truth = oracle.against_background(predict, SOME, BACKGROUND)
    size = np.abs(truth).max()
    assert result.std_errors.max() < 0.01 * size
    assert (np.abs(result.values - truth) <= 4 * result.std_errors + 1e-5 * size).all()
    assert_allclose(result.predictions, predict(SOME), atol=1e-5)
    assert_allclose(result.base_values + result.values.sum(axis=1), result.predictions, rtol=0, atol=1e-9)


def test_a_frozen_model_under_a_calibration():
    model = zoo.calibrated(FrozenEstimator(fitted(zoo.lgbm(), "binary"))).fit(ROWS, zoo.TARGETS["binary"])
    result = shapjobs.explain(model, SOME, "interventional", background=BACKGROUND, output="log_odds")
    assert result.method == "tree"
    assert_allclose(
        result.values, oracle.against_background(as_user_calls(model, "log_odds"), SOME, BACKGROUND), atol=1e-5
    )


def test_a_resampling_pipeline_has_the_raw_output_of_its_booster():
    model = fitted(*zoo.EXACT["resampled"][:2])
    result = shapjobs.explain(model, SOME, "path_dependent")
    assert_allclose(result.predictions, model[-1].predict(model[0].transform(SOME), output_margin=True))


class Shifted(linear_model.Ridge):
    def predict(self, rows):
        return super().predict(rows) ** 2


@pytest.mark.parametrize(
    ("model", "target", "step"),
    [
        (coded(ensemble.AdaBoostRegressor(n_estimators=3, random_state=0)), "amount", "weighted median"),
        (coded(Shifted()), "amount", "Shifted is not made of trees"),
        (zoo.calibrated(coded(PCA(3), zoo.STUMP)), "binary", "PCA of its pipeline may mix"),
        (
            ensemble.VotingClassifier([("a", zoo.xgb()), ("b", coded(KNeighborsClassifier()))], voting="soft"),
            "binary",
            "KNeighborsClassifier is not made of trees",
        ),
        (ensemble.StackingClassifier(zoo.members(), zoo.STUMP, cv=2), "binary", "splits on a forest's shares"),
        (
            coded(ensemble.StackingClassifier([("a", ensemble.BaggingClassifier(random_state=0))], zoo.STUMP, cv=2)),
            "binary",
            "splits on a forest's shares",
        ),
    ],
)
def test_what_is_not_understood_is_named_and_still_explained(model, target, step):
    model = fitted(model, target)
    with pytest.raises(JobRefused, match=step):
        shapjobs.explain(model, SOME, "interventional", background=BACKGROUND, method="tree")
    result = shapjobs.explain(model, SOME, "interventional", background=BACKGROUND)
    assert_allclose(result.values, oracle.against_background(as_user_calls(model, "raw"), SOME, BACKGROUND), atol=1e-6)


def test_a_stack_that_fills_the_gaps_of_its_passed_inputs():
    rows, final = ROWS.drop(columns="city"), make_pipeline(SimpleImputer(), linear_model.Ridge())
    model = ensemble.StackingRegressor([("a", zoo.STUMP_REGRESSOR)], final, cv=2, passthrough=True).fit(
        rows, zoo.AMOUNT
    )
    some, background = rows[rows["debt"].isna()].head(2), rows.dropna().tail(20)
    result = shapjobs.explain(model, some, "interventional", background=background)
    assert_allclose(result.values, oracle.against_background(model.predict, some, background), atol=1e-9)


def test_a_head_that_jumps_on_the_margins_own_values_is_only_asked():
    step = FunctionTransformer(lambda y: y, lambda margin: (margin >= 0.3) * 1.0, check_inverse=False)
    model = coded(TransformedTargetRegressor(zoo.STUMP_REGRESSOR, transformer=step)).fit(
        ROWS, 0.3 * (ROWS["visits"] > 2)
    )
    result = shapjobs.explain(model, SOME, "interventional", background=BACKGROUND, method="sampled")
    assert_allclose(result.values, oracle.against_background(model.predict, SOME, BACKGROUND), atol=1e-9)


def test_an_unfitted_booster_in_a_wrapper_is_refused():
    with pytest.raises(JobRefused):
        shapjobs.explain(
            FixedThresholdClassifier(zoo.xgb()), SOME, "interventional", background=BACKGROUND, features=list(ROWS)
        )


def test_a_model_that_predicts_otherwise_than_it_reads_is_only_asked():
    model = fitted(coded(linear_model.Ridge()), "amount")
    plain = model[-1].predict
    model[-1].predict = lambda rows: np.tanh(plain(rows))
    result = shapjobs.explain(model, SOME, "interventional", background=BACKGROUND)
    assert result.method == "exact"
    assert_allclose(result.values, oracle.against_background(model.predict, SOME, BACKGROUND), atol=1e-9)


def test_a_model_that_was_fitted_on_an_array_is_given_one():
    rows, step = ROWS[["income", "visits", "noise"]], FunctionTransformer(lambda x: x[:, :2] * x[:, 2:])
    model = make_pipeline(step, linear_model.Ridge()).fit(rows.to_numpy(), zoo.AMOUNT)
    result = shapjobs.explain(model, rows[:3], "interventional", background=rows[-9:], features=list(rows))
    truth = oracle.against_background(lambda some: model.predict(some.to_numpy()), rows[:3], rows[-9:])
    assert_allclose(result.values, truth, atol=1e-9)
