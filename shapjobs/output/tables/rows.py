"""Reads one model's published rows, each with its values, its segments and whether it was selected."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import decoded
from shapjobs.config.settings import Settings
from shapjobs.explainer.classes import at_outputs, reasons_outputs
from shapjobs.output.store.records import Recipe

MEMBERSHIP = "membership"  # the name of a table, and of its one column beside the keys
INPUTS = "inputs"  # likewise


@dataclass(frozen=True)
class PublishedRows:
    """Holds some explained rows of one model, as they are read back from a day."""

    model: int  # an index into the day's recipes
    recipe: Recipe
    lines: pa.Table  # the lines of `explanations`: one for each row and output that is written
    segments: pa.Table  # those of the job's segment columns that are known, with a line for each row
    selected: np.ndarray | None  # True where reasons.when selects a row. None if there is no rule, or if unknown
    selected_by_minus: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.lines) // self.recipe.lines_per_row

    def columns(self, names: Sequence[str]) -> pa.Table:
        """Return columns that are the same for all outputs, such as the keys, with a line for each row."""
        return _every_nth(self.recipe.lines_per_row, self.lines.select(names))

    def amounts(self, name: str) -> np.ndarray:
        """Return a column such as `prediction`, of shape (rows, outputs)."""
        return self.by_output(self.lines[name].to_numpy())

    def values(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the attributions and their errors, each of shape (rows, outputs, players)."""
        values, errors = read_values(self.lines, list(self.recipe.players))
        return self.by_output(values), self.by_output(errors)

    def by_output(self, amounts: np.ndarray) -> np.ndarray:
        """Reshape (lines, ...) to (rows, outputs, ...). A class that was not written is NaN."""
        recipe = self.recipe
        shape = len(self), len(recipe.outputs), *amounts.shape[1:]
        if not recipe.settings.get("output", {}).get("top_classes"):
            return amounts.reshape(shape)
        full = np.full(shape, np.nan, amounts.dtype)
        output_indices = pc.index_in(decoded(self.lines["output"]), pa.array(recipe.outputs)).to_numpy()
        full[np.arange(len(amounts)) // recipe.lines_per_row, output_indices] = amounts
        return full


def value_columns(recipes: Sequence[Recipe]) -> list[str]:
    """List the columns of `explanations` that hold these models' attributions."""
    if Settings.from_stored(recipes[0].settings).output.layout == "nested":
        return ["attributions"]
    return _wide_columns(list(dict.fromkeys(name for recipe in recipes for name in recipe.players)))


def _wide_columns(players: Sequence[str]) -> list[str]:
    return [f"{kind}_{name}" for kind in ("shap", "std_error") for name in players]


def read_values(table: pa.Table, players: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and errors of one model's lines in either layout, each of shape (lines, players)."""
    if "attributions" in table.column_names:
        entries = pc.list_flatten(table["attributions"])
        values, errors = (pc.struct_field(entries, name).to_numpy() for name in ("value", "std_error"))
        return values.reshape(-1, len(players)), errors.reshape(-1, len(players))
    values, errors = np.hsplit(np.column_stack([table[name] for name in _wide_columns(players)]), 2)
    return values, errors


def selected_by_prediction(recipe: Recipe, prediction: np.ndarray) -> np.ndarray | None:
    """Mark the rows that `reasons.when` selects, from predictions of shape (rows, outputs).

    Returns None if the job has no such rule, or if the rule needs more than the predictions.
    """
    job = Settings.from_stored(recipe.settings)
    if not (job.reasons and job.reasons.when) or job.selects_by_input:
        return None
    return job.reasons.when.passes(
        at_outputs(prediction, reasons_outputs(job.reasons, recipe.outputs, prediction, job.model))
    )


def split_by_model(lines: pa.Table, members: pa.Table | None, recipes: Sequence[Recipe]) -> Iterator[PublishedRows]:
    """Cut lines of `explanations` into runs of one model version.

    The lines must be those of whole rows, and `members` are the same rows' lines of `membership`, if the day has it.
    """
    job = Settings.from_stored(recipes[0].settings)
    members_a_row = max(len(job.monitor.segments), 1)
    unread = pa.Table.from_struct_array(members[MEMBERSHIP]) if members else None
    by_id = {recipe.row_model_id: index for index, recipe in reversed(list(enumerate(recipes)))}
    by_version = {recipe.version: index for index, recipe in enumerate(recipes)}
    for start, stop in _runs(lines["model_id"]):
        of_model = lines.slice(start, stop - start)
        first_with_id = by_id[of_model["model_id"][0].as_py()]
        lines_per_row = recipes[first_with_id].lines_per_row
        if unread is None:
            known = _from_kept_columns(job, _every_nth(lines_per_row, of_model))
        else:
            count = len(of_model) // lines_per_row * members_a_row
            known, unread = _from_membership(job, unread.slice(0, count)), unread.slice(count)
        versions, segments, selections = known
        for first, last in [(0, len(of_model) // lines_per_row)] if versions is None else _runs(versions):
            model = first_with_id if versions is None else by_version.get(versions[first].as_py(), first_with_id)
            run = of_model.slice(first * lines_per_row, (last - first) * lines_per_row)
            stored = [None if selection.null_count else selection[first:last].to_numpy() for selection in selections]
            run_segments = pa.table({name: column[first:last] for name, column in segments.items()})
            rows = PublishedRows(model, recipes[model], run, run_segments, *(stored or [None]))
            yield (
                rows
                if stored
                else replace(rows, selected=selected_by_prediction(rows.recipe, rows.amounts("prediction")))
            )


def split_by_version(lines: pa.Table, recipes: Sequence[Recipe]) -> list[pa.Table]:
    """Return the lines of a table such as `summary` for each of these models, and keep their order."""
    if len(recipes) == 1:
        return [lines]
    versions = pa.array([recipe.version for recipe in recipes], pa.string())
    recipe_indices = pc.index_in(lines["model_version"], versions).to_numpy()
    ends = np.cumsum([0, *np.bincount(recipe_indices, minlength=len(recipes))])
    lines = lines.take(np.argsort(recipe_indices, kind="stable")).combine_chunks()
    return [lines.slice(start, stop - start) for start, stop in pairwise(ends.tolist())]


_Membership = tuple[pa.ChunkedArray | None, dict[str, pa.ChunkedArray], list[pa.ChunkedArray]]
"""Each row's version, its segments, and whether the model and any model.minus have selected it."""


def _from_membership(job: Settings, members: pa.Table) -> _Membership:
    """Unpack lines of `membership`, which has a line for each row and segment column."""
    names = job.monitor.segments
    first_lines = _every_nth(max(len(names), 1), members)
    segments = {name: _every_nth(len(names), members.slice(index))["segment"] for index, name in enumerate(names)}
    versions = first_lines["model_version"] if job.model.version_column else None
    return versions, segments, [first_lines["selected"], first_lines["selected_by_minus"]]


def _from_kept_columns(job: Settings, rows: pa.Table) -> _Membership:
    """Return the versions and segments of a day without `membership`, as far as its kept columns have them."""
    kept, version = job.input.output_columns, job.model.version_column
    versions = decoded(rows[kept[version]]).cast(pa.string()) if version in kept else None
    return versions, {name: rows[kept[name]] for name in job.monitor.segments if name in kept}, []


def _every_nth(step: int, table: pa.Table) -> pa.Table:
    return table if step == 1 else table.take(np.arange(0, len(table), step))


def _runs(column: pa.ChunkedArray) -> Iterator[tuple[int, int]]:
    """Return (start, stop) for each run of equal values."""
    changes = np.flatnonzero(pc.not_equal(column[1:], column[:-1]).to_numpy()) + 1
    return pairwise([0, *map(int, changes), len(column)])
