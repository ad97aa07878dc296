"""Manages the folder in which one day's run keeps its plan, its parts and their receipts until it publishes."""

import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from shapjobs.common.fingerprint import fingerprint
from shapjobs.common.partition import Partition
from shapjobs.errors import RunFailed, ShapjobsError
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Failure, ManifestHeader, Receipt, StoredFile, Work
from shapjobs.output.store.writer import write_part
from shapjobs.storage.location import Location

FAILURE = "failure.json"
_RECEIPT = re.compile(r"(\d+)-\w+\.json")


@dataclass(frozen=True)
class Staging:
    """Reads and writes the files of one staging folder."""

    folder: Location

    @classmethod
    def of(cls, store: Store, work: Work, afresh: bool = False) -> "Staging":
        """Return a run's staging. Runs that would compute the same rows share a folder, and so its finished shards.

        With `afresh`, the run gets a folder of its own.
        """
        key_fields = {"recipes", "versions", "rebuilds", "input_root", "input_id", "input_schema", "erasures"}
        if afresh:
            key_fields.add("run_id")
        key = fingerprint(work.model_dump(mode="json", include=key_fields))
        return cls(store.staging(work.partition) / f"{work.generation:06d}-{key[:16]}")

    @classmethod
    def after(cls, store: Store, day: ManifestHeader) -> "Staging":
        """Return a new staging for a day's next generation, when the driver writes it without workers."""
        return cls(store.staging(day.partition) / f"{day.generation + 1:06d}-{uuid.uuid4().hex[:16]}")

    def knows_of(self, erasure: str) -> bool:
        """Say whether the run was planned with this erasure."""
        with suppress(ShapjobsError, FileNotFoundError):
            return erasure in self.work().erasures
        return False

    def begin(self, work: Work) -> Work:
        """Store the plan and return it. If an earlier run has stored a plan here, return that plan instead."""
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
        """Name a new file. A task may run twice, even at once, so every attempt has a name of its own."""
        return self.folder / table / f"part-{shard:05d}-{uuid.uuid4().hex[:12]}.parquet"

    def write(self, table: str, pieces: Iterable[pa.Table]) -> StoredFile:
        return write_part(self.new_part(table, 0), pieces)

    def leave(self, receipt: Receipt) -> str:
        """Store a receipt under a new, unique name, and return that name."""
        name = f"{receipt.shard:05d}-{uuid.uuid4().hex[:12]}.json"
        (self.folder / "receipts" / name).write_bytes(receipt.to_bytes())
        return name

    def receipt(self, name: str) -> Receipt:
        return Receipt.load(self.folder / "receipts" / name)

    def receipt_names(self) -> dict[int, list[str]]:
        """List the receipts that each shard has, without reading them."""
        by_shard: dict[int, list[str]] = {}
        for match in filter(None, map(_RECEIPT.fullmatch, (self.folder / "receipts").children())):
            by_shard.setdefault(int(match[1]), []).append(match[0])
        return by_shard

    def whole_receipt(self, name: str) -> Receipt | None:
        """Return a receipt if all its files match their hashes. That reads the files, so call it on a worker."""
        with suppress(RunFailed, FileNotFoundError):
            receipt = self.receipt(name)
            if all((self.folder / table / file.name).digest() == file.sha256 for table, file in receipt.files.items()):
                return receipt
        return None

    def note_failure(self, work: Work, cause: str) -> None:
        cause = cause.encode(errors="replace").decode()
        with suppress(OSError):  # the storage may be what failed
            note = Failure(recipes=work.recipes, input_id=work.input_id, cause=cause)
            (self.folder / FAILURE).write_bytes(note.to_bytes())

    @property
    def has_failed(self) -> bool:
        return (self.folder / FAILURE).info() is not None


def last_failures(store: Store) -> dict[Partition, Failure]:
    """Find how each day's last run failed, where none has published the day since."""
    notes = {name: info.modified for name, info in store.all_staging.files().items() if name.endswith(FAILURE)}
    newest = {Partition.parse(name.partition("/")[0]): name for name in sorted(notes, key=notes.__getitem__)}

    def read(name: str) -> Failure | None:
        with suppress(ShapjobsError, FileNotFoundError):
            return Failure.load(store.all_staging / name)
        return None

    failures = zip(newest, store.root.map(read, newest.values()), strict=True)
    return {day: failure for day, failure in failures if day and failure}
