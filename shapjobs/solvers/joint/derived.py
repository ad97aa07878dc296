"""Explains trees and terms over derived columns, such as ratios, that each read a few players.

The user's own steps make those columns, for a few mixtures of the explained row with each background row. The mixtures
are chosen so that each column meets every subset of its players in one of them.
"""

from collections.abc import Iterable

import numpy as np

from shapjobs.common.jit import kernel
from shapjobs.errors import ModelRaised
from shapjobs.games.fill import Fill
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.structure.inputs import Inputs, Unsupported
from shapjobs.models.structure.margins import Margins, add_terms
from shapjobs.solvers.joint.base import coalition_weights, players_of
from shapjobs.solvers.joint.masked import MOST_BACKGROUND_ROWS, MaskedForest
from shapjobs.solvers.mixtures.blocks import LANES, OCTET, Mixtures, Scorer
from shapjobs.solvers.trees.leaves import sum_leaves

MOST_MIXTURES = 32  # for each row pair
BATCH_CELLS = 4_000_000

Players = tuple[int, ...]


class DerivedSolver:
    def __init__(self, margins: Margins, fill: Fill) -> None:
        assert fill.rows is not None
        if fill.size > MOST_BACKGROUND_ROWS:
            raise Unsupported(f"it mixes columns, which is exact for up to {MOST_BACKGROUND_ROWS:,} background rows")
        self._margins = margins
        self._background = fill.rows
        self._players = len(fill.players)
        player_of = fill.players.of
        self._mixture_of_subset, from_row = _plan_mixtures(
            {players_of(reads, player_of) for reads in margins.joint_reads}
        )
        self._from_row = np.array([[player in taken for player in player_of] for taken in from_row]).reshape(
            -1, len(player_of)
        )
        self._group_terms(player_of)
        self._forest = None
        if margins.joint_trees:
            self._column_players = [players_of(reads, player_of) or (0,) for reads in margins.joint_trees.reads]
            tested = margins.joint_trees.tested(fill.rows, {})
            self._forest = MaskedForest(margins.joint_trees.forest, self._column_players, tested, self._players)
        self._background_terms = self._terms(fill.rows, {}, only_joint=False)
        self._only_joint = self._can_skip_other_columns()
        widest = max(len(player_of), *(len(inputs.reads) for inputs in margins.inputs))
        cells = (len(from_row) + 2) * fill.size * max(widest, len(self._sets) * margins.count)
        self.batch_rows = min(max(BATCH_CELLS // cells, 1), self._forest.batch_rows if self._forest else BATCH_CELLS)
        self.kept_bytes = self._forest.kept_bytes if self._forest else 0
        self.strategy = f"derived columns from {len(from_row)} mixtures with each background row"

    def _group_terms(self, player_of: np.ndarray) -> None:
        """Number the sets of players that the terms read, so that terms with the same set are added up."""
        set_index: dict[Players, int] = {}
        self._set_of_column = {}
        for inputs, weights in self._margins.joint_terms.items():
            self._set_of_column[inputs] = np.zeros(len(weights), np.int64)
            for column in np.flatnonzero(weights.any(axis=1)):
                self._set_of_column[inputs][column] = set_index.setdefault(
                    players_of(inputs.reads[column], player_of), len(set_index)
                )
        self._sets = list(set_index)

    def _can_skip_other_columns(self) -> bool:
        """Say whether the joint columns come out the same when the other columns are not made.

        A later step of the user's pipeline may not accept such a table.
        """
        trees = self._margins.joint_trees
        try:
            same = np.array_equal(self._terms(self._background, {}, only_joint=True), self._background_terms)
            if trees:
                joint = [len(reads) > 1 for reads in trees.reads]
                whole, quick = (trees.tested(self._background, {}, only)[:, joint] for only in (False, True))
                same = same and np.array_equal(whole, quick, equal_nan=True)
        except ModelRaised:
            return False
        return same

    def _terms(self, rows: Rows, table_cache: dict[Inputs, object], only_joint: bool) -> np.ndarray:
        """Return the sums of the terms, as (margins, sets of players, rows)."""
        terms = np.zeros((self._margins.count, len(self._sets), len(rows)))
        sizes = np.zeros((self._margins.count, len(rows)))
        for inputs, weights in self._margins.joint_terms.items():
            add_terms(inputs.table(rows, table_cache, only_joint), weights, self._set_of_column[inputs], terms, sizes)
        return terms

    def values(self, rows: Rows) -> np.ndarray:
        table_cache: dict[Inputs, object] = {}
        terms = self._terms(rows, table_cache, only_joint=False)
        trees = self._margins.joint_trees
        return terms.sum(axis=1).T + (sum_leaves(trees.forest, trees.tested(rows, table_cache)) if trees else 0)

    def prepared(self, rows: Rows) -> list[np.ndarray]:
        """Return the terms, as (rows, margins, sets of players, mixtures + 2, background rows).

        The last two mixtures are the background row and the explained row. If there are trees, two more arrays follow:
        the rows' own columns and their masks.
        """
        size = len(self._background)
        shape = (len(rows), len(self._from_row), size)
        mixtures = self._make_mixtures(rows)
        row_tables: dict[Inputs, object] = {}
        mixed_tables: dict[Inputs, object] = {}
        terms = np.empty((self._margins.count, len(self._sets), len(rows), shape[1] + 2, size))
        terms[:, :, :, -2] = self._background_terms[:, :, None]
        terms[:, :, :, -1] = self._terms(rows, row_tables, only_joint=False)[..., None]
        if len(mixtures):
            mixed_terms = self._terms(mixtures, mixed_tables, self._only_joint)
            terms[:, :, :, :-2] = mixed_terms.reshape(*terms.shape[:2], *shape)
        prepared = [np.moveaxis(terms, 2, 0)]
        trees = self._margins.joint_trees
        if trees and self._forest:
            tested = trees.tested(mixtures, mixed_tables, self._only_joint) if len(mixtures) else np.zeros((0, 0))

            def mixed(column: int, subset: int) -> np.ndarray:
                return tested[:, column].reshape(shape)[
                    :, self._mixture_of_subset[self._column_players[column]][subset]
                ]

            unmixed = trees.tested(rows, row_tables)
            prepared += [unmixed, self._forest.masks(unmixed, mixed)]
        return prepared

    def _make_mixtures(self, rows: Rows) -> Rows:
        """Return the planned mixtures, ordered by row, then by mixture, and then by background row."""
        explained, others = rows.values.T[:, :, None, None], self._background.values.T[:, None, None, :]
        values = np.where(self._from_row.T[:, None, :, None], explained, others)
        return rows.with_values(values.reshape(len(values), -1).T)

    def attributions(self, prepared: list[np.ndarray]) -> np.ndarray:
        means = prepared[0].mean(axis=4)
        term_values = np.zeros((*means.shape[:2], self._players))
        for set_index, players in enumerate(self._sets):
            coalition_values = means[:, :, set_index, self._mixture_of_subset[players], None]
            term_values[:, :, list(players)] += (coalition_values * coalition_weights(len(players))).sum(axis=2)
        return term_values + self._forest.attributions(prepared[2]) if self._forest else term_values

    def scorer(self, precision: np.ndarray) -> Scorer:
        """Return a function that scores this part on mixtures. Each margin may be off by its `precision`."""
        add_trees = self._forest.scorer(precision) if self._forest else None

        def add(prepared: list[np.ndarray], mixtures: Mixtures) -> None:
            for set_index, players in enumerate(self._sets):
                terms = np.ascontiguousarray(prepared[0][:, :, set_index][:, :, self._mixture_of_subset[players]])
                _add_joint_terms(terms, np.array(players), mixtures)
            if add_trees:
                add_trees(prepared[1:], mixtures)

        return add


@kernel
def _add_joint_terms(terms: np.ndarray, players: np.ndarray, mixtures: Mixtures) -> None:
    """Add a term that reads these players. `terms` is (rows, margins, subsets of the players, background rows)."""
    rows, blocks, octets, margins = mixtures.margins.shape[:4]
    everyone = terms.shape[2] - 1
    for row, block, lane, margin in np.ndindex(rows, blocks, LANES, margins):
        values = terms[row, margin, :, mixtures.picks[row, block, lane]]
        for bit, subset in np.ndindex(len(players), everyone):
            mixtures.live[row, block, players[bit], lane] |= values[subset] != values[subset | 1 << bit]
        for octet, coalition in np.ndindex(octets, OCTET):
            subset = 0
            for bit in range(len(players)):
                subset |= (mixtures.inside[row, block, octet, players[bit], lane] >> coalition & 1) << bit
            mixtures.margins[row, block, octet, margin, coalition, 0, lane] += values[subset] - values[0]
            mixtures.margins[row, block, octet, margin, coalition, 1, lane] += values[everyone - subset] - values[0]


def _plan_mixtures(sets: Iterable[Players]) -> tuple[dict[Players, np.ndarray], list[set[int]]]:
    """Plan a few mixtures, such that each subset of each set is what some mixture takes from the explained row.

    Return the number of the mixture that serves each subset of each set, and the players that each mixture takes from
    the explained row. The empty subset has the number -2, which is the background row, and the whole set has -1.
    """
    mixtures: list[dict[int, int]] = []
    numbers = {}
    for players in sorted(sets, key=lambda players: (-len(players), players)):
        serving = [
            _join_mixture(mixtures, {player: subset >> bit & 1 for bit, player in enumerate(players)})
            for subset in range(1, 2 ** len(players) - 1)
        ]
        numbers[players] = np.array([-2, *serving, -1])
        if len(mixtures) > MOST_MIXTURES:
            raise Unsupported("its derived columns mix the inputs in too many ways")
    return numbers, [{player for player, side in mixture.items() if side} for mixture in mixtures]


def _join_mixture(mixtures: list[dict[int, int]], sides: dict[int, int]) -> int:
    """Add these players' sides to the first mixture that agrees with them, or to a new one, and return its number.

    A player's side is 1 for the explained row and 0 for the background row.
    """
    for number, mixture in enumerate(mixtures):
        if all(mixture.get(player, side) == side for player, side in sides.items()):
            mixture.update(sides)
            return number
    mixtures.append(sides)
    return len(mixtures) - 1
