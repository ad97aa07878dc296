"""Estimates one group's means and their variances, with each version's rows under its newest model and fill."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.config.settings import Settings
from shapjobs.errors import JobRefused, ShapjobsError
from shapjobs.output.recipes.changes import comparable
from shapjobs.output.store.records import Recipe
from shapjobs.output.tables.day import Day
from shapjobs.reports.diff.groups import Group
from shapjobs.reports.diff.recurrence import variance_factors
from shapjobs.reports.diff.sums import GroupPart, Sums, pieces_of
from shapjobs.sources.input import open_input

AGAIN_ROWS = (40_000, 2000)  # how many of a group's rows are explained again: if exact, and if sampled
FEWEST_AGAIN = 8  # the least for each day and model
WORTH_A_NOTE = 1.1  # intervals that are widened by more than this factor get a note


@dataclass(frozen=True)
class Side:
    """Describes one of the two groups that are compared."""

    label: str
    rows: int
    mean: float
    days: int
    selected_share: float | None = None  # the share of the rows that `reasons.when` selects


@dataclass(frozen=True)
class Games:
    """Holds the model and fill under which each version's rows are compared."""

    by_version: dict[str | None, Recipe]  # the newest first

    @classmethod
    def of(cls, newest_first: Sequence[Day]) -> "Games":
        """Take each version's newest recipe.

        A job that no longer has versions compares all rows under its one model.
        """
        by_version: dict[str | None, Recipe] = {}
        for recipe in (recipe for day in newest_first for recipe in day.manifest.recipes):
            by_version.setdefault(recipe.version, recipe)
        newest = newest_first[0].manifest.recipe
        return cls(by_version if newest.version else {None: newest})

    @property
    def players(self) -> list[str]:
        return list(dict.fromkeys(name for recipe in self.by_version.values() for name in recipe.players))

    def for_rows_of(self, recipe: Recipe) -> Recipe:
        return self.by_version.get(recipe.version) or self.by_version[None]


class GroupEstimate(NamedTuple):
    """Holds one group's means and variances. The arrays are as in `Sums`, for the players of all the games."""

    side: Side
    published_variance: float  # the variance of the mean score as it was published
    sums: Sums  # under each version's newest model and fill
    mean_variance: np.ndarray  # the variance of each mean in `sums`
    shrink: np.ndarray  # the factor that turns one row's variance into the variance of the mean
    again_variance: float  # the variance that explaining only a sample again adds to the mean score
    again_days: int  # how many days were explained again
    versions: set[str | None]
    notes: list[str]


def estimate(job: Job, group: Group, days: list[Day], games: Games, output: str) -> GroupEstimate:
    """Estimate a group's means from its days' sums, and from samples of the days that had another model."""
    all_pieces = list(chain(*days[0].store.root.map(partial(pieces_of, group, output), days))) if days else []
    unknown = sorted({piece.day.partition for piece in all_pieces if piece.is_unknown})
    pieces = [(piece, piece.sums) for piece in all_pieces if piece.sums and piece.day.partition not in unknown]
    notes = [_left_out_note(group, unknown)] if unknown else []
    rows = sum(sums.rows for _, sums in pieces)
    if rows < 2:
        raise JobRefused(
            " ".join([f"{group.label} has {rows or 'no'} explained row(s), and a comparison needs two.", *notes])
        )
    scores = Sums.together([Sums(sums.rows, sums.total[-1:], sums.squares[-1:], sums.sizes[-1:]) for _, sums in pieces])
    if np.isnan(scores.total[0]):
        raise JobRefused(
            f"the scores of {group.label} expired before they were summed up. Restore them with `run --date`."
        )
    same_game = [(piece, sums) for piece, sums in pieces if comparable(piece.recipe, games.for_rows_of(piece.recipe))]
    other_game = [piece for piece, _ in pieces if not comparable(piece.recipe, games.for_rows_of(piece.recipe))]
    resampled = _explain_again(job, group, other_game, games, output) if other_game else []
    published = (sums.among(list(piece.recipe.players), games.players) for piece, sums in same_game)
    sums = Sums.together([*published, *(scaled for scaled, _ in resampled)])
    used_days = list({piece.day.partition: piece.day for piece, _ in pieces}.values())
    share = sum(piece.selected for piece, _ in pieces) / rows
    factors = _recurrence_factors(group, used_days, games, output, notes)
    # A sample of n of a piece's N rows adds variance × N × (N / n − 1) to the variance of the group's total.
    resampling_variance = np.zeros_like(sums.total)
    resampling_variance += sum(
        scaled.variance * scaled.rows * (scaled.rows / drawn - 1) / rows**2 for scaled, drawn in resampled
    )
    return GroupEstimate(
        side=Side(group.label, rows, float(scores.mean[0]), len(used_days), None if np.isnan(share) else share),
        published_variance=factors[-1] * scores.variance[0] / rows,
        sums=sums,
        mean_variance=factors * sums.variance / rows + resampling_variance,
        shrink=factors / rows + sum(scaled.rows * (scaled.rows / drawn - 1) for scaled, drawn in resampled) / rows**2,
        again_variance=resampling_variance[-1],
        again_days=len({piece.day.partition for piece in other_game}),
        versions={piece.recipe.version for piece, _ in pieces},
        notes=notes,
    )


def _left_out_note(group: Group, days: Sequence[Partition]) -> str:
    return (
        f"{len(days):,} day(s) of {group.label}, from {days[0].date or 'all rows'} on, are left out: an erasure or an "
        "expiry has removed lines of their summaries, which cannot be counted again."
    )


def _recurrence_factors(group: Group, days: list[Day], games: Games, output: str, notes: list[str]) -> np.ndarray:
    """Return the factor by which recurring keys raise each variance, and add any caveat to `notes`."""
    factors = variance_factors(days, group, games.players, output)
    if factors is not None and factors.max() > WORTH_A_NOTE**2:
        notes.append(
            f"Keys recur in {group.label}, so its intervals are up to {factors.max() ** 0.5:.1f} times as wide."
        )
    elif len(days) > 1 and all(day.manifest.expired for day in days):
        notes.append(f"The rows of {group.label} have expired, so its intervals assume that no key recurs.")
    return np.ones(len(games.players) + 2) if factors is None else factors


def _explain_again(
    job: Job, group: Group, pieces: list[GroupPart], games: Games, output: str
) -> list[tuple[Sums, int]]:
    """Explain a sample of each piece with its version's newest model and fill.

    Return each piece's sums, scaled up to all of its rows, with the size of its sample.
    """
    from shapjobs.common.filters import with_condition
    from shapjobs.output.store.erasures import Erasures
    from shapjobs.pipeline.publish.resample import Resamples, RowSelection

    results = []
    rows = sum(piece.sums.rows for piece in pieces if piece.sums)
    piece = pieces[0]
    store = piece.day.store
    try:
        resamples = Resamples(store, open_input(job.input), Erasures.load(store))
        for piece in pieces:
            assert piece.sums
            published, game = Settings.from_stored(piece.recipe.settings), games.for_rows_of(piece.recipe)
            column, filters = published.model.version_column, published.input.filters
            filters = with_condition(filters, (column, "=", piece.recipe.version)) if column else filters
            exact, sampled = (max(most * piece.sums.rows // rows, FEWEST_AGAIN) for most in AGAIN_ROWS)
            *_, explained = resamples.explain_sample(
                piece.day.manifest, game, RowSelection(filters, group.segment, group.outside), exact, sampled
            )
            sample, output_index = explained.attributions, game.outputs.index(output)
            if not len(sample.values):
                raise JobRefused("its input no longer has those rows")
            columns = np.column_stack(
                [sample.values[:, output_index], sample.base_value[:, output_index], sample.prediction[:, output_index]]
            )
            sums = Sums.of(piece.sums.rows, columns.mean(axis=0), columns.std(axis=0), np.abs(columns).mean(axis=0))
            results.append((sums.among(list(game.players), games.players), min(len(columns), piece.sums.rows)))
    except ShapjobsError as error:
        raise JobRefused(
            f"{piece.day.partition.date} had another model or fill than the newest day, and its rows cannot be "
            f"explained again to tell that change from the rows' own: {str(error).rstrip('.')}. "
            "Compare days of one model."
        ) from None
    return results
