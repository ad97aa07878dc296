"""The index saves reading manifests, and nothing rests on it."""

import gzip
import json
import shutil

import pytest

from shapjobs.output.store.layout import Store
from tests.jobs import states


@pytest.fixture
def index(daily):
    daily.run()
    return daily.output / "state/index.json.gz"


def test_an_idle_run_reads_no_manifest_and_writes_nothing(daily, index, monkeypatch):
    written = {path: path.stat().st_mtime_ns for path in daily.output.rglob("*")}
    monkeypatch.setattr(Store, "load_manifest", lambda *_: pytest.fail("a manifest was read"))
    assert states(daily.run()) == ["unchanged"] * 3
    assert {path: path.stat().st_mtime_ns for path in daily.output.rglob("*")} == written


def of_a_later_format(content):
    return gzip.compress(json.dumps(json.loads(gzip.decompress(content)) | {"format_version": 99}).encode())


@pytest.mark.parametrize(
    "spoil",
    [
        None,
        lambda content: b"",
        lambda content: content[:-20],
        lambda content: content[:200] + bytes([content[200] ^ 1]) + content[201:],
        lambda content: gzip.compress(b"[1]"),
        of_a_later_format,
    ],
)
def test_an_index_that_is_lost_or_damaged_is_made_again(daily, index, spoil):
    content = index.read_bytes()
    index.write_bytes(spoil(content)) if spoil else index.unlink()
    assert states(daily.run()) == ["unchanged"] * 3
    assert index.read_bytes() == content


def test_an_index_that_cannot_be_read_or_written_stops_nothing(daily, index):
    index.unlink()
    index.mkdir()
    assert states(daily.run()) == ["unchanged"] * 3


def test_an_old_index_hides_no_commit(daily, index):
    old = index.read_bytes()
    daily.deliver("2024-03-03", daily.rows[400:500])
    daily.deliver("2024-03-04", daily.rows[500:])
    daily.run()
    index.write_bytes(old)
    result = daily.run()
    assert states(result) == ["unchanged"] * 4
    assert [day.rows for day in result.days] == [200, 200, 100, 100]


def test_the_index_vouches_for_no_manifest_that_has_changed_or_gone(daily, index, cli):
    manifest = daily.output / "state/manifests/date=2024-03-01/000001.json"
    manifest.write_bytes(manifest.read_bytes().replace(b'"read":200', b'"read":300'))
    for folder in daily.output.glob("**/date=2024-03-03"):
        shutil.rmtree(folder)
    days = json.loads(cli("status", daily.job, "--json")[1])["days"]
    assert [day["state"] for day in days] == ["failed", "unchanged", "missing"]
