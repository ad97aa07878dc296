"""Which job an output belongs to. A job is edited, renamed and moved, so no one fact identifies it."""

import os
import uuid
from dataclasses import dataclass

from shapjobs.common.fingerprint import fingerprint
from shapjobs.errors import JobRefused
from shapjobs.filesystem.local import LocalLocation
from shapjobs.filesystem.location import Location
from shapjobs.store.layout import Store
from shapjobs.store.records import Owner


@dataclass(frozen=True)
class Claim:
    """A job's own facts, beside the output that it names."""

    store: Store
    owner: Owner

    @classmethod
    def of(cls, store: Store, name: str, file: str | None, input_address: str, model_address: str) -> "Claim":
        def spellings(address: str) -> list[str]:
            """The second stays the same when a whole folder moves. An address may be private, so each is hashed."""
            return [fingerprint(each)[:16] for each in (address, relative_to(store.root, address))]

        owner = Owner(
            name=name,
            is_named=not file or name != os.path.splitext(os.path.basename(file))[0],  # noqa: PTH119, PTH122
            file=file and relative_to(store.root, file),
            input=spellings(input_address),
            model=spellings(model_address),
        )
        return cls(store, owner)

    def check(self) -> Owner | None:
        """Returns the owner so far, unless that is another job."""
        if _file(self.store).info() is None:
            return None
        known = Owner.load(_file(self.store))
        if not self._is_same_job(known):
            where = f" in {self._path_of(known)}" if known.file else ""
            raise JobRefused(
                f"{self.store.root} belongs to the job {known.name!r}{where}. Give this job an output.path of its own. "
                f"To take the folder over on purpose, delete {_file(self.store)}."
            )
        return known

    def stake(self) -> None:
        """Before a run's first write. Of two jobs that come at once, one is refused."""
        known = self.check()
        if known is None and not _file(self.store).create(self.owner.to_bytes()):
            known = self.check()
        if known not in (None, self.owner):
            _file(self.store).write_bytes(self.owner.to_bytes())

    def _is_same_job(self, known: Owner) -> bool:
        same_name = known.name == self.owner.name
        same_input = bool(set(known.input) & set(self.owner.input))
        same_model = bool(set(known.model) & set(self.owner.model))
        if known.file and known.file == self.owner.file:
            is_one_file = isinstance(self.store.root, LocalLocation)  # otherwise it may be on two machines
            return same_name or (same_input and same_model) or (is_one_file and (same_input or same_model))
        if known.file and self.owner.file and os.path.isfile(self._path_of(known)):  # noqa: PTH113
            return same_name and same_input and same_model  # it is still there, so this is at best a copy
        if known.is_named and self.owner.is_named:
            return same_name
        return same_input and (same_name or same_model)

    def _path_of(self, known: Owner) -> str:
        return os.path.normpath(os.path.join(self.store.root.url, str(known.file)))  # noqa: PTH118


def relative_to(folder: Location, address: str) -> str:
    """An address as it is, unless both are on a disk."""
    on_disk = isinstance(folder, LocalLocation) and address.startswith("/")
    return os.path.relpath(address, folder.url) if on_disk else address


def output_id(store: Store, create: bool = False) -> str | None:
    """By which a mirror knows its output, wherever that moves."""
    file = store.root / "state/id"
    if file.info() is None and create:
        file.create(uuid.uuid4().hex.encode())
    return file.read_bytes().decode(errors="replace") if file.info() else None


def _file(store: Store) -> Location:
    return store.root / "state/owner.json"
