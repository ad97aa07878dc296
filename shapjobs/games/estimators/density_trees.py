"""Grows trees whose splits remove the dependence between columns, so that in a leaf they are nearly independent."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.games.fits import Arrays

TREES = 16
CANDIDATES = 12  # random splits tried at a node
NUMBER_BINS = 32
CATEGORY_BINS = 254
LOG_UNIT = 1024  # Log-likelihoods are stored as integers, in units of 1 / LOG_UNIT.
SURPRISE = 1e-4  # added to each likelihood ratio, so that a value which a leaf has not seen does not rule it out


class Bins(NamedTuple):
    """Holds the bins of all columns, numbered in one sequence.

    A column has a bin up to each edge or for each common category, then one for the rest, and one for missing values.
    """

    start: np.ndarray  # (features + 1,): column j has the bins from start[j] up to start[j + 1]
    edges: np.ndarray  # (bins,): each bin's upper edge, or its category
    coded: np.ndarray  # (features,): whether each column is categorical


def cut_bins(background: np.ndarray, coded: np.ndarray) -> Arrays:
    """Return the fields of `Bins` for a background. `coded` marks its categorical columns."""
    edges = []
    for column, is_categorical in zip(background.T.astype(np.float64), coded, strict=True):
        present = column[~np.isnan(column)]
        levels, counts = np.unique(present, return_counts=True)
        if is_categorical:
            levels = np.sort(levels[np.argsort(-counts, kind="stable")[:CATEGORY_BINS]])
        else:
            if len(levels) > NUMBER_BINS:
                levels = np.unique(np.quantile(present, np.linspace(0, 1, NUMBER_BINS + 1)[1:], method="lower"))
            levels = levels[:-1]  # values beyond the background's range belong with its largest
        edges.append(np.r_[levels, np.inf, np.inf])
    return np.cumsum([0, *map(len, edges)]), np.concatenate(edges), coded


@inner
def bin_of(bins: Bins, column: int, value: float) -> int:
    start = bins.start[column]
    rest = bins.start[column + 1] - 2
    if value != value:
        return rest + 1
    index = start + np.searchsorted(bins.edges[start:rest], value)
    return rest if bins.coded[column] and bins.edges[index] != value else index


@kernel
def _binned(bins: Bins, values: np.ndarray) -> np.ndarray:
    binned = np.empty(values.shape, np.int64)
    for i in range(len(values)):
        for j in range(values.shape[1]):
            binned[i, j] = bin_of(bins, j, values[i, j])
    return binned


def grow_forest(bins: Bins, background: np.ndarray) -> Arrays:
    """Grow the trees, and return the fields of `forest.DensityLeaves`.

    The seed is fixed: the trees define the game, which the method's seed must not change.
    """
    grower = _Grower(bins, _binned(bins, background), np.random.default_rng(0))
    trees = [list(grower.leaves()) for _ in range(TREES)]
    members, log_ratios = zip(*(leaf for tree in trees for leaf in tree), strict=True)
    likelihood = np.ascontiguousarray(np.array(log_ratios).T)
    return np.cumsum([0, *map(len, trees)]), likelihood, np.cumsum([0, *map(len, members)]), np.concatenate(members)


class _Grower:
    """Grows one tree after another on a binned background."""

    def __init__(self, bins: Bins, binned: np.ndarray, random: np.random.Generator) -> None:
        self._bins = bins
        self._binned = binned
        self._random = random
        self._column = np.repeat(np.arange(binned.shape[1]), np.diff(bins.start))  # the column of each bin
        self._smallest = max(round(np.sqrt(len(binned)) / 3), 1)  # the fewest rows that a leaf may have

    def leaves(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Grow a tree, and yield each leaf's rows and, for each bin, log(leaf's share / background's share)."""
        overall = self._counts(self._binned) / len(self._binned)
        pending = [(np.arange(len(self._binned)), overall)]
        while pending:
            members, shares = pending.pop()
            if sides := self._split(members, shares):
                pending += sides
            else:
                ratio = np.divide(shares, overall, out=np.ones(len(shares)), where=overall > 0)
                yield members, np.round(LOG_UNIT * np.log(ratio + SURPRISE)).astype(np.int16)

    def _counts(self, binned: np.ndarray) -> np.ndarray:
        return np.bincount(binned.ravel(), minlength=len(self._column))

    def _by_column(self, amounts: np.ndarray) -> np.ndarray:
        return np.add.reduceat(amounts, self._bins.start[:-1])

    def _split(self, members: np.ndarray, shares: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the rows and bin shares of both sides of the best of some random splits, or [] for a leaf."""
        binned = self._binned[members]
        counts = self._counts(binned)
        degrees = self._by_column((counts > 0).astype(int)) - 1
        if len(members) < 2 * self._smallest or not degrees.any():
            return []
        best = None
        for column in self._random.choice(np.flatnonzero(degrees), CANDIDATES):
            left = self._propose(binned, column)
            size = np.count_nonzero(left)
            if self._smallest <= size <= len(members) - self._smallest:
                chi_squared = self._chi_squared(self._counts(binned[left]), counts, size / len(members))
                gain = np.delete(chi_squared - degrees, column).sum()
                best = (gain, column, left, chi_squared) if best is None or gain > best[0] else best
        if best is None:
            return []
        # A side keeps its parent's shares in a column unless the split clearly bears on it. Otherwise the
        # noise of small histograms in many unrelated columns would drown the related ones.
        _, column, left, chi_squared = best
        by_chance = degrees + 2 * np.sqrt(2 * degrees)  # chi-squared's mean plus two standard deviations
        trust = np.clip(1 - by_chance / np.maximum(chi_squared, 1e-9), 0, 1)
        trust[column] = 1
        weight = trust[self._column]
        sides = ((members[side], self._counts(binned[side]) / side.sum()) for side in (left, ~left))
        return [(rows, weight * side_shares + (1 - weight) * shares) for rows, side_shares in sides]

    def _propose(self, binned: np.ndarray, column: int) -> np.ndarray:
        """Mark the rows that a random split sends left. Categories go in the order of their mean in another column."""
        sort_key = binned[:, column].astype(np.float64)
        if self._bins.coded[column]:
            level = binned[:, column] - self._bins.start[column]
            guide = binned[:, self._random.integers(binned.shape[1])] + self._random.random(len(level)) * 1e-3
            sort_key = np.bincount(level, guide)[level] / np.bincount(level)[level]
        pivot = sort_key[self._random.integers(len(sort_key))]
        return sort_key < pivot if pivot == sort_key.max() else sort_key <= pivot

    def _chi_squared(self, left: np.ndarray, both: np.ndarray, share: float) -> np.ndarray:
        """Return for each column Pearson's chi-squared between its bins and the side of a split.

        `left` and `both` count the rows in each bin, and `share` is the fraction of the rows that go left.
        """
        return self._by_column((left - share * both) ** 2 / (np.maximum(both, 1) * share * (1 - share)))
