"""Defines `Rows`, the encoded form that the solvers work on, and the problems for which a row is rejected."""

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
    column: str | None = None  # the column at fault, if it is known
    is_in_model: bool = False  # whether the model itself has failed on the row


Problems = dict[int, Problem]
"""The problems of some rows, by each row's index in its batch."""


@dataclass(frozen=True)
class Rows:
    """Holds rows as numbers, one column for each of the model's features. A category is its code."""

    values: np.ndarray  # (rows, features)
    offset: np.ndarray | None = None  # (rows,)
    problems: Problems = field(default_factory=dict)  # why the model cannot take a row
    codecs: tuple["ColumnCodec", ...] = ()  # decode `values` into typed columns, for a model that takes a frame
    to_user_container: Callable[["pd.DataFrame"], Any] | None = (
        None  # turns that frame into the user's kind of container
    )
    keys: np.ndarray | None = None  # (rows,): a hash of each row's values, to seed its draws
    user_frame: "pd.DataFrame | None" = None  # the same rows as the user's code would pass them to the model
    made: dict[Any, Any] | None = None  # caches what a pipeline's steps make of that frame, if they run only once
    sides: tuple["Rows", ...] = ()  # for a difference of models: empty rows that hold each model's codecs
    net_inputs: tuple[np.ndarray, ...] = ()  # (rows, columns) for each of the model's nets, cached by `Game.ready`

    def __len__(self) -> int:
        return len(self.values)

    def take(self, chosen: np.ndarray | slice) -> "Rows":
        """Return the chosen rows, without `problems` and without the cache `made`."""
        return replace(
            self,
            values=self.values[chosen],
            offset=None if self.offset is None else self.offset[chosen],
            problems={},
            made=None,
            net_inputs=tuple(columns[chosen] for columns in self.net_inputs),
            keys=None if self.keys is None else self.keys[chosen],
            user_frame=None if self.user_frame is None else self.user_frame.iloc[chosen].reset_index(drop=True),
        )

    def in_steps(self, step: int) -> Iterator["Rows"]:
        """Yield the rows in slices of `step`. If they fit in one slice, yield this object itself."""
        return (self.take(slice(i, i + step)) for i in range(0, len(self), step)) if len(self) > step else iter([self])

    def with_values(self, values: np.ndarray) -> "Rows":
        """Return new rows with these values, in the same encoding and with no offset."""
        return Rows(values, codecs=self.codecs, to_user_container=self.to_user_container, sides=self.sides)


def note_problem(problems: Problems, faulty: np.ndarray, column: str, text: str) -> None:
    """Give each faulty row a problem with this column, unless the row has a problem already."""
    for row in faulty.nonzero()[0]:
        problems.setdefault(int(row), Problem(text, column))
