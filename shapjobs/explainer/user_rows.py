"""Reads rows from any container that users keep them in, as an Arrow table and as the user's own frame."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from shapjobs.common.columns import FEW_ROWS, pandas_categories, value_type, with_computable_types, with_pandas_types
from shapjobs.errors import BadRow, JobRefused, gist, suggest
from shapjobs.models.encoding.dtypes import PandasDtype
from shapjobs.models.files import Examples
from shapjobs.models.model import Model


def name_of(label: Any) -> str:
    """Return a column's label as text. The levels of a MultiIndex are joined as XGBoost joins them."""
    return " ".join(map(str, label)) if isinstance(label, tuple) else str(label)


@dataclass(frozen=True)
class UserRows:
    """Represents the rows or the background that a caller has passed."""

    what: str  # names them in messages, such as "rows" or "background"
    content: pd.DataFrame | pa.Table  # with a frame's column labels converted to text
    labels: list[Any] | None  # the original column labels, or None if the columns have only positions
    matrix: Any = None  # the rows in COO form, if they came as a sparse matrix
    mappings: Sequence[Mapping[str, Any]] = ()  # the original rows, if they came as a list of mappings

    @classmethod
    def of(cls, rows: Any, what: str) -> "UserRows":
        if isinstance(rows, pd.Series):
            rows = rows.to_frame().T.infer_objects()
        if isinstance(rows, Mapping) and not any(map(pd.api.types.is_list_like, rows.values())):
            rows = [{name: None if pd.isna(value) else value for name, value in rows.items()}]
        if isinstance(rows, np.ndarray) and rows.dtype.names:
            rows = pd.DataFrame(rows)
        if isinstance(rows, pd.DataFrame):
            labels = rows.columns.tolist()
            names = list(map(name_of, labels))
            return cls(what, rows if names == labels else rows.set_axis(names, axis=1), labels)
        try:
            if sparse.issparse(rows):
                return cls(what, pd.DataFrame(rows.toarray()), labels=None, matrix=rows.tocoo())
            is_list = isinstance(rows, list | tuple)
            if isinstance(rows, np.ndarray) or (is_list and rows and not isinstance(rows[0], Mapping)):
                return cls(what, _by_position(rows), labels=None)
            table = _from_mappings(rows) if is_list else pa.table(rows)
        except (pa.ArrowException, TypeError, ValueError, AttributeError) as error:
            raise JobRefused(
                f"{what} cannot be read as a table ({gist(error)}). Pass a pandas or Polars frame, an Arrow table, or "
                "an array, sparse matrix or list with one row for each prediction."
            ) from None
        table = pa.Table.from_arrays(table.columns, schema=with_pandas_types(table.schema))
        return cls(what, with_computable_types(table), table.column_names, mappings=rows if is_list else ())

    @property
    def frame(self) -> pd.DataFrame | None:
        return self.content if isinstance(self.content, pd.DataFrame) else None

    @property
    def names(self) -> list[str]:
        return [name_of(label) for label in self.labels or ()]

    @cached_property
    def _counts(self) -> Counter[str]:
        return Counter(self.names)

    @cached_property
    def _dtypes(self) -> dict[str, Any]:
        if self.frame is None:
            return {}
        return dict(zip(self.frame.columns.tolist(), self.frame.dtypes.tolist(), strict=True))

    @property
    def unnamed(self) -> bool:
        """Say whether no column label is a string, in which case scikit-learn binds columns by position."""
        return not any(isinstance(label, str) for label in self.labels or ())

    @cached_property
    def sparse_types(self) -> dict[str, Any]:
        return {name: kind for name, kind in self._dtypes.items() if isinstance(kind, pd.SparseDtype)}

    def like_these(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Give another frame the original column labels and the sparse dtypes of these rows."""
        label = dict(zip(self.names, self.labels or (), strict=True))
        frame = frame.astype({name: kind for name, kind in self.sparse_types.items() if name in frame})
        return frame.set_axis(pd.Index([label[name] for name in frame.columns]), axis=1)

    def examples(self) -> Examples:
        if self.frame is None:
            categories = pandas_categories(self.content.schema)
        else:
            categories = [str(name) for name, kind in self.frame.dtypes.items() if kind == "category"]
        return Examples(self.names, lambda name: self.table([name], {})[name], categories)

    def bound_to(self, model: Model) -> "UserRows":
        """Give the model's feature names to columns that have no names."""
        if self.labels is not None:
            return self
        shape = self.content.shape
        if shape[1] != len(model.features):
            raise JobRefused(f"{self.what} has the shape {shape}, not (rows, {len(model.features)}).")
        frame = self.content
        if self.matrix is not None and model.encoder.absent_is_missing:
            values = np.full(shape, np.nan, np.result_type(self.matrix.dtype, np.float32))
            values[self.matrix.row, self.matrix.col] = self.matrix.data
            frame = pd.DataFrame(values)
        return replace(self, content=frame.set_axis(list(model.features), axis=1), labels=list(model.features))

    def column(self, name: str) -> pd.Series:
        self._check_has(name)
        column = self.content[name]
        return column.sparse.to_dense() if isinstance(column.dtype, pd.SparseDtype) else column

    def own_frame(self, names: Sequence[str]) -> pd.DataFrame | None:
        """Return these columns as the user's own frame has them, or None if the rows did not come as a pandas frame."""
        if self.frame is None:
            return None
        if not self.sparse_types:
            for name in names:
                self._check_has(name)
            chosen = self.frame if list(names) == list(self._dtypes) else self.frame[list(names)]
            return chosen.reset_index(drop=True)
        return pd.DataFrame({name: self.column(name).reset_index(drop=True) for name in names}, copy=False)

    def table(self, names: Sequence[str], dtypes: Mapping[str, PandasDtype]) -> pa.Table:
        for name in names:
            self._check_has(name)
        if self.frame is None:
            return self.content.select(names)
        return pa.table({name: self._to_arrow(name, dtypes.get(name)) for name in names})

    @cached_property
    def _few_rows(self) -> dict[str, pa.Array]:
        """Convert the plain numbers and text of a small frame at once, since taking out each column is slow."""
        if self.frame is None or len(self.frame) > FEW_ROWS or len(self._dtypes) < self.frame.shape[1]:  # a name twice
            return {}
        arrays = {}
        for (name, kind), cells in zip(self._dtypes.items(), self.frame.to_numpy(object).T, strict=True):
            if _is_plain(kind):
                arrays[name] = pa.array(cells.astype(kind), from_pandas=True)
            elif isinstance(kind, pd.StringDtype) and kind.storage == "pyarrow":
                arrays[name] = pa.array(cells, pa.large_string(), from_pandas=True)
        return arrays

    def _to_arrow(self, name: str, pandas_dtype: PandasDtype | None) -> pa.Array:
        if pandas_dtype is not None and pandas_dtype.objects is not None:
            return _as_text_column(self.column(name))
        if name in self._few_rows:
            return self._few_rows[name]
        column = self.column(name)
        array = _try_arrow(column)
        if array is None:
            raise JobRefused(
                f"column {name!r} of {self.what} holds {column.dtype} values that are not all numbers or all text, "
                "and this model takes nothing else."
            )
        return array

    def has(self, name: Any) -> bool:
        return name in self._counts

    def _check_has(self, name: str) -> None:
        """Refuse a column name that occurs twice, or that the rows or any of their mappings lack."""
        count = self._counts[name]
        if count > 1:
            raise JobRefused(f"{self.what} has {count} columns named {name!r}.")
        row = next((row for row, mapping in enumerate(self.mappings) if name not in mapping), None) if count else 0
        if row is None:
            return
        hint = suggest(name, map(str, self.mappings[row]) if self.mappings else self.names)
        if self.what == "rows":
            raise BadRow(row, f"it has no column {name!r}", name, None, hint)
        raise JobRefused(f"{self.what} has no column {name!r}{f' in row {row}' if count else ''}.{hint}")


def with_user_dtypes(model: Model, rows: UserRows, background: UserRows | None) -> Model:
    """Return a model that gets its mixtures in the form of the user's rows: their dtypes, missing values and labels."""
    frames = [passed for passed in (background, rows) if passed and passed.frame is not None]
    dtypes = {name: dtype_of([passed.column(name) for passed in frames]) for name in model.features} if frames else {}
    to_user_container = None
    if rows.matrix is not None and model.library == "sklearn":
        if not rows.matrix.data.all():
            raise JobRefused("rows stores zeros, which a booster tells from absent ones. Call eliminate_zeros() on it.")
        to_user_container = _as_sparse
    elif rows.names != rows.labels or rows.sparse_types:
        to_user_container = rows.like_these
    return replace(model, encoder=replace(model.encoder, dtypes=dtypes, to_user_container=to_user_container))


def _as_sparse(frame: pd.DataFrame) -> Any:
    return sparse.csr_matrix(frame.to_numpy())


def dtype_of(columns: Sequence[pd.Series]) -> PandasDtype:
    """Return one feature's pandas type, from its columns in the background and the rows. The first sets the dtype."""
    first = columns[0]
    categorical = first.dtype == "category"
    textual = pd.api.types.is_string_dtype(first.dtype)
    missing = (
        {type(missing_value): missing_value for column in columns for missing_value in column[column.isna()]}
        if textual
        else {}
    )
    if len(missing) > 1 or any(_try_arrow(column) is None for column in columns):
        values = (value for column in columns for value in _distinct(column))
        dtype = None if categorical else object if textual else first.dtype
        return PandasDtype(dtype, objects={label: value for value in values if (label := _as_text(value)) is not None})
    if first.dtype == object or (missing and any(column.dtype == object for column in columns)):
        return PandasDtype(object, next(iter(missing.values()), np.nan), is_certain=bool(missing))
    keeps_its_type = hasattr(first.dtype, "__from_arrow__") and not categorical
    dtype = first.dtype if keeps_its_type and not isinstance(first.dtype, pd.DatetimeTZDtype) else None
    return PandasDtype(dtype, None, is_certain=bool(missing) or not textual)


def _from_mappings(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: [row.get(name) for row in rows] for name in names})


def _by_position(rows: Any) -> pd.DataFrame:
    """Make a frame of an array or a list of rows. One row alone may come without brackets round it."""
    if isinstance(rows, np.ndarray):
        return pd.DataFrame(np.atleast_2d(rows), dtype=object if rows.dtype == object else None)
    return pd.DataFrame(list(rows) if np.ndim(rows[0]) else [rows], dtype=object).apply(_numbers_if_all_are)


def _numbers_if_all_are(column: pd.Series) -> pd.Series:
    inferred = column.infer_objects()
    return column if pd.api.types.is_string_dtype(inferred.dtype) else inferred


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub" and dtype.isnative and dtype.itemsize <= 8


def _try_arrow(column: pd.Series) -> pa.Array | None:
    """Convert a column to Arrow, or return None if Arrow cannot hold it or cannot compute on it."""
    if _is_plain(column.dtype):
        return pa.array(column.values, from_pandas=True)
    try:
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return None
    return None if isinstance(value_type(array.type), pa.BaseExtensionType) else array


def _distinct(column: pd.Series) -> Any:
    return column.cat.categories if column.dtype == "category" else column


def _as_text(value: Any) -> str | None:
    """Return the text that stands for a value in `PandasDtype.objects`, or None for NaN."""
    if isinstance(value, float) and np.isnan(value):
        return None
    return value if isinstance(value, str) else f"{value} ({type(value).__name__})"


def _as_text_column(column: pd.Series) -> pa.Array:
    labels = pa.array([_as_text(value) for value in _distinct(column)], pa.string())
    if column.dtype != "category":
        return labels
    codes = column.cat.codes.to_numpy()
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), labels, ordered=column.cat.ordered)
