"""Where a data set's days seem to come from. The job file says so, and its owner decides."""

import re
from collections.abc import Collection
from contextlib import suppress

import pyarrow as pa

from shapjobs.common.columns import INSTANT, ZONELESS, is_text
from shapjobs.errors import JobRefused
from shapjobs.sources.dataset import Dataset
from shapjobs.sources.days.folders import partition_date
from shapjobs.sources.days.rule import NO_DAY, DayRule
from shapjobs.sources.reader import head

SAMPLE_ROWS = 1000
_LIKELY = ("scor|predict|infer", "^(date|day|dt|ds)$", "event|creat|request", "date|time|day|_at$|^ts$|_ts$")
_UNLIKELY = r"(?i)birth|dob|expir|due|open|since"


def propose_days(dataset: Dataset, features: Collection[str]) -> tuple[str | None, list[str], str]:
    """The `date_column`, `date_from`, and whether that holds times that are "zoned" or "zoneless"."""
    first = dataset.files[0].name
    folders = dataset.source.folders(first)
    named = [column for column in folders if partition_date(first, column)]
    if named:
        return named[0], [], ""
    in_folders = _calendar(folders)
    others = [
        name for name in dataset.columns if (name in folders or name not in features) and not re.search(_UNLIKELY, name)
    ]
    for columns in [in_folders, *([name] for name in sorted(others, key=_rank)), _calendar(dataset.columns)]:
        with suppress(JobRefused):
            if columns and _holds_days(
                sample := head(dataset, dataset.schema(dict.fromkeys(columns, "")), SAMPLE_ROWS)
            ):
                clashes = "date" in dataset.columns and (columns != ["date"] or pa.types.is_timestamp(sample[0].type))
                return "run_date" if clashes else "date", columns, _kind_of_times(sample)
    return None, [], ""


def _calendar(names: Collection[str]) -> list[str]:
    by_case = {name.casefold(): name for name in names}
    found = [by_case[part] for part in ("year", "month", "day") if part in by_case]
    return found if len(found) == 3 else []


def _rank(name: str) -> int:
    return next((place for place, sign in enumerate(_LIKELY) if re.search(sign, name.casefold())), len(_LIKELY))


def _holds_days(sample: pa.Table) -> bool:
    """An id can look like 20130101, so numbers and text need a name that says what they are."""
    field = sample.field(0)
    if sample.num_columns == 1 and not pa.types.is_temporal(field.type) and _rank(field.name) == len(_LIKELY):
        return False
    return 2 * (DayRule(tuple(sample.column_names)).days(sample.columns) != NO_DAY).sum() > len(sample)


def _kind_of_times(sample: pa.Table) -> str:
    field = sample.field(0)
    if is_text(field.type):
        times = [text for text in sample[0].drop_null().to_pylist() if re.search(r"\d:\d\d", text)]
        zoned = all(re.search(r":\d\d.*(Z|UTC|[+-]\d\d:?\d\d)$", text) for text in times)
    else:
        times = [field.name] if pa.types.is_timestamp(field.type) else []
        zoned = bool(getattr(field.type, "tz", None)) or (field.metadata or {}).get(INSTANT, ZONELESS) != ZONELESS
    return "" if not times else "zoned" if zoned else "zoneless"
