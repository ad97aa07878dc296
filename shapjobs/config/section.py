"""Defines what the sections of a job share."""

import datetime as dt
import re
import zoneinfo
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

STORED = "stored"  # the context in which a published day's settings are validated


def plain(value: Any) -> Any:
    """Turn dates into text, and NumPy's scalars into Python's. They are cast later, once the column's type is known."""
    if isinstance(value, list | tuple | set):
        return [plain(item) for item in value]
    if isinstance(value, dt.date):
        return value.isoformat()
    return value.item() if hasattr(value, "item") else value


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def distinct(names: list[str]) -> list[str]:
    """Return the names unchanged, or raise ValueError if one is repeated."""
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise ValueError(f"names {name!r} twice")
        seen.add(name)
    return names


def has_scheme(path: str) -> bool:
    """Say whether a path is a URL. One slash will do, since dbfs:/x must never pass for a local folder."""
    return bool(re.match(r"[A-Za-z][\w+.-]+:/", path))


def _known_zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("is not a time zone. Write one such as America/New_York") from None
    return name


def _iso_date(day: Any) -> Any:
    try:
        return dt.date.fromisoformat(day) if isinstance(day, str) else day
    except ValueError:
        raise ValueError("is not a date. Write it as YYYY-MM-DD, such as 2013-01-28") from None


Date = Annotated[dt.date, BeforeValidator(_iso_date)]
Zone = Annotated[str, AfterValidator(_known_zone)]
Scalar = bool | int | float | str | None
Value = Annotated[Scalar, BeforeValidator(plain)]
Names = Annotated[list[str], BeforeValidator(as_list, json_schema_input_type=list[str] | str), AfterValidator(distinct)]
Address = Annotated[str, BeforeValidator(lambda path: str(path) if hasattr(path, "parts") else path)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,  # a value may have come from the environment and be a secret
        ser_json_inf_nan="constants",
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, keys: Any) -> Any:
        """Drop the keys that have no value, so that a key whose value is commented out means its default."""
        if not isinstance(keys, dict):
            return keys
        known = {field.alias or name for name, field in cls.model_fields.items()}
        return {key: value for key, value in keys.items() if value is not None or key not in known}
