"""Scores a forest on mixtures. docs/architecture.md calls this the dense kernel."""

from collections.abc import Callable, Sequence

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.models.structure.forest import Forest
from shapjobs.solvers.mixtures.blocks import LANES, LINE, SCORED, Mixtures, as_singles, load_lanes
from shapjobs.solvers.mixtures.decisions import BlockOutcomes, TestedPlayers, mark_live
from shapjobs.solvers.mixtures.descent import LEVEL_WORDS, SCORED_WORDS, DescentScratch, add_leaves
from shapjobs.solvers.mixtures.differences import Differences, compare, packed_outcomes
from shapjobs.solvers.mixtures.pieces import MOST_LEAVES, Pieces, cut_into_pieces
from shapjobs.solvers.trees.entries import aligned_empty
from shapjobs.solvers.trees.leaves import sum_leaves
from shapjobs.solvers.trees.outcomes import distinct_tests
from shapjobs.solvers.trees.simd import store

SUBSET_BYTES = 2**22  # bounds the memory for the outcomes of joint tests

# Takes a slice of the rows. Returns (rows, blocks, subsets, lanes), with 255 where a joint test goes right. A subset is
# the test's players that come from the explained row. Each joint test's subsets follow in turn, counting in binary.
JointOutcomes = Callable[[slice], np.ndarray]


class MixedForest:
    """Holds a forest and its background, laid out for scoring mixtures."""

    def __init__(
        self, forest: Forest, players: Sequence[tuple[int, ...]], background: np.ndarray, precision: np.ndarray
    ) -> None:
        """Lay the forest out. `players` has the players of each column, and `background` is (rows, columns).

        Leaves are rounded to fixed point, finely enough to keep each margin's rounding error within its `precision`.
        """
        test, self._tests = distinct_tests(forest)
        self._players = TestedPlayers.of(players, self._tests.column)
        self._pieces = cut_into_pieces(forest, test, precision)
        self._background = packed_outcomes(self._tests, background)
        self._starts = self._pieces.lowest - sum_leaves(forest, background)
        self._subsets = 2 ** np.diff(self._players.start)[self._players.joint]

    def add(self, tested: np.ndarray, mixtures: Mixtures, joint: JointOutcomes | None = None) -> None:
        """Add to each mixture's margins the forest's value for the mixture, less its value for the background row.

        `tested` is (rows, columns). Only the columns of plain tests matter, since `joint` supplies the other outcomes.
        """
        row_outcomes = packed_outcomes(self._tests, tested)
        rows, blocks, _ = mixtures.picks.shape
        step = max(SUBSET_BYTES // (blocks * LANES * self._subsets.sum()), 1) if len(self._subsets) else rows
        differences, scratch = Differences.between(row_outcomes, self._background), self._scratch()
        spare = aligned_empty((self._subsets.max(initial=0), LANES), np.uint8)
        for part in (slice(start, start + step) for start in range(0, rows, step)):
            subsets = joint(part) if joint else np.zeros((len(row_outcomes[part]), blocks, 0, LANES), np.uint8)
            outcomes = differences._replace(rows=row_outcomes[part]), subsets, spare
            _add(self._pieces, self._players, self._starts, *outcomes, scratch, mixtures.take(part))

    def _scratch(self) -> DescentScratch:
        pieces = self._pieces
        outcomes = aligned_empty(((pieces.decision_start[0] + MOST_LEAVES) * LINE,), np.uint8)
        lines = aligned_empty(((pieces.level.max(initial=0) + 1) * LEVEL_WORDS,), np.uint16)
        sums = aligned_empty((pieces.width * pieces.units.shape[1], 2, SCORED_WORDS), np.uint16)
        return DescentScratch(
            outcomes, outcomes.view(np.uint16), lines, aligned_empty((SCORED_WORDS,), np.uint16), sums
        )


@kernel
def _add(
    pieces: Pieces,
    tests: TestedPlayers,
    starts: np.ndarray,
    differences: Differences,
    subsets: np.ndarray,
    spare: np.ndarray,
    scratch: DescentScratch,
    mixtures: Mixtures,
) -> None:
    """Add the forest's value to the margins of every mixture.

    `starts` is (background rows, margins): `Pieces.lowest`, less the forest's value for that row.
    """
    rows, blocks, octets, margins = mixtures.margins.shape[:4]
    totals = np.empty((margins, SCORED))
    for row, block_index in np.ndindex(rows, blocks):
        picks = mixtures.picks[row, block_index]
        compare(differences, row, picks)
        block = BlockOutcomes(differences.goes_right, differences.differ, subsets[row, block_index], spare)
        mark_live(tests, block, mixtures.live[row, block_index])
        for octet in range(octets):
            _start_totals(starts, picks, totals)
            add_leaves(pieces, tests, block, mixtures.inside[row, block_index, octet], scratch, totals)
            scored = mixtures.margins[row, block_index, octet]
            for at in range(0, totals.size, LANES):
                store(scored, at, load_lanes(scored, at) + as_singles(load_lanes(totals, at)))


@inner
def _start_totals(starts: np.ndarray, picks: np.ndarray, totals: np.ndarray) -> None:
    for margin in range(len(totals)):
        total = totals[margin]
        for lane in range(LANES):
            total[lane] = starts[picks[lane], margin]
        for first in range(LANES, SCORED, LANES):
            store(total, first, load_lanes(total, 0))
