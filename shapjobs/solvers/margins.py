"""Works out the exact attributions of a model's margins, which are sums of trees, terms and joint parts."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from shapjobs.games.fill import Fill
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.structure.margins import MarginInputs, Margins
from shapjobs.solvers.joint.parts import JointParts, JointRows
from shapjobs.solvers.trees.leaves import sum_leaves
from shapjobs.solvers.trees.solver import ForestSolver

BATCH_CELLS = 4_000_000
SIZING_ROWS = 256


class ExactMargins:
    """Adds up the exact attributions of a model's trees, terms and joint parts under one fill."""

    def __init__(self, margins: Margins, fill: Fill, memory_mb: int, pairs: bool = False) -> None:
        self.margins = margins
        self._fill = fill
        self._budget = memory_mb * 2**20
        self._wants_pairs = pairs
        columns = len(margins.forest.owner) if margins.forest else 0
        cells = math.comb(len(fill.players), 2) if pairs else len(fill.players)
        self.batch_rows = int(
            np.clip(BATCH_CELLS // max(cells * margins.count, len(fill.players.of), columns), 64, 65_536)
        )
        self.joint = JointParts(margins, fill, self._budget) if margins.is_joint else None
        if self.joint:
            self._budget -= self.joint.kept_bytes
        self.joint_batch_rows = min(self.batch_rows, self.joint.batch_rows) if self.joint else self.batch_rows
        tested = []
        term_sums = np.zeros(1)
        self._rounding = margins.rounding
        for part in self.in_steps(fill.rows, self.batch_rows) if fill.rows else ():
            tested.append(part.tested)
            term_sums = term_sums + part.terms.sum(axis=0)
            self._rounding = self._rounding + part.rounding.sum(axis=0) / fill.size
        self.background = np.concatenate(tested) if tested else None  # (background rows, forest columns)
        self._mean_terms = term_sums / max(fill.size, 1)
        if self.joint and fill.rows:
            joint_magnitudes = np.abs(self.joint.values(fill.rows.take(slice(SIZING_ROWS)))).max(axis=0)
            self._rounding = self._rounding + margins.per_size * joint_magnitudes

    def inputs_of(self, rows: Rows) -> MarginInputs:
        return self.margins.inputs_of(rows, self._fill.players.of)

    def in_steps(self, rows: Rows, step: int) -> Iterator[MarginInputs]:
        """Yield the margins' inputs for `step` rows at a time."""
        return map(self.inputs_of, rows.in_steps(step))

    def values(self, rows: MarginInputs) -> np.ndarray:
        """Return the margins themselves, as (rows, margins)."""
        leaves = sum_leaves(self.margins.forest, rows.tested) if self.margins.forest else 0
        joint = self.joint.values(rows.rows) if self.joint else 0
        return self.margins.constants + rows.terms.sum(axis=2) + leaves + joint

    def rounding(self, rows: MarginInputs, attributions: np.ndarray | None = None) -> np.ndarray:
        """Return how far the sum of a margin's attributions may be from the library's margin, as (rows, margins)."""
        if self.joint and attributions is not None:  # a row far from the background has larger products and ratios
            return self._rounding + rows.rounding + self.margins.per_size * np.abs(attributions).sum(axis=2)
        return self._rounding + rows.rounding

    def joint_rows(self, rows: MarginInputs) -> JointRows:
        """Return what the joint parts prepare for these rows, which is empty if there are no joint parts."""
        return self.joint.prepared(rows.rows) if self.joint else JointRows()

    def attributions(self, rows: MarginInputs, joint: JointRows | None = None) -> np.ndarray:
        """Return the attributions, as (rows, margins, players).

        Pass `joint` if `joint_rows` was already called for these rows, which must then be at most `joint_batch_rows`.
        """
        parts = [self.term_attributions(rows)] if self.margins.has_terms else []
        if self.margins.forest:
            parts.append(self._trees.attributions(rows.tested))
        if self.joint:
            parts.append(self.joint.attributions(joint) if joint else self.joint.attributions_in_steps(rows.rows))
        return sum(parts[1:], parts[0])

    def term_attributions(self, rows: MarginInputs) -> np.ndarray:
        """Return the attributions of the terms alone, as (rows, margins, players)."""
        return rows.terms - self._mean_terms

    def pairs(self, rows: MarginInputs) -> np.ndarray:
        """Return the interactions, as (rows, margins, pairs). A term reads one player, and so adds to no pair."""
        if self.margins.forest:
            return self._tree_pairs.attributions(rows.tested)
        return np.zeros((len(rows.tested), self.margins.count, math.comb(len(self._fill.players), 2)), np.float32)

    def prepare(self) -> None:
        """Build the tables now, so that the threads that share them do not each build them."""
        if self.margins.forest:
            _ = self._tree_pairs if self._wants_pairs else self._trees  # Reading a cached property builds it.

    @property
    def strategy(self) -> str:
        parts = ["each term less its mean over the background"] if self.margins.has_terms else []
        parts += [self.joint.strategy] if self.joint else []
        if not self.margins.forest:
            return "; ".join(parts)
        text = "; ".join([*parts, self._trees.strategy])
        return f"{text}. For pairs: {self._tree_pairs.strategy}" if self._wants_pairs else text

    @property
    def kept_bytes(self) -> int:
        solvers = (vars(self).get(name) for name in ("_trees", "_tree_pairs"))  # those that have been built
        return sum(solver.bytes for solver in solvers if solver) + (self.joint.kept_bytes if self.joint else 0)

    @cached_property
    def _trees(self) -> ForestSolver:
        assert self.margins.forest
        return ForestSolver(self.margins.forest, self._fill.players.of, self.background, self._budget)

    @cached_property
    def _tree_pairs(self) -> ForestSolver:
        assert self.margins.forest
        budget = self._budget - self._trees.bytes
        return ForestSolver(self.margins.forest, self._fill.players.of, self.background, budget, pairs=True)
