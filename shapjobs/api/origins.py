"""Defines the origins from which a public `Explainer` is loaded. Each is self-contained, so that it can be pickled."""

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from shapjobs.api.arguments import Arguments, SavedModel, build
from shapjobs.common.fingerprint import fingerprint, object_id
from shapjobs.config.data import InputSettings
from shapjobs.config.job import Job
from shapjobs.errors import JobRefused, listed
from shapjobs.explainer.explainer import Explainer, Use
from shapjobs.explainer.user_rows import UserRows
from shapjobs.games.fill import reference_example
from shapjobs.games.fits import Fits
from shapjobs.models.files import Examples
from shapjobs.output.recipes.prepare import Materials, Prepared, load_recipe, prepare
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Recipe
from shapjobs.output.tables.base import RowTable
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.explanations import Explanations
from shapjobs.output.tables.interactions import Interactions
from shapjobs.output.tables.published import published_partitions
from shapjobs.output.tables.reasons import Reasons
from shapjobs.output.tables.rejected import Rejected
from shapjobs.sources.background import fill_columns
from shapjobs.sources.dataset import open_dataset
from shapjobs.sources.model_versions import fault_of
from shapjobs.sources.registry import open_source

Days = tuple[dt.date, dt.date]  # the first and the last


class Loaded(NamedTuple):
    """Holds an explainer that is ready for use, with the tables that it can give and the job's `input` section."""

    explainer: Explainer
    tables: dict[str, RowTable]
    input: InputSettings
    model_id: str | None  # None for a model that has no file
    version: str | None = None
    takes_own_frames: bool = False  # whether the model predicts from the caller's frame, and not from a rebuilt one
    days: Days | None = None  # on which this model applies, if the job lists several models by date


@dataclass(frozen=True)
class FromRecipe:
    """Holds a recipe and its frozen files, to load an explainer that was made from a job or a published day."""

    recipe: str  # as JSON
    objects: Mapping[str, bytes]  # the frozen files, by hash
    days: Days | None = None

    @classmethod
    def of(cls, prepared: Prepared, days: Days | None) -> "FromRecipe":
        """Take a prepared recipe's files, but not the background's keys, since a pickle may be sent anywhere."""
        objects = {object_id(content): content for content in prepared.files}
        objects.pop(str(prepared.recipe.background_keys_id), None)
        return cls(prepared.recipe.model_dump_json(by_alias=True), objects, days)

    def load(self, fits: bytes | None) -> Loaded:
        recipe = Recipe.model_validate_json(self.recipe)
        return loaded_from(load_recipe(recipe, self.objects.__getitem__, fits), self.days)


def loaded_from(prepared: Prepared, days: Days | None) -> Loaded:
    tables = {table.name: table for table in prepared.tables if isinstance(table, RowTable) and not table.is_internal}
    recipe = prepared.recipe
    prepared.explainer.use = Use.FOR_TABLES | Use.ONLINE
    return Loaded(prepared.explainer, tables, prepared.settings.input, recipe.row_model_id, recipe.version, days=days)


@dataclass(frozen=True)
class FromObjects:
    """Holds the caller's arguments, to load an explainer that was made from objects in memory."""

    arguments: Arguments

    def load(self, fits: bytes | None, rows: UserRows | None = None) -> Loaded:
        explainer = build(self.arguments, rows, Fits(fits))
        # Only `shapjobs.explain` passes `rows`, and it returns before the caller can change the model.
        explainer.use = Use.ONLINE | Use.MAY_CHANGE if rows is None else Use.PLAIN
        tables: list[RowTable] = [Explanations("nested"), Rejected()]
        tables += [Reasons(explainer.reasons)] if explainer.reasons else []
        tables += [Interactions("all")] if explainer.fill.pairs else []
        by_name = {table.name: table for table in tables}
        return Loaded(explainer, by_name, InputSettings(), self._model_id(), takes_own_frames=True)

    def _model_id(self) -> str | None:
        """Return the `model_id` that a job would give, or None unless each model came from a file."""
        minus = self.arguments.model_keys.get("minus")
        models = [self.arguments.model, *([minus["path"]] if minus else [])]
        if not all(isinstance(model, SavedModel) for model in models):
            return None
        ids = [object_id(model.fetched.content) for model in models]
        return fingerprint(*ids) if minus else ids[0]


Origin = FromRecipe | FromObjects


def prepare_without_input(job: Job, version: str | None) -> Prepared:
    """Prepare a job's model and fill without reading its input. Any background supplies the columns' types."""
    if bool(job.model.version_column) != bool(version):
        wanted = "Say which with `version`" if job.model.version_column else "Remove `version`"
        raise JobRefused(f"the job has {'several versions' if not version else 'one version'} of its model. {wanted}.")
    if version and (fault := fault_of(version)):
        raise JobRefused(f"`version` names no model: {fault}.")
    background = job.of_version(version).fill.background
    if not background:
        examples = _WithoutInput(fill_names=lambda: fill_columns(job.fill))
        materials = Materials(examples, partial(_placeholder_rows, job))
        return prepare(job, version, materials, is_frozen=lambda _: False, to_freeze=True)
    source = open_source(background)
    materials = Materials.of(open_dataset(source)).with_fill(job.of_version(version), source)
    materials = materials._replace(examples=_WithoutInput(**vars(materials.examples)))
    return prepare(job, version, materials, is_frozen=lambda _: False, to_freeze=True)


def _placeholder_rows(job: Job, features: Sequence[str], count: int) -> pa.Table:
    """Stand in for the input's first `count` rows.

    A request for one row needs only the types, and gets a made-up row. A request for more needs typical values, and
    gets no rows.
    """
    return reference_example(job.fill, features)[: 1 if count == 1 else 0]


class _WithoutInput(Examples):
    """Takes the place of the input's `Examples`, for a job whose input is not read."""

    def absent(self, names: Collection[str]) -> set[str]:
        """Return the names that the data is known to lack. Refuse the others, since only the input could tell."""
        absent = super().absent(names)
        if unsure := sorted(set(names) - absent):
            raise JobRefused(
                f"the model drops {listed(unsure)}, and only the job's input says whether they are features. "
                "List the features in model.features, or use Explainer.from_output."
            )
        return absent


def published_recipe(store: Store, date: dt.date | None, version: str | None) -> tuple[FromRecipe, pa.Schema | None]:
    """Return the recipe of the day `date`, or of the newest, and its `explanations` schema or None if expired."""
    partition = published_partitions(store, date)[-1]
    manifest = store.manifest(partition)
    assert manifest
    recipes = [recipe for recipe in manifest.recipes if version in (None, recipe.version)]
    if len(recipes) != 1:
        versions = listed(filter(None, (recipe.version for recipe in manifest.recipes))) or "none"
        lacking = f"That day has no version {version!r}. " if version else ""
        raise JobRefused(f"{lacking}`version` must be one of that day's model versions, which are {versions}.")
    objects = {name: store.frozen(name) for name in recipes[0].object_ids}
    origin = FromRecipe(recipes[0].model_dump_json(by_alias=True), objects)
    if manifest.expired:
        return origin, None
    return origin, Day(store, manifest).schema("explanations")
