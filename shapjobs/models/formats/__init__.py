"""Recognises the format of a model, and hands the model to the module of that format.

Each such module has `load`, for a file, and all but `mlflow` have `adopt`, for an object in memory. Start at
`lightgbm`. A library is imported only when a job needs it.
"""

import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused
from shapjobs.models.files import Examples
from shapjobs.models.model import Model
from shapjobs.storage.location import Location


@dataclass(frozen=True)
class Format:
    name: str  # also the name of its module, and of the pip extra that installs its packages
    packages: tuple[str, ...] = ()
    # Takes the file's first bytes and its whole content. None for a format that runs code, which a job has to name.
    recognises: Callable[[bytes, bytes], bool] | None = None

    @property
    def runs_code(self) -> bool:
        return self.recognises is None


_ONNX_START = re.compile(rb"\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a\x42]")  # the IR's version, then a later field

FORMATS = {
    kind.name: kind
    for kind in (
        Format("lightgbm", ("lightgbm",), lambda head, _: head.startswith(b"tree")),
        Format(
            "catboost",
            ("catboost",),
            lambda head, whole: head.startswith(b"CBM1") or (head.startswith(b"{") and b'"features_info"' in whole),
        ),
        Format("xgboost", ("xgboost",), lambda head, whole: head.startswith(b"{") and b"learner" in whole),
        Format("onnx", ("onnx", "onnxruntime"), lambda _, whole: bool(_ONNX_START.match(whole))),
        Format("mlflow", ("mlflow",)),
        Format("sklearn", ("sklearn", "joblib", "skops")),
        Format("torch", ("torch",)),
        Format("python"),
    )
}


def runs_code(declared: str | None) -> bool:
    return declared is not None and FORMATS[declared].runs_code


def format_of(content: bytes, declared: str | None) -> Format:
    if declared and runs_code(declared):
        return FORMATS[declared]
    head = content[:4096].removeprefix(b"\xef\xbb\xbf").lstrip()
    detected = next((kind for kind in FORMATS.values() if kind.recognises and kind.recognises(head, content)), None)
    if detected is None:
        raise JobRefused(_unrecognised_message(head))
    if declared not in (None, detected.name):
        raise JobRefused(f"model.format is {declared}, but this file was saved by {detected.name}.")
    return detected


def with_onnx_weights(content: bytes, folder: Location) -> bytes:
    """Embed an ONNX graph's external weight files in it. Any other model is returned unchanged."""
    may_have_external_weights = _ONNX_START.match(content) and b"\x08location\x12" in content
    return library("onnx").with_onnx_weights(content, folder) if may_have_external_weights else content


def _unrecognised_message(head: bytes) -> str:
    if head.startswith((b"binf", b"bs64", b"CONFIG-offset")) or re.search(rb"\x00(gbtree|gblinear|dart)", head[:400]):
        return (
            "this is XGBoost's old binary format, which holds no feature names and which XGBoost 3.1 no longer reads. "
            'Load it with the XGBoost that saved it, and save it again as JSON: save_model("model.json").'
        )
    return (
        "this is not a model saved by XGBoost (JSON, UBJ), LightGBM (text), CatBoost (cbm, JSON) or ONNX. A pickle, "
        "joblib or skops file needs `format: sklearn`, a PyTorch program `format: torch` and a Python file "
        "`format: python`, since they run code."
    )


def booster_library(model: Any) -> str | None:
    """Name the library, such as "xgboost", that defines a booster's class. Return None for any other model.

    A user's subclass may predict differently, so it gets None too.
    """
    package = type(model).__module__.partition(".")[0]
    return package if package in FORMATS and not FORMATS[package].runs_code else None


def library(name: str) -> ModuleType:
    """Import the module of a format, or refuse the job if a package that it needs is not installed."""
    try:
        return importlib.import_module(f"shapjobs.models.formats.{name}")
    except ModuleNotFoundError as error:
        raise JobRefused(how_to_install(error)) from None


def how_to_install(error: ModuleNotFoundError) -> str:
    package = str(error.name).partition(".")[0]
    extra = next((kind.name for kind in FORMATS.values() if package in kind.packages), None)
    remedy = f"Run: pip install 'shapjobs[{extra}]'" if extra else "Install it beside shapjobs."
    return f"this model needs the module {package}. {remedy}"


def wrap(model: Any, spec: ModelSettings, examples: Examples, imports: Any = None) -> Model:
    """Make a Model of an object in memory, with its format's `adopt`.

    `imports` holds the user's modules, if the object came from a pickle that needs them.
    """
    if kind := booster_library(model):
        return library(kind).adopt(model, spec, examples)
    is_of_torch = any(kind.__module__.partition(".")[0] == "torch" for kind in type(model).__mro__)
    if is_of_torch and not hasattr(model, "predict"):
        return library("torch").adopt(model, spec, examples)
    if not (hasattr(model, "predict") or callable(model)):
        raise JobRefused(f"cannot explain a {type(model).__name__}: it is not a function, and has no predict method.")
    if hasattr(model, "get_params"):
        return library("sklearn").adopt(model, spec, examples, imports)
    return library("python").adopt(getattr(model, "predict", model), spec, examples, imports)
