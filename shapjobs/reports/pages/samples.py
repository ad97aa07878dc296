"""Chooses single rows for the report: many of the last day, and fewer of the newest days that alerted."""

import math
from collections import defaultdict
from collections.abc import Collection
from decimal import Decimal
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.text import brief
from shapjobs.config.settings import Settings
from shapjobs.monitoring.summary.totals import segment_codes
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Manifest
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.rows import PublishedRows, value_columns
from shapjobs.reports.inputs import inputs_of
from shapjobs.reports.rows import sample_file_indices, spread
from shapjobs.sources.input import Input

ROWS, CELLS, LEAST_ROWS = 1500, 150_000, 20  # the most rows and values of a day, and the fewest rows of a version
ALERTED_DAYS = 8  # the most alerted days to sample. Each gets 1 / ALERTED_DAYS of the last day's rows
LONGEST_INPUT = 200
MOST_PAIRS = 200


def samples_of(
    store: Store, source: Input | None, days: list[Manifest], versions: Collection[str | None]
) -> list[dict[str, Any]]:
    """Return a sample for each of these model versions, on the last day and on those that alerted."""
    alerted = [index for index, day in enumerate(days[:-1]) if day.alerts and not day.expired][-ALERTED_DAYS:]
    samples = []
    for index in [*alerted, len(days) - 1]:
        day = days[index]
        if day.expired or not day.counts.explained:
            continue
        published = Day(store, day)
        pairs = _pairs(published)
        pieces = _spread_rows(published)
        shown = {model: recipe for model, recipe in enumerate(day.recipes) if recipe.version in versions}
        for model, recipe in shown.items():
            count = min(ROWS, CELLS // (len(recipe.players) * len(recipe.outputs))) // len(shown)
            count = max(count // (ALERTED_DAYS if index in alerted else 1), LEAST_ROWS)
            if of_model := [rows for rows in pieces if rows.model == model]:
                sample = _sample(source, published, of_model, count)
                samples.append({"day": index, "model_version": recipe.version or "", "pairs": pairs} | sample)
    return samples


def _spread_rows(day: Day) -> list[PublishedRows]:
    """Read the first rows of a few evenly spaced files of `explanations`."""
    columns = [*day.keys, "output", "base_value", *value_columns(day.manifest.recipes)]
    parts = (day.rows(columns, part) for part in sample_file_indices(day, len(day.parts)))
    return [rows for part in parts for rows in islice(part, len(day.manifest.recipes))]


def rounded(numbers: np.ndarray) -> list[float | None]:
    """Round numbers to about the digits that a float32 has, and give None for those that JSON lacks."""
    return [float(f"{number:.6g}") if math.isfinite(number) else None for number in numbers.tolist()]


def _sample(source: Input | None, day: Day, pieces: list[PublishedRows], count: int) -> dict[str, Any]:
    """Draw `count` of one model's rows, and return their keys, inputs, segments and values for the page."""
    recipe, lines_per_row = pieces[0].recipe, pieces[0].recipe.lines_per_row
    chosen = np.sort(np.random.default_rng(0).permutation(sum(map(len, pieces)))[:count])
    lines = pa.concat_tables(rows.lines for rows in pieces).take(
        (chosen[:, None] * lines_per_row + np.arange(lines_per_row)).ravel()
    )
    rows = PublishedRows(pieces[0].model, recipe, lines, segments=pa.table({}), selected=None)
    keys, published = rows.columns(day.keys), pa.concat_tables(rows.segments for rows in pieces)
    segments = Settings.from_stored(recipe.settings).monitor.segments
    # A day from before format 5 may know its segments only through its input.
    inputs = inputs_of(source, day, recipe, keys, [name for name in segments if name not in published.column_names])
    known = [record or {} for record in inputs.records()]
    by_segment = {name: inputs.table[name] for name in segments if name in inputs.table.column_names}
    by_segment |= {name: published[name].take(chosen) for name in published.column_names}
    return {
        "keys": [
            ", ".join(f"{name} {brief(value, LONGEST_INPUT)}" for name, value in key.items())
            for key in keys.to_pylist()
        ],
        "has_inputs": inputs.is_known.tolist(),
        "inputs": [[_input([row.get(name) for name in names]) for row in known] for names in recipe.players.values()],
        "segments": [[name, _segments(column, name)] for name, column in by_segment.items()],
        "outputs": _values(rows),
    }


def _input(values: list[Any]) -> float | str | None:
    """Return what the page shows of one player's columns: a number, a text or nothing."""
    if len(values) > 1:
        return ", ".join(map(brief, values))
    value = values[0]
    if value is None or value != value:
        return None
    is_quantity = isinstance(value, int | float | Decimal) and not isinstance(value, bool) and math.isfinite(value)
    fits_a_float = is_quantity and (isinstance(value, float) or abs(value) < 2**53)
    return float(value) if fits_a_float else brief(value, LONGEST_INPUT)


def _segments(column: pa.ChunkedArray, name: str) -> list[str | None]:
    """Spell each row's segment as the summary does."""
    texts, codes = segment_codes(column, name)
    return [texts[code] for code in codes]


def _values(rows: PublishedRows) -> list[dict[str, list]]:
    """Return each output's values and errors, player by player. They are null in a row that lacks that class."""
    ends = {name: rows.amounts(name) for name in ("prediction", "base_value")}
    values, errors = rows.values()
    return [
        {name: rounded(amounts[:, output]) for name, amounts in ends.items()}
        | {"values": list(map(rounded, values[:, output].T)), "errors": list(map(rounded, errors[:, output].T))}
        for output in range(len(rows.recipe.outputs))
    ]


def _pairs(day: Day) -> dict[str, Any] | None:
    """Return each output's mean absolute interactions, from a sample. A pair outside a row's `top` counts as 0."""
    spec, recipe = day.settings.interactions, day.manifest.recipe
    if not spec:
        return None
    table = spread(day, "interactions")
    names = {name: table[name].cast(pa.string()) for name in ("output", "feature_a", "feature_b")}
    sums = pa.table(names | {"size": pc.abs(table["value"])}).group_by(list(names)).aggregate([("size", "sum")])
    possible = math.comb(len(recipe.players), 2)
    by_output = defaultdict(list)
    rows = len(table) / recipe.lines_per_row / max(possible if spec.top == "all" else min(spec.top, possible), 1)
    for pair in sums.sort_by([("size_sum", "descending")]).to_pylist():
        by_output[pair["output"]].append([f"{pair['feature_a']} × {pair['feature_b']}", pair["size_sum"] / rows])
    return {"top": spec.top, "most": MOST_PAIRS, "sizes": [by_output[name][:MOST_PAIRS] for name in recipe.outputs]}
