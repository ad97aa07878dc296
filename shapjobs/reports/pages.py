"""The report and the comparison, each as one HTML file that needs no network."""

import datetime as dt
from typing import Any

import jinja2
import pandas as pd

from shapjobs.common.text import brief, fill_in_words, in_unit, printable, unit
from shapjobs.config.job import Job
from shapjobs.config.settings import job_of
from shapjobs.filesystem.locate import locate
from shapjobs.filesystem.location import Location
from shapjobs.reports import row_charts, table_charts
from shapjobs.reports.canvas import embedded, styled
from shapjobs.reports.compare import Comparison
from shapjobs.reports.history import History, gather
from shapjobs.reports.rows import input_if_there
from shapjobs.store.layout import Store

FEATURES = 14
MOST_SEGMENT_COLUMNS = 6


def write_report(job: Job, date: dt.date | None = None, output: str | None = None) -> Location:
    history = gather(Store(locate(job.output.path)), input_if_there(job.input), date, output)
    with styled():
        charts = _charts(history)
    drift, manifest = history.last(history.drift), history.manifest
    alerts = history.drift[history.drift["alert"]]
    return _write(
        job,
        "report",
        history=history,
        recipe=manifest.recipe,
        published=job_of(manifest.recipe.settings),
        counts=manifest.counts,
        date=manifest.partition.date,
        example=history.rows[0] if history.rows else None,
        drift=drift.iloc[0] if len(drift) else None,
        alerts=drift[drift["alert"]].sort_values("psi", ascending=False).to_dict("records"),
        movers=drift.dropna(subset="psi").sort_values("mean_shift", key=abs, ascending=False)[:3].to_dict("records"),
        recent_alerts=alerts.drop(drift.index, errors="ignore")
        .sort_values("when", ascending=False, kind="stable")[:6]
        .to_dict("records"),
        alerted_days=alerts["when"].nunique(),
        breaks=history.breaks,
        absent_days=_absent_days(history.runs) if manifest.partition.date else 0,
        charts=charts,
    )


def write_comparison(job: Job, comparison: Comparison) -> Location:
    order = sorted(range(len(comparison.fills[1].features)), key=lambda i: comparison.fills[1].features[i].rank)
    sizes = {side.fill: [side.features[i].mean_abs for i in order[:FEATURES]] for side in comparison.fills}
    with styled():
        names = [comparison.fills[1].features[i].feature for i in order[:FEATURES]]
        chart = table_charts.side_by_side(sizes, names, unit(comparison.scale))
        return _write(job, "compare", comparison=comparison, order=order, chart=embedded(chart))


def _charts(history: History) -> dict[str, Any]:
    sizes = history.last(history.summary).set_index("feature")["mean_abs"].nlargest(FEATURES)
    top, rows, charts, measure = list(sizes.index), history.rows, {}, unit(history.scale)
    ranged = set(history.last(history.summary).dropna(subset="input_min")["feature"])
    if top:
        baseline = history.last(history.drift).set_index("feature")["baseline_mean_abs"]
        charts["importance"] = table_charts.bars(sizes, f"mean absolute attribution, {measure}", baseline)
        charts["beeswarm"] = row_charts.beeswarm(rows, top, ranged)
    constant = history.last(history.summary).set_index("feature")["constant"]
    single = [name for name in top if len(history.manifest.recipe.players[name]) == 1 and not constant[name]]
    if single and (known := [row for row in rows if row.has_inputs]):
        charts["dependence"] = row_charts.dependence(known, single[:6], ranged)
    if len(history.pairs):
        charts["pairs"] = table_charts.bars(history.pairs[:10], f"mean absolute interaction, {measure}")
    if len(history.runs) > 1:
        charts["health"] = table_charts.run_health(history.runs)
    if top and len(history.runs) > 1:
        overall = list(history.summary.groupby("feature")["mean_abs"].mean().nlargest(FEATURES).index)
        charts["time"] = table_charts.importance_over_time(history.summary, overall[:6], history.breaks, measure)
        if history.drift["comparable"].any():
            alerted = history.drift[history.drift["alert"]].sort_values("when", ascending=False)["feature"].unique()
            charts["drift"] = table_charts.drift_map(history.drift, list(dict.fromkeys([*overall, *alerted]))[:24])
    columns = list(history.segments.groupby("segment_column"))[:MOST_SEGMENT_COLUMNS]
    ranked = sorted(rows, key=lambda row: row.prediction)
    picks = {"highest": -1, "lowest": 0, "middle": len(rows) // 2, "upper tenth": len(rows) * 9 // 10} if rows else {}
    return {name: embedded(chart) for name, chart in charts.items()} | {
        "segments": {name: embedded(table_charts.segment_map(frame, top, measure)) for name, frame in columns},
        "waterfalls": {name: embedded(row_charts.waterfall(ranked[place])) for name, place in picks.items()},
    }


def _absent_days(runs: pd.DataFrame) -> int:
    return (runs["when"].max().date() - runs["when"].min().date()).days + 1 - len(runs)


def _write(job: Job, page: str, **content: Any) -> Location:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("shapjobs.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=printable,
        trim_blocks=True,
    )
    templates.filters |= {"brief": brief, "unit": unit, "in_unit": in_unit, "count": "{:,}".format}
    text = templates.get_template(f"{page}.html.j2").render(name=job.name, fill_in_words=fill_in_words, **content)
    location = locate(job.output.path) / f"{page}.html"
    location.write_bytes(text.encode())
    return location
