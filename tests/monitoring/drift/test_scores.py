"""The `scores` and `swaps` tables, and the score's own drift."""

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

from tests.examples import booster, margin_of
from tests.jobs import make_project

NAMES = [f"x{i}" for i in range(20)]


def test_the_table_agrees_with_the_rows_also_after_an_erasure(project, cli):
    project.set(monitor={"segments": ["visits", "city"]}, input={"keep": ["visits"]}, cluster={"shard_rows": 170})
    project.set(
        model={"points": {"offset": 600, "factor": 20}}, reasons={"adverse": "lower", "when": {"below": 610}}
    ).run()

    def check():
        rows = project.read().to_pandas().merge(project.rows[["id", "city"]].astype({"city": object}))
        for line in project.read(table="scores").to_pylist():
            column = line["segment_column"]
            own = rows["prediction"][
                rows[column].map(str, "ignore").fillna("") == (line["segment"] or "") if column else slice(None)
            ]
            assert (line["rows"], line["mean"]) == (len(own), pytest.approx(own.mean()))
            assert_allclose([line["std"], line["selected_share"]], [own.std(ddof=0), (own < 610).mean()])
            assert_allclose(line["percentiles"], np.percentile(own, range(1, 100), method="inverted_cdf"), rtol=1e-3)
            assert line["p50"] == line["percentiles"][49]
        assert len(project.read(table="scores")) == 1 + 6 + 7

    check()
    (project.folder / "keys.csv").write_text("id\n" + "\n".join(map(str, project.rows["id"][-30:])))
    assert cli("forget", project.job, "--keys", project.folder / "keys.csv")[0] == 0
    check()


class Days:
    """Twenty features that each count a little."""

    def __init__(self, folder, rows):
        self.project, self.rows, self.day = make_project(folder), rows, 0
        self.random = np.random.default_rng(0)
        self.draw(500).to_parquet(folder / "background.parquet")
        self.fit(np.full(20, 0.25))
        self.project.set(
            input={"path": "days", "date_column": "date"}, model={"path": "model.joblib", "format": "sklearn"}
        )
        self.project.settings["model"].pop("categories", None)

    def fit(self, weights, bias=0):
        rows = self.draw(50)[NAMES]
        joblib.dump(LinearRegression().fit(rows, rows @ weights + bias), self.project.folder / "model.joblib")

    def draw(self, count, shift=0):
        return pd.DataFrame(self.random.normal(shift, 1, (count, 20)), columns=NAMES).assign(id=np.arange(count))

    def add(self, count, shift=0, **columns):
        for _ in range(count):
            self.day += 1
            self.project.deliver(f"2024-03-{self.day:02}", self.draw(self.rows, shift).assign(**columns))
        return [day.alerts for day in self.project.run().days[-count:]]


@pytest.mark.slow
def test_many_small_shifts_alert_and_a_retrain_does_not(tmp_path, cli):
    days = Days(tmp_path, 300)
    assert days.add(9) == [{}] * 9
    days.fit(np.r_[0.6, np.full(19, 0.25)], bias=3)
    assert days.add(1) == [{}]
    first, second = days.add(2, np.r_[0.2, np.full(19, 0.12)])
    assert list(first) == list(second) == ["the score"]
    assert first["the score"].startswith("its mean rose from 2.99 to 3.7") and "through x0 (" in first["the score"]
    assert days.project.read(table="scores")["alert"].to_pylist() == [False] * 10 + [True] * 2
    assert cli("run", days.project.job, "--date", "2024-03-11", "--fail-on-drift")[0] == 3
    days.project.set(monitor={"alerts": {"ignore": ["the score"]}})
    assert days.add(1, 0.2) == [{}]


@pytest.mark.parametrize(
    ("fault", "name", "cause"),
    [({"x3": 0.0}, "x3", "the input went constant"), ({"shift": 0.22}, "the score", "over the last")],
)
@pytest.mark.slow
def test_a_lasting_break_on_small_days_is_caught(tmp_path, fault, name, cause):
    days = Days(tmp_path, 12)
    assert not any(days.add(16))
    alerts = days.add(6, **fault)
    assert all(each[name].startswith((cause, "its mean")) for each in alerts[3:])
    assert any(each.get(name, "").startswith(cause) for each in alerts)


@pytest.mark.slow
def test_which_decisions_swap_and_by_what(project, cli):
    rows = project.rows.drop(columns="id")
    challenger = booster(rows, margin_of(project.model)(rows) + rows["noise"], rounds=30)
    challenger.save_model(project.folder / "challenger.json")
    project.set(
        model={"path": "challenger.json", "minus": dict(project.settings["model"])}, cluster={"shard_rows": 250}
    )
    project.set(reasons={"adverse": "higher", "when": {"above": 1}})
    new, old = (margin_of(model)(rows) > 1 for model in (challenger, project.model))
    printed = " ".join(cli("run", project.job)[1].split())
    assert f"{(new & ~old).sum()} swap in and {(old & ~new).sum()} out" in printed and "swapped in by noise" in printed
    swaps = project.read(table="swaps").to_pandas().set_index(["direction", "feature"])
    assert_allclose(swaps.loc["out", "mean"], project.values()[old & ~new].mean(axis=0), atol=1e-6)
    assert (swaps.loc["in", "noise"]["rank"], swaps.loc["in", "leading_rows"].sum()) == (1, (new & ~old).sum())
    assert set(project.read(table="reasons")["id"].to_pylist()) <= set(np.flatnonzero(new))


def test_a_score_that_many_rows_share_does_not_drift_by_rounding(tmp_path):
    days = Days(tmp_path, 0)
    for day, copies in enumerate((97, 101, 103, 107), 1):
        rows = pd.DataFrame(np.repeat([0.1, 0.7, 1.3], copies)[:, None] * np.ones(20), columns=NAMES)
        days.project.deliver(f"2024-03-0{day}", rows.assign(id=rows.index))
    assert not days.project.run().drifted
    assert max(days.project.read(table="scores")["psi"].drop_null().to_pylist()) < 0.01
