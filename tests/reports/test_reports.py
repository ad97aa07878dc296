"""`show`, and the advice on the background."""

import json
import re

import numpy as np
import pytest

import shapjobs
from tests.examples import booster, mixed_rows
from tests.models.functions import FEATURES, with_function


@pytest.mark.parametrize(
    ("section", "key"),
    [({}, ["407"]), ({"keys": ["id", "visits"]}, None), ({"keys": None}, ["date=2024-03-03/part.parquet:7"])],
)
def test_show_gives_the_published_row_with_its_inputs(daily, cli, section, key):
    daily.set(input=section, output={"layout": "wide"}, reasons={"adverse": "higher", "top": 1}).run()
    row, key = daily.rows.loc[407], key or ["407", daily.rows["visits"][407]]
    (shown,) = json.loads(cli("show", daily.job, *key, "--json")[1])["rows"]
    published = daily.read().to_pylist()[407]
    assert [share["value"] for share in shown["attributions"]] == [published[f"shap_{name}"] for name in row.index[:5]]
    assert shown["attributions"][0]["input"] == row["income"]
    text = cli("show", daily.job, *key)[1]
    for part in ("2024-03-03", "interventional", "base value", f"visits = {row['visits']}", "prediction", "reason 1"):
        assert part in text


def test_show_never_pairs_old_values_with_new_inputs(project, cli):
    project.set(method={"kind": "sampled", "samples": 8}).run()
    project.rows.assign(income=0.0).to_parquet(project.folder / "rows" / "part.parquet")
    text = cli("show", project.job, 5)[1]
    assert "not shown" in text
    assert "income =" not in text
    assert "±" in text
    assert cli("show", project.job, -5)[::2] == (2, "error: no published row has the key '-5'.\n")


@pytest.mark.slow
def test_history_says_what_moved_a_score(daily, cli):
    row = daily.rows[7:8]
    for day, rows in enumerate([row, row, row.assign(income=2.5)]):
        daily.deliver(f"2024-03-0{day + 1}", rows)
    with_function(daily, "2 * rows.income + rows.noise").run()
    first, same, moved = json.loads(cli("show", daily.job, 7, "--history", "--json")[1])["history"]
    assert (first["change"], same["change"], same["moves"]) == (None, 0, [])
    change = pytest.approx(2 * (2.5 - row["income"][7]))
    assert (moved["change"], moved["moves"][0]["change"], moved["moves"][0]["feature"]) == (change, change, "income")
    assert f"({row['income'][7]:.6g} to 2.5)" in cli("show", daily.job, 7, "--history")[1]
    with_function(daily, "3 * rows.income + rows.noise").run(date="2024-03-03", force=True)
    assert "the model or the fill changed" in cli("show", daily.job, 7, "--history")[1]
    assert cli("show", daily.job, -1, "--history")[0] == 2


def one_row_a_day(daily, *changes):
    """The key 7, under a model whose values are its terms."""
    for day, change in enumerate(changes):
        daily.deliver(f"2024-03-0{day + 1}", daily.rows[7:8].assign(income=0.0, visits=0, noise=0.0).assign(**change))
    daily.settings["fill"] = {"kind": "reference", "reference": dict.fromkeys(FEATURES, 0) | {"city": "Oslo"}}
    return with_function(daily, "rows.income + rows.visits + rows.noise")


def history(project, cli, *flags):
    return json.loads(cli("show", project.job, 7, "--history", "--json", *flags)[1])["history"]


def test_history_puts_the_largest_move_first_and_stops_at_a_date(daily, cli):
    one_row_a_day(daily, {}, {"income": 1.0, "visits": -3, "noise": 2.0}, {}).run()
    first, second = history(daily, cli, "--date", "2024-03-02")
    assert [(move["feature"], move["change"]) for move in second["moves"]] == [
        ("visits", -3),
        ("noise", 2),
        ("income", 1),
    ]
    assert (first["note"], second["note"]) == (None, None)
    assert cli("show", daily.job, 7, "--history", "--date", "2024-02-29")[2].endswith("'7' up to 2024-02-29.\n")


@pytest.mark.slow
def test_history_gives_no_change_across_scales_and_marks_a_repeated_key(daily, cli):
    one_row_a_day(daily, {}, {"income": 1.0}).deliver("2024-03-03", daily.rows.loc[[7, 7]])
    daily.run()
    assert [day["note"] for day in history(daily, cli)] == [None, None, *["the key is repeated on this day"] * 2]
    daily.set(model={"points": {"offset": 600, "factor": 20}}).run(date="2024-03-02", force=True)
    second = history(daily, cli)[1]
    assert (second["note"], second["change"], second["moves"]) == (
        "the scale changed; this row has replaced an earlier one",
        None,
        [],
    )


@pytest.mark.parametrize(
    ("top", "lines"),
    [(1, ["visits = -3", "4 others"]), (4, ["visits = -3", "noise = 2", "income = 1", "debt", "city"])],
)
def test_the_waterfall_has_the_largest_first_and_sums_the_rest(daily, cli, top, lines):
    one_row_a_day(daily, {"income": 1.0, "visits": -3, "noise": 2.0}).run()
    text = cli("show", daily.job, 7, "--top", top)[1]
    steps = re.findall(r"(?m)^  (\S.*?)  +([+-]\d+) ", text)
    assert text.startswith("id 7, 2024-03-01\n")
    assert [label[: len(line)] for (label, _), line in zip(steps, lines, strict=True)] == lines
    assert sum(int(value) for _, value in steps) == 0


def test_show_finds_text_that_looks_like_a_number_and_names_a_row_that_was_set_aside(project, cli):
    rows = project.rows.astype({"city": object}).assign(id=lambda rows: rows["id"].astype(str))
    rows.assign(city=rows["city"].mask(rows["id"] == "3", "Atlantis")).to_parquet(project.folder / "rows/part.parquet")
    project.set(input={"bad_rows": {"max_fraction": 0.1}}).run()
    assert cli("show", project.job, 100)[1].startswith("id 100\n")
    assert re.search("rejected.*Atlantis", cli("show", project.job, 3)[2])
    assert "no published row" in cli("show", project.job, 600)[2]


@pytest.mark.slow
def test_plan_foretells_how_another_background_moves_the_values(project, cli):
    rows, target = mixed_rows(4000, seed=1)
    (model := booster(rows, target, 30)).save_model(project.folder / "model.json")
    rows[:100].to_parquet(project.folder / "background.parquet")
    told = json.loads(cli("plan", project.job, "--json")[1])["stability"]
    parts = (rows[start : start + 100] for start in range(0, 4000, 100))
    draws = np.array(
        [shapjobs.explain(model, project.rows, "interventional", background=part).values for part in parts]
    )
    assert told["value_change"] == pytest.approx(np.abs(np.diff(draws, axis=0)).mean() / np.abs(draws).mean(), rel=0.3)
    assert told["reasons_change"] > 0.05
    assert told["advised_size"] > 100


def test_each_row_of_a_repeated_key_has_its_own_reasons(project, cli):
    project.set(reasons={"top": 2, "adverse": "higher"}).run()
    own = [json.loads(cli("show", project.job, key, "--json")[1])["reasons"] for key in range(4)]
    project.rows[:4].assign(id=7).to_parquet(project.folder / "rows/part.parquet")
    project.run()
    shown = json.loads(cli("show", project.job, 7, "--json")[1])["reasons"]
    assert shown == [reason | {"row": row} for row, reasons in enumerate(own) for reason in reasons]
    blocks = cli("show", project.job, 7)[1].split("  fill ")[1:]
    assert [block.count("  reason ") for block in blocks] == list(map(len, own))
