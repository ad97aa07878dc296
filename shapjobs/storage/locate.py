"""Turns a path or a URL in a job into a location."""

import os
import re

from shapjobs.config.section import has_scheme
from shapjobs.errors import JobRefused
from shapjobs.storage.local import LocalLocation
from shapjobs.storage.location import Location


def locate(address: str | os.PathLike[str]) -> Location:
    address = re.sub(r"^file:(//)?", "", os.fspath(address))
    if not has_scheme(address):
        return LocalLocation(os.path.abspath(address))  # noqa: PTH100  (resolving would follow links)
    from shapjobs.storage.remote import EXTRAS, AzureLocation, RemoteLocation
    from shapjobs.storage.s3 import S3Location

    protocol, _, rest = address.partition(":/")
    if protocol not in EXTRAS:
        mounted = " DBFS is mounted at /dbfs, and volumes at /Volumes." if protocol == "dbfs" else ""
        raise JobRefused(f"{protocol}:/ addresses are not supported. Use a path, s3://, gs:// or abfs://.{mounted}")
    if not rest.startswith("/"):
        raise JobRefused(
            f"an address that starts with {protocol}:/ needs two slashes, as in {protocol}://bucket/folder."
        )
    rest = rest[1:]
    if re.search(r"^[^/]*:.*@|\?.*=", rest):
        raise JobRefused(f"a {protocol}:// address holds credentials or a query. Put credentials in the environment.")
    if not rest.strip("/"):
        raise JobRefused(f"{address} names no bucket.")
    kinds = {"s3": S3Location, "gcs": RemoteLocation, "azure": AzureLocation}
    return kinds[EXTRAS[protocol]](address.rstrip("/"))
