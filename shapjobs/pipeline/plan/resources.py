"""Decides how many workers a plan gets, of which kind, and whether their memory will do."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from shapjobs.config.operations import ClusterSpec
from shapjobs.errors import too_little_memory
from shapjobs.explainer.explainer import Explainer
from shapjobs.pipeline.executors import machine
from shapjobs.pipeline.executors.base import Executor, SerialExecutor

REMOTE_WORKERS = 32  # assumed for a cluster at an address, until the cluster says how many it has
# Processes take seconds to start and each holds its own tables, but one that dies does not end the run.
# Below this much work, threads are the better choice, since the tree kernels release the GIL.
THREADS_BELOW_SECONDS = 60
LOCKED_THREADS_BELOW_SECONDS = 8  # for a model that holds the GIL, and so gets one thread
THREADS_BELOW_DAYS = 100  # since publishing a day holds the GIL, and so would keep the threads waiting
THREADS_BELOW_BYTES = 50e6  # the size of the merged tables, since the driver and every thread each hold a copy

# benchmarks/memory.py puts the projection beside what was measured.
IDLE_BYTES = 370_000_000  # Python, with Arrow, Numba, Dask and a model's library
BYTES_A_CELL = 24  # for each cell of a batch, on its way from the input to the output


@dataclass(frozen=True)
class Demand:
    """Holds the time and the memory that one partition needs from the workers."""

    seconds: float
    memory: int = IDLE_BYTES
    merged_bytes: int = 0  # the part of `memory` that the merged tables take
    holds_gil: bool = False

    @classmethod
    def of(cls, explainers: list[Explainer], rows: int, seconds: float, kept: int, merged_bytes: int) -> "Demand":
        """Estimate the demand of explaining `rows` rows. `kept` is the size in bytes of the models held at once."""
        batch = max(_batch_bytes(explainer, rows) for explainer in explainers)
        holds_gil = any(explainer.model.holds_gil for explainer in explainers)
        return cls(seconds, IDLE_BYTES + kept + batch + merged_bytes, merged_bytes, holds_gil)


def _batch_bytes(explainer: Explainer, rows: int) -> int:
    model = explainer.model
    players = len(explainer.players)
    values = players + (math.comb(players, 2) if explainer.fill.pairs else 0)
    return BYTES_A_CELL * (len(model.features) + len(model.outputs) * values) * min(rows, explainer.solver.batch_rows)


@dataclass(frozen=True)
class Resources:
    """Describes the workers that a run gets."""

    cluster: ClusterSpec
    workers: int = 1
    threads: bool = False  # whether local workers are threads of the driver
    memory: int = 0  # the bytes that a worker is projected to need
    lends_model: bool = False  # whether a worker thread uses the driver's copy of a model that is not thread-safe

    def open(self, tasks: int) -> AbstractContextManager[Executor]:
        """Open the executor. Unless the job sets their number, a local cluster gets no more workers than `tasks`."""
        if self.cluster.executor == "serial" or not tasks:
            return nullcontext(SerialExecutor())
        from shapjobs.pipeline.executors.dask import open_executor  # Dask is slow to import

        workers = self.cluster.workers or (min(self.workers, tasks) if self.cluster.is_local else self.workers)
        return open_executor(self.cluster, workers, self.threads, self.memory)


def allocate(cluster: ClusterSpec, demands: list[Demand]) -> Resources:
    """Choose the number and kind of workers, or refuse a job that would not fit a worker."""
    if not demands:
        return Resources(cluster)
    needed = max(demand.memory for demand in demands)
    available = cluster.worker_memory or machine.memory_in_options(cluster.options)
    if cluster.is_local and not available:
        available = machine.usable_memory() // (cluster.workers or 1)
    if available and needed > available:
        raise too_little_memory(needed, available)
    if cluster.workers or not cluster.is_local:
        workers = cluster.workers or (cluster.adapt.maximum if cluster.adapt else REMOTE_WORKERS)
        return Resources(cluster, workers, threads=False, memory=needed)
    holds_gil = any(demand.holds_gil for demand in demands)
    threads = _suits_threads(demands, LOCKED_THREADS_BELOW_SECONDS if holds_gil else THREADS_BELOW_SECONDS)
    if cluster.executor == "serial" or (threads and holds_gil):
        return Resources(cluster, workers=1, threads=True, memory=needed, lends_model=cluster.executor != "serial")
    return Resources(cluster, max(min(machine.usable_cores(), machine.usable_memory() // needed), 1), threads, needed)


def _suits_threads(demands: list[Demand], most_seconds: float) -> bool:
    small = all(demand.merged_bytes < THREADS_BELOW_BYTES for demand in demands)
    return small and len(demands) < THREADS_BELOW_DAYS and sum(demand.seconds for demand in demands) < most_seconds
