"""Reasons that can go into a letter."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import shapjobs
from shapjobs import JobRefused
from tests import oracle
from tests.jobs import states
from tests.solvers.joint.cases import BAD, NUMBERS, ROWS
from tests.solvers.joint.test_derived import lgbm, lightgbm

BACKGROUND = pd.DataFrame({"use": [1.0, 2, 3, 4, 5], "late": [0, 0, 0, 0, 5], "home": list("aabba")})
TEXTS = {"low": "Too little", "high": "Too much", "missing": "None", "otherwise": "Neutral"}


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


def texts_for(score, inputs, background, texts=TEXTS, adverse="higher", **keys):
    """Of a model with the one feature `x`. A row that gets no reason has None."""
    reasons = {"adverse": adverse, "codes": {"R": {"features": ["x"], "text": texts}}}
    rows, background = pd.DataFrame({"x": inputs}), pd.DataFrame({"x": background})
    result = shapjobs.explain(
        lambda some: score(some["x"]), rows, "interventional", background=background, reasons=reasons, **keys
    )
    return [own[0].text if own else None for own in result.reasons]


SPREAD = np.arange(101.0)
SHAPES = {
    "only helps, with a long tail": (lambda x: -x, [2.0, 4], [1.0, 2, 3, 4, 40], ["Too little"] * 2),
    "jumps below the median": (lambda x: 1.0 * (x > 30), [35.0, 90], SPREAD, ["Too much"] * 2),
    "a U": (lambda x: (x - 40) ** 2, [0.0, 99, 40], SPREAD, ["Too little", "Too much", None]),
    "a hump": (lambda x: -abs(x - 50), [50.0, 35], SPREAD, ["Neutral", "Neutral"]),
    "a hump near one end": (lambda x: -abs(x - 85), [85.0], SPREAD, ["Too much"]),
    "beyond the background": (lambda x: x, [500.0], SPREAD, ["Too much"]),
    "most rows have 0": (lambda x: 1.0 * (x == 0), [0.0], [0.0] * 9 + [3], ["Too little"]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_model_says_which_side_is_to_blame(shape):
    score, inputs, background, wanted = SHAPES[shape]
    assert texts_for(score, inputs, background) == wanted
    assert texts_for(lambda x: -score(x), inputs, background, adverse="lower") == wanted


def months_since_default(x):
    return np.select([x == -9, x == -8, x.isna()], [550, 700, 540], 600 + x)


def test_special_values_have_their_own_texts_and_are_never_tried():
    """The code -8 scores best of all, which must not make a recent default too high."""
    background = [-9.0, -8, -8, -8, *range(30)]
    texts = TEXTS | {"equals": {-9: "No record", -8: "Exempt"}}
    found = texts_for(months_since_default, [-9.0, np.nan, 1], background, texts, "lower")
    assert found == ["No record", "None", "Too little"]
    assert texts_for(months_since_default, [-9.0], background, TEXTS, "lower", missing=-9) == ["None"]
    assert texts_for(months_since_default, [-9.0], background, texts, "lower", missing=-9) == ["No record"]
    assert texts_for(months_since_default, [np.nan], background, {"low": "L", "otherwise": "O"}, "lower") == ["O"]


@pytest.mark.parametrize(("levels", "key"), [(list("abc"), "b"), ([False, True, False], True)])
def test_a_category_has_its_own_text(levels, key):
    texts = TEXTS | {"equals": {key: "That one"}}
    assert texts_for(lambda x: 1.0 * (x == levels[1]), levels[1:2], levels, texts) == ["That one"]


def test_a_value_that_the_model_cannot_take_beside_the_row_is_passed_over():
    def score(rows):
        if ((rows["x"] == 1) & (rows["y"] == 9)).any():
            raise ValueError("no such applicant")
        return rows["x"] + 0 * rows["y"]

    reasons = {"adverse": "higher", "codes": {"R": {"features": ["x"], "text": TEXTS}}}
    explainer = shapjobs.Explainer(
        score, "interventional", background=pd.DataFrame({"x": [1.0, 2, 3], "y": 0.0}), reasons=reasons
    )._loaded.explainer
    variants = explainer.fill.rows.with_values(np.array([[1.0, 9], [2, 9]]))
    assert_array_equal(
        explainer._score_variants(np.zeros(1, int), np.zeros(0), variants, np.zeros(2, int)), [np.nan, 2]
    )


def test_the_side_of_a_loss_follows_the_label():
    rows = pd.DataFrame({"x": [9.0, 1.0], "y": [2.0, 8.0]})
    reasons = {"adverse": "higher", "codes": {"R": {"features": ["x"], "text": TEXTS}}}
    keys = {"output": "loss", "loss": "squared", "label_column": "y", "features": ["x"], "reasons": reasons}
    background = pd.DataFrame({"x": np.arange(11.0)})
    result = shapjobs.explain(lambda some: some["x"], rows, "interventional", background=background, **keys)
    assert [own[0].text for own in result.reasons] == ["Too much", "Too little"]


def test_a_booster_gets_the_sides_that_the_rule_gives_row_by_row():
    rows, background = ROWS[NUMBERS][:60], ROWS[NUMBERS][-50:]
    model = lgbm(lightgbm.LGBMClassifier).fit(ROWS[NUMBERS], BAD)
    sides = {side: side for side in ("low", "high", "missing", "otherwise")}
    reasons = {"adverse": "higher", "codes": {f"R {name}": {"features": [name], "text": sides} for name in NUMBERS}}
    result = shapjobs.explain(model, rows, "interventional", background=background, reasons=reasons)

    def by_the_rule(row, name):
        if row[name].isna().all():
            return "missing"
        tried = np.quantile(background[name].dropna(), np.linspace(0, 1, 17), method="nearest")
        variants = pd.concat([row.assign(**{name: value}) for value in tried])
        gains = model.predict(row, raw_score=True) - model.predict(variants, raw_score=True)
        lower, higher = gains[tried < row[name].item()], gains[tried > row[name].item()]
        for side, own, other in (("high", lower, higher), ("low", higher, lower)):
            if len(own) and own.mean() > 0 and own.max() > 2 * other.max(initial=0):
                return side
        return "otherwise"

    found = [(i, reason.code[2:], reason.text) for i, own in enumerate(result.reasons) for reason in own]
    assert [text for *_, text in found] == [by_the_rule(rows[i : i + 1], name) for i, name, _ in found]
    assert {"low", "high"} <= {text for *_, text in found}


def test_only_reasons_with_sides_cost_predictions():
    def asked_rows(**keys):
        sizes = []

        def counted(rows):
            sizes.append(len(rows))
            return risk(rows)

        explainer = shapjobs.Explainer(
            counted, "interventional", background=BACKGROUND, reasons={"adverse": "higher", "top": 1} | keys
        )
        sizes.clear()
        explainer.explain({"use": 8.0, "late": 0, "home": "a"})
        return sum(sizes)

    unused, used = ({"R": {"features": [name], "text": TEXTS}} for name in ("late", "use"))
    assert asked_rows(codes=unused) == asked_rows() == asked_rows(codes=used) - BACKGROUND["use"].nunique()


def test_no_text_is_made_up():
    with pytest.raises(JobRefused, match=r"reasons.codes.R.text.*`otherwise`"):
        reasons_of([(0, 1, "a")], codes={"R": {"features": ["use"], "text": {"low": "Low", "high": "High"}}})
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
    assert "had a reason that `exclude` left out" in " ".join(cli("plan", project.set(reasons=reasons).job)[1].split())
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
