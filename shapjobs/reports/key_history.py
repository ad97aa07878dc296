"""Implements `shapjobs show --history`: one key across days, and what moved its score."""

import datetime as dt
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from shapjobs.common.partition import AsOf
from shapjobs.config.data import InputSpec
from shapjobs.errors import JobRefused, listed
from shapjobs.output.recipes.changes import comparable
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Recipe
from shapjobs.output.tables.published import published_partitions
from shapjobs.reports.inputs import input_if_there
from shapjobs.reports.rows import FeatureValue, Row, with_inputs
from shapjobs.reports.show import days_with_rows, first_rows, replaced, wanted_key

DAYS_WITH_INPUTS = 60  # how many of the newest days may have their inputs looked up in the job's input


@dataclass(frozen=True)
class Move:
    """Holds the change in one feature's attribution since the key's previous row."""

    feature: str
    change: float
    std_error: float
    before: Any  # the feature's input in the previous row, or None if that is not known
    after: Any


@dataclass(frozen=True)
class KeyDay:
    """Holds one row of a key's history, and how it differs from the previous row."""

    row: Row
    change: float | None  # of the prediction, since the key's last day
    base_change: float | None
    moves: list[Move]  # the largest first. With `base_change` they add up to `change`
    note: str | None


def key_history(
    store: Store,
    spec: InputSpec,
    key: Sequence[str],
    last: dt.date | None,
    as_of: AsOf = None,
    output: str | None = None,
) -> list[KeyDay]:
    """Return one key's rows up to the day `last`, ordered by output and then by day, each with what moved it."""
    source = input_if_there(spec)
    oldest_first = list[tuple[Row, Recipe]]()
    day_count, redone_dates = 0, set()
    partitions = [day for day in published_partitions(store) if not (last and day.date and day.date > last)]
    for day, table in days_with_rows(store, partitions, key, as_of):
        if table:
            table = first_rows(day, table)
            day_count = day_count + 1
            rows = with_inputs(source if day_count <= DAYS_WITH_INPUTS else None, day, table)
            oldest_first[:0] = zip(rows, map(day.recipe_of, table["model_id"].to_pylist()), strict=True)
            if replaced(day, wanted_key(day, key)):
                redone_dates.add(day.partition.date)
    if not oldest_first:
        raise JobRefused(f"no published row has the key {listed(key)}{f' up to {last}' if last else ''}.")
    repeats = Counter((row.date, row.output) for row, _ in oldest_first)
    history = []
    outputs = list(dict.fromkeys(row.output for row, _ in oldest_first))
    if output is not None and output not in outputs:
        raise JobRefused(f"this key has no output {output!r}. --output must be one of {listed(outputs, 30)}.")
    for name in outputs if output is None else [output]:
        of_output = [(row, recipe) for row, recipe in oldest_first if row.output == name]
        for before, (row, recipe) in zip([None, *of_output], of_output, strict=False):
            step = _compare_with_earlier(before, row, recipe, repeated=repeats[row.date, name] > 1)
            notes = [step.note, "this row has replaced an earlier one" if row.date in redone_dates else None]
            history.append(replace(step, note="; ".join(filter(None, notes)) or None))
    return history


def _compare_with_earlier(earlier: tuple[Row, Recipe] | None, row: Row, recipe: Recipe, repeated: bool) -> KeyDay:
    note = "the key is repeated on this day" if repeated else None
    if earlier is None or earlier[0].scale != row.scale:
        return KeyDay(row, None, None, [], "the scale changed" if earlier else note)
    before, old_recipe = earlier
    if not comparable(old_recipe, recipe):
        note = "the model or the fill changed, so a feature can move though its input has not"
    old, new = ({share.feature: share for share in day.attributions} for day in (before, row))
    moves = []
    for name in new | old:
        first, second = (shares.get(name) or FeatureValue(name, None, 0, 0) for shares in (old, new))
        known = before.has_inputs and row.has_inputs and name in old.keys() & new
        error = (first.std_error**2 + second.std_error**2) ** 0.5
        moves.append(
            Move(name, second.value - first.value, error, *((first.input, second.input) if known else (None, None)))
        )
    moves = sorted((move for move in moves if move.change), key=lambda move: -abs(move.change))
    return KeyDay(row, row.prediction - before.prediction, row.base_value - before.base_value, moves, note)
