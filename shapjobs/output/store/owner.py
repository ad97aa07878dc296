"""Keeps two jobs from sharing an output.

An output belongs to one job name, and to one job file for as long as that file exists.
"""

import os
import uuid
from dataclasses import dataclass
from pathlib import Path

from shapjobs.errors import JobRefused
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Owner
from shapjobs.storage.local import LocalLocation
from shapjobs.storage.location import Location


@dataclass(frozen=True)
class Claim:
    """Checks and records that a job owns the output that it names."""

    store: Store
    name: str
    file: str | None

    def check(self) -> Owner | None:
        """Return the output's recorded owner, or None if it has none. Refuse if the owner is another job."""
        try:
            owner = Owner.load(_owner_file(self.store))
        except (FileNotFoundError, NotADirectoryError):
            return None
        path = owner.file and Path(os.path.normpath(Path(self.store.root.url, owner.file)))
        is_a_copy = self.file and path and path.is_file() and not path.samefile(self.file)
        if is_a_copy or owner.name != self.name:
            raise JobRefused(
                f"{self.store.root} belongs to the job {owner.name!r}{f' in {path}' if path else ''}. Give this job an "
                f"output.path of its own. If it is that job under another name or in another file, delete "
                f"{_owner_file(self.store)}."
            )
        return owner

    def stake(self) -> None:
        """Claim the output before a run's first write. Of two jobs that come at once, one is refused."""
        wanted = Owner(name=self.name, file=self.file and relative_to(self.store.root, self.file))
        owner = self.check()
        if owner is None and not _owner_file(self.store).create(wanted.to_bytes()):
            owner = self.check()
        if owner and wanted.file and owner.file != wanted.file:
            _owner_file(self.store).write_bytes(wanted.to_bytes())


def relative_to(folder: Location, address: str) -> str:
    """Return an address relative to a folder if both are on a disk, and otherwise unchanged."""
    on_disk = isinstance(folder, LocalLocation) and address.startswith("/")
    return os.path.relpath(address, folder.url) if on_disk else address


def output_id(store: Store, create: bool = False) -> str | None:
    """Return the random id by which a mirror recognises its output, even after the output has moved."""
    file = store.root / "state/id"
    if file.info() is None and create:
        file.create(uuid.uuid4().hex.encode())
    return file.read_bytes().decode(errors="replace") if file.info() else None


def _owner_file(store: Store) -> Location:
    return store.root / "state/owner.json"
