"""The pages, in a real browser."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import shapjobs
from tests.examples import booster, mixed_rows
from tests.jobs import make_daily_project, values_of
from tests.reports.pages.browsing import OUTSIDE, SMALLEST_TEXT, choose, drawn, open_tab, readout

pytestmark = [pytest.mark.cluster, pytest.mark.services]

NASTY = "<a href=//x>a</a><img src=x onerror=alert(1)>\"'$_$%{x}</script>\x1b[2J"
LONG = [f"customer_transactions_rolling_sum_{days}_days_before_the_application" for days in (7, 30)]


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
    expect(page.locator("#verdict")).to_contain_text("its baseline, the 10 days from 2024-03-01 to 2024-03-10")
    open_tab(page, "Method")
    expect(page.locator("#meaning")).to_contain_text(re.compile("log-probability.*200 background"))
    expect(page.locator("#rules")).to_contain_text(re.compile("0.25.*The score alerts if.*Ignored: x3"))
    expect(page.locator("#health")).to_contain_text("Not published in this period: 1 day")
    open_tab(page, "Drift").locator("#alerts tr", has_text="Went null").get_by_role("link", name="2024-03-09").click()
    expect(page.locator("#verdict")).to_contain_text(re.compile(r"Needs a look.*Went null: income.*2024-03-09 is"))
    expect(page.locator("#verdict")).to_be_in_viewport()
    assert open_tab(page, "Features").inner_text("#feature h2") != "Feature income"  # it has nothing to show
    open_tab(page, "Overview").locator("#verdict").get_by_role("link", name="income").click()
    expect(page.locator("#feature")).to_contain_text("2024-03-09: the input went null; nulls went from 0% to 100%")
    page.go_back()
    expect(page.locator("#tab-overview")).to_have_attribute("aria-current", "page")


def test_each_choice_gives_the_tables_values(month, browse):
    page, summary = browse(month.output / "report.html", "tab=features"), month.read(table="summary").to_pandas()
    for key, label in {"day": "2024-03-04", "output": "1", "segment": "band = often", "feature": "debt"}.items():
        choose(page, key, label)
    summary = summary[(summary["output"] == "1") & (summary["segment"] == "often")].astype({"date": str})
    second = summary[(summary["date"] == "2024-03-04") & (summary["rank"] == 2)].iloc[0]
    found = readout(page, "importance", "ArrowDown", "ArrowDown")
    assert (found["feature"], int(found["rows"])) == (second["feature"], second["rows"])
    assert float(found["mean absolute"]) == pytest.approx(second["mean_abs"], rel=1e-5)
    found, last = readout(page, "trend", "End"), summary[summary["feature"] == "debt"].iloc[-1]
    assert (found["day"], float(found["mean absolute"])) == ("2024-03-12", pytest.approx(last["mean_abs"], rel=1e-5))
    page.keyboard.press("Enter")
    expect(page.locator("#sizes h2")).to_have_text("Importance: 2024-03-12, band = often")
    found = readout(drawn(page), "dependence", "ArrowRight")
    rows = month.read(date="2024-03-12").filter(pd.Series([False, True, False] * 300).to_numpy())
    place = rows["id"].to_pylist().index(int(found["row"].removeprefix("id ")))
    assert rows["band"][place].as_py() == "often"
    assert float(found["effect on the score"]) == pytest.approx(values_of(rows)[place, 1], rel=1e-5)


def test_the_pointer_reads_a_value_and_follows_it(month, browse):
    page = browse(month.output / "report.html", "tab=features")
    page.locator("#importance-chart .bars .point").nth(1).hover(force=True)
    expect(page.locator("figure:has(#importance-chart) output")).to_contain_text("mean absolute: ")
    feature = re.match("feature: (.*)", page.inner_text("figure:has(#importance-chart) output"))[1]
    assert feature == page.locator("#importance-chart .ytick").nth(1).text_content() or feature in LONG
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#feature h2")).to_have_text(f"Feature {feature}")
    assert readout(open_tab(page, "Drift"), "drift", "ArrowRight")["day"] == "2024-03-12"


def test_what_is_cut_says_so_and_opens(month, browse):
    page = browse(month.output / "report.html", "tab=features&feature=city")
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
    page.get_by_role("link", name="report").click()
    assert [*titles, drawn(page).title()] == ["test: comparison of fills", "test: report"]


@pytest.mark.parametrize("name", ["report", "compare"])
def test_on_a_dark_phone_and_in_print(month, browse, name):
    page = browse(month.output / f"{name}.html", width=390, color_scheme="dark")
    paper = "document.querySelector('.chart svg').style.background"
    charts = 0
    for tab in page.locator("#tabs a").all_inner_texts() or [None]:
        charts += (open_tab(page, tab) if tab else page).locator(".chart").count()
        assert page.evaluate(OUTSIDE, 390) == [], tab
        assert page.evaluate(SMALLEST_TEXT) > 11, tab
        assert (page.evaluate("document.documentElement.scrollWidth"), page.evaluate(paper)) == (390, "rgb(28, 36, 42)")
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
    assert "No row was explained" in browse(daily.output / "report.html").inner_text("main")
    assert cli("report", daily.job, "--date", "2024-03-01")[0] == 0
    page = browse(daily.output / "report.html")
    assert "no earlier scores to compare" in page.inner_text("#verdict")
    assert "no inputs to show" in open_tab(page, "Features").inner_text("main")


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
        assert status == 0, err
        assert "\x1b" not in out + err, err
    for name in ("report", "compare"):
        page = browse(project.output / f"{name}.html", "tab=features")
        assert readout(page, "importance", "ArrowRight")["feature"].startswith(NASTY[:-4])
        assert NASTY[:-4] in page.text_content("figure:has(#importance-chart) output")
        assert NASTY[:-4] in page.title()
        assert page.locator("img, svg a").count() == 0


def top_of(page, selector):
    return page.locator(selector).bounding_box()["y"]


def test_it_opens_with_a_verdict_and_shows_two_groups_side_by_side(month, browse):
    page = browse(month.output / "report.html", "output=1")
    rows = month.read().to_pandas().query("output == '1'").astype({"date": str})
    today, before = rows[rows["date"] == "2024-03-12"], rows[rows["date"] < "2024-03-12"]
    assert [own.get_attribute("id") for own in page.locator("section").all()] == ["verdict", "drivers", "score"]
    assert not re.search("(?i)raw score|PSI|NDCG|attribution|size", page.inner_text("main"))
    expect(page.locator("#figures")).to_contain_text(f"Mean score{today['prediction'].mean():.3g}usually")
    assert float(readout(page, "score", "Home")["mean"]) == pytest.approx(before["prediction"][:300].mean(), rel=1e-4)
    open_tab(page, "Compare")
    for key, label in {
        "a": "2024-03",
        "b": "2024-03",
        "a-segment": "band = often",
        "b-segment": "band = seldom",
    }.items():
        choose(page, key, label)
    wanted = shapjobs.diff(month.job, "2024-03", segment="band=often", against="band=seldom", output="1").features[0]
    found = readout(page, "sides", "ArrowDown")
    assert (found["feature"], float(found["its part of the difference"])) == (
        wanted.feature,
        pytest.approx(wanted.value, rel=1e-4),
    )
    expect(open_tab(page, "Segments").locator("#segments")).to_contain_text(
        f"{today.groupby('band')['prediction'].mean()['often']:.4g}"
    )
    expect(choose(open_tab(page, "Drift"), "segment", "band = often").locator("#drift")).to_contain_text(
        "This is of all rows"
    )


def test_by_touch(month, browse):
    page = browse(month.output / "report.html", "tab=features", width=390, has_touch=True, is_mobile=True)
    page.locator("#trend-chart").scroll_into_view_if_needed()
    box = drawn(page).locator("#trend-chart .ygrid").first.bounding_box()
    x, y = box["x"] + box["width"] * 3.5 / 12, top_of(page, "#trend-chart") + 200
    page.touchscreen.tap(x, y)
    expect(page.locator("figure:has(#trend-chart) output")).to_contain_text("day: 2024-03-04")
    assert "day=" not in page.url
    expect(page.locator("#tabs")).to_be_in_viewport(ratio=1)
    assert page.locator("#choose-day").evaluate("(own) => own.scrollWidth <= own.clientWidth")
    before, touch = page.evaluate("scrollY"), page.context.new_cdp_session(page)
    for kind, moved in (("touchStart", 0), *(("touchMove", 15 * step) for step in range(1, 9))):
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y - moved}]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(f"() => scrollY > {before + 50}")
    page.get_by_role("button", name="Open").click()
    expect(page.locator("#sizes h2")).to_have_text("Importance: 2024-03-04")


def test_by_keyboard_and_nothing_jumps(month, browse):
    page = browse(month.output / "report.html", "tab=features&day=2024-03-08")
    feature = page.inner_text("#feature h2")
    page.keyboard.press("Tab")
    page.focus("#trend-chart")
    expect(page.locator("figure:has(#trend-chart) output")).to_contain_text("Arrow keys")
    assert readout(page, "trend", "ArrowRight")["day"] == "2024-03-08"
    assert readout(page, "trend", "PageUp")["day"] == "2024-03-01"
    assert readout(page, "trend", "PageDown", "ArrowLeft", "ArrowLeft")["day"] == "2024-03-09"
    top = top_of(page, "#feature")
    page.keyboard.press("Enter")
    expect(drawn(page).locator("#sizes h2")).to_have_text("Importance: 2024-03-09")
    assert (page.inner_text("#feature h2"), top_of(page, "#feature")) == (feature, pytest.approx(top, abs=2))
    page.focus("#tab-drift")
    page.keyboard.press("Enter")
    expect(page.locator("#tab-drift[aria-current]")).to_be_focused()
    assert readout(drawn(page), "drift", "ArrowRight")["day"] == "2024-03-09"
    expect(page.locator("figure:has(#drift-chart) .cursor")).to_be_visible()


def test_open_values_stay_open_and_are_printed_and_a_link_works_twice(month, browse):
    page = browse(month.output / "report.html", "tab=features")
    page.click("figure:has(#importance-chart) summary")
    expect(page.locator("figure:has(#importance-chart) table")).to_be_visible()
    expect(choose(page, "segment", "band = often").locator("figure:has(#importance-chart) table")).to_be_visible()
    printed = "document.querySelector('#sizes details table').offsetHeight"
    page.evaluate(f"addEventListener('beforeprint', () => window.sheet = {printed})")
    page.pdf()
    assert page.evaluate("window.sheet") > 100
    for _ in range(2):
        page.evaluate("scrollTo(0, 0)")
        drawn(page).locator("#importance-chart .bars .point").first.click(force=True)
        expect(page.locator("#feature h2")).to_be_in_viewport()
    dates = (
        choose(open_tab(page, "Drift"), "order", "the oldest first")
        .locator("#alerts tbody tr td:first-child")
        .all_inner_texts()
    )
    assert dates == sorted(dates) and dates


def test_an_address_that_the_page_lacks_says_so_and_rows_can_be_searched(month, browse):
    page = browse(month.output / "report.html", "tab=rows&day=2024-03-11&feature=wealth&row=99999")
    expect(page.locator("#lacking")).to_contain_text(re.compile("no day 2024-03-11.*no feature wealth"))
    expect(page.locator("#row")).to_contain_text("no row 99999")
    page.fill("#choose-row", "3333")
    page.keyboard.press("Enter")
    expect(page.locator("#row figcaption")).to_contain_text("id 3333: from the base value")
    expect(page.locator("#waterfall-chart .ytick")).to_contain_text(["base value", "prediction"])
    page = browse(month.output / "report.html", "tab=compare&a=2023-01&b-segment=band+%3D+never")
    expect(page.locator("#lacking")).to_contain_text(re.compile("no period 2023-01.*no segment band = never"))
    page = browse(month.output / "report.html", "tab=rows&day=2024-03-02")
    expect(page.locator("#row")).to_contain_text("run shapjobs report job.yaml --date 2024-03-02.")


def test_versions_interactions_errors_expiry_and_a_diff(daily, cli, browse):
    rows = daily.rows.drop(columns="id")
    for version, target in {"a": rows["income"] * rows["noise"] > 0, "b": rows["income"] > 0}.items():
        booster(rows, target, objective="binary:logistic").save_model(daily.folder / f"{version}.json")
    for day in range(3):
        daily.deliver(f"2024-03-0{day + 1}", daily.rows[60 * day : 60 * day + 60].assign(by=["a", "a", "b"] * 20))
    daily.set(model={"path": "{version}.json", "version_column": "by", "output": "probability"})
    daily.set(method={"kind": "sampled", "samples": 8}, interactions={"top": 2}, output={"keep_days": 2}).run()
    assert cli("report", daily.job)[0] == cli("diff", daily.job, "--a", "2024-03-01", "--b", "2024-03-03")[0] == 0
    page = browse(daily.output / "report.html", "tab=rows")
    assert " ± " in readout(page, "waterfall", "ArrowDown")["attribution"]
    assert "noise" in readout(open_tab(page, "Features"), "pairs", "ArrowDown")["pair"]
    assert readout(choose(page, "version", "b"), "importance", "ArrowDown")["rows"] == "20"
    expect(choose(open_tab(page, "Rows"), "day", "2024-03-01").locator("#row")).to_contain_text("have expired")
    page = browse(daily.output / "diff.html", width=390)
    assert page.evaluate(OUTSIDE, 390) == []
    assert readout(page, "split", "End")["feature"] == "by"
