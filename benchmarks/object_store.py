"""The driver's requests to a real S3 server, behind a proxy that counts them and delays each by 30 ms.

python benchmarks/object_store.py [--against CHECKOUT] [year] [ten_years] [backfill] [shards] [memory]

"Serial" is the longest chain of requests of which no two overlap. With --against, each case is also run with the
package in that other checkout.
"""

import argparse
import re
from pathlib import Path

from common import CHECKOUT, figure, print_header, print_row, print_setup  # isort: skip

from bucket import date_of, open_bucket

# A scheduled night: it does its own day, and looks a week back.
NIGHT = """
import datetime as dt, sys
from shapjobs.config.load import load_job
from shapjobs.pipeline.driver import Caller, Orchestrator, run_job
from shapjobs.pipeline.request import Request
request = Request(scheduled_at=dt.datetime.fromisoformat(sys.argv[2] + "T02:00Z"))
assert len(run_job(load_job(sys.argv[1]), request, Caller(), Orchestrator()).written) == 1
"""
SHAPJOBS = ("-m", "shapjobs")
ROWS_A_SHARD = 20


def report(case, checkout, measured):
    numbers = len(measured.requests), measured.serial, measured.cpu_seconds, measured.seconds
    print_row(case, label(checkout), *map(figure, numbers))


def label(checkout):
    return "this" if checkout == CHECKOUT else checkout.name


def publish_history(bucket, name, days):
    """Return how many days there are. Each night that has been measured has added one."""
    count = max(len((bucket.root / name / "days").children()), days)
    if len((bucket.root / name / "out/state/manifests").children()) < count:
        bucket.deliver(name, range(1, count))
        bucket.deliver(name, [0], rows_a_day=101)  # so that one key is only in the oldest day
    bucket.measure(*SHAPJOBS, "run", bucket.job(name, executor="serial"), is_direct=True)
    return count


def night(bucket, checkout, name, days):
    count = publish_history(bucket, name, days)
    bucket.deliver(name, [count])
    with bucket.cluster(checkout) as address:
        job = bucket.job(name, address=address)
        report(
            f"one night, {days:,} days", checkout, bucket.measure("-c", NIGHT, job, date_of(count), checkout=checkout)
        )
    return job


def year(bucket, checkout):
    job = night(bucket, checkout, "year", 365)
    for command, *more in (["status"], ["run"], ["show", 100], ["report"], ["verify"]):
        measured = bucket.measure(*SHAPJOBS, command, job, *more, checkout=checkout)
        report(f"`{command}`, 365 days", checkout, measured)


def ten_years(bucket, checkout):
    night(bucket, checkout, "decade", 3650)


def backfilled(bucket, checkout, address, days, **options):
    (bucket.root / "backfill/out").remove()
    known = len((bucket.root / "backfill/days").children())
    bucket.deliver("backfill", range(known, days))
    span = "--from", date_of(0), "--to", date_of(days - 1)
    job = bucket.job("backfill", address=address)
    return bucket.measure(*SHAPJOBS, "backfill", job, *span, checkout=checkout, **options)


def backfill(bucket, checkout, few=30, many=90):
    with bucket.cluster(checkout) as address:
        backfilled(bucket, checkout, address, 2)  # the worker loads its libraries
        first, second = (backfilled(bucket, checkout, address, days) for days in (few, many))
    report_further("each further day of a backfill", checkout, first, second, many - few)


def report_further(case, checkout, first, second, count):
    pairs = ((len(each.requests), each.serial, each.cpu_seconds, each.seconds) for each in (first, second))
    print_row(case, label(checkout), *(figure((more - less) / count) for less, more in zip(*pairs, strict=True)))


def shards(bucket, checkout, few=100, many=500):
    found = []
    with bucket.cluster(checkout, threads=32) as address:
        job = bucket.job("shards", address=address, shard_rows=ROWS_A_SHARD)
        for count in (few, few, many):  # the first lets the worker load its libraries
            (bucket.root / "shards").remove()
            bucket.deliver("shards", [0], count * ROWS_A_SHARD)
            found.append(bucket.measure(*SHAPJOBS, "run", job, checkout=checkout))
        report_further("each further shard", checkout, *found[1:], many - few)
        redone = bucket.measure(*SHAPJOBS, "run", job, "--force", checkout=checkout)
    report(f"redoing a day of {many} shards", checkout, redone)
    for table in ("explanations", r"(?!state)\w+"):
        name = "`explanations`" if table.isalpha() else "any table"
        print_row(f"of that, {name} is incomplete", label(checkout), "", "", "", figure(incomplete_for(redone, table)))


def incomplete_for(measured, table):
    """The seconds from the first deletion in a table's folder to its last `_SUCCESS`."""
    folder = rf"/benchmarks/shards/out/{table}/date=[^/]*/"
    first = min(each.start for each in measured.requests if re.match(f"DELETE {folder}", each.line))
    return max(each.end for each in measured.requests if re.match(f"PUT {folder}_SUCCESS", each.line)) - first


def memory(bucket, checkout):
    with bucket.cluster(checkout) as address:
        for days in (30, 1000):
            measured = backfilled(bucket, checkout, address, days, is_direct=True)
            print_row(f"a backfill of {days:,} days", label(checkout), "", "", "", f"{measured.peak_mb:.0f} MB at most")


CASES = {case.__name__: case for case in (year, ten_years, backfill, shards, memory)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    given = parser.parse_args()
    print_setup("s3fs", "distributed")
    print_header("case", "package", "requests", "serial", "CPU, s", "wall, s")
    with open_bucket() as opened:
        for case in given.cases:
            for package in filter(None, [CHECKOUT, given.against]):
                CASES[case](opened, package.resolve())
