"""Charts of single rows and of a sample of them."""

from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from shapjobs.common.text import brief, distinct_labels, in_unit, unit
from shapjobs.reports.canvas import DOWN, FAINT, HALF, INK, UP, WIDE, figure
from shapjobs.reports.rows import Row
from shapjobs.reports.waterfall import steps, title

LEVELS = 12
_LOW_TO_HIGH = LinearSegmentedColormap.from_list("inputs", [DOWN, "#9b6bb3", UP]).with_extremes(bad=FAINT)


def beeswarm(rows: Sequence[Row], features: Sequence[str], ranged: Collection[str]) -> Figure:
    chart = figure(HALF, 1 + 0.3 * len(features))
    axes, random = chart.subplots(), np.random.default_rng(0)
    for line, name in enumerate(features):
        inputs, values = _column(rows, name, name in ranged)
        bins = np.digitize(values, np.histogram_bin_edges(values, 40))
        spread = (crowd := np.bincount(bins)[bins]) / crowd.max() * random.uniform(-0.4, 0.4, len(values))
        shade = inputs.rank(pct=True) if inputs.dtype == float else np.full(len(values), np.nan)
        colours = _LOW_TO_HIGH(np.asarray(shade, float))
        axes.scatter(values, line + spread, s=5, c=colours, linewidths=0, rasterized=True)
    axes.axvline(0, color=FAINT, lw=0.8, zorder=0)
    axes.set_yticks(range(len(features)), distinct_labels(features))
    axes.set(ylim=(len(features) - 0.4, -0.6), xlabel=f"attribution, {unit(rows[0].scale)}")
    return chart


def dependence(rows: Sequence[Row], features: Sequence[str], ranged: Collection[str]) -> Figure:
    lines = -(-len(features) // 3)
    chart, random = figure(WIDE, 2.6 * lines), np.random.default_rng(0)
    for number, name in enumerate(features):
        axes, (inputs, values) = chart.add_subplot(lines, 3, number + 1), _column(rows, name, name in ranged)
        if inputs.dtype != float:
            common = inputs[inputs.isin(inputs.value_counts().index[:LEVELS])]
            levels = pd.Series(values).groupby(common).mean().sort_values().index
            axes.set_xticks(range(len(levels)), distinct_labels(levels, 12), rotation=45, ha="right")
            inputs = inputs.map(dict(zip(levels, range(LEVELS), strict=False))) + random.uniform(-0.2, 0.2, len(values))
        elif (gaps := inputs.isna().to_numpy()).any():
            axes.axhline(values[gaps].mean(), color=UP, lw=1, ls=":", label="mean where missing")
            axes.legend(fontsize=8)
        axes.scatter(inputs, values, s=6, color=DOWN, alpha=0.5, linewidths=0, rasterized=True)
        axes.axhline(0, color=FAINT, lw=0.8, zorder=0)
        axes.set(
            title=distinct_labels(features)[number], ylabel="" if number % 3 else f"attribution, {unit(rows[0].scale)}"
        )
    return chart


def waterfall(row: Row) -> Figure:
    found = steps(row, 8)
    chart = figure(HALF, 1.3 + 0.27 * len(found))
    axes, lines, values = chart.subplots(), range(len(found)), [step.value for step in found]
    errors = [1.96 * (step.std_error or 0) for step in found]
    colours = [UP if value > 0 else DOWN for value in values]
    bars = axes.barh(lines, values, 0.7, [s.start for s in found], color=colours, xerr=errors if any(errors) else None)
    axes.bar_label(bars, [f"{value:+.3g}" for value in values], padding=3, fontsize=8)
    axes.axvline(row.base_value, color=FAINT, lw=1, zorder=0)
    axes.axvline(row.prediction, color=INK, lw=1, ls=":", zorder=0)
    axes.use_sticky_edges = False
    axes.margins(x=0.22)
    axes.set_yticks(lines, [step.label for step in found])
    ends = f"from base value {row.base_value:.4g} to {row.prediction:.4g}"
    axes.set(ylim=(len(found) - 0.4, -0.6), xlabel=in_unit(ends, row.scale))
    chart.suptitle(title(row), fontsize=10)
    return chart


def _column(rows: Sequence[Row], name: str, is_quantity: bool) -> tuple[pd.Series, np.ndarray]:
    """A player's inputs, as floats if they are all numbers and otherwise as text, and its values."""
    position = [share.feature for share in rows[0].attributions].index(name)
    inputs: list[Any] = [row.attributions[position].input for row in rows]
    numeric = is_quantity and all(value is None or isinstance(value, int | float | Decimal) for value in inputs)
    column = (
        pd.Series(inputs, dtype=float).replace([np.inf, -np.inf], np.nan)
        if numeric
        else pd.Series(brief(value, 10_000) for value in inputs)
    )
    return column, np.array([row.attributions[position].value for row in rows])
