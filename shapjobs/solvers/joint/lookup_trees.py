"""Explains trees over columns that are looked up by a key of several features, such as CatBoost's combinations.

A tree becomes a table if that fits in the budget, and otherwise goes to `masked`.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from shapjobs.games.fill import Fill
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.structure.joined import joined, mixed
from shapjobs.models.structure.lookups import LookupTrees, columns_of
from shapjobs.solvers.joint.base import players_of
from shapjobs.solvers.joint.classes import grids_of, truths_of
from shapjobs.solvers.joint.masked import MaskedForest, Mixed
from shapjobs.solvers.joint.tabulated import GridTables
from shapjobs.solvers.joint.truths import PackedTruthTables, joint_outcomes
from shapjobs.solvers.mixtures.blocks import Mixtures, Scorer
from shapjobs.solvers.mixtures.forest import MixedForest
from shapjobs.solvers.trees.leaves import sum_leaves
from shapjobs.solvers.trees.outcomes import number_tests

BATCH_ROWS = 65_536
KEPT_SHARE = 2 / 3  # the finished tables' share of the budget. Building the tables takes the rest


class LookupTreeSolver:
    def __init__(self, part: LookupTrees, mixing: np.ndarray, fill: Fill, budget: int) -> None:
        assert fill.rows is not None
        forest = joined(list(mixed(part.forest, mixing)), np.zeros(mixing.shape[1]), part.forest.owner)
        self._part = replace(part, forest=forest)
        self._player_of = fill.players.of[part.inputs.owners]
        self._background = self._input_table(fill.rows)
        self._players = [players_of(part.features_of(column), self._player_of) for column in range(len(forest.owner))]
        self._truths = truths_of(self._part)
        grids = grids_of(self._part, self._truths, self._player_of, int(KEPT_SHARE * budget))
        self._tables = GridTables(
            self._part, list(grids.values()), self._player_of, self._background, len(fill.players)
        )
        self._is_tabulated = np.isin(np.cumsum(forest.parent < 0) - 1, list(grids))  # for each node
        is_lone_leaf = (forest.parent < 0) & (forest.column < 0)  # such a tree gives nobody anything
        rest = ~self._is_tabulated & ~is_lone_leaf
        self._masked = None
        ways = [f"{len(grids):,} trees are looked up in {self._tables.bytes / 2**20:.0f} MB of tables"] if grids else []
        if rest.any():
            self._rest = forest.only(rest)
            tested = columns_of(self._background, part.lookups, self._rest.tested)
            self._masked = MaskedForest(self._rest, self._players, tested, len(fill.players))
            ways.append(f"{(self._rest.parent < 0).sum():,} trees that are too large for a table are solved row by row")
        self.strategy = ", and ".join(ways)
        self.batch_rows = self._masked.batch_rows if self._masked else BATCH_ROWS
        self.kept_bytes = self._tables.bytes + (self._masked.kept_bytes if self._masked else 0)

    def _input_table(self, rows: Rows) -> np.ndarray:
        return self._part.inputs.table(rows, {})

    def values(self, rows: Rows) -> np.ndarray:
        forest = self._part.forest
        return sum_leaves(forest, columns_of(self._input_table(rows), self._part.lookups, forest.tested))

    def prepared(self, rows: Rows) -> list[np.ndarray]:
        """Return the rows' codes and their inputs. If some trees have no table, the rows' columns and masks follow."""
        numbers = self._input_table(rows)
        prepared = [self._tables.codes(numbers), numbers]
        if self._masked:
            tested = columns_of(numbers, self._part.lookups, self._rest.tested)
            prepared += [tested, self._masked.masks(tested, self._mixed_columns(numbers))]
        return prepared

    def _mixed_columns(self, numbers: np.ndarray) -> Mixed:
        @cache
        def keys(column: int, feature: int) -> tuple[np.ndarray, np.ndarray]:
            lookup = self._part.lookups[column]
            return lookup.key_of(feature, numbers[:, feature]), lookup.key_of(feature, self._background[:, feature])

        def values(column: int, subset: int) -> np.ndarray:
            """Look a column up for every row pair, as (rows, background rows).

            A key is the sum of the explained row's half and the background row's. Each distinct pair of halves is
            looked up once.
            """
            lookup = self._part.lookups[column]
            halves = [np.zeros(len(numbers), np.uint64), np.zeros(len(self._background), np.uint64)]
            for feature in lookup.features:
                side = 1 - (subset >> self._players[column].index(self._player_of[feature]) & 1)
                halves[side] += keys(column, feature)[side]
            (row_halves, row), (background_halves, background_row) = (
                np.unique(half, return_inverse=True) for half in halves
            )
            return lookup.at(row_halves[:, None] + background_halves).take(background_row, axis=1)[row]

        return values

    def attributions(self, prepared: list[np.ndarray]) -> np.ndarray:
        from_tables = self._tables.attributions(prepared[0])
        return from_tables + self._masked.attributions(prepared[3]) if self._masked else from_tables

    def scorer(self, precision: np.ndarray) -> Scorer:
        """Return a function that scores this part on mixtures. Each margin may be off by its `precision`."""
        add_tabulated = self._tabulated_scorer(precision) if self._is_tabulated.any() else None
        add_masked = self._masked.scorer(precision) if self._masked else None

        def add(prepared: list[np.ndarray], mixtures: Mixtures) -> None:
            if add_tabulated:
                add_tabulated(prepared[:2], mixtures)
            if add_masked:
                add_masked(prepared[2:], mixtures)

        return add

    def _tabulated_scorer(self, precision: np.ndarray) -> Scorer:
        lookups, trees = self._part.lookups, self._part.forest.only(self._is_tabulated)
        forest = MixedForest(trees, self._players, columns_of(self._background, lookups, trees.tested), precision)
        plain = trees.tested & [len(players) == 1 for players in self._players]
        tests = np.unique(number_tests(self._part.forest)[self._is_tabulated])[1:]
        truths = [truth for truth in map(self._truths.__getitem__, tests) if truth]
        joint = [truth for truth in truths if len(players_of(truth.classes, self._player_of)) > 1]
        tables, background = PackedTruthTables.of(joint, self._player_of), self._tables.codes(self._background).copy()

        def add(prepared: list[np.ndarray], mixtures: Mixtures) -> None:
            codes, tested = np.ascontiguousarray(prepared[0]), columns_of(prepared[1], lookups, plain)
            forest.add(
                tested, mixtures, lambda part: joint_outcomes(tables, codes[part], background, mixtures.picks[part])
            )

        return add
