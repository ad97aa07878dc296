"""Applies a job's `filters` to rows."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import as_scalar, value_type
from shapjobs.errors import JobRefused, gist

# An OR of ANDs: a row passes if it meets every (column, operator, value) of any inner list.
Alternatives = Sequence[Sequence[tuple[str, str, Any]]]

_COMPARISONS: dict[str, Any] = {"=": operator.eq, "==": operator.eq, "!=": operator.ne}
_COMPARISONS |= {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def filter_columns(filters: Alternatives) -> list[str]:
    return [name for conditions in filters for name, _, _ in conditions]


def with_condition(filters: Alternatives, condition: tuple[str, str, Any]) -> list[list[Any]]:
    """Add one more condition to each of the alternatives."""
    return [[*conditions, condition] for conditions in filters if conditions] or [[condition]]


def apply_filters(table: pa.Table, filters: Alternatives) -> pa.Table:
    """Keep the rows that pass any of the alternatives. As in pyarrow, a comparison with a null leaves a row out."""
    if not any(filters):
        return table
    alternatives = [
        reduce(operator.and_, [_condition(table.schema, *c) for c in conditions])
        for conditions in filters
        if conditions
    ]
    try:
        passed = table.filter(reduce(operator.or_, alternatives))
        return pa.Table.from_arrays(passed.columns, schema=table.schema)  # with its fields' metadata
    except pa.ArrowException as error:
        raise JobRefused(f"the filters cannot be applied: {gist(error)}") from None


def passes(table: pa.Table, filters: Alternatives) -> np.ndarray:
    """Mark the rows that pass the filters."""
    names = list(dict.fromkeys(filter_columns(filters)))
    index_column = "_" * (1 + max(map(len, names), default=0))  # a column name that cannot clash
    numbered = table.select(names).append_column(index_column, pa.array(np.arange(len(table))))
    passed = np.zeros(len(table), np.bool_)
    passed[apply_filters(numbered, filters)[index_column].to_numpy()] = True
    return passed


def _condition(schema: pa.Schema, name: str, comparison: str, value: Any) -> pc.Expression:
    kind = value_type(schema.field(name).type)
    if (comparison in _COMPARISONS) == isinstance(value, list):
        wanted = "one value" if comparison in _COMPARISONS else "a list"
        raise JobRefused(f"the filter `{name} {comparison}` takes {wanted}.")
    if kind == pa.null():
        return pc.scalar(comparison == "not in")
    column = pc.field(name).cast(kind)
    if value is None and comparison in ("=", "==", "!="):
        return ~column.is_null(nan_is_null=True) if comparison == "!=" else column.is_null(nan_is_null=True)
    if comparison in _COMPARISONS:
        return _COMPARISONS[comparison](column, as_scalar(value, name, kind))
    members = [as_scalar(item, name, kind).as_py() for item in value]
    is_member = column.isin(pa.array(members, None if pa.types.is_integer(kind) and members else kind))
    return is_member if comparison == "in" else ~is_member
