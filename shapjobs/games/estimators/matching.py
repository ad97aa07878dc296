"""Conditions on the known inputs by looking up the background rows that agree on all of them."""

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.games.fill import Fill
from shapjobs.games.game import Game, RowPairs
from shapjobs.games.rng import uniform
from shapjobs.models.encoding.rows import Problems, Rows
from shapjobs.models.model import Model

MAX_FEATURES = 62  # a set of features is one int64
MAX_TABLED = 20  # the most features for which the sums of all subsets may be put in a table


class Matching:
    def __init__(self, background: np.ndarray) -> None:
        self.background = background

    def screen(self, rows: Rows, problems: Problems) -> None:
        """Accept every row."""

    def complete(self, values: np.ndarray, known: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return _complete(self.background, values, known, keys)

    def finds(self, values: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Say for each row whether any background row agrees with it on its known features."""
        ones = np.ones((len(self.background), 1))
        return _sums(self.background, ones, values, np.arange(len(values)), _as_sets(known))[:, 0] > 0


class MatchingGame(Game):
    """Values a coalition at the mean prediction of its matches or, without any, at the row's own prediction."""

    def __init__(self, model: Model, fill: Fill, estimator: Matching) -> None:
        super().__init__(model, fill)
        self._rows = estimator.background
        self._amounts = np.c_[np.ones(fill.size), fill.predictions]  # Their sums are a count and the totals.

    def coalition_values(self, rows: Rows, row_pairs: RowPairs, row_pair: np.ndarray, known: np.ndarray) -> np.ndarray:
        present, row = np.unique(row_pairs.row[row_pair], return_inverse=True)
        present_rows = rows.with_values(np.ascontiguousarray(rows.values[present]))
        sums = _sums(self._rows, self._amounts, present_rows.values, row, _as_sets(known))
        return np.divide(sums[:, 1:], sums[:, :1], out=self.model.predict(present_rows)[row], where=sums[:, :1] > 0)

    def unmatched(self, rows: Rows, known: np.ndarray) -> np.ndarray:
        sets = _as_sets(known)
        first = np.zeros(len(known), np.int64)
        ones = self._amounts[:, :1].copy()
        counts = (_sums(self._rows, ones, row[None], first, sets) for row in np.ascontiguousarray(rows.values))
        return np.array([(count == 0).mean() for count in counts])


def _as_sets(known: np.ndarray) -> np.ndarray:
    """Pack each row of a mask into an int64, with bit j for feature j."""
    return known @ (1 << np.arange(known.shape[1]))


@inner
def _equal(a: float, b: float) -> bool:
    return a == b or (a != a and b != b)


@kernel
def _sums(
    background: np.ndarray, amounts: np.ndarray, values: np.ndarray, row: np.ndarray, sets: np.ndarray
) -> np.ndarray:
    """Sum `amounts`, for each i, over the background rows that equal `values[row[i]]` on the features `sets[i]`.

    `amounts` is (background rows, k), and the result is (sets, k). Equal entries of `row` should be adjacent.
    """
    count = background.shape[1]
    sums = np.zeros((len(row), amounts.shape[1]))
    agreed = np.empty(len(background), np.int64)
    start = 0
    while start < len(row):
        stop = start
        while stop < len(row) and row[stop] == row[start]:
            stop += 1
        for other in range(len(background)):
            agreed[other] = 0
            for j in range(count):
                agreed[other] |= _equal(background[other, j], values[row[start], j]) << j
        if count <= MAX_TABLED and count << count < (stop - start) * len(background):
            sums[start:stop] = _superset_sums(agreed, amounts, count)[sets[start:stop]]
        else:
            for i in range(start, stop):
                for other in range(len(background)):
                    if agreed[other] & sets[i] == sets[i]:
                        for k in range(amounts.shape[1]):
                            sums[i, k] += amounts[other, k]
        start = stop
    return sums


@kernel
def _superset_sums(agreed: np.ndarray, amounts: np.ndarray, count: int) -> np.ndarray:
    """Return for every set of features the sum of `amounts` over the rows whose `agreed` set contains it."""
    table = np.zeros((1 << count, amounts.shape[1]))
    for other in range(len(agreed)):
        for k in range(amounts.shape[1]):
            table[agreed[other], k] += amounts[other, k]
    for j in range(count):
        for subset in range(1 << count):
            if not subset >> j & 1:
                for k in range(amounts.shape[1]):
                    table[subset, k] += table[subset | 1 << j, k]
    return table


@kernel
def _complete(background: np.ndarray, values: np.ndarray, known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Complete each row from one of its matches, chosen at random. A row without any keeps its own values."""
    out = values.copy()
    for i in range(len(values)):
        lowest = 1.0
        for other in range(len(background)):
            if _agree(background[other], values[i], known[i]) and uniform(keys[i], other) < lowest:
                lowest = uniform(keys[i], other)
                out[i] = background[other]
    return out


@inner
def _agree(first: np.ndarray, second: np.ndarray, known: np.ndarray) -> bool:
    j = 0
    while j < len(known) and (not known[j] or _equal(first[j], second[j])):
        j += 1
    return j == len(known)
