"""Reads single published rows with their inputs, as `show` prints them."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from shapjobs.common.text import brief, distinct_labels
from shapjobs.output.tables.day import Day
from shapjobs.reports.inputs import inputs_of
from shapjobs.sources.input import Input

SAMPLED_PARTS = 4  # how many of a day's files are sampled, for each model version


@dataclass(frozen=True)
class FeatureValue:
    """Holds one feature's input and attribution in a row."""

    feature: str
    input: Any  # None also where the inputs could not be looked up
    value: float
    std_error: float


@dataclass(frozen=True)
class Row:
    """Holds one line of `explanations`."""

    key: dict[str, Any]
    date: Any
    output: str
    scale: str
    prediction: float
    base_value: float
    fill: str
    fill_id: str
    background_size: int
    method: str
    sample_count: int
    attributions: list[FeatureValue]
    has_inputs: bool  # False if the input has changed or gone since, or the key is not unique


def spread(day: Day, name: str) -> pa.Table:
    """Sample a day's table: return the first row group of each of a few evenly spaced files."""
    files = [file for file in day.files(name) if file.rows]
    groups = [next(day.row_groups(name, files[index])) for index in sample_file_indices(day, len(files))]
    return pa.concat_tables(groups) if groups else day.schema(name).empty_table()


def sample_file_indices(day: Day, files: int) -> list[int]:
    """Return the indices of a few evenly spaced files, out of a count of `files`."""
    count = SAMPLED_PARTS * len(day.manifest.recipes) if files else 0
    return np.unique(np.linspace(0, files - 1, count).astype(int)).tolist()


def with_inputs(source: Input | None, day: Day, explanations: pa.Table) -> list[Row]:
    """Return a `Row`, with its inputs, for each line of `explanations`. No row may lack any of its outputs' lines."""
    shared = [name for name in Row.__annotations__ if name not in ("key", "date", "attributions", "has_inputs")]
    rows: list[Row] = []
    for model_id, group in groupby(explanations.to_pylist(), lambda record: record["model_id"]):
        recipe, records = day.recipe_of(model_id), list(group)
        keys = explanations.select(day.keys).take(len(rows) + np.arange(0, len(records), recipe.lines_per_row))
        by_row = inputs_of(source, day, recipe, keys).records()
        for line, record in enumerate(records):
            inputs = by_row[line // recipe.lines_per_row]
            rows.append(
                Row(
                    key={name: record[name] for name in day.keys},
                    date=day.partition.date,
                    attributions=_shares(record, recipe.players, inputs or {}),
                    has_inputs=inputs is not None,
                    **{name: record[name] for name in shared},
                )
            )
    return rows


def _shares(record: dict[str, Any], players: Mapping[str, list[str]], inputs: dict[str, Any]) -> list[FeatureValue]:
    """Pair each player's input with its value and error, from a line in the nested or the wide layout."""
    if "attributions" in record:
        pairs = [(item["value"], item["std_error"]) for item in record["attributions"]]
    else:
        pairs = [(record[f"shap_{name}"], record[f"std_error_{name}"]) for name in players]
    cells_by_player = ([inputs.get(column) for column in columns] for columns in players.values())
    player_inputs = (cells[0] if len(cells) == 1 else cells for cells in cells_by_player)
    return [
        FeatureValue(name, player_input, *pair)
        for name, player_input, pair in zip(players, player_inputs, pairs, strict=True)
    ]


@dataclass(frozen=True)
class WaterfallStep:
    label: str
    start: float
    value: float
    std_error: float | None  # None for the step that sums the smallest values


def steps(row: Row, most: int) -> list[WaterfallStep]:
    """Return the steps from a row's base value to its prediction: the `most` largest, then the sum of the rest."""
    ranked = sorted(row.attributions, key=lambda share: -abs(share.value))
    shown, rest = (ranked, []) if len(ranked) <= most + 1 else (ranked[:most], ranked[most:])
    waterfall = []
    position = row.base_value
    for share, name in zip(shown, distinct_labels(share.feature for share in shown), strict=True):
        waterfall.append(WaterfallStep(_label(name, share, row.has_inputs), position, share.value, share.std_error))
        position += share.value
    if rest:
        waterfall.append(WaterfallStep(f"{len(rest)} others", position, sum(share.value for share in rest), None))
    return waterfall


def title(row: Row) -> str:
    parts = [f"{brief(name)} {brief(value, 60)}" for name, value in row.key.items()]
    if row.date:
        parts.append(str(row.date))
    if row.output != "value":
        parts.append(f"output {brief(row.output)}")
    return ", ".join(parts)


def _label(name: str, share: FeatureValue, has_inputs: bool) -> str:
    if not has_inputs:
        return name
    shown = ", ".join(map(brief, share.input)) if isinstance(share.input, list) else share.input
    return f"{name} = {brief(shown, 24)}"
