"""Gather from the published tables all that the report shows."""

import datetime as dt
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shapjobs.common.partition import Partition
from shapjobs.common.stopwatch import STEPS
from shapjobs.config.settings import job_of
from shapjobs.errors import JobRefused, ShapjobsError
from shapjobs.pipeline.changes import comparable
from shapjobs.pipeline.pilot import check_first_rows, run_pilot
from shapjobs.pipeline.prepare import thaw
from shapjobs.reports.rows import Row, infinite_values, sample, spread, with_inputs
from shapjobs.reports.stability import Stability, measure_stability
from shapjobs.sources.input import Input
from shapjobs.store.layout import Store
from shapjobs.store.published import published_partitions, read_table
from shapjobs.store.records import Manifest
from shapjobs.tables.summary import read_overall

DAYS = 400
SAMPLE_ROWS, SAMPLE_CELLS = 1500, 150_000
_RUNS = ["rows_read", "rows_explained", "rows_filtered", "rows_rejected", "rows_stopped_short"]
_RUNS += ["scale", *(f"{step}_seconds" for step in STEPS)]
_SEGMENTS = ["output", "segment_column", "segment", "feature", "rows", "mean"]


@dataclass(frozen=True)
class History:
    """Up to one day, for one output. Each frame has a column `when`, which is NaT for a job without days."""

    manifest: Manifest
    output: str
    summary: pd.DataFrame  # over all rows
    drift: pd.DataFrame
    runs: pd.DataFrame
    segments: pd.DataFrame  # of the last day
    rows: list[Row]  # a sample of the last day
    pairs: pd.Series  # the mean absolute interactions of a sample of the last day, largest first
    stability: Stability | None
    breaks: list[pd.Timestamp]  # the days whose values cannot be compared with the day before's
    other_days: int  # published, but outside the period

    @property
    def scale(self) -> str:
        return str(self.last(self.runs)["scale"].iloc[0])

    def last(self, frame: pd.DataFrame) -> pd.DataFrame:
        date = self.manifest.partition.date
        return frame[frame["when"] == pd.Timestamp(date)] if date else frame


def gather(store: Store, source: Input | None, date: dt.date | None, output: str | None) -> History:
    published = published_partitions(store)
    days = _period(published, published_partitions(store, date)[-1] if date else _newest(published))
    last = days[-1]
    manifest = store.manifest(last)
    assert manifest is not None
    if (output := output or manifest.recipe.outputs[-1]) not in manifest.recipe.outputs:
        raise JobRefused(f"--output must be one of {', '.join(manifest.recipe.outputs)}.")
    wanted = {
        "summary": ["output", "segment_column", "feature", "mean_abs", "constant", "input_min"],
        "drift": None,
        "runs": _RUNS,
    }
    with ThreadPoolExecutor() as pool:
        summary, drift, runs = pool.map(lambda table: _frame(store, table, days, wanted[table], output), wanted)
    segments = _frame(store, "summary", [last], _SEGMENTS, output).dropna(subset="segment_column")
    if not np.isfinite(summary["mean_abs"]).all():
        raise infinite_values(summary["when"][~np.isfinite(summary["mean_abs"])].iloc[0].date() if last.date else None)
    count = min(SAMPLE_ROWS, max(SAMPLE_CELLS // len(manifest.recipe.players), 50))
    rows = (
        with_inputs(store, source, manifest, sample(store, manifest, count, output))
        if manifest.counts.explained
        else []
    )
    return History(
        manifest,
        output,
        summary,
        drift,
        runs,
        segments,
        rows,
        _pairs(store, manifest, output),
        _stability(source, store, manifest) if source else None,
        _breaks(store, days),
        len(published) - len(days),
    )


def _newest(days: list[Partition]) -> Partition:
    """A date years ahead, such as 9999-12-31, stands for something else than a day."""
    horizon = dt.date.today() + dt.timedelta(DAYS)
    return ([day for day in days if (day.date or horizon) <= horizon] or days)[-1]


def _period(days: list[Partition], last: Partition) -> list[Partition]:
    """The days up to `last`, back to a gap so long that it would squeeze them into a corner of the charts."""
    if last.date is None:
        return [last]
    days = days[: days.index(last) + 1][-DAYS:]
    gaps = np.diff([day.date.toordinal() for day in days if day.date])
    usual = np.sort(gaps)[(len(gaps) - 1) // 2] if len(gaps) else 1
    breaks = np.flatnonzero((gaps > DAYS) | (gaps > usual * max(len(days), 31)))
    return days[breaks[-1] + 1 :] if len(breaks) else days


def _frame(store: Store, name: str, days: list[Partition], columns: list[str] | None, output: str) -> pd.DataFrame:
    overall_only = name == "summary" and columns is not _SEGMENTS
    table = read_table(store, name, days, columns, read_overall if overall_only else pq.ParquetFile.read, 1)
    if "output" in table.column_names:
        table = table.filter(pc.equal(table["output"], output))
    when = table[days[0].column] if days[0].column else pa.nulls(len(table))
    return table.to_pandas().assign(when=when.cast(pa.timestamp("s")).to_pandas())


def _breaks(store: Store, days: list[Partition]) -> list[pd.Timestamp]:
    with ThreadPoolExecutor(store.root.threads) as pool:
        manifests = list(filter(None, pool.map(store.manifest, days)))
    return [
        pd.Timestamp(new.partition.date) for old, new in pairwise(manifests) if not comparable(old.recipe, new.recipe)
    ]


def _pairs(store: Store, manifest: Manifest, output: str) -> pd.Series:
    """Where only each row's top pairs are stored, the others count as 0."""
    if not (spec := job_of(manifest.recipe.settings).interactions) or not manifest.counts.explained:
        return pd.Series()
    frame = spread(store, manifest, "interactions", output).to_pandas()
    sizes = frame["value"].abs().groupby([frame["feature_a"], frame["feature_b"]]).sum()
    sizes.index = pd.Index([f"{first} × {second}" for first, second in sizes.index])
    rows = len(frame) / (len(sizes) if spec.top == "all" else min(spec.top, len(sizes)))
    return sizes.sort_values(ascending=False) / rows


def _stability(source: Input, store: Store, manifest: Manifest) -> Stability | None:
    """None also where the input is gone, or the model cannot be loaded here."""
    try:
        prepared = thaw(manifest.recipe.members[manifest.recipe.version], store.frozen)
        dataset = source.dataset(source.files_of(manifest.partition))
        rows = check_first_rows(prepared, dataset, dataset.schema(prepared.column_uses()))
        return measure_stability(prepared, rows, run_pilot(prepared, dataset, rows).seconds_per_row)
    except ShapjobsError:
        return None
