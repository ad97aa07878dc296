"""Holds the estimators of the conditional and causal fills. Start at `matching`, the plainest."""

from typing import Protocol

import numpy as np

from shapjobs.errors import JobRefused, listed
from shapjobs.games.estimators.forest import DensityForest
from shapjobs.games.estimators.gaussian import Gaussian
from shapjobs.games.estimators.matching import MAX_FEATURES, Matching
from shapjobs.games.fill import Fill
from shapjobs.games.fits import Fits
from shapjobs.models.encoding.rows import Problems, Rows
from shapjobs.models.model import Model

MAX_ROWS = {"matching": 1_000_000, "gaussian": 1_000_000, "copula": 1_000_000, "forest": 100_000}
MAX_FITTED_FEATURES = 500
MATCHING_LEVELS = 50  # Matching refuses a feature whose distinct values outnumber both this and half the rows.


class Estimator(Protocol):
    """Describes a joint distribution of the features, fitted to the background."""

    def screen(self, rows: Rows, problems: Problems) -> None:
        """Note a problem for each row that the estimator cannot condition on."""

    def complete(self, values: np.ndarray, known: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Return `values` with the cells that `known` does not mark drawn given those that it does.

        Both are (rows, features). Rows with the same key share their noise, which keeps their differences small.
        """


def fit_estimator(model: Model, fill: Fill, fits: Fits) -> Estimator:
    assert fill.rows is not None
    name = str(fill.spec.estimator)
    values = np.ascontiguousarray(fill.rows.values)
    is_categorical = model.encoder.is_categorical(fill.rows)
    if fault := estimator_fault(name, model, fill):
        able = [other for other in MAX_ROWS if not estimator_fault(other, model, fill)]
        remedy = f"Use estimator: {able[-1]}." if able else "Sample it with fill.background.rows, or use another fill."
        raise JobRefused(f"the estimator {name} cannot serve this background: {fault}. {remedy}")
    if name == "matching":
        return Matching(values)
    if name == "forest":
        return DensityForest(values, is_categorical, fits)
    return Gaussian(values, model.features, copula=name == "copula", fits=fits)


def estimator_fault(name: str, model: Model, fill: Fill) -> str | None:
    """Say why an estimator cannot serve this background, or return None if it can."""
    assert fill.rows is not None
    values = fill.rows.values
    features = np.array(model.features)
    is_categorical = model.encoder.is_categorical(fill.rows)
    most_features = MAX_FEATURES if name == "matching" else MAX_FITTED_FEATURES
    if len(values) > MAX_ROWS[name] or len(features) > most_features:
        return f"it takes at most {MAX_ROWS[name]:,} rows and {most_features} features"
    if name == "matching":
        distinct = np.array([len(np.unique(column)) for column in values.T])
        is_nearly_unique = distinct > max(MATCHING_LEVELS, len(values) / 2)
        if is_nearly_unique.any():
            return f"hardly two rows agree on {listed(features[is_nearly_unique].tolist())}"
    elif name != "forest":
        if is_categorical.any():
            return f"it takes only numbers, and there are categories in {listed(features[is_categorical].tolist())}"
        has_non_finite = ~np.isfinite(values).all(axis=0)
        if has_non_finite.any():
            return f"there are missing or infinite values in {listed(features[has_non_finite].tolist())}"
        if len(values) <= len(features):
            return "it needs more rows than features"
    return None
