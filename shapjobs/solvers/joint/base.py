"""Defines the interface of a joint part's solver."""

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
        """Return what the part adds to the margins, as (rows, margins)."""

    def prepared(self, rows: Rows) -> list[np.ndarray]:
        """Return the arrays that attributions and sampling need for these rows. Each array's first axis is the rows."""

    def attributions(self, prepared: list[np.ndarray]) -> np.ndarray:
        """Return the part's attributions, as (rows, margins, players)."""


@cache
def coalition_weights(players: int) -> np.ndarray:
    """Return the matrix that turns the values of all coalitions, counting in binary, into Shapley values."""
    member = np.arange(2**players)[:, None] >> np.arange(players) & 1
    by_size = np.array([1 / (players * math.comb(players - 1, size)) for size in range(players)] + [0])
    size = member.sum(axis=1, keepdims=True)
    return np.where(member, by_size[size - 1], -by_size[size])


def players_of(features: Any, player_of: np.ndarray) -> tuple[int, ...]:
    """Return the distinct players of these features, in order."""
    return tuple(sorted({int(player_of[feature]) for feature in features}))
