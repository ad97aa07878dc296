"""`shapjobs forget` and `output.keep_days`."""

import datetime as dt
import json
import shutil
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import shapjobs
from shapjobs import JobRefused
from shapjobs.output.store import commit
from shapjobs.pipeline.publish.publisher import Publisher
from shapjobs.storage.local import LocalLocation
from tests.crashes import CHANGES, Killed, killed_while_publishing
from tests.jobs import explained_days, states
from tests.pipeline.record import Ledger, text_of

GONE = ["customer-0007", "customer-0407"]
MIRROR = {"mirror": {"format": "delta", "path": "mirror"}}


@pytest.fixture
def customers(daily):
    daily.rows = daily.rows.assign(id=[f"customer-{i:04}" for i in range(600)])
    for day in range(3):
        daily.deliver(f"2024-03-0{day + 1}", daily.rows[200 * day : 200 * day + 200])
    (daily.folder / "keys.csv").write_text("\n".join(["id", *GONE, "customer-9999"]))
    return daily.set(reasons={"adverse": "higher", "top": 2}, interactions={"top": 1}, cluster={"shard_rows": 100})


def forget(cli, project, name="keys.csv", *flags):
    return cli("forget", project.job, "--keys", project.folder / name, "--json", *flags)


def holders(project):
    """Every file that we wrote, of any version, in which a forgotten key can still be read."""
    files = [path for name in ("out", "mirror") for path in (project.folder / name).rglob("*") if path.is_file()]
    return [path for path in files if any(key in text_of(path) for key in GONE)]


def others(project):
    return sorted(set(project.rows["id"]) - set(GONE))


@pytest.mark.slow
def test_rows_are_erased_everywhere_and_stay_away(customers, cli):
    customers.set(output=MIRROR).run()
    customers.run(force=True)  # the mirror now has an older version
    with pytest.raises(Killed), killed_while_publishing(0):  # and staging has rows
        customers.run(date="2024-03-01", force=True)
    cli("report", customers.job)
    before, kept = customers.published(), customers.read().to_pandas().query("id not in @GONE")
    assert {"staging", "mirror", "interactions"} <= {part for path in holders(customers) for part in path.parts}
    done = json.loads(forget(cli, customers)[1])
    assert (done["keys"], done["keys_found"], done["rows"]["explanations"], done["days"]) == (3, 2, 2, 2)
    assert done["not_found"] == ["'customer-9999'"]
    assert "background" in " ".join(done["unreached"])
    assert holders(customers) == []
    assert not (customers.output / "report.html").exists()
    rewritten = [path for path in before.keys() - customers.published().keys() if "explanations" in path.parts]
    assert len(rewritten) == 2
    pd.testing.assert_frame_equal(customers.read().to_pandas(), kept.reset_index(drop=True))
    assert cli("verify", customers.job)[0] == 0
    assert states(customers.run()) == ["unchanged"] * 3
    customers.deliver("2024-03-04", customers.rows[7:8])
    customers.run(force=True)
    assert (
        customers.ids()
        == sorted(pl.read_delta(str(customers.folder / "mirror/explanations"))["id"])
        == others(customers)
    )
    assert holders(customers) == []


@pytest.mark.slow
def test_a_rejected_row_is_forgotten_too(customers, cli):
    rows = customers.rows[:200].astype({"city": object})
    rows.loc[7, "city"] = "Atlantis"
    customers.deliver("2024-03-01", rows)
    customers.set(input={"bad_rows": {"max_fraction": 0.1}}).run()
    assert json.loads(forget(cli, customers)[1])["rows"]["rejected"] == 1
    assert holders(customers) == []


@pytest.mark.parametrize("step", [1, 3, 6, 10, 15, 21])
@pytest.mark.slow
def test_the_next_run_finishes_a_killed_forget(customers, cli, monkeypatch, step):
    customers.run()
    steps = iter(range(step))

    def guarded(change):
        def attempt(*arguments, **options):
            if any(customers.output.glob("state/forgotten/" + "?" * 64)) and next(steps, None) is None:
                raise Killed
            return change(*arguments, **options)

        return attempt

    with monkeypatch.context() as patch, pytest.raises(Killed):
        for owner, name in CHANGES:
            patch.setattr(owner, name, guarded(getattr(owner, name)))
        forget(cli, customers)
    customers.run(date="2024-03-02")
    assert (holders(customers), customers.ids(), cli("verify", customers.job)[0]) == ([], others(customers), 0)


@pytest.mark.slow
def test_a_run_that_was_under_way_does_not_bring_rows_back(customers, cli, monkeypatch):
    def take(publisher, days, original=Publisher.take):
        if days:
            monkeypatch.setattr(Publisher, "take", original)
            forget(cli, customers)
        return original(publisher, days)

    customers.run(date="2024-03-02")
    monkeypatch.setattr(Publisher, "take", take)
    cli("run", customers.job)
    assert holders(customers) == []
    customers.run()
    assert (holders(customers), customers.ids()) == ([], others(customers))


@pytest.mark.parametrize(
    "content",
    [
        b"id\n7\n407\n",
        b"\xef\xbb\xbfID \r\n 7\r\n\r\n407.0\r\n",
        b'name;id\n"a;b";7\nc;407\n;\n',
        b"id\tnote\n7\tx\n407\t\n7\ty",
        b"sep=;\r\nname;id\r\na;7\r\nb;407\r\n",
        b"Requests, May 2024\n\nid\n7\n407\n",
        pd.DataFrame({"id": [7.0, 407.0]}).to_parquet(),
        pd.DataFrame({"id": ["7", "407"]}).to_parquet(),
    ],
    ids=["clean", "spreadsheet", "semicolons", "tabs", "a sep line", "a title", "floats", "text"],
)
def test_key_files_as_people_save_them(project, cli, content):
    project.rows[500:540].drop(columns="id").to_parquet(project.folder / "background.parquet")
    project.run()
    (project.folder / "keys").write_bytes(content)
    assert forget(cli, project, "keys", "--by", "id")[0] == 0
    assert set(range(600)) - set(project.ids()) == {7, 407}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"7\n407\n", "must name key columns"),
        (b"id\n", "no keys"),
        (b"id\n7\nseven\n", "seven"),
        (b"id\n1.23457E+11\n", "spreadsheet"),
        (b"id,name\n7,a\n", "'name' is not one of the keys"),
        (b"id,\n7,a\n", "'' is not one of the keys"),
        ("id\n7\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_unclear_key_file_erases_nothing(project, cli, content, cause):
    project.run()
    (project.folder / "keys").write_bytes(content)
    status, _, message = forget(cli, project, "keys")
    assert status == 2, message
    assert cause in message, message
    assert len(project.ids()) == 600, message


@pytest.fixture
def recent(daily):
    """The last three days."""
    LocalLocation(daily.folder / "days").remove()
    daily.dates = [dt.date.today() - dt.timedelta(age) for age in (3, 2, 1)]
    for place, date in enumerate(daily.dates):
        daily.deliver(date, daily.rows[200 * place : 200 * place + 200])
    return daily.set(reasons={"adverse": "higher", "top": 1}, output=MIRROR)


@pytest.mark.slow
def test_expired_days_keep_their_summaries_and_are_explained_again_only_if_named(recent, cli):
    recent.run()
    assert states(recent.set(output={"keep_days": 1}).run()) == ["expired", "expired", "unchanged"]
    assert (
        recent.ids() == sorted(pl.read_delta(str(recent.folder / "mirror/explanations"))["id"]) == list(range(400, 600))
    )
    assert [len(recent.read(table=name)["date"].unique()) for name in ("reasons", "summary", "drift", "runs")] == [
        1,
        3,
        3,
        3,
    ]
    assert [cli(name, recent.job)[0] for name in ("verify", "status", "report")] == [0, 0, 0]
    assert states(recent.run(force=True)) == ["expired", "expired", "published"]
    assert explained_days(recent.run(date=recent.dates[0])) == [recent.dates[0].day]
    assert recent.ids(date=recent.dates[0]) == list(range(200))
    recent.run()
    assert recent.ids() == list(range(400, 600))


@pytest.fixture
def branches(tmp_path):
    """Two branches, each with the customers "007" and "b"."""
    ledger = Ledger(tmp_path)
    ledger.settings["input"] |= {"keys": ["branch", "id"]}
    (folder := tmp_path / "days/date=2024-03-01").mkdir(parents=True)
    rows = pd.DataFrame({"branch": [1, 1, 2, 2], "id": ["007", "b"] * 2, "x": [1.0, 2, 3, 987654.25]})
    rows.to_parquet(folder / "part.parquet")
    ledger.run()
    return ledger


@pytest.mark.parametrize(
    ("content", "flags", "status", "left"),
    [
        ("branch,id\n1,b", [], 0, [1, 3, 987654.25]),
        ("Branch,Customer ID\n1,b", [], 2, [1, 2, 3, 987654.25]),
        ("branch\n1", [], 2, [1, 2, 3, 987654.25]),
        ("branch\n1", ["--by", "branch"], 0, [3, 987654.25]),
        ("branch\n1", ["--by", "x"], 2, [1, 2, 3, 987654.25]),
        ('branch,id\n1,"b "', [], 1, [1, 2, 3, 987654.25]),
        ("branch,id\n1,7", [], 1, [1, 2, 3, 987654.25]),
    ],
)
@pytest.mark.slow
def test_exactly_those_who_are_named_are_erased(branches, content, flags, status, left):
    (keys := branches.folder / "keys.csv").write_text(content)
    assert branches.command("forget", "--keys", keys, *flags)[0] == status
    branches.run(force=True)
    assert sorted(line[2] for line in branches.read()) == left


def test_a_dry_run_counts_and_needs_no_secret(branches, monkeypatch):
    monkeypatch.delenv("SHAPJOBS_ERASURE_SECRET")
    before = sorted(branches.folder.glob("out/**/*"))
    counted = json.loads(branches.forget("b", flags=["--by", "id", "--dry-run", "--json"])[1])
    status, said = branches.forget("b", flags=["--by", "id"])
    assert counted["rows"] == {"explanations": 2}
    assert status == 2
    assert "SHAPJOBS_ERASURE_SECRET" in said
    assert sorted(branches.folder.glob("out/**/*")) == before


def test_an_erasure_covers_the_days_up_to_it_and_only_those_need_the_secret(branches, monkeypatch):
    branches.forget("b", flags=["--by", "id"])
    first = branches.folder / "days/date=2024-03-01"
    shutil.copytree(first, first.with_name(f"date={(later := dt.date.today() + dt.timedelta(2))}"))
    monkeypatch.setenv("SHAPJOBS_ERASURE_SECRET", "another")
    assert shapjobs.run(branches.job, later).rows_explained == 4
    with pytest.raises(JobRefused, match="is not the secret"):
        branches.run(1, force=True)


@pytest.mark.slow
def test_their_inputs_go_from_the_summaries_too(branches):
    branches.settings["output"]["mirror"] = {"path": "out-mirror"}
    branches.run(force=True)
    assert branches.forget("b", flags=["--by", "id"])[0] == 0
    assert not [file for file in branches.folder.glob("out*/**/*") if file.is_file() and "987654" in text_of(file)]
    erased = shapjobs.read(branches.out, table="summary").drop(["run_id"]).to_pandas()
    branches.run(force=True)
    pd.testing.assert_frame_equal(erased, shapjobs.read(branches.out, table="summary").drop(["run_id"]).to_pandas())
    assert erased["input_max"].tolist() == [3]


@pytest.mark.slow
def test_a_row_in_the_background_takes_a_backfill(daily, cli):
    daily.run()
    (daily.folder / "keys.csv").write_text("id\n7")
    status, _, said = forget(cli, daily)
    assert status == 1
    assert "`backfill --from 2024-03-01 --to 2024-03-03`" in said
    assert 7 not in daily.ids()
    frozen = Path(said.split()[-1].rstrip("."))
    assert frozen.exists()
    assert forget(cli, daily)[0] == 1
    daily.rows[8:40].drop(columns="id").to_parquet(daily.folder / "background.parquet")
    daily.run(date="2024-03-01", to="2024-03-03")
    assert not frozen.exists()
    assert forget(cli, daily)[0] == 0
    assert cli("verify", daily.job)[0] == 0


@pytest.mark.parametrize("step", ["_predecessor", "_commit_if_staged", "settle"])
def test_an_erasure_during_a_commit_leaves_the_day_whole(branches, monkeypatch, step):
    original = getattr(commit, step)

    def interrupted(*arguments, **options):
        monkeypatch.setattr(commit, step, original)
        assert branches.forget("b", flags=["--by", "id"])[0] == 0
        return original(*arguments, **options)

    monkeypatch.setattr(commit, step, interrupted)
    branches.command("run", "--force")
    assert (branches.read(), branches.command("verify")[0]) == ([(1, "007", 1), (1, "007", 3)], 0)


@pytest.mark.slow
def test_expired_rows_leave_the_report(recent, cli):
    recent.run()
    cli("report", recent.job)
    recent.set(output={"keep_days": 1}).run()
    assert not (recent.output / "report.html").exists()
