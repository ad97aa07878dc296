"""Provides locations in an object store, through fsspec. Credentials come from the environment, never from a job."""

import datetime as dt
import errno
import io
import os
import re
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import IO, Any, Self

import fsspec
import pyarrow as pa

from shapjobs.common.log import notices
from shapjobs.common.text import printable
from shapjobs.errors import JobRefused, gist, retried
from shapjobs.storage.location import MARKER, FileInfo, Location

# The pip extra that each protocol needs.
EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "abfs": "azure", "abfss": "azure", "az": "azure"}
WHOLE_BYTES = 2**24  # a file this small is fetched in one request
PROBE = "_probe"  # a file name for testing access, which readers of a table ignore
CREATE_PAUSES = (0.25, 0.5, 0.75)  # in seconds, between the attempts
COPY_SECONDS = 900  # the longest wait for Azure to finish a copy

_refuses_overwrites: set[str] = set()  # buckets whose conditional writes have been seen to work


class RemoteLocation(Location):
    is_remote = True
    threads = 64

    @property
    def _bucket(self) -> str:
        return "/".join(self.url.split("/")[:3])

    def _call(self, method: str, *after: Any, source: Sequence[str] = (), **options: Any) -> Any:
        """Call `client.method(*source, path, *after, **options)`, where `path` is this location's.

        The method must take the path literally. fsspec's `rm` and `copy` do not, since they expand globs.
        """
        with self._client() as client:
            return getattr(client, method)(*source, client._strip_protocol(self.url), *after, **options)

    def _options(self) -> dict[str, Any]:
        """Return what the client needs beyond the environment's settings."""
        return {}

    @contextmanager
    def _client(self) -> Iterator[Any]:
        """Yield the fsspec client, and turn whatever it raises into an OSError that names this location."""
        protocol = self.url.partition("://")[0]
        try:
            url_options = fsspec.get_filesystem_class(protocol)._get_kwargs_from_urls(self.url)
            yield fsspec.filesystem(protocol, use_listings_cache=False, **url_options, **self._options())
        except ImportError:
            raise JobRefused(f"{protocol}:// needs an extra. Run: pip install 'shapjobs[{EXTRAS[protocol]}]'") from None
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, f"{self} does not exist") from None
        except (FileExistsError, PermissionError) as error:
            code = errno.EEXIST if isinstance(error, FileExistsError) else errno.EACCES
            raise OSError(code, f"{self}: {gist(error)}") from None
        except NotImplementedError as error:
            raise OSError(errno.ENOTSUP, f"{self}: {gist(error)}") from None
        except Exception as error:  # each cloud's client has exceptions of its own
            code = errno.EINVAL if getattr(error, "errno", None) == errno.EINVAL else errno.EIO
            raise OSError(code, f"{self}: {gist(error)}") from None

    def info(self) -> FileInfo | None:
        with self._unless_absent():
            return self._info()
        return None

    def _info(self) -> FileInfo | None:
        return file_info(self._call("info"))

    @contextmanager
    def _unless_absent(self) -> Iterator[None]:
        """Ignore the error for a folder that is empty or absent.

        A client that finds `folder` empty asks whether it is a file, which a policy that grants only `folder/*`
        forbids. So a PermissionError is ignored too, unless a name within the folder is also forbidden.
        """
        try:
            yield
        except FileNotFoundError:
            pass
        except PermissionError:
            with suppress(FileNotFoundError):
                (self / PROBE)._info()

    def files(self) -> dict[str, FileInfo]:
        return self._files("")

    def files_in(self, folders: Sequence[str]) -> dict[str, dict[str, FileInfo]]:
        """List several folders with one request for the common prefix of their names."""
        if len(folders) < 2:
            return super().files_in(folders)
        by_folder: dict[str, dict[str, FileInfo]] = {folder: {} for folder in folders}
        prefix = os.path.commonprefix(list(folders))  # noqa: RUF071  (it is meant to go by characters)
        for path, info in self._files(prefix).items():
            folder, _, name = path.partition("/")
            if name and folder in by_folder:
                by_folder[folder][name] = info
        return by_folder

    def _files(self, prefix: str) -> dict[str, FileInfo]:
        """List the files below this folder whose relative names start with `prefix`."""
        below = self._list_below(prefix=prefix) if prefix else self._list_below()
        return {name: info for name, details in below.items() if (info := file_info(details))}

    def _list_below(self, **options: Any) -> dict[str, dict[str, Any]]:
        """Return fsspec's details of everything below this folder, by relative name. `options` go to its `find`."""
        prefix = self._call("_strip_protocol").rstrip("/") + "/"
        listing = {}
        with self._unless_absent():
            listing = self._call("find", detail=True, **options)
        below = listing.items() if isinstance(listing, dict) else ()  # For a file, adlfs returns a list of names.
        return {
            name.removeprefix(prefix): details for name, details in below if name.startswith(prefix) and name != prefix
        }

    def children(self) -> list[str]:
        prefix = self._call("_strip_protocol").rstrip("/") + "/"
        names = []
        with self._unless_absent():
            names = self._call("ls", detail=False)
        return sorted({name.removeprefix(prefix).strip("/") for name in names if name.startswith(prefix)} - {""})

    def read_bytes(self, last: int | None = None) -> bytes:
        if last is None:
            return self._call("cat_file")
        size = self._size()
        return self._range(max(size - last, 0), size)

    def open(self) -> Any:
        size = self._size()
        return pa.BufferReader(self.read_bytes()) if size <= WHOLE_BYTES else _Ranges(self._range, size)

    def _size(self) -> int:
        return self._call("info")["size"]

    def _range(self, start: int, stop: int) -> bytes:
        return self._call("cat_file", start=start, end=stop) if start < stop else b""

    @contextmanager
    def writer(self) -> Iterator[IO[bytes]]:
        with tempfile.NamedTemporaryFile(prefix="shapjobs-") as spool:
            yield spool
            spool.flush()
            self._call("put_file", source=[spool.name])

    def write_bytes(self, content: bytes) -> None:
        self._call("pipe_file", content)

    def create(self, content: bytes) -> bool:
        is_ours = retried(lambda: self._create_once(content), CREATE_PAUSES, OSError)
        if is_ours:
            self._check_conditional(content)
        return is_ours

    def _create_once(self, content: bytes) -> bool:
        """Make one conditional write. A response can get lost, so after an error the file's content tells who won."""
        try:
            self._call("pipe_file", content, mode="create")
        except OSError:
            if not self.info():
                raise
            return self.read_bytes() == content
        return True

    def _check_conditional(self, content: bytes) -> None:
        """Repeat a conditional write, and refuse the bucket if that succeeds. Each bucket is tested once."""
        bucket = self._bucket
        if bucket not in _refuses_overwrites:
            try:
                self._call("pipe_file", content, mode="create")
            except OSError as error:
                if not _is_refused_overwrite(error):  # any other fault proves nothing
                    raise
                _refuses_overwrites.add(bucket)
            else:
                raise JobRefused(f"{bucket} ignores conditional writes, so two runs could both publish. Upgrade it.")

    def remove(self) -> None:
        if files := self.files():
            self.remove_files(files)
        else:
            self._delete()

    def remove_files(self, names: Collection[str]) -> None:
        self.map(lambda name: (self / name)._delete(), names)

    def _delete(self) -> None:
        with suppress(FileNotFoundError):
            self._call("rm_file")

    def exclusive(self) -> AbstractContextManager[object]:
        return nullcontext()

    def replace_folder(self, sources: Mapping[str, tuple[Self, int]], present: Collection[str], scratch: Self) -> None:
        """Delete the old files before the new ones come, so that a reader never counts a row twice."""
        old = set(present) - {*sources, MARKER}
        if old:
            (self / PROBE).touch()  # so that nothing is deleted from a folder that takes no writes
            old.add(PROBE)
        if MARKER in present:
            (self / MARKER)._delete()
        self.remove_files(old)
        to_copy = [name for name, (source, _) in sources.items() if source != self / name]
        self.map(lambda name: (self / name)._copy(*sources[name]), to_copy)
        (self / MARKER).touch()

    def _copy(self, source: Self, size: int) -> None:
        try:
            self.copy_from(source, size)
        except OSError:
            info = self.info()
            if not (info and info.size == size):  # otherwise another run has copied it and removed the source
                raise

    def copy_from(self, source: Location, size: int) -> None:
        """Copy on the server. If that fails, as it does in a zonal bucket, download the file and upload it."""
        if isinstance(source, RemoteLocation) and source._bucket == self._bucket:
            try:
                return self._copy_on_server(source, size)
            except FileNotFoundError:
                raise
            except OSError as error:
                notices.warning("%s. The file is downloaded and uploaded instead.", printable(gist(error)))
        return super().copy_from(source, size)

    def _copy_on_server(self, source: "RemoteLocation", size: int) -> None:
        self._call("cp_file", source=[source._call("_strip_protocol")])


class AzureLocation(RemoteLocation):
    """Represents a location in Azure's Blob Storage."""

    def remove(self) -> None:
        """Delete the files and then the folders, which exist as objects if the account has a hierarchical namespace."""
        below = self._list_below(withdirs=True)
        self.remove_files([name for name, details in below.items() if file_info(details)])
        if self.info():
            return self._delete()
        folders = sorted((name for name, details in below.items() if details["type"] != "file"), reverse=True)
        for folder in [*(self / name for name in folders), self]:
            with suppress(OSError):  # another run may be filling it, and an empty folder does no harm
                folder._delete()
        return None

    def _copy_on_server(self, source: RemoteLocation, size: int) -> None:
        """Copy a file and wait for it, since Azure shows an empty file until the copy is done."""
        super()._copy_on_server(source, size)
        deadline = time.monotonic() + COPY_SECONDS
        while self._size() != size:
            if time.monotonic() > deadline:
                raise OSError(errno.EIO, f"{self}: the copy has not finished in {COPY_SECONDS} s")
            time.sleep(0.2)


def _is_refused_overwrite(error: OSError) -> bool:
    """Say whether a write failed because the file exists. Older clients have no type of error for that."""
    return isinstance(error, FileExistsError) or bool(re.search(r"(?i)pre-?condition", str(error)))


def file_info(details: dict[str, Any]) -> FileInfo | None:
    """Convert fsspec's details, whose keys differ between clouds, to a FileInfo. Return None for a folder."""
    if details["type"] != "file" or details["name"].endswith("/"):
        return None
    modified = next((details[key] for key in ("LastModified", "last_modified", "mtime") if details.get(key)), None)
    version = next((details[key] for key in ("ETag", "md5Hash", "etag") if details.get(key)), modified)
    seconds = modified.timestamp() if isinstance(modified, dt.datetime) else time.time()
    return FileInfo(details["size"], str(version).strip('"'), seconds)


class _Ranges(io.RawIOBase):
    """Reads a remote file with one range request for each read."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch = fetch
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        content = self._fetch(self._position, self._size if size < 0 else min(self._position + size, self._size))
        self._position += len(content)
        return content
