"""Whether some input is the input that was explained."""

from shapjobs.common.fingerprint import fingerprint
from shapjobs.filesystem.local import LocalLocation
from shapjobs.filesystem.location import Location
from shapjobs.sources.listing import Files

DIGESTED_BYTES = 2**28


def input_id(files: Files) -> str:
    return fingerprint([(name, info.size, info.version) for name, info in files.items()])


def input_digest(root: Location, files: Files) -> str | None:
    """So that a copy or a `touch` does not count as a change. An object store's versions say that already."""
    if not isinstance(root, LocalLocation) or sum(info.size for info in files.values()) > DIGESTED_BYTES:
        return None
    return fingerprint([(name, (root / name).digest()) for name in files])


def same_input(root: Location, files: Files, stored_id: str, stored_digest: str | None) -> bool:
    return stored_id == input_id(files) or (stored_digest is not None and stored_digest == input_digest(root, files))
