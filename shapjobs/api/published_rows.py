"""Turns published rows that share one model and fill into an `Explanation`, for `shapjobs.load`."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.api.explanation import Explanation, PlayerInputs, Reason
from shapjobs.common.columns import as_numbers, decoded, is_number, pandas_categories
from shapjobs.config.data import InputSpec
from shapjobs.errors import JobRefused, listed
from shapjobs.output.recipes.changes import comparable
from shapjobs.output.store.keys import encode_keys
from shapjobs.output.store.records import Recipe
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.key_search import Wanted
from shapjobs.output.tables.published import joined_days
from shapjobs.output.tables.rows import PublishedRows
from shapjobs.reports.inputs import KnownInputs, input_if_there, inputs_of

LISTED_PERIODS = 12


class ModelDay(NamedTuple):
    """Holds one model's rows of one day."""

    day: Day
    rows: PublishedRows
    places: np.ndarray  # the indices of these rows in `found_keys`
    found_keys: pa.Array  # the key, as one value, of each row that was found in the day, whatever its model

    @property
    def keys(self) -> pa.Table:
        return self.rows.columns(self.day.keys)


def find_rows(wanted: Wanted, day: Day) -> list[ModelDay]:
    """Find the day's rows that have the wanted keys, and group them by model."""
    runs = day.find_rows(wanted)
    if not runs:
        return []
    found_keys = encode_keys(pa.concat_tables(rows.columns(day.keys) for rows in runs)).combine_chunks()
    by_model: dict[int, list[tuple[PublishedRows, np.ndarray]]] = {}
    for rows, stop in zip(runs, accumulate(map(len, runs)), strict=True):
        by_model.setdefault(rows.model, []).append((rows, np.arange(stop - len(rows), stop)))
    pieces = []
    for model, parts in by_model.items():
        lines = pa.concat_tables(rows.lines for rows, _ in parts)
        joined = PublishedRows(model, parts[0][0].recipe, lines, segments=pa.table({}), selected=None)
        pieces.append(ModelDay(day, joined, np.concatenate([places for _, places in parts]), found_keys))
    return pieces


def refuse_several_games(found: Sequence[tuple[Day, Recipe]], version: str | None) -> None:
    """Refuse to combine recipes whose values cannot be compared. If `version` is set, check only its recipes."""
    versions = list(dict.fromkeys(filter(None, (recipe.version for _, recipe in found))))
    if found and version is not None and version not in versions:
        raise JobRefused(
            f"no such row has the model version {version!r}. The versions are {listed(versions) or 'none'}."
        )
    found = [(day, recipe) for day, recipe in found if version in (None, recipe.version)]
    if all(comparable(recipe, found[0][1]) for _, recipe in found):
        return
    if version is None and len(versions) > 1:
        raise JobRefused(f"these rows are of several models. Pass one `version`: {listed(versions)}.")
    stretches = [[found[0]]]  # runs of consecutive days that can be compared
    for day, recipe in found[1:]:
        if not comparable(recipe, stretches[-1][0][1]):
            stretches.append([])
        stretches[-1].append((day, recipe))
    periods = [
        "..".join(dict.fromkeys(str(stretch[end][0].partition.date) for end in (0, -1))) for stretch in stretches
    ]
    raise JobRefused(
        "these days were explained with different models, fills or features, so their values cannot be put together. "
        f"Load one of these periods: {listed(periods, LISTED_PERIODS)}. Or give them all one model with `backfill`."
    )


def explanation_of(pieces: list[ModelDay], wanted: Wanted, spec: InputSpec | None, output: str | None) -> Explanation:
    """Join the pieces into one `Explanation`. With `output`, keep that output and the rows that have it."""
    recipe, newest = pieces[-1].rows.recipe, pieces[-1].rows.lines.slice(0, 1).to_pylist()[0]
    if output is not None and output not in recipe.outputs:
        raise JobRefused(f"there is no output {output!r}. The outputs are {listed(recipe.outputs, 30)}.")

    def shaped(arrays: Any) -> np.ndarray:
        """Join arrays of (rows, outputs, ...), and move the outputs last or drop a single one, as shap does."""
        whole = np.concatenate(list(arrays))
        return np.moveaxis(whole, 1, -1) if len(recipe.outputs) > 1 else whole[:, 0]

    def of_rows(name: str) -> np.ndarray:
        return np.concatenate([piece.rows.columns([name])[name].to_numpy() for piece in pieces])

    values, errors = zip(*(piece.rows.values() for piece in pieces), strict=True)
    has_unmatched = all(not piece.rows.lines["unmatched_share"].null_count for piece in pieces)
    has_reasons = any("reasons" in piece.day.manifest.tables for piece in pieces)
    result = Explanation(
        values=shaped(values),
        std_errors=shaped(errors),
        base_values=shaped(piece.rows.amounts("base_value") for piece in pieces),
        predictions=shaped(piece.rows.amounts("prediction") for piece in pieces),
        sample_counts=of_rows("sample_count"),
        stopped_short=of_rows("stopped_short"),
        unmatched_shares=of_rows("unmatched_share") if has_unmatched else None,
        interactions=None,
        interaction_std_errors=None,
        features=tuple(recipe.players),
        outputs=tuple(recipe.outputs),
        **{name: newest[name] for name in ("scale", "fill", "fill_id", "background_size", "method", "model_id")},
        reasons=[of_row for piece in pieces for of_row in _read_reasons(piece, wanted)] if has_reasons else None,
        _source=_Published(pieces, wanted, spec),
    )
    if output is None or len(recipe.outputs) == 1:
        return result
    result = result[:, :, output]
    if np.isnan(result.predictions).all():
        raise JobRefused(f"{output!r} is not among the likeliest classes of any of these rows.")
    return result[~np.isnan(result.predictions)]


def _read_reasons(piece: ModelDay, wanted: Wanted) -> list[list[Reason] | None]:
    """Return a list of reasons for each of the piece's rows.

    The rows of a repeated key take its lists in order. If the key has reasons, but not a list for each of its rows, the
    lists cannot be assigned and those rows get None.
    """
    lines, keys = piece.day.find("reasons", wanted), piece.found_keys.to_pylist()
    lists_by_key: dict[bytes, list[list[Reason]]] = {}
    if lines:
        columns = (lines[name].to_pylist() for name in ("rank", *Reason._fields))
        for key, rank, *fields in zip(encode_keys(lines.select(piece.day.keys)).to_pylist(), *columns, strict=True):
            if rank == 1:
                lists_by_key.setdefault(key, []).append([])
            lists_by_key[key][-1].append(Reason(*fields))
    assignable = {
        key: iter(lists_by_key[key]) for key, count in Counter(keys).items() if len(lists_by_key.get(key, ())) == count
    }
    by_row = [next(assignable[key]) if key in assignable else None if key in lists_by_key else [] for key in keys]
    return [by_row[index] for index in piece.places]


class _Published:
    """Reads the keys, inputs and other tables of a loaded `Explanation`, when they are first needed."""

    def __init__(self, pieces: list[ModelDay], wanted: Wanted, spec: InputSpec | None) -> None:
        self._pieces = pieces
        self._wanted = wanted
        self._spec = spec

    @cached_property
    def labels(self) -> Any:
        keys = self._with_days([piece.keys for piece in self._pieces]).to_pandas(date_as_object=False)
        day = self._pieces[0].day.partition.column
        return keys.set_index([*filter(None, [day]), *(name for name in keys if name != day)]).index

    def _with_days(self, tables: list[pa.Table]) -> pa.Table:
        """Join the tables, one for each piece, and add the date column if the job has days."""
        days = (piece.day.partition for piece in self._pieces)
        dated = [
            table.append_column(day.column, pa.repeat(day.date, len(table))) if day.date else table
            for table, day in zip(tables, days, strict=True)
        ]
        return joined_days(self._pieces[0].day.store, dated)

    def to_arrow(self, name: str) -> pa.Table:
        if name == "explanations":
            return self._with_days([piece.rows.lines for piece in self._pieces])
        tables = []
        for piece in self._pieces:
            lines = piece.day.find(name, self._wanted)
            if lines is None or not set(piece.day.keys) <= set(lines.column_names):
                raise JobRefused(f"{piece.day.partition.date or 'this output'} has no table of rows named {name!r}.")
            if pc.sum(pc.is_in(piece.found_keys, encode_keys(piece.keys))).as_py() > len(piece.places):
                raise JobRefused(f"other versions have rows with the same keys, so their {name} cannot be told apart.")
            tables.append(lines.filter(pc.is_in(encode_keys(lines.select(piece.day.keys)), encode_keys(piece.keys))))
        return self._with_days(tables)

    def inputs(self) -> PlayerInputs:
        return self._inputs

    @cached_property
    def _inputs(self) -> PlayerInputs:
        source, recipe = input_if_there(self._spec) if self._spec else None, self._pieces[-1].rows.recipe
        by_piece = [inputs_of(source, piece.day, piece.rows.recipe, piece.keys) for piece in self._pieces]
        categories = {
            *recipe.categorical,
            *(name for known in by_piece for name in pandas_categories(known.table.schema)),
        }
        columns = [_joined_column(by_piece, names[0]) if len(names) == 1 else None for names in recipe.players.values()]
        numbers = np.full((sum(len(known.is_known) for known in by_piece), len(columns)), np.nan)
        is_category = np.zeros(len(columns), np.bool_)
        for player, (names, column) in enumerate(zip(recipe.players.values(), columns, strict=True)):
            if column is not None and (names[0] in categories or not is_number(column.type)):
                is_category[player] = True
            elif column is not None:
                numbers[:, player] = as_numbers(column, names[0])
        missing = recipe.settings["model"].get("missing")
        return PlayerInputs(np.where(numbers == missing, np.nan, numbers), columns, is_category)


def _joined_column(by_piece: Sequence[KnownInputs], name: str) -> pa.ChunkedArray | None:
    """Join one input column of several days in a common type, or return None if it is null on all of them."""
    columns = [
        decoded(known.table[name]) if known.is_known.any() else pa.nulls(len(known.is_known)) for known in by_piece
    ]
    types = {column.type for column in columns if column.null_count < len(column)}
    if not types:
        return None
    common_type = types.pop() if len(types) == 1 else pa.float64() if all(map(is_number, types)) else pa.string()
    cast = (
        column.cast(common_type, safe=False) if column.null_count < len(column) else pa.nulls(len(column), common_type)
        for column in columns
    )
    return pa.concat_tables(pa.table([column], [name]) for column in cast)[name]
