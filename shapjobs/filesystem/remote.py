"""Locations in an object store, through fsspec. Credentials come from the environment, never from a job."""

import datetime as dt
import errno
import io
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import IO, Any, Self

import fsspec
import pyarrow as pa

from shapjobs.errors import JobRefused, gist
from shapjobs.filesystem.location import FileInfo, Location

EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "abfs": "azure", "abfss": "azure", "az": "azure"}
WHOLE_BYTES = 2**24  # a file this small is fetched in one request
CREATE_ATTEMPTS = 4
COPY_SECONDS = 900

_refuses_overwrites: set[str] = set()  # buckets whose conditional writes have been seen to work


class RemoteLocation(Location):
    threads = 32

    @property
    def _bucket(self) -> str:
        return "/".join(self.url.split("/")[:3])

    def _call(self, method: str, *after: Any, source: Sequence[str] = (), **options: Any) -> Any:
        """Only methods that take a path literally are used: `rm` and `copy` would expand [ and *."""
        protocol = self.url.partition("://")[0]
        try:
            hints = fsspec.get_filesystem_class(protocol)._get_kwargs_from_urls(self.url)
            store = fsspec.filesystem(protocol, use_listings_cache=False, **hints)
            return getattr(store, method)(*source, store._strip_protocol(self.url), *after, **options)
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
            raise OSError(errno.EIO, f"{self}: {gist(error)}") from None

    def info(self) -> FileInfo | None:
        with self._unless_absent():
            return _file_info(self._call("info"))
        return None

    @contextmanager
    def _unless_absent(self) -> Iterator[None]:
        """A policy for `folder/*` forbids asking whether `folder` is a file, which a client does if it is empty."""
        try:
            yield
        except FileNotFoundError:
            pass
        except PermissionError:
            (self / "_probe")._absent_or_raise()

    def _absent_or_raise(self) -> None:
        with suppress(FileNotFoundError):
            self._call("info")

    def files(self) -> dict[str, FileInfo]:
        infos = {name: _file_info(details) for name, details in self._below().items()}
        return {name: info for name, info in infos.items() if info}

    def _below(self, **options: Any) -> dict[str, dict[str, Any]]:
        prefix = self._call("_strip_protocol").rstrip("/") + "/"
        found = {}
        with self._unless_absent():
            found = self._call("find", detail=True, **options)
        below = found.items() if isinstance(found, dict) else ()  # of a file, adlfs gives just its name
        return {name.removeprefix(prefix): each for name, each in below if name.startswith(prefix) and name != prefix}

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
        """Servers differ in how they tell the loser, and may lose the winner's answer. So the file decides."""
        for attempt in range(1, CREATE_ATTEMPTS + 1):
            try:
                self._call("pipe_file", content, mode="create")
                break
            except OSError:
                if self.info():
                    return self.read_bytes() == content
                if attempt == CREATE_ATTEMPTS:
                    raise
                time.sleep(attempt / 4)
        self._check_conditional(content)
        return True

    def _check_conditional(self, content: bytes) -> None:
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

    @property
    def _on_azure(self) -> bool:
        return EXTRAS[self.url.partition("://")[0]] == "azure"

    def remove(self) -> None:
        """With a hierarchical namespace folders are real, and each can go only after all that it holds."""
        below = self._below(withdirs=True) if self._on_azure else self._below()
        files = [self / name for name, details in below.items() if _file_info(details)]
        self.map(RemoteLocation._delete, files)
        if self._on_azure and not self.info():
            folders = sorted((name for name, details in below.items() if details["type"] != "file"), reverse=True)
            for folder in [*(self / name for name in folders), self]:
                with suppress(OSError):  # a rival may be filling it, and an empty one does no harm
                    folder._delete()
        elif not files:
            self._delete()

    def _delete(self) -> None:
        with suppress(FileNotFoundError):
            self._call("rm_file")

    def exclusive(self) -> AbstractContextManager[object]:
        return nullcontext()

    def replace_folder(self, sources: Mapping[str, Self], scratch: Self, still_wanted: Callable[[], bool]) -> None:
        """Listing comes before `still_wanted`, so the files of a later commit are never among those deleted."""
        present = self.files()
        if not still_wanted():
            return
        if "_SUCCESS" in present:
            (self / "_SUCCESS")._delete()
        kept = {name for name, source in sources.items() if source == self / name}
        self.map(RemoteLocation._delete, [self / name for name in present.keys() - {*sources, "_SUCCESS"}])
        self.map(lambda name: (self / name)._copy(sources[name]), sources.keys() - kept)
        (self / "_SUCCESS").touch()

    def _copy(self, source: Self) -> None:
        try:
            self.copy_from(source)
        except OSError:
            info = self.info()
            if not (info and info.size):  # otherwise a rival has installed it and cleaned up
                raise

    def copy_from(self, source: Location) -> None:
        """On the server, within a bucket."""
        if not (isinstance(source, RemoteLocation) and source._bucket == self._bucket):
            return super().copy_from(source)
        size = source._size() if self._on_azure else None
        try:
            self._call("cp_file", source=[source._call("_strip_protocol")])
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
            return super().copy_from(source)  # a zonal bucket on Google Cloud cannot copy by itself
        deadline = time.monotonic() + COPY_SECONDS
        while size is not None and self._size() != size:  # Azure only begins it, and shows an empty file till then
            if time.monotonic() > deadline:
                raise OSError(errno.EIO, f"{self}: the copy has not finished in {COPY_SECONDS} s")
            time.sleep(0.2)


def _is_refused_overwrite(error: OSError) -> bool:
    """Older clients do not tell it by its type."""
    return isinstance(error, FileExistsError) or bool(re.search(r"(?i)pre-?condition", str(error)))


def _file_info(details: dict[str, Any]) -> FileInfo | None:
    if details["type"] != "file" or details["name"].endswith("/"):
        return None
    modified = next((details[key] for key in ("LastModified", "last_modified", "mtime") if details.get(key)), None)
    version = next((details[key] for key in ("ETag", "md5Hash", "etag") if details.get(key)), modified)
    seconds = modified.timestamp() if isinstance(modified, dt.datetime) else time.time()
    return FileInfo(details["size"], str(version).strip('"'), seconds)


class _Ranges(io.RawIOBase):
    """A file that fetches just what is read, and whose faults are OSErrors."""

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
