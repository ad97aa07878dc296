"""Gather from the published tables all that the report shows."""

import datetime as dt
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.config.job import Job
from shapjobs.errors import JobRefused, ShapjobsError
from shapjobs.pilot import check_first_rows, run_pilot
from shapjobs.recipe import thaw
from shapjobs.stopwatch import STEPS
from shapjobs.storage.arrivals import list_arrivals
from shapjobs.storage.dataset import open_dataset
from shapjobs.storage.locate import locate
from shapjobs.storage.published import published_days, read_table
from shapjobs.storage.records import Day, Manifest, date_of
from shapjobs.storage.store import Store
from shapjobs.text import brief
from shapjobs.views.rows import Row, sample, spread, with_inputs
from shapjobs.views.stability import Stability, measure_stability

DAYS = 400
SAMPLE_ROWS = 1500
_RUNS = ["rows_read", "rows_explained", "rows_filtered", "rows_rejected", "rows_stopped_short", "fill_id", "model_id"]
_RUNS += ["scale", *(f"{step}_seconds" for step in STEPS)]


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

    @property
    def scale(self) -> str:
        return str(self.last(self.runs)["scale"].iloc[0])

    def last(self, frame: pd.DataFrame) -> pd.DataFrame:
        date = date_of(self.manifest.day)
        return frame[frame["when"] == pd.Timestamp(date)] if date else frame


def gather(job: Job, date: dt.date | None, output: str | None) -> History:
    store = Store(locate(job.output.path))
    last = published_days(store, date)[-1]
    days = [day for day in published_days(store) if str(day) <= str(last)][-DAYS:]
    manifest = store.manifest(last)
    assert manifest is not None
    if (output := output or manifest.recipe.outputs[-1]) not in manifest.recipe.outputs:
        raise JobRefused(f"--output must be one of {', '.join(manifest.recipe.outputs)}.")
    wanted = {
        "summary": ["output", "segment_column", "feature", "mean_abs", "constant"],
        "drift": None,
        "runs": _RUNS,
    }
    with ThreadPoolExecutor() as pool:
        summary, drift, runs = pool.map(lambda table: _frame(store, table, days, wanted[table], output), wanted)
    segments = _frame(store, "summary", [last], None, output).dropna(subset="segment_column")
    rows = with_inputs(job, manifest, sample(store, manifest, SAMPLE_ROWS, output)) if manifest.counts.explained else []
    overall = summary[summary["segment_column"].isna()]
    return History(
        manifest,
        output,
        overall,
        drift,
        runs,
        segments,
        rows,
        _pairs(store, manifest, output),
        _stability(job, store, manifest),
    )


def _frame(store: Store, name: str, days: list[Day], columns: list[str] | None, output: str) -> pd.DataFrame:
    table = read_table(store, name, days, columns)
    if "output" in table.column_names:
        table = table.filter(pc.equal(table["output"], output))
    when = (
        table[days[0].partition("=")[0]].cast(pa.timestamp("s")) if days[0] else pa.nulls(len(table), pa.timestamp("s"))
    )
    return table.to_pandas().assign(when=when.to_pandas())


def _pairs(store: Store, manifest: Manifest, output: str) -> pd.Series:
    """Where only each row's top pairs are stored, the others count as 0."""
    if not (spec := manifest.recipe.job.interactions) or not manifest.counts.explained:
        return pd.Series()
    frame = spread(store, manifest, "interactions", output).to_pandas()
    sizes = frame["value"].abs().groupby(frame["feature_a"].map(brief) + " × " + frame["feature_b"].map(brief)).sum()
    rows = len(frame) / (len(sizes) if spec.top == "all" else min(spec.top, len(sizes)))
    return sizes.sort_values(ascending=False) / rows


def _stability(job: Job, store: Store, manifest: Manifest) -> Stability | None:
    """None also where the input is gone, or the model cannot be loaded here."""
    date = date_of(manifest.day)
    try:
        prepared = thaw(manifest.recipe, store.frozen)
        dataset = open_dataset(locate(job.input.path), list_arrivals(job.input, date, date).get(date, {}))
        rows = check_first_rows(prepared, dataset, dataset.schema(prepared.column_uses()))
        return measure_stability(prepared, rows, run_pilot(prepared, dataset, rows).seconds_per_row)
    except ShapjobsError:
        return None
