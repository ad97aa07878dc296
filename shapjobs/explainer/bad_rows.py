"""Finds the rows of a batch that cannot be explained, so that the others still can."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from shapjobs.errors import ModelRaised
from shapjobs.explainer.checks import Checks
from shapjobs.models.encoding.rows import Problem, Problems, Rows
from shapjobs.solvers.attributions import Attributions

Answer = TypeVar("Answer")

ON_MIXTURES = " on a mixture of this row and the fill"


def valid_indices(rows: Rows, problems: Problems) -> np.ndarray:
    """Return the indices of the rows that have no problem."""
    return np.delete(np.arange(len(rows)), list(problems)) if problems else np.arange(len(rows))


def by_halves(
    ask: Callable[[Rows, np.ndarray], Answer], rows: Rows, problems: Problems, checks: Checks, context: str = ""
) -> Iterator[tuple[np.ndarray, Answer]]:
    """Call `ask` on the rows without problems, and yield their indices and its result, in the rows' order.

    If the model raises, the rows are bisected to find those at fault. A single row is tried twice, with a check between
    that the model still works. It then gets a problem, whose text ends with `context`.
    """
    pending = [valid_indices(rows, problems)]
    failed_once = set()
    while pending:
        chosen = pending.pop()
        try:
            if len(chosen):
                yield chosen, ask(rows if len(chosen) == len(rows) else rows.take(chosen), chosen)
        except ModelRaised as error:
            if len(chosen) > 1:
                pending += reversed(np.array_split(chosen, 2))
            elif (row := int(chosen[0])) in failed_once:
                problems[row] = Problem(f"{error}{context}", is_in_model=True)
            else:
                checks.check_available()
                failed_once.add(row)
                pending.append(chosen)


def unfit_values(attributions: Attributions, largest: float, came_from_the_model: bool) -> Problems:
    """Find the rows whose attributions are not finite, or so large that their sum could exceed `largest`."""
    too_large = not_finite = Problem("its attributions are too large for float32 (model.points can scale them down)")
    if came_from_the_model:
        not_finite = Problem(f"the model returned NaN or infinity{ON_MIXTURES}", is_in_model=True)
    problems: Problems = {}
    limit = largest / attributions.values.shape[2]
    for amounts in (attributions.values, attributions.errors, attributions.pairs, attributions.pair_errors):
        if amounts is not None and not max(amounts.max(initial=0), -amounts.min(initial=0)) < limit:
            sizes = np.abs(amounts).max(axis=(1, 2))
            for row in np.flatnonzero(~(sizes < limit)):
                problems.setdefault(int(row), too_large if np.isfinite(sizes[row]) else not_finite)
    return problems
