"""Finds which input has arrived for which day, where days are Hive's folders."""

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
    days: dict[Partition, Files]  # in order. A day that is finished may have no files
    finished: set[Partition]  # by a marker in its own folder
    dayless: Files  # the files that may have rows without a day
    unready: list[tuple[dt.date, dt.date]]  # the days, from and to, for which files are still being written


def list_partitions(
    source: Source, column: str | None, marker: str | None, first: dt.date | None, last: dt.date | None
) -> Arrivals:
    def wanted(folder: str) -> bool | None:
        date = partition_date(folder, str(column))
        return False if date and not (first or date) <= date <= (last or date) else None

    root = source.root
    found = dict[Partition, dict[str, FileInfo]]()
    dayless = {}
    for name, info in source.listing(wanted if column and first else None).items():
        date = partition_date(name, column) if column else None
        if column and not date and data_files({name: info}):
            if column not in partitions(name) and not (first or last):
                refuse_csv((root / name).url)
                raise JobRefused(_in_no_folder(root, name, column))
            dayless[name] = info
        if not column or (date and (first or date) <= date <= (last or date)):
            found.setdefault(Partition(column, date), {})[name] = info
    complete = [key for key in sorted(found) if _is_complete(found[key], marker)]
    finished = {key for key in complete if key.date and any(is_marker(name, marker) for name in found[key])}
    days = {key: data_files(found[key]) for key in complete}
    unfinished = [(key.date, key.date) for key in found if key.date and key not in days]
    return Arrivals(
        {key: files for key, files in days.items() if files or key in finished}, finished, dayless, unfinished
    )


def partition_date(name: str, column: str) -> dt.date | None:
    """Read the day from a file's folders, also as 20130101, 2013-1-1 or the midnight that pandas writes."""
    value = partitions(name).get(column) or ""
    found = re.fullmatch(r"(\d{4})(?:-(\d\d?)-(\d\d?)|(\d\d)(\d\d))([ T]00:00:00(\.0+)?Z?)?", value)
    try:
        return dt.date(int(found[1]), int(found[2] or found[4]), int(found[3] or found[5])) if found else None
    except ValueError:
        return None


def _in_no_folder(root: Location, name: str, column: str) -> str:
    found = partitions(name)
    others = f" Its partitions are {listed(found)}." if found else ""
    return (
        f"{root / name}: input.date_column needs it to lie in a folder such as {column}=2013-01-01.{others} "
        "To take the day from a column or from other folders, set input.date_from."
    )


def _is_complete(files: Files, marker: str | None) -> bool:
    """Say whether a day's writer has finished. Spark and Hive work in _temporary until they are done."""
    if any("_temporary/" in name for name in files) and not any(name.endswith("_SUCCESS") for name in files):
        return False
    return not (marker and unready({name: files[name] for name in files if "_temporary/" not in name}, marker))
