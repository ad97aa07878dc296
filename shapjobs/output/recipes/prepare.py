"""Reads a job's model and background once and freezes them, so that every worker plays the same game."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from importlib.metadata import version
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import is_number, is_present, packed, pandas_categories, unpacked, without_pandas_types
from shapjobs.common.filters import Alternatives, filter_columns, with_condition
from shapjobs.common.fingerprint import object_id
from shapjobs.config.fill import FillSpec
from shapjobs.config.job import Job
from shapjobs.config.model import ModelSettings, ModelSpec
from shapjobs.config.settings import Settings
from shapjobs.errors import JobRefused, RunFailed
from shapjobs.explainer.after_step import AfterStep
from shapjobs.explainer.explainer import Explainer
from shapjobs.games.fill import Fill, fill_rows
from shapjobs.games.fits import Fits
from shapjobs.games.players import players_of
from shapjobs.models.files import Examples, Fetched, ModelFile
from shapjobs.models.formats import FORMATS
from shapjobs.models.isolation.helpers import unpack
from shapjobs.models.load import load_model, open_model
from shapjobs.models.model import Model
from shapjobs.models.wrappers.compose import composed
from shapjobs.output.recipes.changes import same_predictions
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import FrozenModel, Meaning, Recipe
from shapjobs.output.tables.base import Provenance, Table
from shapjobs.output.tables.published import published_features
from shapjobs.output.tables.registry import tables_for
from shapjobs.sources.background import fill_columns, read_background
from shapjobs.sources.base import Source
from shapjobs.sources.dataset import Dataset
from shapjobs.sources.reader import head
from shapjobs.storage.locate import locate

EXAMPLE_ROWS = 500_000  # A model that needs examples of a column gets at most this many.
TYPICAL_ROWS = 10_000  # Without a background, a model's assumptions are checked on this many input rows.
BACKGROUND_COPIES = 3  # A worker's memory for a background is estimated as this many times its size.
MODEL_COPIES = 4  # Likewise for a model's file: the library's object, our parsed copy, and their garbage.


@dataclass(frozen=True, eq=False)
class Prepared:
    """Holds a recipe that has been loaded: its explainer, and the tables that it writes."""

    recipe: Recipe
    settings: Settings
    explainer: Explainer
    tables: list[Table]
    libraries: list[str]
    model_bytes: int  # the size of the model's files
    files: Sequence[bytes] = ()  # the models, the background and its keys, to be frozen. Empty if loaded from the store

    @property
    def model(self) -> Model:
        return self.explainer.model

    @cached_property
    def frozen_fits(self) -> bytes | None:
        self.explainer.prepare()
        return self.explainer.fits.frozen()

    @property
    def fits_id(self) -> str | None:
        return object_id(self.frozen_fits) if self.frozen_fits else None

    @cached_property
    def versions(self) -> dict[str, str]:
        return library_versions(*self.libraries)

    @cached_property
    def kept_bytes(self) -> int:
        """Estimate the memory that a worker keeps for this recipe between batches."""
        explainer, fill = self.explainer, self.explainer.fill
        background = fill.rows.values.nbytes + fill.predictions.nbytes if fill.rows else 0
        solver = explainer.solver.kept_bytes + explainer.fits.nbytes
        return solver + BACKGROUND_COPIES * background + MODEL_COPIES * self.model_bytes

    @property
    def filters(self) -> Alternatives:
        """Return the filters that this model's rows pass: the job's, and one for its version."""
        column, filters = self.model.spec.version_column, self.settings.input.filters
        return with_condition(filters, (column, "=", self.recipe.version)) if column else filters

    def labelled(self, table: pa.Table) -> pa.Table:
        """Leave out the rows that wait for their labels."""
        column = self.model.spec.label_column
        return table.filter(is_present(table[column])) if column and len(table) else table

    def column_uses(self) -> dict[str, str]:
        """Map each input column that must be read to the words for an error message, such as "input.keys names"."""
        uses = dict.fromkeys(self.explainer.whole.features, "the model takes")
        spec = self.model.spec
        named = {
            "input.keys": self.settings.input.keys,
            "input.keep": self.settings.input.keep,
            "input.filters": filter_columns(self.settings.input.filters),
            **{key: [name] for name, key in spec.other_columns.items()},
        }
        for key, names in named.items():
            uses |= {name: f"{key} names" for name in names if name and name not in uses}
        for table in self.tables:
            uses |= {name: f"{key} names" for name, key in table.input_columns.items() if name not in uses}
        return uses

    def is_categorical(self, schema: pa.Schema) -> np.ndarray:
        return categorical_features(self.recipe, self.model.features, schema)

    def provenance(self, run_id: str) -> Provenance:
        return Provenance.of(self.explainer, self.recipe.row_model_id, run_id)


def categorical_features(recipe: Recipe, features: Sequence[str], schema: pa.Schema) -> np.ndarray:
    """Return True for each feature that is categorical, to the model or by its type in the input."""
    categories = set(recipe.categorical)
    if not recipe.settings.get("players", {}).get("after_step"):  # After a step, the features are not input columns.
        categories |= {*pandas_categories(schema), *(field.name for field in schema if not is_number(field.type))}
    return np.array([name in categories for name in features])


BackgroundRows = tuple[pa.Table | None, pa.Table | None]
"""The background's features, and those of the job's keys and kept columns that it has."""


class Materials(NamedTuple):
    """Reads the data that preparing a model needs: examples of the input, its first rows and the background.

    The readers cache their results, so that model versions which share them read the data once.
    """

    examples: Examples
    head: Callable[[tuple[str, ...], int], pa.Table]  # reads these features of the input's first rows
    background: Callable[[tuple[str, ...]], BackgroundRows] = lambda _: (None, None)  # reads the background
    snapshot: str | None = None  # the snapshot of the table that the background is read from

    @classmethod
    def of(cls, dataset: Dataset) -> "Materials":
        @lru_cache(maxsize=2)
        def first_rows(features: tuple[str, ...], count: int) -> pa.Table:
            return head(dataset, dataset.schema(dict.fromkeys(features, "the model takes")), count)

        examples = examples_from(dataset)
        return cls(replace(examples, read=examples.read and lru_cache(maxsize=32)(examples.read)), first_rows)

    def with_fill(self, job: Job, source: Source | None) -> "Materials":
        """Add the job's fill. `source` is that of its background, if it has one."""
        examples = replace(self.examples, fill_names=lambda: fill_columns(job.fill, source))
        background = lru_cache(maxsize=1)(lambda features: _read_background(job, features, source))
        return Materials(examples, self.head, background, source.snapshot if source else None)


def prepare(
    job: Job, version: str | None, materials: Materials, is_frozen: Callable[[bytes], bool], to_freeze: bool
) -> Prepared:
    """Read a version's model and background from the job's own paths.

    Without `to_freeze` the background is not serialised, and the recipe serves only for comparison with published days.
    """
    opened: list[tuple[Model, Fetched]] = []

    def load(spec: ModelSpec, is_minus: bool) -> Model:
        opened.append(open_model(spec, materials.examples, is_frozen))
        return opened[-1][0]

    job = job.of_version(version)
    model = composed(job.model, load)
    first_row = materials.head(model.features, 1)
    background, keys = materials.background(model.features)
    job = _without_foreign_features(job, model, background)
    table, explainer = _make_explainer(job, model, fill_rows(job.fill, model, background, first_row))
    explainer.model.check_assumptions(
        lambda: materials.head(model.features, TYPICAL_ROWS) if background is None else background
    )
    frozen_background = packed(table) if to_freeze and table is not None else None
    frozen_keys = packed(keys) if to_freeze and keys else None
    first, *others = [_frozen_model(fetched) for _, fetched in opened]
    user_models = [user_model for user_model, _ in opened]
    recipe = Recipe(
        settings=job.model_copy(
            update={"model": (model if job.players.after_step else explainer.model).spec}
        ).to_stored(),
        **first.model_dump(),
        minus=next(iter(others), None),
        background_id=object_id(frozen_background) if frozen_background else None,
        fill_id=explainer.fill.id,
        other_fill_id=explainer.fill.other_id,
        outputs=list(explainer.model.reported_outputs),
        players=explainer.fill.players.members,
        answers=_sample_predictions(user_models, explainer.fill),
        background_snapshot=materials.snapshot,
        version=version,
        meaning=meaning_of(model),
        background_keys_id=object_id(frozen_keys) if frozen_keys else None,
        categorical=_categorical(explainer),
    )
    models = [fetched.content for _, fetched in opened]
    files = [*filter(None, [frozen_background, frozen_keys]), *models]
    tables = tables_for(job, explainer.players, explainer.model.reported_outputs)
    return Prepared(
        recipe, job, explainer, tables, [user_model.library for user_model in user_models], sum(map(len, models)), files
    )


def _categorical(explainer: Explainer) -> list[str]:
    encoder, rows = explainer.model.encoder, explainer.fill.rows
    mask = encoder.is_categorical(rows) if rows else [name in encoder.categorical for name in encoder.features]
    return list(compress(encoder.features, mask))


def played_features(model: Model, job: Job, background: pa.Table | None) -> Sequence[str]:
    """Return the features that the players are made of: the model's, or those that `after_step` gives."""
    step = job.players.after_step
    return (AfterStep(model, step, background, None).model if step else model).features


def _read_background(job: Job, features: Sequence[str], source: Source | None) -> BackgroundRows:
    if not job.fill.background:
        return None, None
    names = list(dict.fromkeys([*job.input.keys, *job.input.keep]))
    rows = read_background(job.fill.background, features, source, if_present=names)
    keys = rows.select([name for name in names if name in rows.column_names])
    return rows.select(features), keys if keys.num_columns else None


def _without_foreign_features(job: Job, model: Model, background: pa.Table | None) -> Job:
    """Drop the job's mentions of features that this model lacks, so that they are not refused as unknown.

    These are the features of the job's other listed models, and excluded features that only earlier days had.
    """
    if not (job.lists_models or (job.reasons and job.reasons.exclude)):
        return job
    features = played_features(model, job, background)
    players = players_of(job.players, features).names
    if job.lists_models:
        reasons = job.reasons and job.reasons.for_players(players)
        return job.model_copy(update={"reasons": reasons, "monitor": job.monitor.for_players(players)})
    assert job.reasons is not None
    unknown = set(job.reasons.exclude) - {*players, *features, *job.reasons.codes}
    earlier = unknown & published_features(Store(locate(job.output.path))) if unknown else set()
    exclude = [name for name in job.reasons.exclude if name not in earlier]
    return job.model_copy(update={"reasons": job.reasons.model_copy(update={"exclude": exclude})})


def meaning_of(model: Model) -> Meaning:
    return Meaning(scale=model.scale_in_words, scored_class=model.scored_class)


def _frozen_model(fetched: Fetched) -> FrozenModel:
    origin = fetched.spec.path if fetched.spec.format in ("python", "sklearn") and not fetched.uri else None
    return FrozenModel(model_id=object_id(fetched.content), origin=origin, model_uri=fetched.uri)


def _make_explainer(job: Job, model: Model, background: pa.Table | None) -> tuple[pa.Table | None, Explainer]:
    """Return the background, with plain types if the model fails on pandas' nullable ones, and the explainer."""
    source = job.fill.background.address if job.fill.background else ""
    try:
        return background, Explainer(model, background, job, source=source)
    except JobRefused:
        plain = without_pandas_types(background) if background is not None and model.encoder.takes_frames else None
        if plain is None:
            raise
    # A function may have been written for NumPy's types, and fail on the nullable ones that the file notes.
    return plain, Explainer(model, plain, job, source=source)


def load_recipe(recipe: Recipe, frozen: Callable[[str], bytes], fits: bytes | None = None) -> Prepared:
    """Load a recipe from the objects that an earlier `prepare` has frozen."""
    settings = Settings.from_stored(recipe.settings)
    frozen = lru_cache(frozen)
    model, user_models = frozen_models(recipe, frozen)
    table = unpacked(frozen(recipe.background_id)) if recipe.background_id else None
    explainer = Explainer(model, table, settings, fits=Fits(fits))
    if not same_predictions(recipe.answers, _sample_predictions(user_models, explainer.fill)):
        raise RunFailed(
            "the frozen model no longer answers as it did: a file that it reads has changed, or a library. "
            "List such files in model.files, so that they are frozen with it, and backfill this day."
        )
    tables = tables_for(settings, explainer.players, explainer.model.reported_outputs)
    model_bytes = sum(len(frozen(stored.model_id)) for stored in (recipe, recipe.minus) if stored)
    return Prepared(
        recipe, settings, explainer, tables, [user_model.library for user_model in user_models], model_bytes
    )


def frozen_models(recipe: Recipe, frozen: Callable[[str], bytes]) -> tuple[Model, list[Model]]:
    """Load the model that is explained, and the one or two of the user's own that it is made of."""
    user_models: list[Model] = []

    def load(spec: ModelSettings, is_minus: bool) -> Model:
        stored = recipe.minus if is_minus and recipe.minus else recipe
        helpers = unpack(frozen(stored.helpers_id)) if stored.helpers_id else {}
        path = stored.origin or "the frozen model"
        user_models.append(
            load_model(ModelFile(frozen(stored.model_id), path, True, helpers if stored.in_place else None), spec)
        )
        return user_models[-1]

    return composed(Settings.from_stored(recipe.settings).model, load), user_models


def _sample_predictions(models: list[Model], fill: Fill) -> list[float]:
    """Return a few predictions of a model that runs code, by which a later load sees whether it has changed."""
    if not any(FORMATS[str(model.spec.format)].runs_code for model in models) or not fill.size:
        return []
    return np.r_[fill.predictions.mean(axis=0), fill.predictions[:16].ravel()].tolist()


def examples_from(dataset: Dataset, fill: FillSpec | None = None) -> Examples:
    def read(name: str) -> pa.ChunkedArray:
        return head(dataset, dataset.schema({name: "the model takes"}), EXAMPLE_ROWS)[name]

    return Examples(dataset.columns, read, dataset.categories, lambda: fill_columns(fill) if fill else None)


@lru_cache
def library_versions(*libraries: str) -> dict[str, str]:
    versions = {name: importlib.import_module(name).__version__ for name in libraries if name != "shapjobs"}
    return {"shapjobs": version("shapjobs")} | versions
