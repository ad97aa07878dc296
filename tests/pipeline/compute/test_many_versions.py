"""A model for each store."""

import json
import shutil
import weakref
from unittest import mock

import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import shapjobs
from shapjobs import JobRefused
from shapjobs.output.recipes import cache
from shapjobs.sources import model_versions
from tests import oracle
from tests.jobs import Project, report_facts, states, values_of

STORES, FEATURES = [f"s{number:02}" for number in range(24)], ["last_week", "promo", "rain"]


def rows_of(store, count, seed):
    random = np.random.default_rng([STORES.index(store), seed])
    return pd.DataFrame(random.normal(STORES.index(store) / 2, 1, (count, 3)), columns=FEATURES)


def day_of(seed, count=10):
    rows = pd.concat([rows_of(store, count, seed).assign(store=store) for store in STORES], ignore_index=True)
    return rows.assign(id=rows.index, region=rows.index % 2).sample(frac=1, random_state=seed)


def train(folder, store, seed=0):
    rows = rows_of(store, 60, 100 + seed)
    sales = rows["last_week"] + rows["promo"] * rows["rain"] / 10
    model = lightgbm.train({"verbose": -1, "num_threads": 1, "min_data": 5}, lightgbm.Dataset(rows, sales), 4)
    model.save_model(folder / f"models/{store}.txt")
    rows[:12].to_parquet(folder / f"training/{store}.parquet")
    return model


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    for name in ("models", "training"):
        (folder / name).mkdir()
    return folder, {store: train(folder, store) for store in STORES}


@pytest.fixture
def stores(trained, tmp_path):
    folder, models = trained
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    settings = {
        "input": {"path": "days", "keys": ["id"], "date_column": "date", "retention_days": "forever"},
        "model": {"path": "models/{version}.txt", "version_column": "store"},
        "fill": {"kind": "interventional", "background": {"path": "training/{version}.parquet"}},
        "output": {"path": "out"},
    }
    project = Project(tmp_path, day_of(1), dict(models), settings)
    project.deliver("2024-03-01", project.rows)
    return project


def assert_true_values(project, rows):
    table = project.read(date="2024-03-01").sort_by("id")
    rows = rows.sort_values("id")
    assert table["id"].to_pylist() == rows["id"].tolist()
    for store, own in rows.reset_index(drop=True).groupby("store"):
        background = pd.read_parquet(project.folder / f"training/{store}.parquet")
        truth = oracle.against_background(project.model[store].predict, own[FEATURES], background)
        assert_allclose(values_of(table)[own.index], np.reshape(truth, (len(own), -1)), atol=1e-5)


@pytest.mark.parametrize("cluster", [{}, {"shard_rows": 100}, pytest.param({"workers": 2}, marks=pytest.mark.cluster)])
def test_each_store_has_its_own_model_and_background(stores, cluster):
    result = stores.set(cluster=cluster, monitor={"segments": ["region"]}).run()
    assert (result.models, result.rows_read, result.rows_explained) == (STORES, 240, 240)
    assert_true_values(stores, stores.rows)
    for table in ("summary", "scores", "drift", "runs"):
        assert len(list(stores.output.glob(f"{table}/*/*.parquet"))) == 1
        assert sorted(set(stores.read(table=table)["model_version"].to_pylist())) == STORES
    assert set(stores.read(table="runs")["method"].to_pylist()) == {"tree"}
    assert states(stores.run()) == ["unchanged"]


def test_a_worker_lets_models_go_to_stay_within_its_memory(stores):
    alive, most, load = weakref.WeakSet(), [], cache._load

    def large(*arguments):
        prepared = load(*arguments)
        vars(prepared)["kept_bytes"] = 300_000
        alive.add(prepared)
        most.append(len(alive))
        return prepared

    with mock.patch.object(cache, "_load", large):
        stores.set(method={"memory_mb": 1}).run()
    assert len(most) >= len(STORES) - 3
    assert max(most) <= 5
    assert_true_values(stores, stores.rows)


def test_shards_that_divide_the_versions_count_each_row_once(stores):
    rows = stores.rows.assign(store=stores.rows["store"].where(stores.rows["id"] != 3))
    stores.deliver("2024-03-01", rows)
    stores.set(input={"filters": [["id", "<", 230]], "bad_rows": {"max_fraction": 0.1}}, cluster={"shard_rows": 130})
    with mock.patch("shapjobs.pipeline.plan.orders.ExplainOrder.version_groups", return_value=5):
        result = stores.run()
    assert (result.rows_read, result.rows_filtered, result.rows_rejected) == (240, 10, 1)
    assert stores.read(table="runs")["shards"][0].as_py() == 10
    assert_true_values(stores, rows[(rows["id"] < 230) & (rows["id"] != 3)])
    stores.deliver("2024-03-01", rows)
    assert states(stores.run()) == ["unchanged"]


@pytest.mark.parametrize("fault", ["no model", "half a model", "no background"])
@pytest.mark.parametrize("store", ["s00", "s17"])
def test_the_rows_of_a_model_that_cannot_be_used_follow_bad_rows(stores, store, fault):
    path = stores.folder / (f"training/{store}.parquet" if fault == "no background" else f"models/{store}.txt")
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2]) if fault == "half a model" else path.unlink()
    with pytest.raises(JobRefused, match=rf"{path.name}.*10 row\(s\), of the model version\(s\) '{store}'"):
        stores.run()
    result = stores.set(input={"bad_rows": {"max_fraction": 0.05}}).run()
    assert result.rows_rejected == 10
    assert store in result.warnings[0]
    assert all(path.name in reason for reason in stores.read(table="rejected")["reason"].to_pylist())
    assert_true_values(stores, stores.rows[stores.rows["store"] != store])
    assert states(stores.run()) == ["unchanged"]
    path.write_bytes(content)
    assert states(stores.run()) == ["kept"]
    assert stores.run(date="2024-03-01", to="2024-03-01").rows_explained == 240


def test_a_day_is_redone_with_its_own_models(stores):
    stores.run()
    train(stores.folder, "s20", seed=1)
    stores.deliver("2024-03-01", rows := day_of(2))
    background = rows_of("s20", 60, 100)[:12]
    assert "own model" in stores.run().days[0].reason
    background.to_parquet(stores.folder / "training/s20.parquet")
    assert_true_values(stores, rows)


@pytest.mark.slow
def test_alerts_and_the_report_stay_short(stores, cli):
    for day in (1, 2):
        stores.deliver(f"2024-03-0{day}", day_of(day, 60))
    assert not stores.run().drifted
    broken = day_of(3, 60)
    stores.deliver("2024-03-03", broken.assign(rain=broken["rain"].where(broken["store"] < "s21")))
    train(stores.folder, "s05", seed=1)
    status, said, _ = cli("run", stores.job)
    assert status == 0
    assert "rain: model version s21 and 2 more: the input went null" in said
    assert "24 versions" in said
    assert cli("report", stores.job)[0] == 0
    facts = report_facts(stores)
    assert (len(facts["days"][-1]["meanings"]), facts["other_versions"]) == (20, 4)
    assert {"s21", "s22", "s23"} <= facts["days"][-1]["meanings"].keys()
    found = json.loads(cli("diff", stores.job, "--a", "2024-03-01", "--b", "2024-03-02", "--json")[1])
    means = [np.mean(stores.read(date=f"2024-03-0{day}")["prediction"]) for day in (1, 2)]
    assert found["difference"] == pytest.approx(means[1] - means[0], abs=1e-5)


def test_an_erasure_counts_only_its_store_again(stores, cli, monkeypatch):
    monkeypatch.setenv("SHAPJOBS_ERASURE_SECRET", "a secret that is long enough to be accepted")
    stores.set(monitor={"segments": ["region"]}).run()
    before = stores.read(table="summary").to_pandas()
    pd.DataFrame({"id": [205]}).to_csv(stores.folder / "keys.csv", index=False)
    assert cli("forget", stores.job, "--keys", stores.folder / "keys.csv")[0] == 0
    after = stores.read(table="summary").to_pandas()
    assert after["segment_column"].notna().is_monotonic_increasing
    own = after.query("model_version == 's20' and segment_column.isna()")
    assert_allclose(own["mean"], shapjobs.load(stores.job, version="s20").values.mean(axis=0), atol=1e-6)
    assert set(own["rows"]) == {9}
    others = (table.query("model_version != 's20'")["mean"].sort_values().tolist() for table in (before, after))
    assert next(others) == next(others)


def test_an_erasure_from_every_store_gives_the_sums_of_a_day_without_those_rows(stores, cli, monkeypatch):
    monkeypatch.setenv("SHAPJOBS_ERASURE_SECRET", "a secret that is long enough to be accepted")
    stores.set(monitor={"segments": ["region"]}).run()
    pd.DataFrame({"id": range(3, 240, 10)}).to_csv(stores.folder / "keys.csv", index=False)
    assert cli("forget", stores.job, "--keys", stores.folder / "keys.csv")[0] == 0

    def sums():
        lines = stores.read(table="summary").to_pandas().sort_values(["model_version", "segment", "feature"])
        return lines[["rows", "mean", "input_min", "input_mean"]].to_numpy()

    recounted = sums()
    stores.run(date="2024-03-01", force=True)
    assert_allclose(recounted, sums(), atol=1e-6)


def test_a_key_that_two_stores_share_gets_no_reasons_of_the_other(stores):
    rows = pd.concat([rows_of(store, 1, 1).assign(store=store, id=1) for store in ("s00", "s20")])
    stores.deliver("2024-03-01", rows.assign(last_week=[0.0, 99.0]))
    stores.set(reasons={"adverse": "higher", "when": {"above": 8}}).run()
    assert len(stores.read(table="reasons"))
    assert shapjobs.load(stores.job, version="s00").reasons == [None]


def test_one_store_online(stores):
    stores.run()
    own = stores.rows[stores.rows["store"] == "s09"]
    published = shapjobs.load(stores.job, version="s09")
    for explainer in (
        shapjobs.Explainer.from_job(stores.job, version="s09"),
        shapjobs.Explainer.from_output(stores.output, version="s09"),
    ):
        assert_allclose(explainer(own).values, published.values, atol=1e-6)
    with pytest.raises(JobRefused, match="Pass one `version`"):
        shapjobs.load(stores.job)
    with pytest.raises(JobRefused, match="'s99'"):
        shapjobs.load(stores.job, version="s99")
    assert shapjobs.load(stores.job, keys={"id": [90, 91]}).fill_id == published.fill_id


def test_init_takes_the_column(stores, cli, monkeypatch):
    monkeypatch.chdir(stores.folder)
    given = "init", "new.yaml", "--model", "models/{version}.txt", "--data", "days", "--fill", "interventional"
    assert "--version-column" in cli(*given, "--background", "training/{version}.parquet")[2]
    assert cli(*given, "--background", "training/{version}.parquet", "--version-column", "store")[0] == 0
    assert "24 versions" in cli("plan", "new.yaml")[1]


def test_refusals(stores, monkeypatch):
    monkeypatch.setattr(model_versions, "MOST_VERSIONS", 23)
    with pytest.raises(JobRefused, match="over 23 models"):
        stores.run()
    with pytest.raises(JobRefused, match=r"fill\.background needs a model\.version_column"):
        stores.set(model={"path": "models/s00.txt", "version_column": None}).run()
