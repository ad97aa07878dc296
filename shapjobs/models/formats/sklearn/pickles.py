"""Loads a joblib, pickle or skops file, and refuses one that the installed versions of its libraries would misread."""

import io
import re
import sys
import warnings
import zlib
from contextlib import suppress
from typing import Any

import joblib
import sklearn

from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused, gist
from shapjobs.models.files import ModelFile
from shapjobs.models.formats import booster_library, library
from shapjobs.models.formats.sklearn.wrappers import parts_of
from shapjobs.models.formats.xgboost.saved import ask_for_levels
from shapjobs.models.isolation.imports import Imports
from shapjobs.models.isolation.pickled_versions import minor, refuse_other_versions, remedy


def unpickle(file: ModelFile, spec: ModelSettings) -> tuple[Any, Imports]:
    """Load an estimator, and return it with the user's modules that it needs.

    Library versions are not checked for a frozen file, since they were checked when it was frozen.
    """
    imports, content = Imports.of(file, spec)
    with imports, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            estimator = _deserialise(content)
        except Exception as error:
            _blame_version(content, error)
            raise
    if not file.frozen:
        if not booster_library(estimator):  # all that a booster holds of scikit-learn is a list of its classes
            refuse_other_versions([warning.message for warning in caught], spec)
        _check_xgboost(estimator, content, spec)
    return estimator, imports


def _deserialise(content: bytes) -> Any:
    if not content.startswith(b"PK"):
        return joblib.load(io.BytesIO(content))
    import skops.io

    return skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))


def _decompress(content: bytes) -> bytes:
    """Undo joblib's zlib or gzip compression. Any other content is returned unchanged."""
    with suppress(zlib.error):
        return zlib.decompress(content, zlib.MAX_WBITS | 32)
    return content


def _blame_version(content: bytes, error: Exception) -> None:
    """Refuse the job with a clear message if a version mismatch explains why unpickling raised `error`.

    Classes that have moved stop the load before scikit-learn can give its own warning.
    """
    stamp = re.search(rb"_sklearn_version.{1,12}?(\d\.\d+\.\d+)", _decompress(content), re.DOTALL)
    package = str(getattr(error, "name", "")).partition(".")[0]
    if isinstance(error, ModuleNotFoundError) and package not in (*sys.modules, "_loss"):  # _loss is sklearn's
        return
    if stamp and minor(stamp[1].decode()) != minor(sklearn.__version__):
        raise JobRefused(
            f"it was pickled by scikit-learn {stamp[1].decode()}, and this is {sklearn.__version__}, which cannot "
            f"load it: {gist(error)}. {remedy(stamp[1].decode())}."
        )
    if isinstance(error, ModuleNotFoundError) and package in sys.modules:
        version = getattr(sys.modules[package], "__version__", "that is installed")
        raise JobRefused(f"it was pickled with another {package} than {version}: {gist(error)}. Install that one.")


def _check_xgboost(estimator: Any, content: bytes, spec: ModelSettings) -> None:
    """Refuse a pickle from before XGBoost 3.1, which stores no category names, unless the job lists them."""
    boosters = [part for part in parts_of(estimator) if booster_library(part) == "xgboost" and hasattr(part, "handle")]
    without_levels = {name for booster in boosters for name in library("xgboost").categories_without_levels(booster)}
    unnamed = sorted(without_levels - set(spec.categories))
    if unnamed and b"feature_segments" not in _decompress(content):
        renamed = len(spec.categories) >= len(without_levels)  # a step may have renamed the job's columns
        if not renamed:
            raise ask_for_levels(unnamed)
