"""Choose the library for a model file or object."""

import importlib
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from shapjobs.config.job import ModelSpec
from shapjobs.errors import JobRefused, NotReady, ShapjobsError, gist, listed
from shapjobs.models.base import Examples, Model
from shapjobs.models.rehearsal import fault_on_loading

BOOSTERS = ("xgboost", "lightgbm", "catboost")
NO_EXAMPLES = Examples()
MAX_FEATURES = 20_000
MAX_VALUES = 1_000_000  # attributions of one row


def load_model(
    content: bytes,
    spec: ModelSpec,
    examples: Examples = NO_EXAMPLES,
    frozen: bool = False,
    helpers: Mapping[str, bytes] | None = None,
) -> Model:
    """A `frozen` model has been loaded before, and its hash has been checked. `helpers` were frozen with it."""
    kind = str(spec.format)
    try:
        if not content:  # XGBoost aborts the process on an empty buffer
            raise JobRefused("the model file is empty.")
        kind = _format(content, spec)
        spec = spec.model_copy(update={"format": kind})
        if kind == "python":
            return _checked(library(kind).load(content, spec, helpers or {}))
        if kind == "sklearn":
            estimator, imports = library(kind).unpickle(content, spec, helpers or {}, frozen)
            model = adopt_model(estimator, spec, examples)
            model.imports = imports
            return model
        return _checked(_load_booster(kind, _tidied(content, kind), spec, examples, frozen))
    except ShapjobsError as error:
        error.args = (f"{spec.path}: {error}",)
        raise
    except ModuleNotFoundError as error:
        raise JobRefused(f"{spec.path}: {_install(error)}") from None
    except (TimeoutError, MemoryError) as error:
        raise NotReady(f"{spec.path}: {gist(error)}. Run again when the machine has time and memory free.") from None
    except Exception as error:  # each library has its own ways to report a damaged file
        raise JobRefused(f"{spec.path}: cannot be read as a model of format {kind}: {gist(error)}") from None


def _load_booster(kind: str, content: bytes, spec: ModelSpec, examples: Examples, frozen: bool) -> Model:
    reader = library(kind)
    untried = not frozen and (kind != "xgboost" or reader.reads_natively(content))
    if untried and (fault := fault_on_loading(kind, content)):
        raise ValueError(fault)
    return reader.load(content, spec, examples)


def adopt_model(model: Any, spec: ModelSpec, examples: Examples = NO_EXAMPLES) -> Model:
    """Wrap a model that is already in memory."""
    if kind := booster_library(model):
        return _checked(library(kind).adopt(model, spec, examples))
    if not (hasattr(model, "predict") or callable(model)):
        raise JobRefused(f"cannot explain a {type(model).__name__}: it is no function and has no predict method.")
    if hasattr(model, "get_params"):
        return _checked(library("sklearn").adopt(model, spec, examples))
    return _checked(library("python").adopt(getattr(model, "predict", model), spec, examples))


def booster_library(model: Any) -> str | None:
    """A user's subclass may predict differently, so only the library's own classes count."""
    package = type(model).__module__.partition(".")[0]
    return package if package in BOOSTERS else None


def library(kind: str) -> ModuleType:
    try:
        return importlib.import_module(f"shapjobs.models.{kind}")
    except ModuleNotFoundError as error:
        raise JobRefused(_install(error)) from None


def _install(error: ModuleNotFoundError) -> str:
    package = str(error.name).partition(".")[0]
    extra = {name: name for name in BOOSTERS} | dict.fromkeys(("sklearn", "joblib", "skops"), "sklearn")
    remedy = f"Run: pip install 'shapjobs[{extra[package]}]'" if package in extra else "Install it beside shapjobs."
    return f"this model needs the module {package}. {remedy}"


def _format(content: bytes, spec: ModelSpec) -> str:
    """Only formats that run no code are ever detected."""
    if spec.format in ("sklearn", "python"):
        return spec.format
    head = content[:4096].removeprefix(b"\xef\xbb\xbf").lstrip()
    found = None
    if head.startswith(b"tree"):
        found = "lightgbm"
    elif head.startswith(b"CBM1") or (head.startswith(b"{") and b'"features_info"' in content):
        found = "catboost"
    elif head.startswith(b"{") and b"learner" in content:
        found = "xgboost"
    elif head.startswith((b"binf", b"bs64", b"CONFIG-offset")) or re.search(rb"\x00(gbtree|gblinear|dart)", head[:400]):
        raise JobRefused(
            "this is XGBoost's old binary format, which holds no feature names and which XGBoost 3.1 no longer reads. "
            'Load it with the XGBoost that saved it, and save it again as JSON: save_model("model.json").'
        )
    if found is None:
        raise JobRefused(
            "this is not a model saved by XGBoost (JSON, UBJ), LightGBM (text) or CatBoost (cbm, JSON). A pickle, "
            "joblib or skops file needs `format: sklearn` and a Python file `format: python`, since they run code."
        )
    if spec.format not in (None, found):
        raise JobRefused(f"model.format is {spec.format}, but this file was saved by {found}.")
    return found


def _tidied(content: bytes, kind: str) -> bytes:
    """As it was before an editor or Git touched it. LightGBM's table of sizes would not survive that."""
    content = content.removeprefix(b"\xef\xbb\xbf").lstrip()
    return re.sub(rb"\ntree_sizes=.*", b"", content.replace(b"\r\n", b"\n")) if kind == "lightgbm" else content


def _checked(model: Model) -> Model:
    if len(model.features) > MAX_FEATURES or len(model.features) * len(model.outputs) > MAX_VALUES:
        raise JobRefused(
            f"the model has {len(model.features):,} features and {len(model.outputs):,} outputs. The limits are "
            f"{MAX_FEATURES:,} features, and {MAX_VALUES:,} features times outputs."
        )
    for key in ("categories", "gaps"):
        if unknown := set(getattr(model.spec, key)) - set(model.features):
            raise JobRefused(f"model.{key} names {listed(sorted(unknown))}, which the model does not take.")
    _check_output(model)
    model.read()
    return model


def _check_output(model: Model) -> None:
    output = model.spec.output
    if output == "probability" and not model.has_probability:
        raise JobRefused("model.output is probability, but this model gives none. Use output: raw or response.")
    if output == "log_odds" and not model.has_probability:
        raise JobRefused("model.output is log_odds, but this model gives no probability. Use output: raw or response.")
    if output == "response" and not model.has_response:
        raise JobRefused("model.output is response, but this model predicts only labels. Use output: raw.")
    model.check_outputs()
    model.scale.check_offset()
