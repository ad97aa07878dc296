"""`compare`: the same rows under three fills."""

import json

import numpy as np
import pytest
from scipy.stats import rankdata

from tests import oracle
from tests.examples import HOUSES, booster, margin_of, mixed_rows, one_exact_tree, price


@pytest.mark.parametrize("inputs", [["large", "garden", "bedrooms"], ["large", "garden"]])
@pytest.mark.slow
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
    assert "conditional attribution: a proxy" in cli("compare", project.job)[1]


@pytest.mark.slow
def test_the_audit_tells_a_proxy_from_an_unrelated_column(project, cli):
    rows = mixed_rows(4000)[0].assign(id=np.arange(4000), coin=np.arange(4000) % 2)
    rows.assign(band=np.where(rows["visits"] > 2, "often", "seldom")).to_parquet(project.folder / "rows/part.parquet")
    project.set(input={"keep": ["coin", "band"]}, fill={"background": "rows"})
    proxies = json.loads(cli("compare", project.job, "--json", "--rows", 40)[1])["proxies"]
    assert {"band": True, "coin": False}.items() <= {proxy["feature"]: proxy["flagged"] for proxy in proxies}.items()


@pytest.mark.slow
def test_ranks_and_signs_against_brute_force(project, cli):
    rows, background = project.rows[:30], project.rows[:40].drop(columns="id")
    rows.to_parquet(project.folder / "rows/part.parquet")
    reference = background.dropna().head(1).assign(income=-4.0)
    project.settings["fill"] = {"kind": "reference", "reference": reference.to_dict("records")[0]}
    found = json.loads(cli("compare", project.job, "--json")[1])["fills"][0]["features"]
    rows = rows.drop(columns="id")
    own, usual = (oracle.against_background(margin_of(project.model), rows, each) for each in (reference, rows))
    ranks, usual_ranks = (rankdata(-np.abs(each).mean(axis=0)) for each in (own, usual))
    flips = (own * usual < -1e-12).mean(axis=0)
    assert (ranks != usual_ranks).any() and 0 < flips.max() < 1
    assert [each["mean_abs"] for each in found] == pytest.approx(np.abs(own).mean(axis=0), abs=1e-5)
    assert [each["rank_change"] for each in found] == list(usual_ranks - ranks)
    assert [each["sign_changes"] for each in found] == pytest.approx(flips)


@pytest.mark.parametrize(("objective", "scale"), [("binary:logistic", "probability"), ("count:poisson", "response")])
@pytest.mark.slow
def test_a_loss_is_compared_by_the_models_own_scores(project, cli, objective, scale):
    rows = project.rows[["income", "visits"]]
    booster(rows, rows["visits"] > 2, 2, objective=objective).save_model(project.folder / "model.json")
    project.set(model={"output": "loss", "label_column": "visits_ok"})
    found = json.loads(cli("compare", project.job, "--json", "--rows", 2)[1])
    assert found["scale"] == scale
    assert "without model.minus or a loss" in found["notes"][0]


@pytest.mark.parametrize(
    ("flags", "message"), [(["--rows", 0], "from 1 to 10,000"), (["--date", "2020-01-01"], "no input for 2020-01-01")]
)
def test_refusals(daily, cli, flags, message):
    status, _, said = cli("compare", daily.job, *flags)
    assert status == 2
    assert message in said


@pytest.mark.slow
def test_the_default_output_is_that_of_the_reasons(project, cli):
    rows = project.rows[["income", "visits"]]
    classes = rows["visits"].fillna(0) % 3
    booster(rows, classes, 2, objective="multi:softprob", num_class=3).save_model(project.folder / "model.json")
    project.set(reasons={"adverse": "higher", "output": "0"})
    outputs = [
        json.loads(cli("compare", project.job, "--json", "--rows", 2, *flags)[1])["output"]
        for flags in ([], ["--output", "1"])
    ]
    assert outputs == ["0", "1"]
