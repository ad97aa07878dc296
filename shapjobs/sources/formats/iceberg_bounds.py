"""Reads what an Iceberg manifest says of one column's values in a file."""

import datetime as dt
from typing import Any

_MICROSECONDS_A_DAY = 86_400 * 10**6
_TICKS_A_DAY = {"date": 1, "timestamp": _MICROSECONDS_A_DAY, "timestamp_ns": 1000 * _MICROSECONDS_A_DAY}
_DATE_BYTES = 4


def file_bounds(file: Any, field: Any, spec: Any) -> tuple[Any, Any, int]:
    """Return a column's least and greatest value, each None if unknown, and its number of nulls or -1."""
    low, high = (
        _decode_bound((ends or {}).get(field.field_id), field) for ends in (file.lower_bounds, file.upper_bounds)
    )
    if low is not None and high is not None:
        return low, high, (file.null_value_counts or {}).get(field.field_id, -1)
    for index, partition_field in enumerate(spec.fields):
        value = file.partition[index]
        if partition_field.source_id == field.field_id and value is not None:
            ends = _partition_bounds(str(partition_field.transform), value, _ticks_a_day(field))
            if ends:
                return *ends, 0
    return None, None, -1


def _ticks_a_day(field: Any) -> int | None:
    """Return how many of a date or timestamp column's units make a day, or None for any other type."""
    return _TICKS_A_DAY.get(str(field.field_type).replace("tz", ""))


def _decode_bound(bound: bytes | None, field: Any) -> Any:
    from pyiceberg.conversions import from_bytes

    if bound is None:
        return None
    ticks = _ticks_a_day(field)
    if ticks and len(bound) == _DATE_BYTES:  # a date, even if the column has since been promoted to a timestamp
        return int.from_bytes(bound, "little", signed=True) * ticks
    return from_bytes(field.field_type, bound)


def _partition_bounds(transform: str, value: Any, ticks_a_day: int | None) -> tuple[Any, Any] | None:
    """Return the least and greatest value that a partition can hold, or None if its transform does not tell."""
    if transform == "identity":
        return value, value
    if ticks_a_day is None:
        return None
    if transform == "hour":
        return value * ticks_a_day // 24, (value + 1) * ticks_a_day // 24 - 1
    if transform == "day":
        days = value, value + 1
    elif transform in ("month", "year"):
        months = 1 if transform == "month" else 12
        days = _first_day(value * months), _first_day((value + 1) * months)
    else:
        return None
    return days[0] * ticks_a_day, days[1] * ticks_a_day - 1


def _first_day(months_since_1970: int) -> int:
    years, month = divmod(months_since_1970, 12)
    return (dt.date(1970 + years, month + 1, 1) - dt.date(1970, 1, 1)).days
