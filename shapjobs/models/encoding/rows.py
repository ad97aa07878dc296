"""Rows as the solvers work on them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:  # `show` has no time to import pandas
    import pandas as pd

    from shapjobs.models.encoding.codecs import ColumnCodec


class Problem(NamedTuple):
    """Says why one row cannot be explained."""

    text: str
    column: str | None = None  # the one to blame, where that is known
    is_in_model: bool = False  # whether the model itself has failed on the row


Problems = dict[int, Problem]
"""The problems of some rows, by each row's place in its batch."""


@dataclass(frozen=True)
class Rows:
    """Holds rows as numbers, one column for each of the model's features. A category is its code."""

    values: np.ndarray  # (rows, features)
    offset: np.ndarray | None = None  # (rows,)
    problems: Problems = field(default_factory=dict)  # why the model cannot take a row
    codecs: tuple["ColumnCodec", ...] = ()  # the way back to typed columns, for a model that takes a frame
    repack: Callable[["pd.DataFrame"], Any] | None = None  # and from that frame to the user's own kind of container
    keys: np.ndarray | None = None  # (rows,): a hash of each row's values, to seed its draws
    given: "pd.DataFrame | None" = None  # the same rows as the user's code would pass them, for the check
    made: dict[Any, Any] | None = None  # the tables that the model's steps make of `given`, if they run only once
    sides: tuple["Rows", ...] = ()  # for a difference of models: how each encodes its own, with no rows
    net_inputs: tuple[np.ndarray, ...] = ()  # (rows, columns) for each of the model's nets, once a game has made them

    def __len__(self) -> int:
        return len(self.values)

    def take(self, chosen: np.ndarray | slice) -> "Rows":
        return replace(
            self,
            values=self.values[chosen],
            offset=None if self.offset is None else self.offset[chosen],
            problems={},
            made=None,
            net_inputs=tuple(columns[chosen] for columns in self.net_inputs),
            keys=None if self.keys is None else self.keys[chosen],
            given=None if self.given is None else self.given.iloc[chosen].reset_index(drop=True),
        )

    def in_steps(self, step: int) -> Iterator["Rows"]:
        """Yield the rows so many at a time. If they fit one step, it yields this very object."""
        return (self.take(slice(i, i + step)) for i in range(0, len(self), step)) if len(self) > step else iter([self])

    def holding(self, values: np.ndarray) -> "Rows":
        """Return other rows in the same encoding, with no offset."""
        return Rows(values, codecs=self.codecs, repack=self.repack, sides=self.sides)


def note_problem(problems: Problems, faulty: np.ndarray, column: str, text: str) -> None:
    """Give each faulty row a problem with this column, unless the row has a problem already."""
    for row in faulty.nonzero()[0]:
        problems.setdefault(int(row), Problem(text, column))
