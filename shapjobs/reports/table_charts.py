"""Charts of the monitoring tables."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from shapjobs.common.text import distinct_labels
from shapjobs.reports.canvas import DOWN, FAINT, HALF, INK, UP, WIDE, figure

SEGMENTS = 20
SMOOTHED_FROM_DAYS = 60
_HALF_A_DAY = pd.Timedelta(hours=12)


def bars(sizes: pd.Series, label: str, baseline: pd.Series | None = None) -> Figure:
    chart = figure(HALF, 1 + 0.3 * len(sizes))
    axes, lines = chart.subplots(), range(len(sizes))
    axes.barh(lines, sizes, 0.65, color=DOWN)
    if baseline is not None and baseline.notna().any():
        axes.scatter(baseline[sizes.index], lines, marker="|", s=160, color=INK, zorder=3)
    axes.set_yticks(lines, distinct_labels(sizes.index, 44))
    axes.set(ylim=(len(sizes) - 0.4, -0.6), xlabel=label)
    return chart


def side_by_side(sizes: Mapping[str, Sequence[float]], features: Sequence[str], unit: str) -> Figure:
    chart = figure(WIDE, 1 + 0.42 * len(features))
    axes, lines = chart.subplots(), np.arange(len(features))
    for place, (fill, colour) in enumerate(zip(sizes, (FAINT, DOWN, UP), strict=True)):
        axes.barh(lines + 0.27 * (place - 1), sizes[fill], 0.25, color=colour, label=fill)
    axes.set_yticks(lines, distinct_labels(features))
    axes.set(ylim=(len(features) - 0.4, -0.6), xlabel=f"mean absolute attribution, {unit}")
    axes.legend(loc="lower right")
    return chart


def importance_over_time(
    summary: pd.DataFrame, features: Sequence[str], breaks: Sequence[pd.Timestamp], unit: str
) -> Figure:
    """No line is drawn across a change of model or fill."""
    sizes, chart = _by_day(summary, "mean_abs", features), figure(WIDE, 3.2)
    axes, window = chart.subplots(), 7 if len(sizes) >= SMOOTHED_FROM_DAYS else 1
    for _, stretch in sizes.groupby(sizes.index.isin(breaks).cumsum()):
        axes.set_prop_cycle(None)
        smooth = stretch.rolling(window, min_periods=1, center=True).mean().where(stretch.notna())
        lines = axes.plot(smooth.index, smooth, lw=1.5, marker="." if window == 1 else None)
    for day in breaks:
        axes.axvline(day - _HALF_A_DAY, color=INK, ls=":", lw=1)
    chart.legend(lines, distinct_labels(features), loc="outside right upper")
    axes.set(ylim=(0, None), ylabel=f"mean absolute attribution, {unit}" + ("\nover 7 days" if window > 1 else ""))
    return chart


def drift_map(drift: pd.DataFrame, features: Sequence[str]) -> Figure:
    psi, chart = _by_day(drift, "psi", features), figure(WIDE, 1 + 0.24 * len(features))
    axes = chart.subplots()
    edges = [*(psi.index - _HALF_A_DAY), psi.index[-1] + _HALF_A_DAY], np.arange(len(features) + 1) - 0.5
    mesh = axes.pcolormesh(*edges, psi.T.clip(lower=0.01), cmap="Blues", norm=LogNorm(0.01, 30), rasterized=True)
    alerts = drift[drift["alert"] & drift["feature"].isin(features)]
    axes.scatter(
        alerts["when"], [features.index(name) for name in alerts["feature"]], s=22, color=UP, edgecolors="white"
    )
    axes.set_yticks(range(len(features)), distinct_labels(features))
    axes.invert_yaxis()
    axes.use_sticky_edges = False
    axes.margins(0.008, 0)
    chart.colorbar(mesh, label="PSI", format="{x:g}", ticks=[0.01, 0.1, 1, 10], pad=0.01)
    return chart


def segment_map(segments: pd.DataFrame, features: Sequence[str], unit: str) -> Figure:
    segments = segments.assign(segment=segments["segment"].fillna("(null)"))
    rows = segments.groupby("segment")["rows"].first().nlargest(SEGMENTS)
    means = segments.pivot_table("mean", "segment", "feature").reindex(index=rows.index, columns=features)
    chart = figure(WIDE, 1.5 + 0.24 * len(rows))
    axes, reach = chart.subplots(), np.abs(means.to_numpy()).max() or 1
    image = axes.imshow(means, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="none")
    labels = zip(distinct_labels(rows.index), rows, strict=True)
    axes.set_yticks(range(len(rows)), [f"{name} ({count:,})" for name, count in labels])
    axes.set_xticks(range(len(features)), distinct_labels(features, 20), rotation=25, ha="right")
    chart.colorbar(image, label=f"mean attribution, {unit}", pad=0.01)
    return chart


def run_health(runs: pd.DataFrame) -> Figure:
    chart, days = figure(WIDE, 2.4), runs.set_index("when").asfreq("D")
    left, right = chart.subplots(1, 2)
    marker = "." if len(days) < SMOOTHED_FROM_DAYS else None
    for name, colour in {"explained": DOWN, "filtered": FAINT, "rejected": UP}.items():
        left.plot(days.index, days[f"rows_{name}"], color=colour, lw=1, marker=marker, label=name)
    left.legend(ncols=3, fontsize=8)
    left.set(title="Rows")
    right.plot(days.index, days.filter(like="_seconds").sum(axis=1, min_count=1), color=INK, lw=1, marker=marker)
    right.set(title="Seconds of workers' time", ylim=(0, None))
    return chart


def _by_day(frame: pd.DataFrame, column: str, features: Sequence[str]) -> pd.DataFrame:
    """With a row for every day, so that a day without input shows as a gap."""
    return frame.pivot(index="when", columns="feature", values=column).reindex(columns=features).asfreq("D")
