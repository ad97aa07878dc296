"""Detects signs that a number meant `missing` in training. XGBoost's file does not say, so the job has to."""

from collections.abc import Callable, Sequence

import numpy as np

from shapjobs.common.sentinels import sentinel_in
from shapjobs.models.files import UnknownSentinel
from shapjobs.models.structure.forest import Forest

EXPECTED_ROWS = 10  # if a sample should have this many missing values, having none is no accident


def ask_about_missing(
    values: np.ndarray, names: Sequence[str | None], forest: Forest | None, margins: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Refuse the job if the rows or the trees suggest that a sentinel, such as -999, meant `missing`.

    `values` holds typical rows, as (rows, features). `names` has None for a categorical feature, which is skipped.
    """
    for feature, name in enumerate(names):
        if name and (sentinel := sentinel_in(values[:, feature])) is not None:
            with_sentinel = values[values[:, feature] == sentinel]
            if not np.array_equal(
                margins(with_sentinel), margins(np.where(with_sentinel == sentinel, np.nan, with_sentinel))
            ):
                raise _refusal(f"{name!r} often holds {sentinel:.0f}")
    for feature in [*_trained_with_missing(forest), *_split_on_missing(forest, values)] if forest else ():
        if names[feature] and not np.isnan(values[:, feature]).any():
            raise _refusal(
                f"{names[feature]!r} seems to have had missing values in training, but has none in the fill's rows"
            )


def _trained_with_missing(forest: Forest) -> list[int]:
    """Return the features whose splits have learnt where missing values go.

    Without missing values, all splits send them the same way. Which way that is depends on the tree method.
    """
    splits = (forest.column >= 0) & (forest.category < 0)
    column, goes_left = forest.column[splits], forest.missing_left[splits]
    both_ways = np.intersect1d(column[goes_left], column[~goes_left])
    others = goes_left[~np.isin(column, both_ways)]
    usually_left = 2 * others.sum() > len(others)
    return np.union1d(both_ways, column[goes_left != usually_left] if len(others) else both_ways).tolist()


def _split_on_missing(forest: Forest, values: np.ndarray) -> list[int]:
    """Return the features with a split that sends missing values right, and all other values left.

    XGBoost puts such a threshold at twice the greatest value, so it is far above these rows and all other thresholds.
    A split counts if its share of training rows, applied to `values`, comes to EXPECTED_ROWS or more.
    """
    nodes = np.flatnonzero((forest.column >= 0) & (forest.category < 0))
    column, threshold = forest.column[nodes], forest.threshold[nodes]
    highest = np.full(values.shape[1], -np.inf)
    np.maximum.at(highest, column, threshold)
    is_lower = threshold < highest[column]
    greatest = np.fmax.reduce(values, initial=-np.inf).astype(float)
    np.maximum.at(greatest, column[is_lower], threshold[is_lower])
    far_above = nodes[(greatest[column] > 0) & (threshold >= 2 * greatest[column]) & ~forest.missing_left[nodes]]
    were_many = _share_of_rows(forest, forest.end[far_above + 1]) * len(values) >= EXPECTED_ROWS
    return np.unique(forest.column[far_above[were_many]]).tolist()


def _share_of_rows(forest: Forest, nodes: np.ndarray) -> np.ndarray:
    """Return the share of the training rows that reached each node.

    This uses no Numba, because it also runs on a night when nothing is due.
    """
    shares = np.ones(len(nodes))
    while (climbing := nodes >= 0).any():
        shares[climbing] *= forest.share[nodes[climbing]]
        nodes = np.where(climbing, forest.parent[nodes], -1)
    return shares


def _refusal(evidence: str) -> UnknownSentinel:
    refusal = UnknownSentinel(
        f"{evidence}, and XGBoost does not save which number meant 'missing'. Set model.missing to the `missing` that "
        "the model was trained with, such as -999, or 0 for a sparse matrix. If it had none, write model.missing: nan."
    )
    refusal.evidence = evidence
    return refusal
