"""Loads a model that is a Python function from a pandas DataFrame to predictions."""

import hashlib
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused, NotReady, gist, is_outage, running_model, suggest
from shapjobs.models.encoding.frames import FrameEncoder, as_frame
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.files import Examples, ModelFile, feature_names
from shapjobs.models.formats.frames import PROBING_ROWS, FramePredictor
from shapjobs.models.isolation.helpers import MAIN
from shapjobs.models.isolation.imports import Imports, runs_in_original_folder
from shapjobs.models.isolation.pickled_versions import same_sklearn
from shapjobs.models.model import Model, class_names, output_names
from shapjobs.models.structure.inputs import Unsupported
from shapjobs.models.structure.scores import Score

Function = Callable[[pd.DataFrame], Any]


class _ImportFailed(JobRefused):
    """The model's file raised an exception as it was run."""


def load(file: ModelFile, spec: ModelSettings, examples: Examples) -> Model:
    own_modules, source = Imports.of(file, spec)
    # Without a guard there is no original folder to watch, and a frozen file was checked when it was first loaded.
    if own_modules.guard is None or file.frozen:
        return _import_model(own_modules, source, file, spec)
    own_modules.guard.leave_placeholders()
    try:
        return _import_model(own_modules, source, file, spec)
    except _ImportFailed as error:
        # Placeholders are empty stand-ins for unlisted files. Import again without them, for a better error:
        # a library that opens files natively fails obscurely on an empty file, but names a missing one.
        _import_model(*Imports.of(file, spec), file, spec)
        raise JobRefused(f"{error} List the files that it reads from its folder in model.files.") from None


def _import_model(own_modules: Imports, source: bytes, file: ModelFile, spec: ModelSettings) -> Model:
    """Run the model's source as a module, and adopt the function that model.function names."""
    path = own_modules.folder / (Path(file.path).name if runs_in_original_folder(file, spec) else MAIN)
    with own_modules, same_sklearn(spec, file.frozen):
        module = _execute_module(source, path)
    name = spec.function or "predict"
    function = getattr(module, name, None)
    if not callable(function):
        raise JobRefused(f"it has no function {name!r}. Name one in model.function.{suggest(name, vars(module))}")
    return adopt(function, spec, Examples(), own_modules)


def adopt(function: Function, spec: ModelSettings, examples: Examples, imports: Imports | None = None) -> Model:
    features = tuple(feature_names(spec, None, None))
    return Model(
        spec=spec,
        library="pandas",
        encoder=FrameEncoder(spec=spec, features=features),
        predictor=FunctionPredictor(function, features, imports, one_output=spec.output == "log_odds"),
        has_probability=True,  # Only the job knows what the function returns, so any output is allowed.
        task_is_known=False,
        holds_gil=True,
    )


def _execute_module(source: bytes, path: Path) -> ModuleType:
    module = ModuleType(f"shapjobs_model_{hashlib.sha256(source).hexdigest()[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, path.name, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        message = f"importing it raised {type(error).__name__}: {gist(error)}."
        if isinstance(error, FileNotFoundError | ModuleNotFoundError):
            message += " Install what it needs, or list its own files in model.files."
        raise (NotReady if is_outage(error) else _ImportFailed)(message) from None
    return module


@dataclass(frozen=True)
class FunctionPredictor(FramePredictor):
    function: Function
    features: tuple[str, ...]
    imports: Imports | None = None
    one_output: bool = False  # if True, keep only the second of two classes' probabilities
    about: str = "a Python function"  # what messages call the model

    def score_frame(self, frame: pd.DataFrame, rows: Rows, linked: bool) -> Any:
        returned = self._call_function(frame, rows)
        return np.asarray(returned)[:, 1] if self.one_output and np.shape(returned)[1:] == (2,) else returned

    def describe(self, linked: bool) -> list[Score]:
        raise Unsupported(f"it is {self.about}")

    def probed(self, model: Model, rows: Rows) -> Model:
        """Call the function on a few rows, to learn the names of its outputs and classes."""
        model = super().probed(model, rows)
        rows = rows.take(slice(PROBING_ROWS))
        with running_model(), self.imports or nullcontext():
            returned = self._call_function(
                as_frame(self.features, rows) if rows.user_frame is None else rows.user_frame.copy(), rows
            )
        if np.ndim(returned) < 2:
            return model
        names = list(getattr(returned, "columns", range(np.shape(returned)[1])))
        one_output = self.one_output and _are_both_classes(returned)
        return replace(
            model,
            predictor=replace(self, one_output=one_output),
            outputs=output_names([] if one_output else names),
            classes=class_names(names),
        )

    def _call_function(self, frame: pd.DataFrame, rows: Rows) -> Any:
        return _without_text_columns(self.function(rows.to_user_container(frame) if rows.to_user_container else frame))


def _without_text_columns(returned: Any) -> Any:
    """Drop the text columns from what a function returned, since a score may come beside a label or a band."""
    if isinstance(returned, Mapping):
        returned = pd.DataFrame({name: np.ravel(column_values) for name, column_values in returned.items()})
    elif isinstance(returned, list) and returned and isinstance(returned[0], Mapping):
        returned = pd.DataFrame(returned)
    if not isinstance(returned, pd.DataFrame):
        return returned
    is_text = [pd.api.types.infer_dtype(_levels_or_values(column)) == "string" for _, column in returned.items()]
    return returned.loc[:, np.logical_not(is_text)] if any(is_text) and not all(is_text) else returned


def _levels_or_values(column: pd.Series) -> Any:
    return column.cat.categories if column.dtype == "category" else column


def _are_both_classes(returned: Any) -> bool:
    scores = np.asarray(returned)
    return scores.shape[1] == 2 and scores.dtype.kind == "f" and np.allclose(scores.sum(axis=1), 1, atol=1e-4)
