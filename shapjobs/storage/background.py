"""Read a job's background rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shapjobs.config.job import Background
from shapjobs.errors import JobRefused, RunFailed, as_refusal
from shapjobs.storage.dataset import Dataset, open_dataset
from shapjobs.storage.filters import apply_filters, filter_columns
from shapjobs.storage.locate import locate
from shapjobs.storage.reader import scan

MAX_CELLS = 250_000_000  # every worker holds the background


def read_background(spec: Background, features: Sequence[str]) -> pa.Table:
    """Every row that passes the filters, or a seeded sample of them if the job asks for one."""
    kept = draw_rows(open_dataset(locate(spec.path)), spec, features)
    if not len(kept):
        raise JobRefused(f"{spec.path}: the background has no rows{' that pass its filters' * bool(spec.filters)}.")
    return kept


def draw_rows(dataset: Dataset, spec: Background, features: Sequence[str]) -> pa.Table:
    uses = dict.fromkeys(filter_columns(spec.filters), "fill.background.filters names")
    schema = dataset.schema(uses | dict.fromkeys(features, "the model takes"))
    if not spec.filters:
        _check_size(spec, min(dataset.rows, spec.rows or dataset.rows), features)
    kept, lots = schema.empty_table().select(features), np.zeros(0)
    random = np.random.default_rng(spec.seed)
    try:
        for table in scan(dataset, schema):
            table = apply_filters(table, spec.filters).select(features)
            kept = pa.concat_tables([kept, table]) if len(kept) else table
            if spec.rows:  # the rows with the lowest lots are a uniform sample, whatever the batches were
                lots = np.concatenate([lots, random.random(len(table))])
                lowest = np.sort(np.argsort(lots, kind="stable")[: spec.rows])
                kept, lots = kept.take(lowest), lots[lowest]
            _check_size(spec, len(kept), features)
    except RunFailed as error:
        raise as_refusal(error) from None
    return kept


def _check_size(spec: Background, rows: int, features: Sequence[str]) -> None:
    if rows * len(features) > MAX_CELLS:
        raise JobRefused(
            f"{spec.path}: a background of {len(features)} features may have at most "
            f"{MAX_CELLS // len(features):,} rows. Ask for a sample with fill.background.rows."
        )
