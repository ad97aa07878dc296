"""Writes each night's verdict and alerts, in words that need no glossary."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from shapjobs.config.monitoring import SCORE
from shapjobs.monitoring.drift.inputs import FACTS, what_happened
from shapjobs.output.store.records import Manifest
from shapjobs.output.tables.drift import REORDERED, SHIFTED

Alert = dict[str, Any]

CELL = ["model_version", "output", "feature"]
_HEADINGS = {
    "the input went null": "Went null",
    "the input went constant": "Stuck on one value",
    "the input left its range": "Outside the usual range",
    "the input's mean jumped": "The mean jumped",
    SHIFTED: "Unusual effect on the score",
    REORDERED: "Unusual rank among the features",
}


def alerts_of(cells: pd.DataFrame, scores: pd.DataFrame, baselines: np.ndarray) -> list[Alert]:
    """List all days' alerts: broken inputs first, and then by how far each has moved the score.

    `cells` are the lines of `summary` for all rows, joined with those of `drift`. `baselines` marks, for each day, the
    days with which it was compared.
    """
    alerts = []
    alerting = cells[cells["cause"].notna().groupby([cells[name] for name in CELL]).transform("any")]
    for _, series in alerting.groupby(CELL):
        quiet = series[series["cause"].isna()]
        for line in series[series["cause"].notna()].to_dict("records"):
            compared = baselines[line["day"]]
            alerts.append(_feature_alert(line, quiet[compared[quiet["day"]]], int(compared[series["day"]].sum())))
    for line in scores[scores["cause"].notna()].to_dict("records"):
        facts = {"feature": SCORE, "heading": "The score moved", "change": line["cause"], "is_broken": False}
        alerts.append(_common_fields(line) | facts | {"cause": line["cause"], "movement": _number(line["shift"])})
    return sorted(alerts, key=lambda alert: (not alert["is_broken"], -abs(alert["movement"] or 0)))


def _common_fields(line: Mapping[Any, Any]) -> Alert:
    return {name: line[name] for name in ("day", "model_version", "output")} | {"psi": _number(line["psi"])}


def _number(value: float) -> float | None:
    return float(f"{value:.6g}") if np.isfinite(value) else None


def _feature_alert(line: Mapping[Any, Any], quiet: pd.DataFrame, compared: int) -> Alert:
    """Describe one feature's alert.

    `quiet` has the feature's lines on the baseline days on which it did not alert, and `compared` counts its lines on
    all baseline days.
    """
    mean_abs_shift = line["mean_abs"] - line["baseline_mean_abs"]
    return _common_fields(line) | {
        "feature": line["feature"],
        "cause": line["cause"],
        "heading": _HEADINGS.get(line["cause"], line["cause"]),
        "is_broken": line["cause"] not in (SHIFTED, REORDERED),
        "movement": _number(max(line["mean_shift"], mean_abs_shift, key=abs)),
        "change": what_happened(line, {name: quiet[name].to_numpy(float) for name in FACTS}),
        "usual_range": _range_against_baseline(line, quiet, compared),
    }


def _range_against_baseline(line: Mapping[Any, Any], quiet: pd.DataFrame, compared: int) -> str | None:
    if np.isnan(line["input_min"]) or quiet["input_min"].isna().all():
        return None
    days = _count_in_words(len(quiet), "baseline day") + (" on which it did not alert" if len(quiet) < compared else "")
    now, baseline = (
        _range(line["input_min"], line["input_max"]),
        _range(quiet["input_min"].min(), quiet["input_max"].max()),
    )
    return f"Its inputs are {now}. On the {days}, they were {baseline}."


def _range(low: float, high: float) -> str:
    return f"all {low:,.5g}" if low == high else f"from {low:,.5g} to {high:,.5g}"


def _count_in_words(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def verdict(day: Manifest, was_compared: bool, failure: str | None, remarks: Sequence[str]) -> dict[str, Any]:
    """Judge a whole night, over all its models. `failure` is a sentence on a later run that published nothing."""
    shortfalls = list(_shortfalls(day))
    features = [name for name in day.alerts if name != SCORE]
    alerted = [
        *([_count_in_words(len(features), "feature")] if features else []),
        *([SCORE] if SCORE in day.alerts else []),
    ]
    if failure:
        level, headline = "alert", "The last run failed"
    elif alerted:
        level, headline = "alert", f"Needs a look: {' and '.join(alerted)} alerted"
    elif not day.counts.explained:
        level, headline = "warning", "No row was explained"
    elif shortfalls:
        level, headline = "warning", "No alert, but some rows fell short"
    elif was_compared:
        level, headline = "quiet", "Healthy: no alert"
    else:
        level, headline = "", "Published, with no earlier scores to compare" if day.partition.date else "Published"
    return {"level": level, "headline": headline, "remarks": [*filter(None, [failure]), *shortfalls, *remarks]}


def _shortfalls(day: Manifest) -> Iterator[str]:
    counts = day.counts
    if counts.rejected:
        yield f"{counts.rejected:,} of {counts.read:,} rows could not be explained. The table rejected says why."
    if day.unusable:
        versions = _count_in_words(len(day.unusable), "model version")
        yield f"{versions} could not be loaded, such as {next(iter(day.unusable))}."
    if counts.stopped_short:
        yield f"{_count_in_words(counts.stopped_short, 'row')} did not reach the precision that the job asks for."


def baseline_in_words(day: Manifest) -> str | None:
    if len(day.baseline) > 1:
        return f"the {len(day.baseline):,} days from {min(day.baseline)} to {max(day.baseline)}"
    return next(iter(day.baseline), None)
