"""Counts rows that have no day. No partition can hold them, so they are bad rows of the days that they came with."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from shapjobs.common.filters import Alternatives, apply_filters, filter_columns
from shapjobs.common.partition import Partition
from shapjobs.common.text import brief
from shapjobs.sources.base import Source
from shapjobs.sources.dataset import DayShare, open_dataset
from shapjobs.sources.day_reader import DayReader
from shapjobs.sources.day_rule import NO_DAY
from shapjobs.sources.listing import Files
from shapjobs.sources.reader import scan
from shapjobs.storage.location import FileInfo


@dataclass(frozen=True)
class Dayless:
    """Counts the rows of one file that have no day."""

    file: str
    rows: int  # rows without a day that pass the job's filters
    dated_rows: int  # rows with a day, before any filter
    example: str  # what the first row without a day has in its place, for a message

    def share_of(self, day: FileInfo) -> float:
        """Return how many of these rows count against a day, in proportion to the file's rows of that day."""
        spans = day.spans if isinstance(day, DayShare) else None
        return self.rows * sum(rows for _, _, rows in spans) / self.dated_rows if spans else self.rows


def in_columns(source: Source, name: str, info: FileInfo, filters: Alternatives) -> Dayless:
    """Count the rows without a day in a file whose rows take their days from columns."""
    assert source.day_rule is not None
    dataset = open_dataset(source, {name: info})
    reader = DayReader(source, name)
    columns = source.day_rule.columns
    rows = 0
    dated_rows = 0
    example = ""
    for table in scan(dataset, dataset.schema(dict.fromkeys([*columns, *filter_columns(filters)], "the job names"))):
        has_day = reader.of(table) != NO_DAY
        dayless = apply_filters(table.filter(~has_day), filters)
        if len(dayless) and not rows:
            example = ", ".join(_describe_value(column, dayless[column][0]) for column in columns)
        rows += len(dayless)
        dated_rows += int(has_day.sum())
    return Dayless(name, rows, dated_rows, example)


def in_folder(source: Source, name: str, info: FileInfo, filters: Alternatives, column: str) -> Dayless:
    """Count the rows of a file that lies in no day's folder."""
    dataset = open_dataset(source, {name: info})
    rows = dataset.rows
    if any(filters):
        schema = dataset.schema(dict.fromkeys(filter_columns(filters), "input.filters names"))
        rows = sum(len(apply_filters(table, filters)) for table in scan(dataset, schema))
    return Dayless(name, rows, 0, _describe_value(column, pa.scalar(source.folders(name).get(column), pa.string())))


def _describe_value(column: str, value: pa.Scalar) -> str:
    return f"{column!r} is {brief(value.cast(pa.string()).as_py(), 60)!r}" if value.is_valid else f"{column!r} is null"


def by_day(found: Sequence[Dayless], arrived: Mapping[Partition, Files]) -> dict[Partition, float]:
    """Divide the rows without a day among the days. A file in which no row has a day counts against the newest day."""
    shares: defaultdict[Partition, float] = defaultdict(float)
    for dayless in found:
        days = [day for day, files in arrived.items() if dayless.file in files]
        for day in days:
            shares[day] += dayless.share_of(arrived[day][dayless.file])
        if arrived and not days:
            shares[max(arrived)] += dayless.rows
    return dict(shares)


def in_words(found: Sequence[Dayless], source: Source) -> str:
    first = found[0]
    return (
        f"{sum(dayless.rows for dayless in found):,} row(s) have no day, and cannot be explained: in "
        f"{source.file(first.file)}, {first.example}, which is not a date such as 2013-01-31 or 20130131."
    )
