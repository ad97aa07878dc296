"""A Python function from a pandas DataFrame to predictions."""

import hashlib
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from shapjobs.config.model import ModelSpec
from shapjobs.errors import JobRefused, NotReady, gist, is_outage, suggest
from shapjobs.models.base import Examples, Model, Saved, feature_names, output_names
from shapjobs.models.frames import FrameModel
from shapjobs.models.helpers import MAIN
from shapjobs.models.imports import Imports
from shapjobs.models.pickled_versions import same_sklearn

_IMPORT_FAILED = "importing it raised"


def load(file: Saved, spec: ModelSpec, examples: Examples) -> Model:
    own_modules, source = Imports.of(file, spec)
    if own_modules.guard is None or file.frozen:
        return _imported(own_modules, source, file, spec)
    own_modules.guard.leave_placeholders()
    try:
        return _imported(own_modules, source, file, spec)
    except JobRefused as error:
        if not str(error).startswith(_IMPORT_FAILED):
            raise
        # A library that opens files by itself finds a placeholder empty, but names a file that is not there.
        _imported(*Imports.of(file, spec), file, spec)
        raise JobRefused(f"{error} List the files that it reads from its folder in model.files.") from None


def _imported(own_modules: Imports, source: bytes, file: Saved, spec: ModelSpec) -> Model:
    path = own_modules.folder / (Path(spec.path).name if file.in_place is not None and not spec.files else MAIN)
    with own_modules, same_sklearn(spec, file.frozen):
        module = _executed(source, path)
    name = spec.function or "predict"
    if not callable(function := getattr(module, name, None)):
        raise JobRefused(f"it has no function {name!r}. Name one in model.function.{suggest(name, vars(module))}")
    model = FunctionModel(function, spec)
    model.imports = own_modules
    return model


def adopt(function: Callable[[pd.DataFrame], Any], spec: ModelSpec, examples: Examples) -> Model:
    return FunctionModel(function, spec)


def _executed(source: bytes, path: Path) -> ModuleType:
    module = ModuleType(f"shapjobs_model_{hashlib.sha256(source).hexdigest()[:16]}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    try:
        exec(compile(source, path.name, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        said = f"{_IMPORT_FAILED} {type(error).__name__}: {gist(error)}."
        if isinstance(error, FileNotFoundError | ModuleNotFoundError):
            said += " Install what it needs, or list its own files in model.files."
        raise (NotReady if is_outage(error) else JobRefused)(said) from None
    return module


class FunctionModel(FrameModel):
    """Its outputs are known after its first answer."""

    library = "pandas"
    knows_its_kind = False

    def __init__(self, function: Callable[[pd.DataFrame], Any], spec: ModelSpec) -> None:
        super().__init__(spec, feature_names(spec, None, None), [])
        self._function, self._answered = function, False
        self.one_output = spec.output == "log_odds"  # then two classes' probabilities stand for the second's
        self.has_probability = True  # the job says what the function returns
        self.obstacle = "it is a Python function"

    def score_frame(self, frame: pd.DataFrame, linked: bool) -> Any:
        answer = _numbers_in(self._function(self.repack(frame) if self.repack else frame))
        if not self._answered and np.ndim(answer) == 2:
            self.outputs = output_names(list(getattr(answer, "columns", range(np.shape(answer)[1]))))
            self.classes = list(self.outputs) if len(self.outputs) > 1 else self.classes
            if self.one_output and _are_both_classes(answer):
                self.outputs = output_names([])
            self.check_outputs()
        self._answered = True
        if self.one_output and len(self.outputs) == 1 and np.shape(answer)[1:] == (2,):
            return np.asarray(answer)[:, 1]
        return answer


def _numbers_in(answer: Any) -> Any:
    """A score may come beside a label or a band, which is text."""
    if isinstance(answer, Mapping):
        answer = pd.DataFrame({name: np.ravel(each) for name, each in answer.items()})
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
