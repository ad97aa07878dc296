"""What an earlier release stored must open, whole, in every later one. Never regenerate these folders."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import shapjobs
from shapjobs.output.store.migrations import FORMAT_VERSION
from tests.jobs import states, values_of

TABLES = {"explanations": 20, "rejected": 0, "summary": 18, "drift": 6, "reasons": 20, "interactions": 60, "runs": 2}


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(tmp_path, request):
    """Two days of the ten houses, with the keys that CHANGELOG.md asks of their job."""
    job = (
        shutil.copytree(Path(__file__).parents[2] / "stored" / f"format-{request.param}", tmp_path / "job") / "job.yaml"
    )
    job.write_text(job.read_text().replace("reasons: {top: 2}", "reasons: {top: 2, adverse: higher}"))
    job.write_text(job.read_text().replace("date_column: date}", "date_column: date, retention_days: forever}"))
    return job


def test_every_table_opens(stored, cli):
    assert {name: len(shapjobs.read(stored.parent / "out", table=name)) for name in TABLES} == TABLES
    assert_allclose(values_of(shapjobs.read(stored.parent / "out"))[0], [37, 7, 0], atol=1e-5)
    assert [cli(name, stored)[0] for name in ("verify", "report")] == [0, 0]
    assert json.loads(cli("show", stored, 0, "--json")[1])["rows"][0]["base_value"] == 136


@pytest.mark.cluster
def test_the_job_goes_on_from_it(stored):
    assert states(shapjobs.run(stored)) == ["unchanged"] * 2
    first = stored.parent / "houses/date=2024-03-01"
    shutil.copytree(first, first.with_name("date=2024-03-03"))
    assert states(shapjobs.run(stored))[2] == "published"
    assert set(shapjobs.read(stored.parent / "out", "2024-03-03", table="drift")["baseline_days"].to_pylist()) == {2}


def test_its_days_are_a_baseline_without_interactions_too(stored):
    stored.write_text(stored.read_text().replace("interactions: all", "cluster: {executor: serial}"))
    shutil.copytree(first := stored.parent / "houses/date=2024-03-01", first.with_name("date=2024-03-03"))
    assert states(shapjobs.run(stored)) == ["kept", "kept", "published"]
    assert set(shapjobs.read(stored.parent / "out", "2024-03-03", table="drift")["baseline_days"].to_pylist()) == {2}


def test_its_reasons_are_rebuilt_from_its_explanations(stored):
    before = shapjobs.read(stored.parent / "out")
    stored.write_text(stored.read_text().replace("top: 2", "top: 1") + "cluster: {executor: serial}\n")
    assert states(shapjobs.run(stored, "2024-03-01", to="2024-03-02")) == ["refreshed"] * 2
    assert set(shapjobs.read(stored.parent / "out", table="reasons")["rank"].to_pylist()) == {1}
    assert shapjobs.read(stored.parent / "out") == before


@pytest.mark.cluster
def test_a_day_is_restated_with_its_frozen_model_and_background(stored):
    houses = pd.read_parquet(path := stored.parent / "houses/date=2024-03-02/part.parquet")
    houses[:1].to_parquet(path)
    houses[5:].to_parquet(stored.parent / "background.parquet")
    assert states(shapjobs.run(stored)) == ["kept", "published"]
    assert_allclose(values_of(shapjobs.read(stored.parent / "out", "2024-03-02")), [[37, 7, 0]], atol=1e-5)


def test_a_changed_number_in_a_manifest_is_noticed(stored, cli):
    path = stored.parent / "out/state/manifests/date=2024-03-01/000001.json"
    path.write_text(re.sub(r'("explained": ?)10', r"\g<1>11", path.read_text()))
    assert f"{path} is damaged" in cli("verify", stored)[2]


@pytest.mark.parametrize("stored", range(4, FORMAT_VERSION + 1), indirect=True)
def test_its_history_opens_and_its_erasure_holds(stored):
    """The second day was explained twice, and then the house 99 was forgotten."""
    out = stored.parent / "out"
    first = json.loads((out / "state/manifests/date=2024-03-02/000001.json").read_text())
    then = shapjobs.read(out, "2024-03-02", as_of=first["published_at"])
    assert (set(then["run_id"].to_pylist()), len(then)) == ({first["run_id"]}, 10)
    stored.write_text(stored.read_text() + "cluster: {executor: serial}\n")
    result = shapjobs.run(stored, "2024-03-02", force=True)
    assert (result.rows_explained, result.rows_filtered) == (10, 1)


@pytest.mark.parametrize("has_input", [True, False])
def test_an_erasure_counts_its_sums_again_or_says_that_it_cannot(stored, cli, has_input):
    """Only from format 5 on does a day know its rows' segments without its input."""
    out = stored.parent / "out"
    knows_segments = has_input or (out / "membership").exists()
    if not has_input:
        shutil.rmtree(stored.parent / "houses")
    (stored.parent / "keys.csv").write_text("id\n0\n")
    cli("forget", stored, "--keys", stored.parent / "keys.csv")  # the house is in the background too
    summary = shapjobs.read(out, "2024-03-01", table="summary").to_pandas().query("feature == feature[0]")
    assert summary["rows"][0] == 9
    assert summary["mean"][0] == pytest.approx(values_of(shapjobs.read(out, "2024-03-01"))[:, 0].mean())
    assert summary["rows"][1:].sum() == (9 if knows_segments else 0)
    assert [cli(name, stored)[0] for name in ("verify", "report")] == [0, 0]


def test_its_reasons_do_not_pass_to_another_scale_and_are_redone_without_its_input(stored):
    job = stored.read_text().replace("top: 2", "top: 1") + "cluster: {executor: serial}\n"
    stored.write_text(job.replace("path: model.json", "path: model.json, points: {offset: 0, factor: -1}"))
    with pytest.raises(shapjobs.JobRefused, match="would pass unchanged"):
        shapjobs.run(stored, force=True)
    stored.write_text(job)
    shutil.rmtree(stored.parent / "houses")
    assert states(shapjobs.run(stored, "2024-03-01", to="2024-03-02", only="reasons")) == ["refreshed"] * 2
    assert set(shapjobs.read(stored.parent / "out", table="reasons")["rank"].to_pylist()) == {1}
