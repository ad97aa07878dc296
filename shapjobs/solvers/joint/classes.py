"""Turns a tree into a grid with an axis for each feature.

A code numbers one of the values that a feature can take. A class is a set of codes that the tree's tests all treat
alike, and takes one position on the feature's axis.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from shapjobs.models.structure.forest import Forest
from shapjobs.models.structure.lookups import LookupTrees
from shapjobs.solvers.trees.outcomes import number_tests

MOST_KEYS = 2**20  # the most keys that are looked up to tabulate one column
MOST_TESTS = 12  # distinct tests in one tree
MOST_CELLS = 2**21  # cells of the larger grid in which `tabulated` works, which has one more class on each axis


class TruthTable(NamedTuple):
    """Holds one test's truth table: which way the test goes for every combination of its features' classes."""

    classes: dict[int, np.ndarray]  # for each feature in order, the class of each of its codes
    goes_right: np.ndarray  # with an axis for each feature


class Grid(NamedTuple):
    classes: dict[int, np.ndarray]  # for each feature, the class of each of its codes. A player's features are adjacent
    leaves: np.ndarray  # the leaf node at each cell, with an axis for each feature


class _Axis(NamedTuple):
    classes: np.ndarray
    examples: np.ndarray  # a code of each class


def truths_of(part: LookupTrees) -> list[TruthTable | None]:
    """Return the truth table of each distinct test, or None for a test whose column cannot be tabulated."""
    numbers, nodes = np.unique(number_tests(part.forest), return_index=True)
    nodes = nodes[numbers >= 0]  # Tests are numbered in the order of their columns.
    truths: list[TruthTable | None] = []
    for column_nodes in np.split(nodes, np.flatnonzero(np.diff(part.forest.column[nodes])) + 1):
        grid = _column_grid(part, int(part.forest.column[column_nodes[0]]))
        truths += [grid and _truth_table(part.forest, node, *grid) for node in column_nodes]
    return truths


def grids_of(
    part: LookupTrees, truths: Sequence[TruthTable | None], player_of: np.ndarray, budget: int
) -> dict[int, Grid]:
    """Return the grids of the smallest trees whose tables fit in `budget` bytes, by the number of the tree."""
    forest = part.forest
    test = number_tests(forest)
    roots = np.flatnonzero(forest.parent < 0)
    candidates = []
    for tree, root in enumerate(roots):
        tree_truths = {number: truths[number] for number in np.unique(test[root : forest.end[root]])[1:].tolist()}
        usable = {number: truth for number, truth in tree_truths.items() if truth}
        if 0 < len(usable) == len(tree_truths) <= MOST_TESTS:
            axes = _axes(list(usable.values()), player_of)
            shape = [len(axis.examples) for axis in axes.values()]
            if math.prod(size + 1 for size in shape) <= MOST_CELLS:
                candidates.append((4 * math.prod(shape) * len(shape) * forest.value.shape[1], tree, usable, axes))
    candidates.sort(key=lambda candidate: candidate[:2])
    fitting = np.searchsorted(np.cumsum([size for size, *_ in candidates]), budget, "right")
    return {
        tree: _grid(forest, roots[tree], test, tree_truths, axes) for _, tree, tree_truths, axes in candidates[:fitting]
    }


def _column_grid(part: LookupTrees, column: int) -> tuple[dict[int, np.ndarray], np.ndarray] | None:
    """Return the classes of a column's features, and the column's value in each cell of their grid.

    Return None if a feature has no finite domain, or if the cells are too many.
    """
    features = part.features_of(column)
    if not set(features) <= part.domains.keys():
        return None
    if column not in part.lookups:
        examples = part.domains[column].examples
        return {column: np.arange(len(examples))}, examples
    lookup = part.lookups[column]
    by_feature = {feature: pd.factorize(lookup.key_of(feature, part.domains[feature].examples)) for feature in features}
    if math.prod(len(keys) for _, keys in by_feature.values()) > MOST_KEYS:
        return None
    keys = sum(np.meshgrid(*(keys for _, keys in by_feature.values()), indexing="ij", sparse=True), np.uint64(0))
    return {feature: classes for feature, (classes, _) in by_feature.items()}, lookup.at(np.asarray(keys))


def _truth_table(forest: Forest, node: int, classes: dict[int, np.ndarray], values: np.ndarray) -> TruthTable:
    """Apply a node's test to its column's `values`, and merge the classes that the test treats alike."""
    if forest.category[node] >= 0:
        goes_right = ~np.isin(values, forest.category_sets[forest.category[node]])
    else:
        goes_right = values > forest.threshold[node]
    merged = {}
    for axis, (feature, class_of_code) in enumerate(classes.items()):
        slices = np.moveaxis(goes_right, axis, 0).reshape(goes_right.shape[axis], -1)
        lines = np.ascontiguousarray(np.packbits(slices, axis=1))
        _, examples, alike = np.unique(lines.view(f"V{lines.shape[1]}").ravel(), return_index=True, return_inverse=True)
        goes_right = goes_right.take(examples, axis)
        merged[feature] = alike[class_of_code]
    return TruthTable(merged, goes_right)


def _axes(truths: Sequence[TruthTable], player_of: np.ndarray) -> dict[int, _Axis]:
    """Return each feature's axis, whose classes are the codes that all these tests treat alike."""
    behaviours: dict[int, np.ndarray] = {}
    for truth in truths:
        for size, (feature, classes) in zip(truth.goes_right.shape, truth.classes.items(), strict=True):
            earlier = behaviours.get(feature)
            behaviours[feature] = classes if earlier is None else pd.factorize(earlier * size + classes)[0]
    axes = {}
    for feature in sorted(behaviours, key=player_of.__getitem__):
        examples = np.empty(behaviours[feature].max() + 1, np.int64)
        examples[behaviours[feature]] = np.arange(len(behaviours[feature]))
        axes[feature] = _Axis(behaviours[feature], examples)
    return axes


def _grid(forest: Forest, root: int, test: np.ndarray, truths: dict[int, TruthTable], axes: dict[int, _Axis]) -> Grid:
    """Find the leaf at each cell.

    A cell's pattern has a bit for each test, and the tree is descended once a pattern.
    """
    examples = dict(zip(axes, np.ix_(*(axis.examples for axis in axes.values())), strict=True))
    pattern = np.zeros([len(axis.examples) for axis in axes.values()], np.uint16)
    for bit, truth in enumerate(truths.values()):
        cells = tuple(classes[examples[feature]] for feature, classes in truth.classes.items())
        pattern |= truth.goes_right[cells].astype(np.uint16) << bit
    patterns = np.arange(2 ** len(truths))
    test_numbers = np.array(list(truths))
    node = np.full(len(patterns), root)
    while (splitting := test[node] >= 0).any():
        at = node[splitting]
        goes_right = patterns[splitting] >> np.searchsorted(test_numbers, test[at]) & 1
        node[splitting] = np.where(goes_right, forest.end[at + 1], at + 1)
    return Grid({feature: axis.classes for feature, axis in axes.items()}, node.astype(np.int32)[pattern])
