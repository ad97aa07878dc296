"""What a day's sums say after an erasure or an expiry. The oracle is a job that never had the erased rows."""

import datetime as dt
import shutil
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shapjobs
from tests.jobs import states
from tests.pipeline.record import Ledger, date_of, now

OF_INPUTS = ["null_rate", "constant", "input_min", "input_mean", "input_max"]
ERASED = [0, 3, 59]


def people():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": range(60),
            "x": random.normal(size=60),
            "store": ["a", "b", "b"] * 20,
            "channel": ["web", None] * 20 + ["shop"] * 19 + ["phone"],
            "employer": ["Acme"] * 30 + ["Zenith"] * 30,
            "decision": random.choice(["declined", "approved"], 60),
        }
    )


def published(folder, rows, **sections):
    folder.mkdir()
    ledger = Ledger(folder)
    for name, number in (("a.py", 1), ("b.py", 1), ("old.py", -1)):  # the versions have one model_id
        ledger.model(number, name)
    ledger.settings["monitor"] = {"segments": ["channel", "employer"]}
    ledger.settings["input"]["keep"] = ["employer"]
    for name, keys in sections.items():
        ledger.settings[name] = ledger.settings.get(name, {}) | keys
    ledger.deliver_columns(1, **rows)
    ledger.run()
    return ledger


def lines(ledger, name, **options):
    table = ledger.table(name, 1, **options).drop(columns=["run_id"])
    labels = [each for each in ("model_version", "segment_column", "segment", "direction", "feature") if each in table]
    return table.sort_values(labels).reset_index(drop=True)


JOBS = {
    "versions and a filter": {
        "model": {"path": "{version}.py", "version_column": "store"},
        "reasons": {"adverse": "higher", "when": {"filters": [["decision", "=", "declined"]]}},
        "cluster": {"shard_rows": 25},
    },
    "two models' decisions": {
        "model": {"minus": {"path": "old.py", "format": "python", "features": ["x"]}},
        "reasons": {"adverse": "higher", "when": {"above": 0}},
        "output": {"layout": "wide"},
    },
}


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("has_input", [True, False])
def test_the_sums_are_those_of_the_rows_that_remain(tmp_path, job, has_input):
    ledger = published(tmp_path / "all", people(), **JOBS[job])
    then = now()
    ledger.run(force=True)
    oracle = published(tmp_path / "others", people().drop(ERASED), **JOBS[job])
    if not has_input:
        shutil.rmtree(ledger.folder / "days")
    assert ledger.forget(*ERASED)[0] == 0
    for name in ("summary", "scores", *(["swaps"] if "minus" in JOBS[job]["model"] else [])):
        expected = lines(oracle, name)
        for found, knows_inputs in ((lines(ledger, name), has_input), (lines(ledger, name, as_of=then), False)):
            unknown = OF_INPUTS if name == "summary" and not knows_inputs else []
            pd.testing.assert_frame_equal(found.drop(columns=unknown), expected.drop(columns=unknown))
            for column in unknown:
                assert found[column][found["segment_column"].isna()].isna().all()
                assert found[column][found["segment"] == "shop"].tolist() == pytest.approx(
                    expected[column][expected["segment"] == "shop"].tolist()
                )
    assert [ledger.command(name)[0] for name in ("verify", "report")] == [0, 0]


def test_an_expired_day_says_nothing_of_single_rows_and_is_still_a_baseline(tmp_path):
    ledger = published(tmp_path / "job", people(), output={"keep_days": 1})
    then = now()
    ledger.run(force=True)
    ledger.deliver_columns(2, **people().assign(x=people()["x"] + 5))
    result = ledger.run()
    assert states(result) == ["expired", "published"]
    assert "its mean rose" in result.days[1].alerts["the score"]
    for options in ({}, {"as_of": then}):
        summary, scores = (lines(ledger, name, **options) for name in ("summary", "scores"))
        assert set(summary["segment"].dropna()) == set(scores["segment"].dropna()) == {"web", "shop", "Acme", "Zenith"}
        assert summary[["input_min", "input_max"]].isna().all(axis=None) and summary["input_mean"].notna().all()
        assert scores[["p05", "p50", "percentiles"]].isna().all(axis=None)
    (ledger.folder / "keys.csv").write_text("employer\nAcme\n")
    assert ledger.command("forget", "--keys", ledger.folder / "keys.csv", "--by", "employer")[0] == 0
    assert "Acme" not in {*lines(ledger, "summary", as_of=then)["segment"], *lines(ledger, "scores")["segment"]}
    assert "Zenith" in set(lines(ledger, "summary")["segment"])
    assert ledger.command("report")[0] == 0


def test_diff_says_which_days_it_leaves_out(tmp_path):
    ledger = published(tmp_path / "job", people(), output={"keep_days": 1})
    ledger.deliver_columns(2, **people().assign(channel=["phone", "web"] * 30))
    ledger.run()
    found = shapjobs.diff(ledger.job, segment="channel=phone")
    assert (found.a.rows, found.a.days, found.b.rows) == (30, 1, 30)
    assert "1 day(s) of channel = phone, from 2024-03-01 on, are left out" in found.notes[0]


def test_a_day_that_expires_at_once_is_reported_as_expired(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.settings["output"]["keep_days"] = 2
    for day in (1, 2, 3):
        ledger.deliver(day, {day: 1})
    assert states(ledger.run()) == ["expired", "published", "published"]


def test_an_erasure_covers_its_own_day_and_those_published_ahead_but_no_other(tmp_path):
    ledger = Ledger(tmp_path)
    today = (max(dt.date.today(), now().date()) - date_of(0)).days
    ledger.deliver(today + 9, {1: 1, 2: 1})
    ledger.run()
    assert ledger.forget(1)[0] == 0
    for day in (today, today + 2, today + 9):
        ledger.deliver(day, {1: 2, 2: 2})
    ledger.run()
    assert [(day - today, key) for day, key, _ in ledger.read()] == [(0, 2), (2, 1), (2, 2), (9, 2)]


UUIDS = [uuid.UUID(int=number) for number in (1, 2)]


@pytest.mark.parametrize(
    ("first", "second", "typed"),
    [
        (pa.array([Decimal("1.00"), Decimal("2.00")]), pa.array([1, 2]), "2"),
        (pa.array([1, 2]), pa.array([Decimal("1.0"), Decimal("2.0")]), "2.00"),
        (pa.array([1.0, 2.0]), pa.array(["1", "2"]), "2"),
        (pa.array(map(str, UUIDS)), pa.array([each.bytes for each in UUIDS], pa.binary(16)), str(UUIDS[1])),
    ],
)
def test_a_key_is_found_whichever_type_a_day_has_it_in(tmp_path, first, second, typed):
    ledger = Ledger(tmp_path)
    for day, keys in enumerate((first, second), 1):
        (folder := tmp_path / f"days/date={date_of(day)}").mkdir(parents=True)
        pq.write_table(pa.table({"id": keys, "x": [1.0, 2.0]}), folder / "part.parquet")
        ledger.run()
        assert ledger.command("show", typed, "--date", date_of(day))[0] == 0
    assert ledger.forget(typed)[0] == 0
    ledger.run(force=True)
    assert [ledger.table("explanations", day)["prediction"].tolist() for day in (1, 2)] == [[1], [1]]


def test_a_frozen_background_is_searched_by_its_keys_after_its_source_is_erased(tmp_path):
    people().to_parquet(tmp_path / "train.parquet")
    fill = {"kind": "interventional", "reference": None, "background": {"path": str(tmp_path / "train.parquet")}}
    ledger = published(tmp_path / "job", people()[:5], fill=fill)
    frozen = set((ledger.folder / "out/state/objects").iterdir())
    people().drop(42).to_parquet(tmp_path / "train.parquet")
    status, said = ledger.forget(42)
    assert status == 1
    assert "a frozen background holds one of these rows" in said
    ledger.run(1, 1)
    assert len(frozen - set((ledger.folder / "out/state/objects").iterdir())) == 2  # its rows and its keys
    assert ledger.forget(42)[0] == 0
