"""Days on which several versions of a model scored the rows."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import shapjobs
from shapjobs import JobRefused, RunFailed
from tests.examples import booster, margin_of, mixed_rows
from tests.jobs import states


@pytest.fixture
def split(daily):
    """Version 1 alone, then both, then version 2, which takes one feature fewer."""
    rows, target = mixed_rows()
    daily.models = {"1": daily.model, "2": booster(rows.drop(columns="noise"), -3 * target, 5)}
    (daily.folder / "models").mkdir()
    ids = daily.rows["id"]
    daily.rows["version"], daily.rows["score"] = np.where((ids >= 400) | ((ids >= 200) & (ids % 3 == 0)), "2", "1"), 0.0
    for version, model in daily.models.items():
        model.save_model(daily.folder / f"models/v{version}.json")
        own = daily.rows["version"] == version
        daily.rows.loc[own, "score"] = margin_of(model)(daily.rows.loc[own, model.feature_names])
    deliver(daily, daily.rows)
    return daily.set(
        model={"path": "models/v{version}.json", "version_column": "version", "must_match": {"column": "score"}}
    )


def deliver(project, rows):
    for day in range(3):
        project.deliver(f"2024-03-0{day + 1}", rows[200 * day : 200 * day + 200])


@pytest.mark.cluster
@pytest.mark.parametrize("layout", ["nested", "wide"])
def test_each_row_is_explained_by_its_own_model(split, layout, cli):
    cluster = {"workers": 1} if layout == "nested" else {}
    result = split.set(
        output={"layout": layout}, reasons={"adverse": "higher", "top": 1}, cluster=cluster | {"shard_rows": 70}
    ).run()
    assert (result.models, result.rows_explained) == (["1", "2"], 600)
    table = split.read().sort_by("id").to_pandas()
    for version, model in split.models.items():
        own, background = split.rows["version"] == version, split.folder / "background.parquet"
        expected = shapjobs.explain(model, split.rows[own], "interventional", background=background)
        if layout == "wide":
            values = table.loc[own, [f"shap_{name}" for name in model.feature_names]]
        else:
            values = [[each["value"] for each in row] for row in table.loc[own, "attributions"]]
        assert_allclose(values, expected.values, atol=1e-6)
        assert (table.loc[own, "model_id"].nunique(), set(table.loc[own, "fill_id"])) == (1, {expected.fill_id})
        summary = split.read(date="2024-03-02", table="summary").to_pandas().query("model_version == @version")
        assert_allclose(
            summary["mean"], expected.values[split.rows.loc[own, "id"].between(200, 399)].mean(axis=0), atol=1e-6
        )
    runs = split.read(table="runs").select(["model_version", "rows_explained"]).to_pydict()
    assert runs == {"model_version": ["1", "1", "2", "2"], "rows_explained": [200, 133, 67, 200]}
    shown = json.loads(cli("show", split.job, 201, "--json")[1])["rows"][0]
    assert (len(shown["attributions"]), shown["has_inputs"]) == (4, True)
    assert [cli(name, split.job)[0] for name in ("verify", "status", "plan")] == [0] * 3
    split.set(reasons={"adverse": "higher", "top": 2}, cluster={"workers": None})
    rebuilt = split.run(date="2024-03-02", to="2024-03-02", only="reasons")
    reasons = split.read(date="2024-03-02", table="reasons").sort_by([("id", "ascending"), ("rank", "ascending")])
    split.run(date="2024-03-02", force=True)
    assert states(rebuilt) == ["refreshed"]
    assert (
        split.read(date="2024-03-02", table="reasons").sort_by([("id", "ascending"), ("rank", "ascending")]) == reasons
    )


@pytest.mark.slow
def test_the_report_and_the_comparison(split, cli):
    split.run()
    assert cli("report", split.job, "--date", "2024-03-02")[0] == 0
    assert "model version 2" in cli("compare", split.job, "--rows", 5, "--estimator", "matching")[1]


@pytest.mark.slow
def test_a_release_is_no_drift_but_a_break_in_one_version_is(split):
    assert not split.run().drifted
    rows = split.rows[200:400]
    split.deliver("2024-03-04", rows.assign(income=rows["income"].where(rows["version"] == "1")))
    (day,) = split.set(model={"must_match": None}).run().drifted
    assert day.alerts["income"] == "model version 2: the input went null"
    drift = split.read(date="2024-03-04", table="drift").to_pandas()
    assert set(drift[drift["alert"]]["model_version"]) == {"2"}


def test_must_match_catches_a_row_that_names_the_wrong_version(split):
    deliver(split, split.rows.assign(version=split.rows["version"].where(split.rows["id"] != 201, "1")))
    with pytest.raises(RunFailed, match=r"2024-03-02: model\.must_match"):
        split.run()


@pytest.mark.slow
def test_a_day_depends_only_on_its_own_versions(split):
    split.run()
    split.models["1"].save_model(split.folder / "models/v2.json")
    assert states(split.run()) == ["unchanged", "kept", "kept"]
    (split.folder / "models/v1.json").unlink()
    split.deliver("2024-03-02", split.rows[200:300])
    assert states(split.run())[:2] == ["kept", "published"]  # with its frozen models


@pytest.mark.parametrize("kind", [int, float, "category"])
def test_versions_of_any_type(split, kind):
    deliver(split, split.rows.astype({"version": kind}))
    assert split.run().models == ["1", "2"]


@pytest.mark.parametrize("value", ["1/../../secret", "..", "1.json\0", "1@x", "%2e", "", None])
@pytest.mark.slow
def test_a_version_never_leaves_the_folder(split, value):
    (split.folder / "models/v1").mkdir()
    shutil.copy(split.folder / "model.json", split.folder / "secret.json")
    deliver(split, split.rows.assign(version=split.rows["version"].where(split.rows["id"] != 5, value)))
    with pytest.raises(RunFailed, match="model version"):
        split.run()
    result = split.set(input={"bad_rows": {"max_fraction": 0.01}}).run()
    assert (result.rows_rejected, split.read(table="rejected")["id"].to_pylist()) == (1, [5])


@pytest.mark.slow
def test_an_absent_model_fails_only_its_days_and_filtered_rows_need_none(split):
    deliver(split, split.rows.assign(version=split.rows["version"].where(split.rows["id"] < 590, "3")))
    with pytest.raises(RunFailed, match=r"(?s)1 day\(s\) failed and 2 were published.*v3\.json: cannot read"):
        split.run()
    assert split.set(input={"filters": [["version", "!=", "3"]]}).run().rows_filtered == 10


@pytest.mark.slow
def test_a_model_that_is_absent_for_many_nights_stops_no_other_day(split, cli):
    for day in range(4, 10):
        split.deliver(f"2024-03-0{day}", split.rows[:20].assign(version="3"))
    with pytest.raises(RunFailed, match=r"6 day\(s\) failed and 3 were published"):
        split.run()
    assert cli("status", split.job)[0] == 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"path": "model.json"}, "go together"),
        ({"version_column": None}, "go together"),
        ({"version_column": "id"}, r"v\d+\.json: cannot read"),
        ({"version_column": "versions"}, "no column 'versions'"),
    ],
)
def test_refusals(split, keys, message):
    with pytest.raises(JobRefused, match=message):
        split.set(model=keys).run()
