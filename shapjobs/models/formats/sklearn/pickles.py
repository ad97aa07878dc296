"""Load a joblib, pickle or skops file, and refuse one that another version of its libraries would misread."""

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
    """Load an estimator. A frozen one's versions were judged when it was frozen, so only its answers are checked."""
    imports, content = Imports.of(file, spec)
    with imports, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            estimator = _loaded(content)
        except Exception as error:
            _blame_version(content, error)
            raise
    if not file.frozen:
        if not booster_library(estimator):  # all that a booster holds of scikit-learn is a list of its classes
            refuse_other_versions([warning.message for warning in caught], spec)
        _check_xgboost(estimator, content, spec)
    return estimator, imports


def _loaded(content: bytes) -> Any:
    if not content.startswith(b"PK"):
        return joblib.load(io.BytesIO(content))
    import skops.io

    return skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))


def _plain(content: bytes) -> bytes:
    """Undo joblib's usual compression."""
    with suppress(zlib.error):
        return zlib.decompress(content, zlib.MAX_WBITS | 32)
    return content


def _blame_version(content: bytes, error: Exception) -> None:
    """Refuse a pickle of another version, whose moved classes stop the load before scikit-learn can say so."""
    noted = re.search(rb"_sklearn_version.{1,12}?(\d\.\d+\.\d+)", _plain(content), re.DOTALL)
    package = str(getattr(error, "name", "")).partition(".")[0]
    if isinstance(error, ModuleNotFoundError) and package not in (*sys.modules, "_loss"):  # that is scikit-learn's
        return
    if noted and minor(noted[1].decode()) != minor(sklearn.__version__):
        raise JobRefused(
            f"it was pickled by scikit-learn {noted[1].decode()}, and this is {sklearn.__version__}, which cannot "
            f"load it: {gist(error)}. {remedy(noted[1].decode())}."
        )
    if isinstance(error, ModuleNotFoundError) and package in sys.modules:
        version = getattr(sys.modules[package], "__version__", "that is installed")
        raise JobRefused(f"it was pickled with another {package} than {version}: {gist(error)}. Install that one.")


def _check_xgboost(estimator: Any, content: bytes, spec: ModelSettings) -> None:
    """Ask for the levels of an XGBoost from before 3.1, whose pickle does not say which its codes stand for."""
    fitted = [part for part in parts_of(estimator) if booster_library(part) == "xgboost" and hasattr(part, "handle")]
    bare = {name for booster in fitted for name in library("xgboost").categories_without_levels(booster)}
    unnamed = sorted(bare - set(spec.categories))
    if unnamed and b"feature_segments" not in _plain(content):
        renamed = len(spec.categories) >= len(bare)  # by a step on the way from the job's columns
        if not renamed:
            raise ask_for_levels(unnamed)
