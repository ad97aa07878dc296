"""Single rows for the report: many of the last day, and fewer of the newest days that alerted."""

import math
from collections import defaultdict
from decimal import Decimal
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.text import brief
from shapjobs.config.settings import Settings
from shapjobs.monitoring.summary.totals import segment_codes
from shapjobs.reports.rows import inputs_of, spread, spread_places
from shapjobs.sources.input import Input
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest, Recipe
from shapjobs.tables.day import Day
from shapjobs.tables.rows import Rows, read_values, value_columns

ROWS, CELLS, LEAST_ROWS = 1500, 150_000, 20
ALERTED_DAYS = 8  # each gets that fraction of the rows
LONGEST_INPUT = 200
MOST_PAIRS = 200


def samples_of(store: Store, source: Input | None, days: list[Manifest]) -> list[dict[str, Any]]:
    """One for each of those days' model versions."""
    alerted = [place for place, day in enumerate(days[:-1]) if day.alerts and not day.expired][-ALERTED_DAYS:]
    found = []
    for place in [*alerted, len(days) - 1]:
        day = days[place]
        if day.expired or not day.counts.explained:
            continue
        published = Day(store, day)
        pairs = _pairs(published)
        pieces = _spread_rows(published)
        for model, recipe in enumerate(day.recipes):
            count = min(ROWS, CELLS // (len(recipe.players) * len(recipe.outputs))) // len(day.recipes)
            count = max(count // (ALERTED_DAYS if place in alerted else 1), LEAST_ROWS)
            if own := [rows.lines for rows in pieces if rows.model == model]:
                sample = _sample(source, published, recipe, pa.concat_tables(own), count)
                found.append({"day": place, "model_version": recipe.version or "", "pairs": pairs} | sample)
    return found


def _spread_rows(day: Day) -> list[Rows]:
    columns = [*day.keys, "output", "base_value", *value_columns(day.manifest.recipes)]
    parts = (day.rows(columns, part) for part in spread_places(day, len(day.parts)))
    return [rows for part in parts for rows in islice(part, len(day.manifest.recipes))]


def rounded(numbers: np.ndarray) -> list[float | None]:
    """To about the digits that a float32 has."""
    return [float(f"{number:.6g}") if math.isfinite(number) else None for number in numbers.tolist()]


def _sample(source: Input | None, day: Day, recipe: Recipe, table: pa.Table, count: int) -> dict[str, Any]:
    by_output = [table.filter(pc.equal(table["output"], output)) for output in recipe.outputs]
    chosen = np.sort(np.random.default_rng(0).permutation(min(map(len, by_output)))[:count])
    by_output = [each.take(chosen) for each in by_output]
    keys = by_output[0].select(day.keys)
    segments = Settings.from_stored(recipe.settings).monitor.segments
    inputs = inputs_of(source, day, keys, segments)
    known = [each or {} for each in inputs]
    return {
        "keys": [
            ", ".join(f"{name} {brief(value, LONGEST_INPUT)}" for name, value in key.items())
            for key in keys.to_pylist()
        ],
        "has_inputs": [each is not None for each in inputs],
        "inputs": [[_input([row.get(name) for name in names]) for row in known] for names in recipe.players.values()],
        "segments": [[name, _segments([row.get(name) for row in known], name)] for name in segments if any(known)],
        "outputs": [_values(each, list(recipe.players)) for each in by_output],
    }


def _input(values: list[Any]) -> float | str | None:
    """Of a player's columns."""
    if len(values) > 1:
        return ", ".join(map(brief, values))
    value = values[0]
    if value is None or value != value:
        return None
    is_quantity = isinstance(value, int | float | Decimal) and not isinstance(value, bool) and math.isfinite(value)
    return (
        float(value)
        if is_quantity and (isinstance(value, float) or abs(value) < 2**53)
        else brief(value, LONGEST_INPUT)
    )


def _segments(values: list[Any], name: str) -> list[str | None]:
    """Spelled as in the summary."""
    texts, codes = segment_codes(pa.chunked_array([pa.array(values)]), name)
    return [texts[code] for code in codes]


def _values(table: pa.Table, players: list[str]) -> dict[str, list]:
    """Each player's values and errors, row by row."""
    values, errors = (each.T for each in read_values(table, players))
    ends = {name: rounded(table[name].to_numpy()) for name in ("prediction", "base_value")}
    return ends | {"values": list(map(rounded, values)), "errors": list(map(rounded, errors))}


def _pairs(day: Day) -> dict[str, Any] | None:
    """For each output, the mean absolute interactions. Where only each row's top are stored, the others count as 0."""
    spec, recipe = day.settings.interactions, day.manifest.recipe
    if not spec:
        return None
    table = spread(day, "interactions")
    names = {name: table[name].cast(pa.string()) for name in ("output", "feature_a", "feature_b")}
    sums = pa.table(names | {"size": pc.abs(table["value"])}).group_by(list(names)).aggregate([("size", "sum")])
    possible = math.comb(len(recipe.players), 2)
    by_output = defaultdict(list)
    rows = len(table) / len(recipe.outputs) / max(possible if spec.top == "all" else min(spec.top, possible), 1)
    for pair in sums.sort_by([("size_sum", "descending")]).to_pylist():
        by_output[pair["output"]].append([f"{pair['feature_a']} × {pair['feature_b']}", pair["size_sum"] / rows])
    return {"top": spec.top, "most": MOST_PAIRS, "sizes": [by_output[name][:MOST_PAIRS] for name in recipe.outputs]}
