"""Databricks commits plain Parquet with markers, and leaves replaced and abandoned files where they are."""

import json
import re
from collections.abc import Mapping

from shapjobs.errors import NotReady
from shapjobs.storage.location import FileInfo, Location

_MARKER = re.compile(r"(.*/|)_(started|committed)_(\d+)")
_WRITTEN_BY = re.compile(r"(.*/|)[^/]*-tid-(\d+)-[^/]*")


def without_stale_files(root: Location, found: Mapping[str, FileInfo]) -> dict[str, FileInfo]:
    markers = [marker for name in found if "_" in name and (marker := _MARKER.fullmatch(name))]
    started, committed = (
        {(each[1], each[3]) for each in markers if each[2] == kind} for kind in ("started", "committed")
    )
    stale = set()
    files = [root / f"{folder}_committed_{number}" for folder, number in committed]
    for (folder, number), file, removed in zip(committed, files, root.map(_removed, files), strict=True):
        if removed is None and (folder, number) in started:
            raise NotReady(f"{file}: this commit marker cannot be read, so it is unknown which files are stale.")
        stale |= {folder + name for name in removed or ()}
    pending = started - committed
    if pending:
        stale |= {name for name in found if (writer := _WRITTEN_BY.fullmatch(name)) and writer.groups() in pending}
    return {name: info for name, info in found.items() if name not in stale}


def _removed(marker: Location) -> list[str] | None:
    try:
        return list(map(str, json.loads(marker.read_bytes())["removed"]))
    except (ValueError, KeyError, TypeError):
        return None
