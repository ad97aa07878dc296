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
from shapjobs.models.isolation.imports import Imports
from shapjobs.models.isolation.pickled_versions import same_sklearn
from shapjobs.models.model import Model, class_names, output_names
from shapjobs.models.structure.inputs import Unsupported
from shapjobs.models.structure.scores import Score

Function = Callable[[pd.DataFrame], Any]


class _ImportFailed(JobRefused):
    """The model's file raised an exception as it was run."""


def load(file: ModelFile, spec: ModelSettings, examples: Examples) -> Model:
    own_modules, source = Imports.of(file, spec)
    if own_modules.guard is None or file.frozen:
        return _imported(own_modules, source, file, spec)
    own_modules.guard.leave_placeholders()
    try:
        return _imported(own_modules, source, file, spec)
    except _ImportFailed as error:
        # A library that opens files by itself finds a placeholder empty, but names a file that is not there.
        _imported(*Imports.of(file, spec), file, spec)
        raise JobRefused(f"{error} List the files that it reads from its folder in model.files.") from None


def _imported(own_modules: Imports, source: bytes, file: ModelFile, spec: ModelSettings) -> Model:
    path = own_modules.folder / (Path(file.path).name if file.in_place is not None and not spec.files else MAIN)
    with own_modules, same_sklearn(spec, file.frozen):
        module = _executed(source, path)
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
        has_probability=True,  # the job says what the function returns
        task_is_known=False,
        holds_gil=True,
    )


def _executed(source: bytes, path: Path) -> ModuleType:
    module = ModuleType(f"shapjobs_model_{hashlib.sha256(source).hexdigest()[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, path.name, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        said = f"importing it raised {type(error).__name__}: {gist(error)}."
        if isinstance(error, FileNotFoundError | ModuleNotFoundError):
            said += " Install what it needs, or list its own files in model.files."
        raise (NotReady if is_outage(error) else _ImportFailed)(said) from None
    return module


@dataclass(frozen=True)
class FunctionPredictor(FramePredictor):
    function: Function
    features: tuple[str, ...]
    imports: Imports | None = None
    one_output: bool = False  # then two classes' probabilities stand for the second's
    about: str = "a Python function"

    def score_frame(self, frame: pd.DataFrame, rows: Rows, linked: bool) -> Any:
        answer = self._answer(frame, rows)
        return np.asarray(answer)[:, 1] if self.one_output and np.shape(answer)[1:] == (2,) else answer

    def describe(self, linked: bool) -> list[Score]:
        raise Unsupported(f"it is {self.about}")

    def probed(self, model: Model, rows: Rows) -> Model:
        """Learn the function's outputs, which only its answer shows."""
        model = super().probed(model, rows)
        rows = rows.take(slice(PROBING_ROWS))
        with running_model(), self.imports or nullcontext():
            answer = self._answer(as_frame(self.features, rows) if rows.given is None else rows.given.copy(), rows)
        if np.ndim(answer) < 2:
            return model
        names = list(getattr(answer, "columns", range(np.shape(answer)[1])))
        one_output = self.one_output and _are_both_classes(answer)
        return replace(
            model,
            predictor=replace(self, one_output=one_output),
            outputs=output_names([] if one_output else names),
            classes=class_names(names),
        )

    def _answer(self, frame: pd.DataFrame, rows: Rows) -> Any:
        return _numbers_in(self.function(rows.repack(frame) if rows.repack else frame))


def _numbers_in(answer: Any) -> Any:
    """Keep the numbers of an answer, since a score may come beside a label or a band."""
    if isinstance(answer, Mapping):
        answer = pd.DataFrame({name: np.ravel(column_values) for name, column_values in answer.items()})
    elif isinstance(answer, list) and answer and isinstance(answer[0], Mapping):
        answer = pd.DataFrame(answer)
    if not isinstance(answer, pd.DataFrame):
        return answer
    is_text = [pd.api.types.infer_dtype(_values(column)) == "string" for _, column in answer.items()]
    return answer.loc[:, np.logical_not(is_text)] if any(is_text) and not all(is_text) else answer


def _values(column: pd.Series) -> Any:
    return column.cat.categories if column.dtype == "category" else column


def _are_both_classes(answer: Any) -> bool:
    scores = np.asarray(answer)
    return scores.shape[1] == 2 and scores.dtype.kind == "f" and np.allclose(scores.sum(axis=1), 1, atol=1e-4)
