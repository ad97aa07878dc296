"""What the driver asks of a real S3 server, and what it leaves when some of that is refused."""

import datetime as dt
import json
import re
import time
import uuid

import fsspec
import pytest

import shapjobs
from shapjobs import RunFailed
from shapjobs.pipeline.request import Request
from shapjobs.storage.locate import locate
from tests.crashes import STRIDE, Killed, killed_while_publishing
from tests.jobs import states
from tests.pipeline import stages
from tests.pipeline.processes import EVERY_ROW
from tests.servers import S3Server
from tests.storage.buckets import ids, listed_ids, upload
from tests.storage.proxy import Proxy
from tests.storage.stores import reached_with

pytestmark = [pytest.mark.slow, pytest.mark.services]


@pytest.fixture(scope="module")
def shared_proxy(tmp_path_factory):
    with (
        S3Server(tmp_path_factory.mktemp("s3")) as server,
        Proxy(int(server.url.rpartition(":")[2])) as proxy,
        reached_with("s3", S3Server.settings_for(proxy.url)) as client,
    ):
        client.mkdir("tests")
        yield proxy
    fsspec.get_filesystem_class("s3").clear_instance_cache()


@pytest.fixture
def proxy(shared_proxy):
    yield shared_proxy
    shared_proxy.refused = None


@pytest.fixture
def bucket(proxy):
    return locate(f"s3://tests/{uuid.uuid4().hex}")


def deliver(bucket, day, rows):
    (bucket / f"days/date={dt.date(2024, 3, 1) + dt.timedelta(day)}/part.parquet").write_bytes(rows.to_parquet())


def requests_of(proxy, action):
    proxy.requests = []
    action()
    return [request.line for request in proxy.requests]


def test_a_night_and_status_ask_as_much_after_many_days_as_after_few(daily, bucket, proxy, cli):
    def night(day):
        for earlier in range(3, day):
            deliver(bucket, earlier, daily.rows[:20])
        daily.run()
        deliver(bucket, day, daily.rows[:20])
        request = Request(scheduled_at=dt.datetime(2024, 3, 1, tzinfo=dt.UTC) + dt.timedelta(day))
        actions = lambda: stages.run_stages(daily.job, request), lambda: cli("status", daily.job)
        return [len(requests_of(proxy, action)) for action in actions]

    upload(daily, bucket).set(monitor={"baseline": {"days": 2}}, schedule={"lookback_days": 2})
    assert night(4) == night(24)


def test_the_driver_reads_no_rows_of_a_day_that_is_named_or_mirrored(daily, bucket, proxy):
    upload(daily, bucket).set(output={"mirror": {"format": "delta", "path": str(bucket / "mirror")}}).run()
    lines = requests_of(proxy, lambda: daily.run(date="2024-03-01", to="2024-03-03"))
    assert any(line.startswith("LIST") and "explanations" in line for line in lines)
    assert not [line for line in lines if re.match(r"GET .*/part-\d+", line)]


def test_a_named_day_is_repaired_if_a_file_was_written_again(daily, bucket, cli):
    upload(daily, bucket).run()
    folder = bucket / "out/explanations/date=2024-03-02"
    part = folder / next(name for name in folder.files() if name.endswith(".parquet"))
    time.sleep(1.1)  # S3 gives times in whole seconds
    part.write_bytes(part.read_bytes()[::-1])
    assert states(daily.run(date="2024-03-02"))[0] == "published"
    assert (cli("verify", daily.job)[0], ids(bucket)) == (0, EVERY_ROW)


def test_plan_projects_about_the_requests_and_bytes_that_a_run_takes(daily, bucket, proxy, cli):
    upload(daily, bucket).set(cluster={"shard_rows": 20})
    planned = json.loads(cli("plan", daily.job, "--json")[1])
    assert planned["requests"] == pytest.approx(len(requests_of(proxy, daily.run)), rel=0.3)
    assert planned["copied_bytes"] == planned["output_bytes"]
    assert json.loads(cli("plan", daily.job, "--force", "--json")[1])["copied_bytes"] > 2 * planned["output_bytes"]


@pytest.fixture
def published(project, bucket):
    upload(project, bucket).set(cluster={"shard_rows": 100}).run()
    return project


def test_a_copy_that_the_store_refuses_costs_no_row(published, bucket, proxy):
    proxy.refused = r"COPY .*/out/explanations/part-00002"
    assert states(published.run(force=True)) == ["published"]
    assert listed_ids(bucket) == (EVERY_ROW, True)


@pytest.mark.parametrize("refused", ["out/explanations/", "out/state/history/"])
def test_old_rows_stay_where_the_new_ones_cannot_be_written(published, bucket, proxy, refused):
    before = (bucket / "out/explanations").files()
    proxy.refused = f"(COPY|PUT) .*/{refused}"
    with pytest.raises(RunFailed, match=r"half done.*old rows, or only some rows, in .*explanations"):
        published.run(force=True)
    assert (bucket / "out/explanations").files() == before


def test_a_commit_that_fails_half_way_says_so_until_a_run_finishes_it(published, bucket, proxy, cli):
    proxy.refused = r"(COPY|PUT) .*/out/explanations/part-00002"
    status, _, said = cli("run", published.job, "--force")
    assert status == 1
    assert "the commit is half done" in said
    assert "only some rows, in explanations, runs." in said
    assert ids(bucket) == EVERY_ROW
    assert listed_ids(bucket)[1] is False
    assert "stopped half way" in cli("status", published.job)[1]
    proxy.refused = None
    assert states(published.run()) == ["unchanged"]
    assert listed_ids(bucket) == (EVERY_ROW, True)
    assert "half way" not in cli("status", published.job)[1]


@pytest.mark.parametrize("step", range(20, 330, 9 * STRIDE))
def test_a_kill_among_many_commits_doubles_no_row_that_has_moved(daily, bucket, cli, step):
    """Six days give rows to six others."""
    upload(daily, bucket)
    for day in range(12):
        deliver(bucket, day, daily.rows[50 * day : 50 * day + 50])
    daily.run()
    for day in range(0, 12, 2):
        deliver(bucket, day, daily.rows[50 * day : 50 * day + 70])
        deliver(bucket, day + 1, daily.rows[50 * day + 70 : 50 * day + 100])
    with killed_while_publishing(step), pytest.raises(Killed):
        daily.run()
    for found in (ids(bucket), listed_ids(bucket)[0]):
        assert len(set(found)) == len(found)
    daily.run()
    assert (ids(bucket), listed_ids(bucket)[0], cli("verify", daily.job)[0]) == (EVERY_ROW, EVERY_ROW, 0)
    assert len(shapjobs.read(str(bucket / "out"), "2024-03-01")) == 70
