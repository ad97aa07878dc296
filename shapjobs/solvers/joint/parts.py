"""Presents all the joint parts of a model's margins as one."""

from collections.abc import Sequence

import numpy as np

from shapjobs.games.fill import Fill
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.structure.margins import Margins
from shapjobs.solvers.joint.base import JointSolver
from shapjobs.solvers.joint.derived import DerivedSolver
from shapjobs.solvers.joint.lookup_trees import LookupTreeSolver
from shapjobs.solvers.joint.quadratic import QuadraticSolver


class JointRows:
    """Holds the arrays that each joint part has prepared for some rows. Indexing it selects rows from them all."""

    def __init__(self, parts: Sequence[list[np.ndarray]] = ()) -> None:
        self.parts = parts

    def __getitem__(self, chosen: np.ndarray | slice) -> "JointRows":
        return JointRows([[array[chosen] for array in arrays] for arrays in self.parts])


class JointParts:
    def __init__(self, margins: Margins, fill: Fill, budget: int) -> None:
        """Make a solver for each part, or raise `Unsupported` if a part is past its solver's limits."""
        # The sampler for heads follows quadratics along permutations, and scores the other parts on any coalitions.
        self.quadratics = [QuadraticSolver(part, mixing, fill) for part, mixing in margins.quadratics.items()]
        self.others: list[LookupTreeSolver | DerivedSolver] = [
            LookupTreeSolver(part, mixing, fill, budget // len(margins.lookup_trees))
            for part, mixing in margins.lookup_trees.items()
        ]
        if margins.joint_trees or margins.joint_terms:
            self.others.append(DerivedSolver(margins, fill))
        self._solvers: list[JointSolver] = [*self.quadratics, *self.others]
        self.batch_rows = min(solver.batch_rows for solver in self._solvers)
        self.kept_bytes = sum(solver.kept_bytes for solver in self._solvers)
        self.strategy = "; ".join(dict.fromkeys(solver.strategy for solver in self._solvers))

    def values(self, rows: Rows) -> np.ndarray:
        return np.sum([solver.values(rows) for solver in self._solvers], axis=0)

    def prepared(self, rows: Rows) -> JointRows:
        return JointRows([solver.prepared(rows) for solver in self._solvers])

    def attributions(self, rows: JointRows) -> np.ndarray:
        first, *others = (
            solver.attributions(prepared) for solver, prepared in zip(self._solvers, rows.parts, strict=True)
        )
        return sum(others, first)

    def attributions_in_steps(self, rows: Rows) -> np.ndarray:
        return np.concatenate([self.attributions(self.prepared(part)) for part in rows.in_steps(self.batch_rows)])
