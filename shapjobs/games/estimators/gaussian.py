"""Fits a multivariate normal of the features or, as a copula, of their normal scores.

Both are from Aas, Jullum and Løland, Explaining Individual Predictions When Features Are Dependent (2021).
"""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.games.fits import Arrays, Fits
from shapjobs.games.rng import normal
from shapjobs.models.encoding.rows import Problems, Rows, note_problem

RIDGE = 1e-9  # lets a column be constant, or a copy of another


class Normal(NamedTuple):
    mean: np.ndarray
    spread: np.ndarray  # standard deviations
    correlation: np.ndarray
    root: np.ndarray  # its Cholesky factor
    ranked: np.ndarray  # (features, rows): the copula's sorted columns; no rows without a copula
    scores: np.ndarray  # normal scores, indexed by the count of smaller values plus the count of values no larger


class Gaussian:
    def __init__(self, background: np.ndarray, features: Sequence[str], copula: bool, fits: Fits) -> None:
        from scipy.special import ndtri

        self._features = features
        size = len(background) if copula else 0
        ranked = np.ascontiguousarray(np.sort(background[:size].T.astype(np.float64), axis=1))
        scores = ndtri(np.arange(1, 2 * size + 2) / (2 * size + 2))
        moments = fits.once("gaussian", lambda: _moments(background, ranked, scores))
        self._normal = Normal._make((*moments, ranked, scores))

    def means(self) -> "Gaussian":
        """Return the same fit without its noise, so that it completes a row with the conditional means."""
        quiet = copy.copy(self)
        quiet._normal = self._normal._replace(root=np.zeros_like(self._normal.root))
        return quiet

    def screen(self, rows: Rows, problems: Problems) -> None:
        for name, column in zip(self._features, rows.values.T, strict=True):
            note_problem(
                problems,
                ~np.isfinite(column),
                name,
                f"{name!r} is missing or infinite, which needs the estimator forest",
            )

    def complete(self, values: np.ndarray, known: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return _complete(self._normal, values, known, keys)


def _moments(background: np.ndarray, ranked: np.ndarray, scores: np.ndarray) -> Arrays:
    """Return the mean, spread, correlation and its Cholesky factor, of the normal scores if there is a copula."""
    columns = background.T.astype(np.float64)
    if ranked.size:
        pairs = zip(ranked, columns, strict=True)
        columns = np.array([scores[ordered.searchsorted(x) + ordered.searchsorted(x, "right")] for ordered, x in pairs])
    mean = columns.mean(axis=1)
    spread = np.where(np.ptp(columns, axis=1) > 0, columns.std(axis=1, ddof=1), 0)
    standard = (columns - mean[:, None]) / np.where(spread > 0, spread, np.inf)[:, None]
    correlation = standard @ standard.T / (len(background) - 1)
    np.fill_diagonal(correlation, 1 + RIDGE)
    return mean, spread, correlation, np.linalg.cholesky(correlation)


@kernel
def _complete(fit: Normal, values: np.ndarray, known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Draw each row's unknown cells, by conditioning an unconditional draw on one known cell after another.

    The steps form a stack. A row with the same key as the previous row keeps those on which the two agree.
    """
    count = values.shape[1]
    out = values.copy()
    noise = np.empty(count)
    draws, factors = np.empty((count + 1, count)), np.empty((count, count))  # by depth in the stack
    stack = np.empty(count, np.int64)  # the feature that each step conditions on
    is_on_stack = np.zeros(count, np.bool_)
    depth = 0
    for i in range(len(values)):
        kept = 0
        if i == 0 or keys[i] != keys[i - 1]:
            _free_draw(fit.root, keys[i], noise, draws[0])
        else:
            while kept < depth and known[i, stack[kept]] and values[i, stack[kept]] == values[i - 1, stack[kept]]:
                kept += 1
        for step in range(kept, depth):
            is_on_stack[stack[step]] = False
        depth = kept
        for j in range(count - 1, -1, -1):
            if known[i, j] and not is_on_stack[j]:
                _condition(fit.correlation, j, _standardised(fit, j, values[i, j]), depth, draws, factors)
                stack[depth] = j
                is_on_stack[j] = True
                depth = depth + 1
        for j in range(count):
            if not known[i, j]:
                out[i, j] = _restored(fit, j, draws[depth, j])
    return out


@inner
def _free_draw(root: np.ndarray, key: np.uint64, noise: np.ndarray, draw: np.ndarray) -> None:
    for j in range(len(noise)):
        noise[j] = normal(key, j)
        draw[j] = 0
        for k in range(j + 1):
            draw[j] += root[j, k] * noise[k]


@inner
def _condition(
    correlation: np.ndarray, j: int, value: float, depth: int, draws: np.ndarray, factors: np.ndarray
) -> None:
    """Condition the draw at `depth` on feature j having this value, by one step of a Cholesky factorisation.

    It writes the new draw to `draws[depth + 1]`, and the new column of the factorisation to `factors[depth]`.
    """
    factor = factors[depth]
    for k in range(len(factor)):
        factor[k] = correlation[j, k]
    for step in range(depth):
        weight = factors[step, j]
        for k in range(len(factor)):
            factor[k] -= weight * factors[step, k]
    scale = 1 / math.sqrt(max(factor[j], RIDGE))
    shift = (value - draws[depth, j]) * scale
    for k in range(len(factor)):
        factor[k] *= scale
        draws[depth + 1, k] = draws[depth, k] + shift * factor[k]


@inner
def _standardised(fit: Normal, j: int, value: float) -> float:
    if fit.ranked.shape[1]:
        value = fit.scores[np.searchsorted(fit.ranked[j], value) + np.searchsorted(fit.ranked[j], value, "right")]
    if fit.spread[j] == 0:
        return 0.0
    return value if fit.ranked.shape[1] else (value - fit.mean[j]) / fit.spread[j]


@inner
def _restored(fit: Normal, j: int, score: float) -> float:
    """Undo `_standardised`: turn a normal score into a value of feature j."""
    size = fit.ranked.shape[1]
    if size == 0:
        return fit.mean[j] + fit.spread[j] * score
    return fit.ranked[j, min(int(size * 0.5 * math.erfc(-score / math.sqrt(2))), size - 1)]
