"""The first stage: validate everything and decide what to do. Nothing is written."""

import base64
import datetime as dt
import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from shapjobs.batch import empty_tables
from shapjobs.config.job import Job
from shapjobs.errors import JobRefused
from shapjobs.pilot import Pilot, check_first_rows, run_pilot, shard_rows
from shapjobs.recipe import Prepared, prepare
from shapjobs.storage.dataset import Dataset, open_dataset
from shapjobs.storage.listing import list_data_files
from shapjobs.storage.locate import locate
from shapjobs.storage.location import FileInfo
from shapjobs.storage.records import Day, Work, fingerprint
from shapjobs.storage.shards import cut_shards
from shapjobs.storage.store import Store

TABLES = ("explanations", "rejected", "runs")
REMOTE_WORKERS = 32  # assumed where only the cluster knows


@dataclass(frozen=True)
class DayPlan:
    prepared: Prepared
    work: Work
    pilot: Pilot

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.work.files)

    @property
    def seconds(self) -> float:
        return self.rows * self.pilot.seconds_per_row


@dataclass(frozen=True)
class Plan:
    job: Job
    store: Store
    prepared: Prepared
    todo: list[DayPlan]


def plan_job(job: Job) -> Plan:
    store, root = open_store(job), locate(job.input.path)
    files = list_data_files(root)
    dataset = open_dataset(root, files)
    prepared = prepare(job, dataset)
    schema = dataset.schema(prepared.column_uses())
    empty_tables(prepared, schema)
    pilot = run_pilot(prepared, dataset, check_first_rows(prepared, dataset, schema))
    rows = job.cluster.shard_rows or shard_rows(pilot, dataset, dataset.rows, expected_workers(job))
    work = _work(prepared, None, store.generation(None) + 1, dataset, schema, input_id(files), rows)
    return Plan(job, store, prepared, [DayPlan(prepared, work, pilot)])


def open_store(job: Job) -> Store:
    """Refuses an output folder in which publishing would destroy something that is not ours."""
    root = locate(job.output.path)
    sources = [job.input.path, *([job.fill.background.path] if job.fill.background else [])]
    for source in map(locate, sources):
        if source.contains(root) or any((root / table).contains(source) for table in (*TABLES, "state")):
            raise JobRefused(f"output.path {root} overlaps the data in {source}. Choose a folder outside it.")
    if root.info():
        raise JobRefused(f"output.path {root} is a file. Name a folder.")
    store = Store(root)
    if not store.days() and (foreign := [table for table in TABLES if (root / table).children()]):
        raise JobRefused(f"{root / foreign[0]} holds files that shapjobs has no record of. Move them away first.")
    return store


def expected_workers(job: Job) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return job.cluster.workers or (REMOTE_WORKERS if job.cluster.address else cores)


def input_id(files: Mapping[str, FileInfo]) -> str:
    return fingerprint([(name, info.size, info.version) for name, info in files.items()])


def input_schema(work: Work) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(work.input_schema)))


def _work(
    prepared: Prepared,
    day: Day,
    generation: int,
    dataset: Dataset,
    schema: pa.Schema,
    identity: str,
    rows: int,
) -> Work:
    now = dt.datetime.now(dt.UTC)
    return Work(
        run_id=f"{now:%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}",
        day=day,
        generation=generation,
        started_at=now,
        recipe=prepared.recipe,
        fits_id=prepared.fits_id,
        versions=prepared.versions,
        input_root=str(dataset.root),
        input_id=identity,
        input_schema=base64.b64encode(schema.serialize()).decode(),
        files=dataset.files,
        shards=cut_shards(dataset.files, rows),
    )
