"""Defines the interface of a game, which gives each coalition of players a value. Solvers for any model use it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from shapjobs.games.fill import Fill
from shapjobs.models.encoding.rows import Problems, Rows
from shapjobs.models.model import Model

PLAY_CELLS = 2_000_000  # the most cells in one call to the model: enough to hide its overhead, in a few tens of MB


@dataclass(frozen=True)
class RowPairs:
    """Holds row pairs, each an explained row against a background row. A row's game is the mean over its pairs."""

    row: np.ndarray  # an index into the explained rows
    background_row: np.ndarray  # an index into `Game.empty`
    key: np.ndarray  # seeds whatever is drawn in the row pair

    def __len__(self) -> int:
        return len(self.row)

    def take(self, chosen: np.ndarray | slice) -> "RowPairs":
        return RowPairs(self.row[chosen], self.background_row[chosen], self.key[chosen])


class Game(ABC):
    """Gives the value of any coalition of players, for an explained row against a background row."""

    strategy = ""  # what `plan` adds about how coalitions are scored
    draws = False  # whether a coalition value depends on the row pair's key, so that no finite sum is exact

    def __init__(self, model: Model, fill: Fill) -> None:
        assert fill.rows is not None
        self.model = model
        self.fill = fill
        self.background = fill.rows
        self.players = len(model.features)
        self.columns = np.arange(self.players)  # the index of each player's first feature
        self.base = fill.predictions.mean(axis=0)
        # (background rows, outputs): the empty coalition's value. A conditional or causal fill has just one row.
        self.empty = self.base[None]
        self.relevant = np.ones(self.players, np.bool_)  # False for a player that provably never matters

    @abstractmethod
    def coalition_values(self, rows: Rows, row_pairs: RowPairs, row_pair: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Return the value of each coalition, as (coalitions, outputs).

        Coalition i has the players that `known[i]` marks, and `row_pair[i]` is its index into `row_pairs`.
        """

    def ready(self, rows: Rows) -> Rows:
        """Return the rows with anything added that is better computed once for a batch than in each call."""
        return rows

    def active(self, rows: Rows, row_pairs: RowPairs) -> np.ndarray:
        """Return (row pairs, players), with False where a player provably changes no value in that row pair."""
        return np.tile(self.relevant, (len(row_pairs), 1))

    def empties(self, rows: Rows, row_pairs: RowPairs) -> np.ndarray:
        """Return the value of the empty coalition, as (row pairs, outputs)."""
        return self.empty[row_pairs.background_row]

    def bases(self, rows: Rows) -> np.ndarray:
        """Return each row's base value, which is the mean value of its empty coalitions, as (rows, outputs)."""
        return np.tile(self.base, (len(rows), 1))

    def offset_factors(self, rows: Rows) -> np.ndarray:
        """Estimate by what factor each row's model.offset_column scales its attributions, as (rows, outputs)."""
        if rows.offset is None:
            return np.ones((len(rows), len(self.base)))
        ends = self.fill.predictions.min(axis=0), self.fill.predictions.max(axis=0)
        low, high = (self.model.scale.shifted(end, rows.offset) for end in ends)
        return (high - low) / np.maximum(ends[1] - ends[0], np.finfo(float).tiny)

    def screen(self, rows: Rows, problems: Problems) -> None:
        """Add to `problems` each row that this fill cannot serve."""
        return None

    def unmatched(self, rows: Rows, known: np.ndarray) -> np.ndarray | None:
        """Return for each row the share of these coalitions that no background row matches.

        It is None unless the fill's estimator is `matching`.
        """
        return None


class Wrapper(Game):
    """Wraps another game, and forwards to it whatever a subclass does not override.

    The exception is `active`, since a wrapper may change which players matter.
    """

    def __init__(self, inner: Game) -> None:
        super().__init__(inner.model, inner.fill)
        self.inner = inner
        self.draws = inner.draws
        self.strategy = inner.strategy
        self.empty = inner.empty
        self.players = inner.players
        self.columns = inner.columns
        self.relevant = inner.relevant

    def ready(self, rows: Rows) -> Rows:
        return self.inner.ready(rows)

    def empties(self, rows: Rows, row_pairs: RowPairs) -> np.ndarray:
        return self.inner.empties(rows, row_pairs)

    def bases(self, rows: Rows) -> np.ndarray:
        return self.inner.bases(rows)

    def screen(self, rows: Rows, problems: Problems) -> None:
        self.inner.screen(rows, problems)

    def unmatched(self, rows: Rows, known: np.ndarray) -> np.ndarray | None:
        return self.inner.unmatched(rows, known)


def coalition_values_in_steps(
    game: Game, rows: Rows, row_pairs: RowPairs, row_pair: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """Call `game.coalition_values` on a few coalitions at a time, to bound the memory."""
    step = max(PLAY_CELLS // len(game.model.features), 1)
    coalition_values = np.empty((len(row_pair), len(game.base)))
    for i in range(0, len(row_pair), step):
        coalition_values[i : i + step] = game.coalition_values(
            rows, row_pairs, row_pair[i : i + step], known[i : i + step]
        )
    return coalition_values
