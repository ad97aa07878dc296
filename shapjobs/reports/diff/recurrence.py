"""Measures how much wider a group's intervals must be where keys recur, since their rows are not independent.

The factor is the design effect: the variance of a mean with each key as one cluster, divided by its variance with
independent rows. A sample of the days is read, and the covariance between them is scaled up to all of the group's days.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.output.store.keys import encode_keys
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.rows import PublishedRows, value_columns
from shapjobs.reports.diff.groups import Group

MOST_DAYS, MOST_VALUES, MOST_KEYS = 24, 50_000_000, 50_000


def variance_factors(days: Sequence[Day], group: Group, players: list[str], output: str) -> np.ndarray | None:
    """Return a factor for each player, the base value and the score, or None if no key is seen to recur."""
    chosen = _sample_days(days, len(players))
    if not chosen or not _have_a_key_twice(chosen):
        return None
    keys = _sample_keys(chosen)
    by_day = [_of_day(day, group, keys, players, output) for day in chosen]
    everything = np.concatenate([amounts for _, amounts in by_day])
    if len(everything) < 2:
        return None
    mean = everything.mean(axis=0)
    # Sum the deviations by key. `within` has their products within a day, and `across` those between two days.
    within, totals = np.zeros(len(mean)), np.zeros((len(keys), len(mean)))
    for key_indices, amounts in by_day:
        sums = np.zeros_like(totals)
        np.add.at(sums, key_indices, amounts - mean)
        within += np.square(sums).sum(axis=0)
        totals += sums
    across = (np.square(totals).sum(axis=0) - within) * (len(days) - 1) / max(len(chosen) - 1, 1)
    independent = np.square(everything - mean).sum(axis=0)
    varies = independent > 1e-12 * np.square(everything).sum(axis=0)
    return np.maximum(np.divide(within + across, independent, out=np.ones(len(mean)), where=varies), 1)


def _sample_days(days: Sequence[Day], players: int) -> list[Day]:
    """Choose random days that have the same key columns and still have their rows, within about MOST_VALUES."""
    with_rows = [day for day in days if day.settings.input.keys and day.keys and day.is_whole("explanations")]
    with_rows = [day for day in with_rows if day.keys == with_rows[-1].keys]
    if not with_rows:
        return []
    values_a_day = players * np.mean([day.manifest.counts.explained for day in with_rows])
    count = int(np.clip(MOST_VALUES // values_a_day, 2, MOST_DAYS))
    return [with_rows[index] for index in np.sort(np.random.default_rng(0).permutation(len(with_rows))[:count])]


def _have_a_key_twice(days: list[Day]) -> bool:
    """Say whether a key recurs among these days' first rows. This quick test spares reading the days in full."""
    firsts = [_keys(day, next(day.rows(day.keys, 0))) for day in days]
    return len(pc.unique(pa.chunked_array(firsts))) < sum(map(len, firsts))


def _sample_keys(days: list[Day]) -> pa.Array:
    keys = pc.unique(pa.chunked_array([_keys(day, rows) for day in days for rows in day.rows(day.keys)]))
    return keys.take(np.random.default_rng(0).permutation(len(keys))[:MOST_KEYS])


def _keys(day: Day, rows: PublishedRows) -> pa.Array:
    return encode_keys(rows.columns(day.keys)).combine_chunks()


def _of_day(day: Day, group: Group, keys: pa.Array, players: list[str], output: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the group's rows that have one of these keys, as two arrays.

    The first has each row's index in `keys`. The second is (rows, players + 2): the values, the base value and the
    score.
    """
    pieces = [(np.zeros(0, np.int64), np.zeros((0, len(players) + 2))), *_pieces(day, group, keys, players, output)]
    key_indices, amounts = map(np.concatenate, zip(*pieces, strict=True))
    return key_indices, amounts


def _pieces(
    day: Day, group: Group, keys: pa.Array, players: list[str], output: str
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for rows in day.rows([*day.keys, "base_value", *value_columns(day.manifest.recipes)]):
        key_indices = pc.index_in(_keys(day, rows), keys).fill_null(-1).to_numpy()
        output_index = rows.recipe.outputs.index(output)
        chosen = (key_indices >= 0) & _in_segment(rows, group) & ~np.isnan(rows.amounts("prediction")[:, output_index])
        values = dict(zip(rows.recipe.players, rows.values()[0][chosen, output_index].T, strict=True))
        ends = (rows.amounts(name)[chosen, output_index] for name in ("base_value", "prediction"))
        yield (
            key_indices[chosen],
            np.column_stack([*(values.get(name, np.zeros(chosen.sum())) for name in players), *ends]),
        )


def _in_segment(rows: PublishedRows, group: Group) -> np.ndarray | bool:
    """Mark the rows that are in the group. If the day does not know its rows' segments, take all rows."""
    if not group.segment or group.segment[0] not in rows.segments.column_names:
        return True
    labels, value = rows.segments[group.segment[0]].cast(pa.string()), group.segment[1]
    inside = labels.is_null() if value is None else pc.equal(labels, value).fill_null(False)
    return inside.to_numpy() != group.outside
