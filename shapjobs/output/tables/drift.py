"""Compares a day with its baseline for the table `drift`, and decides what is worth an alert.

A broken input always alerts. A shift of attributions must be over its threshold, statistically significant, larger than
the differences among the baseline's days, and large enough to matter to the score.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from shapjobs.config.monitoring import SCORE, Alerts
from shapjobs.config.settings import Settings
from shapjobs.errors import refuse_unknown
from shapjobs.monitoring.drift.attributions import FALSE_ALARMS, Shift, shift_between
from shapjobs.monitoring.drift.inputs import (
    ENOUGH_ROWS,
    RANGE_MARGIN,
    broken_inputs,
    is_daily,
    lasting_breaks,
    what_happened,
)
from shapjobs.monitoring.drift.profile import BaselineDay, BaselineStats, Profile
from shapjobs.monitoring.drift.scores import SHORT_BASELINE
from shapjobs.output.tables.base import Table

SHIFTED, REORDERED = "its attributions shifted", "the ranking changed"
_MEASURES = ("psi", "usual_psi", "mean_shift", "baseline_mean_abs", "ndcg")


@dataclass(frozen=True)
class Drift(Table):
    """Describes the table of alerts.

    It needs the summaries of several days, so `pipeline/publish/baselines.py` writes it.
    """

    name = "drift"
    depends_on = ("monitor.alerts", "monitor.baseline")

    @classmethod
    def is_rebuildable(cls, job: Settings, changed: Collection[str]) -> bool:
        return True

    @classmethod
    def for_job(cls, job: Settings, players: Sequence[str], outputs: Sequence[str]) -> Self:
        refuse_unknown(
            job.monitor.alerts.ignore, [*players, SCORE], "monitor.alerts.ignore: there is no feature or group"
        )
        return cls()


def drift_table(
    today: Profile,
    baseline: Sequence[BaselineDay],
    alerts: Alerts,
    note: str | None,
    recent: Sequence[BaselineDay] = (),
    false_alarms: float = FALSE_ALARMS,
) -> tuple[pa.Table, dict[str, str]]:
    """Return the table, and the cause for each feature that alerts: broken inputs first, and then by impact.

    `recent` are the days just before this one, in order. `false_alarms` is the false-alarm rate for this model.
    """
    features = today.names["feature"].to_pylist()
    count = len(features)
    comparable = [day for day in baseline if day.comparable]
    ignored = np.isin(features, alerts.ignore)
    shift = None
    causes = np.full(count, "")
    if today.rows and comparable:
        shift = shift_between(
            today, [day.profile for day in comparable], BaselineStats.of(comparable, features), false_alarms
        )
    if today.rows and baseline:
        past = BaselineStats.of(baseline, features)
        has_clean_baseline = np.logical_or.reduce(past.included[[day.comparable for day in baseline]])
        causes = _causes(today, past, shift, has_clean_baseline, alerts, ignored)
        for masks in lasting_breaks(today, baseline, recent, 0 if alerts.mode == "thresholds" else RANGE_MARGIN):
            lasting = np.select(list(masks.values()), list(masks), "")
            causes = np.where((lasting != "") & ~ignored & np.isin(causes, ("", SHIFTED, REORDERED)), lasting, causes)
    columns = {
        "output": today.names["output"],
        "feature": today.names["feature"],
        **{name: pa.array(getattr(shift, name, np.full(count, np.nan)), from_pandas=True) for name in _MEASURES},
        "alert": causes != "",
        "cause": pa.array([cause or None for cause in causes.tolist()], pa.string()),
        "comparable": np.full(count, shift is not None),
        "baseline_days": np.full(count, len(comparable), np.int64),
        "note": pa.repeat(pa.scalar(note, pa.string()), count),
    }
    cause_of_feature: dict[str, str] = {}
    for cell in np.lexsort((-(shift.impact if shift else np.zeros(count)), np.isin(causes, (SHIFTED, REORDERED)))):
        if causes[cell]:
            cause_of_feature.setdefault(features[cell], str(causes[cell]))
    return pa.table(columns), cause_of_feature


def input_changes(today: Profile, baseline: Sequence[BaselineDay], features: Collection[str]) -> dict[str, str]:
    """Describe the change in each of these features' inputs, against the baseline days on which it did not alert."""
    names = today.names["feature"].to_pylist()
    if not (features and baseline and today.rows):
        return {}
    past, changes = BaselineStats.of(baseline, names), {}
    for feature in (name for name in features if name in names):
        cell, is_quiet = names.index(feature), np.array([feature not in day.alerted for day in baseline])
        todays = {name: values[cell] for name, values in today.numbers.items()} | {"rows": today.rows}
        quiet = {name: values[is_quiet, cell] for name, values in past.numbers.items()} | {"rows": past.rows[is_quiet]}
        if change := what_happened(todays, quiet):
            changes[feature] = change
    return changes


def _causes(
    today: Profile,
    past: BaselineStats,
    shift: Shift | None,
    has_clean_baseline: np.ndarray,
    alerts: Alerts,
    ignored: np.ndarray,
) -> np.ndarray:
    """Return each cell's cause of an alert, or an empty text.

    `has_clean_baseline` is False where the feature was already alerting on every comparable baseline day.
    """
    strict = alerts.mode == "thresholds"
    moved = np.full(len(ignored), today.rows >= ENOUGH_ROWS)
    if shift:
        moved = np.where(has_clean_baseline, shift.is_significant & (shift.psi > (alerts.psi if strict else 0)), moved)
    masks = broken_inputs(today, past, moved, 0 if strict else RANGE_MARGIN, today.rows)
    if shift:
        broken = np.any(list(masks.values()), axis=0) & ~ignored
        matters = shift.impact >= alerts.least_impact if strict else _stands_out(today, past, shift, alerts, broken)
        shifted = (shift.psi > alerts.psi) & ~(shift.psi <= alerts.beyond_usual * shift.usual_psi)
        reordered = (shift.ndcg < alerts.ndcg) & ~(1 - shift.ndcg <= alerts.beyond_usual * shift.usual_rank_loss)
        masks[SHIFTED] = shift.is_significant & shifted & matters
        masks[REORDERED] = shift.is_significant & reordered & shift.size_changed_most & matters
    return np.where(ignored, "", np.select(list(masks.values()), list(masks), ""))


def _stands_out(today: Profile, past: BaselineStats, shift: Shift, alerts: Alerts, broken: np.ndarray) -> np.ndarray:
    """Mark the shifts that alert in the adaptive mode.

    A shift must have enough impact, and its input must not be one with a single value a day. Its impact must also
    exceed that of every `broken` input, since a break drags other features' attributions along.
    """
    matters = shift.impact >= alerts.least_impact * np.where(np.isnan(shift.usual_psi), SHORT_BASELINE, 1)
    dragged_along = shift.impact <= shift.impact[broken].max(initial=0)
    return matters & ~is_daily(today, past) & ~dragged_along
