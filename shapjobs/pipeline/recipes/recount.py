"""A day's `scores` from its other published tables: for a day from before that table, and after an erasure."""

from collections.abc import Iterator
from functools import lru_cache, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.config.settings import Settings
from shapjobs.monitoring.summary.scores import CELL, PERCENTILES, added, binned, statistics
from shapjobs.store.layout import Store
from shapjobs.store.published import read_part
from shapjobs.store.records import Manifest, Recipe
from shapjobs.tables.columns import with_version
from shapjobs.tables.scores import scores_table


def scores_of(store: Store, day: Manifest, number: int) -> pa.Table:
    """Of the model that has this place among the day's recipes, whether or not the day has that table."""
    if "scores" in day.tables:
        return read_part(store, day, "scores", day.tables["scores"][number])
    return recounted_scores(store, day, number)


def recounted_scores(store: Store, day: Manifest, number: int, bases: np.ndarray | None = None) -> pa.Table:
    """Of the model that has this place among its recipes. `bases` are the outputs' base values, if they are known.

    The rows give all that they can. For a segment whose column was not kept, and on a day whose rows have expired,
    the summary gives the count and the mean, and the rest is null.
    """
    recipe = day.recipes[number]
    job = Settings.from_stored(recipe.settings)
    ids = {"fill_id": recipe.fill_id, "model_id": recipe.row_model_id, "run_id": day.run_id}
    parts = [] if day.expired else list(_parts(store, day, recipe, job))
    tables = []
    if parts:
        cells, numbers = statistics(reduce(added, parts))
        selects = bool(job.reasons and job.reasons.when and not (job.reasons.filters or job.compares_decisions))
        tables.append(scores_table(cells, numbers, recipe.outputs, ids, selects))
        bases = numbers["base_value"][: len(recipe.outputs)]
    counted = set(tables[0]["segment_column"].to_pylist()) if tables else set()
    cells, numbers = _from_summary(store, day, number, counted, bases)
    tables.append(scores_table(cells, numbers, recipe.outputs, ids, False))
    return with_version(pa.concat_tables(tables), recipe.version)


def _parts(store: Store, day: Manifest, recipe: Recipe, job: Settings) -> Iterator[pa.Table]:
    kept = {name: job.input.output_columns[name] for name in job.monitor.segments if name in job.input.output_columns}
    columns = list(dict.fromkeys(["prediction", "base_value", "model_id", *kept.values()]))
    outputs = len(recipe.outputs)
    for file in day.tables["explanations"]:
        rows = read_part(store, day, "explanations", file, lambda parquet: parquet.read(columns))
        rows = rows.filter(pc.equal(rows["model_id"], recipe.row_model_id))
        if len(rows):
            prediction, base = (rows[name].to_numpy().reshape(-1, outputs) for name in ("prediction", "base_value"))
            segments = pa.table(
                {name: rows[shown].take(np.arange(0, len(rows), outputs)) for name, shown in kept.items()}
            )
            yield binned(prediction, base, _selected(job, recipe, prediction), segments)


def _selected(job: Settings, recipe: Recipe, prediction: np.ndarray) -> np.ndarray | None:
    if not (job.reasons and job.reasons.when):
        return None
    return job.reasons.when.passes(
        prediction[:, recipe.outputs.index(str(job.reasons.output)) if prediction.shape[1] > 1 else 0]
    )


def _from_summary(
    store: Store, day: Manifest, number: int, counted: set[str | None], bases: np.ndarray | None
) -> tuple[pa.Table, dict[str, np.ndarray]]:
    """The cells of the segment columns that are not `counted` yet."""
    recipe = day.recipes[number]
    file = day.tables["summary"][number]
    lines = read_part(store, day, "summary", file, lambda parquet: parquet.read([*CELL, "rows", "mean"]))
    lines = lines.filter(pa.array([name not in counted for name in lines["segment_column"].to_pylist()], pa.bool_()))
    firsts = lines.take(np.arange(0, len(lines), len(recipe.players)))
    output = pc.index_in(firsts["output"], pa.array(recipe.outputs))
    if bases is None and len(lines):
        bases = _base_values(store, recipe.model_dump_json(by_alias=True))
    base = bases[output.to_numpy()] if bases is not None else np.zeros(0)
    unknown = np.full(len(firsts), np.nan)
    return firsts.select(CELL).set_column(2, "output", output), {
        "rows": firsts["rows"].to_numpy(),
        "mean": base + lines["mean"].to_numpy().reshape(-1, len(recipe.players)).sum(axis=1),
        "percentiles": np.repeat(unknown, len(PERCENTILES)),
        "base_value": base,
        **dict.fromkeys(["std", "selected_share", "base_value_std"], unknown),
    }


@lru_cache(maxsize=8)
def _base_values(store: Store, recipe: str) -> np.ndarray:
    """From the frozen model. NaN where each row had a base value of its own."""
    from shapjobs.pipeline.recipes.prepare import load_recipe

    explainer = load_recipe(Recipe.model_validate_json(recipe), store.frozen).explainer
    model = explainer.model
    if model.spec.offset_column or model.spec.label_column:
        return np.full(len(model.reported), np.nan)
    if explainer.fill.size:
        return explainer.fill.predictions.mean(axis=0)
    assert model.structure and model.structure.margins.forest
    return model.structure.margins.forest.cover_mean() + model.structure.margins.constants
