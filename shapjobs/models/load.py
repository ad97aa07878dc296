"""Choose the library for a model file or object."""

import importlib
from types import ModuleType
from typing import Any

from shapjobs.config.job import ModelSpec
from shapjobs.errors import JobRefused, ShapjobsError, gist, listed
from shapjobs.models.base import Examples, Model


def no_examples(name: str) -> None:
    return None


def load_model(content: bytes, spec: ModelSpec, examples: Examples = no_examples) -> Model:
    try:
        if not content:  # XGBoost aborts the process on an empty buffer
            raise JobRefused("the model file is empty.")
        kind = spec.format or detect_format(content)
        return _checked(_library(kind).load(content, spec, examples))
    except ShapjobsError as error:
        raise type(error)(f"{spec.path}: {error}") from None
    except Exception as error:  # each library has its own ways to report a damaged file
        raise JobRefused(f"{spec.path}: cannot be read as a model of format {kind}: {gist(error)}") from None


def adopt_model(model: Any, spec: ModelSpec, examples: Examples = no_examples) -> Model:
    """Wrap a model that is already in memory."""
    packages = {base.__module__.partition(".")[0] for base in type(model).__mro__}
    if "xgboost" not in packages:
        raise JobRefused(f"cannot explain a {type(model).__name__}: it is not an XGBoost model.")
    return _checked(_library("xgboost").adopt(model, spec, examples))


def detect_format(content: bytes) -> str:
    """Only formats that run no code are ever detected."""
    head = content[:4096].lstrip()
    if head.startswith(b"{") and b"learner" in head:
        return "xgboost"
    raise JobRefused("this is not an XGBoost model in JSON or UBJ. Save it with save_model('model.json').")


def _library(kind: str) -> ModuleType:
    return importlib.import_module(f"shapjobs.models.{kind}")


def _checked(model: Model) -> Model:
    if unknown := set(model.spec.categories) - set(model.features):
        raise JobRefused(f"model.categories names {listed(sorted(unknown))}, which the model does not take.")
    return model
