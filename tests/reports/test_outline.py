"""What `plan` says a run would do, against that run."""

import json

import joblib
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from tests.examples import mixed_rows
from tests.models.functions import TANGLED, with_function


def planned(project, cli):
    return json.loads(cli("plan", project.job, "--json")[1])


@pytest.mark.parametrize(
    ("method", "strategy"),
    [
        ({"kind": "exact"}, "every coalition of the features that can matter"),
        ({"samples": 16}, "16 samples, against background rows drawn at random"),
        ({"samples": 160}, "160 samples, over every background row"),
        ({"target_std_error": 0.5, "max_samples": 64}, "until every standard error is at most 0.5, or for 64 samples"),
    ],
)
@pytest.mark.slow
def test_the_strategy_of_sampling(project, cli, method, strategy):
    project.rows[:20].to_parquet(project.folder / "rows/part.parquet")
    with_function(project, TANGLED).set(method={"kind": "sampled"} | method, fill={"background": "background.parquet"})
    assert planned(project, cli)["strategy"].startswith(strategy)


@pytest.mark.parametrize(
    "sections",
    [
        {},
        {"method": {"kind": "sampled", "samples": 4}},
        {"interactions": {"top": 4}, "reasons": {"adverse": "higher", "top": 2}},
    ],
    ids=["exact", "sampled", "more tables"],
)
@pytest.mark.slow
def test_the_size_of_the_output(project, cli, sections):
    rows = mixed_rows(12_000)[0].assign(id=range(12_000))
    rows.to_parquet(project.folder / "rows/part.parquet")
    rows[:4].to_parquet(project.folder / "background.parquet")
    plan = planned(
        with_function(project, "np.tanh(rows.income * rows.noise * rows.visits) + rows.debt.fillna(rows.noise)").set(
            **sections
        ),
        cli,
    )
    project.run()
    written = sum(path.stat().st_size for path in project.published())
    assert plan["output_bytes"] == pytest.approx(written, rel=0.3)
    assert plan["interaction_rows"] == (len(project.read(table="interactions")) if "interactions" in sections else 0)
    assert plan["core_hours"] * 3600 == pytest.approx(plan["seconds_per_row"] * 12_000)


def test_a_day_that_a_run_would_fail_fails_the_plan(daily, cli):
    daily.deliver("2024-03-01", daily.rows.drop(columns="debt"))
    status, _, said = cli("plan", daily.job)
    assert status == 2
    assert "has no column 'debt'" in said


@pytest.mark.parametrize(("filters", "warned"), [([], True), ([["id", "<", 40]], False)])
def test_a_background_that_grows_with_the_input_is_warned_of(daily, cli, filters, warned):
    daily.set(fill={"background": {"path": "days", "filters": filters}})
    assert any("background grows" in warning for warning in planned(daily, cli)["warnings"]) == warned


@pytest.mark.parametrize(
    "sections",
    [
        {"input": {"filters": [["declinedd", "==", True]]}},
        {"input": {"keep": ["id2"]}},
        {"cluster": {"worker_memory": "1MB"}},
    ],
)
def test_the_job_is_checked_though_nothing_is_due(daily, cli, sections):
    daily.run()
    assert cli("plan", daily.job)[0] == 0
    assert cli("plan", daily.set(**sections).job)[0] == 2


@pytest.mark.slow
def test_reasons_need_a_direction_and_the_plan_says_what_it_means(project, cli):
    rows = project.rows[["income", "noise"]]
    joblib.dump(LogisticRegression().fit(rows, np.where(rows["income"] > 0, "good", "bad")), project.folder / "card")
    status, _, said = cli("plan", project.set(model={"path": "card", "format": "sklearn"}, reasons={"top": 1}).job)
    assert status == 2
    assert "reasons.adverse: is missing" in said
    said = cli("plan", project.set(reasons={"adverse": "lower"}).job)[1]
    assert "the class 'good' is more likely" in said
    assert "score lower, and so the class 'good' less likely" in said
    project.set(model={"output": "log_odds", "points": {"offset": 500, "factor": -20}})
    assert "score lower, and so the class 'good' more likely" in cli("plan", project.job)[1]
