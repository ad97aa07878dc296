"""The layout of an output folder."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from shapjobs.common.fingerprint import object_id
from shapjobs.common.partition import Partition
from shapjobs.errors import RunFailed, ShapjobsError
from shapjobs.filesystem.location import Location
from shapjobs.store.records import InputNote, Manifest

_GENERATION = re.compile(r"(\d+)\.json")


@dataclass(frozen=True)
class Store:
    root: Location
    _read: dict[Partition, Manifest] = field(
        default_factory=dict, compare=False, repr=False
    )  # a generation never changes

    def table(self, name: str, partition: Partition) -> Location:
        return self.root / f"{name}/{partition.folder}".rstrip("/")

    def staging(self, partition: Partition) -> Location:
        return self.root / f"state/staging/{partition}"

    def history(self, partition: Partition) -> Location:
        return self.root / f"state/history/{partition}"

    def manifests(self, partition: Partition) -> Location:
        return self.root / f"state/manifests/{partition}"

    def manifest_file(self, partition: Partition, generation: int) -> Location:
        return self.manifests(partition) / f"{generation:06d}.json"

    def generation(self, partition: Partition) -> int:
        """The latest one committed, or 0."""
        names = (_GENERATION.fullmatch(name) for name in self.manifests(partition).children())
        return max((int(name[1]) for name in names if name), default=0)

    def manifest(self, partition: Partition) -> Manifest | None:
        generation = self.generation(partition)
        if not generation:
            return None
        known = self._read.get(partition)
        if known and known.generation == generation:
            return known
        location = self.manifest_file(partition, generation)
        manifest = Manifest.load(location)
        if (manifest.partition, manifest.generation) != (partition, generation):
            raise RunFailed(f"{location} is damaged: it describes another day or generation. Delete it.")
        self._read[partition] = manifest
        return manifest

    def earlier_manifests(self, partition: Partition, generation: int) -> Iterator[Manifest]:
        """From this generation back, as far as they can be read."""
        return filter(None, (self.manifest_at(partition, number) for number in range(generation, 0, -1)))

    def manifest_at(self, partition: Partition, generation: int) -> Manifest | None:
        """Return an earlier generation, or None if it is lost or damaged."""
        with suppress(FileNotFoundError, RunFailed):
            return Manifest.load(self.manifest_file(partition, generation))
        return None

    def partitions(self) -> list[Partition]:
        """Those for which a commit was at least begun, in order."""
        return list(filter(None, map(Partition.parse, (self.root / "state/manifests").children())))

    def readable_manifests(self) -> dict[Partition, Manifest]:
        """The latest of each partition. One that cannot be read is for its own run, or `verify`, to report."""

        def latest(partition: Partition) -> Manifest | None:
            with suppress(ShapjobsError):
                return self.manifest(partition)
            return None

        return {manifest.partition: manifest for manifest in self.root.map(latest, self.partitions()) if manifest}

    def input_note(self) -> InputNote:
        with suppress(FileNotFoundError, ShapjobsError):
            return InputNote.load(self.root / "state/input.json")
        return InputNote()

    def leave(self, note: InputNote) -> None:
        (self.root / "state/input.json").write_bytes(note.to_bytes())

    def remove_pages(self) -> None:
        """They hold keys and inputs."""
        for page in ("report.html", "compare.html", "diff.html"):
            (self.root / page).remove()

    def freeze(self, content: bytes) -> None:
        location = self.frozen_file(object_id(content))
        if location.info() is None or location.read_bytes() != content:
            location.write_bytes(content)

    def is_frozen(self, content: bytes) -> bool:
        return self.frozen_file(object_id(content)).info() is not None

    def frozen(self, identity: str) -> bytes:
        location = self.frozen_file(identity)
        if location.info() is None or object_id(content := location.read_bytes()) != identity:
            raise RunFailed(f"{location}: this frozen model or background is lost or damaged. Run with --force.")
        return content

    def frozen_file(self, identity: str) -> Location:
        return self.root / "state/objects" / identity
