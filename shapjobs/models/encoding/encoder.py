"""Defines the interface of an encoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import as_numbers
from shapjobs.config.model import ModelSettings
from shapjobs.models.encoding.rows import Problems, Rows, note_problem

if TYPE_CHECKING:
    import pandas as pd

    from shapjobs.models.encoding.dtypes import PandasDtype


@dataclass(frozen=True, kw_only=True, eq=False)
class Encoder(ABC):
    """Turns a table's columns into `Rows`, by the rules of one model's library."""

    takes_frames: ClassVar[bool] = False  # whether the model gets pandas' own types, and may tell them apart

    spec: ModelSettings
    features: tuple[str, ...]
    dtype: type[np.floating] = np.float64  # the precision in which the library compares inputs
    levels: Mapping[str, pa.Array] = field(default_factory=dict)  # the categories behind the codes, where known
    categorical: frozenset[str] = frozenset()
    takes_infinity: bool = True
    takes_missing: bool = True
    absent_is_missing: bool = False  # whether a cell that a sparse matrix omits is missing, and not 0
    # For rows passed in Python: each column's pandas type, and a function from a frame to the user's kind of container.
    dtypes: Mapping[str, "PandasDtype"] = field(default_factory=dict)
    to_user_container: Callable[["pd.DataFrame"], Any] | None = None

    @abstractmethod
    def encode(self, table: pa.Table, like: Rows | None = None) -> Rows:
        """Encode the features, which are looked up by name. Categories get the same codes as in `like`."""

    @abstractmethod
    def as_user_frame(self, table: pa.Table, rows: Rows, passed: "pd.DataFrame | None") -> "pd.DataFrame | None":
        """Return the rows as the user's code would pass them to the model, which is the value for `Rows.user_frame`.

        `rows` were encoded from `table`, and `passed` is the user's own frame of them, if there is one.
        """

    def is_categorical(self, rows: Rows) -> np.ndarray:
        """Mark each feature whose numbers are codes, with no order or distance."""
        has_levels = [codec.levels is not None for codec in rows.codecs] or False
        return np.array([name in self.categorical for name in self.features]) | has_levels

    def _screen(self, numbers: np.ndarray, name: str, problems: Problems) -> None:
        """Note a problem for each row whose value is infinite or missing, if the model cannot take such values."""
        if not self.takes_infinity:
            note_problem(problems, np.isinf(numbers), name, f"{name!r} is infinite, or too large for the model")
        if not self.takes_missing:
            note_problem(
                problems, np.isnan(numbers), name, f"{name!r} is missing, and the model takes no missing values"
            )

    def _offset(self, table: pa.Table, problems: Problems) -> np.ndarray | None:
        name = self.spec.offset_column
        if name is None or name not in table.column_names:  # a background has no offsets
            return None
        offset = as_numbers(table[name], name)
        note_problem(problems, ~np.isfinite(offset), name, f"the offset {name!r} is missing or infinite")
        return offset
