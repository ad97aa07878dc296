"""`output.top_classes` and `reasons.predicted_class`."""

import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import shapjobs
from shapjobs import JobRefused
from tests import oracle
from tests.jobs import Project, states, values_of

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(RANDOM.normal(size=(400, 4)), columns=list("abcd"))
LABELS = (ROWS.to_numpy() @ RANDOM.normal(size=(4, 5))).argmax(axis=1)
OPTIONS = {"verbose": -1, "num_threads": 1, "min_data": 5, "num_leaves": 7}
MODEL = lightgbm.train(OPTIONS | {"objective": "multiclass", "num_class": 5}, lightgbm.Dataset(ROWS, LABELS), 6)
OWN = {"adverse": "higher", "predicted_class": True, "top": 2}


@pytest.fixture
def tickets(tmp_path):
    MODEL.save_model(tmp_path / "model.txt")
    ROWS[-15:].to_parquet(tmp_path / "background.parquet")
    settings = {
        "input": {"path": "days", "keys": ["id"], "date_column": "date", "retention_days": "forever"},
        "model": {"path": "model.txt"},
        "fill": {"kind": "interventional", "background": {"path": "background.parquet"}},
        "output": {"path": "out"},
    }
    project = Project(tmp_path, ROWS[:60].assign(id=range(60)), MODEL, settings)
    project.deliver("2024-03-01", project.rows)
    return project


def truth():
    """The values by brute force as (rows, classes, features), and each row's classes with the likeliest first."""
    by_class = [
        oracle.against_background(lambda rows, k=k: MODEL.predict(rows, raw_score=True)[:, k], ROWS[:60], ROWS[-15:])
        for k in range(5)
    ]
    return np.stack([np.reshape(own, (60, 4)) for own in by_class], axis=1), np.argsort(-MODEL.predict(ROWS[:60]))


@pytest.mark.parametrize("points", [None, {"offset": 500, "factor": -20}])
@pytest.mark.parametrize("count", [1, 2, 9])
def test_row_tables_hold_the_likeliest_classes_and_summaries_all(tickets, count, points):
    tickets.set(output={"top_classes": count}, model={"points": points}, interactions={"top": 1}).run()
    values, ranked = truth()
    values, ranked = values * (points["factor"] if points else 1), ranked[:, :count]
    table = tickets.read()
    for lines in (table, tickets.read(table="interactions")):
        assert lines["output"].to_pylist() == list(map(str, ranked.ravel()))
    assert_allclose(values_of(table), values[np.arange(60)[:, None], ranked].reshape(-1, 4), atol=1e-4)
    assert_allclose(tickets.read(table="summary")["mean"], values.mean(axis=0).ravel(), atol=1e-4)
    online = shapjobs.Explainer.from_job(tickets.job)(tickets.rows).to_arrow()
    assert online.select(["id", "output", "attributions"]) == table.select(["id", "output", "attributions"])
    loaded = shapjobs.load(tickets.job, output="3")
    assert_allclose(loaded.values, values[(ranked == 3).any(axis=1), 3], atol=1e-4)
    assert len(shapjobs.load(tickets.job).to_pandas()) == len(table)


@pytest.mark.parametrize("output", [{}, {"top_classes": 1}])
def test_each_row_gets_the_reasons_for_its_own_class(tickets, output, cli):
    tickets.set(output=output, reasons=OWN | {"top": 1}).run()
    values, ranked = truth()
    own = values[np.arange(60), ranked[:, 0]]
    has_any = own.max(axis=1) > 1e-6
    reasons = tickets.read(table="reasons")
    assert reasons["output"].to_pylist() == list(map(str, ranked[has_any, 0]))
    assert reasons["code"].to_pylist() == list(ROWS.columns[own.argmax(axis=1)[has_any]])
    assert states(tickets.set(reasons=OWN).run(date="2024-03-01", to="2024-03-01", only="reasons")) == ["refreshed"]
    online = shapjobs.explain(MODEL, ROWS[:60], "interventional", background=ROWS[-15:], reasons=OWN)
    assert tickets.read(table="reasons")["code"].to_pylist() == online.to_arrow("reasons")["code"].to_pylist()
    shown = json.loads(cli("show", tickets.job, 7, "--json")[1])
    assert [row["output"] for row in shown["rows"]] == [str(ranked[7, 0])]
    assert [(reason["row"], reason["code"]) for reason in shown["reasons"]] == [
        (0, own.code) for own in online.reasons[7]
    ]


def test_a_cut_off_is_for_each_rows_own_class(tickets):
    tickets.set(model={"output": "probability"}, reasons=OWN | {"when": {"above": 0.5}}).run()
    confident = np.flatnonzero(MODEL.predict(ROWS[:60]).max(axis=1) > 0.5)
    assert 0 < len(confident) < 60
    assert sorted(set(tickets.read(table="reasons")["id"].to_pylist())) == confident.tolist()


def test_no_sample_is_drawn_for_a_class_that_is_not_wanted(tickets):
    tickets.set(method={"kind": "sampled", "target_std_error": 0.004}, model={"output": "probability"})
    tickets.settings["fill"]["background"]["path"] = "large.parquet"
    ROWS.to_parquet(tickets.folder / "large.parquet")
    every = shapjobs.Explainer.from_job(tickets.job)(tickets.rows)
    top = shapjobs.Explainer.from_job(tickets.set(output={"top_classes": 1}).job)(tickets.rows)
    assert (top.sample_counts <= every.sample_counts).all()
    assert top.sample_counts.sum() < every.sample_counts.sum()
    assert not top.stopped_short.any()
    assert max(top.to_arrow()["std_error"].to_pylist()) <= 0.004 < top.std_errors.max()


def test_show_and_diff_name_their_class(tickets, cli):
    tickets.deliver("2024-03-02", ROWS[60:120].assign(id=range(60)))
    tickets.set(output={"top_classes": 2}, reasons={"adverse": "higher", "output": "1"}).run()
    first, second, third = np.argsort(-MODEL.predict(ROWS[60:61]))[0, :3]
    said = cli("show", tickets.job, 0, "--output", second)[1]
    assert f"output {second}" in said
    assert f"output {first}" not in said
    assert f"no output '{third}'" in cli("show", tickets.job, 0, "--output", third)[2]
    periods = "--a", "2024-03-01", "--b", "2024-03-02"
    assert "for the output '1'" in cli("diff", tickets.job, *periods)[1]
    assert "no output 'x'" in cli("diff", tickets.job, *periods, "--output", "x")[2]
    assert [cli(name, tickets.job)[0] for name in ("report", "verify", "status")] == [0] * 3


def test_an_erasure_leaves_no_sum_that_it_cannot_count_again(tickets, cli, monkeypatch):
    monkeypatch.setenv("SHAPJOBS_ERASURE_SECRET", "a secret that is long enough to be accepted")
    tickets.set(output={"top_classes": 2}).run()
    pd.DataFrame({"id": [5]}).to_csv(tickets.folder / "keys.csv", index=False)
    assert cli("forget", tickets.job, "--keys", tickets.folder / "keys.csv")[0] == 0
    assert len(tickets.read()) == 118
    assert tickets.run().days[0].rows == 59
    assert [set(tickets.read(table=name)["mean"].to_pylist()) for name in ("summary", "scores")] == [{None}] * 2


@pytest.mark.parametrize("keys", [{"output": {"top_classes": 1}}, {"reasons": OWN}])
def test_both_need_more_than_two_classes(project, keys):
    with pytest.raises(JobRefused, match="more than two classes"):
        project.set(**keys).run()


def test_a_fixed_output_and_the_predicted_class_exclude_each_other(tickets):
    with pytest.raises(JobRefused, match="either `output` or `predicted_class`"):
        tickets.set(reasons=OWN | {"output": "1"}).run()
