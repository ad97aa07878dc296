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
MATCHING_LEVELS = 50


class Estimator(Protocol):
    """Describes a joint distribution of the features, fitted to the background."""

    def screen(self, rows: Rows, problems: Problems) -> None: ...

    def complete(self, values: np.ndarray, known: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Draw the rows' unknown cells. Rows with one key share their noise, which keeps differences small."""


def fit_estimator(model: Model, fill: Fill, fits: Fits) -> Estimator:
    assert fill.rows is not None
    name = str(fill.spec.estimator)
    values = np.ascontiguousarray(fill.rows.values)
    coded = model.encoder.is_categorical(fill.rows)
    if fault := estimator_fault(name, model, fill):
        able = [other for other in MAX_ROWS if not estimator_fault(other, model, fill)]
        remedy = f"Use estimator: {able[-1]}." if able else "Sample it with fill.background.rows, or use another fill."
        raise JobRefused(f"the estimator {name} cannot serve this background: {fault}. {remedy}")
    if name == "matching":
        return Matching(values)
    if name == "forest":
        return DensityForest(values, coded, fits)
    return Gaussian(values, model.features, name == "copula", fits)


def estimator_fault(name: str, model: Model, fill: Fill) -> str | None:
    """Say why an estimator cannot serve this background, or return None if it can."""
    assert fill.rows is not None
    values = fill.rows.values
    features = np.array(model.features)
    coded = model.encoder.is_categorical(fill.rows)
    most = MAX_FEATURES if name == "matching" else MAX_FITTED_FEATURES
    if len(values) > MAX_ROWS[name] or len(features) > most:
        return f"it takes at most {MAX_ROWS[name]:,} rows and {most} features"
    if name == "matching":
        distinct = np.array([len(np.unique(column)) for column in values.T])
        endless = distinct > max(MATCHING_LEVELS, len(values) / 2)
        if endless.any():
            return f"hardly two rows agree on {listed(features[endless].tolist())}"
    elif name != "forest":
        if coded.any():
            return f"it takes only numbers, and there are categories in {listed(features[coded].tolist())}"
        gappy = ~np.isfinite(values).all(axis=0)
        if gappy.any():
            return f"there are missing or infinite values in {listed(features[gappy].tolist())}"
        if len(values) <= len(features):
            return "it needs more rows than features"
    return None
