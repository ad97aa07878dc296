"""Trees over columns that are looked up by several features: as tables where those fit, and otherwise by masks."""

from dataclasses import replace
from functools import cache

import numpy as np

from shapjobs.games.fill import Fill
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.structure.joined import joined, mixed
from shapjobs.models.structure.lookups import LookupTrees, columns_of
from shapjobs.solvers.joint.base import players_of
from shapjobs.solvers.joint.classes import grids_of
from shapjobs.solvers.joint.masked import MaskedForest
from shapjobs.solvers.joint.tabulated import Tables
from shapjobs.solvers.trees.leaves import sum_leaves

BATCH_ROWS = 65_536
KEPT_SHARE = 2 / 3  # of the budget. Building the tables takes the rest


class LookupTreeSolver:
    def __init__(self, part: LookupTrees, mixing: np.ndarray, fill: Fill, budget: int) -> None:
        assert fill.rows is not None
        forest = joined(list(mixed(part.forest, mixing)), np.zeros(mixing.shape[1]), part.forest.owner)
        self._part = replace(part, forest=forest)
        self._player_of = fill.players.of[part.inputs.owners]
        self._background = self._numbers(fill.rows)
        grids = grids_of(self._part, self._player_of, int(KEPT_SHARE * budget))
        self._tables = Tables(self._part, list(grids.values()), self._player_of, self._background, len(fill.players))
        rest = ~np.isin(np.cumsum(forest.parent < 0) - 1, list(grids))
        rest &= (forest.parent >= 0) | (forest.column >= 0)  # a tree of one leaf gives nobody anything
        self._masked = None
        self.strategy = f"{len(grids):,} trees as tables over classes of values ({self._tables.bytes / 2**20:.0f} MB)"
        if rest.any():
            self._rest = forest.only(rest)
            self._players = [players_of(part.features_of(each), self._player_of) for each in range(len(forest.owner))]
            tested = columns_of(self._background, part.lookups, self._rest)
            self._masked = MaskedForest(self._rest, self._players, tested, len(fill.players))
            self.strategy += f", and {(self._rest.parent < 0).sum():,} that are too large for one, row by row"
        self.batch_rows = self._masked.batch_rows if self._masked else BATCH_ROWS
        self.kept_bytes = self._tables.bytes + (self._masked.kept_bytes if self._masked else 0)

    def _numbers(self, rows: Rows) -> np.ndarray:
        return self._part.inputs.table(rows, {})

    def values(self, rows: Rows) -> np.ndarray:
        forest = self._part.forest
        return sum_leaves(forest, columns_of(self._numbers(rows), self._part.lookups, forest))

    def prepared(self, rows: Rows) -> list[np.ndarray]:
        numbers = self._numbers(rows)
        codes = self._tables.codes(numbers)
        return [codes, self._masks(self._masked, numbers)] if self._masked else [codes]

    def _masks(self, masked: MaskedForest, numbers: np.ndarray) -> np.ndarray:
        @cache
        def keys(column: int, feature: int) -> tuple[np.ndarray, np.ndarray]:
            lookup = self._part.lookups[column]
            return lookup.key_of(feature, numbers[:, feature]), lookup.key_of(feature, self._background[:, feature])

        def values(column: int, subset: int) -> np.ndarray:
            """Few of the rows' halves of the key differ, and few of the background's."""
            lookup = self._part.lookups[column]
            halves = [np.zeros(len(numbers), np.uint64), np.zeros(len(self._background), np.uint64)]
            for feature in lookup.features:
                side = 1 - (subset >> self._players[column].index(self._player_of[feature]) & 1)
                halves[side] += keys(column, feature)[side]
            (own, row), (others, background_row) = (np.unique(half, return_inverse=True) for half in halves)
            return lookup.at(own[:, None] + others).take(background_row, axis=1)[row]

        return masked.masks(columns_of(numbers, self._part.lookups, self._rest), values)

    def attributions(self, prepared: list[np.ndarray]) -> np.ndarray:
        found = self._tables.attributions(prepared[0])
        return found + self._masked.attributions(prepared[1]) if self._masked else found

    def add_steps(self, prepared: list[np.ndarray], picks: np.ndarray, times: np.ndarray, steps: np.ndarray) -> None:
        self._tables.add_steps(prepared[0], picks, times, steps)
        if self._masked:
            self._masked.add_steps(prepared[1], picks, times, steps)
