"""Tries the job on its first rows, in order to fail before any work and to learn what a row costs."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shapjobs.common.filters import Alternatives, apply_filters, filter_columns
from shapjobs.common.reason_counts import ReasonCounts
from shapjobs.errors import JobRefused, RunFailed, as_refusal
from shapjobs.explainer.explained import Explained
from shapjobs.output.recipes.prepare import Prepared
from shapjobs.sources.dataset import Dataset
from shapjobs.sources.reader import head, read_pieces, text_bytes
from shapjobs.sources.shards import Piece, spread_pieces

PILOT_ROWS = 4096
ENOUGH_SECONDS = 0.25  # a timing this long is reliable, so the pilot stops growing
# Parquet costs about this much for each cell, on any model; too little to measure on a few rows.
READ_SECONDS = 12e-9
WRITE_SECONDS = 35e-9
TEXT_SECONDS = 3e-9  # and this for each byte of text
SEARCHED_STRETCHES, STRETCH_ROWS = 64, 1_000_000  # searched if none of the first rows passes the filters


@dataclass(frozen=True)
class Pilot:
    """Holds what trying the first rows has shown."""

    seconds_per_row: float
    read_seconds_per_row: float
    std_error: float  # the median over the rows of each row's largest standard error
    rows: int  # the number of rows that were explained
    sample: pa.Table  # the input's first rows
    reasons: ReasonCounts | None = None  # the reason counts of the explained rows


def check_first_rows(prepared: Prepared, dataset: Dataset, schema: pa.Schema) -> pa.Table:
    """Refuse columns of a type that the model or the filters cannot take, and return rows for a pilot."""
    row_count = min(PILOT_ROWS, prepared.explainer.solver.batch_rows)
    filters = prepared.filters
    try:
        sample = head(dataset, schema, row_count)
        with _naming_the_file(dataset):
            prepared.explainer.check_types(sample)
            sample = apply_filters(sample, filters)
        if filters and not len(sample) and (piece := _first_to_pass(dataset, schema, filters)):
            sample = apply_filters(
                next(read_pieces(dataset.source, dataset.files, [piece], schema, row_count)), filters
            )
    except RunFailed as error:
        raise as_refusal(error) from None
    with _naming_the_file(dataset):
        for table in prepared.tables:
            table.check(sample)
        return prepared.labelled(sample)


def _first_to_pass(dataset: Dataset, schema: pa.Schema, filters: Alternatives) -> Piece | None:
    """Find a piece that starts at a row that passes the filters. Of a large input, only stretches are read."""
    filter_schema = pa.schema([schema.field(name) for name in dict.fromkeys(filter_columns(filters))])
    stretches = SEARCHED_STRETCHES if dataset.rows > SEARCHED_STRETCHES * STRETCH_ROWS else sys.maxsize
    for piece in spread_pieces(dataset.files, STRETCH_ROWS, stretches):
        for table in read_pieces(dataset.source, dataset.files, [piece], filter_schema, STRETCH_ROWS, with_source=True):
            passed = apply_filters(table, filters)
            if len(passed):
                first_row = passed.columns[-1][0].as_py()  # the last source column is the row's number in its file
                return Piece(piece.file, first_row, min(first_row + PILOT_ROWS, piece.stop))
    return None


def run_pilot(prepared: Prepared, dataset: Dataset, sample: pa.Table) -> Pilot:
    """Explain growing slices of the sample, until one takes long enough to tell what a row costs."""
    # CPU time keeps a busy driver from making rows look costly. But a model that runs its own code may wait for a
    # service, so it is timed by the wall clock.
    clock = time.perf_counter if prepared.recipe.origin else time.thread_time
    with _naming_the_file(dataset):
        prepared.explainer.explain(sample.slice(0, 1))  # loads the kernels
        row_count = 2
        while True:
            start = clock()
            explained = prepared.explainer.explain(sample.slice(0, row_count))
            seconds = clock() - start
            enough_seconds = ENOUGH_SECONDS if len(explained.kept) else 8 * ENOUGH_SECONDS
            if seconds > enough_seconds or row_count >= len(sample):
                break
            row_count *= 8
        _refuse_if_none_works(prepared, explained)
    reading = READ_SECONDS * sample.num_columns + TEXT_SECONDS * text_bytes(sample) / max(len(sample), 1)
    writing = WRITE_SECONDS * len(prepared.model.reported_outputs) * len(prepared.explainer.players)
    solving = seconds / len(explained.kept) if len(explained.kept) else 0
    errors = explained.attributions.errors
    std_error = 0 if errors is None else float(np.median(errors.max(axis=(1, 2))))
    codes = prepared.explainer.reasons
    reasons = codes.counts(explained.reasons) if codes and explained.reasons else None
    return Pilot(solving + reading + writing, reading, std_error, len(explained.kept), sample, reasons)


def _refuse_if_none_works(prepared: Prepared, explained: Explained) -> None:
    """Refuse a model that fails on every row, since that is not a matter of a few bad rows."""
    problems = explained.problems.values()
    hopeless = problems and not len(explained.kept) and all(problem.is_in_model for problem in problems)
    if hopeless and not prepared.settings.input.bad_rows.max_fraction:
        raise JobRefused(f"none of the first {len(problems):,} rows can be explained: {explained.first_problem}.")


@contextmanager
def _naming_the_file(dataset: Dataset) -> Iterator[None]:
    """Put the name of the input's first file before any refusal."""
    try:
        yield
    except JobRefused as error:
        raise type(error)(f"{dataset.source.file(dataset.files[0].name)}: {error}") from None
