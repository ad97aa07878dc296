"""Implements `shapjobs compare`: the same rows under three fills, and which unused columns stand in for used ones."""

import datetime as dt
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import as_numbers, decoded, is_number
from shapjobs.common.filters import Alternatives, with_condition
from shapjobs.config.data import Background
from shapjobs.config.fill import FillSettings
from shapjobs.config.job import Job
from shapjobs.config.load import validated
from shapjobs.config.model import ModelSpec
from shapjobs.config.settings import ExplainerSettings, MethodSpec, PlayersSpec
from shapjobs.errors import JobRefused
from shapjobs.explainer.explained import Explained
from shapjobs.explainer.explainer import Explainer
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
BORROWED_ROWS = 1000  # of the input, for a job that has no background
FEW_LEVELS = 10
PROXY_SHARE = 0.01


@dataclass(frozen=True)
class Standing:
    """Says how much one feature counts under one fill."""

    feature: str
    mean: float
    mean_abs: float
    rank: int
    rank_change: int  # places gained over the interventional fill
    sign_changes: float  # the share of rows whose value clearly has the other sign than under that fill

    @property
    def in_words(self) -> str:
        moved = f" ({self.rank_change:+d})" if self.rank_change else ""
        flips = f", {self.sign_changes:.0%} flip" if self.sign_changes else ""
        return f"{self.mean_abs:.3g}, #{self.rank}{moved}{flips}"


@dataclass(frozen=True)
class UnderFill:
    """Holds the sampled rows' attributions under one fill."""

    fill: str
    about: str
    method: str
    base_value: float
    features: list[Standing]


@dataclass(frozen=True)
class Proxy:
    """Describes a column that the model does not use, and what it earns under the conditional fill."""

    feature: str
    model_input: bool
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
    background = _background(job, model, dataset, notes)
    sample = draw_rows(dataset, Background(path="", rows=rows, filters=filters), background.column_names)
    fills = _fills(job, model, background, sample, estimator)
    method = job.method.model_copy(update={"kind": "auto"})
    groups = PlayersSpec(groups={} if job.players.after_step else job.players.groups)
    if job.players.after_step:
        notes.append("players.after_step is left out here, so the features are the input's columns.")
    if job.players.links:
        notes.append("players.links is left out here.")
    explainers = [
        Explainer(model, table, ExplainerSettings(fill=fill, method=method, players=groups)) for fill, table, _ in fills
    ]
    model = explainers[1].model
    model.check_assumptions(lambda: background)
    output = output or model.outputs[-1]
    if output not in model.outputs:
        raise JobRefused(f"--output must be one of {', '.join(model.outputs)}.")
    results = [explainer.explain(sample) for explainer in explainers]
    results = _on_common_rows(results)
    kept, index = results[0].kept, model.outputs.index(output)
    sides = [
        _side(explainer, about, result, results[1], index)
        for explainer, (_, _, about), result in zip(explainers, fills, results, strict=True)
    ]
    idle = np.array([standing.mean_abs == 0 for standing in sides[1].features])[explainers[1].fill.players.of]
    unused = set(compress(model.features, idle | ~model.reads))
    audit = _audit(model, fills[2][0], background, sample.take(kept), method, unused, index)
    if not all(proxy.model_input for proxy in audit):
        notes.append("Kept columns play only in the audit. The conditional column is of the model's own inputs.")
    link = model.link.kind if model.link else None
    name = spec.path.rpartition("/")[2]
    scale = "probability" if model.scale.name == "response" and model.has_probability else model.scale.name
    facts = scale, link, date, spec.path if spec.path.startswith("models:") else name, len(background)
    return Comparison(job.name, len(kept), output, sides, audit, notes, *facts)


def _for_commonest_version(job: Job, dataset: Dataset, notes: list[str]) -> tuple[Job, Alternatives]:
    """Return the job with one model, and the filters that pass that model's rows."""
    column = job.model.version_column
    if not column:
        return job, job.input.filters
    version = next(iter(versions_in(dataset, column, job.input.filters)), None)
    notes.append(f"These are rows of model version {version}, the day's commonest.")
    return job.of_version(version), with_condition(job.input.filters, (column, "=", version))


def _plain_model(spec: ModelSpec, notes: list[str]) -> ModelSpec:
    """Leave out all that would keep the model's own scores from being explained from its features alone."""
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
    source = open_input(job.input)
    arrived = source.partitions(date, date)
    if not arrived:
        raise JobRefused(f"{job.input.address}: there is no input{f' for {date}' if date else ''}.")
    partition, files = list(arrived.items())[-1]
    return partition.date, source.dataset(files)


def _background(job: Job, model: Model, dataset: Dataset, notes: list[str]) -> pa.Table:
    """Read the background, with those of the kept columns that it has."""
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
            {name: _typical(background[name], name in model.encoder.categorical) for name in model.features}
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


def _typical(column: pa.ChunkedArray, categorical: bool) -> pa.ChunkedArray:
    """Return the median or the commonest value. It is one that the column really holds, and so keeps its type."""
    if is_number(column.type) and not (categorical or pa.types.is_dictionary(column.type)):
        numbers = as_numbers(column, "")
        return column.take([np.argsort(numbers)[max(int(np.count_nonzero(~np.isnan(numbers))) - 1, 0) // 2]])
    codes = pc.index_in(decoded(column), decoded(column).unique()).to_numpy()
    return column.take([np.argmax(codes == np.bincount(codes).argmax())])


def _values(result: Explained, output: int) -> tuple[np.ndarray, np.ndarray]:
    """Return one output's values, and a mask of those that are clearly not zero."""
    values = result.attributions.values[:, output].astype(float)
    errors = result.attributions.errors
    least = np.maximum(0 if errors is None else 1.96 * errors[:, output], 1e-6 * np.abs(values).max())
    return values, np.abs(values) > least


def _ranks(values: np.ndarray) -> np.ndarray:
    """Rank the features by size. Equals share a rank, and those that are 0 but for rounding share the last."""
    sizes = np.abs(values).mean(axis=0)
    is_zero = sizes <= 1e-6 * sizes.max()
    return np.where(is_zero, len(sizes), len(sizes) + 1 - np.searchsorted(np.sort(sizes), sizes, "right"))


def _side(explainer: Explainer, about: str, result: Explained, anchor: Explained, output: int) -> UnderFill:
    values, clear = _values(result, output)
    others, others_clear = _values(anchor, output)
    ranks, other_ranks = _ranks(values), _ranks(others)
    flips = (clear & others_clear & (values * others < 0)).mean(axis=0)
    numbers = (array.tolist() for array in (values.mean(0), np.abs(values).mean(0), ranks, other_ranks - ranks, flips))
    features = [Standing(*facts) for facts in zip(explainer.players, *numbers, strict=True)]
    base = float(result.attributions.base_value[:, output].mean())
    return UnderFill(explainer.fill.spec.kind, about, explainer.solver.method, base, features)


def _audit(
    model: Model,
    spec: FillSettings,
    background: pa.Table,
    sample: pa.Table,
    method: MethodSpec,
    unused: set[str],
    output: int,
) -> list[Proxy]:
    """Find what the unused columns earn, when the kept ones join the conditional game as features too."""
    extra = [name for name in background.column_names if name not in model.features]
    if not (extra or unused):
        return []
    wide = widened(model, extra)
    result = Explainer(wide, background, ExplainerSettings(fill=spec, method=method)).explain(sample)
    values, clear = _values(result, output)
    sizes = np.abs(values).mean(axis=0)
    shares, clear_shares = (amounts / (sizes.sum() or 1) for amounts in (sizes, np.abs(values * clear).mean(axis=0)))
    found = [
        Proxy(name, name not in extra, float(sizes[i]), float(shares[i]), bool(clear_shares[i] >= PROXY_SHARE))
        for i, name in enumerate(wide.features)
        if name in unused or name in extra
    ]
    return sorted(found, key=lambda proxy: -proxy.share)
