"""Defines the interface of a solver, and the attributions that it returns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from shapjobs.models.encoding.rows import Problems, Rows


@dataclass(frozen=True)
class Attributions:
    """Holds the attributions of a batch of rows, with their base values, standard errors and sample counts."""

    prediction: np.ndarray  # (rows, outputs), from the model's own library
    base_value: np.ndarray  # (rows, outputs)
    values: np.ndarray  # (rows, outputs, players)
    errors: np.ndarray | None  # standard errors, shaped like `values`; None if all the values are exact
    sample_count: np.ndarray  # (rows,)
    tolerance: np.ndarray  # (rows, outputs): how far rounding may take the sum from the prediction
    stopped_short: np.ndarray  # (rows,): whether the samples ran out before the target was reached
    unmatched: np.ndarray | None = None  # (rows,): the share of coalitions that matched no background row
    pairs: np.ndarray | None = None  # (rows, outputs, pairs), in the order of numpy.triu_indices
    pair_errors: np.ndarray | None = None

    @cached_property
    def total(self) -> np.ndarray:
        return self.base_value + self.values.sum(axis=2, dtype=np.float64)

    def take(self, chosen: np.ndarray) -> "Attributions":
        return Attributions(*(None if array is None else array[chosen] for array in self._arrays()))  # type: ignore[arg-type]

    def _arrays(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]

    @classmethod
    def join(cls, parts: Sequence["Attributions"]) -> "Attributions":
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(part._arrays() for part in parts), strict=True)
        return cls(*(None if arrays[0] is None else np.concatenate(arrays) for arrays in columns))  # type: ignore[arg-type]

    @classmethod
    def exact(
        cls,
        prediction: np.ndarray,
        base_value: np.ndarray,
        values: np.ndarray,
        tolerance: np.ndarray,
        pairs: np.ndarray | None,
    ) -> "Attributions":
        """Return attributions that took no samples and have no errors."""
        no_samples = np.zeros(len(values), np.int64)
        return cls(prediction, base_value, values, None, no_samples, tolerance, no_samples > 0, pairs=pairs)

    @classmethod
    def none(cls, outputs: int, players: int, pairs: bool) -> "Attributions":
        """Return empty attributions, for a batch of zero rows."""
        flat = np.zeros((0, outputs))
        values = np.zeros((0, outputs, players), np.float32)
        no_pairs = np.zeros((0, outputs, math.comb(players, 2)), np.float32) if pairs else None
        return cls(flat, flat, values, None, np.zeros(0, np.int64), flat, np.zeros(0, np.bool_), pairs=no_pairs)


# Takes some rows' indices in their batch, and their values and standard errors so far.
# Returns True for each of those rows whose reasons are still in doubt.
InDoubt = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Needs(NamedTuple):
    """Says which of a row's results must be precise. This and the job's budget decide how long the row is sampled."""

    outputs: np.ndarray | None = None  # (rows, outputs): True where the errors must reach the target. None means all
    in_doubt: InDoubt | None = None

    def largest_errors(self, errors: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the largest standard error of each of these rows, over the outputs that must be precise."""
        by_output = errors[rows].max(axis=2, initial=0)
        return by_output.max(axis=1, initial=0, where=True if self.outputs is None else self.outputs[rows])


ALL_OUTPUTS = Needs()


class Solver(Protocol):
    """Divides each row's prediction, less the base value, among the players."""

    method: str
    batch_rows: int  # the preferred number of rows for one call of `solve`

    @property
    def strategy(self) -> str:
        """Describe how the solver works and what it keeps in memory, for `plan`."""

    @property
    def kept_bytes(self) -> int:
        """Return the memory that the solver holds between batches, apart from the background's rows."""

    def screen(self, rows: Rows, problems: Problems) -> None:
        """Record a problem for each row that the solver cannot serve."""

    def solve(self, rows: Rows, prediction: np.ndarray, needs: Needs = ALL_OUTPUTS) -> Attributions: ...


def scores_mixtures(solver: Solver) -> bool:
    """Say whether a solver scores mixtures of rows, by enumerating or sampling coalitions.

    Such a solver's values add up to the prediction by construction, so checking their sum proves nothing.
    """
    return solver.method not in ("tree", "additive")
