"""What a solver is, and what it returns."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from shapjobs.models.base import Rows


@dataclass(frozen=True)
class Credits:
    prediction: np.ndarray  # (rows, outputs), from the model's own library
    base_value: np.ndarray  # (rows, outputs)
    values: np.ndarray  # (rows, outputs, players)
    errors: np.ndarray | None  # like `values`; None where all are exact
    sample_count: np.ndarray  # (rows,)
    tolerance: np.ndarray  # (rows, outputs): how far rounding may take the sum from the prediction

    @classmethod
    def none(cls, outputs: int, players: int) -> "Credits":
        flat = np.zeros((0, outputs))
        return cls(flat, flat, np.zeros((0, outputs, players), np.float32), None, np.zeros(0, np.int64), flat)


class Solver(Protocol):
    method: str
    batch_rows: int  # how many rows it likes to get at once

    @property
    def strategy(self) -> str:
        """How it works and what it keeps in memory, for `plan`."""

    def solve(self, rows: Rows, prediction: np.ndarray) -> Credits: ...
