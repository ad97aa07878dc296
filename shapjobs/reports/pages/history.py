"""Gather from the published tables all that the report shows, as values for JSON."""

import datetime as dt
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shapjobs.common.partition import Partition
from shapjobs.common.stopwatch import STEPS
from shapjobs.errors import JobRefused
from shapjobs.pipeline.recipes.changes import comparable
from shapjobs.pipeline.recipes.meaning import frozen_base_values
from shapjobs.reports.pages.meaning import Meanings
from shapjobs.reports.pages.samples import rounded, samples_of
from shapjobs.sources.input import Input
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest
from shapjobs.tables.day import Day
from shapjobs.tables.published import open_days, published_partitions, read_table
from shapjobs.tables.published_scores import scores_of
from shapjobs.tables.summary import read_overall

DAYS = 400
MOST_LINES = 200_000  # of the summary: for all rows together, and as many again for segments
_CELL = ["model_version", "output", "feature"]
_SIZES = [*_CELL, "segment_column", "rows", "mean", "mean_abs", "std", "null_rate"]
_INPUTS = ["input_min", "input_mean", "input_max"]
_DRIFT = [*_CELL, "psi", "usual_psi", "mean_shift", "baseline_mean_abs", "cause"]
_SCORES = ["model_version", "output", "segment_column", "segment", "rows", "mean", "std", "p05", "p50", "p95"]
_SCORES += ["selected_share", "psi", "cause"]
_SECONDS = [f"{step}_seconds" for step in STEPS]


def gather(store: Store, source: Input | None, date: dt.date | None, output: str | None) -> dict[str, Any]:
    published = published_partitions(store)
    period = _period(published, published_partitions(store, date)[-1] if date else _newest(published))
    # A day that was emptied while one of its tables was lost has nothing to show.
    whole = [day.manifest for day in open_days(store, period) if day.is_whole("summary") and day.is_whole("runs")]
    if not whole:
        raise JobRefused(f"{store.root}: no day up to {period[-1].date} has a summary.")
    days = _newest_that_fit(whole, _overall_lines)
    output = output or days[-1].recipe.outputs[-1]
    if output not in days[-1].recipe.outputs:
        raise JobRefused(f"--output must be one of {', '.join(days[-1].recipe.outputs)}.")
    segmented = _newest_that_fit(days, lambda day: _all_lines(day) - _overall_lines(day))
    summary = _read(store, "summary", days, [*_SIZES, *_INPUTS], read_overall)
    meanings = Meanings(store, source, days[-1])
    runs = _read(store, "runs", days, _SECONDS)
    seconds = np.bincount(runs["day"], sum(runs[name].to_numpy() for name in _SECONDS), len(days))
    return {
        "days": list(map(_day, days, [None, *days], map(meanings.of, days), seconds)),
        "meanings": meanings.found,
        "output": output,
        "other_days": len(published) - len(days),
        "summary": _columns(summary),
        "drift": _columns(_read(store, "drift", days, _DRIFT)),
        "segments": _columns(_segments(store, segmented, len(days) - len(segmented))),
        "scores": _columns(_scores(store, days, len(days) - len(segmented))),
        "segments_from": len(days) - len(segmented),
        "samples": samples_of(store, source, days),
    }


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


def _overall_lines(day: Manifest) -> int:
    return sum(len(recipe.outputs) * len(recipe.players) for recipe in day.recipes)


def _all_lines(day: Manifest) -> int:
    return max(sum(file.rows for file in day.tables["summary"]), _overall_lines(day))


def _newest_that_fit(days: list[Manifest], lines: Callable[[Manifest], int]) -> list[Manifest]:
    return days[-max(sum(total <= MOST_LINES for total in accumulate(map(lines, reversed(days)))), 1) :]


def _day(day: Manifest, before: Manifest | None, meanings: dict[str, int], seconds: float) -> dict[str, Any]:
    older = before.recipes if before else ()
    continues = any(comparable(old, new) for old in older for new in day.recipes)
    return {
        "date": day.partition.date,
        "meanings": meanings,
        "new_game": bool(before) and not continues,
        "counts": day.counts.model_dump(),
        "seconds": round(seconds, 3),
        "run_id": day.run_id,
        "published_at": f"{day.published_at:%Y-%m-%d %H:%M} UTC",
        "expired": day.expired,
        "note": day.drift_note,
        "baseline": [min(day.baseline), max(day.baseline), len(day.baseline)] if day.baseline else None,
    }


def _read(
    store: Store, name: str, days: list[Manifest], columns: list[str], read: Callable = pq.ParquetFile.read
) -> pa.Table:
    """`day` is the place in `days`. Only some days may have a `model_version`."""

    def present(file: pq.ParquetFile) -> pa.Table:
        return read(file, [name for name in columns if name in file.schema_arrow.names])

    table = read_table(store, name, [day.partition for day in days], present)
    column = days[0].partition.column
    if not column:
        return table.append_column("day", pa.repeat(0, len(table)))
    dates = pa.array([day.partition.date for day in days])
    return table.drop_columns(column).append_column("day", pc.index_in(table[column], dates))


def _scores(store: Store, days: list[Manifest], segments_from: int) -> pa.Table:
    """A day that no run has given the table yet is counted here."""
    tables = []
    for place, day in enumerate(days):
        for number, recipe in enumerate(day.recipes):
            table = scores_of(Day(store, day), number, frozen_base_values)
            table = table if recipe.version else table.append_column("model_version", pa.nulls(len(table), pa.string()))
            table = table if place >= segments_from else table.filter(table["segment_column"].is_null())
            tables.append(table.select(_SCORES).append_column("day", pa.repeat(place, len(table))))
    return pa.concat_tables(tables)


def _segments(store: Store, days: list[Manifest], first: int) -> pa.Table:
    """Where even one day has too many lines, its largest segments."""
    table = _read(store, "summary", days, [*_SIZES, "segment"])
    table = table.filter(pc.is_valid(table["segment_column"]))
    if len(table) > MOST_LINES:
        table = table.sort_by([("rows", "descending"), ("segment_column", "ascending"), ("segment", "ascending")])
        table = table.slice(0, MOST_LINES)
    return table.set_column(table.num_columns - 1, "day", pc.add(table["day"], first))


def _columns(table: pa.Table) -> dict[str, list]:
    return {
        name: rounded(column.to_numpy()) if pa.types.is_floating(column.type) else column.to_pylist()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
