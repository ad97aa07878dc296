"""Explains trees whose tests read several players, against 128 background rows at a time.

For each test and each subset of its players, a mask has a bit for each background row. The bit is set if the test goes
right when that subset comes from the explained row and the others from the background row. `descent` needs no more.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import kernel
from shapjobs.models.structure.forest import Forest
from shapjobs.models.structure.inputs import Unsupported
from shapjobs.solvers.joint.descent import LANES, MOST_ARITY, MaskedNodes, attributions, layout
from shapjobs.solvers.mixtures.blocks import Mixtures, Scorer
from shapjobs.solvers.mixtures.forest import MixedForest
from shapjobs.solvers.trees.outcomes import Tests, as_columns, decide, distinct_tests, number_tests, tests_at
from shapjobs.solvers.trees.simd import WORD, read, write

MOST_BACKGROUND_ROWS = 1024  # the cost grows with them, and the general sampler's does not
BATCH_BYTES = 32 * 2**20
FIRST_CAPACITY = 1021  # states at a node. It is odd, so that the lists of all depths do not share their cache lines

# Takes a column, and a bit mask of its players that come from the explained row.
# Returns the column's value on that mixture of each row pair, as (rows, background rows).
Mixed = Callable[[int, int], np.ndarray]


class _Mixing(NamedTuple):
    """Names one column, and the subset of its players that comes from the explained row."""

    column: int
    subset: int


class MaskedForest:
    def __init__(self, forest: Forest, players: Sequence[tuple[int, ...]], background: np.ndarray, count: int) -> None:
        """Prepare a forest. `players` has each column's players, and `count` is the number of players in the game.

        `background` is (rows, columns).
        """
        self._background_rows = len(background)
        if self._background_rows > MOST_BACKGROUND_ROWS:
            raise Unsupported(
                f"its trees mix columns, which is exact for up to {MOST_BACKGROUND_ROWS:,} background rows"
            )
        self._forest, self._players, self._background = forest, players, background
        self._player_count = count
        test, self._tests = distinct_tests(forest)
        test_players = [players[column] for column in self._tests.column]
        if max(map(len, test_players)) > MOST_ARITY:
            raise Unsupported(f"one of its splits reads more than {MOST_ARITY} columns")
        sizes = np.array([2 ** len(readers) for readers in test_players])
        self._first = np.cumsum(sizes) - sizes  # each test's first mask, in which no player is the explained row's
        self._last = self._first + sizes - 1
        self._nodes: MaskedNodes = layout(forest, test, test_players, self._first)
        self._passes = -(-self._background_rows // LANES)
        self._lay_out_mixings(forest, sizes)
        self._unmixed = np.zeros((self._passes, sizes.sum(), 2), np.uint64)
        outcomes = decide(self._tests, as_columns(background), 0, self._passes * LANES)
        self._unmixed[:, self._first] = outcomes.reshape(-1, self._passes, 2).swapaxes(0, 1)
        row_bytes = self._unmixed.nbytes + len(self._mixings) * self._passes * LANES * background.itemsize
        self.batch_rows = max(BATCH_BYTES // row_bytes, 1)
        self.kept_bytes = self._unmixed.nbytes + sum(np.asarray(array).nbytes for array in self._nodes)

    def _lay_out_mixings(self, forest: Forest, sizes: np.ndarray) -> None:
        """Treat each mixing as a column of its own, so that one call decides the tests of all of them."""
        pairs = sorted(
            (_Mixing(int(column), subset), test)
            for test, column in enumerate(self._tests.column)
            for subset in range(1, sizes[test] - 1)
        )
        self._mixings = sorted({mixing for mixing, _ in pairs})
        column_of = {mixing: i for i, mixing in enumerate(self._mixings)}
        numbers, nodes = np.unique(number_tests(forest), return_index=True)
        tests = tests_at(forest, nodes[numbers >= 0][[test for _, test in pairs]])
        self._mixed_tests: Tests = tests._replace(column=np.array([column_of[mixing] for mixing, _ in pairs], np.int32))
        self._mixed_mask_indices = np.array([self._first[test] + mixing.subset for mixing, test in pairs], np.int64)

    def masks(self, tested: np.ndarray, mixed: Mixed) -> np.ndarray:
        """Return the masks of rows whose own columns are `tested`, as (rows, passes, masks, 2 words)."""
        rows = len(tested)
        masks = np.empty((rows, *self._unmixed.shape), np.uint64)
        masks[:] = self._unmixed
        unmixed_outcomes = decide(self._tests, as_columns(tested), 0, -(-rows // WORD) * WORD)
        goes_right = np.unpackbits(unmixed_outcomes.view(np.uint8), axis=1, bitorder="little")[:, :rows].T
        masks[:, :, self._last] = -goes_right.astype(np.uint64)[:, None, :, None]
        if self._mixings:
            columns = np.zeros((len(self._mixings), rows, self._passes * LANES), tested.dtype)
            for values, mixing in zip(columns, self._mixings, strict=True):
                values[:, : self._background_rows] = mixed(*mixing)
            outcomes = decide(self._mixed_tests, columns.reshape(len(columns), -1), 0, columns[0].size)
            # Two words as one element, which NumPy then moves together.
            by_test = outcomes.view(np.complex128).reshape(len(outcomes), rows, self._passes)
            masks.view(np.complex128)[:, :, self._mixed_mask_indices, 0] = by_test.transpose(1, 2, 0)
        return masks

    def attributions(self, masks: np.ndarray) -> np.ndarray:
        """Return the attributions, as (rows, outputs, players)."""
        sums = np.zeros((len(masks), len(self._forest.bias), self._player_count))
        done, capacity = 0, FIRST_CAPACITY
        while done < len(masks):
            done += attributions(self._nodes, masks[done:], self._background_rows, capacity, sums[done:])
            capacity = 4 * capacity + 1
        return sums / self._background_rows

    def scorer(self, precision: np.ndarray) -> Scorer:
        """Return a function that scores the trees on mixtures, from the rows' own columns and their masks."""
        forest = MixedForest(self._forest, self._players, self._background, precision)
        sizes = self._last - self._first + 1
        joint = np.flatnonzero(np.repeat(sizes > 2, sizes))

        def add(prepared: list[np.ndarray], mixtures: Mixtures) -> None:
            tested, masks = prepared
            forest.add(
                tested, mixtures, lambda part: _picked_bits(masks[part].view(np.uint8), joint, mixtures.picks[part])
            )

        return add


@kernel
def _picked_bits(masks: np.ndarray, wanted: np.ndarray, picks: np.ndarray) -> np.ndarray:
    """Return (rows, blocks, wanted masks, lanes), with 255 where the mask has the bit of the draw's background row."""
    rows, blocks, lanes = picks.shape
    mask_bytes = LANES // 8
    outcomes = np.empty((rows, blocks, len(wanted), lanes), np.uint8)
    for row, block, lane in np.ndindex(rows, blocks, lanes):
        pick = picks[row, block, lane]
        pass_masks, block_bits = masks[row, pick // LANES], outcomes[row, block]
        byte, bit = pick % LANES // 8, pick % 8
        for i in range(len(wanted)):
            write(
                block_bits,
                i * lanes + lane,
                np.uint8(-(np.int64(read(pass_masks, read(wanted, i) * mask_bytes + byte)) >> bit & 1)),
            )
    return outcomes
