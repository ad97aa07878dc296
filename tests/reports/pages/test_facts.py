"""What the report's page is given. test_pages.py has what it makes of that."""

import numpy as np
import pytest

from shapjobs.reports.pages import samples
from tests.jobs import report_facts


def facts(project, cli):
    assert cli("report", project.job)[0] == 0
    return report_facts(project)


@pytest.mark.slow
def test_each_day_is_described_by_its_own_job(daily, cli):
    daily.run()
    daily.set(method={"kind": "sampled", "samples": 8}, fill={"background": {"path": "background.parquet", "rows": 9}})
    daily.run(date="2024-03-03", force=True)
    found = facts(daily, cli)
    old, new = (" ".join(each["sentences"]) for each in found["meanings"])
    assert [day["meanings"][""] for day in found["days"]] == [0, 0, 1]
    assert [day["new_game"] for day in found["days"]] == [False, False, True]
    assert "They are exact" in old
    assert "another draw" not in old
    assert "from the base value" in old
    assert "They are sampled" in new
    assert "another draw of 9 rows" in new
    assert found["meanings"][0]["ids"].startswith(f"model_id {daily.read()['model_id'][0].as_py()[:16]}")


def test_a_row_with_an_offset_has_its_own_base_value(project, cli):
    project.set(model={"offset_column": "id"}).run()
    assert "from its own base value" in " ".join(facts(project, cli)["meanings"][0]["sentences"])


@pytest.mark.slow
def test_the_last_day_has_many_rows_and_one_that_alerted_has_fewer(daily, cli, monkeypatch):
    monkeypatch.setattr(samples, "CELLS", 5 * 176)
    daily.deliver("2024-03-02", daily.rows[200:400].assign(income=np.nan))
    daily.run()
    assert [(each["day"], len(each["keys"])) for each in facts(daily, cli)["samples"]] == [(1, 22), (2, 176)]


def test_an_integer_too_large_for_a_browser_is_given_as_text(project, cli):
    project.rows[:2].assign(visits=[3, 2**53 + 1]).to_parquet(project.folder / "rows/part.parquet")
    project.run()
    assert facts(project, cli)["samples"][0]["inputs"][2] == [3, str(2**53 + 1)]


@pytest.mark.slow
def test_each_version_is_described_by_its_own_run(daily, cli):
    (daily.folder / "training").mkdir()
    for version, size in {"a": 7, "b": 30}.items():
        daily.model.save_model(daily.folder / f"{version}.json")
        daily.rows[:size].to_parquet(daily.folder / f"training/{version}.parquet")
    for day in range(3):
        daily.deliver(f"2024-03-0{day + 1}", daily.rows[:200].assign(store=["a", "b"] * 100))
    model = {"path": "{version}.json", "version_column": "store"}
    daily.set(model=model, fill={"background": {"path": "training/{version}.parquet"}}).run()
    found = facts(daily, cli)
    said = {
        name: " ".join(found["meanings"][index]["sentences"]) for name, index in found["days"][-1]["meanings"].items()
    }
    assert "from 7 background rows" in said["a"]
    assert "from 30 background rows" in said["b"]
