"""`show`, `compare`, and the advice on the background."""

import json

import numpy as np
import pytest

import shapjobs
from tests.examples import HOUSES, booster, mixed_rows, one_exact_tree, price
from tests.models.test_python import with_function


@pytest.mark.parametrize(
    ("section", "key"),
    [({}, ["407"]), ({"keys": ["id", "visits"]}, None), ({"keys": None}, ["date=2024-03-03/part.parquet:7"])],
)
def test_show_gives_the_published_row_with_its_inputs(daily, cli, section, key):
    daily.set(input=section, output={"layout": "wide"}, reasons={"top": 1}).run()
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
    assert ("not shown" in text, "income =" in text, "±" in text) == (True, False, True)
    assert cli("show", project.job, -5)[::2] == (2, "error: no published row has the key '-5'.\n")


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
    with_function(daily, "3 * rows.income + rows.noise").run(date="2024-03-03")
    assert "the model or the fill changed" in cli("show", daily.job, 7, "--history")[1]
    assert cli("show", daily.job, -1, "--history")[0] == 2


@pytest.mark.parametrize("inputs", [["large", "garden", "bedrooms"], ["large", "garden"]])
def test_compare_points_to_bedrooms(project, cli, inputs):
    one_exact_tree(HOUSES[inputs], price(HOUSES)).save_model(project.folder / "model.json")
    HOUSES.to_parquet(project.folder / "background.parquet")
    HOUSES[:1].assign(id=0).to_parquet(project.folder / "rows" / "part.parquet")
    found = json.loads(cli("compare", project.set(input={"keep": ["bedrooms"]}).job, "--json")[1])
    assert [(side["fill"], side["base_value"]) for side in found["fills"]] == [
        *[("reference", 100), ("interventional", 136), ("conditional", 136)]
    ]
    assert [feature["mean"] for feature in found["fills"][1]["features"][:2]] == pytest.approx([37, 7])
    (proxy,) = found["proxies"]
    assert (proxy["feature"], proxy["flagged"], proxy["model_input"]) == ("bedrooms", True, "bedrooms" in inputs)
    assert proxy["mean_abs"] == pytest.approx(49 / 3)
    assert "conditional credit: a proxy" in cli("compare", project.job)[1]


def test_the_audit_tells_a_proxy_from_an_unrelated_column(project, cli):
    rows = mixed_rows(4000)[0].assign(id=np.arange(4000), coin=np.arange(4000) % 2)
    rows.assign(band=np.where(rows["visits"] > 2, "often", "seldom")).to_parquet(project.folder / "rows/part.parquet")
    project.set(input={"keep": ["coin", "band"]}, fill={"background": "rows"})
    proxies = json.loads(cli("compare", project.job, "--json", "--rows", 40)[1])["proxies"]
    assert {"band": True, "coin": False}.items() <= {proxy["feature"]: proxy["flagged"] for proxy in proxies}.items()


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
