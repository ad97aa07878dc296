"""Splits the difference of two groups' mean scores among the features.

Each row's values add up to its score less the base value, so the differences of their means do too. Each model version
is compared with itself. Where an earlier model or fill explained the rows, a sample is redone with the newest.
"""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from shapjobs.common.text import Z
from shapjobs.config.job import Job
from shapjobs.config.load import JobSource, load_job
from shapjobs.config.settings import Settings
from shapjobs.errors import JobRefused, listed, storage_faults, suggest
from shapjobs.explainer.classes import output_to_show
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Recipe
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.published import published_partitions, read_days
from shapjobs.reports.diff.estimate import Games, GroupEstimate, Side, estimate
from shapjobs.reports.diff.groups import NULL, Group, Period, as_published, groups_of, refuse_shared_rows
from shapjobs.reports.diff.sums import segments_of
from shapjobs.storage.locate import locate


@dataclass(frozen=True)
class FeatureDifference:
    feature: str
    value: float  # its mean attribution in b less that in a
    std_error: float
    rank_a: list[int]  # its best and worst plausible rank in a, by mean absolute attribution
    rank_b: list[int]


@dataclass(frozen=True)
class Diff:
    """The values of the features and `model_change` add up to `difference`, which is b's mean score less a's."""

    a: Side  # its `label`, `rows`, `mean`, `days` and `selected_share`
    b: Side  # likewise
    difference: float  # in the job's unit
    std_error: float  # of the difference
    model_change: float  # what comes from another model, and not from other rows
    model_change_std_error: float  # it is measured on a sample of the rows
    features: list[FeatureDifference]  # each with `feature`, `value`, `std_error`, `rank_a` and `rank_b`
    output: str  # the class or target
    scale: str  # the unit, such as raw or points
    notes: list[str]  # sentences on how the two sides were made comparable, and on what was left out
    has_model_change: bool = False  # whether any rows were explained again with a newer model
    selection: str | None = None  # a sentence on how the share of rows that `reasons.when` selects has moved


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
    days = [[day for day in _days(store, group) if day.manifest.counts.explained] for group in groups]
    newest_first = sorted(chain(*days), key=lambda day: day.partition.date or dt.date.min, reverse=True)
    if not newest_first:
        raise JobRefused(f"{groups[0].label} has no explained row(s), and a comparison needs two.")
    newest, games = newest_first[0], Games.of(newest_first)
    recipe = newest.manifest.recipe
    output = output_to_show(recipe.outputs, output, recipe.settings.get("reasons", {}).get("output"))
    _refuse_other_scales(list(chain(*days)), newest, output)
    groups = refuse_shared_rows(*map(_with_known_segment, groups, days))
    first, second = (
        estimate(job, group, its_days, games, output) for group, its_days in zip(groups, days, strict=True)
    )
    values = second.sums.mean - first.sums.mean
    errors = np.sqrt(first.mean_variance + second.mean_variance)
    difference = second.side.mean - first.side.mean
    again_days = first.again_days + second.again_days
    return Diff(
        a=first.side,
        b=second.side,
        difference=difference,
        std_error=float(np.sqrt(first.published_variance + second.published_variance)),
        model_change=float(difference - values[-1]) if again_days else 0.0,
        model_change_std_error=float(np.sqrt(first.again_variance + second.again_variance)),
        features=_features(games, values, errors, first, second, values[-1] if again_days else difference),
        output=output,
        scale=newest.by_model("runs", ["scale"])[0]["scale"][0].as_py(),
        notes=[*_notes(games, first, second), *first.notes, *second.notes],
        has_model_change=bool(again_days),
        selection=_selection(first.side, second.side, newest_first),
    )


def _selection(a: Side, b: Side, days: list[Day]) -> str | None:
    """Return a sentence on the share of each side's rows that `reasons.when` selects, if both shares are known."""
    if a.selected_share is None or b.selected_share is None:
        return None
    rules = {job.reasons.when.in_words for job in (day.settings for day in days) if job.reasons and job.reasons.when}
    rule = f"with {rules.pop()}" if len(rules) == 1 else "that get reasons, under a `when` that has changed,"
    return f"The share of rows {rule} is {a.selected_share:.1%} in {a.label}, and {b.selected_share:.1%} in {b.label}."


def _notes(games: Games, first: GroupEstimate, second: GroupEstimate) -> Iterator[str]:
    if again_days := first.again_days + second.again_days:
        yield f"{again_days} day(s) had another model or fill, so a sample of their rows was explained with the newest."
    if len(games.by_version) > 1 and (one_sided := first.versions ^ second.versions):
        names = listed(sorted(version or NULL for version in one_sided))
        yield (
            f"Only one side has rows of the model version(s) {names}, so the "
            "features' parts include how those models differ from the others."
        )


def _days(store: Store, group: Group) -> list[Day]:
    published = published_partitions(store)
    days = read_days(store, list(filter(group.has, published)), lambda day: day)
    if not days and published[0].date is None:
        raise JobRefused("this job has no days, so it has no periods. Compare two segments, without --a and --b.")
    if not days:
        raise JobRefused(
            f"nothing is published for {group.period}. The days run from {published[0].date} to {published[-1].date}."
        )
    return days


def _refuse_other_scales(days: list[Day], newest: Day, output: str) -> None:
    def scale(recipe: Recipe) -> str:
        model = Settings.from_stored(recipe.settings).model
        points = f" as {model.points.offset:g} {model.points.factor:+g} × that" if model.points else ""
        return f"{model.output}{points}{', less another model' if model.minus else ''}"

    wanted = scale(newest.manifest.recipe)
    pairs = [(day, recipe) for day in days for recipe in day.manifest.recipes]
    for day, recipe in pairs:
        if output not in recipe.outputs:
            raise JobRefused(f"{day.partition.date} has no output {output!r}, only {listed(recipe.outputs)}.")
        if recipe.settings["model"] != newest.manifest.recipe.settings["model"] and scale(recipe) != wanted:
            raise JobRefused(
                f"the outputs are on different scales: {day.partition.date} has {scale(recipe)}, and "
                f"{newest.partition.date} has {wanted}. Compare days of one scale, or backfill the others."
            )


def _with_known_segment(group: Group, days: list[Day]) -> Group:
    """Return the group with its segment spelled as it is published, or refuse a segment that the days lack."""
    if not (group.segment and days):
        return group
    known = set().union(*days[0].store.root.map(segments_of, days))
    group = as_published(group, known)
    assert group.segment is not None
    column, value = group.segment
    for day in days:
        if column not in day.settings.monitor.segments:
            hint = suggest(column, {name for name, _ in known}) or " Add it to monitor.segments, and backfill."
            raise JobRefused(f"{day.partition.date or 'the output'} has no segments by {column!r}.{hint}")
    if known and group.segment not in known:
        values = sorted(NULL if label is None else label for name, label in known if name == column)
        has_expired = any(day.manifest.expired for day in days)
        small = " Expired days have lost their smallest segments." if has_expired else ""
        raise JobRefused(
            f"no row of {group.period or 'the output'} has {column} = {value}. Its values are {listed(values)}.{small}"
        )
    return group


def _features(
    games: Games, values: np.ndarray, errors: np.ndarray, first: GroupEstimate, second: GroupEstimate, whole: float
) -> list[FeatureDifference]:
    """List each feature's part of the difference `whole`, the largest first.

    If a version, offset or label column moves the base value, it is listed too, with the change in the base value.
    """
    names = games.players
    ranks = [_ranks(side, len(names)) for side in (first, second)]
    model = next(iter(games.by_version.values())).settings["model"]
    if base_columns := " and ".join(filter(None, map(model.get, ("version_column", "offset_column", "label_column")))):
        names.append(f"{base_columns} (base value)" if base_columns in names else base_columns)
        ranks = [[*of_side, [1, len(names)]] for of_side in ranks]
    values = values[: len(names)].copy()
    values[np.abs(values).argmax()] += whole - values.sum()  # the largest part absorbs float32's rounding
    lines = zip(names, values.tolist(), errors.tolist(), *ranks, strict=False)
    return sorted((FeatureDifference(*line) for line in lines), key=lambda feature: -abs(feature.value))


def _ranks(group: GroupEstimate, players: int) -> list[list[int]]:
    """Return each feature's best and worst rank by mean absolute value.

    The best rank is behind only the features that are significantly larger. The worst is behind all that are not
    significantly smaller.
    """
    sums = group.sums
    size = sums.sizes[:players] / sums.rows
    variance = np.maximum(sums.squares[:players] / sums.rows - size**2, 0) * group.shrink[:players]
    ranks = []
    for its_size, its_variance in zip(size, variance, strict=True):
        half_width = Z * np.sqrt(variance + its_variance)
        ranks.append([1 + int((size - its_size > half_width).sum()), int((size - its_size >= -half_width).sum())])
    return ranks
