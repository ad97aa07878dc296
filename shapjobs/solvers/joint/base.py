"""What the solver of a joint part is."""

import math
from functools import cache
from typing import Any, Protocol

import numpy as np

from shapjobs.models.encoding.rows import Rows


class JointSolver(Protocol):
    batch_rows: int
    kept_bytes: int
    strategy: str  # in words, for `plan`

    def values(self, rows: Rows) -> np.ndarray:
        """(rows, margins): the part itself."""

    def prepared(self, rows: Rows) -> list[np.ndarray]:
        """What the other methods need of these rows. The first axis of each array is the rows'."""

    def attributions(self, prepared: list[np.ndarray]) -> np.ndarray:
        """(rows, margins, players)."""


@cache
def coalition_weights(players: int) -> np.ndarray:
    """(coalitions, players): from the values of all coalitions, counting in binary, to Shapley values."""
    member = np.arange(2**players)[:, None] >> np.arange(players) & 1
    by_size = np.array([1 / (players * math.comb(players - 1, size)) for size in range(players)] + [0])
    size = member.sum(axis=1, keepdims=True)
    return np.where(member, by_size[size - 1], -by_size[size])


def players_of(features: Any, player_of: np.ndarray) -> tuple[int, ...]:
    return tuple(sorted({int(player_of[feature]) for feature in features}))
