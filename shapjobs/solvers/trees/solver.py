"""Solves a whole forest within a memory budget, by giving each group of leaves to one of three strategies.

The strategies share an interface. The constructor counts the background, `build` makes the table entries if there are
any, `decide` finds the test outcomes of a block of rows, and `add` adds that block's attributions to `out`, which is
(slots, rows). A slot is one attribution of one output.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shapjobs.models.structure.forest import Forest
from shapjobs.solvers.trees.deep_leaves.boxes import Boxes
from shapjobs.solvers.trees.deep_leaves.pair_boxes import PairBoxes
from shapjobs.solvers.trees.deep_leaves.sparse_tables import SparseTables
from shapjobs.solvers.trees.entries import LANES, aligned_zeros
from shapjobs.solvers.trees.outcomes import as_columns, number_tests
from shapjobs.solvers.trees.tables.groups import BOX, SPARSE, Groups, Nodes, cells_among, find_groups
from shapjobs.solvers.trees.tables.lookup import Tables

# The rows that use a table while it is in the cache. One test's outcomes then take 33 cache lines, and an odd number
# spreads the tests over all the cache's sets.
BLOCK_ROWS = 33 * 512
PART_BYTES = 32 * 2**20  # what a part needs while it works, on top of the budget

Strategy = Tables | SparseTables | Boxes


@dataclass
class _Part:
    """Holds groups that are prepared together. A field that is None is over budget, and is rebuilt for each batch."""

    groups: Groups
    prepared: Strategy | None = None
    entries: np.ndarray | None = None


class ForestSolver:
    """Finds a forest's exact attributions against a background, or by training cover where there is none."""

    def __init__(
        self, forest: Forest, player_of: np.ndarray, background: np.ndarray | None, budget: int, pairs: bool = False
    ) -> None:
        """Prepare the forest.

        `player_of` maps each feature to its player, and `background` is (rows, forest columns).
        """
        self._forest = forest
        self._background = None if background is None else as_columns(background)
        self._background_rows = 0 if background is None else len(background)
        self._nodes = nodes_of(forest, player_of, pairs)
        self.cells = cells_among(self._nodes, self._nodes.players)
        self._groups = find_groups(self._nodes, self._background_rows)
        self._parts = [_Part(groups) for groups in _split_into_parts(self._groups, self._background_rows)]
        self.bytes = self._keep_within(budget)

    def _prepare(self, part: _Part) -> Strategy:
        others: dict[int, type[Strategy]] = {BOX: PairBoxes if self._nodes.pairs else Boxes, SPARSE: SparseTables}
        strategy = others.get(part.groups.tables[0], Tables)
        return strategy(self._forest, self._nodes, part.groups, self._background, self._background_rows)

    def _keep_within(self, budget: int) -> int:
        """Prepare and cache as much as fits in the budget, and return the bytes that are kept.

        The background's counts come before the table entries, since they are smaller and can be the slowest to make
        again.
        """
        used = 0
        for part in self._parts:
            prepared = self._prepare(part)
            if used + prepared.bytes > budget:
                break
            part.prepared = prepared
            used = used + prepared.bytes
        for part in self._parts:
            if part.prepared and used + part.prepared.entry_bytes <= budget:
                part.entries = part.prepared.build()
                used = used + part.prepared.entry_bytes
        return used

    @property
    def strategy(self) -> str:
        kinds = self._groups.tables
        counts = {
            "tables of ready values": kinds[kinds > 0].sum(),
            "tables that are filled in as rows need them": (kinds == SPARSE).sum(),
            "deep leaves that are solved row by row": (kinds == BOX).sum(),
        }
        listed = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) or "no tables"
        text = f"the trees become {listed}; {self.bytes / 2**20:,.1f} MB kept"
        if streamed := sum(part.entries is None for part in self._parts):
            text += f"; {streamed:,} of {len(self._parts):,} parts are over the budget and rebuilt for each batch"
        return text

    def attributions(self, inputs: np.ndarray) -> np.ndarray:
        """Return float32 of (rows, outputs, players or pairs), for inputs that are (rows, forest columns)."""
        columns = as_columns(inputs)
        outputs = len(self._forest.bias)
        padded = columns.shape[1]
        # An extra slot takes the unused lanes. The odd stride keeps slots from sharing cache sets.
        out = aligned_zeros((outputs * self.cells + 1) * (padded + LANES)).reshape(-1, padded + LANES)
        for part in self._parts:
            self._add_part(part, columns, len(inputs), out)
        return out[:-1, : len(inputs)].T.reshape(len(inputs), outputs, self.cells)

    def _add_part(self, part: _Part, columns: np.ndarray, row_count: int, out: np.ndarray) -> None:
        """Add one part's attributions to `out`.

        What it rebuilds is freed on return, before the next part needs the room.
        """
        prepared = part.prepared or self._prepare(part)
        padded_rows = columns.shape[1]
        entries = prepared.build() if part.entries is None else part.entries
        for start in range(0, padded_rows, BLOCK_ROWS):
            outcomes = prepared.decide(columns, start, min(start + BLOCK_ROWS, padded_rows))
            prepared.add(entries, outcomes, out, start, row_count - start)


def nodes_of(forest: Forest, player_of: np.ndarray, pairs: bool = False) -> Nodes:
    player = player_of[forest.owner[forest.column]].astype(np.int32)
    players = int(player_of.max()) + 1
    test = number_tests(forest)
    return Nodes(forest.end, forest.parent, test, player, forest.share, forest.value, forest.output, players, pairs)


def _split_into_parts(groups: Groups, background_rows: int) -> Iterator[Groups]:
    """Yield runs of groups that share a strategy and fit in the working memory."""
    bits = groups.bits.astype(np.int64)
    combinations = 2.0 ** np.minimum(bits, 60)
    table_bytes = combinations * (groups.tables * LANES * 4 + 8)
    box_bytes = np.minimum(combinations, background_rows) * (12 + 2 * bits) + bits * background_rows / 4
    outcome_bytes = 3 * BLOCK_ROWS / 8  # neighbours share the tests above them
    needs = np.where(groups.tables > 0, table_bytes, box_bytes) + outcome_bytes
    needs[groups.tables > 0] /= 2  # parts of tables get twice the room: they then share more tests and bundles
    for chosen in map(np.flatnonzero, (groups.tables > 0, groups.tables == SPARSE, groups.tables == BOX)):
        cuts = np.flatnonzero(np.diff(np.cumsum(needs[chosen]) // PART_BYTES)) + 1
        for members in np.split(chosen, cuts) if len(chosen) else []:
            yield Groups(*(field[members] for field in groups))
