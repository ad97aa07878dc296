"""Defines what is measured in a row pair, and enumerates its coalitions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from shapjobs.common.jit import kernel
from shapjobs.games.game import PLAY_CELLS, Game, RowPairs, coalition_values_in_steps
from shapjobs.models.encoding.rows import Rows
from shapjobs.solvers.attributions import ALL_OUTPUTS, Needs

MAX_ENUMERATED = 20  # players


@dataclass(frozen=True)
class PlayedRows:
    """Holds a batch of rows with the two ends of each row's game."""

    rows: Rows
    full: np.ndarray  # (rows, outputs): the value of all players together
    base: np.ndarray  # (rows, outputs): the value of none, as a mean over the row's row pairs
    noise: np.ndarray  # (rows, outputs): a difference this small is the model's rounding, and counts as none
    needs: Needs = ALL_OUTPUTS

    def take(self, chosen: np.ndarray) -> "PlayedRows":
        return PlayedRows(self.rows.take(chosen), self.full[chosen], self.base[chosen], self.noise[chosen])


class Measure(ABC):
    """Measures Shapley values or interactions in row pairs, by sampling or by enumeration.

    Both ways take `active` as (row pairs, players), and return (row pairs, outputs, cells).
    """

    name: str
    cells: int
    sums_up = False  # whether the cells add up to the full coalition's value less the empty one's
    balances = False  # whether a set of draws can be chosen to balance each other

    def __init__(self, game: Game) -> None:
        self.game = game

    @abstractmethod
    def cost(self, players: np.ndarray) -> np.ndarray:
        """Return how many coalitions `sample` plays for this number of active players."""

    @abstractmethod
    def exposed(self, active: np.ndarray) -> np.ndarray:
        """Return which cells can be other than 0, as (row pairs, cells)."""

    @abstractmethod
    def sample(self, batch: PlayedRows, row_pairs: RowPairs, active: np.ndarray) -> np.ndarray:
        """Return an unbiased estimate from one draw and its mirror image."""

    def sample_sets(self, batch: PlayedRows, row_pairs: RowPairs, active: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the mean over a balanced set of `counts` draws. Only a measure that `balances` needs this."""
        raise NotImplementedError

    @abstractmethod
    def divide(self, coalition_values: np.ndarray, active: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return exact results from the values of all coalitions.

        `coalition_values` has each row pair's coalitions in turn, counting in binary over its active players.
        """

    def enumerate(self, batch: PlayedRows, row_pairs: RowPairs, active: np.ndarray) -> np.ndarray:
        sizes = 1 << active.sum(axis=1)
        cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // (PLAY_CELLS // self.game.players + 1))) + 1
        steps = np.split(np.arange(len(row_pairs)), cuts)
        return np.concatenate([self._enumerate(batch, row_pairs.take(i), active[i], sizes[i]) for i in steps])

    def _enumerate(self, batch: PlayedRows, row_pairs: RowPairs, active: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        last = np.cumsum(sizes) - 1
        coalition_values = np.empty((sizes.sum(), len(self.game.base)))
        between = np.ones(sizes.sum(), np.bool_)
        coalition_values[last] = batch.full[row_pairs.row]
        coalition_values[last - sizes + 1] = self.game.empties(batch.rows, row_pairs)
        between[last] = between[last - sizes + 1] = False
        inner = np.maximum(sizes - 2, 0)
        row_pair = np.repeat(np.arange(len(row_pairs)), inner)
        known = _inner_coalitions(active, inner.sum())
        coalition_values[between] = coalition_values_in_steps(self.game, batch.rows, row_pairs, row_pair, known)
        return self.divide(coalition_values, active, batch.noise[row_pairs.row])


@kernel
def _inner_coalitions(active: np.ndarray, count: int) -> np.ndarray:
    """List every coalition of each row pair's active players, but the empty and the full one."""
    known = np.zeros((count, active.shape[1]), np.bool_)
    at = 0
    for row_pair in range(len(active)):
        players = np.flatnonzero(active[row_pair])
        for subset in range(1, (1 << len(players)) - 1):
            for bit in range(len(players)):
                known[at, players[bit]] = subset >> bit & 1
            at += 1
    return known
