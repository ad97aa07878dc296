"""Encodes rows for a scikit-learn model, with the pandas types that its fitted steps show it was trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import PANDAS_TYPE, is_number
from shapjobs.models.encoding.codecs import ColumnCodec
from shapjobs.models.encoding.dtypes import PandasDtype
from shapjobs.models.encoding.frames import FrameEncoder
from shapjobs.models.formats.sklearn.steps.reads import Columns, columns_after
from shapjobs.models.formats.sklearn.wrappers import PIPELINES, UNEXPECTED, children, class_name, transformers
from shapjobs.models.structure.inputs import Unsupported

Owners = list[int] | None  # the feature behind each column that goes into a step, if that is known


@dataclass(frozen=True, kw_only=True, eq=False)
class SklearnEncoder(FrameEncoder):
    estimator: Any
    fitted_on: Sequence[str]

    def _stored_codec(self, column: pa.ChunkedArray, field: pa.Field) -> ColumnCodec:
        stored = PandasDtype.stored(field)
        pandas_dtype = self._dtypes_in_training.get(field.name, stored)
        if pandas_dtype.dtype is None and is_number(field.type) and stored.dtype is not None:  # NA reached it as NaN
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


def dtypes_in_training(estimator: Any, features: Sequence[str]) -> dict[str, PandasDtype]:
    """Work out how pandas held each column in training.

    A fitted encoder's categories show which missing value it saw: NaN, None or NA. If it saw none, an imputer's
    `missing_values` decides.
    """
    missing_seen: dict[int, list[Any]] = {}
    expected: dict[int, PandasDtype] = {}
    objects: set[int] = set()  # columns of objects other than text
    for step, owners in _parts_with_owners(estimator, list(range(len(features))), list(features)):
        for owner, levels in zip(owners, getattr(step, "categories_", ()), strict=False):
            if getattr(levels, "dtype", None) == object:  # noqa: E721
                missing_seen.setdefault(owner, []).extend(level for level in levels if pd.isna(level))
                if not isinstance(levels[0], str) and not pd.isna(levels[0]):
                    objects.add(owner)
                if isinstance(levels[0], Decimal):
                    expected[owner] = PandasDtype(object, None)
            elif set(levels[:-1]) <= {0, 1} and pd.isna(levels[-1]):  # nullable booleans reach it as floats
                missing_seen.setdefault(owner, []).append(levels[-1])
        if getattr(getattr(step, "statistics_", None), "dtype", None) == object and pd.isna(step.missing_values):  # noqa: E721
            expected |= dict.fromkeys(owners, PandasDtype.with_missing(step.missing_values))
    for owner, missing in missing_seen.items():
        if len(set(map(type, missing))) > 1:
            expected[owner] = PandasDtype(is_certain=False)
        elif missing:
            expected[owner] = (
                PandasDtype(object, missing[0]) if owner in objects else PandasDtype.with_missing(missing[0])
            )
    return {features[owner]: dtype for owner, dtype in expected.items()}


def _parts_with_owners(part: Any, owners: Owners, features: list[str]) -> Iterator[tuple[Any, list[int]]]:
    """Yield `part` and each estimator nested in it, with the feature behind each input column, where that is known."""
    names = list(map(str, vars(part).get("feature_names_in_", ())))
    if owners is None and names and set(names) <= set(features):
        owners = [features.index(name) for name in names]
    if owners is not None and len(owners) != vars(part).get("n_features_in_", len(owners)):
        owners = None
    if owners is not None:
        yield part, owners
    for inner, inner_owners in _children_with_owners(part, owners):
        if hasattr(inner, "__dict__"):
            yield from _parts_with_owners(inner, inner_owners, features)


def _children_with_owners(part: Any, owners: Owners) -> Iterator[tuple[Any, Owners]]:
    if class_name(part) in PIPELINES:
        steps = transformers([step for _, step in part.steps])
        for step, following in zip(steps, [*steps[1:], None], strict=True):
            yield step, owners
            if following is not None:
                owners = _owners_after(step, owners, getattr(following, "n_features_in_", None))
    elif hasattr(part, "_transformer_to_input_indices"):
        for name, inner, _ in part.transformers_:
            yield inner, owners and [owners[i] for i in part._transformer_to_input_indices[name]]
    elif hasattr(part, "estimators_features_"):
        for inner, columns in zip(part.estimators_, part.estimators_features_, strict=True):
            yield inner, owners and [owners[i] for i in columns]
    else:
        yield from ((inner, owners) for inner in children(part))


def _owners_after(step: Any, owners: Owners, count: int | None) -> Owners:
    """Return the feature behind each column that leaves a step, or None if that is unknown.

    The result is also None after the user's own code, which may change a column's type.
    """
    try:
        columns = columns_after([step], Columns([frozenset([owner]) for owner in owners or ()]), count)
    except (Unsupported, *UNEXPECTED):
        return None
    is_plain = owners and not columns.traced and all(len(reads) == 1 for reads in columns.reads)
    return [min(reads) for reads in columns.reads] if is_plain else None
