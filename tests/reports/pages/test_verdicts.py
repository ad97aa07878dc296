"""The report's first screen on nights that are not ordinary, in a real browser."""

import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import shapjobs
from tests.examples import booster, mixed_rows
from tests.jobs import report_facts
from tests.reports.pages.browsing import OUTSIDE, drawn, open_tab

pytestmark = [pytest.mark.cluster, pytest.mark.services]

PHONE = {"width": 390, "height": 844, "has_touch": True, "is_mobile": True}


def report_of(project, cli, browse, choice="", **options):
    assert cli("report", project.job)[0] == 0
    return browse(project.output / "report.html", choice, **options)


def test_a_healthy_night_fits_the_first_screen_of_a_phone(daily, cli, browse):
    daily.run()
    page = report_of(daily, cli, browse, **PHONE)
    expect(page.locator("#verdict.quiet h2")).to_have_text("Healthy: no alert")
    for part in ("#figures", "#swarm-chart", "#score-chart"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    expect(browse(daily.output / "report.html", "day=2024-03-02").locator("#verdict")).to_contain_text(
        "its baseline, 2024-03-01."
    )


def test_inputs_that_break_together_are_one_line(daily, cli, browse):
    daily.deliver("2024-03-04", daily.rows[:200].assign(income=np.nan, debt=np.nan, noise=np.nan, visits=np.nan))
    assert re.search(r"(\w+, ){3}\w+: the input went null", cli("run", daily.job)[1])
    page = report_of(daily, cli, browse)
    expect(page.locator("#verdict.alert h2")).to_contain_text("Needs a look: 4 features")
    expect(page.locator("#verdict li", has_text="Went null").get_by_role("link")).to_have_count(4)


def test_an_alert_says_what_happened_to_the_input_and_the_share_of_declines_is_told(daily, cli, browse):
    rows = mixed_rows(4000)[0].assign(id=range(4000))
    for day, share in enumerate((0.08, 0.08, 0.08, 0.62), 1):
        own = rows[1000 * day - 1000 : 1000 * day]
        daily.deliver(f"2024-03-0{day}", own.assign(income=own["income"].mask(np.arange(1000) < 1000 * share)))
    daily.set(reasons={"adverse": "higher", "when": {"above": 0}}, monitor={"alerts": {"impact": 0.02}})
    assert "nulls went from 8% to 62%" in cli("run", daily.job)[1]
    scores = daily.read().to_pandas().astype({"date": str})
    before, after = (
        (scores["prediction"] > 0)[(scores["date"] == "2024-03-04") == last].mean() for last in (False, True)
    )
    page = report_of(daily, cli, browse)
    expect(page.locator("#verdict")).to_contain_text("income (nulls went from 8% to 62%)")
    expect(page.locator("#figures")).to_contain_text(
        f"With a score above 0{100 * after:.3g}%usually {100 * before:.3g}%"
    )
    found = shapjobs.diff(daily.job, "2024-03-01..2024-03-03", "2024-03-04")
    assert [found.a.selected_share, found.b.selected_share] == pytest.approx([before, after])
    said = f"with a score above 0 is {before:.1%} in 2024-03-01..2024-03-03, and {after:.1%} in 2024-03-04."
    assert said in cli("diff", daily.job, "--a", "2024-03-01..2024-03-03", "--b", "2024-03-04")[1]
    page.get_by_role("link", name="why the score differs").click()
    expect(page.locator("#split")).to_contain_text(said)


def test_the_usual_range_says_which_days_it_leaves_out(daily, cli):
    for day in (4, 5):
        daily.deliver(f"2024-03-0{day}", daily.rows[:200].assign(income=daily.rows["income"][:200] + 100 ** (day - 3)))
    daily.run()
    assert cli("report", daily.job)[0] == 0
    (alert,) = (own for own in report_facts(daily)["alerts"] if (own["day"], own["feature"]) == (4, "income"))
    low, high = daily.rows["income"].min(), daily.rows["income"].max()
    assert alert["usual_range"].endswith(
        f"3 baseline days on which it did not alert, they were from {low:.5g} to {high:.5g}."
    )


def test_rejected_rows_and_then_a_failed_night(daily, cli, browse):
    cities = daily.rows["city"].astype(object).mask(daily.rows["id"] < 3, "Atlantis")
    daily.deliver("2024-03-04", daily.rows[:200].assign(city=cities))
    daily.set(input={"bad_rows": {"max_fraction": 0.02}}).run()
    page = report_of(daily, cli, browse)
    expect(page.locator("#verdict.warning")).to_contain_text("3 of 200 rows could not be explained")
    expect(open_tab(page, "Method").locator("#rejections-chart")).to_be_visible()
    daily.deliver("2024-03-05", daily.rows[:50].assign(city=cities))
    assert cli("run", daily.job)[0] == 1
    verdict = report_of(daily, cli, browse).locator("#verdict.alert")
    expect(verdict).to_contain_text(re.compile("The last run failed.*2024-03-05 could not be published: 3 of 50 rows"))


def test_a_retrain(daily, cli, browse):
    daily.run()
    rows, target = mixed_rows()
    booster(rows.drop(columns="noise"), target + 5, 5).save_model(daily.folder / "model.json")
    daily.deliver("2024-03-04", daily.rows[:200])
    daily.run()
    page = report_of(daily, cli, browse)
    expect(page.locator("#verdict.quiet")).to_contain_text("A new model or fill begins on this day")
    assert abs(report_facts(daily)["scores"]["shift"][-1]) < 0.5
    expect(open_tab(page, "Compare").locator("#sides")).to_contain_text("The model or the fill changed")


def test_many_versions_and_the_likeliest_of_several_classes(daily, cli, browse):
    rows, target = mixed_rows(1320)
    model = booster(rows, pd.qcut(target, 4, labels=False), objective="multi:softprob", num_class=4)
    for store in range(22):
        model.save_model(daily.folder / f"{store}.json")
    rows = rows.assign(id=range(1320), store=np.arange(1320) % 22)
    for day in (1, 2, 3):
        daily.deliver(f"2024-03-0{day}", rows.assign(income=rows["income"].mask((rows["store"] == 9) & (day == 3))))
    daily.set(model={"path": "{version}.json", "version_column": "store"}, output={"top_classes": 1}).run()
    page = report_of(daily, cli, browse, **PHONE)
    expect(page.locator("#verdict")).to_contain_text("Went null: income (version 9")
    expect(page.locator("main")).to_contain_text("leaves out 2 model versions")
    expect(page.locator("#drivers")).to_contain_text("among their likeliest")
    for tab in page.locator("#tabs a").all_inner_texts():
        assert open_tab(page, tab).evaluate(OUTSIDE, 390) == []


def test_a_tap_a_few_pixels_off_an_alert_gives_that_alert(daily, cli, browse):
    """The days are far apart, so that a phone has under a pixel for each."""
    dates = [str(date.date()) for date in pd.date_range("2024-03-04", periods=40, freq="9D")]
    for date in dates:
        daily.deliver(date, daily.rows[:60].assign(income=np.nan) if date == dates[20] else daily.rows[:60])
    daily.run()
    page = report_of(daily, cli, browse, "tab=features&feature=income", **PHONE)
    for tab, chart in (("Features", "trend"), ("Drift", "drift")):
        open_tab(page, tab).locator(f"#{chart}-chart").scroll_into_view_if_needed()
        box = drawn(page).locator(f"#{chart}-chart .scatterlayer .trace").last.locator(".point").first.bounding_box()
        label = page.locator(f"figure:has(#{chart}-chart) output")
        for across, down in ((0, 0), (-7, 3), (7, -3), (5, 5)):
            page.touchscreen.tap(box["x"] + box["width"] / 2 + across, box["y"] + box["height"] / 2 + down)
            expect(label).to_contain_text(re.compile(rf"day: {dates[20]}.*went null", re.DOTALL))
            place = label.bounding_box()
            assert 0 <= place["x"] <= 390 - place["width"]


def test_the_comparison_flags_a_proxy(project, cli, browse):
    project.rows.assign(shadow=2 * project.rows["income"]).to_parquet(project.folder / "rows/part.parquet")
    project.set(input={"keep": ["shadow"]}, fill={"background": {"path": "rows", "rows": 200}}).run()
    assert cli("compare", project.job, "--rows", 20)[0] == 0
    page = report_of(project, cli, browse, **PHONE)
    page.get_by_role("link", name="comparison of fills").click()
    expect(drawn(page).locator("#audit.alert")).to_contain_text(re.compile("shadow.* (is a proxy|are proxies)"))
