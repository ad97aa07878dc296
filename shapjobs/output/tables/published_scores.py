"""Computes `scores` from a day's other tables, if the day predates that table or its `reasons.when` has changed."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.monitoring.summary.scores import CELL, PERCENTILES
from shapjobs.output.store.records import Recipe
from shapjobs.output.tables.columns import copy_matching, with_version
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.scores import counted_scores, scores_table

BaseValues = Callable[[Day, Recipe], np.ndarray]
"""Gives each output's base value from the frozen model, for a day that has neither `scores` nor rows."""


def scores_of(day: Day, base_values: BaseValues) -> list[pa.Table]:
    """Return each model's `scores`, whether or not the day has that table.

    Without it, the statistics are computed from the published rows. For segment columns that the rows lack, and where
    the rows have expired, `summary` gives the count and the mean, and the rest is null.
    """
    if day.is_whole("scores"):
        return day.by_model("scores")
    summaries = day.by_model("summary", [*CELL, "rows", "mean"])
    return [
        _complete_from_summary(day, *known, base_values)
        for known in zip(day.manifest.recipes, _count_from_rows(day), summaries, strict=True)
    ]


def _complete_from_summary(
    day: Day, recipe: Recipe, counted: pa.Table | None, lines: pa.Table, base_values: BaseValues
) -> pa.Table:
    """Return the `counted` scores, plus lines from the model's summary for the segment columns that they lack."""
    known = set(counted["segment_column"].to_pylist()) if counted else set()
    lines = lines.filter(pa.array([name not in known for name in lines["segment_column"].to_pylist()], pa.bool_()))
    bases = counted["base_value"].to_numpy() if counted else np.zeros(0)
    if len(lines) and not counted:
        bases = base_values(day, recipe)
    rest = _from_summary(lines, recipe, bases, day.manifest.run_id)
    return pa.concat_tables([counted, rest] if counted else [rest])


def with_new_selection(day: Day, base_values: BaseValues) -> list[pa.Table]:
    """Return each model's `scores` with the share that the day's present `reasons.when` selects."""
    pairs = zip(scores_of(day, base_values), _count_from_rows(day), strict=True)
    return [copy_matching(scores, counted or scores[:0], CELL, ["selected_share"]) for scores, counted in pairs]


def _count_from_rows(day: Day) -> list[pa.Table | None]:
    """Compute each model's `scores` from the published rows. A model whose rows cannot be read gets None."""
    recipes = day.manifest.recipes
    known = set(filter(day.knows_rows_of, range(len(recipes))))
    pieces = (rows for rows in day.rows(["base_value"]) if rows.model in known) if known else ()
    by_model = counted_scores(pieces, day.manifest.run_id)
    return [by_model.get(model) for model in range(len(recipes))]


def _from_summary(lines: pa.Table, recipe: Recipe, bases: np.ndarray, run_id: str) -> pa.Table:
    """Make lines of `scores` from lines of `summary`. The mean score is the base value plus the mean attributions."""
    firsts = lines.take(np.arange(0, len(lines), len(recipe.players)))
    output = pc.index_in(firsts["output"], pa.array(recipe.outputs))
    base = bases[output.to_numpy()]
    unknown = np.full(len(firsts), np.nan)
    numbers = {
        "rows": firsts["rows"],
        "mean": base + lines["mean"].to_numpy().reshape(-1, len(recipe.players)).sum(axis=1),
        "percentiles": np.repeat(unknown, len(PERCENTILES)),
        "base_value": base,
        **dict.fromkeys(["std", "selected_share", "base_value_std"], unknown),
    }
    ids = {"fill_id": recipe.fill_id, "model_id": recipe.row_model_id, "run_id": run_id}
    cells = firsts.select(CELL).set_column(2, "output", output)
    return with_version(scores_table(cells, numbers, recipe.outputs, ids, selects=False), recipe.version)
