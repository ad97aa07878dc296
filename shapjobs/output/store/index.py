"""Keeps a short entry for each published day, so that a run need not read years of manifests.

The index is only a cache. One listing of `state/manifests` shows which entries are up to date, and the others are
rebuilt from their manifests. So the index may be lost, damaged or stale, and no commit depends on it.
"""

import datetime as dt
import gzip
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from shapjobs.common.fingerprint import fingerprint
from shapjobs.common.partition import Partition
from shapjobs.errors import ShapjobsError
from shapjobs.output.store.migrations import FORMAT_VERSION
from shapjobs.output.store.records import Manifest, ManifestHeader, Recipe, StoredFile, Versioned
from shapjobs.storage.location import Location

MANIFEST_NAME = re.compile(r"(\d+)\.json")
_LONG_AGO = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


class TableFingerprint(NamedTuple):
    """Summarises a day's files of one table, well enough to see whether a folder or a mirror still matches them."""

    files: int = 0
    rows: int = 0
    size: int = 0
    sizes_id: str = ""  # a fingerprint of the files' names and sizes
    content_id: str = ""  # a fingerprint of their hashes
    names_id: int = 0  # a fingerprint of the names of the files that have rows

    @classmethod
    def of(cls, files: Sequence[StoredFile]) -> "TableFingerprint":
        return cls(
            files=len(files),
            rows=sum(file.rows for file in files),
            size=sum(file.size for file in files),
            sizes_id=sizes_id({file.name: file.size for file in files}),
            content_id=fingerprint([file.sha256 for file in files])[:16],
            names_id=names_id(file.name for file in files if file.rows),
        )


def sizes_id(sizes: Mapping[str, int]) -> str:
    return fingerprint(sizes)[:16]


def names_id(names: Iterable[str]) -> int:
    """Return a fingerprint of some file names as a number, which is what a Delta log can store."""
    return int(fingerprint(sorted(names))[:15], 16)


def baseline_id(baseline: Mapping[str, str]) -> str:
    return fingerprint(baseline)[:16]


class Entry(ManifestHeader):
    """Holds a day's latest manifest, with a `TableFingerprint` in place of each list of files."""

    tables: dict[str, TableFingerprint]
    baseline_id: str
    first_replaced_at: dt.datetime | None = None  # None if the day has no history
    manifest_version: str = ""  # `Latest.version` of the manifest that this entry was made from

    @classmethod
    def of(cls, manifest: Manifest) -> "Entry":
        return cls(
            **{name: getattr(manifest, name) for name in ManifestHeader.model_fields},
            tables={name: TableFingerprint.of(files) for name, files in manifest.tables.items() if files},
            baseline_id=baseline_id(manifest.baseline),
        )


class _StoredIndex(Versioned):
    recipes: list[Recipe]  # Most days share their recipes, so each is stored once.
    days: list[tuple[list[int], Entry]]  # (indices into `recipes`, the entry without its recipes)


class Latest(NamedTuple):
    """Identifies a day's newest manifest, as a listing shows it."""

    generation: int  # 0 if a commit was only begun
    version: str  # the file's size and its version in the storage


class Index:
    """Caches an entry for each published day, as of the last listing. Nothing is read before it is needed."""

    def __init__(self, state: Location, load_manifest: Callable[[Partition, int], Manifest]) -> None:
        self._folder = state / "manifests"
        self._file = state / "index.json.gz"
        self._load_manifest = load_manifest
        self._recipes: dict[str, Recipe] = {}
        self._faults: dict[Partition, ShapjobsError] = {}

    @cached_property
    def latest(self) -> dict[Partition, Latest]:
        """Return the latest generation of each partition for which a commit was at least begun, in order."""
        latest: dict[Partition, Latest] = {}
        for path, info in self._folder.files().items():
            folder, _, name = path.partition("/")
            if name and (partition := Partition.parse(folder)):
                match = MANIFEST_NAME.fullmatch(name)
                listed = Latest(int(match[1]) if match else 0, f"{info.size}-{info.version}")
                latest[partition] = max(latest.get(partition, listed), listed)
        return dict(sorted(latest.items(), key=lambda pair: str(pair[0])))

    @cached_property
    def days(self) -> dict[Partition, Entry]:
        """Return the entry of each published day, in order. A day whose manifest cannot be read is left out."""
        self._folder.together(lambda: self.latest, lambda: self._saved)
        return self._update_entries(self._saved)

    def entry(self, partition: Partition) -> Entry | None:
        """Return a day's entry, or None if it is not published. Raises if its manifest cannot be read."""
        if partition not in self.days and partition in self._faults:
            raise self._faults[partition]
        return self.days.get(partition)

    @property
    def unreadable(self) -> set[Partition]:
        return {day for day, latest in self.latest.items() if latest.generation and day not in self.days}

    def refresh(self) -> dict[Partition, Entry]:
        """List the manifests again, and return `days` as they are now."""
        self.__dict__.pop("latest", None)
        if "days" in self.__dict__:
            self.days = self._update_entries(self.days)
        return self.days

    def save(self) -> None:
        """Store the entries for the next run, unless they are stored already."""
        if self.days == self._saved:
            return
        recipes = {id(recipe): recipe for entry in self.days.values() for recipe in entry.recipes}
        index_of = {identity: index for index, identity in enumerate(recipes)}
        days = [
            ([index_of[id(recipe)] for recipe in entry.recipes], entry.model_copy(update={"recipes": []}))
            for entry in self.days.values()
        ]
        content = _StoredIndex(recipes=list(recipes.values()), days=days).model_dump_json(by_alias=True)
        self._file.write_bytes(gzip.compress(content.encode(), 1, mtime=0))
        self._saved = self.days

    @cached_property
    def _saved(self) -> dict[Partition, Entry]:
        with suppress(OSError, EOFError, zlib.error, ValueError, IndexError):
            stored = _StoredIndex.model_validate_json(gzip.decompress(self._file.read_bytes()))
            if stored.format_version == FORMAT_VERSION:
                recipes = self._intern(stored.recipes)
                return {
                    day.partition: day.model_copy(update={"recipes": [recipes[index] for index in indices]})
                    for indices, day in stored.days
                }
        return {}

    def _update_entries(self, known: Mapping[Partition, Entry]) -> dict[Partition, Entry]:
        """Keep the known entries that agree with the listing, and read the other days' entries from their manifests."""
        published = [day for day, latest in self.latest.items() if latest.generation]
        current = {day: entry for day, entry in known.items() if _listed_as(entry) == self.latest.get(day)}
        outdated = [day for day in published if day not in current]
        self._faults = {}
        entries = current | dict(zip(outdated, self._folder.map(self._read_entry, outdated), strict=True))
        return {day: entry for day in published if (entry := entries[day])}

    def _read_entry(self, partition: Partition) -> Entry | None:
        generation, version = self.latest[partition]
        try:
            manifest = self._load_manifest(partition, generation)
        except ShapjobsError as error:  # for the day's own run, or `verify`, to report
            self._faults[partition] = error
            return None
        facts = {"recipes": self._intern(manifest.recipes), "first_replaced_at": self._first_replaced_at(manifest)}
        return Entry.of(manifest).model_copy(update=facts | {"manifest_version": version})

    def _first_replaced_at(self, manifest: Manifest) -> dt.datetime | None:
        """Return the time of the oldest entry in a day's history, or None if the day has no history."""
        if manifest.history_from is None:
            return manifest.history[0].at if manifest.history else None
        with suppress(ShapjobsError, FileNotFoundError, IndexError):
            return self._load_manifest(manifest.partition, manifest.history_from).history[0].at
        return _LONG_AGO  # The time is unknown, and an early one makes the caller read the history itself.

    def _intern(self, recipes: list[Recipe]) -> list[Recipe]:
        """Return these recipes such that equal ones are the same object across all days."""
        return [self._recipes.setdefault(recipe.model_dump_json(), recipe) for recipe in recipes]


def _listed_as(entry: Entry) -> Latest:
    return Latest(entry.generation, entry.manifest_version)
