"""`format: python`, through whole jobs."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shapjobs
from shapjobs import JobRefused, RunFailed
from tests.models.functions import TANGLED, with_function


@pytest.mark.cluster
def test_sampled_results_do_not_depend_on_shards_or_workers(project, cli):
    with_function(project, TANGLED).set(method={"kind": "sampled", "target_std_error": 0.08, "max_samples": 100})
    plan = json.loads(cli("plan", project.job, "--json")[1])
    assert min(plan["expected_std_error"], plan["core_hours"]) > 0
    result, table = project.run(), project.read().to_pandas()
    assert_array_equal(table["stopped_short"], table["std_error"] > 0.08)
    assert 0 < result.rows_stopped_short == table["stopped_short"].sum() < 600
    assert project.read(table="runs")["rows_stopped_short"].to_pylist() == [result.rows_stopped_short]
    expected = project.values()
    project.rows[::-1].astype({"city": object}).to_parquet(project.folder / "rows/part.parquet")
    project.set(output={"path": "cut"}, cluster={"workers": 2, "shard_rows": 71}).run()
    assert_array_equal(project.values(), expected)


def test_columns_reach_the_function_with_their_types():
    rows = pd.DataFrame(
        {
            "text": ["a", None, "c"],
            "grade": pd.Categorical(["lo", "hi", None], ["lo", "mid", "hi"], ordered=True),
            "count": np.array([1, 2, 3], np.int32),
            "flag": [True, False, True],
            "when": pd.to_datetime(["2020-01-01", "2021-01-01", None], utc=True),
            "big": [2**60, 2**60 + 1, 2**60 + 2],
        }
    )

    def model(frame):
        assert frame.dtypes.to_dict() == rows.dtypes.to_dict()
        return (
            frame["text"].isna()
            + 2 * (frame["grade"] > "lo")
            + 4 * (frame["when"].dt.year - 2020).fillna(0)
            + frame["big"] % 2 * 8
        )

    result = shapjobs.explain(model, rows[1:], "interventional", background=rows[:1])
    assert_allclose(result.values, [[1, 2, 0, 0, 4, 8], [0] * 6])


@pytest.mark.cluster
def test_workers_find_the_files_that_are_listed(project):
    (project.folder / "weight.txt").write_text("3")
    reading = "WEIGHT = float(pathlib.Path(__file__).with_name('weight.txt').read_text())"
    with_function(project, "WEIGHT * rows.income", reading, files=["weight.txt"]).set(cluster={"workers": 1}).run()
    assert_allclose(project.read()["prediction"], 3 * project.rows["income"])


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("1 / 0", "raised ZeroDivisionError"),
        ("rows.debt", "returned NaN"),
        ("np.zeros(3)", r"the shape \(3,\) for 16 rows"),
        ("rows.city", "not a number for each row"),
        ("rows.income + np.random.random(len(rows))", "answers differently"),
        ("rows.income - rows.income.mean()", "answers differently"),
        ("(", "SyntaxError"),
    ],
)
def test_a_broken_model_is_refused(project, answer, message):
    with pytest.raises(JobRefused, match=message):
        with_function(project, answer).run()
    assert not project.output.exists()


@pytest.mark.parametrize(
    ("answer", "reason"),
    [("np.where(rows.visits > 50, np.nan, rows.income)", "NaN"), ("np.arange(9)[rows.visits]", "IndexError")],
)
@pytest.mark.slow
def test_single_rows_that_break_the_model_are_set_aside(project, answer, reason):
    project.rows.loc[[300, 450], "visits"] = 99
    project.rows.to_parquet(project.folder / "rows/part.parquet")
    with pytest.raises(RunFailed, match=reason):
        with_function(project, answer).run()
    assert project.set(input={"bad_rows": {"max_fraction": 0.01}}).run().rows_explained == 598
    assert project.read(table="rejected")["id"].to_pylist() == [300, 450]


def test_code_runs_only_from_a_format_that_the_job_names(project):
    with_function(project, "rows.income", f"pathlib.Path({str(project.folder / 'ran')!r}).touch()", format=None)
    with pytest.raises(JobRefused, match="format: python"):
        project.run()
    assert not (project.folder / "ran").exists()


def both_classes(rows):
    chance = 1 / (1 + np.exp(-rows["income"].to_numpy()))
    return np.column_stack([1 - chance, chance])


def test_the_log_odds_of_a_function_that_gives_both_classes(project):
    rows = project.rows[["income", "noise"]]
    result = shapjobs.explain(both_classes, rows[:5], "interventional", background=rows[5:20], output="log_odds")
    assert_allclose(result.predictions, rows["income"][:5])
    with pytest.raises(JobRefused, match="has 2 outputs"):
        shapjobs.explain(lambda x: both_classes(x) / 2, rows[:5], "interventional", background=rows, output="log_odds")


@pytest.mark.parametrize("pack", [pd.DataFrame, dict, lambda columns: pd.DataFrame(columns).to_dict("records")])
def test_a_score_beside_text(project, pack):
    def scored(rows):
        return pack({"band": np.where(rows["income"] > 0, "refer", "accept"), "score": 2 * rows["income"].to_numpy()})

    rows = project.rows[["income", "noise"]]
    result = shapjobs.explain(scored, rows[:5], "interventional", background=rows[5:20])
    assert_allclose(result.predictions, 2 * rows["income"][:5])


def test_features_times_outputs_are_limited(project, monkeypatch):
    monkeypatch.setattr("shapjobs.models.model.MAX_VALUES", 9)
    with pytest.raises(JobRefused, match="5 features and 2 outputs"):
        with_function(project, "np.column_stack([rows.income] * 2)").run()
