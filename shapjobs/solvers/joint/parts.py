"""All the joint parts of a model's margins, as one."""

from collections.abc import Sequence

import numpy as np

from shapjobs.common.jit import kernel
from shapjobs.games.fill import Fill
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.structure.margins import Margins
from shapjobs.solvers.joint.base import JointSolver
from shapjobs.solvers.joint.derived import DerivedSolver
from shapjobs.solvers.joint.lookup_trees import LookupTreeSolver
from shapjobs.solvers.joint.quadratic import QuadraticSolver


class JointRows:
    """What each part has prepared of some rows. It is indexed as an array of rows is."""

    def __init__(self, parts: Sequence[list[np.ndarray]] = ()) -> None:
        self.parts = parts

    def __getitem__(self, chosen: np.ndarray | slice) -> "JointRows":
        return JointRows([[array[chosen] for array in arrays] for arrays in self.parts])


class JointParts:
    def __init__(self, margins: Margins, fill: Fill, budget: int) -> None:
        """Raises Unsupported past a solver's limits."""
        self._players = len(fill.players)
        self._solvers: list[JointSolver] = [QuadraticSolver(*each, fill) for each in margins.quadratics.items()]
        for part, mixing in margins.lookup_trees.items():
            self._solvers.append(LookupTreeSolver(part, mixing, fill, budget // len(margins.lookup_trees)))
        if margins.joint_trees or margins.joint_terms:
            self._solvers.append(DerivedSolver(margins, fill))
        self.batch_rows = min(solver.batch_rows for solver in self._solvers)
        self.kept_bytes = sum(solver.kept_bytes for solver in self._solvers)
        self.strategy = "; ".join(dict.fromkeys(solver.strategy for solver in self._solvers))

    def values(self, rows: Rows) -> np.ndarray:
        return np.sum([solver.values(rows) for solver in self._solvers], axis=0)

    def prepared(self, rows: Rows) -> JointRows:
        return JointRows([solver.prepared(rows) for solver in self._solvers])

    def attributions(self, rows: JointRows) -> np.ndarray:
        first, *others = (solver.attributions(own) for solver, own in zip(self._solvers, rows.parts, strict=True))
        return sum(others, first)

    def attributions_in_steps(self, rows: Rows) -> np.ndarray:
        return np.concatenate([self.attributions(self.prepared(some)) for some in rows.in_steps(self.batch_rows)])

    def add_along(
        self, along: np.ndarray, rows: JointRows, picks: np.ndarray, orders: np.ndarray, players: np.ndarray
    ) -> None:
        """Add to the permutations how far the parts have moved from the background row. `orders` index `players`."""
        times = _times(orders, players, self._players)
        steps = np.zeros((*along.shape[:4], along.shape[4] + 1), np.float32)
        for solver, own in zip(self._solvers, rows.parts, strict=True):
            solver.add_steps(own, picks, times, steps)
        _accumulate(steps.reshape(-1, 2, *steps.shape[3:]), along.reshape(-1, 2, *along.shape[3:]))


@kernel
def _times(orders: np.ndarray, players: np.ndarray, count: int) -> np.ndarray:
    rows, draws, places = orders.shape
    times = np.zeros((rows, count, draws), np.int32)
    for row in range(rows):
        for draw in range(draws):
            for place in range(places):
                times[row, players[orders[row, draw, place]], draw] = place + 1
    return times


@kernel
def _accumulate(steps: np.ndarray, along: np.ndarray) -> None:
    """The way back ends at the background row, so it is summed from its end."""
    lines, _, draws, cuts = along.shape
    for line in range(lines):
        for draw in range(draws):
            forwards = backwards = np.float32(0)
            for cut in range(1, cuts):
                forwards += steps[line, 0, draw, cut]
                backwards -= steps[line, 1, draw, cuts - cut]
                along[line, 0, draw, cut] += forwards
                along[line, 1, draw, cuts - cut - 1] += backwards
