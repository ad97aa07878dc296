"""Check the projected time of explaining against a real Dask scheduler, whose workers only sleep.

python benchmarks/scheduler.py [WORKERS ...]

Each worker is a real one with its own connections. They share one process, since they need no CPU.
"""

import asyncio
import logging
import sys
import time

from common import WORK, figure, print_header, print_row, print_setup  # isort: skip

from bucket import QUIET, Process, free_ports, until
from distributed import Worker

from shapjobs.common.log import Log
from shapjobs.config.operations import ClusterSpec
from shapjobs.pipeline.executors.base import Task
from shapjobs.pipeline.executors.dask import count_slots, open_executor
from shapjobs.pipeline.plan import projection
from shapjobs.pipeline.plan.projection import OBJECT_STORE, best_shard_count, explaining_seconds

# Each of these would be a timer in every worker, and they all share one process here.
QUIETER = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "false",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "10s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "60s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED": "false",
}
WORK_SECONDS = 4000
BILLION_ROWS = {"seconds": 1e9 * 10e-6, "bytes": 143e9}  # exact trees, at 10 µs and 143 bytes a row


def sleep(seconds, cancelled):
    time.sleep(seconds)
    return seconds


async def serve_workers(address, count):
    options = {"nthreads": 1, "memory_limit": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = [await Worker(address, silence_logs=logging.ERROR, **options) for _ in range(count)]
    await asyncio.gather(*(worker.finished() for worker in workers))


def run_shards(spec):
    """Return the number of shards, the seconds that they took, and the driver's CPU seconds."""
    with open_executor(spec, 0, False, 0) as executor:
        shards = best_shard_count(WORK_SECONDS, executor.slots, OBJECT_STORE)
        seconds = WORK_SECONDS / shards + OBJECT_STORE.shard_seconds
        tasks = (Task("a shard", sleep, (seconds,), Log("benchmark"), seconds) for _ in range(shards))
        start, cpu_start = time.monotonic(), time.process_time()
        done = [outcome for outcomes in executor.run(lambda: next(tasks, None)) for _, outcome in outcomes]
        assert done == [seconds] * shards
        return shards, time.monotonic() - start, time.process_time() - cpu_start


def measure(workers):
    (port,) = free_ports(1)
    spec = ClusterSpec(address=f"tcp://127.0.0.1:{port}")
    with (
        Process(WORK / "scheduler", "dask", "scheduler", "--port", port, *QUIET),
        Process(WORK / "sleepers", sys.executable, __file__, "--serve", spec.address, workers, env=QUIETER),
    ):
        until(lambda: count_slots(spec, 30) == workers or time.sleep(2), 600)
        shards, seconds, cpu_seconds = run_shards(spec)
    projected = explaining_seconds(WORK_SECONDS, workers, shards, OBJECT_STORE)
    print_row(workers, shards, figure(projected), figure(seconds), figure(1000 * cpu_seconds / shards))


def project_a_billion_rows():
    print_header("a billion rows on so many workers", "shards", "explaining, s", "publishing, s", "in all, s")
    for workers in (100, 300, 1000, 3000):
        shards = best_shard_count(BILLION_ROWS["seconds"], workers, OBJECT_STORE)
        explaining = explaining_seconds(BILLION_ROWS["seconds"], workers, shards, OBJECT_STORE)
        publishing = projection.publishing_seconds(1, BILLION_ROWS["bytes"], OBJECT_STORE)
        print_row(f"{workers:,}", *map(figure, (shards, explaining, publishing, explaining + publishing)))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        asyncio.run(serve_workers(sys.argv[2], int(sys.argv[3])))
    print_setup("distributed")
    print_header("workers", "shards", "projected, s", "measured, s", "driver's ms a shard")
    for count in map(int, sys.argv[1:] or (100, 200, 400)):
        measure(count)
    project_a_billion_rows()
