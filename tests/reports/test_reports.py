"""`show`, `report`, `compare`, and the advice on the background."""

import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import shapjobs
from tests.examples import HOUSES, booster, mixed_rows, one_exact_tree, price
from tests.servers import program

NASTY = "<img src=x onerror=alert(1)>\"'$_$\x1b[2J"
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browse():
    chromium = program("chromium", "your system's packages")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=FLAGS) as browser:

        def visit(path):
            """The page's text and its number of charts, once it is seen to load cleanly and by itself."""
            page, faults = browser.new_page(), []
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda fault: faults.append(fault))
            page.on("request", lambda sent: sent.url.startswith(("data:", path.as_uri())) or faults.append(sent.url))
            page.goto(path.as_uri())
            widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert (faults, all(widths)) == ([], True)
            return page.inner_text("body"), len(widths)

        yield visit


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


@pytest.mark.cluster
def test_the_report_in_a_browser(daily, cli, browse):
    daily.deliver("2024-03-05", daily.rows.assign(income=np.nan))
    daily.set(monitor={"segments": ["city"]}).run()
    assert cli("report", daily.job)[1] == f"Report: {daily.output}/report.html\n"
    text, charts = browse(daily.output / "report.html")
    assert charts == 11
    for part in (
        "income: the input went null",
        "each of 40 background rows",
        "another draw",
        "1 day(s) in this period",
    ):
        assert part in text
    shutil.rmtree(daily.folder / "days")
    assert cli("report", daily.job, "--date", "2024-03-01")[0] == 0
    assert "baseline is empty" in browse(daily.output / "report.html")[0]


@pytest.mark.cluster
def test_a_report_of_no_rows(project, cli, browse):
    project.set(input={"filters": [["id", "<", 0]]}).run()
    assert cli("report", project.job)[0] == 0
    assert "no row was explained" in browse(project.output / "report.html")[0]


@pytest.mark.cluster
def test_users_text_stays_text(project, cli, browse):
    rows = project.rows.rename(columns={"income": NASTY}).assign(id=lambda r: NASTY + r["id"].astype(str), kind=NASTY)
    rows.to_parquet(project.folder / "rows" / "part.parquet")
    (project.folder / "model.py").write_text("def predict(rows):\n    return rows.iloc[:, 0] * rows['visits']")
    project.settings |= {
        "name": NASTY,
        "model": {"path": "model.py", "format": "python", "features": [NASTY, "visits"]},
    }
    project.set(fill={"background": {"path": "rows", "rows": 20}}, monitor={"segments": ["kind"]}, reasons={"top": 1})
    for line in (["run"], ["status"], ["plan"], ["show", NASTY + "7"], ["report"], ["compare", "--rows", 5]):
        status, out, err = cli(line[0], project.job, *line[1:])
        assert (status, "\x1b" in out + err) == (0, False), err
    for page in ("report", "compare"):
        assert NASTY[:28] in browse(project.output / f"{page}.html")[0]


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
