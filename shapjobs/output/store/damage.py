"""Compares the published folders with their manifests.

Listings show a file that is lost, has another size or does not belong. Only a hash shows other damage. A run hashes
files only on a day that is *named*, which means that the user asked for it in particular, or whose commit is
unfinished. Even then it hashes only a small day on a local disk, or a file that is newer than its folder's `_SUCCESS`.
`verify` hashes everything.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from shapjobs.common.partition import Partition
from shapjobs.output.store.history import replaced_files
from shapjobs.output.store.index import Entry, TableFingerprint, sizes_id
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Manifest, ManifestHeader, StoredFile
from shapjobs.storage.location import MARKER, FileInfo, Location

FEW_FILES = 30  # If a day's folder has no more files than this, its whole month is listed with one request.
LISTINGS_AT_ONCE = 16
_HARMLESS = ".DS_Store"


class Fault(NamedTuple):
    location: Location
    problem: str

    def __str__(self) -> str:
        return f"{self.location} {self.problem}"


class Listed(NamedTuple):
    """Describes a published file that a listing has found, and whose hash has not been checked."""

    location: Location
    file: StoredFile
    was_rewritten: bool = False  # whether it is younger than its folder's `_SUCCESS`

    def fault(self) -> Fault | None:
        """Read the whole file, and compare its hash."""
        with suppress(FileNotFoundError):  # a run has just moved it
            if self.location.digest() != self.file.sha256:
                return Fault(self.location, "is damaged")
        return None


def staged_files(store: Store, day: ManifestHeader) -> dict[str, FileInfo]:
    """List what is in a commit's staging. There is nothing once the commit is finished."""
    return (store.staging(day.partition) / day.staging).files()


def staged(store: Store, day: ManifestHeader, table: str, file: StoredFile) -> Location:
    return store.staging(day.partition) / day.staging / table / file.name


def unfinished_commits(store: Store) -> set[Partition]:
    """Find the days whose latest commit still has files in staging."""
    folders = {tuple(name.split("/")[:2]) for name in store.all_staging.files()}
    return {day for day, entry in store.index.days.items() if (str(day), entry.staging) in folders}


def days_in_doubt(store: Store, days: Collection[Entry], is_named: Callable[[Partition], bool]) -> set[Partition]:
    """Find the days that may be damaged, and so need `damage`. This takes a few listings a month and no manifest."""
    groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for day in days:
        for table, mark in day.tables.items():
            folder = day.partition.folder  # Without its last two digits, it is the month's prefix.
            groups[table, folder[: -len("01")] if mark.files <= FEW_FILES else folder].append(day)

    def differing(table: str, group: list[Entry]) -> list[Partition]:
        listed = (store.root / table).files_in([day.partition.folder for day in group])
        return [
            day.partition
            for day in group
            if not _looks_intact(listed[day.partition.folder], day.tables[table].sizes_id, is_named(day.partition))
        ]

    suspects = store.root.map(differing, [table for table, _ in groups], groups.values(), most=LISTINGS_AT_ONCE)
    to_hash = {day.partition for day in days if is_named(day.partition) and _is_cheap(store, day.tables.values())}
    return to_hash.union(*suspects)


def _looks_intact(present: dict[str, FileInfo], wanted_sizes: str, is_named: bool) -> bool:
    """Say whether a folder has its `_SUCCESS` and the right files and sizes, and on a named day no newer file."""
    sizes = {name: info.size for name, info in present.items() if name not in (MARKER, _HARMLESS)}
    if MARKER not in present or sizes_id(sizes) != wanted_sizes:
        return False
    return not (is_named and any(present[name].modified > present[MARKER].modified for name in sizes))


def _is_cheap(store: Store, parts: Iterable[StoredFile | TableFingerprint]) -> bool:
    return store.root.is_cheap_to_read(sum(part.size for part in parts))


def damage(store: Store, manifest: Manifest, is_named: bool = False) -> list[Fault]:
    """Say how a day's folders differ from its manifest. Only a named or unfinished day has files hashed."""
    waiting = staged_files(store, manifest)
    faults, listed = compare_listings(store, manifest, waiting)
    if is_named or waiting:
        is_cheap = _is_cheap(store, (file.file for file in listed))
        to_hash = [file for file in listed if is_cheap or file.was_rewritten]
        faults += filter(None, store.root.map(Listed.fault, to_hash))
    return faults


def compare_listings(
    store: Store, manifest: Manifest, waiting: dict[str, FileInfo]
) -> tuple[list[Fault], list[Listed]]:
    """Return the faults that listings show, and the files that look right. `waiting` are the commit's staged files."""
    faults, listed = [], []
    folders = [store.table(table, manifest.partition) for table in manifest.tables]
    listings = store.root.map(lambda folder: folder.files(), folders)
    for (table, files), folder, present in zip(manifest.tables.items(), folders, listings, strict=True):
        marker = present.pop(MARKER, None)
        for file in files:
            location, info = folder / file.name, present.pop(file.name, None)
            was_rewritten = bool(info and marker and info.modified > marker.modified)
            if info is None and (info := waiting.get(f"{table}/{file.name}")):
                location = staged(store, manifest, table, file)
            if info and info.size == file.size:
                listed.append(Listed(location, file, was_rewritten))
            else:
                faults.append(Fault(location, "is damaged" if info else "is lost"))
        if not waiting:
            faults += [] if marker else [Fault(folder / MARKER, "is lost")]
            faults += [Fault(folder / name, "does not belong there") for name in present if name != _HARMLESS]
    return faults, listed


def compare_history(store: Store, manifest: Manifest) -> tuple[list[Fault], list[Listed]]:
    """Return the faults among a day's replaced files, and the files that are there. Its commit must be finished."""
    folder = store.history(manifest.partition)
    present = folder.files()
    faults, listed = [], []
    for table, file in replaced_files(store, manifest):
        name = f"{table}/{file.name}"
        if present.pop(name, None):
            listed.append(Listed(folder / name, file))
        else:
            faults.append(Fault(folder / name, "is lost"))
    strays = [Fault(folder / name, "does not belong there") for name in present if not name.endswith(_HARMLESS)]
    return faults + strays, listed
