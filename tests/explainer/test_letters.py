"""Reasons that can go into a letter."""

import numpy as np
import pandas as pd
import pytest

import shapjobs
from shapjobs import BadRow, JobRefused
from tests import oracle
from tests.jobs import states
from tests.solvers.joint.cases import BAD, NUMBERS, ROWS
from tests.solvers.joint.test_derived import lgbm, lightgbm

BACKGROUND = pd.DataFrame({"use": [1.0, 2, 3, 4, 5], "late": [0, 0, 0, 0, 5], "home": list("aabba")})
TEXTS = {"low": "Too little", "high": "Too much", "missing": "None"}


def risk(rows):
    return (rows["use"].fillna(9) - 3) ** 2 + 2 * (rows["late"] == 0) + (rows["home"] == "b") * 0.1


def reasons_of(rows, **keys):
    rows = pd.DataFrame(rows, columns=list(BACKGROUND))
    result = shapjobs.explain(risk, rows, "interventional", background=BACKGROUND, reasons={"adverse": "higher"} | keys)
    return [[reason.text for reason in reasons] for reasons in result.reasons]


def test_the_text_agrees_with_the_input():
    rows = [(0, 1, "a"), (8, 1, "a"), (None, 1, "a"), (3, 0, "a"), (8, 0, "b")]
    codes = {"R1": {"features": ["use", "late"], "text": TEXTS}}
    assert reasons_of(rows[:3], codes=codes) == [["Too little"], ["Too much"], ["None"]]
    codes = {
        "R1": {"features": ["late"], "text": TEXTS},
        "R2": {"features": ["home"], "text": TEXTS | {"otherwise": "Home"}},
    }
    assert reasons_of(rows[3:], codes=codes) == [["Too little"], ["use", "Too little", "Home"]]


def test_an_input_between_the_median_and_the_mean_gets_the_neutral_text():
    """An income of 4 is above the median, and counts against the row for being below the mean."""
    codes = {"R": {"features": ["income"], "text": TEXTS | {"otherwise": "Income"}}}
    result = shapjobs.explain(
        lambda rows: rows["income"],
        pd.DataFrame({"income": [2.0, 4.0]}),
        "interventional",
        background=pd.DataFrame({"income": [1.0, 2, 3, 4, 40]}),
        reasons={"adverse": "lower", "codes": codes},
    )
    assert [reason.text for (reason,) in result.reasons] == ["Too little", "Income"]


def test_no_text_is_made_up():
    with pytest.raises(JobRefused, match=r"'home' is a category or a group.*`otherwise`"):
        reasons_of([(0, 1, "a")], codes={"R": {"features": ["home"], "text": TEXTS}})
    with pytest.raises(JobRefused, match="both `low` and `high`"):
        reasons_of([(0, 1, "a")], codes={"R": {"features": ["use"], "text": {"low": "Low"}}})
    with pytest.raises(BadRow, match=r"row 1 .*no `missing`.* Its 'use' is None"):
        reasons_of([(0, 1, "a"), (None, 1, "a")], codes={"R": {"features": ["use"], "text": {"low": "L", "high": "H"}}})
    with pytest.raises(JobRefused, match="require_codes: 'late' would be"):
        reasons_of([(0, 1, "a")], require_codes=True, exclude=["home"], codes={"R": {"features": ["use"], "text": "U"}})


@pytest.mark.parametrize(
    ("keys", "wanted"),
    [
        ({}, [["use", "late", "home"], ["late"]]),
        ({"min_value": 0.1}, [["use", "late"], ["late"]]),
        ({"when": {"above": 2}}, [["use", "late", "home"], []]),
        ({"when": {"below": 2.5}}, [[], ["late"]]),
        ({"when": [["home", "==", "a"]]}, [[], ["late"]]),
        ({"when": {"above": 2, "filters": [["home", "==", "a"]]}}, [[], []]),
    ],
)
def test_which_rows_and_which_sizes(keys, wanted):
    assert reasons_of([(8, 0, "b"), (3, 0, "a")], **keys) == wanted


def test_rounding_is_never_a_reason():
    background = pd.DataFrame({"a": [0.1, 0.2, 0.3], "b": [0.0, 1, 2]})
    rows = pd.DataFrame({"a": np.nextafter(0.2, 1) + np.array([0, 1e-15]), "b": 5.0})
    keys = {"background": background, "reasons": {"adverse": "higher"}}
    result = shapjobs.explain(lambda some: 1e3 * some["a"] + some["b"], rows, "interventional", **keys)
    assert [[reason.code for reason in reasons] for reasons in result.reasons] == [["b"], ["b"]]


def test_a_run_counts_how_selected_rows_fared_and_its_summary_sees_all(project, cli):
    reasons = {"adverse": "higher", "top": 3, "when": {"above": 0}, "exclude": ["city"], "min_value": 0.05}
    assert "hidden by `exclude`" in " ".join(cli("plan", project.set(reasons=reasons).job)[1].split())
    counts = project.run().reasons
    values = project.values()[project.read().sort_by("id")["prediction"].to_numpy() > 0]
    given = np.minimum((np.delete(values, 3, axis=1) >= 0.05).sum(axis=1), 3)
    hidden = (values[:, 3] >= 0.05) & ((values > values[:, 3:4]).sum(axis=1) < 3)
    wanted = len(values), ((given > 0) & (given < 3)).sum(), (given == 0).sum(), hidden.sum()
    assert (counts.selected, counts.fewer, counts.none, counts.hidden) == wanted and all(wanted)
    assert len(project.read(table="reasons")) == given.sum()
    assert project.read(table="summary")["rows"][0].as_py() == 600


def test_a_change_explains_rows_again_only_where_reasons_need_their_input(project):
    project.set(reasons={"adverse": "higher", "when": {"above": 1}}).run()
    result = project.set(reasons={"top": 1}).run()
    above = project.read().to_pandas().query("prediction > 1")
    assert (states(result), result.reasons.selected) == (["refreshed"], len(above))
    assert set(project.read(table="reasons")["id"].to_pylist()) == set(above["id"])
    project.set(reasons={"codes": {"R": {"features": ["debt"], "text": TEXTS}}})
    assert states(project.run()) == ["published"]
    assert set(TEXTS.values()) & set(project.read(table="reasons")["text"].to_pylist())


@pytest.mark.parametrize("opaque", [False, True])
def test_settling_spends_samples_only_on_reasons_in_doubt(opaque):
    rows, background = ROWS[NUMBERS][:80], ROWS[NUMBERS][-30:]
    model = lgbm(lightgbm.LGBMClassifier).fit(ROWS[NUMBERS], BAD)

    def chance(some):
        return model.predict_proba(some)[:, 1]

    def explained(**method):
        keys = {"method": {"kind": "sampled", "samples": 8} | method, "output": "probability", "background": background}
        reasons = {"adverse": "higher", "top": 3, "when": {"above": 0.4}}
        return shapjobs.explain(chance if opaque else model, rows, "interventional", reasons=reasons, **keys)

    def wrong(result):
        found = ([reason.code for reason in reasons] for reasons in result.reasons)
        return sum(codes != right for codes, right in zip(found, wanted, strict=True))

    selected, truth = chance(rows) > 0.4, oracle.against_background(chance, rows, background)
    wanted = [
        [NUMBERS[i] for i in np.argsort(-own)[:3] if own[i] > 0 and yes]
        for own, yes in zip(truth, selected, strict=True)
    ]
    plain, settled = explained(), explained(settle_reasons=True, max_samples=4000)
    assert wrong(plain) > 3 and wrong(settled) <= 1
    assert (settled.sample_counts[~selected] <= 8).all()
    assert settled.sample_counts.max() <= 4000 and np.median(settled.sample_counts[selected]) < 1000
