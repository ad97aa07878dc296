"""From a path or URL in a job to a location."""

import os

from shapjobs.errors import JobRefused
from shapjobs.storage.local import LocalLocation
from shapjobs.storage.location import Location


def locate(address: str | os.PathLike[str]) -> Location:
    address = os.fspath(address).removeprefix("file://")
    if "://" not in address:
        return LocalLocation(os.path.abspath(address))  # noqa: PTH100  (resolving would follow links)
    raise JobRefused(f"{address.partition('://')[0]}:// addresses are not supported.")
