"""Draws missing inputs from a forest of density trees, which suits mixed columns with missing values.

A draw picks a tree, then a leaf in proportion to its rows and to how likely it makes the known values,
then one of that leaf's background rows, which gives all the unknown values. So they have occurred together.
This follows adversarial random forests (Watson, Blesch, Kapar and Wright, 2023).
"""

import math
from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.games.estimators.density_trees import LOG_UNIT, Bins, bin_of, cut_bins, grow_forest
from shapjobs.games.fits import Fits
from shapjobs.games.rng import uniform
from shapjobs.models.encoding.rows import Problems, Rows


class DensityLeaves(NamedTuple):
    first: np.ndarray  # (trees + 1,): the index of each tree's first leaf
    likelihood: np.ndarray  # (bins, leaves): logarithms in whole units, so that sums do not depend on their order
    start: np.ndarray  # (leaves + 1,): where each leaf's rows start in `members`
    members: np.ndarray  # the indices of the background rows, leaf by leaf


class DensityForest:
    def __init__(self, background: np.ndarray, coded: np.ndarray, fits: Fits) -> None:
        self._background = background
        self._bins = Bins._make(fits.once("bins", lambda: cut_bins(background, coded)))
        self._leaves = DensityLeaves._make(fits.once("leaves", lambda: grow_forest(self._bins, background)))

    def screen(self, rows: Rows, problems: Problems) -> None:
        """Accept every row."""

    def complete(self, values: np.ndarray, known: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return _complete(self._bins, self._leaves, self._background, values, known, keys)


@kernel
def _complete(
    bins: Bins, leaves: DensityLeaves, background: np.ndarray, values: np.ndarray, known: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """Draw each row's unknown cells from a leaf.

    The leaf is drawn by the Gumbel-max trick: it has the highest log-likelihood plus noise. Consecutive rows with the
    same key share the noise, so only the columns in which they differ are scored again.
    """
    out = values.copy()
    scores = np.empty(np.diff(leaves.first).max(), np.int64)
    scored_bin = np.empty(values.shape[1], np.int64)  # each column's bin that `scores` includes, or -1
    first = 0
    count = 0
    for i in range(len(values)):
        if i == 0 or keys[i] != keys[i - 1]:
            tree = int(uniform(keys[i], 0) * (len(leaves.first) - 1))
            first = int(leaves.first[tree])
            count = int(leaves.first[tree + 1] - leaves.first[tree])
            scored_bin[:] = -1
            for leaf in range(count):
                size = leaves.start[first + leaf + 1] - leaves.start[first + leaf]
                scores[leaf] = round(LOG_UNIT * math.log(size / -math.log(uniform(keys[i], 2 + leaf))))
        for j in range(values.shape[1]):
            if scored_bin[j] >= 0 and not (known[i, j] and values[i, j] == values[i - 1, j]):
                _add_likelihood(scores, leaves.likelihood[scored_bin[j], first : first + count], -1)
                scored_bin[j] = -1
            if known[i, j] and scored_bin[j] < 0:
                scored_bin[j] = bin_of(bins, j, values[i, j])
                _add_likelihood(scores, leaves.likelihood[scored_bin[j], first : first + count], 1)
        leaf = first + int(np.argmax(scores[:count]))
        size = leaves.start[leaf + 1] - leaves.start[leaf]
        donor = leaves.members[leaves.start[leaf] + int(uniform(keys[i], 1) * size)]
        for j in range(values.shape[1]):
            if not known[i, j]:
                out[i, j] = background[donor, j]
    return out


@inner
def _add_likelihood(scores: np.ndarray, likelihood: np.ndarray, sign: int) -> None:
    for leaf in range(len(likelihood)):
        scores[leaf] += sign * likelihood[leaf]
