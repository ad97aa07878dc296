"""Read a job's model and background once and freeze them, so that every worker plays the same game."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa

from shapjobs.config.job import Job, ModelSpec
from shapjobs.config.load import with_paths
from shapjobs.config.operations import ClusterSpec, ScheduleSpec
from shapjobs.errors import JobRefused, NotReady, RunFailed, gist, is_outage, suggest
from shapjobs.explainer import Explainer
from shapjobs.games.fill import Fill, bind_fill, stand_ins
from shapjobs.games.fits import Fits
from shapjobs.models import imports
from shapjobs.models.base import Examples, Model
from shapjobs.models.columns import without_pandas_types
from shapjobs.models.load import library, load_model
from shapjobs.monitoring.reasons import Reasons
from shapjobs.storage.background import read_background
from shapjobs.storage.dataset import Dataset
from shapjobs.storage.filters import filter_columns
from shapjobs.storage.locate import locate
from shapjobs.storage.packing import packed, unpacked
from shapjobs.storage.reader import head
from shapjobs.storage.records import Recipe, fingerprint
from shapjobs.storage.store import object_id
from shapjobs.storage.tables import Labels

EXAMPLE_ROWS = 500_000


@dataclass
class Prepared:
    """A recipe with its model and fill loaded."""

    recipe: Recipe
    model: Model
    fill: Fill
    objects: list[bytes] = field(default_factory=list)  # what must be stored before workers can load it
    fits: Fits = field(default_factory=Fits)

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.model, self.fill, self.recipe.job.method, self.fits)

    @cached_property
    def reasons(self) -> Reasons | None:
        spec = self.recipe.job.reasons
        return Reasons(spec, self.explainer.players, self.model.outputs) if spec else None

    @cached_property
    def fits_id(self) -> str | None:
        if content := self.explainer.fits.frozen():
            self.objects.append(content)
        return object_id(content) if content else None

    @cached_property
    def versions(self) -> dict[str, str]:
        return library_versions(self.model.library)

    def column_uses(self) -> dict[str, str]:
        """The input columns to read, and who asks for each."""
        job = self.recipe.job
        uses = dict.fromkeys(self.model.features, "the model takes")
        named = {
            "input.keys": job.input.keys,
            "input.keep": job.input.keep,
            "input.filters": filter_columns(job.input.filters),
            "monitor.segments": job.monitor.segments,
            "model.offset_column": [job.model.offset_column],
            "model.must_match": [job.model.must_match and job.model.must_match.column],
        }
        for key, names in named.items():
            uses |= {name: f"{key} names" for name in names if name and name not in uses}
        return uses

    def labels(self, run_id: str) -> Labels:
        return Labels(
            outputs=self.model.outputs,
            players=self.explainer.players,
            scale=self.model.scale.name,
            fill=self.fill.spec.kind,
            fill_id=self.recipe.fill_id,
            background_size=self.fill.size,
            method=self.explainer.solver.method,
            model_id=self.recipe.model_id,
            run_id=run_id,
        )


def prepare(job: Job, dataset: Dataset, to_freeze: bool = True) -> Prepared:
    """From the job's own paths. `dataset` is some of its input, to learn types from.

    What is not `to_freeze` serves only to be compared with published days.
    """
    content = read_model(job.model)
    model = load_model(content, job.model, examples_from(dataset))
    example = head(dataset, dataset.schema(dict.fromkeys(model.features, "the model takes")), 1)
    background = job.fill.background and read_background(job.fill.background, model.features)
    table, fill = _bound(job, model, stand_ins(job.fill, model, background, example))
    frozen = packed(table) if to_freeze and table is not None else None
    helpers = imports.pack(model.imports.sources) if model.imports and model.imports.sources else None
    helpers = None if job.model.files else helpers  # then they are part of the model's own file
    for name in sorted(set(job.monitor.alerts.ignore) - set(fill.players.names)):
        raise JobRefused(
            f"monitor.alerts.ignore: there is no feature or group {name!r}.{suggest(name, fill.players.names)}"
        )
    stored = job.model_copy(update={"model": model.spec, "cluster": ClusterSpec(), "schedule": ScheduleSpec()})
    recipe = Recipe(
        job=with_paths(stored, lambda _: ""),
        model_id=object_id(content),
        background_id=object_id(frozen) if frozen else None,
        fill_id=fill.id,
        outputs=list(model.outputs),
        players=fill.players.members,
        origin=job.model.path if helpers or (model.spec.format == "python" and not model.spec.files) else None,
        helpers_id=object_id(helpers) if helpers else None,
        answers=_answers(model, fill),
    )
    return Prepared(recipe, model, fill, [each for each in (content, frozen, helpers) if each])


def _bound(job: Job, model: Model, table: pa.Table | None) -> tuple[pa.Table | None, Fill]:
    try:
        return table, bind_fill(job.fill, model, table, job.players, bool(job.interactions))
    except JobRefused:
        if table is None or not model.takes_frames or (plain := without_pandas_types(table)) is None:
            raise
    # A function may have been written for NumPy's types, and fail on the nullable ones that the file notes.
    return plain, bind_fill(job.fill, model, plain, job.players, bool(job.interactions))


def thaw(recipe: Recipe, frozen: Callable[[str], bytes], fits_id: str | None = None) -> Prepared:
    """From the objects that an earlier `prepare` froze."""
    spec = recipe.job.model.model_copy(update={"path": recipe.origin or "the frozen model"})
    helpers = imports.unpack(frozen(recipe.helpers_id)) if recipe.helpers_id else {}
    model = load_model(frozen(recipe.model_id), spec, frozen=True, helpers=helpers)
    table = unpacked(frozen(recipe.background_id)) if recipe.background_id else None
    fill = bind_fill(recipe.job.fill, model, table, recipe.job.players, bool(recipe.job.interactions))
    if not same_answers(recipe.answers, _answers(model, fill)):
        raise RunFailed(
            "the frozen model no longer answers as it did: a file that it reads has changed, or a library. "
            "List such files in model.files, so that they are frozen with it."
        )
    return Prepared(recipe, model, fill, fits=Fits(frozen(fits_id) if fits_id else None))


def differences(old: Recipe, new: Recipe) -> list[str]:
    """In words, whatever would make the two give different tables."""
    same_model = old.model_id == new.model_id
    other_answers = old.fill_id == new.fill_id and not same_answers(old.answers, new.answers)
    changed = {
        "the model": not old.has_the_model_of(new) or other_answers,
        "the players, the fill or its background": old.fill_id != new.fill_id,
    }
    # The fill's id covers its section and the players', and a new model brings settings of its own.
    idle: Any = {"name": True, "fill": True, "players": True, "method": {"memory_mb"}, "input": {"ready_marker"}}
    idle["model"] = {"pickled_with"}
    before, after = (recipe.job.model_dump(mode="json", exclude=idle) for recipe in (old, new))
    for key in before.keys() - ({"cluster", "schedule"} if same_model else {"cluster", "schedule", "model"}):
        changed[f"the job's {key} section"] = fingerprint(before[key]) != fingerprint(after[key])
    return [f"{what} changed" for what in sorted(changed) if changed[what]]


def _answers(model: Model, fill: Fill) -> list[float]:
    if model.spec.format not in ("python", "sklearn") or not fill.size:
        return []
    return np.r_[fill.predictions.mean(axis=0), fill.predictions[:16].ravel()].tolist()


def same_answers(first: list[float], second: list[float]) -> bool:
    """Up to the rounding of another machine."""
    scale = max(map(abs, first), default=0)
    return len(first) == len(second) and np.allclose(first, second, rtol=0, atol=1e-5 * scale)


def examples_from(dataset: Dataset) -> Examples:
    def read(name: str) -> pa.ChunkedArray:
        return head(dataset, dataset.schema({name: "the model takes"}), EXAMPLE_ROWS)[name]

    return Examples(dataset.columns, read, dataset.categories)


def library_versions(*libraries: str) -> dict[str, str]:
    found = {name: importlib.import_module(name).__version__ for name in libraries if name != "shapjobs"}
    return {"shapjobs": version("shapjobs")} | found


def read_model(spec: ModelSpec) -> bytes:
    """All that is frozen of a model, as one file."""
    content = _read(spec.path)
    if not spec.files:
        return content
    folder = locate(spec.path).parent
    return library("python").pack(content, {name: _read(str(folder / name)) for name in spec.files})


def _read(path: str) -> bytes:
    try:
        return locate(path).read_bytes()
    except OSError as error:
        refusal = NotReady if is_outage(error) else JobRefused
        raise refusal(f"{path}: cannot read the model: {error.strerror or gist(error)}.") from None
