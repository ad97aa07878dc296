"""`shapjobs.explain`: the same solvers and checks as a job, without files or a cluster."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from shapjobs.config.data import Background
from shapjobs.config.fill import FILL_CHOICES, FillSpec
from shapjobs.config.load import validated
from shapjobs.config.model import ModelSpec
from shapjobs.config.settings import ExplainerSettings, MethodSpec, PlayersSpec
from shapjobs.errors import JobRefused
from shapjobs.explainer.explainer import Explainer
from shapjobs.explainer.explanation import Explanation, explanation_of
from shapjobs.explainer.user_rows import UserRows, following_containers, name_of
from shapjobs.games.fill import fill_rows
from shapjobs.models.files import Examples, NamelessModel
from shapjobs.models.load import adopt_model, open_model
from shapjobs.models.model import Model
from shapjobs.models.wrappers.compose import composed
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
    players: the job file's section, with `groups`, `links` and `after_step`.
    interactions: whether to work out every pair's interaction too.
    model_keys: any key of the job file's `model` section, such as `features` or `missing`.
    """
    if fill is None:
        raise JobRefused(f"`fill` is missing. {FILL_CHOICES}")
    given = UserRows.of(rows, "rows")
    spec, others = _fill(_section(fill), background)
    examples = replace(given.examples(), fill_names=lambda: others.names if others else fill_columns(spec))
    loaded = _model(model, given, examples, model_keys)
    given = given.bound_to(loaded)
    others = others and others.bound_to(loaded)
    if others and spec.background:
        others = _chosen(others, spec.background)
    if loaded.encoder.takes_frames:
        loaded = following_containers(loaded, given, others)
    table = _table(given, loaded)
    typical_rows = _background(spec, others, loaded)
    keys: dict[str, Any] = {"fill": spec, "method": validated(MethodSpec, _section(method))}
    keys |= {"players": validated(PlayersSpec, dict(players or {})), "interactions": "all" if interactions else None}
    explainer = Explainer(
        loaded,
        fill_rows(spec, loaded, typical_rows, table),
        validated(ExplainerSettings, keys),
        frame=others.own(loaded.features) if others and spec.kind != "reference" else None,
        source=spec.background.address if spec.background else "",
    )
    explainer.model.check_assumptions(lambda: table if typical_rows is None else typical_rows)
    explained = explainer.explain(table, frame=given.own(loaded.features) if loaded.encoder.takes_frames else None)
    if explained.problems:
        row = min(explained.problems)
        raise JobRefused(f"row {row} cannot be explained: {explained.problems[row]}.")
    return explanation_of(explainer, explained)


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


def _table(rows: UserRows, model: Model) -> pa.Table:
    return rows.table(list(dict.fromkeys([*model.features, *model.spec.other_columns])), model.encoder.dtypes)


def _fill(settings: dict[str, Any], background: Any) -> tuple[FillSpec, UserRows | None]:
    """Also the background's rows, unless they are stored."""
    section = settings.get("background")
    given = background
    if isinstance(section, Mapping) and section.keys() <= Background.model_fields.keys():
        section = dict(section)
    else:
        section = {"path": section} if section is not None else {}
    if isinstance(given, Mapping) and given.keys() & {"path", "iceberg"}:
        section = _without_place(section) | dict(given)
        given = None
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
    return rows.table(model.features, model.encoder.dtypes)
