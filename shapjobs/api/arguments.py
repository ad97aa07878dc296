"""Makes an explainer from objects in memory, and from keyword arguments that stand for a job's keys."""

import os
import pickle
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyarrow as pa

from shapjobs.common.filters import filter_columns
from shapjobs.config.data import Background
from shapjobs.config.fill import FILL_CHOICES, FillSpec
from shapjobs.config.load import validated
from shapjobs.config.model import ModelSpec
from shapjobs.config.settings import ExplainerSettings, MethodSpec, PlayersSpec
from shapjobs.errors import JobRefused
from shapjobs.explainer.explainer import Explainer
from shapjobs.explainer.user_rows import UserRows, name_of, with_user_dtypes
from shapjobs.games.fill import fill_rows, reference_example
from shapjobs.games.fits import Fits
from shapjobs.models.files import Examples, Fetched, NamelessModel
from shapjobs.models.load import adopt_model, fetch, open_fetched
from shapjobs.models.model import Model
from shapjobs.models.wrappers.compose import composed
from shapjobs.sources.background import chosen_positions, fill_columns, read_background

ONE_VERSION = "`version_column` is for jobs. Call explain once for each version, with its rows."

KindOrSection = str | Mapping[str, Any]


@dataclass(frozen=True)
class SavedModel:
    """Holds a model's file, read once, so that an explainer can take it to another process."""

    fetched: Fetched
    settled: dict[str, Any]  # the model's `path`, and any other key of its section that fetching has changed


@dataclass(frozen=True)
class Arguments:
    """Holds the arguments of `shapjobs.explain` and `shapjobs.Explainer`, without the rows."""

    model: Any
    fill: KindOrSection | None
    background: Any
    method: KindOrSection
    players: Mapping[str, Any] | None
    interactions: bool
    reasons: Mapping[str, Any] | None
    model_keys: Mapping[str, Any]

    def with_saved_models(self) -> "Arguments":
        """Return the arguments with the content of each model's file in place of its path."""
        model, keys = _read_model(self.model, dict(self.model_keys))
        if keys.get("minus") is not None:
            other, other_keys = _read_model(keys["minus"], {})
            keys["minus"] = other_keys | {"path": other}
        return replace(self, model=model, model_keys=keys)

    def self_contained(self) -> "Arguments":
        """Return the arguments with each path's content read in, and the caller's objects copied, ready to pickle."""
        names = ("model", "fill", "background", "model_keys")
        copied = replace(self, **{name: _copy_of(getattr(self, name)) for name in names}).with_saved_models()
        spec, background = _parse_fill(_section(self.fill), self.background)
        if background or not spec.background:
            return copied
        rows = read_background(spec.background, list(fill_columns(spec) or ()))
        fill = {key: value for key, value in _section(self.fill).items() if key != "background"}
        return replace(copied, fill=fill, background=rows)


def _copy_of(value: Any) -> Any:
    """Copy by pickling, since LightGBM's deep copy forgets its best round. What cannot be pickled is shared."""
    with suppress(Exception):
        return pickle.loads(pickle.dumps(value))
    return value


def _read_model(model: Any, keys: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the model, as a `SavedModel` if it was passed as a path, and its keys without `path`."""
    model, keys = _model_and_keys(model, keys)
    if isinstance(model, str | os.PathLike):
        spec = validated(ModelSpec, keys | {"minus": None})
        if spec.version_column:
            raise JobRefused(ONE_VERSION)
        fetched = fetch(spec)
        changed = {key: value for key, value in fetched.spec if key == "path" or value != getattr(spec, key)}
        model = SavedModel(fetched, changed)
    return model, {key: value for key, value in keys.items() if key != "path"}


def build(arguments: Arguments, rows: UserRows | None, fits: Fits | None = None) -> Explainer:
    """Make the explainer. Its model learns the columns' types from the background, and from any `rows`."""
    spec, background_rows = _parse_fill(_section(arguments.fill), arguments.background)
    example_rows = rows or background_rows or UserRows.of(pd.DataFrame(columns=fill_columns(spec) or []), "the fill")
    examples = replace(
        example_rows.examples(), fill_names=lambda: background_rows.names if background_rows else fill_columns(spec)
    )
    model = _model(arguments.model, example_rows, examples, dict(arguments.model_keys))
    example_rows = example_rows.bound_to(model)
    background_rows = background_rows and background_rows.bound_to(model)
    if background_rows and spec.background:
        background_rows = _select_background(background_rows, spec.background)
    if model.encoder.takes_frames and (rows or background_rows):
        model = with_user_dtypes(model, example_rows, background_rows if rows else None)
    has_rows = bool(rows or background_rows)
    example = (
        example_rows.table(model.features, model.encoder.dtypes)
        if has_rows
        else reference_example(spec, model.features)
    )
    background = _background_table(spec, background_rows, model)
    explainer = Explainer(
        model,
        fill_rows(spec, model, background, example),
        _settings(arguments, spec),
        frame=background_rows.own_frame(model.features) if background_rows and spec.kind != "reference" else None,
        source=spec.background.address if spec.background else "",
        fits=fits,
    )
    explainer.model.check_assumptions(
        lambda: background if background is not None else example[: None if has_rows else 0]
    )
    return explainer


def _settings(arguments: Arguments, fill: FillSpec) -> ExplainerSettings:
    keys: dict[str, Any] = {"fill": fill, "method": validated(MethodSpec, _section(arguments.method, "method"))}
    keys["players"] = validated(PlayersSpec, dict(arguments.players or {}))
    keys["interactions"] = "all" if arguments.interactions else None
    return validated(ExplainerSettings, keys | {"reasons": arguments.reasons and dict(arguments.reasons)})


def _section(settings: KindOrSection | None, argument: str = "fill") -> dict[str, Any]:
    """Return the argument `fill` or `method` as a section of a job."""
    if settings is None:
        raise JobRefused(f"`fill` is missing. {FILL_CHOICES}")
    if not isinstance(settings, str | Mapping):
        example = 'fill="interventional", background=rows' if argument == "fill" else 'method="sampled"'
        raise JobRefused(
            f"`{argument}` is a {type(settings).__name__}, but it must be the name of a kind or a mapping of keys, as "
            f"in {example}."
        )
    return {"kind": settings} if isinstance(settings, str) else dict(settings)


def _model(model: Any, rows: UserRows, examples: Examples, keys: dict[str, Any]) -> Model:
    """Load the model, and any `minus` model, and wrap them as the keys of the `model` section say."""
    model, keys = _model_and_keys(model, keys)
    other, other_keys = _model_and_keys(keys.get("minus"), {})
    whole = validated(ModelSpec, keys | {"minus": None if other is None else other_keys})
    if whole.version_column:
        raise JobRefused(ONE_VERSION)
    return composed(
        whole, lambda spec, is_minus: _load_one_model(other if is_minus else model, spec, rows, examples, whole)
    )


def _model_and_keys(model: Any, keys: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Separate a model from its keys. The model may be passed as a job's section, with an object as `path`.

    A model in memory gets the `path` "the model", for use in messages.
    """
    if isinstance(model, Mapping):
        model, keys = model.get("path"), {key: value for key, value in model.items() if key != "path"} | keys
    if keys.get("features") is not None and not isinstance(keys["features"], str):
        keys = keys | {"features": list(map(name_of, keys["features"]))}
    return model, {"path": os.fspath(model) if isinstance(model, str | os.PathLike) else "the model"} | keys


def _load_one_model(model: Any, spec: ModelSpec, rows: UserRows, examples: Examples, whole: ModelSpec) -> Model:
    """Load one of the caller's models. If it stores no feature names, take the rows' names, or f0, f1 and so on.

    Named rows serve in this way only for a function, since their order may not be the order of training.
    """

    def load(spec: ModelSpec) -> Model:
        if isinstance(model, SavedModel):
            resolved = spec.model_copy(update=model.settled)
            return open_fetched(replace(model.fetched, spec=resolved), examples, in_place=True)
        return adopt_model(model, spec, examples)

    try:
        return load(spec)
    except NamelessModel:
        takes_frame = callable(model) or spec.format == "python"  # such a model picks its columns by name
        if not (rows.unnamed or takes_frame):
            raise
        names = rows.names or [f"f{i}" for i in range(rows.content.shape[1])]
        if not names:
            raise
        return load(spec.model_copy(update={"features": [name for name in names if name not in whole.other_columns]}))


def _parse_fill(settings: dict[str, Any], background: Any) -> tuple[FillSpec, UserRows | None]:
    """Return the validated `fill` section, and the background's rows if they were passed in memory.

    The argument `background` overrides the address in `settings`. Rows in memory get the `path` "background".
    """
    section = settings.get("background")
    argument = background
    if isinstance(section, Mapping) and section.keys() <= Background.model_fields.keys():
        section = dict(section)
    else:
        section = {"path": section} if section is not None else {}
    if isinstance(argument, Mapping) and argument.keys() & {"path", "iceberg"}:
        section = _without_address(section) | dict(argument)
        argument = None
    if argument is not None:
        section = _without_address(section) | {"path": argument}
    rows = None if isinstance(section.get("path"), str | os.PathLike | None) else section["path"]
    if section:
        settings["background"] = section if rows is None else section | {"path": "background"}
    if isinstance(settings.get("reference"), pd.Series | Mapping):
        values = settings["reference"].items()
        settings["reference"] = {name_of(name): None if pd.isna(value) is True else value for name, value in values}
    return validated(FillSpec, settings), None if rows is None else UserRows.of(rows, "background")


def _without_address(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key not in ("path", "iceberg")}


def _select_background(rows: UserRows, spec: Background) -> UserRows:
    """Return the rows that pass the background's `filters`, or a sample of them if it has `rows`."""
    if not (spec.rows or spec.filters):
        return rows
    positions = chosen_positions(spec, rows.table(list(set(filter_columns(spec.filters))), {}), len(rows.content))
    if spec.filters and not len(positions):
        raise JobRefused("the background has no rows that pass its filters.")
    return replace(rows, content=rows.content.take(positions))


def _background_table(spec: FillSpec, rows: UserRows | None, model: Model) -> pa.Table | None:
    if rows is None:
        return spec.background and read_background(spec.background, model.features)
    if not len(rows.content):
        raise JobRefused("the background has no rows.")
    return rows.table(model.features, model.encoder.dtypes)
