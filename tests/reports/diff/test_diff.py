"""`diff`, against queries of the rows."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import shapjobs
from shapjobs import JobRefused
from tests.examples import booster, margin_of
from tests.jobs import make_daily_project, values_of

FEATURES = ["income", "debt", "visits", "city", "noise"]


def make(folder):
    project = make_daily_project(folder)
    project.rows = project.rows.assign(channel=["web", "branch", "phone"] * 200)
    project.rows.loc[400:, "income"] += 1
    for day in range(3):
        project.deliver(f"2024-03-0{day + 1}", project.rows[200 * day : 200 * day + 200])
    project.set(monitor={"segments": ["channel", "visits"]}).run()
    return project


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    return make(tmp_path_factory.mktemp("days"))


@pytest.mark.parametrize(
    ("arguments", "a", "b"),
    [
        ({"a": "2024-03-01..2024-03-02", "b": "2024-03-03"}, "id < 400", "id >= 400"),
        (
            {"a": "2024-03", "segment": "channel=web", "against": "channel=branch"},
            "channel == 'web'",
            "channel == 'branch'",
        ),
        ({"segment": "visits=0"}, "visits == 0", "visits != 0"),
        (
            {"a": "2024-03-03", "b": "2024-03-01", "segment": "visits=2"},
            "id >= 400 and visits == 2",
            "id < 200 and visits == 2",
        ),
    ],
)
def test_it_agrees_with_the_rows(days, arguments, a, b):
    table = days.read().sort_by("id")
    numbers = pd.DataFrame(values_of(table).astype(float), columns=FEATURES).assign(score=table["prediction"])
    first, second = (numbers[days.rows.eval(query)] for query in (a, b))
    found = shapjobs.diff(days.job, **arguments)
    errors = np.sqrt(first.var() / len(first) + second.var() / len(second))
    assert (found.a.rows, found.b.rows, found.model_change) == (len(first), len(second), 0)
    assert_allclose(
        [found.a.mean, found.b.mean, found.std_error], [first["score"].mean(), second["score"].mean(), errors["score"]]
    )
    assert sum(each.value for each in found.features) == pytest.approx(found.difference, abs=1e-12)
    for each in found.features:
        assert_allclose(
            [each.value, each.std_error],
            [(second.mean() - first.mean())[each.feature], errors[each.feature]],
            atol=1e-6,
        )
        for (best, worst), own in ((each.rank_a, first), (each.rank_b, second)):
            assert best <= own[FEATURES].abs().mean().rank(ascending=False)[each.feature] <= worst


def test_the_command(days, cli):
    status, printed, _ = cli("diff", days.job, "--a", "2024-03-01", "--b", "2024-03-03")
    assert status == 0
    assert "not a cause" in printed
    assert (days.output / "diff.html").exists()
    found = json.loads(cli("diff", days.job, "--a", "2024-03-01", "--b", "2024-03-03", "--json")[1])
    assert found["difference"] == pytest.approx(found["b"]["mean"] - found["a"]["mean"])
    assert f"{found['features'][0]['value']:+.4g}" in printed
    assert found["features"][0].keys() == {"feature", "value", "std_error", "rank_a", "rank_b"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"a": "2024-02", "b": "2024-03"}, "nothing is published for 2024-02. The days run from 2024-03-01"),
        ({"a": "March", "b": "2024-03"}, "'March' is not a period"),
        ({"a": "2024-03-03..2024-03-01", "b": "2024-04"}, "ends before it begins"),
        ({"a": "2024-03", "b": "2024-03-01"}, "may share rows"),
        ({"segment": "channel=web", "against": "visits=1"}, "may share rows"),
        ({"segment": "channel=post"}, "no row of the output has channel = post. Its values are 'branch'"),
        ({"segment": "chanel=web"}, "no segments by 'chanel'. Did you mean 'channel'"),
        ({"segment": "web"}, "Write COLUMN=VALUE"),
        ({"a": "2024-03"}, "say what to compare"),
    ],
)
def test_refusals(days, arguments, message):
    with pytest.raises(JobRefused, match=message):
        shapjobs.diff(days.job, **arguments)


@pytest.mark.slow
def test_expired_days_a_retrain_and_another_scale(tmp_path):
    project, periods = make(tmp_path), {"a": "2024-03-01", "b": "2024-03-03"}
    before = shapjobs.diff(project.job, **periods)
    project.set(output={"keep_days": 1}).run()
    assert shapjobs.diff(project.job, **periods) == before

    rows = project.rows[FEATURES]
    new = booster(rows, 3 + 2 * rows["income"] + rows["noise"])
    new.save_model(project.folder / "model.json")
    project.run(date="2024-03-03", force=True)
    found = shapjobs.diff(project.job, **periods, segment="channel=web")
    old_rows, new_rows = (rows[project.rows.eval(f"channel == 'web' and {days}")] for days in ("id < 200", "id >= 400"))
    assert found.model_change == pytest.approx(
        (margin_of(new)(old_rows) - margin_of(project.model)(old_rows)).mean(), abs=1e-5
    )
    values = [
        shapjobs.explain(new, each, "interventional", background=rows[:40]).values.mean(0)
        for each in (old_rows, new_rows)
    ]
    assert_allclose(
        [{e.feature: e.value for e in found.features}[name] for name in FEATURES], values[1] - values[0], atol=1e-5
    )
    assert sum(each.value for each in found.features) + found.model_change == pytest.approx(found.difference)

    shutil.rmtree(project.folder / "days/date=2024-03-01")
    with pytest.raises(JobRefused, match=r"2024-03-01 had another model.*their input is gone"):
        shapjobs.diff(project.job, **periods)
    project.set(model={"points": {"offset": 600, "factor": -20}}).run(date="2024-03-03", force=True)
    with pytest.raises(JobRefused, match="different scales: 2024-03-01 has raw, and 2024-03-03 has raw as 600 -20"):
        shapjobs.diff(project.job, **periods)
