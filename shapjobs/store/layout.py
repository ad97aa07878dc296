"""The layout of an output folder."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from shapjobs.common.fingerprint import fingerprint, object_id
from shapjobs.common.partition import Partition
from shapjobs.errors import RunFailed, ShapjobsError
from shapjobs.filesystem.location import Location
from shapjobs.store.records import Manifest


@dataclass(frozen=True)
class Store:
    root: Location

    def table(self, name: str, partition: Partition) -> Location:
        return self.root / name / partition.folder

    def staging(self, partition: Partition) -> Location:
        return self.root / "state/staging" / str(partition)

    def manifests(self, partition: Partition) -> Location:
        return self.root / "state/manifests" / str(partition)

    def manifest_file(self, partition: Partition, generation: int) -> Location:
        return self.manifests(partition) / f"{generation:06d}.json"

    def generation(self, partition: Partition) -> int:
        """The latest one committed, or 0."""
        names = (re.fullmatch(r"(\d+)\.json", name) for name in self.manifests(partition).children())
        return max((int(name[1]) for name in names if name), default=0)

    def manifest(self, partition: Partition) -> Manifest | None:
        generation = self.generation(partition)
        if not generation:
            return None
        manifest = Manifest.load(location := self.manifest_file(partition, generation))
        if (manifest.partition, manifest.generation) != (partition, generation):
            raise RunFailed(f"{location} is damaged: it describes another day or generation. Delete it.")
        return manifest

    def partitions(self) -> list[Partition]:
        """Those for which a commit was at least begun, in order."""
        return list(filter(None, map(Partition.parse, (self.root / "state/manifests").children())))

    def readable_manifests(self) -> dict[Partition, Manifest]:
        """The latest of each partition. One that cannot be read is for its own run, or `verify`, to report."""

        def latest(partition: Partition) -> Manifest | None:
            with suppress(ShapjobsError):
                return self.manifest(partition)
            return None

        with ThreadPoolExecutor(self.root.threads) as pool:
            return {manifest.partition: manifest for manifest in pool.map(latest, self.partitions()) if manifest}

    def same_input(self, manifest: Manifest) -> str | None:
        """The id of later files that were found to hold the manifest's rows."""
        with suppress(FileNotFoundError):
            identity, _, digest = self._input_note(manifest).read_bytes().decode(errors="replace").partition(" ")
            return identity if digest == fingerprint(manifest.input_digest, manifest.input_columns, identity) else None
        return None

    def note_same_input(self, manifest: Manifest, identity: str) -> None:
        """So that they need not be read for it again."""
        digest = fingerprint(manifest.input_digest, manifest.input_columns, identity)
        self._input_note(manifest).write_bytes(f"{identity} {digest}".encode())

    def _input_note(self, manifest: Manifest) -> Location:
        return self.root / "state/inputs" / str(manifest.partition)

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
