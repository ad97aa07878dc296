"""Decides which job an output belongs to: to one `name`, and to one job file for as long as that file exists."""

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
    """Represents a job's claim to the output that it names."""

    store: Store
    name: str
    file: str | None

    def check(self) -> Owner | None:
        """Return the owner so far, or refuse if that is another job."""
        try:
            known = Owner.load(_file(self.store))
        except (FileNotFoundError, NotADirectoryError):
            return None
        path = known.file and Path(os.path.normpath(Path(self.store.root.url, known.file)))
        is_a_copy = self.file and path and path.is_file() and not path.samefile(self.file)
        if is_a_copy or known.name != self.name:
            raise JobRefused(
                f"{self.store.root} belongs to the job {known.name!r}{f' in {path}' if path else ''}. Give this job an "
                f"output.path of its own. If it is that job under another name or in another file, delete "
                f"{_file(self.store)}."
            )
        return known

    def stake(self) -> None:
        """Claim the output before a run's first write. Of two jobs that come at once, one is refused."""
        wanted = Owner(name=self.name, file=self.file and relative_to(self.store.root, self.file))
        known = self.check()
        if known is None and not _file(self.store).create(wanted.to_bytes()):
            known = self.check()
        if known and wanted.file and known.file != wanted.file:
            _file(self.store).write_bytes(wanted.to_bytes())


def relative_to(folder: Location, address: str) -> str:
    """Return an address as seen from a folder if both are on a disk, and otherwise as it is."""
    on_disk = isinstance(folder, LocalLocation) and address.startswith("/")
    return os.path.relpath(address, folder.url) if on_disk else address


def output_id(store: Store, create: bool = False) -> str | None:
    """Return the id by which a mirror knows its output, wherever that moves."""
    file = store.root / "state/id"
    if file.info() is None and create:
        file.create(uuid.uuid4().hex.encode())
    return file.read_bytes().decode(errors="replace") if file.info() else None


def _file(store: Store) -> Location:
    return store.root / "state/owner.json"
