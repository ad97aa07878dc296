"""The encoder of scikit-learn's models, whose fitted steps remember something of the columns' types."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import PANDAS_TYPE, is_number
from shapjobs.models.encoding.codecs import ColumnCodec
from shapjobs.models.encoding.dtypes import PandasDtype
from shapjobs.models.encoding.frames import FrameEncoder
from shapjobs.models.formats.sklearn.seen import dtypes_in_training


@dataclass(frozen=True, kw_only=True, eq=False)
class SklearnEncoder(FrameEncoder):
    estimator: Any
    fitted_on: Sequence[str]

    def _stored_codec(self, column: pa.ChunkedArray, field: pa.Field) -> ColumnCodec:
        stored = PandasDtype.stored(field)
        pandas_dtype = self._dtypes_in_training.get(field.name, stored)
        if pandas_dtype.dtype is None and is_number(field.type) and stored.dtype is not None:  # its NA became the NaN
            pandas_dtype = stored
        noted = (field.metadata or {}).get(PANDAS_TYPE)
        # Parquet keeps a category's levels only where they are text.
        if noted == b"category" and pandas_dtype.dtype is None and not pa.types.is_dictionary(field.type):
            return replace(ColumnCodec.of_categories(pc.unique(column).drop_null().sort()), levels_guessed=True)
        if noted == b"object" and pa.types.is_integer(field.type) and field.name not in self._dtypes_in_training:
            pandas_dtype = PandasDtype(object, None)
        return ColumnCodec.of(column, field.name, pandas_dtype)

    @cached_property
    def _dtypes_in_training(self) -> dict[str, PandasDtype]:
        return dtypes_in_training(self.estimator, self.fitted_on)
