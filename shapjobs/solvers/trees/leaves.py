"""Predicts with a `Forest`. This gives the margins of background rows, and checks that a model was read correctly."""

import numpy as np

from shapjobs.common.jit import kernel
from shapjobs.models.structure.forest import Forest
from shapjobs.solvers.trees.outcomes import as_columns, decide, distinct_tests
from shapjobs.solvers.trees.simd import WORD

OUTCOME_BYTES = 32 * 2**20


def sum_leaves(forest: Forest, inputs: np.ndarray) -> np.ndarray:
    """Return the forest's outputs as (rows, outputs), for inputs that are (rows, forest columns)."""
    test, tests = distinct_tests(forest)
    columns = as_columns(inputs)
    sums = np.tile(forest.bias, (columns.shape[1], 1))
    roots = np.flatnonzero(forest.parent < 0)
    step = WORD * max(OUTCOME_BYTES // (8 * len(tests.column) + 1), 1)
    for start in range(0, len(sums), step):
        outcomes = decide(tests, columns, start, min(start + step, len(sums)))
        _add_leaves(roots, forest.end, test, forest.value, forest.output, outcomes, sums[start : start + step])
    return sums[: len(inputs)]


@kernel
def _add_leaves(
    roots: np.ndarray,
    end: np.ndarray,
    test: np.ndarray,
    value: np.ndarray,
    output: np.ndarray,
    outcomes: np.ndarray,
    sums: np.ndarray,
) -> None:
    for root in roots:
        for row in range(len(sums)):
            node = root
            while test[node] >= 0:
                goes_right = outcomes[test[node], row // WORD] >> np.uint64(row % WORD) & np.uint64(1)
                node = end[node + 1] if goes_right else node + 1
            for i in range(value.shape[1]):
                sums[row, output[node] + i] += value[node, i]
