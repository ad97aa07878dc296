"""From the scatter of a row's draws to a standard error whose interval of ±1.96 holds 95% of the time."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from shapjobs.jit import kernel

STUDENT_DEGREES = 1000


@dataclass(frozen=True)
class Tally:
    """Draws come in couples of two with the same distribution, so half their difference is pure noise."""

    total: np.ndarray  # (rows, outputs, cells): the weighted sum of the couples' means
    squares: np.ndarray  # of the weighted half differences
    fourths: np.ndarray
    moved: np.ndarray  # the couples whose difference was not 0
    exposed: np.ndarray  # (rows, cells): whether any draw could have borne on the cell
    couples: np.ndarray  # (rows,) that were drawn

    @classmethod
    def empty(cls, rows: int, outputs: int, cells: int) -> "Tally":
        total, squares, fourths, moved = np.zeros((4, rows, outputs, cells))
        return cls(total, squares, fourths, moved, np.zeros((rows, cells), np.bool_), np.zeros(rows, np.int64))

    def add_exact(self, row: np.ndarray, weight: np.ndarray, values: np.ndarray) -> None:
        np.add.at(self.total, row, weight[:, None, None] * values)

    def add_couples(self, row: np.ndarray, weight: np.ndarray, draws: np.ndarray, exposed: np.ndarray) -> None:
        _add(self.total, self.squares, self.fourths, self.moved, row, weight, draws)
        starts = np.flatnonzero(np.diff(row, prepend=-1))
        self.exposed[row[starts]] |= np.logical_or.reduceat(exposed, starts)
        self.couples[row[starts]] += np.diff(starts, append=len(row))

    def jolts(self) -> np.ndarray:
        """The typical square of the differences that make up the variance. It is large where they are rare."""
        return np.divide(self.fourths, self.squares, out=np.zeros_like(self.squares), where=self.squares > 0)


@kernel
def _add(
    total: np.ndarray,
    squares: np.ndarray,
    fourths: np.ndarray,
    moved: np.ndarray,
    row: np.ndarray,
    weight: np.ndarray,
    draws: np.ndarray,
) -> None:
    for couple in range(len(row)):
        for output in range(draws.shape[1]):
            for cell in range(draws.shape[2]):
                first, second = draws[2 * couple, output, cell], draws[2 * couple + 1, output, cell]
                square, at = (weight[couple] * (first - second) / 2) ** 2, (row[couple], output, cell)
                total[at] += weight[couple] * (first + second) / 2
                squares[at] += square
                fourths[at] += square * square
                moved[at] += abs(first - second) > 1e-9 * abs(first + second)


def standard_errors(tally: Tally, weight: float, usual_jolts: np.ndarray | None, visiting: bool) -> np.ndarray:
    """The sample's variance, widened for the few draws behind it and for rare jolts that it may have missed.

    `usual_jolts` are those of the background's own rows; without any, a row's other cells stand in.
    Where each background row is visited, all noise comes from interactions, which are rarer and more skewed.
    The weights are fitted to coverage, and benchmarks/intervals.py tries them on other rows and seeds.
    """
    jolts, couples = tally.jolts(), tally.couples[:, None, None]
    if usual_jolts is None:
        missed = np.ma.median(np.ma.masked_where(tally.moved == 0, jolts), axis=2, keepdims=True).filled(0) / 3
    else:
        missed = usual_jolts * (0.35 / (1 + tally.moved) + (0.5 if visiting else 0.1) * couples / (couples + 30))
    student = _student_factors()[np.clip(tally.moved, 2, STUDENT_DEGREES).astype(np.int64)]
    return np.sqrt(student**2 * tally.squares + jolts / 4 + missed) / weight


@cache
def _student_factors() -> np.ndarray:
    from scipy.special import stdtrit

    return stdtrit(np.arange(STUDENT_DEGREES + 1), 0.975) / 1.96
