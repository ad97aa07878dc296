"""The folder in which one day's run keeps its plan, its parts and their receipts until it publishes."""

import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from shapjobs.errors import RunFailed
from shapjobs.storage.location import Location
from shapjobs.storage.records import Day, Receipt, Work, fingerprint
from shapjobs.storage.store import Store

FAILURE = "failure.txt"


@dataclass(frozen=True)
class Staging:
    folder: Location

    @classmethod
    def of(cls, store: Store, work: Work) -> "Staging":
        """Runs that would compute the same rows share a folder, and so each other's finished shards."""
        same = fingerprint(work.model_dump(mode="json", include={"recipe", "versions", "input_root", "input_id"}))
        return cls(store.staging(work.day) / f"{work.generation:06d}-{same[:16]}")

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

    def receipts(self) -> Iterator[Receipt]:
        """Those whose files are all there."""
        present = self.folder.files()
        for name in present:
            if name.startswith("receipts/") and name.endswith(".json"):
                try:
                    receipt = Receipt.load(self.folder / name)
                except (RunFailed, FileNotFoundError):
                    continue
                infos = [(present.get(f"{table}/{file.name}"), file) for table, file in receipt.files.items()]
                if all(info and info.size == file.size for info, file in infos):
                    yield receipt


def last_failure(store: Store, day: Day) -> str | None:
    """Why the day's last run failed, if none has published since."""
    notes = {name: info.modified for name, info in store.staging(day).files().items() if name.endswith(FAILURE)}
    return (
        (store.staging(day) / max(notes, key=notes.__getitem__)).read_bytes().decode(errors="replace")
        if notes
        else None
    )
