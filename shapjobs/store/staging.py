"""The folder in which one day's run keeps its plan, its parts and their receipts until it publishes."""

import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from shapjobs.common.fingerprint import fingerprint
from shapjobs.common.partition import Partition
from shapjobs.errors import RunFailed, ShapjobsError
from shapjobs.filesystem.location import Location
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest, Receipt, StoredFile, Work
from shapjobs.store.writer import write_part

FAILURE = "failure.txt"


@dataclass(frozen=True)
class Staging:
    folder: Location

    @classmethod
    def of(cls, store: Store, work: Work, afresh: bool = False) -> "Staging":
        """Runs that would compute the same rows share a folder, and so each other's finished shards."""
        deciding = {"recipes", "versions", "rebuilds", "input_root", "input_id", "input_schema", "erasures"}
        if afresh:
            deciding.add("run_id")
        same = fingerprint(work.model_dump(mode="json", include=deciding))
        return cls(store.staging(work.partition) / f"{work.generation:06d}-{same[:16]}")

    @classmethod
    def after(cls, store: Store, manifest: Manifest) -> "Staging":
        """For a next generation that no worker has a part in."""
        return cls(store.staging(manifest.partition) / f"{manifest.generation + 1:06d}-{uuid.uuid4().hex[:16]}")

    def knows_of(self, erasure: str) -> bool:
        with suppress(ShapjobsError, FileNotFoundError):
            return erasure in self.work().erasures
        return False

    def begin(self, work: Work) -> Work:
        """Freeze the plan, or take up the one that is already here."""
        location = self.folder / "plan.json"
        try:
            return work if location.create(work.to_bytes()) else self.work()
        except (RunFailed, FileNotFoundError):  # damaged, or just cleaned up by a run that has published
            self.folder.remove()
            location.write_bytes(work.to_bytes())
            return work

    def work(self) -> Work:
        return Work.load(self.folder / "plan.json")

    def new_part(self, table: str, shard: int) -> Location:
        """A task may run twice, even at once, so every attempt has a name of its own."""
        return self.folder / table / f"part-{shard:05d}-{uuid.uuid4().hex[:12]}.parquet"

    def leave(self, receipt: Receipt) -> None:
        (self.folder / "receipts" / f"{receipt.shard:05d}.json").write_bytes(receipt.to_bytes())

    def note_failure(self, cause: str) -> None:
        with suppress(OSError):  # the storage may be what failed
            (self.folder / FAILURE).write_bytes(cause.encode(errors="replace"))

    @property
    def has_failed(self) -> bool:
        return (self.folder / FAILURE).info() is not None

    def write(self, table: str, pieces: Iterable[pa.Table]) -> StoredFile:
        return write_part(self.new_part(table, 0), pieces)

    def receipts(self) -> Iterator[Receipt]:
        """Those whose files are all there and whole."""
        names = [name for name in self.folder.files() if name.startswith("receipts/") and name.endswith(".json")]
        step = self.folder.threads  # a receipt may be large, so few are held at once
        with ThreadPoolExecutor(step) as pool:
            for start in range(0, len(names), step):
                yield from filter(None, pool.map(self._whole_receipt, names[start : start + step]))

    def _whole_receipt(self, name: str) -> Receipt | None:
        with suppress(RunFailed, FileNotFoundError):
            receipt = Receipt.load(self.folder / name)
            return receipt if self._holds(receipt) else None
        return None

    def _holds(self, receipt: Receipt) -> bool:
        files = receipt.files.items()
        return all((self.folder / table / file.name).digest() == file.sha256 for table, file in files)


def last_failure(store: Store, partition: Partition) -> tuple[Work, str] | None:
    """What the day's last failed run was to do, and why it failed, if none has published since."""
    notes = {name: info.modified for name, info in store.staging(partition).files().items() if name.endswith(FAILURE)}
    with suppress(ShapjobsError, FileNotFoundError):
        for name in sorted(notes, key=notes.__getitem__)[-1:]:
            note = store.staging(partition) / name
            return Staging(note.parent).work(), note.read_bytes().decode(errors="replace")
    return None
