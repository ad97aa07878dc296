"""Gathers from the published tables all that the report shows, as values for JSON."""

import datetime as dt
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shapjobs.common.log import STEPS
from shapjobs.common.partition import Partition
from shapjobs.errors import JobRefused
from shapjobs.explainer.classes import output_to_show
from shapjobs.output.recipes.changes import comparable
from shapjobs.output.recipes.meaning import frozen_base_values
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Manifest
from shapjobs.output.store.staging import last_failures
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.published import joined_days, published_partitions, read_days
from shapjobs.output.tables.published_scores import scores_of
from shapjobs.output.tables.summary import read_overall
from shapjobs.reports.pages.averages import baseline_matrix, by_month, with_baselines
from shapjobs.reports.pages.meaning import Meanings
from shapjobs.reports.pages.samples import rounded, samples_of
from shapjobs.reports.pages.verdicts import CELL, alerts_of, baseline_in_words, verdict
from shapjobs.sources.input import Input

DAYS = 400  # the most that a report shows
MOST_VERSIONS = 20  # of one day
MOST_LINES = 200_000  # of the summary: for all rows together, and as many again for segments
_INPUTS = ["input_min", "input_mean", "input_max"]
_SUMMARY = [*CELL, "segment_column", "segment", "rows", "mean", "mean_abs", "null_rate", "constant", *_INPUTS]
_DRIFT = [*CELL, "psi", "mean_shift", "baseline_mean_abs", "cause"]
_SCORES = ["model_version", "output", "segment_column", "segment", "rows", "mean", "p05", "p25", "p75", "p95"]
_SCORES += ["selected_share", "psi", "cause"]
_SECONDS = [f"{step}_seconds" for step in STEPS]

Versions = set[str | None]


def gather(store: Store, source: Input | None, date: dt.date | None, output: str | None) -> dict[str, Any]:
    """Return the report's facts, for the days up to `date` or the newest."""
    published = published_partitions(store)
    period = _period(published, published_partitions(store, date)[-1] if date else _newest_plausible(published))
    # A day that was emptied while one of its tables was lost has nothing to show.
    manifests = read_days(store, period, lambda day: day.manifest)
    with_summary = [day for day in manifests if {"summary", "runs"} <= day.tables.keys()]
    if not with_summary:
        raise JobRefused(f"{store.root}: no day up to {period[-1].date} has a summary.")
    versions = _versions_to_show(store, with_summary)
    overall_lines = partial(_overall_lines, versions)
    days = _newest_that_fit(with_summary, overall_lines)
    reasons_output = (days[-1].recipe.settings.get("reasons") or {}).get("output")
    output = output_to_show(days[-1].recipe.outputs, output, reasons_output)
    segmented = _newest_that_fit(days, lambda day: _all_lines(versions, day) - overall_lines(day))
    segments_from = len(days) - len(segmented)
    by_day = store.root.map(partial(_read_tables, store, versions, segments_from), range(len(days)), days)
    tables = (_as_frame(joined_days(store, [table for day in by_day for table in day[name]])) for name in by_day[0])
    facts, compared_days = _statistics(days, *tables)
    meanings = Meanings(store, source, days[-1], versions)
    failure = None if date else _failure_since(store, days[-1].partition)
    seconds = store.root.map(partial(_work_seconds, store), days)
    return facts | {
        "days": [
            _day_facts(day, before, meanings.of(day), index in compared_days, failure if day is days[-1] else None)
            | {"seconds": round(seconds[index], 3)}
            for index, (day, before) in enumerate(zip(days, [None, *days], strict=False))
        ],
        "meanings": meanings.found,
        "output": output,
        "other_days": len(published) - len(days),
        "other_versions": sum(recipe.version not in versions for recipe in days[-1].recipes),
        "segments_from": segments_from,
        "samples": samples_of(store, source, days, versions),
    }


def _as_frame(table: pa.Table) -> pd.DataFrame:
    """Convert a table to pandas, and give every line a `model_version`, which is empty in a job that has none."""
    frame = table.to_pandas()
    return frame.assign(model_version=frame["model_version"].fillna("") if "model_version" in frame else "")


def _statistics(
    days: list[Manifest], summary: pd.DataFrame, drift: pd.DataFrame, scores: pd.DataFrame
) -> tuple[dict[str, Any], set[int]]:
    """Return all the numbers that the page draws, and the days whose attributions were compared with a baseline."""
    summary = summary.astype({"constant": float})
    is_overall = summary["segment_column"].isna()
    cells = summary[is_overall].merge(drift, "left", ["day", *CELL])
    baselines = baseline_matrix(days)
    scores = with_baselines(scores, cells, baselines)
    segments = _largest_segments(summary[~is_overall]).drop(columns=[*_INPUTS, "constant"])
    facts = {
        "summary": _as_json_columns(cells.drop(columns="constant")),
        "segments": _as_json_columns(segments),
        "scores": _as_json_columns(scores),
        "monthly_summary": _as_json_columns(
            by_month(pd.concat([cells, segments], ignore_index=True), days, ["mean", "mean_abs"])
        ),
        "monthly_scores": _as_json_columns(by_month(scores, days, ["mean", "selected_share"])),
        "alerts": alerts_of(cells, scores, baselines),
    }
    return facts, set(cells.loc[cells["psi"].notna(), "day"])


def _failure_since(store: Store, last: Partition) -> str | None:
    """Return a sentence on any run that has failed for the day `last` or a later one, which no table records."""
    failures = {
        day: failure
        for day, failure in last_failures(store).items()
        if day == last or (day.date and last.date and day.date > last.date)
    }
    if not failures:
        return None
    newest = max(failures)
    return f"{newest.date or 'The run'} could not be published: {failures[newest].cause}"


def _newest_plausible(days: list[Partition]) -> Partition:
    """Return the newest day, but skip dates over DAYS ahead, such as 9999-12-31, which are placeholders."""
    horizon = dt.date.today() + dt.timedelta(DAYS)
    return ([day for day in days if (day.date or horizon) <= horizon] or days)[-1]


def _period(days: list[Partition], last: Partition) -> list[Partition]:
    """Return at most DAYS days up to `last`. Start after any gap so long that it would squeeze the charts."""
    if last.date is None:
        return [last]
    days = days[: days.index(last) + 1][-DAYS:]
    gaps = np.diff([day.date.toordinal() for day in days if day.date])
    median_gap = np.sort(gaps)[(len(gaps) - 1) // 2] if len(gaps) else 1
    breaks = np.flatnonzero((gaps > DAYS) | (gaps > median_gap * max(len(days), 31)))
    return days[breaks[-1] + 1 :] if len(breaks) else days


def _versions_to_show(store: Store, days: list[Manifest]) -> Versions:
    """Choose the model versions to show: all those of each day that has at most MOST_VERSIONS.

    Of the last day that has more, add the versions with the most alerts, and then those with the most rows.
    """
    versions = {recipe.version for day in days if len(day.recipes) <= MOST_VERSIONS for recipe in day.recipes}
    for manifest in [day for day in days if len(day.recipes) > MOST_VERSIONS][-1:]:
        day = Day(store, manifest)
        verdicts = zip(day.by_model("drift", ["alert"]), day.by_model("scores", ["alert"]), strict=True)
        alerts = [sum(pc.sum(table["alert"]).as_py() or 0 for table in tables) for tables in verdicts]
        rows = [pc.sum(runs["rows_explained"]).as_py() or 0 for runs in day.by_model("runs", ["rows_explained"])]
        ranked = np.lexsort((np.negative(rows), np.negative(alerts)))
        versions |= {manifest.recipes[model].version for model in ranked[:MOST_VERSIONS]}
    return versions


def _overall_lines(versions: Versions, day: Manifest) -> int:
    """Count a day's summary lines for these versions, without the lines for segments."""
    return sum(len(recipe.outputs) * len(recipe.players) for recipe in day.recipes if recipe.version in versions)


def _all_lines(versions: Versions, day: Manifest) -> int:
    """Estimate the summary's lines for these versions, with those for segments."""
    share = sum(recipe.version in versions for recipe in day.recipes) / len(day.recipes)
    return max(int(share * sum(file.rows for file in day.tables["summary"])), _overall_lines(versions, day))


def _newest_that_fit(days: list[Manifest], lines: Callable[[Manifest], int]) -> list[Manifest]:
    """Return the newest days whose `lines` add up to at most MOST_LINES, and at least one day."""
    return days[-max(sum(total <= MOST_LINES for total in accumulate(map(lines, reversed(days)))), 1) :]


def _day_facts(
    day: Manifest, before: Manifest | None, meanings: dict[str, int], was_compared: bool, failure: str | None
) -> dict[str, Any]:
    is_new_game = before is not None and not _continues(before, day)
    remarks = ["A new model or fill begins on this day."] if is_new_game else []
    return {
        "date": day.partition.date,
        "meanings": meanings,
        "new_game": is_new_game,
        "verdict": verdict(day, was_compared, failure, remarks),
        "counts": day.counts.model_dump(),
        "run_id": day.run_id,
        "published_at": f"{day.published_at:%Y-%m-%d %H:%M} UTC",
        "expired": day.expired,
        "note": day.drift_note,
        "baseline": baseline_in_words(day),
    }


def _continues(before: Manifest, day: Manifest) -> bool:
    """Say whether any of a day's models plays the same game as on the day before."""
    by_version = {(recipe.row_model_id, recipe.version): recipe for recipe in before.recipes}
    by_model = {recipe.row_model_id: recipe for recipe in before.recipes}
    pairs = (
        (by_version.get((new.row_model_id, new.version)) or by_model.get(new.row_model_id), new) for new in day.recipes
    )
    return any(old and comparable(old, new) for old, new in pairs)


def _read_tables(
    store: Store, versions: Versions, segments_from: int, day_index: int, manifest: Manifest
) -> dict[str, list[pa.Table]]:
    """Read what the report needs of one day's `summary`, `drift` and `scores`, and add `day_index` as `day`.

    Days before `segments_from` are read without their segments. Only some days have a `model_version` column.
    """
    day, with_segments = Day(store, manifest), day_index >= segments_from

    def read(name: str, columns: list[str], how: Callable = pq.ParquetFile.read) -> list[pa.Table]:
        def present(file: pq.ParquetFile) -> pa.Table:
            return how(file, [column for column in columns if column in file.schema_arrow.names])

        return [day.read(name, file, present) for file in day.files(name)]

    def of_shown_versions(table: pa.Table) -> pa.Table:
        if all(recipe.version in versions for recipe in manifest.recipes):
            return table
        return table.filter(pc.is_in(table["model_version"], pa.array(list(versions), pa.string())))

    by_name = {
        "summary": read("summary", _SUMMARY, pq.ParquetFile.read if with_segments else read_overall),
        "drift": read("drift", _DRIFT),
        "scores": [_scores(pa.concat_tables(scores_of(day, frozen_base_values)), with_segments)],
    }
    return {
        name: [table.append_column("day", pa.repeat(day_index, len(table))) for table in map(of_shown_versions, tables)]
        for name, tables in by_name.items()
    }


def _work_seconds(store: Store, manifest: Manifest) -> float:
    if manifest.work_seconds is not None:
        return manifest.work_seconds
    day = Day(store, manifest)
    runs = pa.concat_tables(day.read("runs", file).select(_SECONDS) for file in day.files("runs"))
    return sum(pc.sum(column).as_py() for column in runs.columns)


def _scores(table: pa.Table, with_segments: bool) -> pa.Table:
    if "model_version" not in table.column_names:
        table = table.append_column("model_version", pa.nulls(len(table), pa.string()))
    return (table if with_segments else table.filter(table["segment_column"].is_null())).select(_SCORES)


def _largest_segments(segments: pd.DataFrame) -> pd.DataFrame:
    """Keep only the largest segments, where even one day has too many lines."""
    if len(segments) <= MOST_LINES:
        return segments
    return segments.sort_values(["rows", "segment_column", "segment"], ascending=[False, True, True])[:MOST_LINES]


def _as_json_columns(frame: pd.DataFrame) -> dict[str, list]:
    return {
        str(name): rounded(column.to_numpy())
        if column.dtype.kind == "f" and name != "rows"
        else pa.array(column, from_pandas=True).to_pylist()
        for name, column in frame.items()
    }
