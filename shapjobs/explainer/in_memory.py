"""`shapjobs.explain`: the same solvers and checks as a job, without files or a cluster."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from shapjobs.common.stopwatch import Stopwatch
from shapjobs.config.data import Background
from shapjobs.config.fill import FILL_CHOICES, FillSpec
from shapjobs.config.job import MethodSpec, PlayersSpec
from shapjobs.config.load import validated
from shapjobs.config.model import ModelSpec
from shapjobs.errors import JobRefused
from shapjobs.explainer.batch import Explainer
from shapjobs.explainer.explanation import Explanation
from shapjobs.explainer.user_rows import UserRows, form_of, name_of
from shapjobs.games.fill import bind_fill, stand_ins
from shapjobs.models.base import Examples, Model, NamelessModel
from shapjobs.models.compose import composed
from shapjobs.models.load import adopt_model, open_model
from shapjobs.solvers.credits import Credits
from shapjobs.sources.background import chosen_positions, fill_columns, read_background
from shapjobs.sources.filters import filter_columns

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
    rows: a pandas or Polars frame, an Arrow table or a Series, bound by name; or an array, a sparse matrix or lists,
        in the model's order.
    fill, method: the job file's section as a mapping, or just its `kind`. There is no default fill.
    background: rows like `rows`, or a path. It may also stand inside `fill`.
    players: the job file's section, with `groups` and `links`.
    interactions: whether to work out every pair's interaction too.
    model_keys: any key of the job file's `model` section, such as `features` or `missing`.
    """
    if fill is None:
        raise JobRefused(f"`fill` is missing. {FILL_CHOICES}")
    given = UserRows.of(rows, "rows")
    spec, others = _fill(_section(fill), background)
    examples = replace(given.examples(), fill_names=lambda: others.names if others else fill_columns(spec))
    loaded = _model(model, given, examples, model_keys)
    given, others = given.bound_to(loaded), others and others.bound_to(loaded)
    if others and spec.background:
        others = _chosen(others, spec.background)
    if loaded.takes_frames:
        _follow_containers(loaded, given, others)
    table = _table(given, loaded)
    own_background = others.own(loaded.features) if others and spec.kind != "reference" else None
    typical_rows = _background(spec, others, loaded)
    stand_in_rows = stand_ins(spec, loaded, typical_rows, table)
    among = validated(PlayersSpec, dict(players or {}))
    bound = bind_fill(spec, loaded, stand_in_rows, among, bool(interactions), own_background)
    loaded.check_assumptions(lambda: table if typical_rows is None else typical_rows)
    explainer = Explainer(loaded, bound, validated(MethodSpec, _section(method)))
    return _explanation(explainer, table, given.own(loaded.features) if loaded.takes_frames else None)


def _section(settings: Settings) -> dict[str, Any]:
    if not isinstance(settings, str | Mapping):
        raise JobRefused(f"expected a kind or a mapping with one, not a {type(settings).__name__}.")
    return {"kind": settings} if isinstance(settings, str) else dict(settings)


def _model(model: Any, rows: UserRows, examples: Examples, keys: dict[str, Any]) -> Model:
    model, keys = _model_and_keys(model, keys)
    other, other_keys = _model_and_keys(keys.get("minus"), {})
    whole = validated(ModelSpec, keys | {"minus": None if other is None else other_keys})
    if whole.version_column:
        raise JobRefused("`version_column` is for jobs. Call explain once for each version, with its rows.")
    return composed(whole, lambda spec, is_minus: _one_model(other if is_minus else model, spec, rows, examples, whole))


def _model_and_keys(model: Any, keys: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A model may come as a section, whose `path` may be a model in memory."""
    if isinstance(model, Mapping):
        model, keys = model.get("path"), {key: value for key, value in model.items() if key != "path"} | keys
    if keys.get("features") is not None and not isinstance(keys["features"], str):
        keys = keys | {"features": list(map(name_of, keys["features"]))}
    return model, {"path": os.fspath(model) if isinstance(model, str | os.PathLike) else "the model"} | keys


def _one_model(model: Any, spec: ModelSpec, rows: UserRows, examples: Examples, whole: ModelSpec) -> Model:

    def load(spec: ModelSpec) -> Model:
        return (
            open_model(spec, examples, in_place=True)[0]
            if isinstance(model, str | os.PathLike)
            else adopt_model(model, spec, examples)
        )

    try:
        return load(spec)
    except NamelessModel:
        takes_frame = callable(model) or spec.format == "python"  # and binds by name itself
        if not (rows.unnamed or takes_frame):
            raise
        names = rows.names or [f"f{i}" for i in range(rows.content.shape[1])]
        return load(spec.model_copy(update={"features": [name for name in names if name not in whole.other_columns]}))


def _follow_containers(model: Model, rows: UserRows, background: UserRows | None) -> None:
    """Have the model get its mixtures as it gets the user's rows: with their types, gaps and labels."""
    if frames := [each for each in (background, rows) if each and each.frame is not None]:
        model.forms = {name: form_of([each.column(name) for each in frames]) for name in model.features}
    if rows.matrix is not None and model.library == "sklearn":
        if not rows.matrix.data.all():
            raise JobRefused("rows stores zeros, which a booster tells from absent ones. Call eliminate_zeros() on it.")
        model.repack = lambda frame: sparse.csr_matrix(frame.to_numpy())
    elif rows.names != rows.labels or rows.sparse_types:
        model.repack = rows.like_these


def _table(rows: UserRows, model: Model) -> pa.Table:
    return rows.table(list(dict.fromkeys([*model.features, *model.spec.other_columns])), model.forms)


def _fill(settings: dict[str, Any], background: Any) -> tuple[FillSpec, UserRows | None]:
    """Also the background's rows, unless they are stored."""
    section, given = settings.get("background"), background
    if isinstance(section, Mapping) and section.keys() <= Background.model_fields.keys():
        section = dict(section)
    else:
        section = {"path": section} if section is not None else {}
    if isinstance(given, Mapping) and given.keys() & {"path", "iceberg"}:
        section, given = _without_place(section) | dict(given), None
    if given is not None:
        section = _without_place(section) | {"path": given}
    rows = None if isinstance(section.get("path"), str | os.PathLike | None) else section["path"]
    if section:
        settings["background"] = section if rows is None else section | {"path": "background"}
    if isinstance(settings.get("reference"), pd.Series | Mapping):
        values = settings["reference"].items()
        settings["reference"] = {name_of(name): None if pd.isna(value) is True else value for name, value in values}
    return validated(FillSpec, settings), None if rows is None else UserRows.of(rows, "background")


def _without_place(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key not in ("path", "iceberg")}


def _chosen(rows: UserRows, spec: Background) -> UserRows:
    """Those that pass the background's `filters`, or a sample of its `rows`."""
    if not (spec.rows or spec.filters):
        return rows
    positions = chosen_positions(spec, rows.table(list(set(filter_columns(spec.filters))), {}), len(rows.content))
    if spec.filters and not len(positions):
        raise JobRefused("the background has no rows that pass its filters.")
    return replace(rows, content=rows.content.take(positions))


def _background(spec: FillSpec, rows: UserRows | None, model: Model) -> pa.Table | None:
    if rows is None:
        return spec.background and read_background(spec.background, model.features)
    if not len(rows.content):
        raise JobRefused("the background has no rows.")
    return rows.table(model.features, model.forms)


def _explanation(explainer: Explainer, table: pa.Table, own: pd.DataFrame | None) -> Explanation:
    model, step = explainer.model, explainer.solver.batch_rows
    parts = []
    for start in range(0, max(len(table), 1), step):
        own_batch = None if own is None else own.iloc[start : start + step]
        explained = explainer.explain(table.slice(start, step), Stopwatch(), own_batch)
        if explained.problems:
            row, reason = next(iter(explained.problems.items()))
            raise JobRefused(f"row {start + row} cannot be explained: {reason}.")
        parts.append(explained.credits)

    def shaped(array: np.ndarray) -> np.ndarray:
        return np.moveaxis(array, 1, -1) if len(model.reported) > 1 else array[:, 0]

    def square(pairs: np.ndarray) -> np.ndarray:
        matrix, (first, second) = np.zeros((*pairs.shape[:2], count, count), pairs.dtype), np.triu_indices(count, 1)
        matrix[..., first, second] = matrix[..., second, first] = pairs
        return shaped(matrix)

    credits, count = Credits.join(parts), len(explainer.players)
    pairs = None if credits.pairs is None else square(credits.pairs)
    pair_errors = None if pairs is None else np.zeros_like(pairs)
    if credits.pair_errors is not None:
        pair_errors = square(credits.pair_errors)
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
        interaction_std_errors=pair_errors,
        features=explainer.players,
        outputs=model.reported,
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
