"""Describes the table that leaves a pipeline's transformers, as a polynomial too if they are linear or quadratic."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils import _safe_indexing

from shapjobs.errors import gist
from shapjobs.models.formats.sklearn.steps.reads import Columns, after, branches, columns_after, is_linear, with_counts
from shapjobs.models.formats.sklearn.wrappers import PIPELINES, UNEXPECTED, class_name, transformed
from shapjobs.models.structure.inputs import Expansion, Inputs, Unsupported, dense
from shapjobs.models.structure.polynomial import Polynomial

_PROJECTIONS = {
    *("PCA", "IncrementalPCA", "SparsePCA", "MiniBatchSparsePCA", "TruncatedSVD", "FactorAnalysis", "FastICA"),
    *("GaussianRandomProjection", "SparseRandomProjection", "LinearDiscriminantAnalysis"),
    *("NeighborhoodComponentsAnalysis", "PLSRegression", "PLSCanonical", "PLSSVD", "CCA"),
}
MOST_COLUMNS = 20_000  # the widest input of a linear step whose matrix is recovered
PROBED_COLUMNS = 256  # the columns that one call of such a step probes
PROBE = 2.0**30  # the probe's length, large so that the rounding of a step's own offsets is negligible


def through(steps: Sequence[Any], inputs: Inputs, count: int | None) -> Inputs:
    """Return the inputs that come out of some steps. `count` is how many columns they have, if that is known."""
    if inputs.unsupported:
        return inputs
    try:
        columns = columns_after(steps, Columns.of(inputs), count)
        result = after(inputs, partial(transformed, steps), columns, all(map(is_linear, steps)))
        if not result.joint.any():
            return result
        return replace(
            result, polynomial=polynomial_after(steps, inputs, count), make_joint=_only_joint(steps, result.joint)
        )
    except Unsupported as unsupported:
        return inputs.untraced(str(unsupported))
    except UNEXPECTED as error:
        return inputs.untraced(f"its pipeline's columns cannot be traced to their sources ({gist(error)})")


def _only_joint(steps: Sequence[Any], joint: np.ndarray) -> Callable[[Any], np.ndarray] | None:
    """Return a function that computes only the joint columns, which read several features, or None if it cannot.

    The other columns may be left at 0. That skips the encoding of text, which takes most of a pipeline's time.
    """
    *earlier, last = steps
    if type(last) is not ColumnTransformer or last.transformer_weights:
        return None
    spans = last.output_indices_
    needed = [(inner, columns, spans[name]) for name, inner, columns in last.transformers_ if joint[spans[name]].any()]

    def make(table: Any) -> np.ndarray:
        table = transformed(earlier, table)
        made = np.zeros((len(joint), table.shape[0])).T
        for inner, columns, span in needed:
            made[:, span] = dense(transformed([inner], _safe_indexing(table, columns, axis=1)), np.float64)
        return made

    return make


def polynomial_after(steps: Sequence[Any], inputs: Inputs, count: int | None) -> Expansion | None:
    """Return the polynomial that the last steps make, or None unless they are linear or quadratic and mix."""
    return _through_all(steps, inputs, count).polynomial


def _through_all(steps: Sequence[Any], inputs: Inputs, count: int | None) -> Inputs:
    """Follow the steps one at a time, and keep the polynomial of each intermediate table."""
    for step, wanted in with_counts(steps, count):
        columns = columns_after([step], Columns.of(inputs), wanted)
        made = after(inputs, partial(transformed, [step]), columns, is_linear(step))
        inputs = replace(made, polynomial=_polynomial(step, inputs, wanted))
    return inputs


def _polynomial(step: Any, inputs: Inputs, count: int | None) -> Expansion | None:
    """Return one step's output as a polynomial of earlier tables, or None if it is not one or need not be."""
    if class_name(step) in PIPELINES:
        return polynomial_after([inner for _, inner in step.steps], inputs, count)
    if type(step) in (ColumnTransformer, FeatureUnion):
        parts = _branches(step, inputs)
        if step.transformer_weights or not any(part.polynomial for part in parts):
            return None
        return Polynomial.beside(list(map(Polynomial.of, parts)))
    earlier = Polynomial.of(inputs)
    if type(step) is PolynomialFeatures:
        return _products(step.powers_, earlier) if earlier.is_linear and step.powers_.sum(axis=1).max() <= 2 else None
    projects = class_name(step).startswith("sklearn.") and type(step).__name__ in _PROJECTIONS
    if (projects or (inputs.polynomial and is_linear(step, missing=True))) and len(inputs.reads) <= MOST_COLUMNS:
        return earlier.then(*_matrix_and_bias(step, len(inputs.reads)))
    return None


def _branches(step: Any, inputs: Inputs) -> list[Inputs]:
    if type(step) is FeatureUnion:
        return [_through_all([inner], inputs, None) for _, inner in step.transformer_list if inner != "drop"]
    parts = []
    for inner, selector, indices, width in branches(step):
        branch = after(
            inputs, partial(_safe_indexing, indices=selector, axis=1), Columns.of(inputs).pick(indices), linear=True
        )
        branch = replace(branch, polynomial=inputs.polynomial and inputs.polynomial.pick(np.array(indices)))
        parts.append(_through_all([inner], branch, width))
    return parts


def _products(powers: np.ndarray, factors: Polynomial) -> Polynomial:
    """Return the output of PolynomialFeatures of degree 2 at most. `powers` is (outputs, inputs) of exponents.

    Each output is the product of the columns `first` and `second`, where -1 stands for the constant 1.
    """
    degree = powers.sum(axis=1)
    first = np.where(degree > 0, (powers > 0).argmax(axis=1), -1)
    second = np.where(degree > 1, powers.shape[1] - 1 - (powers > 0)[:, ::-1].argmax(axis=1), -1)
    return factors.products(first, second)


def _matrix_and_bias(step: Any, width: int) -> tuple[Any, np.ndarray]:
    """Recover the matrix and the bias of a linear step, by transforming the origin and a point on each axis."""

    def transform(points: np.ndarray) -> np.ndarray:
        names = getattr(step, "feature_names_in_", None)
        return dense(step.transform(points if names is None else pd.DataFrame(points, columns=names)), np.float64)

    bias = transform(np.zeros((1, width)))[0]
    starts = range(0, width, PROBED_COLUMNS)
    axes = (PROBE * np.eye(min(PROBED_COLUMNS, width - start), width, start) for start in starts)
    return sparse.vstack([sparse.csr_matrix((transform(points) - bias) / PROBE) for points in axes], format="csr"), bias
