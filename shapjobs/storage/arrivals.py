"""Which input has arrived for which day, and whether it is the input that was explained."""

import datetime as dt
import re
from collections.abc import Mapping

from shapjobs.config.job import InputSpec
from shapjobs.errors import JobRefused, listed
from shapjobs.storage.dataset import content_digest
from shapjobs.storage.listing import data_files, list_files, partitions, refuse_part_of_table
from shapjobs.storage.local import LocalLocation
from shapjobs.storage.locate import locate
from shapjobs.storage.location import FileInfo, Location
from shapjobs.storage.records import Manifest, fingerprint

DIGESTED_BYTES = 2**28

Files = Mapping[str, FileInfo]


def list_arrivals(
    spec: InputSpec, first: dt.date | None = None, last: dt.date | None = None
) -> dict[dt.date | None, Files]:
    """The data files of each day from `first` to `last`, or of all. A job without days has the one day None."""
    root, column = locate(spec.path), spec.date_column
    by_day: dict[dt.date | None, dict[str, FileInfo]] = {}
    for name, info in list_files(root, _folders(root, column, first, last)).items():
        date = partition_date(name, column) if column else None
        if column and not date and not first and data_files({name: info}):
            raise JobRefused(_dayless(root, name, column))
        if not column or (date and (first or date) <= date <= (last or date)):
            by_day.setdefault(date, {})[name] = info
    complete = {date: data_files(files) for date, files in by_day.items() if _is_complete(files, spec.ready_marker)}
    return {date: complete[date] for date in sorted(complete, key=str) if complete[date]}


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
        return f"{root / name}: its {column!r} is {found[column] or 'null'}, which is no day. Move or rename it."
    others = f" Its partitions are {listed(found)}." if found else ""
    return f"{root / name}: input.date_column needs it to lie in a folder such as {column}=2013-01-01.{others}"


def _is_complete(files: Files, marker: str | None) -> bool:
    """Spark and Hive work in _temporary until they are done."""
    if any("_temporary/" in name for name in files) and not any(name.endswith("_SUCCESS") for name in files):
        return False
    marked = [name.removesuffix(marker) for name in files if marker and name.rpartition("/")[2] == marker]
    return not marker or all(name.startswith(tuple(marked)) for name in data_files(files))


def input_id(files: Files) -> str:
    return fingerprint([(name, info.size, info.version) for name, info in files.items()])


def input_digest(root: Location, files: Files) -> str | None:
    """So that a copy or a `touch` is no change. An object store's versions say that already."""
    if not isinstance(root, LocalLocation) or sum(info.size for info in files.values()) > DIGESTED_BYTES:
        return None
    return fingerprint([(name, content_digest(root / name)) for name in files])


def same_input(manifest: Manifest, root: Location, files: Files) -> bool:
    if manifest.input_id == input_id(files):
        return True
    return manifest.input_digest is not None and manifest.input_digest == input_digest(root, files)
