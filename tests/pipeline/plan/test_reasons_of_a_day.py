"""Which reasons a day has, across retrains, lists of models and backfills."""

import json
import shutil

import pytest

import shapjobs
from shapjobs import JobRefused
from tests.jobs import states
from tests.pipeline.record import Ledger, date_of

POINTS = {"offset": 600, "factor": -20}
HIGH_RISK, FEW_POINTS = {"adverse": "higher", "when": {"above": 2}}, {"adverse": "lower", "when": {"below": 560}}


def model(ledger, name, formula, features):
    (ledger.folder / name).write_text(f"def predict(rows):\n    return rows.eval({formula!r})\n")
    return {"path": name, "format": "python", "features": features}


def deliver(ledger, day):
    ledger.deliver_columns(day, id=[1, 2], x=[1.0, 3.0], age=[0.5, 4.0], decision=["declined", "approved"])


def letters(ledger, day):
    return [tuple(line) for line in ledger.table("reasons", day)[["id", "text"]].itertuples(index=False)]


@pytest.fixture
def ledger(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.settings |= {"model": model(ledger, "v1.py", "x + age", ["x", "age"]), "reasons": dict(HIGH_RISK)}
    deliver(ledger, 1)
    ledger.run()
    return ledger


def test_the_jobs_cut_off_does_not_pass_to_another_scale_until_the_model_states_it(ledger):
    ledger.settings["model"]["points"] = POINTS
    assert "State `adverse`" in ledger.command("status")[1]
    assert ledger.command("plan")[0] == 2
    deliver(ledger, 2)
    with pytest.raises(JobRefused, match=r"were for a raw score, and would pass unchanged to .*points"):
        ledger.run()
    ledger.settings["model"]["reasons"] = FEW_POINTS
    ledger.run()
    assert letters(ledger, 1) == letters(ledger, 2) == [(2, "age"), (2, "x")]
    with pytest.raises(JobRefused, match="its score is a raw score, and the job's reasons are for points"):
        ledger.run(1, 1, only="reasons")


def test_listed_models_bring_their_own_fill_and_reasons(ledger):
    first, second = ledger.settings["model"], ledger.settings["model"] | {"from": date_of(2), "points": POINTS}
    ledger.settings |= {"model": [first, second], "reasons": FEW_POINTS | {"top": 1}}
    deliver(ledger, 2)
    with pytest.raises(JobRefused, match="would pass unchanged"):
        ledger.run()
    fill = {"kind": "reference", "reference": {"x": 0, "age": 2}}
    first |= {"reasons": HIGH_RISK, "fill": fill}
    ledger.run(1, 2)
    assert (letters(ledger, 1), letters(ledger, 2)) == ([(2, "x")], [(2, "age")])
    assert ledger.table("explanations")["base_value"].tolist() == [2, 2, 600, 600]


def test_exclude_may_name_a_feature_that_only_earlier_days_have(ledger):
    ledger.settings["model"] = model(ledger, "v2.py", "x", ["x"])
    ledger.settings["reasons"]["exclude"] = ["age"]
    deliver(ledger, 2)
    ledger.deliver_columns(1, id=[1, 2], x=[1.0, 3.5], age=[0.5, 4.0])
    ledger.run()
    assert letters(ledger, 1) == letters(ledger, 2) == [(2, "x")]
    assert shapjobs.Explainer.from_job(ledger.job).explain({"x": 3.0}).reasons[0][0].code == "x"
    ledger.settings["reasons"]["exclude"] = ["agee"]
    for attempt in (ledger.run, lambda: ledger.run(1, 1, only="reasons")):
        with pytest.raises(JobRefused, match="agee"):
            attempt()


def test_new_wording_needs_no_input_even_where_the_input_selects_the_rows(ledger):
    ledger.settings["reasons"] |= {"when": {"filters": [["decision", "=", "declined"]]}, "top": 1}
    ledger.run(1, 1, only="reasons")
    assert letters(ledger, 1) == [(1, "x")]
    shutil.rmtree(ledger.folder / "days")
    ledger.settings["reasons"]["codes"] = {"R": {"features": ["x"], "text": "Debt"}}
    assert states(ledger.run(1, 1, only="reasons")) == ["refreshed"]
    assert letters(ledger, 1) == [(1, "Debt")]
    ledger.settings["reasons"]["when"] = {"above": 0}
    ledger.run(1, 1, only="reasons")
    assert (letters(ledger, 1), ledger.table("scores")["selected_share"].tolist()) == ([(1, "Debt"), (2, "age")], [1])
    ledger.settings["reasons"]["codes"]["R"]["text"] = {"high": "Too much debt", "otherwise": "Debt"}
    with pytest.raises(JobRefused, match="need the day's input"):
        ledger.run(1, 1, only="reasons")


@pytest.mark.parametrize(
    ("when", "rows"),
    [(None, [0, 1]), ({"above": 5}, [1]), ({"filters": [["decision", "=", "declined"]]}, [None])],
)
def test_show_prints_the_published_reasons_of_a_repeated_key(ledger, when, rows):
    ledger.deliver_columns(1, id=[7, 7], x=[1.0, 9.0], age=[0.0, 0.0], decision=["declined", "approved"])
    text = {"high": "Too much debt", "equals": {1: "One loan"}, "otherwise": "Debt"}
    ledger.settings["reasons"] |= {"when": when, "codes": {"R": {"features": ["x"], "text": text}}}
    ledger.run(1, 1)
    shown = json.loads(ledger.command("show", 7, "--json")[1])["reasons"]
    assert [(each["row"], each["text"]) for each in shown] == list(
        zip(rows, ledger.table("reasons")["text"], strict=True)
    )
    assert shown[0]["text"] in ledger.command("show", 7)[1]
