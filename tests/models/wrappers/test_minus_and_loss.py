"""`model.minus` and `output: loss`, against the definition and the user's own objects."""

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import shapjobs
from shapjobs import JobRefused, RunFailed
from tests.examples import booster, margin_of, mixed_rows
from tests.jobs import explained_days, states, values_of
from tests.oracle import against_background

ROWS, TARGET = mixed_rows()
BACKGROUND, FEW = ROWS[:12], ROWS[100:106]
NUMBERS = ["income", "noise", "visits"]


def response(model):
    return lambda rows: model.predict(xgboost.DMatrix(rows, enable_categorical=True)).astype(float)


def run(project, model, rows=FEW, background=BACKGROUND, **sections):
    rows.assign(id=np.arange(len(rows))).to_parquet(project.folder / "rows/part.parquet")
    background.to_parquet(project.folder / "background.parquet")
    project.set(model=model, **sections).run()
    return project.read().sort_by("id")


@pytest.mark.slow
def test_a_booster_less_one_of_another_library_and_other_features(project):
    (challenger := booster(ROWS.drop(columns="noise"), TARGET)).save_model(project.folder / "model.json")
    theirs = ["noise", "city", "income"]
    champion = lightgbm.train({"verbose": -1, "num_leaves": 8}, lightgbm.Dataset(ROWS[theirs], TARGET), 10)
    champion.save_model(project.folder / "champion.txt")

    def difference(rows):
        return margin_of(challenger)(rows.drop(columns="noise")) - champion.predict(rows[theirs])

    table = run(project, {"minus": {"path": "champion.txt"}})
    assert [share["feature"] for share in table["attributions"][0].as_py()] == list(ROWS)
    assert set(table["method"].to_pylist()) == {"tree"}
    assert_allclose(table["prediction"], difference(FEW), atol=1e-5)
    assert_allclose(values_of(table), against_background(difference, FEW, BACKGROUND), atol=1e-5)
    assert states(project.run()) == ["unchanged"]
    champion.save_model(project.folder / "champion.txt", num_iteration=3)
    assert states(project.run()) == ["published"]
    assert project.read()["model_id"][0] != table["model_id"][0]


@pytest.mark.parametrize("output", ["log_odds", "probability"])
@pytest.mark.slow
def test_a_booster_less_a_scorecard(project, output):
    (challenger := booster(ROWS, TARGET > 1, objective="binary:logistic")).save_model(project.folder / "model.json")
    joblib.dump(champion := LogisticRegression().fit(ROWS[NUMBERS], TARGET > 1), project.folder / "card.joblib")

    def difference(rows):
        if output == "log_odds":
            return margin_of(challenger)(rows) - champion.decision_function(rows[NUMBERS])
        return response(challenger)(rows) - champion.predict_proba(rows[NUMBERS])[:, 1]

    table = run(project, {"output": output, "minus": {"path": "card.joblib", "format": "sklearn"}})
    assert table["method"][0].as_py() == {"log_odds": "tree", "probability": "exact"}[output]
    assert_allclose(values_of(table), against_background(difference, FEW, BACKGROUND), atol=1e-5)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_models_that_agree_may_round_by_a_rows_place_in_its_batch(kind):
    def champion(frame):
        return np.log1p(frame["noise"].to_numpy(kind) ** 2)

    def explain(noise):
        def challenger(frame):
            return champion(frame) * (1 + noise * (np.arange(len(frame)) % 3)).astype(kind)

        keys = {"features": ["noise"], "minus": {"path": champion, "features": ["noise"]}}
        return shapjobs.explain(challenger, FEW, "interventional", background=BACKGROUND, **keys)

    assert_allclose(explain(np.finfo(kind).eps).values, 0, atol=10 * np.finfo(kind).eps)
    with pytest.raises(JobRefused, match="answers differently for the same row"):
        explain(1e-3)


def equal_models(labels):
    """One with the classes 0, 1 and so on, and the same with these labels for them."""
    classes = np.digitize(TARGET, [1, 2][: len(labels) - 1])
    return [LogisticRegression(tol=1e-10).fit(ROWS[NUMBERS], each) for each in (classes, np.take(labels, classes))]


@pytest.mark.parametrize("labels", [["good", "bad"], ["no", "yes"], ["low", "mid", "high"]])
@pytest.mark.parametrize("keys", [{}, {"output": "probability"}, {"points": {"offset": 500, "factor": -20}}])
@pytest.mark.parametrize("method", ["auto", "exact"])
def test_other_classes_are_refused_until_they_are_paired(labels, keys, method):
    model, other = equal_models(labels)

    def explain(**pairs):
        minus = {"path": other, **pairs}
        return shapjobs.explain(model, FEW, "interventional", background=BACKGROUND, minus=minus, method=method, **keys)

    for wrong in ({}, {"classes": dict.fromkeys(labels, 0)}):
        with pytest.raises(JobRefused, match=r"model\.minus\.classes"):
            explain(**wrong)
    result = explain(classes={label: number for number, label in enumerate(labels)})
    assert_allclose(result.predictions, 0, atol=1e-4)
    assert_allclose(result.values, 0, atol=1e-4)


@pytest.mark.slow
def test_paired_classes_in_a_job_and_in_a_loss(project):
    for name, model in zip(("new", "old"), equal_models(["good", "bad"]), strict=True):
        joblib.dump(model, project.folder / name)
    minus = {"path": "old", "format": "sklearn", "classes": {"good": 0, "bad": 1}}
    for keys in ({}, {"output": "loss", "label_column": "label"}):
        table = run(project, {"path": "new", "format": "sklearn", "minus": minus} | keys, FEW.assign(label=1))
        assert_allclose(values_of(table), 0, atol=1e-5)


def test_true_and_false_are_1_and_0():
    model, other = equal_models([False, True])
    assert_allclose(shapjobs.explain(model, FEW, "interventional", background=BACKGROUND, minus=other).values, 0)


def test_a_function_of_both_classes_less_a_classifier():
    model, _ = equal_models([0, 1])
    keys = {"minus": model, "output": "probability", "features": NUMBERS}
    result = shapjobs.explain(lambda rows: model.predict_proba(rows), FEW, "interventional", background=FEW, **keys)
    assert_allclose(result.values, np.zeros((6, 3)), atol=1e-12)


def test_a_forests_probability_is_neither_taken_from_a_margin_nor_offset():
    forest, (linear, _) = RandomForestClassifier(3).fit(ROWS[NUMBERS], TARGET > 1), equal_models([0, 1])
    for model, keys, message in (
        (linear, {"minus": forest}, "is a probability"),
        (forest, {"minus": linear}, "is a probability"),
        (linear, {"output": "log_odds", "minus": {"path": forest, "output": "raw"}}, "is a probability"),
        (linear, {"output": "probability", "minus": {"path": linear, "output": "raw"}}, "is a probability"),
        (forest, {"offset_column": "debt"}, "added to a margin"),
    ):
        with pytest.raises(JobRefused, match=message):
            shapjobs.explain(model, FEW, "interventional", background=BACKGROUND, **keys)


@pytest.mark.slow
def test_models_with_other_outputs_are_refused(project):
    booster(ROWS, np.arange(600) % 3, objective="multi:softprob", num_class=3).save_model(project.folder / "three.json")
    with pytest.raises(JobRefused, match=r"model\.minus has the outputs"):
        project.set(model={"minus": {"path": "three.json"}}).run()


CLASSES = pd.qcut(TARGET, 3, labels=False)
LOSSES = {
    "squared": (TARGET, {}, lambda score, label: (score - label) ** 2),
    "counts": (np.round(np.exp(TARGET / 2)), {"objective": "count:poisson"}, lambda score, label: (score - label) ** 2),
    "binary": (TARGET > 1, {"objective": "binary:logistic"}, lambda p, label: -np.log(p if label else 1 - p)),
    "classes": (CLASSES, {"objective": "multi:softprob", "num_class": 3}, lambda p, label: -np.log(p[:, label])),
}


def exact_loss(predict, loss, rows, labels, background):
    games = (lambda some, label=label: loss(predict(some), label) for label in labels)
    return np.concatenate([against_background(game, rows[i : i + 1], background) for i, game in enumerate(games)])


@pytest.mark.parametrize("kind", LOSSES)
def test_each_row_has_its_own_loss(project, kind):
    labels, settings, loss = LOSSES[kind]
    (model := booster(ROWS, labels, **settings)).save_model(project.folder / "model.json")
    own, predict = labels[100:106], response(model)
    table = run(project, {"output": "loss", "label_column": "truth"}, FEW.assign(truth=own))
    assert (table["scale"][0].as_py(), len(table)) == ("loss", 6)
    assert_allclose(table["prediction"], [loss(predict(FEW), y)[i] for i, y in enumerate(own)], atol=1e-5)
    assert_allclose(table["base_value"], [loss(predict(BACKGROUND), y).mean() for y in own], atol=1e-5)
    assert_allclose(values_of(table), exact_loss(predict, loss, FEW, own, BACKGROUND), atol=1e-5)


@pytest.mark.parametrize("kind", ["binary", "classes"])
@pytest.mark.parametrize("method", [{"kind": "exact"}, {"kind": "sampled", "samples": 4000}])
def test_the_log_loss_of_a_model_that_has_only_probabilities(kind, method):
    labels, _, loss = LOSSES[kind]
    model = RandomForestClassifier(5, min_samples_leaf=40, random_state=0).fit(ROWS[NUMBERS], labels)
    rows, own, background = FEW[NUMBERS], labels[100:106], BACKGROUND[NUMBERS]
    keys = {"background": background, "output": "loss", "label_column": "truth", "method": method}
    found = shapjobs.explain(model, rows.assign(truth=own), "interventional", **keys)

    def predict(some):
        return model.predict_proba(some)[:, 1 if kind == "binary" else slice(None)]

    truth = exact_loss(predict, loss, rows, own, background)
    assert (np.abs(found.values - truth) <= 4 * found.std_errors + 1e-5).all()
    assert found.std_errors.max() < 0.01 * np.abs(truth).max()


@pytest.mark.slow
def test_which_features_made_a_challenger_worse(project):
    (champion := booster(ROWS, TARGET, 3)).save_model(project.folder / "champion.json")
    keys = {"output": "loss", "label_column": "truth", "minus": {"path": "champion.json"}}
    table, own = run(project, keys, FEW.assign(truth=TARGET[100:106])), TARGET[100:106]
    first, second = (
        exact_loss(response(m), LOSSES["squared"][2], FEW, own, BACKGROUND) for m in (project.model, champion)
    )
    assert_allclose(values_of(table), first - second, atol=1e-4)
    errors = [(response(model)(FEW) - own) ** 2 for model in (project.model, champion)]
    assert_allclose(table["prediction"], errors[0] - errors[1], atol=1e-4)


@pytest.mark.parametrize("kind", LOSSES)
@pytest.mark.slow
def test_a_sampled_loss_has_true_intervals(kind):
    labels, settings, _ = LOSSES[kind]
    model, rows = booster(ROWS, labels, 20, **settings), ROWS[200:].assign(truth=labels[200:])
    keys = {"background": ROWS[:100], "output": "loss", "label_column": "truth"}
    exact = shapjobs.explain(model, rows, "interventional", method={"kind": "exact"}, **keys)
    sampled = shapjobs.explain(model, rows, "interventional", method={"kind": "sampled", "samples": 64}, **keys)
    assert 0.92 < np.mean(np.abs(sampled.values - exact.values) <= 1.96 * sampled.std_errors) < 0.985


@pytest.mark.slow
def test_rows_wait_for_their_labels(daily, cli):
    rows = daily.rows.assign(truth=TARGET)
    for day, labelled in {1: 200, 2: 150, 3: 0}.items():
        some = rows[200 * day - 200 : 200 * day]
        daily.deliver(f"2024-03-0{day}", some.assign(truth=some["truth"].where(np.arange(200) < labelled)))
    daily.set(model={"output": "loss", "label_column": "truth"})
    assert "waiting for a label" in cli("run", daily.job)[1]
    assert (daily.read(table="runs")["rows_waiting"].to_pylist(), daily.ids()) == ([0, 50, 200], list(range(350)))
    assert states(daily.run()) == ["unchanged"] * 3
    daily.deliver("2024-03-02", rows[200:400])
    assert (explained_days(daily.run()), daily.ids()) == ([2], list(range(400)))
    assert [cli(name, daily.job)[0] for name in ("verify", "report")] == [0, 0]


def test_a_label_that_is_no_class_is_a_bad_row(project):
    booster(ROWS, TARGET > 1, objective="binary:logistic").save_model(project.folder / "model.json")
    with pytest.raises((RunFailed, JobRefused), match="the label 2 is not among the classes"):
        run(project, {"output": "loss", "label_column": "truth"}, FEW.assign(truth=[0, 1, 2, 1, 0, 1]))
