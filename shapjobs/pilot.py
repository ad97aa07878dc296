"""Try the job on its first rows: to fail before any work, and to learn what a row costs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shapjobs.errors import JobRefused, RunFailed
from shapjobs.explainer import Explained
from shapjobs.monitoring.summary import segment_codes
from shapjobs.recipe import Prepared
from shapjobs.stopwatch import Stopwatch
from shapjobs.storage.dataset import Dataset
from shapjobs.storage.filters import apply_filters
from shapjobs.storage.reader import head

PILOT_ROWS = 4096
ENOUGH_SECONDS = 0.25
# Parquet costs about this much for each cell, on any model; too little to measure on a few rows.
READ_SECONDS = 12e-9
WRITE_SECONDS = 35e-9

SHARDS_PER_WORKER = 8  # so that workers finish together and progress moves
SHARD_SECONDS = (0.4, 60.0)  # long enough to dwarf a task's overhead; short enough to lose little in a crash


@dataclass(frozen=True)
class Pilot:
    seconds_per_row: float
    read_seconds_per_row: float
    std_error: float  # the median of the rows' largest


def check_first_rows(prepared: Prepared, dataset: Dataset, schema: pa.Schema) -> pa.Table:
    """Refuses columns of a type that the model or the filters cannot take. Returns rows for a pilot."""
    try:
        sample = head(dataset, schema, min(PILOT_ROWS, prepared.explainer.solver.batch_rows))
    except RunFailed as error:
        raise JobRefused(str(error)) from None
    with _naming(dataset):
        prepared.model.encode(sample, prepared.fill.rows)
        sample = apply_filters(sample, prepared.recipe.job.input.filters)
        for name in prepared.recipe.job.monitor.segments:
            segment_codes(sample[name], name)
        return sample


def run_pilot(prepared: Prepared, dataset: Dataset, sample: pa.Table) -> Pilot:
    with _naming(dataset):
        prepared.explainer.explain(sample.slice(0, 1), Stopwatch())  # loads the kernels
        rows = 2
        while True:
            explained = prepared.explainer.explain(sample.slice(0, rows), watch := Stopwatch())
            if (seconds := sum(watch.seconds.values())) > ENOUGH_SECONDS or rows >= len(sample):
                break
            rows *= 8
        _refuse_if_none_works(prepared, explained)
    reading = READ_SECONDS * sample.num_columns
    writing = WRITE_SECONDS * len(prepared.model.outputs) * len(prepared.explainer.players)
    solving = seconds / len(explained.kept) if len(explained.kept) else 0
    errors = explained.credits.errors
    return Pilot(
        solving + reading + writing, reading, 0 if errors is None else float(np.median(errors.max(axis=(1, 2))))
    )


def _refuse_if_none_works(prepared: Prepared, explained: Explained) -> None:
    """A model that fails on every row is broken. That is no matter of a few bad rows."""
    reasons = list(explained.problems.values())
    hopeless = reasons and not len(explained.kept) and all(reason.startswith("the model") for reason in reasons)
    if hopeless and not prepared.recipe.job.input.bad_rows.max_fraction:
        raise JobRefused(f"none of the first {len(reasons):,} rows can be explained: {reasons[0]}.")


def shard_rows(pilot: Pilot, dataset: Dataset, total_rows: int, workers: int) -> int:
    seconds = total_rows * pilot.seconds_per_row / (workers * SHARDS_PER_WORKER)
    seconds = min(max(seconds, SHARD_SECONDS[0]), SHARD_SECONDS[1])
    # A slice of a row group costs the decoding of all rows before it, so a huge one is cut less finely.
    largest = max((rows for file in dataset.files for rows in file.row_groups), default=0)
    skipping = largest * pilot.read_seconds_per_row / 2
    seconds = max(seconds, min(8 * skipping, largest * pilot.seconds_per_row / workers))
    return int(seconds / pilot.seconds_per_row) + 1


@contextmanager
def _naming(dataset: Dataset) -> Iterator[None]:
    try:
        yield
    except JobRefused as error:
        raise JobRefused(f"{dataset.root / dataset.files[0].name}: {error}") from None
