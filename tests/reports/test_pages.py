"""Both pages, in a real browser."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.examples import booster, mixed_rows
from tests.jobs import make_daily_project, values_of
from tests.servers import program

pytestmark = pytest.mark.cluster

NASTY = "<a href=//x>a</a><img src=x onerror=alert(1)>\"'$_$%{x}</script>\x1b[2J"
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
LONG = [f"customer_transactions_rolling_sum_{days}_days_before_the_application" for days in (7, 30)]


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium", "your system's packages")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=FLAGS) as browser:
        yield browser


@pytest.fixture
def browse(browser):
    """Every page must work by itself, and without an error."""
    faults, pages = [], []

    def visit(path, choice="", width=1200, **options):
        pages.append(page := browser.new_page(viewport={"width": width, "height": 900}, **options))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(str(fault)))
        page.on("request", lambda sent: sent.url.startswith(("data:", path.parent.as_uri())) or faults.append(sent.url))
        page.goto(f"{path.as_uri()}#{choice}")
        return drawn(page)

    yield visit
    for page in pages:
        page.close()
    assert faults == []


def drawn(page):
    page.evaluate("new Promise((go) => setTimeout(go, 50))")
    page.wait_for_selector("main:not([aria-busy])")
    return page


def choose(page, key, label):
    page.select_option(f"#choose-{key}", label=label)
    return drawn(page)


def readout(page, chart, *keys):
    page.focus(f"#{chart}-chart")
    for key in keys:
        page.keyboard.press(key)
    return dict(part.split(": ", 1) for part in page.inner_text(f"figure:has(#{chart}-chart) output").split(" · "))


@pytest.fixture(scope="module")
def month(tmp_path_factory):
    """Three classes and 18 features. `income` breaks on 9 March, and 11 March is missing."""
    from shapjobs.config.load import load_job
    from shapjobs.reports import compare, pages

    project = make_daily_project(tmp_path_factory.mktemp("month"))
    rows, target = mixed_rows(3600, cities=[f"city {i}" for i in range(20)])
    extra = [*LONG, *(f"x{i}" for i in range(11))]
    rows[extra] = np.random.default_rng(1).normal(size=(len(rows), 13)) + target[:, None] * ([1, 1] + [0] * 11)
    classes = pd.qcut(target, 3, labels=False)
    booster(rows, classes, objective="multi:softprob", num_class=3).save_model(project.folder / "model.json")
    rows = rows.assign(id=np.arange(len(rows)), band=np.where(rows["visits"] > 2, "often", "seldom"))
    rows[:200].to_parquet(project.folder / "background.parquet")
    for day in (*range(1, 11), 12):
        some = rows[300 * day - 300 : 300 * day]
        project.deliver(f"2024-03-{day:02}", some.assign(income=np.nan) if day == 9 else some)
    project.set(input={"keep": ["band"]}, monitor={"segments": ["band"], "alerts": {"ignore": ["x3"]}}).run()
    job = load_job(project.job)
    pages.write_comparison(job, compare.compare(job, 8, None, None, None))
    pages.write_report(job)
    return project


def test_from_an_alert_to_its_day_and_its_cause(month, browse):
    page = browse(month.output / "report.html")
    expect(page.locator("#changes")).to_contain_text("The baseline is 10 days, 2024-03-01 to 2024-03-10")
    expect(page.locator("#meaning")).to_contain_text(re.compile("log-probability.*200 background.*0.25.*Ignored: x3"))
    expect(page.locator("#health")).to_contain_text("Not published in this period: 1 day")
    page.locator("#drift tr", has_text="went null").first.get_by_role("link", name="2024-03-09").click()
    expect(page.locator("#changes")).to_contain_text(
        re.compile("on 2024-03-09.*went null.*Missing in every row: income")
    )
    expect(page.locator("#changes")).to_be_in_viewport()
    expect(page.locator("#feature")).to_contain_text("Alert on 2024-03-09: the input went null")
    page.go_back()
    expect(page.locator("#changes h2")).to_have_text("What changed on 2024-03-12")


def test_each_choice_gives_the_tables_values(month, browse):
    page, summary = browse(month.output / "report.html"), month.read(table="summary").to_pandas()
    for key, label in {"day": "2024-03-04", "output": "1", "segment": "band = often", "feature": "debt"}.items():
        choose(page, key, label)
    summary = summary[(summary["output"] == "1") & (summary["segment"] == "often")].astype({"date": str})
    second = summary[(summary["date"] == "2024-03-04") & (summary["rank"] == 2)].iloc[0]
    found = readout(page, "importance", "ArrowDown", "ArrowDown")
    assert (found["feature"], int(found["rows"])) == (second["feature"], second["rows"])
    assert float(found["mean absolute"]) == pytest.approx(second["mean_abs"], rel=1e-5)
    found, last = readout(page, "trend", "End"), summary[summary["feature"] == "debt"].iloc[-1]
    assert (found["day"], float(found["value"])) == ("2024-03-12", pytest.approx(last["mean_abs"], rel=1e-5))
    page.keyboard.press("Enter")
    expect(page.locator("#sizes h2")).to_have_text("Importance: 2024-03-12, band = often")
    found = readout(drawn(page), "dependence", "ArrowRight")
    rows = month.read(date="2024-03-12").filter(pd.Series([False, True, False] * 300).to_numpy())
    place = rows["id"].to_pylist().index(int(found["row"].removeprefix("id ")))
    assert rows["band"][place].as_py() == "often"
    assert float(found["attribution"]) == pytest.approx(values_of(rows)[place, 1], rel=1e-5)


def test_the_pointer_reads_a_value_and_follows_it(month, browse):
    page = browse(month.output / "report.html")
    page.locator("#importance-chart .bars .point").nth(1).hover(force=True)
    expect(page.locator("#importance-chart .hoverlayer")).to_contain_text("mean absolute: ")
    feature = re.match("feature: (.*?) ·", page.inner_text("figure:has(#importance-chart) output"))[1]
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#feature h2")).to_have_text(f"Feature {feature}")
    assert readout(drawn(page), "drift", "ArrowRight")["day"] == "2024-03-02"


def test_what_is_cut_says_so_and_opens(month, browse):
    page = browse(month.output / "report.html", "feature=city")
    expect(page.locator("#sizes")).to_contain_text("14 of 18 features")
    page.click("#sizes-more")
    labels = drawn(page).locator("#importance-chart .ytick").all_text_contents()
    assert len(set(labels)) == 18
    assert page.locator("#dependence-chart .ytick").all_text_contents()[12:] == ["(all others)"]
    assert page.locator("#dependence-chart .point").count() == 300
    page.click("figure:has(#importance-chart) summary")
    expect(page.locator("figure:has(#importance-chart) table")).to_contain_text(LONG[1])


def test_the_comparison_gives_verdicts_and_leads_to_the_report(month, browse):
    page = browse(month.output / "compare.html")
    expect(page.locator("#verdicts")).to_contain_text(re.compile("2024-03-12, model model.json.*The reference fill"))
    expect(page.locator("#audit")).to_contain_text(re.compile("band.* (is a proxy|are proxies).*earns 1% of"))
    assert readout(page, "importance", "ArrowRight", "ArrowDown")["fill"] == "interventional"
    titles = [page.title()]
    page.get_by_role("link", name="The report").click()
    assert [*titles, drawn(page).title()] == ["test: comparison of fills", "test: report"]


OUTSIDE = """(width) => [...document.querySelectorAll("main :is(td, p, svg text)")]
    .filter((each) => each.getBoundingClientRect().right > width || each.getBoundingClientRect().left < 0)
    .map((each) => each.textContent)"""
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll("main svg text")]
    .filter((text) => text.textContent).map((text) => text.getBoundingClientRect().height))"""


@pytest.mark.parametrize("name", ["report", "compare"])
def test_on_a_dark_phone_and_in_print(month, browse, name):
    page = browse(month.output / f"{name}.html", width=390, color_scheme="dark")
    paper = "document.querySelector('.chart svg').style.background"
    assert (page.evaluate(OUTSIDE, 390), page.evaluate(SMALLEST_TEXT) > 11) == ([], True)
    assert (page.evaluate("document.documentElement.scrollWidth"), page.evaluate(paper)) == (390, "rgb(28, 36, 42)")
    charts = page.locator(".chart").count()
    drawn_charts = "document.querySelectorAll('.chart .plot-container').length"
    page.evaluate(f"addEventListener('beforeprint', () => window.sheet = [{paper}, ({OUTSIDE})(690), {drawn_charts}])")
    page.set_viewport_size({"width": 690, "height": 900})
    assert drawn(page).pdf(format="A4").startswith(b"%PDF")
    assert page.evaluate("window.sheet") == ["rgb(255, 255, 255)", [], charts]


def test_a_report_without_input_and_one_without_rows(daily, cli, browse):
    daily.run()
    daily.set(input={"filters": [["id", "<", 0]]}).run(date="2024-03-03", force=True)
    shutil.rmtree(daily.folder / "days")
    assert cli("report", daily.job)[1] == f"Report: {daily.output}/report.html\n"
    assert "no row was explained" in browse(daily.output / "report.html").inner_text("main")
    assert cli("report", daily.job, "--date", "2024-03-01")[0] == 0
    text = browse(daily.output / "report.html").inner_text("main")
    assert ("baseline is empty" in text, "no inputs to show" in text) == (True, True)


def test_users_text_stays_text(project, cli, browse):
    rows = project.rows.rename(columns={"income": NASTY}).assign(id=lambda r: NASTY + r["id"].astype(str), kind=NASTY)
    rows.to_parquet(project.folder / "rows" / "part.parquet")
    (project.folder / "model.py").write_text("def predict(rows):\n    return rows.iloc[:, 0] * rows['visits']")
    project.settings |= {
        "name": NASTY,
        "model": {"path": "model.py", "format": "python", "features": [NASTY, "visits"]},
    }
    project.set(
        fill={"background": {"path": "rows", "rows": 20}},
        monitor={"segments": ["kind"]},
        reasons={"adverse": "higher", "top": 1},
    )
    project.set(interactions={"top": 1})
    for line in (["run"], ["status"], ["plan"], ["show", NASTY + "7"], ["report"], ["compare", "--rows", 5]):
        status, out, err = cli(line[0], project.job, *line[1:])
        assert (status, "\x1b" in out + err) == (0, False), err
    for name in ("report", "compare"):
        page = browse(project.output / f"{name}.html")
        assert readout(page, "importance", "ArrowRight")["feature"].startswith(NASTY[:-4])
        assert NASTY[:-4] in page.text_content("#importance-chart .hoverlayer")
        assert (NASTY[:-4] in page.title(), page.locator("img, svg a").count()) == (True, 0)
