"""Defines the layout of an output folder."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from shapjobs.common.fingerprint import object_id
from shapjobs.common.partition import Partition
from shapjobs.errors import RunFailed, ShapjobsError
from shapjobs.output.store.index import MANIFEST_NAME, Index
from shapjobs.output.store.records import InputNote, Manifest, ManifestHeader
from shapjobs.storage.location import Location


@dataclass(frozen=True)
class Store:
    """Locates each file of an output folder, and reads its manifests and frozen objects."""

    root: Location
    marked_tables: set[str] = field(default_factory=set, compare=False, repr=False)  # known to have a top `_SUCCESS`

    @cached_property
    def index(self) -> Index:
        return Index(self.root / "state", self.load_manifest)

    def table(self, name: str, partition: Partition) -> Location:
        return self.root / f"{name}/{partition.folder}".rstrip("/")

    def staging(self, partition: Partition) -> Location:
        return self.root / f"state/staging/{partition}"

    @property
    def all_staging(self) -> Location:
        return self.root / "state/staging"

    @property
    def resamples(self) -> Location:
        """Return the folder that caches the summaries of baseline days that were explained with another model."""
        return self.root / "state/restated"

    def history(self, partition: Partition) -> Location:
        return self.root / f"state/history/{partition}"

    def manifests(self, partition: Partition) -> Location:
        return self.root / f"state/manifests/{partition}"

    def manifest_file(self, partition: Partition, generation: int) -> Location:
        return self.manifests(partition) / f"{generation:06d}.json"

    def generation(self, partition: Partition) -> int:
        """Return the latest generation that is committed for a day, or 0 if there is none."""
        names = (MANIFEST_NAME.fullmatch(name) for name in self.manifests(partition).children())
        return max((int(name[1]) for name in names if name), default=0)

    def manifest(self, partition: Partition) -> Manifest | None:
        """Return the latest manifest as it is now, or None if the day is not published."""
        generation = self.generation(partition)
        return self.load_manifest(partition, generation) if generation else None

    def manifest_of(self, day: ManifestHeader) -> Manifest:
        """Return the whole manifest that an entry of the index stands for."""
        return day if isinstance(day, Manifest) else self.load_manifest(day.partition, day.generation)

    def load_manifest(self, partition: Partition, generation: int) -> Manifest:
        location = self.manifest_file(partition, generation)
        manifest = Manifest.load(location)
        if (manifest.partition, manifest.generation) != (partition, generation):
            raise RunFailed(f"{location} is damaged: it describes another day or generation. Delete it.")
        return manifest

    def earlier_manifests(self, partition: Partition, generation: int) -> Iterator[Manifest]:
        """Yield a day's manifests from this generation back, apart from those that cannot be read."""
        return filter(None, (self.manifest_at(partition, earlier) for earlier in range(generation, 0, -1)))

    def manifest_at(self, partition: Partition, generation: int) -> Manifest | None:
        """Return the manifest of one generation, or None if it is lost or damaged."""
        with suppress(FileNotFoundError, RunFailed):
            return Manifest.load(self.manifest_file(partition, generation))
        return None

    def partitions(self) -> list[Partition]:
        """List the partitions for which a commit was at least begun, in order."""
        return list(filter(None, map(Partition.parse, (self.root / "state/manifests").children())))

    def input_note(self) -> InputNote:
        with suppress(FileNotFoundError, ShapjobsError):
            return InputNote.load(self.root / "state/input.json")
        return InputNote()

    def save_input_note(self, note: InputNote) -> None:
        (self.root / "state/input.json").write_bytes(note.to_bytes())

    def remove_pages(self) -> None:
        """Delete the HTML pages, since they hold keys and inputs."""
        for page in ("report.html", "compare.html", "diff.html"):
            (self.root / page).remove()

    def freeze(self, content: bytes) -> None:
        """Store a model or a background under its hash."""
        location = self.frozen_file(object_id(content))
        with suppress(FileNotFoundError):
            if location.read_bytes() == content:
                return
        location.write_bytes(content)

    def is_frozen(self, content: bytes) -> bool:
        return self.frozen_file(object_id(content)).info() is not None

    def frozen(self, identity: str) -> bytes:
        """Return the content of a frozen object, after checking its hash."""
        location = self.frozen_file(identity)
        if location.info() is None or object_id(content := location.read_bytes()) != identity:
            raise RunFailed(f"{location}: this frozen model or background is lost or damaged. Run with --force.")
        return content

    def frozen_file(self, identity: str) -> Location:
        return self.root / "state/objects" / identity
