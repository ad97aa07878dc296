"""The exact attributions of a model's margins: the trees' from `trees/`, and each term less its background mean."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from shapjobs.games.fill import Fill
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.structure.margins import MarginInputs, Margins
from shapjobs.solvers.trees.leaves import sum_leaves
from shapjobs.solvers.trees.solver import ForestSolver

BATCH_CELLS = 4_000_000


class ExactMargins:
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
        tested = []
        sums = np.zeros(1)
        self._rounding = margins.rounding
        for part in self.in_steps(fill.rows) if fill.rows else ():
            tested.append(part.tested)
            sums = sums + part.terms.sum(axis=0)
            self._rounding = self._rounding + part.rounding.sum(axis=0) / fill.size
        self.background = np.concatenate(tested) if tested else None  # what the forest tests of it
        self._mean_terms = sums / max(fill.size, 1)

    def inputs_of(self, rows: Rows) -> MarginInputs:
        return self.margins.inputs_of(rows, self._fill.players.of)

    def in_steps(self, rows: Rows) -> Iterator[MarginInputs]:
        for start in range(0, len(rows), self.batch_rows):
            yield self.inputs_of(rows.take(slice(start, start + self.batch_rows)))

    def values(self, rows: MarginInputs) -> np.ndarray:
        """(rows, margins): the margins themselves."""
        leaves = sum_leaves(self.margins.forest, rows.tested) if self.margins.forest else 0
        return self.margins.constants + rows.terms.sum(axis=2) + leaves

    def rounding(self, rows: MarginInputs) -> np.ndarray:
        """(rows, margins): how far a margin's attributions may add up to something else than the library's margin."""
        return self._rounding + rows.rounding

    def attributions(self, rows: MarginInputs) -> np.ndarray:
        """(rows, margins, players)."""
        if self.margins.only_trees:
            return self._trees.attributions(rows.tested)
        terms = self.term_attributions(rows)
        return terms + self._trees.attributions(rows.tested) if self.margins.forest else terms

    def term_attributions(self, rows: MarginInputs) -> np.ndarray:
        return rows.terms - self._mean_terms

    def pairs(self, rows: MarginInputs) -> np.ndarray:
        """(rows, margins, pairs). A term belongs to one player, and so has no part in any."""
        if self.margins.forest:
            return self._tree_pairs.attributions(rows.tested)
        return np.zeros((len(rows.tested), self.margins.count, math.comb(len(self._fill.players), 2)), np.float32)

    def prepare(self) -> None:
        """Build the tables now, so that threads that share them need not each do so."""
        if self.margins.forest:
            _ = self._tree_pairs if self._wants_pairs else self._trees

    @property
    def strategy(self) -> str:
        terms = "each term less its mean over the background"
        if not self.margins.forest:
            return terms
        text = self._trees.strategy if self.margins.only_trees else f"{terms}; {self._trees.strategy}"
        return f"{text}. For pairs: {self._tree_pairs.strategy}" if self._wants_pairs else text

    @property
    def kept_bytes(self) -> int:
        solvers = (vars(self).get(name) for name in ("_trees", "_tree_pairs"))  # those that have been built
        return sum(solver.bytes for solver in solvers if solver)

    @cached_property
    def _trees(self) -> ForestSolver:
        assert self.margins.forest
        return ForestSolver(self.margins.forest, self._fill.players.of, self.background, self._budget)

    @cached_property
    def _tree_pairs(self) -> ForestSolver:
        assert self.margins.forest
        budget = self._budget - self._trees.bytes
        return ForestSolver(self.margins.forest, self._fill.players.of, self.background, budget, pairs=True)
