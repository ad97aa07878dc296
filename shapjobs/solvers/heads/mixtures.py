"""Which background rows a row is mixed with, and how those fare at each test of the trees."""

import numpy as np

from shapjobs.models.structure.forest import Forest
from shapjobs.solvers.heads.spans import BLOCK, add_trees, packed, scratch_for
from shapjobs.solvers.trees.outcomes import as_columns, decide, distinct_tests
from shapjobs.solvers.trees.simd import WORD

POOL = (256, 4096)  # the least and the most draws from which blocks are cut, unless the background is larger
POOL_OUTCOMES = 2**27


class Mixtures:
    """The background's outcomes are laid out beforehand in sequences, and a block is 32 neighbours in one.

    The first sequence is a shuffle of several copies of the background, so that a block at a random place is a random
    sample. The second has each row twice in turn, for budgets that give every row a pair of draws.
    """

    def __init__(self, forest: Forest, player_of: np.ndarray, background: np.ndarray, seed: int) -> None:
        """`player_of` gives each feature's place among the players that can matter."""
        test, self._tests = distinct_tests(forest)
        self._size = len(background)
        self._trees = packed(forest, test, player_of[forest.owner[forest.column]])
        copies = -(-int(np.clip(POOL_OUTCOMES // (len(self._tests.column) + 1), *POOL)) // self._size)
        pool = np.random.default_rng([seed, 2]).permutation(copies * self._size) % self._size
        self._pool = len(pool)
        self._background = background
        self._sequences = {False: self._laid_out(pool)}

    def _laid_out(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows, carried on around the end, and (blocks, tests) of their outcomes."""
        rows = np.resize(rows, len(rows) + 2 * BLOCK)
        step = 64 * WORD
        parts = (self.outcomes(self._background[rows[i : i + step]]) for i in range(0, len(rows), step))
        return rows, np.concatenate(list(parts))

    def outcomes(self, tested: np.ndarray) -> np.ndarray:
        """(rows / 32, tests): a bit is set where that row goes right."""
        columns = as_columns(tested)
        return np.ascontiguousarray(decide(self._tests, columns, 0, columns.shape[1]).view(np.uint32).T)

    def starts(self, random_bits: np.ndarray, first: int, stratified: bool) -> np.ndarray:
        """Where each block begins, for the draws from `first` on. `random_bits` is (rows, blocks) of random bits."""
        if not stratified:
            return (random_bits % np.uint64(self._pool)).astype(np.int64)
        if True not in self._sequences:
            self._sequences[True] = self._laid_out(np.repeat(np.arange(self._size), 2))
        return np.tile((first + BLOCK * np.arange(random_bits.shape[1])) % (2 * self._size), (len(random_bits), 1))

    def picks(self, starts: np.ndarray, draws: int, stratified: bool) -> np.ndarray:
        """(rows, draws): the background row of each."""
        places = (starts[:, :, None] + np.arange(BLOCK)).reshape(len(starts), -1)
        return self._sequences[stratified][0][np.ascontiguousarray(places[:, :draws])]

    def add(
        self, permutations: np.ndarray, own: np.ndarray, orders: np.ndarray, starts: np.ndarray, stratified: bool
    ) -> None:
        """Add to the permutations how far the trees have moved from the background row. `own` is the rows' outcomes."""
        scratch = scratch_for(self._trees, len(permutations), orders.shape[2], own.shape[1])
        add_trees(self._trees, own, self._sequences[stratified][1], starts, orders, scratch, permutations)
