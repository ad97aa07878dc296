"""Which rows would show that a model's answer for one row depends on the others, and beside which rows to ask."""

import numpy as np

from shapjobs.models.encoding.rows import Rows

FIRST_ROWS, MOST_ROWS, MADE_UP_ROWS = 16, 64, 512


def with_nulls(rows: Rows, features: np.ndarray) -> np.ndarray:
    """Return the values of the first row in which each of these features is missing."""
    return rows.values[np.unique(np.isnan(rows.values[:, features]).argmax(axis=0))]


def with_made_up_nulls(values: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return some of these rows for each feature, with that one missing. In any one row, a feature may not count."""
    count = min(len(values), max(MADE_UP_ROWS // len(features), 4), MOST_ROWS)
    made_up = np.tile(values[np.linspace(0, len(values) - 1, count).astype(np.int64)], (len(features), 1))
    made_up[np.arange(len(made_up)), np.repeat(features, count)] = np.nan
    return made_up


def with_rare_levels(rows: Rows, features: np.ndarray) -> np.ndarray:
    """Return a row with the rarest level of each of these categories, and one with another level."""
    found = []
    for codes in rows.values.T[features]:
        levels, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
        is_rarest = codes == levels[counts.argmin()]
        found += [int(is_rarest.argmax()), int((~is_rarest & ~np.isnan(codes)).argmax())]
    return np.array(list(dict.fromkeys(found)), np.int64)


def varying_categories(rows: Rows) -> np.ndarray:
    """Say for each feature whether it is a category of which these rows have more than one level."""
    found = np.zeros(rows.values.shape[1], np.bool_)
    coded = [place for place, codec in enumerate(rows.codecs) if codec.levels is not None]
    found[coded] = np.fmin.reduce(rows.values[:, coded]) < np.fmax.reduce(rows.values[:, coded])
    return found


def telling_rows(rows: Rows) -> np.ndarray:
    """Return the first rows and those that have rare levels, backwards, and without the first of all."""
    rare = with_rare_levels(rows, varying_categories(rows))[:MOST_ROWS]
    chosen = np.union1d(np.arange(min(len(rows), FIRST_ROWS)), rare)
    return chosen[:0:-1] if len(chosen) > 1 else chosen


def in_extreme_company(asked: Rows, others: np.ndarray) -> list[Rows]:
    """Return the rows twice: before a majority that has each feature's least value, and before one with its greatest.

    A gap that is filled with a mean, a median, a mode or a neighbour's value then gets two different values.
    """
    ends = np.fmin.reduce(others), np.fmax.reduce(others)
    return [asked.holding(np.vstack([asked.values, np.tile(end, (len(asked) + 1, 1))])) for end in ends]
