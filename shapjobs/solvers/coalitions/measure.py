"""Defines what is measured in a row pair, and enumerates its coalitions.

A cell is one result for one output: a player's value, or the interaction of a pair of players. A player is active in a
row pair unless it provably changes no coalition's value there.
"""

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
    """Holds a batch of rows, with the values of each row's full and empty coalitions."""

    rows: Rows
    full: np.ndarray  # (rows, outputs): the value of all players together
    base: np.ndarray  # (rows, outputs): the value of no players, as a mean over the row's row pairs
    noise: np.ndarray  # (rows, outputs): a difference this small is the model's rounding, and counts as 0
    needs: Needs = ALL_OUTPUTS

    def take(self, chosen: np.ndarray) -> "PlayedRows":
        return PlayedRows(self.rows.take(chosen), self.full[chosen], self.base[chosen], self.noise[chosen])


class Measure(ABC):
    """Measures Shapley values or interactions in row pairs, by sampling or by enumeration.

    `sample` and `enumerate` both take `active` as (row pairs, players), and return (row pairs, outputs, cells).
    """

    name: str
    cells: int
    sums_up = False  # whether the cells add up to the full coalition's value less the empty one's
    balances = False  # whether a set of draws can be chosen to balance each other

    def __init__(self, game: Game) -> None:
        self.game = game

    @abstractmethod
    def cost(self, players: np.ndarray) -> np.ndarray:
        """Return how many coalitions `sample` evaluates for this number of active players."""

    @abstractmethod
    def exposed(self, active: np.ndarray) -> np.ndarray:
        """Return which cells can be other than 0, as (row pairs, cells)."""

    @abstractmethod
    def sample(self, batch: PlayedRows, row_pairs: RowPairs, active: np.ndarray) -> np.ndarray:
        """Return an unbiased estimate from one random draw and its antithetic draw."""

    def sample_sets(self, batch: PlayedRows, row_pairs: RowPairs, active: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the mean over a balanced set of `counts` draws. Only a measure that `balances` needs this."""
        raise NotImplementedError

    @abstractmethod
    def from_all_coalitions(self, coalition_values: np.ndarray, active: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return exact results from the values of all coalitions.

        `coalition_values` has each row pair's coalitions in turn, counting in binary over its active players.
        """

    def enumerate(self, batch: PlayedRows, row_pairs: RowPairs, active: np.ndarray) -> np.ndarray:
        """Return exact results by evaluating every coalition of the active players, for a few row pairs at a time."""
        sizes = 1 << active.sum(axis=1)
        cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // (PLAY_CELLS // self.game.players + 1))) + 1
        steps = np.split(np.arange(len(row_pairs)), cuts)
        return np.concatenate([self._enumerate(batch, row_pairs.take(i), active[i], sizes[i]) for i in steps])

    def _enumerate(
        self, batch: PlayedRows, row_pairs: RowPairs, active: np.ndarray, coalition_counts: np.ndarray
    ) -> np.ndarray:
        last = np.cumsum(coalition_counts) - 1
        coalition_values = np.empty((coalition_counts.sum(), len(self.game.base)))
        is_inner = np.ones(coalition_counts.sum(), np.bool_)
        coalition_values[last] = batch.full[row_pairs.row]
        coalition_values[last - coalition_counts + 1] = self.game.empties(batch.rows, row_pairs)
        is_inner[last] = is_inner[last - coalition_counts + 1] = False
        inner_counts = np.maximum(coalition_counts - 2, 0)
        row_pair = np.repeat(np.arange(len(row_pairs)), inner_counts)
        known = _inner_coalitions(active, inner_counts.sum())
        coalition_values[is_inner] = coalition_values_in_steps(self.game, batch.rows, row_pairs, row_pair, known)
        return self.from_all_coalitions(coalition_values, active, batch.noise[row_pairs.row])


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
