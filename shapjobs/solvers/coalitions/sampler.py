"""Holds the general sampler, which averages over a row's row pairs and needs nothing from a model but predictions."""

from dataclasses import replace
from functools import partial

import numpy as np

from shapjobs.games.fits import Arrays, Fits
from shapjobs.games.game import PLAY_CELLS, RowPairs
from shapjobs.models.encoding.row_hashes import mixed
from shapjobs.solvers.coalitions.budget import Budget
from shapjobs.solvers.coalitions.control import fit_control_variates, for_offsets
from shapjobs.solvers.coalitions.designs import MOST_ORDERS
from shapjobs.solvers.coalitions.errors import PilotNoise, Tally
from shapjobs.solvers.coalitions.measure import MAX_ENUMERATED, Measure, PlayedRows
from shapjobs.solvers.coalitions.rounds import Estimate, RoundSampler

PILOT_DRAW_PAIRS = (64, 1024)  # the fewest and the most
PILOT_COALITIONS = 120_000
FEWEST_SETS = 48  # pairs of balanced sets in a round, so that their differences still measure the noise
ENUMERATION_SLACK = 1.25  # an exact row pair is worth a few more predictions than its draws would take


class GeneralSampler(RoundSampler):
    """Samples any game.

    A round that has a pair of draws for every background row is stratified by those rows. A smaller round picks
    background rows at random.
    """

    def __init__(self, measure: Measure, budget: Budget, background: PlayedRows, fits: Fits) -> None:
        super().__init__(measure.game, budget, measure.cells, len(measure.game.empty))
        self._measure = measure
        self._background = background
        self._background_rows = len(self._game.empty)
        self._control_variates = None
        sizes = [*self.rounds, *budget.settling_rounds(sum(self.rounds), self._background_rows)]
        if measure.sums_up and min(self.rounds) < self._background_rows:
            (self._control_variates,) = fits.once("control variates", self._fit_control_variates)
        self._pilot_noise: dict[bool, PilotNoise] = {}
        for stratified in set(map(self._is_stratified, sizes)) if budget.samples and len(background.rows) > 1 else ():
            squares, fourths = fits.once(
                f"{measure.name} {stratified} noise", partial(self._measure_pilot_noise, stratified)
            )
            self._pilot_noise[stratified] = PilotNoise(squares, fourths, stratified)

    @property
    def strategy(self) -> str:
        if self._background_rows == 1:
            return ""
        whole = min(self.rounds) >= self._background_rows
        return ", over every background row" if whole else ", against background rows drawn at random"

    def estimate(self, batch: PlayedRows, keys: np.ndarray) -> Estimate:
        def play(unfinished: np.ndarray, keys: np.ndarray, done: int, size: int, tally: Tally) -> PilotNoise | None:
            self._draw_round(batch, keys, unfinished, done, size, tally)
            return self._pilot_noise.get(self._is_stratified(size))

        return self.in_rounds(batch, keys, play)

    def _is_stratified(self, size: int) -> bool:
        return size >= self._background_rows and not self._game.draws

    def _draw_round(
        self, batch: PlayedRows, keys: np.ndarray, unfinished: np.ndarray, done: int, size: int, tally: Tally
    ) -> None:
        """Add a round of `size` pairs of draws to the tally of each unfinished row, after the `done` earlier pairs."""
        slots = self._slots(size)
        step = max(self._draw_pairs_at_once() * slots // size, 1)
        for start in range(0, len(unfinished) * slots, step):
            position, slot = np.divmod(np.arange(start, min(start + step, len(unfinished) * slots)), slots)
            row = unfinished[position]
            key = mixed(np.repeat(keys[row], 2), (2 * (done + slot[:, None]) + [0, 1]).ravel().astype(np.uint64))
            if self._is_stratified(size):
                self._draw_stratified(batch, row, slot, key, size, tally)
            else:
                self._draw_at_random(batch, row, key, tally)

    def _slots(self, size: int) -> int:
        """Return how many pairs of draws, or slots, make up a round of this size.

        With fewer slots than `size`, each draw is a balanced set of several orders.
        """
        if not (self._measure.balances and self._is_stratified(size)):
            return size
        turns = -(-size // self._background_rows)
        return min(
            max(-(-turns // MOST_ORDERS), -(-FEWEST_SETS // self._background_rows)) * self._background_rows, size
        )

    def _draw_pairs_at_once(self) -> int:
        players = self._game.players
        cells = max(int(self._measure.cost(np.array(players))) * players, len(self._game.base) * self._measure.cells)
        return max(PLAY_CELLS // (2 * max(cells, 16)), 1)

    def _draw_stratified(
        self, batch: PlayedRows, row: np.ndarray, slot: np.ndarray, key: np.ndarray, size: int, tally: Tally
    ) -> None:
        """Make a pair of draws for each `row` and `slot` of a stratified round. `key` has two keys for each slot.

        Slots cycle through the background rows, and a turn is one such cycle. A row pair is enumerated instead, on its
        first turn, if that costs little more than its draws for the whole round.
        """
        turn, background_row = np.divmod(slot, self._background_rows)
        fewest, left_over = divmod(size, self._background_rows)
        turns = np.where(background_row < left_over, fewest + 1, fewest)
        row_pairs = RowPairs(row, background_row, key[::2])
        active = self._game.active(batch.rows, row_pairs)
        players = active.sum(axis=1)
        affordable = 2.0 ** np.minimum(players, 60) - 2 <= ENUMERATION_SLACK * 2 * turns * self._measure.cost(players)
        is_enumerated = (affordable & (players <= MAX_ENUMERATED)) | self._budget.enumerates
        enumerate_now = is_enumerated & (turn == 0)
        if enumerate_now.any():
            exact = self._measure.enumerate(batch, row_pairs.take(enumerate_now), active[enumerate_now])
            tally.add_exact(row[enumerate_now], np.full(len(exact), size / self._background_rows), exact)
        drawn = np.flatnonzero(~is_enumerated)
        if len(drawn):
            twice = np.repeat(drawn, 2)
            draw_pairs = replace(row_pairs.take(twice), key=key[np.repeat(~is_enumerated, 2)])
            sets = -(-self._slots(size) // self._background_rows)  # for each background row; they share out its turns
            orders = -((turn - turns) // sets)
            if self._slots(size) < size:
                draws = self._measure.sample_sets(batch, draw_pairs, active[twice], orders[twice])
            else:
                draws = self._measure.sample(batch, draw_pairs, active[twice])
            weight = size / self._background_rows / turns * orders
            tally.add_draw_pairs(row[drawn], weight[drawn], draws, self._measure.exposed(active[drawn]), orders[drawn])

    def _draw_at_random(self, batch: PlayedRows, row: np.ndarray, key: np.ndarray, tally: Tally) -> None:
        """Draw against random background rows, and add their control variates."""
        row_pairs = RowPairs(np.repeat(row, 2), (key % np.uint64(self._background_rows)).astype(np.int64), key)
        play = self._measure.enumerate if self._budget.enumerates else self._measure.sample
        draws = play(batch, row_pairs, self._game.active(batch.rows, row_pairs))
        if self._control_variates is not None and batch.rows.offset is not None:
            draws += for_offsets(self._control_variates, self._game, batch, row_pairs)
        elif self._control_variates is not None:
            draws += self._control_variates[row_pairs.background_row]
        exposed = np.repeat(self._measure.exposed(self._game.relevant[None]), len(row), axis=0)
        tally.add_draw_pairs(row, np.ones(len(row)), draws, exposed)

    def _fit_control_variates(self) -> Arrays:
        return (fit_control_variates(self._measure, self._background, self._game.columns, self._budget.seed),)

    def _measure_pilot_noise(self, stratified: bool) -> Arrays:
        """Explain random background rows, and return the mean squares and fourth powers for a `PilotNoise`.

        These reveal rare large differences that a row's own few draws may miss.
        """
        players = np.array(self._game.players)
        random = np.random.default_rng([self._budget.seed, 1])
        cost = 2.0**players if self._budget.enumerates else self._measure.cost(players) + 1
        count = int(np.clip(PILOT_COALITIONS / (2 * cost), *PILOT_DRAW_PAIRS))
        step = self._draw_pairs_at_once()
        sums = np.zeros((2, len(self._game.base), self._measure.cells))
        for size in (min(step, count - start) for start in range(0, count, step)):
            pilot_rows = self._background.take(random.integers(len(self._background.rows), size=size))
            tally = Tally.empty(size, *sums.shape[1:])
            key = random.integers(2**64, size=2 * size, dtype=np.uint64)
            if stratified:
                self._draw_stratified(
                    pilot_rows,
                    np.arange(size),
                    random.integers(self._background_rows, size=size),
                    key,
                    self._background_rows,
                    tally,
                )
            else:
                self._draw_at_random(pilot_rows, np.arange(size), key, tally)
            sums += np.nan_to_num([tally.squares, tally.fourths], posinf=0).sum(axis=1) / count
        return tuple(sums)
