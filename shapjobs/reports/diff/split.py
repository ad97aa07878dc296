"""Split the difference of two groups' mean scores among the features.

Each row's values add up to its score less the base value, so the differences of their means do too. Rows that another
model or fill explained are first put on the same footing, by explaining a sample of them again.
"""

import datetime as dt
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from shapjobs.config.job import Job
from shapjobs.config.load import JobSource, load_job
from shapjobs.config.settings import Settings
from shapjobs.errors import JobRefused, ShapjobsError, listed, storage_faults, suggest
from shapjobs.filesystem.locate import locate
from shapjobs.reports.diff.groups import NULL, Group, Period, groups_of
from shapjobs.reports.diff.sums import Piece, Sums, pieces_of
from shapjobs.sources.sql.input import open_input
from shapjobs.store.layout import Store
from shapjobs.store.published import published_partitions, read_part
from shapjobs.store.records import Manifest, Recipe

Z = 1.96
AGAIN_ROWS = (40_000, 2000)  # of a group, that are explained again: with exact values, and with sampled ones
FEWEST_AGAIN = 8  # of a day


@dataclass(frozen=True)
class Side:
    label: str
    rows: int
    mean: float
    days: int


@dataclass(frozen=True)
class FeatureDifference:
    feature: str
    value: float  # its mean attribution in b less that in a
    std_error: float
    rank_a: list[int]  # the best and the worst that it may be, by mean absolute attribution
    rank_b: list[int]


@dataclass(frozen=True)
class Diff:
    """The values of the features and `model_change` add up to `difference`, which is b's mean score less a's."""

    a: Side  # its `label`, `rows`, `mean` and `days`
    b: Side  # likewise
    difference: float  # in the job's unit
    std_error: float  # of the difference
    model_change: float  # what comes from another model, and not from other rows
    model_change_std_error: float  # it is measured on a sample of the rows
    features: list[FeatureDifference]  # each with `feature`, `value`, `std_error`, `rank_a` and `rank_b`
    output: str  # the class or target
    scale: str  # the unit, such as raw or points
    notes: list[str]  # sentences on how the two sides were made comparable


class _Estimate(NamedTuple):
    """Of one group. The arrays are as in `Sums`, under the game in which both groups are compared."""

    side: Side
    published_variance: float  # of the mean score
    sums: Sums
    mean_variance: np.ndarray
    shrink: float  # the variance of a mean, for each unit of a row's
    again_variance: float  # of the mean score, from explaining only a sample again
    again_days: int


def diff(
    job: JobSource | Job,
    a: Period = None,
    b: Period = None,
    *,
    segment: str | None = None,
    against: str | None = None,
    output: str | None = None,
) -> Diff:
    """Say why b's mean score differs from a's, from a job's published summaries.

    a, b: a month such as "2026-11", a day, a year, or "FROM..TO".
    segment, against: "COLUMN=VALUE", of one of the job's `monitor.segments`. The segment is a. With two periods it
        holds for both. With one period and no `against`, it is compared with all other rows.
    output: the class or target, for a model with several.

    Raises JobRefused for an empty period, an unknown segment, or outputs on different scales.
    """
    with storage_faults():
        return _diff(job if isinstance(job, Job) else load_job(job), groups_of(a, b, segment, against), output)


def _diff(job: Job, groups: tuple[Group, Group], output: str | None) -> Diff:
    store = Store(locate(job.output.path))
    days = [_days(store, group) for group in groups]
    newest = max(chain(*days), key=lambda day: (bool(day.counts.explained), day.partition.date or dt.date.min))
    output = _output(newest.recipe, output)
    _refuse_other_scales(list(chain(*days)), newest, output)
    first, second = (_estimate(job, store, *each, newest.recipe, output) for each in zip(groups, days, strict=True))
    values = second.sums.mean - first.sums.mean
    errors = np.sqrt(first.mean_variance + second.mean_variance)
    difference = second.side.mean - first.side.mean
    again = first.again_days + second.again_days
    features = _features(newest.recipe, values, errors, first, second, difference if not again else values[-1])
    (run, *_) = read_part(store, newest, "runs", newest.tables["runs"][0]).to_pylist()
    note = f"{again} day(s) had another model or fill, so a sample of their rows was explained again with the newest."
    return Diff(
        a=first.side,
        b=second.side,
        difference=difference,
        std_error=float(np.sqrt(first.published_variance + second.published_variance)),
        model_change=float(difference - values[-1]) if again else 0.0,
        model_change_std_error=float(np.sqrt(first.again_variance + second.again_variance)),
        features=features,
        output=output,
        scale=run["scale"],
        notes=[note] if again else [],
    )


def _days(store: Store, group: Group) -> list[Manifest]:
    published = published_partitions(store)
    days = list(filter(None, store.root.map(store.manifest, list(filter(group.has, published)))))
    if not days and published[0].date is None:
        raise JobRefused("this job has no days, so it has no periods. Compare two segments, without --a and --b.")
    if not days:
        raise JobRefused(
            f"nothing is published for {group.period}. The days run from {published[0].date} to {published[-1].date}."
        )
    return days


def _output(recipe: Recipe, asked: str | None) -> str:
    output = asked or recipe.settings.get("reasons", {}).get("output") or recipe.outputs[-1]
    if len(recipe.outputs) == 1 and not asked:
        return recipe.outputs[0]
    if output not in recipe.outputs:
        raise JobRefused(f"--output must be one of {listed(recipe.outputs)}.")
    return str(output)


def _refuse_other_scales(days: list[Manifest], newest: Manifest, output: str) -> None:
    def scale(recipe: Recipe) -> str:
        model = Settings.from_stored(recipe.settings).model
        points = f" as {model.points.offset:g} {model.points.factor:+g} × that" if model.points else ""
        return f"{model.output}{points}{', less another model' if model.minus else ''}"

    wanted = scale(newest.recipe)
    for day, recipe in [(each, own) for each in days if each.counts.explained for own in each.recipes]:
        if output not in recipe.outputs:
            raise JobRefused(f"{day.partition.date} has no output {output!r}, only {listed(recipe.outputs)}.")
        if recipe.settings["model"] != newest.recipe.settings["model"] and scale(recipe) != wanted:
            raise JobRefused(
                f"the outputs are on different scales: {day.partition.date} has {scale(recipe)}, and "
                f"{newest.partition.date} has {wanted}. Compare days of one scale, or backfill the others."
            )


def _estimate(job: Job, store: Store, group: Group, days: list[Manifest], game: Recipe, output: str) -> _Estimate:
    found = list(chain(*store.root.map(partial(pieces_of, store, group, output), days)))
    _check_segment(group, found)
    pieces = [(piece, piece.sums) for piece in found if piece.sums]
    rows = sum(sums.rows for _, sums in pieces)
    if rows < 2:
        raise JobRefused(f"{group.label} has {rows or 'no'} explained row(s), and a comparison needs two.")
    scores = Sums.together([Sums(sums.rows, sums.total[-1:], sums.squares[-1:], sums.sizes[-1:]) for _, sums in pieces])
    if np.isnan(scores.total[0]):
        raise JobRefused(
            f"the scores of {group.label} expired before they were summed up. Restore them with `run --date`."
        )
    others = [piece for piece, _ in pieces if not _same_game(piece.recipe, game)]
    again = _again(job, store, group, others, game, output) if others else []
    sums = Sums.together(
        [*(sums for piece, sums in pieces if _same_game(piece.recipe, game)), *(each for each, _ in again)]
    )
    extra = sum(each.variance * each.rows * (each.rows / drawn - 1) / rows**2 for each, drawn in again) + 0 * sums.total
    shrink = 1 / rows + sum(each.rows * (each.rows / drawn - 1) for each, drawn in again) / rows**2
    side = Side(group.label, rows, float(scores.mean[0]), len({piece.day.partition for piece, _ in pieces}))
    days_again = len({piece.day.partition for piece in others})
    return _Estimate(side, scores.variance[0] / rows, sums, sums.variance / rows + extra, shrink, extra[-1], days_again)


def _same_game(one: Recipe, other: Recipe) -> bool:
    if (one.row_model_id, one.fill_id, one.settings["model"]) == (
        other.row_model_id,
        other.fill_id,
        other.settings["model"],
    ):
        return list(one.players) == list(other.players)
    from shapjobs.pipeline.recipes.changes import comparable  # slow to import

    return comparable(one, other)


def _check_segment(group: Group, pieces: list[Piece]) -> None:
    if not group.segment:
        return
    column, value = group.segment
    known = set().union(*(piece.segments for piece in pieces))
    for piece in pieces:
        if piece.day.counts.explained and column not in piece.recipe.settings.get("monitor", {}).get("segments", ()):
            hint = suggest(column, {name for name, _ in known}) or " Add it to monitor.segments, and backfill."
            raise JobRefused(f"{piece.day.partition.date or 'the output'} has no segments by {column!r}.{hint}")
    if known and group.segment not in known:
        values = sorted(NULL if own is None else own for name, own in known if name == column)
        raise JobRefused(
            f"no row of {group.period or 'the output'} has {column} = {value}. Its values are {listed(values)}."
        )


def _again(
    job: Job, store: Store, group: Group, pieces: list[Piece], game: Recipe, output: str
) -> list[tuple[Sums, int]]:
    """For each piece: its sums under that game, scaled up from a sample, and the size of the sample."""
    from shapjobs.pipeline.publish.resample import Among, Resamples
    from shapjobs.sources.filters import with_condition
    from shapjobs.store.erasures import Erasures

    found = []
    rows = sum(piece.sums.rows for piece in pieces if piece.sums)
    piece = pieces[0]
    try:
        resamples = Resamples(store, open_input(job.input), Erasures.load(store), [])
        for piece in pieces:
            assert piece.sums
            own = Settings.from_stored(piece.recipe.settings)
            column, filters = own.model.version_column, own.input.filters
            filters = with_condition(filters, (column, "=", piece.recipe.version)) if column else filters
            exact, sampled = (max(most * piece.sums.rows // rows, FEWEST_AGAIN) for most in AGAIN_ROWS)
            *_, explained = resamples.explained(
                piece.day, game, (exact, sampled), Among(filters, group.segment, group.outside)
            )
            sample, place = explained.attributions, game.outputs.index(output)
            if not len(sample.values):
                raise JobRefused("its input no longer has those rows")
            columns = np.column_stack(
                [sample.values[:, place], sample.base_value[:, place], sample.prediction[:, place]]
            )
            sums = Sums.of(piece.sums.rows, columns.mean(axis=0), columns.std(axis=0), np.abs(columns).mean(axis=0))
            found.append((sums, min(len(columns), piece.sums.rows)))
    except ShapjobsError as error:
        raise JobRefused(
            f"{piece.day.partition.date} had another model or fill than the newest day, and its rows cannot be "
            f"explained again to tell that change from the rows' own: {str(error).rstrip('.')}. "
            "Compare days of one model."
        ) from None
    return found


def _features(
    recipe: Recipe, values: np.ndarray, errors: np.ndarray, first: _Estimate, second: _Estimate, whole: float
) -> list[FeatureDifference]:
    """A base value that differs from row to row comes from an offset or a label, which is then listed too."""
    names = list(recipe.players)
    ranks = [_ranks(each, len(names)) for each in (first, second)]
    model = recipe.settings["model"]
    if own_base := model.get("offset_column") or model.get("label_column"):
        names.append(own_base)
        ranks = [[*each, [1, len(names)]] for each in ranks]
    values = values[: len(names)].copy()
    values[np.abs(values).argmax()] += whole - values.sum()  # the rounding of float32
    lines = zip(names, values.tolist(), errors.tolist(), *ranks, strict=False)
    return sorted((FeatureDifference(*line) for line in lines), key=lambda each: -abs(each.value))


def _ranks(group: _Estimate, players: int) -> list[list[int]]:
    """A feature's best rank counts those that are clearly larger, and its worst all that are not clearly smaller."""
    sums = group.sums
    size = sums.sizes[:players] / sums.rows
    variance = np.maximum(sums.squares[:players] / sums.rows - size**2, 0) * group.shrink
    ranks = []
    for own, own_variance in zip(size, variance, strict=True):
        reach = Z * np.sqrt(variance + own_variance)
        ranks.append([1 + int((size - own > reach).sum()), int((size - own >= -reach).sum())])
    return ranks
