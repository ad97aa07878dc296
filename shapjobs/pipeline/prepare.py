"""Read a job's model and background once and freeze them, so that every worker plays the same game."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import is_number, pandas_categories, without_pandas_types
from shapjobs.common.fingerprint import object_id
from shapjobs.common.packing import packed, unpacked
from shapjobs.config.data import InputSpec
from shapjobs.config.fill import FillSpec
from shapjobs.config.job import Job, MethodSpec
from shapjobs.config.model import ModelSpec
from shapjobs.config.settings import job_of, settings_of
from shapjobs.errors import JobRefused, RunFailed
from shapjobs.explainer.batch import Explainer
from shapjobs.explainer.labels import have_come
from shapjobs.games.fill import Fill, bind_fill, stand_ins
from shapjobs.games.fits import Fits
from shapjobs.models.base import Examples, Fetched, Model, Saved
from shapjobs.models.compose import composed
from shapjobs.models.formats import FORMATS
from shapjobs.models.helpers import unpack
from shapjobs.models.load import load_model, open_model
from shapjobs.pipeline.changes import same_answers
from shapjobs.sources.background import fill_columns, read_background
from shapjobs.sources.base import Source
from shapjobs.sources.dataset import Dataset
from shapjobs.sources.filters import Alternatives, filter_columns, with_condition
from shapjobs.sources.reader import head
from shapjobs.store.records import FrozenModel, Recipe
from shapjobs.tables.base import Labels, Table
from shapjobs.tables.registry import tables_for

EXAMPLE_ROWS = 500_000
TYPICAL_ROWS = 10_000


@dataclass
class Prepared:
    """A recipe with its model, fill and tables loaded."""

    recipe: Recipe
    model: Model
    fill: Fill
    method: MethodSpec
    input: InputSpec
    tables: list[Table]
    libraries: list[str]
    objects: list[bytes] = field(default_factory=list)  # what must be stored before workers can load it
    fits: Fits = field(default_factory=Fits)

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.model, self.fill, self.method, self.fits)

    @cached_property
    def fits_id(self) -> str | None:
        if content := self.explainer.fits.frozen():
            self.objects.append(content)
        return object_id(content) if content else None

    @cached_property
    def versions(self) -> dict[str, str]:
        return library_versions(*self.libraries)

    @property
    def filters(self) -> Alternatives:
        """Those that its own rows pass."""
        column, filters = self.model.spec.version_column, self.input.filters
        return with_condition(filters, (column, "=", self.recipe.version)) if column else filters

    def labelled(self, table: pa.Table) -> pa.Table:
        """Without the rows that wait for their labels."""
        column = self.model.spec.label_column
        return table.filter(have_come(table[column])) if column and len(table) else table

    def column_uses(self) -> dict[str, str]:
        """The input columns to read, and who asks for each."""
        uses, spec = dict.fromkeys(self.model.features, "the model takes"), self.model.spec
        named = {
            "input.keys": self.input.keys,
            "input.keep": self.input.keep,
            "input.filters": filter_columns(self.input.filters),
            **{key: [name] for name, key in spec.other_columns.items()},
        }
        for key, names in named.items():
            uses |= {name: f"{key} names" for name in names if name and name not in uses}
        for table in self.tables:
            uses |= {name: f"{key} names" for name, key in table.input_columns.items() if name not in uses}
        return uses

    def coded(self, schema: pa.Schema) -> np.ndarray:
        """True for each feature whose values are not quantities."""
        model, categories = self.model, {*pandas_categories(schema), *self.model.categorical}
        coded = np.array([name in categories or not is_number(schema.field(name).type) for name in model.features])
        return coded | model.coded(self.fill.rows) if self.fill.rows else coded

    def labels(self, run_id: str) -> Labels:
        return Labels(
            outputs=self.model.reported,
            players=self.explainer.players,
            scale=self.model.scale.name,
            fill=self.fill.spec.kind,
            fill_id=self.recipe.fill_id,
            background_size=self.fill.size,
            method=self.explainer.solver.method,
            model_id=self.recipe.row_model_id,
            run_id=run_id,
        )


def prepare(
    job: Job,
    version: str,
    dataset: Dataset,
    backgrounds: Source | None,
    is_frozen: Callable[[bytes], bool],
    to_freeze: bool,
) -> Prepared:
    """From the job's own paths. `dataset` is some of its input, to learn types from.

    What is not `to_freeze` serves only to be compared with published days.
    """
    opened: list[tuple[Model, Fetched]] = []

    def load(spec: ModelSpec, is_minus: bool) -> Model:
        opened.append(open_model(spec, examples_from(dataset, job.fill, backgrounds), is_frozen))
        return opened[-1][0]

    model = composed(job.model.of_version(version), load)
    schema = dataset.schema(dict.fromkeys(model.features, "the model takes"))
    example = head(dataset, schema, 1)
    background = job.fill.background and read_background(job.fill.background, model.features, backgrounds)
    table, fill = _bound(job, model, stand_ins(job.fill, model, background, example))
    model.check_assumptions(lambda: head(dataset, schema, TYPICAL_ROWS) if background is None else background)
    if job.dated_models:
        players = fill.players.names
        sections = {
            "reasons": job.reasons and job.reasons.for_players(players),
            "monitor": job.monitor.for_players(players),
        }
        job = job.model_copy(update=sections)
    frozen = packed(table) if to_freeze and table is not None else None
    objects = [*filter(None, [frozen]), *(fetched.content for _, fetched in opened)]
    first, *others = [_frozen(fetched) for _, fetched in opened]
    own = [each for each, _ in opened]
    recipe = Recipe(
        settings=settings_of(job.model_copy(update={"model": model.spec})),
        **first.model_dump(),
        minus=next(iter(others), None),
        background_id=object_id(frozen) if frozen else None,
        fill_id=fill.id,
        other_fill_id=fill.other_id,
        outputs=list(model.reported),
        players=fill.players.members,
        answers=_answers(own, fill),
        background_snapshot=backgrounds.snapshot if backgrounds else None,
        version=version,
    )
    tables = tables_for(job, fill.players.names, model.reported)
    return Prepared(recipe, model, fill, job.method, job.input, tables, [each.library for each in own], objects)


def _frozen(fetched: Fetched) -> FrozenModel:
    origin = fetched.spec.path if fetched.spec.format in ("python", "sklearn") and not fetched.uri else None
    return FrozenModel(model_id=object_id(fetched.content), origin=origin, model_uri=fetched.uri)


def _bound(job: Job, model: Model, table: pa.Table | None) -> tuple[pa.Table | None, Fill]:
    try:
        return table, bind_fill(job.fill, model, table, job.players, bool(job.interactions))
    except JobRefused:
        if table is None or not model.takes_frames or (plain := without_pandas_types(table)) is None:
            raise
    # A function may have been written for NumPy's types, and fail on the nullable ones that the file notes.
    return plain, bind_fill(job.fill, model, plain, job.players, bool(job.interactions))


def thaw(recipe: Recipe, frozen: Callable[[str], bytes], fits_id: str | None = None) -> Prepared:
    """From the objects that an earlier `prepare` froze, for one version."""
    job, own = job_of(recipe.settings), list[Model]()

    def load(spec: ModelSpec, is_minus: bool) -> Model:
        stored = recipe.minus if is_minus and recipe.minus else recipe
        helpers = unpack(frozen(stored.helpers_id)) if stored.helpers_id else {}
        spec = spec.model_copy(update={"path": stored.origin or "the frozen model"})
        own.append(load_model(Saved(frozen(stored.model_id), True, helpers if stored.in_place else None), spec))
        return own[-1]

    model = composed(job.model, load)
    table = unpacked(frozen(recipe.background_id)) if recipe.background_id else None
    fill = bind_fill(job.fill, model, table, job.players, bool(job.interactions))
    if not same_answers(recipe.answers, _answers(own, fill)):
        raise RunFailed(
            "the frozen model no longer answers as it did: a file that it reads has changed, or a library. "
            "List such files in model.files, so that they are frozen with it, and backfill this day."
        )
    tables, fits = tables_for(job, fill.players.names, model.reported), Fits(frozen(fits_id) if fits_id else None)
    return Prepared(recipe, model, fill, job.method, job.input, tables, [each.library for each in own], fits=fits)


def _answers(models: list[Model], fill: Fill) -> list[float]:
    if not any(FORMATS[str(model.spec.format)].runs_code for model in models) or not fill.size:
        return []
    return np.r_[fill.predictions.mean(axis=0), fill.predictions[:16].ravel()].tolist()


def examples_from(dataset: Dataset, fill: FillSpec | None = None, backgrounds: Source | None = None) -> Examples:
    def read(name: str) -> pa.ChunkedArray:
        return head(dataset, dataset.schema({name: "the model takes"}), EXAMPLE_ROWS)[name]

    return Examples(
        dataset.columns, read, dataset.categories, lambda: fill_columns(fill, backgrounds) if fill else None
    )


def library_versions(*libraries: str) -> dict[str, str]:
    found = {name: importlib.import_module(name).__version__ for name in libraries if name != "shapjobs"}
    return {"shapjobs": version("shapjobs")} | found
