"""Computes the report's averages over several days: those of each day's baseline, and those of each month."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from shapjobs.output.store.records import Manifest

_SERIES = ["model_version", "output"]
_SEGMENT = ["segment_column", "segment"]


def baseline_matrix(days: Sequence[Manifest]) -> np.ndarray:
    """Return a (days, days) mask, which is True at [i, j] if day j is in the baseline of day i."""
    dates = [str(day.partition.date) for day in days]
    return np.array([[date in day.baseline for date in dates] for day in days])


def with_baselines(scores: pd.DataFrame, cells: pd.DataFrame, baselines: np.ndarray) -> pd.DataFrame:
    """Add three columns to `scores`, which are set only in the lines for all rows.

    `shift` is the mean score less the baseline's. `usual_rows` and `usual_share` are the baseline's mean row count and
    selected share.
    """
    # The features' shifts add up to the score's, and they hold across a retrain, which the published means do not.
    shifts = cells.groupby(["day", *_SERIES])["mean_shift"].sum(min_count=1).rename("shift")
    scores = scores.join(shifts, on=["day", *_SERIES]).assign(usual_rows=np.nan, usual_share=np.nan)
    scores.loc[scores["segment_column"].notna(), "shift"] = np.nan
    for _, series in scores[scores["segment_column"].isna()].groupby(_SERIES):
        compared = baselines[np.ix_(series["day"], series["day"])]
        rows, share = series["rows"].to_numpy(float), series["selected_share"].to_numpy(float)
        scores.loc[series.index, "usual_rows"] = _means(compared, rows, np.ones(len(rows)))
        scores.loc[series.index, "usual_share"] = _means(compared, share, rows)
    return scores


def _means(compared: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each day's weighted mean of `values` over its baseline days, ignoring NaN."""
    weights = np.where(np.isnan(values), 0, np.nan_to_num(weights))
    totals = compared @ weights
    return np.divide(
        compared @ (weights * np.nan_to_num(values)), totals, np.full(len(values), np.nan), where=totals > 0
    )


def by_month(lines: pd.DataFrame, days: Sequence[Manifest], amounts: Sequence[str]) -> pd.DataFrame:
    """Pool the lines of `summary` or `scores` over each month, so that each row counts the same."""
    months = np.array([str(day.partition.date)[:7] for day in days])
    lines = lines[lines["rows"].notna()].assign(month=lambda known: months[known["day"]])
    labels = [name for name in ("month", *_SERIES, *_SEGMENT, "feature") if name in lines]
    totals = lines[amounts].mul(lines["rows"], axis=0).join(lines[[*labels, "rows"]])
    groups = totals.groupby(labels, dropna=False)
    sums = groups.sum().where(groups.count().eq(groups.size(), axis=0))  # one unknown day makes a month's unknown
    return sums[amounts].div(sums["rows"], axis=0).assign(rows=sums["rows"]).reset_index()
