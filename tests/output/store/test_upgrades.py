"""A folder of release 2 whose job leans on all that was then implied. CHANGELOG.md has the steps taken here."""

import datetime as dt
import shutil
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import shapjobs
from tests.jobs import states

STEPS = {
    "reasons.adverse": ("reasons: {top: 2}", "reasons: {top: 2, adverse: higher}"),
    "input.source_timezone": ("timezone: Asia/Tokyo", "timezone: Asia/Tokyo, source_timezone: Asia/Tokyo"),
    "model.files": ("format: python", "format: python, files: [rates.py]"),
}


@pytest.fixture
def job(tmp_path):
    return shutil.copytree(Path(__file__).parents[2] / "stored/format-3-implied", tmp_path / "job") / "job.yaml"


def edit(job, old, new):
    assert old in job.read_text()
    job.write_text(job.read_text().replace(old, new))


@pytest.fixture
def upgraded(job, cli):
    for key, step in STEPS.items():
        status, _, said = cli("run", job)
        assert status == 2, said
        assert key in said, said
        edit(job, *step)
    edit(job, "psi: 0.25", "mode: thresholds")
    return job


def published(job):
    files = (job.parent / "out").rglob("*")
    return {path: path.read_bytes() for path in files if path.is_file() and "state" not in path.parts}


def test_each_refusal_names_its_step_and_then_the_days_stay_as_they_are(upgraded, cli):
    before = published(upgraded)
    assert states(shapjobs.run(upgraded)) == ["kept"] * 2
    after = published(upgraded)
    assert before.items() <= after.items() and cli("verify", upgraded)[0] == 0
    assert all("scores" in path.parts for path in after.keys() - before.keys())
    scores = (
        shapjobs.read(upgraded.parent / "out", table="scores")
        .to_pandas()
        .query("segment_column.isna()")
        .set_index("date")
    )
    means = shapjobs.read(upgraded.parent / "out").to_pandas().groupby("date")["prediction"].mean()
    assert scores["mean"].to_dict() == pytest.approx(means.to_dict()) and not scores["alert"].any()


@pytest.mark.slow
def test_old_days_keep_their_frozen_helper_and_are_a_baseline_for_new_ones(upgraded):
    (upgraded.parent / "rates.py").write_text("PER_ROOM = 7\n")
    rows = pd.read_parquet(upgraded.parent / "houses/part.parquet")
    late = rows[:2].assign(id=[100, 101], bedrooms=1, at=pd.to_datetime(["2024-03-01 23:00", "2024-03-03 01:00"]))
    late.to_parquet(upgraded.parent / "houses/late.parquet")
    assert states(shapjobs.run(upgraded)) == ["published", "refreshed", "published"]
    out = upgraded.parent / "out"
    assert_allclose(shapjobs.read(out).sort_by("id")["prediction"][-2:], [185, 187])
    assert set(shapjobs.read(out, "2024-03-03", table="drift")["baseline_days"].to_pylist()) == {2}
    for table in ("explanations", "reasons", "summary", "drift", "runs", "lineage", "rejected"):
        files = f"{out}/{table}/*/*.parquet"
        counts = len(pl.read_parquet(files)), len(duckdb.sql(f"from '{files}'").df()), len(pd.read_parquet(out / table))
        assert counts == (len(shapjobs.read(out, table=table)),) * 3


@pytest.fixture
def erased(tmp_path):
    """Release 2 has forgotten the key 3, and keeps a mirror that names only its job."""
    return shutil.copytree(Path(__file__).parents[2] / "stored/format-3-erased", tmp_path / "job") / "job.yaml"


def test_an_old_erasure_applies_without_a_secret_and_the_old_mirror_goes_on(erased, cli, monkeypatch):
    monkeypatch.delenv("SHAPJOBS_ERASURE_SECRET")
    then = dt.datetime.now(dt.UTC)
    shapjobs.run(erased, force=True)
    mirror = pl.read_delta(str(erased.parent / "mirror/explanations"))
    old, new = (shapjobs.read(erased.parent / "out", as_of=time) for time in (then, None))
    assert sorted(mirror["id"]) == old["id"].to_pylist() == new["id"].to_pylist() == [0, 1, 2, 4]
    assert old["run_id"] != new["run_id"]
    assert cli("verify", erased)[0] == 0


def test_an_old_mirror_is_refused_to_another_output_of_the_same_name(erased):
    edit(erased, "path: out", "path: second")
    with pytest.raises(shapjobs.JobRefused, match="mirror of another output"):
        shapjobs.run(erased)
