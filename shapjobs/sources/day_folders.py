"""Which input has arrived for which day, where days are Hive's folders."""

import datetime as dt
import re

from shapjobs.common.partition import Partition
from shapjobs.errors import JobRefused, listed
from shapjobs.filesystem.location import FileInfo, Location
from shapjobs.sources.listing import Files, data_files, list_files, partitions, refuse_part_of_table


def list_partitions(
    root: Location, column: str | None, marker: str | None, first: dt.date | None, last: dt.date | None
) -> dict[Partition, Files]:
    found: dict[Partition, dict[str, FileInfo]] = {}
    for name, info in list_files(root, _folders(root, column, first, last)).items():
        date = partition_date(name, column) if column else None
        if column and not date and not first and data_files({name: info}):
            raise JobRefused(_dayless(root, name, column))
        if not column or (date and (first or date) <= date <= (last or date)):
            found.setdefault(Partition(column, date), {})[name] = info
    complete = {key: data_files(found[key]) for key in sorted(found) if _is_complete(found[key], marker)}
    return {partition: files for partition, files in complete.items() if files}


def _folders(root: Location, column: str | None, first: dt.date | None, last: dt.date | None) -> list[str] | None:
    """Where days are the top folders, a night need not list the years before it."""
    if not (column and first and last):
        return None
    dates = {name: partition_date(f"{name}/", column) for name in root.children()}
    if not any(dates.values()):
        return None
    refuse_part_of_table(root)
    return [name for name, date in dates.items() if first <= (date or first) <= last]


def partition_date(name: str, column: str) -> dt.date | None:
    """Also 20130101, 2013-1-1, and the midnight that pandas and Spark write for a column of times."""
    value = partitions(name).get(column) or ""
    found = re.fullmatch(r"(\d{4})(?:-(\d\d?)-(\d\d?)|(\d\d)(\d\d))([ T]00:00:00(\.0+)?Z?)?", value)
    try:
        return dt.date(int(found[1]), int(found[2] or found[4]), int(found[3] or found[5])) if found else None
    except ValueError:
        return None


def _dayless(root: Location, name: str, column: str) -> str:
    found = partitions(name)
    if column in found:
        return f"{root / name}: its {column!r} is {found[column] or 'null'}, which is not a day. Move or rename it."
    others = f" Its partitions are {listed(found)}." if found else ""
    return f"{root / name}: input.date_column needs it to lie in a folder such as {column}=2013-01-01.{others}"


def _is_complete(files: Files, marker: str | None) -> bool:
    """Spark and Hive work in _temporary until they are done."""
    if any("_temporary/" in name for name in files) and not any(name.endswith("_SUCCESS") for name in files):
        return False
    marked = [name.removesuffix(marker) for name in files if marker and name.rpartition("/")[2] == marker]
    return not marker or all(name.startswith(tuple(marked)) for name in data_files(files))
