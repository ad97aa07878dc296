"""Say what has happened to an input, as far as the summaries show."""

from collections.abc import Mapping

import numpy as np

from shapjobs.monitoring.drift.inputs import ENOUGH_ROWS

FACTS = ("rows", "null_rate", "constant", "input_mean")
LEAST_NULL_CHANGE = 0.02


def what_happened(today: Mapping[str, float], baseline: Mapping[str, np.ndarray]) -> str | None:
    """Compare one feature's `FACTS` with those of some days. Returns None if they are within what those days had."""
    if not len(baseline["rows"]):
        return None
    nulls, usual_nulls = today["null_rate"], _mean(baseline["null_rate"], baseline["rows"])
    if _is_outside(nulls, baseline["null_rate"]) and abs(nulls - usual_nulls) >= LEAST_NULL_CHANGE:
        return f"nulls went from {usual_nulls:.0%} to {nulls:.0%}"
    mean, present = today["input_mean"], baseline["rows"] * (1 - baseline["null_rate"])
    if min(today["rows"] * (1 - nulls), np.nansum(present)) < ENOUGH_ROWS:  # a mean of a few says too much of each
        return None
    if today["constant"] == 1 and not (baseline["constant"] == 1).any():
        return "all rows have one value" if np.isnan(mean) else f"all rows have the value {mean:,.6g}"
    if _is_outside(mean, baseline["input_mean"]):
        usual = _mean(baseline["input_mean"], present)
        digits = next((digits for digits in range(3, 9) if f"{usual:.{digits}g}" != f"{mean:.{digits}g}"), 9) + 1
        return f"its mean went from {usual:,.{digits}g} to {mean:,.{digits}g}"
    return None


def _is_outside(value: float, usual: np.ndarray) -> bool:
    known = usual[~np.isnan(usual)]
    return bool(len(known)) and bool(value < known.min() or value > known.max())


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    known = ~np.isnan(values) & (weights > 0)
    return float(np.average(values[known], weights=weights[known])) if known.any() else np.nan
