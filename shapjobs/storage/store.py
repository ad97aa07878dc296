"""The layout of an output folder."""

import hashlib
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from shapjobs.errors import RunFailed, ShapjobsError
from shapjobs.storage.location import Location
from shapjobs.storage.records import Day, Manifest, date_of

UNDATED = "all"  # the folder that stands for the day of a job without days


@dataclass(frozen=True)
class Store:
    root: Location

    def table(self, name: str, day: Day) -> Location:
        return self.root / name / (day or "")

    def staging(self, day: Day) -> Location:
        return self.root / "state/staging" / (day or UNDATED)

    def manifests(self, day: Day) -> Location:
        return self.root / "state/manifests" / (day or UNDATED)

    def manifest_file(self, day: Day, generation: int) -> Location:
        return self.manifests(day) / f"{generation:06d}.json"

    def generation(self, day: Day) -> int:
        """The latest one committed, or 0."""
        names = (re.fullmatch(r"(\d+)\.json", name) for name in self.manifests(day).children())
        return max((int(name[1]) for name in names if name), default=0)

    def manifest(self, day: Day) -> Manifest | None:
        generation = self.generation(day)
        if not generation:
            return None
        manifest = Manifest.load(location := self.manifest_file(day, generation))
        if (manifest.day, manifest.generation) != (day, generation):
            raise RunFailed(f"{location} is damaged: it describes another day or generation. Delete it.")
        return manifest

    def days(self) -> list[Day]:
        """Those for which a commit was at least begun."""
        names = (self.root / "state/manifests").children()
        return [None if name == UNDATED else name for name in names if name == UNDATED or _is_day(name)]

    def readable_manifests(self) -> dict[Day, Manifest]:
        """The latest of each day. One that cannot be read is for that day's own run, or `verify`, to report."""

        def latest(day: Day) -> Manifest | None:
            with suppress(ShapjobsError):
                return self.manifest(day)
            return None

        with ThreadPoolExecutor(self.root.threads) as pool:
            return {manifest.day: manifest for manifest in pool.map(latest, self.days()) if manifest}

    def freeze(self, content: bytes) -> None:
        location = self._object(object_id(content))
        if location.info() is None or location.read_bytes() != content:
            location.write_bytes(content)

    def frozen(self, identity: str) -> bytes:
        location = self._object(identity)
        if location.info() is None or object_id(content := location.read_bytes()) != identity:
            raise RunFailed(f"{location}: this frozen model or background is lost or damaged. Run with --force.")
        return content

    def _object(self, identity: str) -> Location:
        return self.root / "state/objects" / identity


def _is_day(name: str) -> bool:
    try:
        return "=" in name and name.endswith(f"={date_of(name)}")
    except ValueError:
        return False


def object_id(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
