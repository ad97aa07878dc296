"""Finds which input has arrived for which day, where days are Hive-style folders such as date=2013-01-28."""

import datetime as dt
import re
from typing import NamedTuple

from shapjobs.common.partition import Partition
from shapjobs.errors import JobRefused, listed
from shapjobs.sources.base import Source
from shapjobs.sources.formats.footers import refuse_csv
from shapjobs.sources.listing import Files, data_files, is_marker, partitions, unready
from shapjobs.storage.location import FileInfo, Location


class Arrivals(NamedTuple):
    """Holds what a listing of the input found, by day."""

    days: dict[Partition, Files]  # in order. A day that is finished may have no files
    finished: set[Partition]  # the days that have a marker such as _SUCCESS in their own folder
    dayless: Files  # the files that may have rows without a day
    unready: list[tuple[dt.date, dt.date]]  # the days, from and to, for which files are still being written


def list_partitions(
    source: Source, column: str | None, marker: str | None, first: dt.date | None, last: dt.date | None
) -> Arrivals:
    """Group the files by their `column=` folders, for the days from `first` to `last`.

    Without a `column`, all files form one partition. A day whose writer has not finished is left out of `days`.
    """

    def wanted(folder: str) -> bool | None:
        date = partition_date(folder, str(column))
        return False if date and not (first or date) <= date <= (last or date) else None

    root = source.root
    by_partition = dict[Partition, dict[str, FileInfo]]()
    dayless = {}
    for name, info in source.listing(wanted if column and first else None).items():
        date = partition_date(name, column) if column else None
        if column and not date and data_files({name: info}):
            if column not in partitions(name) and not (first or last):
                refuse_csv((root / name).url)
                raise JobRefused(_no_day_folder_message(root, name, column))
            dayless[name] = info
        if not column or (date and (first or date) <= date <= (last or date)):
            by_partition.setdefault(Partition(column, date), {})[name] = info
    complete = [key for key in sorted(by_partition) if _is_complete(by_partition[key], marker)]
    finished = {key for key in complete if key.date and any(is_marker(name, marker) for name in by_partition[key])}
    days = {key: data_files(by_partition[key]) for key in complete}
    unfinished = [(key.date, key.date) for key in by_partition if key.date and key not in days]
    return Arrivals(
        {key: files for key, files in days.items() if files or key in finished}, finished, dayless, unfinished
    )


def partition_date(name: str, column: str) -> dt.date | None:
    """Read the day from a file's folders, also as 20130101, 2013-1-1 or the midnight that pandas writes."""
    value = partitions(name).get(column) or ""
    match = re.fullmatch(r"(\d{4})(?:-(\d\d?)-(\d\d?)|(\d\d)(\d\d))([ T]00:00:00(\.0+)?Z?)?", value)
    try:
        return dt.date(int(match[1]), int(match[2] or match[4]), int(match[3] or match[5])) if match else None
    except ValueError:
        return None


def _no_day_folder_message(root: Location, name: str, column: str) -> str:
    values = partitions(name)
    others = f" Its partitions are {listed(values)}." if values else ""
    return (
        f"{root / name}: input.date_column needs it to lie in a folder such as {column}=2013-01-01.{others} "
        "To take the day from a column or from other folders, set input.date_from."
    )


def _is_complete(files: Files, marker: str | None) -> bool:
    """Say whether a day's writer has finished. Spark and Hive work in _temporary until they are done."""
    if any("_temporary/" in name for name in files) and not any(name.endswith("_SUCCESS") for name in files):
        return False
    return not (marker and unready({name: files[name] for name in files if "_temporary/" not in name}, marker))
