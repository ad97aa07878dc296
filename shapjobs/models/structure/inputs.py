"""Defines what a model's steps make of the rows, and which features each resulting column is made from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from scipy import sparse

from shapjobs.errors import running_model

Reads = frozenset[int]  # the features that one column is made from


class Unsupported(Exception):
    """Some step keeps a model from being read as margins and a head. The message says which."""


class Expansion(Protocol):
    """Writes a table's columns in terms of earlier tables. It is the interface of `polynomial.Polynomial`."""

    @property
    def is_linear(self) -> bool: ...

    def pick(self, columns: np.ndarray) -> Self: ...

    def as_linear(self) -> tuple["Inputs", np.ndarray, np.ndarray]: ...

    def weighed(self, weights: np.ndarray) -> list[Any]: ...


@dataclass(frozen=True, eq=False)
class Inputs:
    """Describes the table at one stage of a model's preprocessing: how to make it, and what its columns read.

    Many parts may read the same table, which is made once for a batch.

    A column that reads several features, such as a ratio, is called joint.
    """

    make: Callable[[Any], Any]  # makes this table from the source's table or, without a source, from the rows
    source: "Inputs | None"
    reads: tuple[Reads, ...]
    linear: bool = True  # whether each column is a constant plus a multiple of its feature
    unsupported: str | None = None  # why it is not known what the columns read
    picks: np.ndarray | None = None  # the indices of the source's columns, if this table only selects those
    names: tuple[str, ...] | None = None  # the columns' names, if the table is known to be a frame
    mixed_by: str | None = None  # what made the widest joint columns, in words
    traced: bool = False  # whether `reads` comes from tracing the user's own code
    make_joint: Callable[[Any], Any] | None = None  # a quicker `make`, which may get only the joint columns right
    polynomial: Expansion | None = None
    _dense: dict[type, "Inputs"] = field(default_factory=dict, init=False)

    @classmethod
    def of_features(cls, make: Callable[[Any], Any], count: int) -> "Inputs":
        return cls(make, None, tuple(frozenset([feature]) for feature in range(count)))

    @cached_property
    def owners(self) -> np.ndarray:
        """Return the feature that each column is made from. For a joint column, it is the first of them."""
        return np.array([min(reads, default=0) for reads in self.reads], np.int64)

    @cached_property
    def joint(self) -> np.ndarray:
        return np.array([len(reads) > 1 for reads in self.reads], np.bool_)

    def then(self, make: Callable[[Any], Any], sources: Sequence[int] | np.ndarray, linear: bool = False) -> "Inputs":
        """Return the table after a step that makes its column i from the column `sources[i]` alone."""
        if self.unsupported:
            return self
        return self.followed_by(make, [self.reads[source] for source in sources], linear)

    def followed_by(self, make: Callable[[Any], Any], reads: Sequence[Reads], linear: bool = False) -> "Inputs":
        """Return the table after any step, whose columns read these features."""
        return Inputs(make, self, tuple(reads), self.linear and linear, mixed_by=self.mixed_by, traced=self.traced)

    def untraced(self, unsupported: str) -> "Inputs":
        """Return this table marked as one whose columns' features are unknown, for the reason `unsupported`."""
        return replace(self, linear=False, unsupported=self.unsupported or unsupported, polynomial=None)

    def pick(self, columns: np.ndarray) -> "Inputs":
        if self.unsupported:
            return self
        picked = self.then(lambda table: _picked(table, columns), columns, linear=True)
        return replace(picked, picks=columns, polynomial=self.polynomial and self.polynomial.pick(columns))

    def as_numbers(self, dtype: type) -> tuple["Inputs", np.ndarray]:
        """Return a dense matrix, and the indices of these columns in it. A bagged model's members share the matrix."""
        if self.source and self.picks is not None:
            matrix, columns = self.source.as_numbers(dtype)
            return matrix, columns[self.picks]
        everything = np.arange(len(self.reads))
        if dtype not in self._dense:
            self._dense[dtype] = self.then(lambda table: dense(table, dtype), everything, linear=True)
        return self._dense[dtype], everything

    def table(self, rows: Any, made: dict["Inputs", Any], only_joint: bool = False) -> Any:
        """Make the table for some rows. `made` caches the tables that have been made for the same rows."""
        if self not in made:
            make = (only_joint and self.make_joint) or self.make
            with running_model():
                made[self] = make(self.source.table(rows, made, only_joint) if self.source else rows)
        return made[self]


def side_by_side(tables: Sequence[Inputs]) -> Inputs:
    """Join some tables into one dense matrix of float64."""

    def make(rows: Any) -> np.ndarray:
        made: dict[Inputs, Any] = {}
        return np.hstack([dense(part.table(rows, made), np.float64).reshape(len(rows), -1) for part in tables])

    reads = tuple(reads for part in tables for reads in part.reads)
    mixed_by = next((part.mixed_by for part in tables if part.mixed_by), None)
    return Inputs(make, None, reads, False, mixed_by=mixed_by, traced=any(part.traced for part in tables))


def dense(table: Any, dtype: type) -> np.ndarray:
    if hasattr(table, "iloc"):  # NumPy cannot convert pandas' NA
        return table.to_numpy(dtype, na_value=np.nan)
    return np.asarray(table.astype(dtype).toarray() if sparse.issparse(table) else table, dtype)


def _picked(table: Any, columns: np.ndarray) -> Any:
    return table.tocsr()[:, columns] if sparse.issparse(table) else np.asarray(table)[:, columns]
