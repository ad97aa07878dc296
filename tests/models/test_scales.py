"""`output`, `points` and offsets: the numbers that are explained, and what they are called."""

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import ensemble, linear_model, svm, tree
from sklearn.neighbors import KNeighborsClassifier

import shapjobs
from shapjobs import JobRefused
from tests import oracle
from tests.examples import booster
from tests.jobs import report_facts, states
from tests.models import zoo
from tests.models.zoo import ROWS, TARGETS, as_user_calls, coded, fitted

SOME, BACKGROUND = ROWS.head(3), ROWS.tail(20)
POINTS = {"offset": 487.1, "factor": -28.85}
OFFSETS = np.log(np.random.default_rng(0).uniform(0.05, 3, len(ROWS)))


def explain(model, rows=SOME, fill="interventional", **keys):
    return shapjobs.explain(model, rows, fill, background=None if fill == "path_dependent" else BACKGROUND, **keys)


@pytest.mark.parametrize(
    ("model", "output", "method"),
    [
        (zoo.scorecard(), "log_odds", "additive"),
        (zoo.xgb(), "log_odds", "tree"),
        (zoo.calibrated(zoo.xgb()), "log_odds", "exact"),
        (zoo.calibrated(zoo.xgb()), "log_odds", "sampled"),
        (zoo.xgb(), "probability", "sampled"),
    ],
)
def test_points(model, output, method):
    plain = as_user_calls(model := fitted(model, "binary"), output)
    result = explain(model, output=output, points=POINTS, method={"kind": method, "samples": 8000})
    assert (result.scale, result.method) == ("points", method)
    assert_allclose(result.predictions, 487.1 - 28.85 * plain(SOME), atol=1e-3)
    assert_allclose(result.base_values, 487.1 - 28.85 * plain(BACKGROUND).mean(), atol=1e-3)
    missed = np.abs(result.values + 28.85 * oracle.against_background(plain, SOME, BACKGROUND))
    assert (missed <= 4 * result.std_errors + 2e-4).all()
    assert result.fill_id != explain(model, output=output).fill_id


def test_points_by_cover():
    model = fitted(zoo.xgb(), "binary")
    raw, points = (explain(model, fill="path_dependent", **keys) for keys in ({}, {"points": POINTS}))
    assert_allclose(points.values, -28.85 * raw.values, atol=1e-4)
    assert_allclose(points.base_values, 487.1 - 28.85 * raw.base_values)


def test_log_odds_keep_their_digits_where_the_probability_has_none():
    model = fitted(zoo.scorecard(), "binary")
    model[-1].coef_ *= 60
    result = explain(model, ROWS.head(50), output="log_odds")
    assert result.predictions.max() > 40
    assert_allclose(result.predictions, model.decision_function(ROWS.head(50)))


def test_a_function_returns_the_probability_whose_log_odds_are_explained():
    result = explain(lambda rows: expit(2 * rows["income"] - rows["noise"]), output="log_odds")
    assert_allclose(result.values[:, 0], 2 * (SOME["income"] - BACKGROUND["income"].mean()))


@pytest.mark.parametrize(
    ("model", "scale"),
    [
        (zoo.scorecard(), "raw"),
        (coded(zoo.xgb()), "raw"),
        (coded(zoo.forest()), "probability"),
        (coded(KNeighborsClassifier()), "probability"),
        (zoo.calibrated(zoo.xgb()), "probability"),
        (coded(ensemble.BaggingClassifier(n_estimators=2)), "probability"),
    ],
)
def test_a_probability_is_not_called_raw(model, scale):
    assert explain(fitted(model, "binary")).scale == scale


def with_offsets(kind):
    """A model, and its response for rows that all have one offset."""
    if kind == "lightgbm":
        data = lightgbm.Dataset(ROWS, TARGETS["binary"], init_score=OFFSETS)
        model = lightgbm.train({"objective": "binary", "sigmoid": 2, "verbose": -1, "learning_rate": 0.3}, data, 6)
        return model, lambda offset: lambda rows: expit(2 * (model.predict(rows, raw_score=True) + offset))
    if kind == "pipeline":
        model = coded(zoo.xgb(xgboost.XGBRegressor, objective="count:poisson", base_score=3.0))
        model.fit(ROWS, TARGETS["binary"], xgbregressor__base_margin=OFFSETS)
        return model, lambda offset: lambda rows: model.predict(rows, base_margin=np.full(len(rows), offset))
    if kind == "line":
        model = fitted(coded(linear_model.PoissonRegressor(alpha=0.01)), "positive")
        return model, lambda offset: lambda rows: model.predict(rows) * np.exp(offset)
    model = booster(ROWS, TARGETS["binary"], base_margin=OFFSETS, objective=kind)
    return (
        model,
        lambda offset: (
            lambda rows: model.predict(
                xgboost.DMatrix(rows, enable_categorical=True, base_margin=np.full(len(rows), offset))
            )
        ),
    )


@pytest.mark.parametrize(
    "kind", ["count:poisson", "binary:logistic", "reg:squarederror", "lightgbm", "line", "pipeline"]
)
@pytest.mark.parametrize("method", ["exact", "sampled"])
def test_an_offset_goes_inside_the_link(kind, method):
    model, response = with_offsets(kind)
    keys = {"output": "response", "offset_column": "start", "points": {"offset": 1, "factor": 10}}
    result = explain(model, SOME.assign(start=OFFSETS[:3]), method={"kind": method, "samples": 4000}, **keys)
    for i, offset in enumerate(OFFSETS[:3]):
        truth = 10 * oracle.against_background(response(offset), SOME[i : i + 1], BACKGROUND)[0]
        assert (np.abs(result.values[i] - truth) <= 4 * result.std_errors[i] + 2e-5).all()
        assert_allclose(result.base_values[i], 1 + 10 * response(offset)(BACKGROUND).mean(), atol=2e-5)
        assert_allclose(result.predictions[i], 1 + 10 * response(offset)(SOME)[i], atol=2e-5)


@pytest.mark.parametrize("kind", ["count:poisson", "binary:logistic"])
@pytest.mark.slow
def test_an_offset_with_links_interactions_and_a_sample_of_the_background(kind):
    (model, response), rows = with_offsets(kind), SOME[:1].assign(start=-2.0)
    worth = oracle.background_game(response(-2.0), SOME[:1], BACKGROUND)
    keys = {
        "output": "response",
        "offset_column": "start",
        "players": {"links": list(zip(ROWS, ROWS.columns[1:], strict=False))},
    }
    linked = oracle.along_links(worth, [(i, i + 1) for i in range(4)])
    result = explain(model, rows, method="exact", interactions=True, **keys)
    assert_allclose(result.values[0], oracle.shapley(linked, 5), atol=1e-6)
    assert_allclose(result.interactions[0], oracle.interaction_index(linked, 5), atol=1e-6)
    draws = [explain(model, rows, method={"kind": "sampled", "samples": 40, "seed": s}, **keys) for s in range(30)]
    values = np.array([each.values[0] for each in draws])
    assert (np.abs(values.mean(axis=0) - result.values[0]) <= 4 * values.std(axis=0) / np.sqrt(30)).all()
    assert_allclose(values.sum(axis=1), result.values.sum(), atol=1e-6)


def test_an_offset_under_a_conditional_fill():
    (model, response), fill = with_offsets("binary:logistic"), {"kind": "conditional", "estimator": "forest"}
    result = explain(model, SOME.assign(start=-2.0), fill, output="response", offset_column="start")
    assert_allclose(result.base_values, response(-2.0)(BACKGROUND).mean(), atol=1e-6)
    assert_allclose(result.base_values + result.values.sum(axis=1), response(-2.0)(SOME), atol=1e-6)


def test_an_offset_moves_log_odds_by_the_links_factor():
    model, response = with_offsets("lightgbm")
    result = explain(model, SOME.assign(start=0.7), output="log_odds", offset_column="start")
    assert result.method == "tree"
    assert_allclose(expit(result.base_values + result.values.sum(axis=1)), response(0.7)(SOME), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "target", "keys", "message"),
    [
        (zoo.xgb(), "three", {"output": "log_odds"}, "needs two classes"),
        (zoo.scorecard(), "three", {"output": "log_odds"}, "needs two classes"),
        (coded(linear_model.Ridge()), "amount", {"output": "log_odds"}, "gives no probability"),
        (coded(svm.LinearSVC()), "binary", {"output": "response"}, "predicts only labels"),
        (zoo.xgb(objective="binary:hinge"), "binary", {"output": "response"}, "predicts only labels"),
        (coded(zoo.forest()), "binary", {"output": "log_odds"}, "which has no log-odds"),
        (zoo.xgb(), "binary", {"points": {"offset": 1, "factor": 0}}, "the same points"),
        (zoo.xgb(), "binary", {"points": {"factor": 2}}, "offset"),
        (zoo.xgb(), "three", {"output": "response", "offset_column": "noise"}, "its link is softmax"),
        (zoo.calibrated(zoo.xgb()), "binary", {"output": "log_odds", "offset_column": "noise"}, "no one margin"),
        (zoo.xgb(), "binary", {"output": "response", "fill": "path_dependent"}, "not a sum of trees"),
        (zoo.xgb(), "binary", {"method": "additive"}, "the model is a sum of trees"),
        (zoo.scorecard(), "binary", {"method": "additive", "output": "probability"}, "not a sum of terms"),
    ],
)
def test_what_makes_no_sense_is_refused(model, target, keys, message):
    with pytest.raises(JobRefused, match=message):
        explain(fitted(model, target), **keys)


def test_a_row_that_meets_a_certain_outcome_on_a_mixture_has_no_log_odds():
    rows = pd.DataFrame([(0, 0), (1, 1)] * 2 + [(0, 1), (1, 0)], columns=["a", "b"])
    model = tree.DecisionTreeClassifier().fit(rows, [0, 0, 1, 1, 1, 0])
    with pytest.raises(JobRefused, match="NaN or infinity on a mixture"):
        shapjobs.explain(model, rows[:1], "interventional", background=rows[:4], output="log_odds", method="sampled")


@pytest.mark.cluster
def test_a_job_speaks_in_points(project, cli):
    model = fitted(zoo.scorecard(), "binary")
    joblib.dump(model, project.folder / "card.joblib")
    rows = project.rows.assign(score=model.predict_proba(project.rows)[:, 1])
    rows.to_parquet(project.folder / "rows/part.parquet")
    keys = {"path": "card.joblib", "format": "sklearn", "output": "log_odds", "points": POINTS}
    project.set(model=keys | {"must_match": {"column": "score"}}, reasons={"adverse": "higher", "top": 2})
    assert "score higher, and so the class '1' less likely" in " ".join(cli("plan", project.job)[1].split())
    project.set(reasons={"adverse": "lower"}).run()
    table = project.read().sort_by("id")
    assert (table["scale"][0].as_py(), table["method"][0].as_py()) == ("points", "additive")
    assert_allclose(table["prediction"], 487.1 - 28.85 * model.decision_function(rows))
    worst = project.values()[5].min()
    assert f"{worst:+.3g} points" in cli("show", project.job, 5)[1]
    cli("report", project.job)
    assert "in points: 487.1 − 28.85 × the log-odds" in report_facts(project)["meanings"][0]["sentences"][0]
    assert states(project.run()) == ["unchanged"]
    assert (
        project.set(model={"points": {"offset": 500, "factor": -28.85}, "reasons": {"adverse": "lower"}})
        .run()
        .published
    )
