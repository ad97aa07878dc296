"""Samples each row round by round, until the row is precise enough or its budget is spent."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shapjobs.games.game import Game
from shapjobs.models.encoding.row_hashes import mixed
from shapjobs.solvers.coalitions.budget import Budget
from shapjobs.solvers.coalitions.errors import FOR_PERMUTATIONS, PilotNoise, Tally, standard_errors
from shapjobs.solvers.coalitions.measure import PlayedRows

# Runs one round. Takes the indices of the unfinished rows, all rows' keys, the numbers of pairs of draws made so far
# and to make now, and the tally to add them to. Returns the pilot's noise for such a round, if there was a pilot.
Play = Callable[[np.ndarray, np.ndarray, int, int, Tally], PilotNoise | None]


@dataclass(frozen=True)
class Estimate:
    values: np.ndarray  # (rows, outputs, cells)
    errors: np.ndarray
    samples: np.ndarray  # (rows,)


class RoundSampler(ABC):
    error_constants = FOR_PERMUTATIONS

    def __init__(self, game: Game, budget: Budget, cells: int, unit: int) -> None:
        """Plan the rounds. Where the budget allows, a round has a multiple of `unit` pairs of draws."""
        self._game = game
        self._budget = budget
        self._unit = unit
        self.cells = cells
        self.rounds = budget.rounds(unit)  # the number of pairs of draws in each round

    @property
    @abstractmethod
    def strategy(self) -> str:
        """Return the words that `plan` prints after the number of samples."""

    @abstractmethod
    def estimate(self, batch: PlayedRows, keys: np.ndarray) -> Estimate: ...

    def in_rounds(self, batch: PlayedRows, keys: np.ndarray, play: Play) -> Estimate:
        """Call `play` for each round, on the rows that are not yet precise enough."""
        tally = Tally.empty(len(keys), len(self._game.base), self.cells)
        result = Estimate(np.zeros_like(tally.total), np.zeros_like(tally.total), np.zeros(len(keys), np.int64))
        keys, unfinished = mixed(keys, np.array([self._budget.seed], np.uint64)), np.arange(len(keys))
        rounding = np.maximum(batch.noise, np.finfo(np.float32).tiny)
        done = 0
        settling = self._budget.settling_rounds(sum(self.rounds), self._unit) if batch.needs.in_doubt else []
        for round_number, size in enumerate([*self.rounds, *settling], 1):
            total_before = tally.total.copy()
            draw_pairs_before = tally.draw_pairs.copy()
            pilot_noise = play(unfinished, keys, done, size, tally)
            if pilot_noise and batch.rows.offset is not None:
                pilot_noise = pilot_noise.scaled(self._game.offset_factors(batch.rows))
            done += size
            errors = np.maximum(standard_errors(tally, done, pilot_noise, self.error_constants), rounding[:, :, None])
            errors = np.where(tally.exposed[:, None], errors, 0)  # An error of 0 means that the value is exact.
            result.values[unfinished] = tally.total[unfinished] / done
            result.errors[unfinished] = errors[unfinished]
            result.samples[unfinished] = tally.draw_pairs[unfinished] * self._budget.samples_per_pair
            exact = unfinished[(tally.draw_pairs == draw_pairs_before)[unfinished]]  # this round drew nothing for them
            result.values[exact] = (tally.total - total_before)[exact] / size
            result.errors[exact] = result.samples[exact] = 0
            largest_errors = batch.needs.largest_errors(result.errors, unfinished)
            goes_on = (largest_errors > (self._budget.target or 0)) & (round_number < len(self.rounds))
            if batch.needs.in_doubt:
                goes_on |= (largest_errors > 0) & batch.needs.in_doubt(
                    unfinished, result.values[unfinished], result.errors[unfinished]
                )
            unfinished = unfinished[goes_on]
            if not len(unfinished):
                break
        return result
