"""Opens a Delta table's log with deltalake, using the same storage and credentials as our own client."""

import errno
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any
from urllib.parse import quote, unquote

import pyarrow.parquet as pq

from shapjobs.errors import JobRefused, gist, needs_extra
from shapjobs.storage.location import Location

_SCHEMES = {"gcs": "gs"}


def deltalake() -> ModuleType:
    """Import and return the optional package deltalake, with its Rust log turned off."""
    os.environ.setdefault("RUST_LOG", "off")  # it would print what we report ourselves
    with needs_extra("a Delta table", "delta"):
        import deltalake.transaction

    return deltalake


def has_log(root: Location) -> bool:
    return any(name[:20].isdigit() for name in (root / "_delta_log").children())


def open_log(root: Location) -> Any:
    """Open a Delta table as it is now."""
    with delta_faults(root):
        return deltalake().DeltaTable(**address_of(root))


def partition_texts(root: Location, version: int, paths: Sequence[str]) -> list[dict[str, str | None]]:
    """Return these files' partition values as the log spells them. deltalake gives them only after parsing them."""
    folder = root / "_delta_log"
    wanted = [unquote(path) for path in paths]
    log_files = [name for name in reversed(folder.children()) if name[:20].isdigit() and int(name[:20]) <= version]
    log_files += [f"_sidecars/{name}" for name in (folder / "_sidecars").children()]
    values_by_path: dict[str, dict[str, str | None]] = {}
    for name in log_files:
        for added in _added_files(folder / name):
            values_by_path.setdefault(unquote(added["path"]), dict(added["partitionValues"]))
        if all(path in values_by_path for path in wanted):
            break
    return [values_by_path[path] for path in wanted]


def _added_files(file: Location) -> list[dict[str, Any]]:
    """List the files that a commit or a checkpoint adds."""
    actions = []
    if file.name.endswith(".json"):
        actions = [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]
    elif file.name.endswith(".parquet"):
        with file.open() as content:
            actions = pq.ParquetFile(content).read(["add.path", "add.partitionValues"]).to_pylist()
    return [action["add"] for action in actions if action.get("add")]


def address_of(root: Location) -> dict[str, Any]:
    """Return the arguments with which deltalake reaches a table.

    deltalake reads most credentials from the environment itself. The options hold those that it names differently.
    """
    scheme, _, rest = root.url.rpartition("://")
    misread = re.search(r"%(?=[0-9A-Fa-f]{2})|[][|^\\]", rest)
    if misread:
        raise JobRefused(
            f"{root}: deltalake misreads a {misread[0]} in the address of a table. Use a folder without one."
        )
    options = {}
    if scheme in ("az", "abfs", "abfss"):
        pairs = (part.partition("=") for part in os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";"))
        names = {
            "AccountName": "account_name",
            "AccountKey": "account_key",
            "BlobEndpoint": "endpoint",
            "SharedAccessSignature": "sas_key",
        }
        options = {f"azure_storage_{names[key]}": value for key, _, value in pairs if key in names}
    if scheme in ("s3", "s3a") and os.environ.get("AWS_ENDPOINT_URL") and not os.environ.get("AWS_ACCESS_KEY_ID"):
        options["AWS_FORCE_CREDENTIAL_LOAD"] = "true"  # or it would pass over profiles and roles for another server
    if options.get("azure_storage_endpoint", os.environ.get("AWS_ENDPOINT_URL", "")).startswith("http://"):
        options["allow_http"] = "true"
    return {
        "table_uri": f"{_SCHEMES.get(scheme, scheme)}://{quote(rest, '/@')}" if scheme else root.url,
        "storage_options": options,
    }


@contextmanager
def delta_faults(root: Location) -> Iterator[None]:
    """Turn a fault of the storage into an OSError, and any other fault of deltalake's into a refusal."""
    try:
        yield
    except (JobRefused, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a Rust panic is not an Exception
        message = " ".join(re.sub(r"\x1b\[\d+m|↳", "", str(error)).split())
        if isinstance(error, OSError) or "object store" in message.lower():
            raise OSError(errno.EIO, f"{root}: {gist(OSError(message))}") from None
        raise JobRefused(f"{root}: this Delta table cannot be used: {gist(ValueError(message))}") from None
