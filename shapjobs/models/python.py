"""A Python function from a pandas DataFrame to predictions."""

import atexit
import hashlib
import io
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from shapjobs.config.job import ModelSpec
from shapjobs.errors import JobRefused, gist, suggest
from shapjobs.models.base import Examples, Model, feature_names, output_names
from shapjobs.models.frames import FrameModel

_MAIN = "__model__.py"


def pack(source: bytes, files: Mapping[str, bytes]) -> bytes:
    """The same files always give the same bytes, since their hash is the model's id."""
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in sorted({**files, _MAIN: source}.items()):
            archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()


def load(content: bytes, spec: ModelSpec, examples: Examples) -> Model:
    module = ModuleType(f"shapjobs_model_{hashlib.sha256(content).hexdigest()[:16]}")
    path = _unpacked(content) if spec.files else Path(spec.path)
    module.__file__, sys.modules[module.__name__] = str(path), module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        exec(compile(path.read_bytes() if spec.files else content, path.name, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        hint = " List the files that it needs in model.files." * isinstance(error, FileNotFoundError)
        raise JobRefused(f"importing it raised {type(error).__name__}: {gist(error)}.{hint}") from None
    name = spec.function or "predict"
    if not callable(function := getattr(module, name, None)):
        raise JobRefused(f"it has no function {name!r}. Name one in model.function.{suggest(name, vars(module))}")
    return FunctionModel(function, spec)


def adopt(function: Callable[[pd.DataFrame], Any], spec: ModelSpec, examples: Examples) -> Model:
    return FunctionModel(function, spec)


def _unpacked(content: bytes) -> Path:
    folder = tempfile.mkdtemp(prefix="shapjobs-model-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    zipfile.ZipFile(io.BytesIO(content)).extractall(folder)
    return Path(folder, _MAIN)


class FunctionModel(FrameModel):
    """Its outputs are known after its first answer."""

    library = "pandas"

    def __init__(self, function: Callable[[pd.DataFrame], Any], spec: ModelSpec) -> None:
        super().__init__(spec, feature_names(spec, None, None), [])
        self._function, self._answered = function, False
        self.has_probability = True  # the job says what the function returns
        self.obstacle = "it is a Python function"

    def score_frame(self, frame: pd.DataFrame, linked: bool) -> Any:
        answer = self._function(frame)
        if not self._answered:
            first = np.asarray(answer)
            if first.ndim == 2:
                self.outputs = output_names(list(getattr(answer, "columns", range(first.shape[1]))))
            self._answered = True
        return answer
