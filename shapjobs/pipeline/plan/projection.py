"""Estimates how long a run takes on a cluster, and so how finely to cut it. docs/guides/clusters.md has the formula.

benchmarks/object_store.py measures the driver's cost of a shard and of a day. The other costs below are estimates.
"""

import math
from dataclasses import dataclass

import numpy as np

from shapjobs.storage.location import Location

SHARD_SECONDS = (0.4, 60.0)  # long enough to dwarf a task's overhead; short enough to lose little in a crash
MOST_ROUNDS = 8  # shards per worker, unless that would make them too long
DRIVER_SECONDS = 0.01  # for each shard: to send it, to take its receipt and to ask for its files to be copied


@dataclass(frozen=True)
class StorageCosts:
    """Holds what it costs to use one kind of storage."""

    shard_seconds: float  # a worker's wait in each shard, to open its input and to write its files
    day_seconds: float  # to publish a day, among many
    commit_seconds: float  # to publish the last day, and to end the run
    copied_bytes_a_second: float  # by the store itself, over all the copies that are under way

    @staticmethod
    def of(output: Location) -> "StorageCosts":
        return OBJECT_STORE if output.is_remote else DISK


DISK = StorageCosts(0.02, 0.06, 0.1, math.inf)  # it links files, and does not copy them
OBJECT_STORE = StorageCosts(0.3, 0.25, 1.5, 64 * 50e6)  # 64 copies at once, each at an assumed 50 MB a second

RUN_REQUESTS, DAY_REQUESTS = 60, 42  # made by the driver, besides one copy for each of the workers' files
BASELINE_DAY_REQUESTS = 3
SHARD_REQUESTS = 4  # made by a worker, besides one for each file that it writes


def explaining_seconds(
    work_seconds: float, workers: int, shards: int | np.ndarray, storage: StorageCosts
) -> np.ndarray:
    """Project the time that the workers take for the work. Half a round is added, since they never end together."""
    rounds = np.ceil(shards / workers) + 0.5
    return rounds * (work_seconds / shards + storage.shard_seconds) + DRIVER_SECONDS * shards


def best_shard_count(work_seconds: float, workers: int, storage: StorageCosts) -> int:
    """Return the number of shards that ends soonest. More workers only add to the choice, so they are never slower."""
    fewest, most = (max(math.ceil(work_seconds / seconds), 1) for seconds in reversed(SHARD_SECONDS))
    counts = np.arange(fewest, min(max(fewest + workers, MOST_ROUNDS * workers), most) + 1)
    return int(counts[np.argmin(explaining_seconds(work_seconds, workers, counts, storage))])


def publishing_seconds(days: int, output_bytes: int, storage: StorageCosts) -> float:
    """Project the driver's time for publishing. The workers go on during all days but the last."""
    if not days:
        return 0
    return storage.commit_seconds + days * storage.day_seconds + output_bytes / storage.copied_bytes_a_second


def request_count(days: int, baseline_days: int, shards: int, files: int, replaced_files: int) -> int:
    """Project all requests to an object store. Each new file is written and copied, and each replaced one copied."""
    for_the_days = RUN_REQUESTS + days * DAY_REQUESTS + baseline_days * BASELINE_DAY_REQUESTS
    return for_the_days + shards * SHARD_REQUESTS + 2 * files + replaced_files
