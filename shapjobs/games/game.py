"""A game gives a worth to each coalition of players. Solvers that work on any model see nothing else."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from shapjobs.games.fill import Fill
from shapjobs.models.base import Model, Rows

PLAY_CELLS = 2_000_000  # in one call to the model: enough to hide its overhead, in a few tens of MB


@dataclass(frozen=True)
class Scenes:
    """A scene is one explained row against one stand-in. A game is the mean of its row's scenes."""

    row: np.ndarray
    stand_in: np.ndarray
    key: np.ndarray  # seeds whatever is drawn in the scene

    def __len__(self) -> int:
        return len(self.row)

    def take(self, chosen: np.ndarray | slice) -> "Scenes":
        return Scenes(self.row[chosen], self.stand_in[chosen], self.key[chosen])


class Game(ABC):
    draws = False  # whether a worth depends on the scene's key, so that no finite sum is exact

    def __init__(self, model: Model, fill: Fill) -> None:
        assert fill.rows is not None
        self.model, self.fill, self.background = model, fill, fill.rows
        self.players = len(model.features)
        self.columns = np.arange(self.players)  # one feature of each player
        self.base = fill.predictions.mean(axis=0)
        self.empty = self.base[None]  # (stand-ins, outputs): the worth of the empty coalition
        self.relevant = np.ones(self.players, np.bool_)  # False for a player that provably never matters

    @abstractmethod
    def worths(self, rows: Rows, scenes: Scenes, scene: np.ndarray, known: np.ndarray) -> np.ndarray:
        """(coalitions, outputs). Coalition i has the players `known[i]`, in the scene numbered `scene[i]`."""

    def active(self, rows: Rows, scenes: Scenes) -> np.ndarray:
        """(scenes, players): False where a player provably changes no worth in that scene."""
        return np.tile(self.relevant, (len(scenes), 1))

    def empties(self, rows: Rows, scenes: Scenes) -> np.ndarray:
        """(scenes, outputs): the worth of the empty coalition."""
        return self.empty[scenes.stand_in]

    def bases(self, rows: Rows) -> np.ndarray:
        """(rows, outputs): its mean over each row's scenes."""
        return np.tile(self.base, (len(rows), 1))

    def stretches(self, rows: Rows) -> np.ndarray:
        """(rows, outputs): about how many times as large a row's credits are as they would be without its offset."""
        if rows.offset is None:
            return np.ones((len(rows), len(self.base)))
        ends = self.fill.predictions.min(axis=0), self.fill.predictions.max(axis=0)
        low, high = (self.model.scale.shifted(end, rows.offset) for end in ends)
        return (high - low) / np.maximum(ends[1] - ends[0], np.finfo(float).tiny)

    def screen(self, rows: Rows, problems: dict[int, str]) -> None:
        """Note the rows that this fill cannot serve."""
        return None

    def unmatched(self, rows: Rows, known: np.ndarray) -> np.ndarray | None:
        """For a fill that looks up equal rows: each row's share of these coalitions that found none."""
        return None


class Wrapper(Game):
    """A game made from another."""

    def __init__(self, inner: Game) -> None:
        super().__init__(inner.model, inner.fill)
        self.inner, self.draws, self.empty = inner, inner.draws, inner.empty
        self.players, self.columns, self.relevant = inner.players, inner.columns, inner.relevant

    def empties(self, rows: Rows, scenes: Scenes) -> np.ndarray:
        return self.inner.empties(rows, scenes)

    def bases(self, rows: Rows) -> np.ndarray:
        return self.inner.bases(rows)

    def screen(self, rows: Rows, problems: dict[int, str]) -> None:
        self.inner.screen(rows, problems)

    def unmatched(self, rows: Rows, known: np.ndarray) -> np.ndarray | None:
        return self.inner.unmatched(rows, known)


def worths_in_steps(game: Game, rows: Rows, scenes: Scenes, scene: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`game.worths` in bounded memory."""
    step = max(PLAY_CELLS // len(game.model.features), 1)
    worths = np.empty((len(scene), len(game.base)))
    for i in range(0, len(scene), step):
        worths[i : i + step] = game.worths(rows, scenes, scene[i : i + step], known[i : i + step])
    return worths
