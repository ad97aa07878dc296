"""What a model's steps make of the rows, and which feature each resulting column is made from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from shapjobs.errors import running_model


class Unsupported(Exception):
    """Says which step keeps a model from being read as margins and a head."""


@dataclass(frozen=True, eq=False)
class Inputs:
    """A table on its way through a model. Many parts may read it, and it is made once for a batch."""

    make: Callable[[Any], Any]  # from the source's table or, without a source, from the rows
    source: "Inputs | None"
    owners: np.ndarray  # the feature that each column is made from
    linear: bool = True  # whether each column is a constant plus a multiple of its feature
    unsupported: str | None = None  # why the owners are unknown
    picks: np.ndarray | None = None  # if it only picks some of the source's columns
    _dense: dict[type, "Inputs"] = field(default_factory=dict)

    @classmethod
    def of_features(cls, make: Callable[[Any], Any], count: int) -> "Inputs":
        return cls(make, None, np.arange(count))

    def then(self, make: Callable[[Any], Any], sources: Sequence[int] | np.ndarray, linear: bool = False) -> "Inputs":
        """After a step that makes its column i from the column `sources[i]` alone."""
        if self.unsupported:
            return self.untraced(self.unsupported)
        return Inputs(make, self, self.owners[np.asarray(sources, np.int64)], self.linear and linear)

    def untraced(self, unsupported: str) -> "Inputs":
        return Inputs(self.make, self.source, self.owners, False, self.unsupported or unsupported)

    def pick(self, columns: np.ndarray) -> "Inputs":
        if self.unsupported:
            return self
        return Inputs(lambda table: _picked(table, columns), self, self.owners[columns], self.linear, picks=columns)

    def as_numbers(self, dtype: type) -> tuple["Inputs", np.ndarray]:
        """A dense matrix, and where these columns are in it. The members of a bagged model share one."""
        if self.source and self.picks is not None:
            matrix, columns = self.source.as_numbers(dtype)
            return matrix, columns[self.picks]
        everything = np.arange(len(self.owners))
        if dtype not in self._dense:
            self._dense[dtype] = self.then(lambda table: dense(table, dtype), everything, linear=True)
        return self._dense[dtype], everything

    def table(self, rows: Any, made: dict["Inputs", Any]) -> Any:
        if self not in made:
            with running_model():
                made[self] = self.make(self.source.table(rows, made) if self.source else rows)
        return made[self]


def dense(table: Any, dtype: type) -> np.ndarray:
    if hasattr(table, "iloc"):  # NumPy cannot convert pandas' NA
        return table.to_numpy(dtype, na_value=np.nan)
    return np.asarray(table.astype(dtype).toarray() if sparse.issparse(table) else table, dtype)


def _picked(table: Any, columns: np.ndarray) -> Any:
    return table.tocsr()[:, columns] if sparse.issparse(table) else np.asarray(table)[:, columns]
