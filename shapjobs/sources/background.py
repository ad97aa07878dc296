"""Read a job's background rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shapjobs.config.job import Background
from shapjobs.errors import JobRefused, RunFailed, as_refusal
from shapjobs.sources.dataset import Dataset, open_dataset
from shapjobs.sources.filters import apply_filters, filter_columns
from shapjobs.sources.reader import scan
from shapjobs.sources.registry import open_source

MAX_CELLS = 250_000_000  # every worker holds the background


def read_background(spec: Background, features: Sequence[str]) -> pa.Table:
    """Every row that passes the filters, or a seeded sample of them if the job asks for one."""
    kept = draw_rows(open_dataset(open_source(spec.path)), spec, features)
    if not len(kept):
        lacking = "rows that pass its filters" if spec.filters else "rows"
        raise JobRefused(f"{spec.path}: the background has no {lacking}.")
    return kept


def draw_rows(dataset: Dataset, spec: Background, features: Sequence[str]) -> pa.Table:
    uses = dict.fromkeys(filter_columns(spec.filters), "fill.background.filters names")
    schema = dataset.schema(uses | dict.fromkeys(features, "the model takes"))
    if not spec.filters:
        _check_size(spec, min(dataset.rows, spec.rows or dataset.rows), features)
    kept, keys = schema.empty_table().select(features), np.zeros(0)
    random = np.random.default_rng(spec.seed)
    try:
        for table in scan(dataset, schema):
            table = apply_filters(table, spec.filters).select(features)
            kept = pa.concat_tables([kept, table]) if len(kept) else table
            if spec.rows:  # the rows with the lowest random keys are a uniform sample, whatever the batches were
                keys = np.concatenate([keys, random.random(len(table))])
                lowest = np.sort(np.argsort(keys, kind="stable")[: spec.rows])
                kept, keys = kept.take(lowest), keys[lowest]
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
