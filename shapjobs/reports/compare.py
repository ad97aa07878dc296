"""Implements `shapjobs compare`, which explains the same rows under three fills and looks for proxy columns."""

import datetime as dt
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import as_numbers, decoded, is_number
from shapjobs.common.filters import Alternatives, with_condition
from shapjobs.common.text import Z
from shapjobs.config.data import Background
from shapjobs.config.fill import FillSettings
from shapjobs.config.job import Job
from shapjobs.config.load import validated
from shapjobs.config.model import ModelSpec
from shapjobs.config.settings import ExplainerSettings, MethodSpec, PlayersSpec
from shapjobs.errors import JobRefused
from shapjobs.explainer.classes import output_to_show
from shapjobs.explainer.explained import Explained
from shapjobs.explainer.explainer import Explainer, Use
from shapjobs.games.estimators import MAX_ROWS
from shapjobs.games.fill import fill_rows
from shapjobs.models.load import open_model
from shapjobs.models.model import Model
from shapjobs.models.wrappers.widened import widened
from shapjobs.output.recipes.prepare import examples_from
from shapjobs.sources.background import draw_rows, read_background
from shapjobs.sources.dataset import Dataset, open_dataset
from shapjobs.sources.input import open_input
from shapjobs.sources.model_versions import versions_in
from shapjobs.sources.registry import open_source

MOST_ROWS = 10_000
BORROWED_ROWS = 1000  # input rows that serve as the background of a job that has none
FEW_LEVELS = 10  # with at most this many columns, and values in each, the default estimator is `matching`
PROXY_SHARE = 0.01  # the share of the conditional attribution from which an unused column is flagged


@dataclass(frozen=True)
class Standing:
    """Holds one feature's mean attribution and rank under one fill."""

    feature: str
    mean: float
    mean_abs: float
    rank: int
    rank_change: int  # places gained over the interventional fill
    sign_changes: float  # the share of rows whose value is significant under both fills, with opposite signs

    @property
    def in_words(self) -> str:
        moved = f" ({self.rank_change:+d})" if self.rank_change else ""
        flips = f", {self.sign_changes:.0%} flip" if self.sign_changes else ""
        return f"{self.mean_abs:.3g}, #{self.rank}{moved}{flips}"


@dataclass(frozen=True)
class UnderFill:
    """Summarises the sampled rows' attributions under one fill."""

    fill: str
    about: str  # a phrase that describes the fill
    method: str
    base_value: float
    features: list[Standing]


@dataclass(frozen=True)
class Proxy:
    """Describes a column that the model does not use, and what it earns under the conditional fill."""

    feature: str
    model_input: bool  # False for a column of input.keep
    mean_abs: float  # of its conditional attribution
    share: float  # of all conditional attribution
    flagged: bool


@dataclass(frozen=True)
class Comparison:
    name: str
    rows: int
    output: str
    fills: list[UnderFill]
    proxies: list[Proxy]  # every column that the model does not use
    notes: list[str]
    scale: str
    link: str | None
    date: dt.date | None
    model: str  # its file, or its name in a registry
    background_size: int
    proxy_share: float = PROXY_SHARE


def compare(job: Job, rows: int, date: dt.date | None, estimator: str | None, output: str | None) -> Comparison:
    """Explain a sample of one day's rows under a reference, an interventional and a conditional fill."""
    if not 0 < rows <= MOST_ROWS:
        raise JobRefused(f"--rows must be from 1 to {MOST_ROWS:,}.")
    date, dataset = _newest_input(job, date)
    notes: list[str] = []
    job, filters = _for_commonest_version(job.on(date), dataset, notes)
    spec = _plain_model(job.model, notes)
    model, _ = open_model(spec, examples_from(dataset, job.fill))
    background = _read_background(job, model, dataset, notes)
    sample = draw_rows(dataset, Background(path="", rows=rows, filters=filters), background.column_names)
    fills = _fills(job, model, background, sample, estimator)  # reference, interventional, conditional
    method = job.method.model_copy(update={"kind": "auto"})
    groups = PlayersSpec(groups={} if job.players.after_step else job.players.groups)
    if job.players.after_step:
        notes.append("players.after_step is left out here, so the features are the input's columns.")
    if job.players.links:
        notes.append("players.links is left out here.")
    explainers = [
        Explainer(model, table, ExplainerSettings(fill=fill, method=method, players=groups), use=Use.PLAIN)
        for fill, table, _ in fills
    ]
    model = explainers[1].model
    model.check_assumptions(lambda: background)
    output = output_to_show(model.outputs, output, job.reasons.output if job.reasons else None)
    results = [explainer.explain(sample) for explainer in explainers]
    results = _on_common_rows(results)
    kept, output_index = results[0].kept, model.outputs.index(output)
    sides = [
        _summarise_fill(explainer, about, result, results[1], output_index)
        for explainer, (_, _, about), result in zip(explainers, fills, results, strict=True)
    ]
    earns_nothing = np.array([standing.mean_abs == 0 for standing in sides[1].features])[explainers[1].fill.players.of]
    unused = set(compress(model.features, earns_nothing | ~model.reads))
    audit = _audit_proxies(model, fills[2][0], background, sample.take(kept), method, unused, output_index)
    if not all(proxy.model_input for proxy in audit):
        notes.append("Kept columns count as features only in the proxy audit, and not in the comparison of fills.")
    link = model.link.kind if model.link else None
    model_name = spec.path if spec.path.startswith("models:") else spec.path.rpartition("/")[2]
    scale = "probability" if model.scale.name == "response" and model.has_probability else model.scale.name
    return Comparison(job.name, len(kept), output, sides, audit, notes, scale, link, date, model_name, len(background))


def _for_commonest_version(job: Job, dataset: Dataset, notes: list[str]) -> tuple[Job, Alternatives]:
    """Return the job with one model, and the filters that pass that model's rows."""
    column = job.model.version_column
    if not column:
        return job, job.input.filters
    version = next(iter(versions_in(dataset, column, job.input.filters)), None)
    notes.append(f"These are rows of model version {version}, the day's commonest.")
    return job.of_version(version), with_condition(job.input.filters, (column, "=", version))


def _plain_model(spec: ModelSpec, notes: list[str]) -> ModelSpec:
    """Drop `minus`, a loss, an offset and `must_match`, so that only the features determine what is explained."""
    if spec.minus or spec.label_column:
        notes.append("These are the model's own scores, without model.minus or a loss.")
    if spec.label_column:
        spec = spec.model_copy(update={"output": "response", "points": None})
    return spec.model_copy(update=dict.fromkeys(["must_match", "offset_column", "minus", "label_column", "loss"]))


def _on_common_rows(results: list[Explained]) -> list[Explained]:
    """Keep the rows that could be explained under every fill."""
    kept = np.array(sorted(set.intersection(*(set(result.kept) for result in results))), np.int64)
    if not len(kept):
        problem = next((result.first_problem for result in results if result.problems), "there are none")
        raise JobRefused(f"no row can be explained under all three fills: {problem}.")
    return [
        replace(result, kept=kept, attributions=result.attributions.take(np.isin(result.kept, kept)))
        for result in results
    ]


def _newest_input(job: Job, date: dt.date | None) -> tuple[dt.date | None, Dataset]:
    """Return the date and the data set of the day `date`, or of the newest day if `date` is None."""
    source = open_input(job.input)
    arrived = source.partitions(date, date)
    if not arrived:
        raise JobRefused(f"{job.input.address}: there is no input{f' for {date}' if date else ''}.")
    partition, files = list(arrived.items())[-1]
    return partition.date, source.dataset(files)


def _read_background(job: Job, model: Model, dataset: Dataset, notes: list[str]) -> pa.Table:
    """Return the background with any kept columns that it has. A job without a background borrows input rows."""
    extra = [name for name in job.input.keep if name not in (*model.features, *job.input.keys, job.input.date_column)]
    spec = job.fill.background
    if not spec:
        notes.append(f"The job has no background, so up to {BORROWED_ROWS:,} rows of its input serve as one.")
        return draw_rows(dataset, Background(path="", rows=BORROWED_ROWS, seed=1), [*model.features, *extra])
    present = open_dataset(open_source(spec)).columns
    notes += [f"{name!r} is not audited, since the background lacks it." for name in extra if name not in present]
    table = read_background(spec, [*model.features, *(name for name in extra if name in present)])
    if len(table) > MAX_ROWS["forest"]:
        notes.append(f"A sample of {MAX_ROWS['forest']:,} background rows is used.")
    return table.take(np.sort(np.random.default_rng(0).permutation(len(table))[: MAX_ROWS["forest"]]))


def _fills(
    job: Job, model: Model, background: pa.Table, sample: pa.Table, estimator: str | None
) -> list[tuple[FillSettings, pa.Table | None, str]]:
    """Return the three fills, each with its rows and a phrase that describes it."""
    few = background.num_columns <= FEW_LEVELS and all(len(decoded(c).unique()) <= FEW_LEVELS for c in background)
    estimator = estimator or job.fill.estimator or ("matching" if few else "forest")
    reference: tuple[FillSettings, pa.Table | None, str]
    if job.fill.kind == "reference":
        reference = job.fill, fill_rows(job.fill, model, background, sample), "the job's reference row"
    else:
        typical = pa.table(
            {name: _median_or_mode(background[name], name in model.encoder.categorical) for name in model.features}
        )
        spec = validated(FillSettings, {"kind": "reference", "reference": "median", "background": {}})
        reference = spec, typical, "the background's median, or its commonest value"
    interventional = validated(FillSettings, {"kind": "interventional", "background": {}})
    conditional = validated(FillSettings, {"kind": "conditional", "estimator": estimator, "background": {}})
    return [
        reference,
        (interventional, background, f"{len(background):,} background rows"),
        (conditional, background, f"estimator {estimator}"),
    ]


def _median_or_mode(column: pa.ChunkedArray, categorical: bool) -> pa.ChunkedArray:
    """Return a column's median, or its commonest category. The value is taken from a row, to keep its type."""
    if is_number(column.type) and not (categorical or pa.types.is_dictionary(column.type)):
        numbers = as_numbers(column, "")
        return column.take([np.argsort(numbers)[max(int(np.count_nonzero(~np.isnan(numbers))) - 1, 0) // 2]])
    codes = pc.index_in(decoded(column), decoded(column).unique()).to_numpy()
    return column.take([np.argmax(codes == np.bincount(codes).argmax())])


def _values(result: Explained, output: int) -> tuple[np.ndarray, np.ndarray]:
    """Return one output's values as (rows, players), and a mask of those that differ significantly from 0."""
    values = result.attributions.values[:, output].astype(float)
    errors = result.attributions.errors
    threshold = np.maximum(0 if errors is None else Z * errors[:, output], 1e-6 * np.abs(values).max())
    return values, np.abs(values) > threshold


def _ranks(values: np.ndarray) -> np.ndarray:
    """Rank the features by mean absolute value. Ties share a rank, and those that are 0 but for rounding are last."""
    sizes = np.abs(values).mean(axis=0)
    is_zero = sizes <= 1e-6 * sizes.max()
    return np.where(is_zero, len(sizes), len(sizes) + 1 - np.searchsorted(np.sort(sizes), sizes, "right"))


def _summarise_fill(
    explainer: Explainer, about: str, result: Explained, interventional: Explained, output: int
) -> UnderFill:
    values, significant = _values(result, output)
    others, others_significant = _values(interventional, output)
    ranks, other_ranks = _ranks(values), _ranks(others)
    flips = (significant & others_significant & (values * others < 0)).mean(axis=0)
    numbers = (array.tolist() for array in (values.mean(0), np.abs(values).mean(0), ranks, other_ranks - ranks, flips))
    features = [Standing(*fields) for fields in zip(explainer.players, *numbers, strict=True)]
    base = float(result.attributions.base_value[:, output].mean())
    return UnderFill(explainer.fill.spec.kind, about, explainer.solver.method, base, features)


def _audit_proxies(
    model: Model,
    spec: FillSettings,
    background: pa.Table,
    sample: pa.Table,
    method: MethodSpec,
    unused: set[str],
    output: int,
) -> list[Proxy]:
    """Measure what each unused column earns under the conditional fill, once the kept columns are players too."""
    extra = [name for name in background.column_names if name not in model.features]
    if not (extra or unused):
        return []
    wide = widened(model, extra)
    result = Explainer(wide, background, ExplainerSettings(fill=spec, method=method), use=Use.PLAIN).explain(sample)
    values, significant = _values(result, output)
    sizes = np.abs(values).mean(axis=0)
    shares, significant_shares = (
        amounts / (sizes.sum() or 1) for amounts in (sizes, np.abs(values * significant).mean(axis=0))
    )
    proxies = [
        Proxy(name, name not in extra, float(sizes[i]), float(shares[i]), bool(significant_shares[i] >= PROXY_SHARE))
        for i, name in enumerate(wide.features)
        if name in unused or name in extra
    ]
    return sorted(proxies, key=lambda proxy: -proxy.share)
