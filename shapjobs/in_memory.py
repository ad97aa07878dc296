"""`shapjobs.explain`: the same solvers and checks as a job, without files or a cluster."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shapjobs.config.job import FILL_CHOICES, FillSpec, MethodSpec, ModelSpec, PlayersSpec
from shapjobs.config.load import validated
from shapjobs.errors import JobRefused, gist, suggest
from shapjobs.explainer import Explainer
from shapjobs.explanation import Explanation
from shapjobs.games.fill import bind_fill, stand_ins
from shapjobs.models.base import Examples, Model, NamelessModel
from shapjobs.models.load import adopt_model, load_model
from shapjobs.recipe import read_model
from shapjobs.solvers.credits import Credits
from shapjobs.stopwatch import Stopwatch
from shapjobs.storage.background import read_background

Settings = str | Mapping[str, Any]


def explain(
    model: Any,
    rows: Any,
    fill: Settings | None = None,
    *,
    background: Any = None,
    method: Settings = "auto",
    players: Mapping[str, Any] | None = None,
    interactions: bool = False,
    **model_keys: Any,
) -> Explanation:
    """Explain rows in memory.

    model: a fitted model, or the path of a saved one.
    rows: a pandas or Polars frame or an Arrow table, bound by name; or an array in the model's order.
    fill, method: the job file's section as a mapping, or just its `kind`. There is no default fill.
    background: rows like `rows`, or a path. It may also stand inside `fill`.
    players: the job file's section, with `groups` and `links`.
    interactions: whether to work out every pair's interaction too.
    model_keys: any key of the job file's `model` section, such as `features` or `missing`.
    """
    if fill is None:
        raise JobRefused(f"`fill` is missing. {FILL_CHOICES}")
    loaded = _model(model, rows, model_keys)
    table = _table(rows, loaded, "rows")
    spec, stand_in_rows = _fill(_section(fill), background, loaded, table)
    bound = bind_fill(spec, loaded, stand_in_rows, validated(PlayersSpec, dict(players or {})), bool(interactions))
    return _explanation(Explainer(loaded, bound, validated(MethodSpec, _section(method))), table)


def _section(settings: Settings) -> dict[str, Any]:
    if not isinstance(settings, str | Mapping):
        raise JobRefused(f"expected a kind or a mapping with one, not a {type(settings).__name__}.")
    return {"kind": settings} if isinstance(settings, str) else dict(settings)


def _model(model: Any, rows: Any, keys: dict[str, Any]) -> Model:
    if isinstance(model, Mapping):
        model, keys = model.get("path"), {key: value for key, value in model.items() if key != "path"} | keys
    if keys.get("features") is not None:
        keys = keys | {"features": list(keys["features"])}
    saved = isinstance(model, str | os.PathLike)
    spec = validated(ModelSpec, {"path": os.fspath(model) if saved else "the model"} | keys)

    names = _column_names(rows)
    examples = Examples(names, lambda name: _arrow(rows, [name], "rows")[name])

    def load(spec: ModelSpec) -> Model:
        return load_model(read_model(spec), spec, examples) if saved else adopt_model(model, spec, examples)

    try:
        return load(spec)
    except NamelessModel:
        if isinstance(rows, np.ndarray):  # neither side has names, so position is all there is
            names = [f"f{i}" for i in range(rows.shape[-1])]
        elif not (callable(model) or spec.format == "python"):  # a function takes a frame, and binds by name itself
            raise
        others = {spec.offset_column, spec.must_match and spec.must_match.column}
        return load(spec.model_copy(update={"features": [name for name in names if name not in others]}))


def _column_names(rows: Any) -> list[str]:
    if isinstance(rows, np.ndarray):
        return []
    return list(map(str, rows.columns)) if isinstance(rows, pd.DataFrame) else _arrow(rows, None, "rows").column_names


def _table(rows: Any, model: Model, what: str) -> pa.Table:
    if isinstance(rows, np.ndarray):
        if rows.ndim != 2 or rows.shape[1] != len(model.features):
            raise JobRefused(f"{what} has the shape {rows.shape}, not (rows, {len(model.features)}).")
        rows = pd.DataFrame(rows, columns=list(model.features)).infer_objects()
    spec = model.spec
    extra = [spec.offset_column, spec.must_match.column if spec.must_match else None] if what == "rows" else []
    return _arrow(rows, list(dict.fromkeys([*model.features, *filter(None, extra)])), what)


def _arrow(rows: Any, names: list[str] | None, what: str) -> pa.Table:
    try:
        if isinstance(rows, pd.DataFrame) and names:
            rows = rows.rename(columns=str)
            _check_columns(list(rows.columns), names, what)
            return pa.Table.from_pandas(rows[names], preserve_index=False, nthreads=1)
        table = pa.Table.from_pylist(rows) if isinstance(rows, list) else pa.table(rows)
    except (pa.ArrowException, TypeError, ValueError, AttributeError) as error:
        raise JobRefused(f"{what} cannot be read as a table: {gist(error)}") from None
    _check_columns(table.column_names, names or [], what)
    return table.select(names) if names else table


def _check_columns(present: list[str], names: list[str], what: str) -> None:
    for name in sorted(set(names) - set(present)):
        raise JobRefused(f"{what} has no column {name!r}.{suggest(name, present)}")


def _fill(
    settings: dict[str, Any], background: Any, model: Model, example: pa.Table
) -> tuple[FillSpec, pa.Table | None]:
    given = settings.get("background") if background is None else background
    stored = isinstance(given, str | os.PathLike) or (isinstance(given, Mapping) and "path" in given)
    if given is not None:
        address = os.fspath(given) if isinstance(given, os.PathLike) else given
        settings["background"] = address if stored else "background"
    if isinstance(settings.get("reference"), pd.Series):
        settings["reference"] = settings["reference"].to_dict()
    spec, table = validated(FillSpec, settings), None
    if spec.background:
        table = read_background(spec.background, model.features) if stored else _table(given, model, "background")
        if not len(table):
            raise JobRefused("the background has no rows.")
    return spec, stand_ins(spec, model, table, example)


def _explanation(explainer: Explainer, table: pa.Table) -> Explanation:
    model, step = explainer.model, explainer.solver.batch_rows
    parts = []
    for start in range(0, max(len(table), 1), step):
        explained = explainer.explain(table.slice(start, step), Stopwatch())
        for row, reason in explained.problems.items():
            raise JobRefused(f"row {start + row} cannot be explained: {reason}.")
        parts.append(explained.credits)

    def shaped(array: np.ndarray) -> np.ndarray:
        return np.moveaxis(array, 1, -1) if len(model.outputs) > 1 else array[:, 0]

    def square(pairs: np.ndarray) -> np.ndarray:
        matrix, (first, second) = np.zeros((*pairs.shape[:2], count, count), pairs.dtype), np.triu_indices(count, 1)
        matrix[..., first, second] = matrix[..., second, first] = pairs
        return shaped(matrix)

    credits, count = Credits.join(parts), len(explainer.players)
    pairs = None if credits.pairs is None else square(credits.pairs)
    column = np.unique(explainer.fill.players.of, return_index=True)[1]
    alone = np.bincount(explainer.fill.players.of) == 1  # a group has no one value to show
    values = shaped(credits.values)
    return Explanation(
        values=values,
        std_errors=np.zeros(values.shape, np.float32) if credits.errors is None else shaped(credits.errors),
        base_values=shaped(credits.base_value),
        predictions=shaped(credits.prediction),
        sample_counts=credits.sample_count,
        stopped_short=credits.stopped_short,
        unmatched_shares=credits.unmatched,
        interactions=pairs,
        interaction_std_errors=square(credits.pair_errors)
        if credits.pair_errors is not None
        else None
        if pairs is None
        else 0 * pairs,
        features=explainer.players,
        outputs=model.outputs,
        scale=model.scale.name,
        fill=explainer.fill.spec.kind,
        fill_id=explainer.fill.id,
        background_size=explainer.fill.size,
        method=explainer.solver.method,
        _inputs=pa.table(
            [
                table[model.features[i]] if one else pa.repeat("", len(table))
                for i, one in zip(column, alone, strict=True)
            ],
            explainer.players,
        ),
        _numbers=np.where(alone, model.encode(table, explainer.fill.rows).values[:, column], np.nan),
    )
