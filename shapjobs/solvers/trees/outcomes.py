"""Decides each distinct test in the trees once for a block of rows, as one bit a row.

Everything after this step is blind to libraries, precisions, categories and missing values.
"""

from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.models.structure.forest import Forest
from shapjobs.solvers.trees.entries import SQUARE, aligned_empty
from shapjobs.solvers.trees.simd import WORD, above, above_or_missing, load, splat, write

TILE_WORDS = 64  # this many words of rows of one column stay in the L1 cache while all its tests are decided


class Tests(NamedTuple):
    """Holds tests, sorted by column.

    A categorical test has no threshold, and sends its span of `members` to the left.
    """

    column: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    categorical: np.ndarray
    member_start: np.ndarray
    members: np.ndarray  # positions in `levels`
    levels: np.ndarray  # the sorted category codes that any test names


def number_tests(forest: Forest) -> np.ndarray:
    """Return each node's test number, or -1 at a leaf. Equal tests share a number, and numbers rise with the column."""
    splits = np.flatnonzero(forest.column >= 0)
    threshold = np.where(forest.category < 0, forest.threshold, 0)
    keys = [key[splits] for key in (forest.missing_left, threshold, forest.category, forest.column)]
    order = np.lexsort(keys)
    differs = np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)
    numbers = np.full(len(forest.column), -1, np.int32)
    numbers[splits[order]] = np.concatenate([[0], np.cumsum(differs)])[: len(splits)]
    return numbers


def distinct_tests(forest: Forest) -> tuple[np.ndarray, Tests]:
    """Return each node's test number, and the distinct tests in the order of their numbers."""
    test = number_tests(forest)
    numbers, nodes = np.unique(test, return_index=True)
    return test, tests_at(forest, nodes[numbers >= 0])


def tests_at(forest: Forest, nodes: np.ndarray) -> Tests:
    """Return the tests of these nodes, in the nodes' order."""
    category = forest.category[nodes]
    sets = [forest.category_sets[number] for number in category[category >= 0]]
    levels, members = np.unique(np.concatenate([np.zeros(0, np.int64), *sets]), return_inverse=True)
    sizes = np.zeros(len(nodes) + 1, np.int64)
    sizes[1:][category >= 0] = [len(codes) for codes in sets]
    column = forest.column[nodes]
    threshold = forest.threshold[nodes]
    return Tests(column, threshold, forest.missing_left[nodes], category >= 0, sizes.cumsum(), members, levels)


def as_columns(inputs: np.ndarray) -> np.ndarray:
    """Transpose (rows, columns) to a contiguous (columns, rows), padded with zeros to a multiple of `SQUARE` rows."""
    if len(inputs) % SQUARE == 0 and inputs.flags.writeable:  # Numba would compile anew for a read-only array
        return np.ascontiguousarray(inputs.T)
    columns = np.zeros((inputs.shape[1], -(-len(inputs) // SQUARE) * SQUARE), inputs.dtype)
    columns[:, : len(inputs)] = inputs.T
    return columns


def decide(tests: Tests, columns: np.ndarray, start: int, stop: int, spare: int = 0) -> np.ndarray:
    """Decide the tests for rows `start` to `stop`. Return (tests, words), with a bit set where a row goes right.

    `spare` uninitialised lines follow the tests' lines, for the caller to fill.
    """
    with np.errstate(over="ignore"):
        bounds = tests.threshold.astype(columns.dtype)
        # Rounding a threshold down keeps `x <= t` true for just the same x of the narrower type.
        bounds = np.where(bounds > tests.threshold, np.nextafter(bounds, -np.inf), bounds)
    outcomes = aligned_empty((len(bounds) + spare, (stop - start) // WORD), np.uint64)
    _decide_numbers(tests, bounds, columns, start, outcomes)
    if tests.categorical.any():
        _decide_categories(tests, columns, start, outcomes)
    return outcomes


@kernel
def _decide_numbers(tests: Tests, bounds: np.ndarray, columns: np.ndarray, start: int, out: np.ndarray) -> None:
    for tile in range(0, out.shape[1], TILE_WORDS):
        words = range(tile, min(tile + TILE_WORDS, out.shape[1]))
        for test in range(len(bounds)):
            if tests.categorical[test]:
                continue
            first = tests.column[test] * columns.shape[1] + start
            bound = splat(bounds[test])
            line = test * out.shape[1]
            if tests.missing_left[test]:
                for word in words:
                    write(out, line + word, above(load(columns, first + word * WORD), bound))
            else:
                for word in words:
                    write(out, line + word, above_or_missing(load(columns, first + word * WORD), bound))


@kernel
def _decide_categories(tests: Tests, columns: np.ndarray, start: int, out: np.ndarray) -> None:
    """Decide the categorical tests.

    Each level gets a bit set of its rows, and a test's left side is a union of these.
    """
    words = out.shape[1]
    missing = len(tests.levels)
    rows_of = np.empty((missing + 1, words), np.uint64)
    column = -1
    for test in range(len(tests.column)):
        if not tests.categorical[test]:
            continue
        if tests.column[test] != column:
            column = tests.column[test]
            _sort_by_level(columns[column, start : start + words * WORD], tests.levels, rows_of)
        right = out[test]
        for word in range(words):
            right[word] = ~rows_of[missing, word] if tests.missing_left[test] else ~np.uint64(0)
        for member in range(tests.member_start[test], tests.member_start[test + 1]):
            left = rows_of[tests.members[member]]
            for word in range(words):
                right[word] &= ~left[word]


@kernel
def _sort_by_level(values: np.ndarray, levels: np.ndarray, rows_of: np.ndarray) -> None:
    """Set `rows_of[level]` to a bit set of the rows that have the level. The last line is for missing values."""
    rows_of.fill(0)
    for row in range(len(values)):
        value = values[row]
        bit = np.uint64(1) << np.uint64(row % WORD)
        if value != value:
            rows_of[len(levels), row // WORD] |= bit
        elif 0 <= value < 2.0**62:
            code = int(value)
            # Codes are usually dense from 0, and then their own position.
            level = code if code < len(levels) and levels[code] == code else _position(levels, code)
            if level >= 0:
                rows_of[level, row // WORD] |= bit


@inner
def _position(levels: np.ndarray, code: int) -> int:
    """Return the index of `code` in the sorted `levels`, or -1 if it is absent."""
    low = 0
    high = len(levels)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if levels[middle] < code else (low, middle)
    return low if low < len(levels) and levels[low] == code else -1
