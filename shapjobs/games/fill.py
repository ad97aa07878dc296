"""Binds the declared fill and players to a model."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import (
    as_codes,
    as_numbers,
    as_scalar,
    decoded,
    is_number,
    value_type,
    with_computable_types,
)
from shapjobs.config.fill import FillSettings
from shapjobs.config.settings import ExplainerSettings
from shapjobs.errors import JobRefused, ModelRaised, listed, refuse_unknown, suggest
from shapjobs.games.players import Players, causal_order, players_of
from shapjobs.models.encoding.row_hashes import row_hashes
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.model import Model

PREDICT_CELLS = 1_000_000
PROBING_ROWS = 256


@dataclass(frozen=True)
class Fill:
    """Holds what stands in for a missing input, with the model's predictions for it and the id that names the game."""

    spec: FillSettings
    rows: Rows | None  # the background, or the one reference row; None for the path_dependent fill
    predictions: np.ndarray  # (rows, outputs)
    id: str
    other_id: str  # what `id` would be if `pairs` were the opposite
    players: Players
    order: list[list[str]]  # the features of each step of a causal fill, or empty
    pairs: bool  # whether interactions are asked for too

    @property
    def needs_estimator(self) -> bool:
        """Say whether inputs are drawn. A causal order of one confounded group is just the interventional fill."""
        return bool(self.spec.estimator) and self.spec.confounded != [True]

    @property
    def size(self) -> int:
        return 0 if self.rows is None else len(self.rows)


def bind_fill(
    settings: ExplainerSettings, model: Model, table: pa.Table | None, frame: Any, source: str
) -> tuple[Model, Fill]:
    """Encode and predict the fill's rows. Return the model, updated by probing it on those rows, and the fill.

    `table` is what `fill_rows` returned, `frame` is the user's frame of the same rows, and `source` names them.
    """
    spec = settings.fill
    pairs = bool(settings.interactions)
    players = players_of(settings.players, model.features)
    causes = causal_order(spec.order, players) if spec.order else []
    members = {name: sorted(features) for name, features in players.members.items()}
    links = sorted(sorted(players.names[end] for end in link) for link in players.links or ())
    declared = [spec.kind, spec.estimator, causes, spec.confounded, model.spec.output, members, links]
    optional: list[Any] = [[model.spec.points.offset, model.spec.points.factor]] if model.spec.points else []

    optional += [settings.players.after_step] if settings.players.after_step else []

    def ids(hashes: bytes) -> tuple[str, str]:
        texts = (json.dumps([*declared, with_pairs, *optional], sort_keys=True) for with_pairs in (pairs, not pairs))
        fill_id, other_id = (hashlib.sha256(text.encode() + hashes).hexdigest()[:16] for text in texts)
        return fill_id, other_id

    if table is None:
        return model, Fill(spec, None, np.zeros((0, len(model.outputs))), *ids(b""), players, causes, pairs)
    where = source or f"the {spec.kind} fill"
    table = with_computable_types(table).select(model.features)
    try:
        rows = model.encoder.encode(table)
    except JobRefused as error:
        raise JobRefused(f"{where}: {error}") from None
    if rows.problems:
        raise JobRefused(
            f"{where}: the model cannot take {len(rows.problems):,} of the rows that stand in for missing "
            f"inputs: {next(iter(rows.problems.values())).text}. Correct them, or leave them out with filters."
        )
    # A background is a bag of rows: neither their order nor their files change the game.
    hashes = row_hashes(table.select(sorted(model.features)))
    order = np.argsort(hashes, kind="stable")
    try:
        model = model.probed(_with_user_frame(model, table, rows, frame, order[:PROBING_ROWS]))
        predictions = _predict_in_steps(model, table, rows, frame)[order]
    except ModelRaised as error:
        raise JobRefused(f"{where}: on the rows that stand in for missing inputs, {error}") from None
    non_finite = int((~np.isfinite(predictions)).any(axis=1).sum())
    if non_finite:
        raise JobRefused(
            f"{where}: the model returned NaN or infinity for {non_finite:,} of the rows that stand in for missing "
            "inputs. Correct the model or the rows."
        )
    for column in rows.values.T:  # in place, since a background may be large
        column[:] = column[order]
    return model, Fill(spec, rows, predictions, *ids(hashes[order].tobytes()), players, causes, pairs)


def _with_user_frame(model: Model, table: pa.Table, rows: Rows, frame: Any, chosen: np.ndarray | slice) -> Rows:
    """Return some of the rows, together with the form in which the user's code would pass them."""
    chosen_rows = rows.take(chosen)
    stored = table[chosen] if isinstance(chosen, slice) else table.take(chosen)
    return replace(
        chosen_rows,
        user_frame=model.encoder.as_user_frame(stored, chosen_rows, None if frame is None else frame.iloc[chosen]),
    )


def _predict_in_steps(model: Model, table: pa.Table, rows: Rows, frame: Any) -> np.ndarray:
    step = max(PREDICT_CELLS // len(model.features), 1)
    parts = (_with_user_frame(model, table, rows, frame, slice(i, i + step)) for i in range(0, len(rows), step))
    return np.concatenate([model.predict(part) for part in parts])


def reference_example(spec: FillSettings, features: Sequence[str]) -> pa.Table:
    """Make up a row that stands for the input's types, where there are no rows to learn them from."""
    stated = spec.reference if isinstance(spec.reference, dict) else {}
    return pa.table({name: [_example_like(stated.get(name), name)] for name in features})


def _example_like(value: Any, name: str) -> Any:
    """Return 0.0 for a value that reads as a number, since a job file's numbers are still text."""
    try:
        as_scalar(value, name, pa.float64())
    except JobRefused:
        return value
    return 0.0


def fill_rows(spec: FillSettings, model: Model, background: pa.Table | None, example: pa.Table) -> pa.Table | None:
    """Return the rows that stand in for missing inputs. `example` gives the types of a reference row's values."""
    if spec.kind != "reference":
        return background
    example = with_computable_types(example)
    if isinstance(spec.reference, dict):
        return _listed_reference(spec.reference, model, example)
    source = example if background is None else background
    non_numeric = [
        name for name in model.features if name in model.encoder.categorical or not _numeric(source[name].type)
    ]
    if non_numeric:
        raise JobRefused(
            f"fill.reference is `{spec.reference}`, which means nothing for {listed(non_numeric)}: they are not "
            "quantities. Give the reference as a mapping of feature to value."
        )
    return pa.table(
        {name: [_reference_value(str(spec.reference), source[name], name, model)] for name in model.features}
    )


def _numeric(kind: pa.DataType) -> bool:
    return is_number(kind) or kind == pa.null()


def _reference_value(statistic: str, column: pa.ChunkedArray, name: str, model: Model) -> float:
    """Return 0 for `zeros`, or else the named statistic of the column's values that are not missing."""
    if statistic == "zeros":
        return 0.0
    numbers = as_numbers(column, name)
    numbers = np.sort(numbers[~np.isnan(numbers) & (numbers != model.spec.missing)])
    return float(getattr(np, statistic)(numbers)) if len(numbers) else np.nan


def _listed_reference(values: Mapping[str, object], model: Model, example: pa.Table) -> pa.Table:
    """Make the reference row from the job's mapping of feature to value, in the types of `example`."""
    refuse_unknown(values, model.features, "fill.reference: the model has no feature")
    absent = [name for name in model.features if name not in values]
    if absent:
        raise JobRefused(f"fill.reference has no value for {listed(absent)}. Write null for a missing value.")
    columns = {}
    for name in model.features:
        kind = model.encoder.levels[name].type if name in model.encoder.levels else value_type(example[name].type)
        try:
            value = pa.repeat(as_scalar(None if values[name] != values[name] else values[name], name, kind), 1)
        except JobRefused as error:
            raise JobRefused(f"fill.reference: {error}") from None
        if value.is_null(nan_is_null=True)[0].as_py():
            value = pa.nulls(1, kind)
        if name in model.encoder.levels and as_codes(value, name, model.encoder.levels[name])[1].any():
            hint = suggest(str(values[name]), map(str, model.encoder.levels[name].to_pylist()))
            raise JobRefused(f"fill.reference: the model has no category {values[name]!r} for {name!r}.{hint}")
        needs_dictionary = pa.types.is_dictionary(example[name].type) and name not in model.encoder.levels
        columns[name] = _as_category(value, example[name]) if needs_dictionary else value
    fields = [example.field(name).with_type(column.type).with_nullable(True) for name, column in columns.items()]
    return pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields))


def _as_category(value: pa.Array, example: pa.ChunkedArray) -> pa.Array:
    """Make the reference a category like the input's, since a model that takes frames gets the fill's types."""
    known = decoded(example.combine_chunks().dictionary)
    levels = pa.concat_arrays([known, value.cast(known.type, safe=False)]).unique().drop_null()
    return pa.DictionaryArray.from_arrays(pc.index_in(value, levels), levels, ordered=example.type.ordered)
