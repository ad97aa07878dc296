"""Describes how a user's own code holds a column in pandas, where Arrow's type does not say.

Arrow has one kind of missing value. pandas has None, NaN and NA, and a fitted encoder takes them for three categories.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shapjobs.common.columns import PANDAS_TYPE, Column, decoded, is_number, is_text, value_type

MISSING_VALUES = {"none": None, "nan": np.nan, "na": pd.NA}


@dataclass(frozen=True, eq=False)
class PandasDtype:
    """Describes the type and the missing value that one column has in pandas."""

    dtype: Any = None  # `object`, or one of pandas' own; None for whatever pyarrow converts to
    missing_value: Any = np.nan  # what stands for a missing value in a column of objects
    is_certain: bool = True  # False if `missing_value` is a guess
    objects: Mapping[str, Any] | None = None  # values that Arrow cannot hold, by the text that stands for each

    @classmethod
    def with_missing(cls, missing_value: Any) -> "PandasDtype":
        return cls() if isinstance(missing_value, float) else cls(object, missing_value)

    @classmethod
    def stored(cls, field: pa.Field) -> "PandasDtype":
        """Return the type that a column had in the frame that was written, as far as its file says."""
        noted = (field.metadata or {}).get(PANDAS_TYPE, b"").decode()
        kind = value_type(field.type)
        if noted == "str" or pa.types.is_dictionary(field.type):
            return cls()
        if dtype := _extension_type(noted, kind):
            return cls(dtype)
        return cls(is_certain=False) if is_text(kind) else cls(missing_value=None)

    def convert(self, column: Column) -> pd.Series:
        """Convert an Arrow column to a pandas series with this dtype and this missing value."""
        column = decoded(column)
        if self.objects is not None:
            objects = [self.missing_value if label is None else self.objects[label] for label in column.to_pylist()]
            return pd.Series(objects, dtype=self.dtype)
        if hasattr(self.dtype, "__from_arrow__"):
            return pd.Series(self.dtype.__from_arrow__(column))
        series = column.to_pandas(integer_object_nulls=self.dtype is object)
        if self.dtype is not object and series.dtype != object:
            return series
        values = np.array(series.astype(object), dtype=object)
        values[column.is_null().to_numpy(zero_copy_only=False)] = self.missing_value
        return pd.Series(values, dtype=object)


def _extension_type(noted: str, kind: pa.DataType) -> Any:
    """Return the pandas extension dtype that a file's metadata names, or None if it names none that fits."""
    if noted.endswith("[pyarrow]"):
        return pd.ArrowDtype(kind)
    nullable = noted.startswith(("Int", "UInt", "Float", "boolean", "period[")) and is_number(kind)
    return pd.api.types.pandas_dtype(noted) if nullable or (noted == "string" and is_text(kind)) else None


def as_category(column: pd.Series, levels: pd.Index, ordered: bool) -> pd.Series:
    """Make a column categorical. Values that are not among the levels are appended as further levels."""
    values = column.astype(object) if isinstance(column.dtype, pd.CategoricalDtype) else column
    others = pd.Index(values[values.notna() & ~values.isin(levels)].unique()).sort_values()
    levels = levels.append(others) if len(others) else levels
    return pd.Series(pd.Categorical.from_codes(levels.get_indexer(values), levels, ordered))


def as_type(column: pd.Series, dtype: Any) -> pd.Series:
    """Convert a column to another type, unless that would change a value."""
    if column.dtype == dtype or dtype == np.dtype(object) or pd.api.types.is_string_dtype(dtype):
        return column
    try:
        with np.errstate(all="ignore"):
            converted = column.astype(dtype)
        return converted if converted.astype(column.dtype).equals(column) else column
    except (TypeError, ValueError):
        return column
