"""Provides locations on a local or mounted disk.

Operations that run for every day or file use `os` directly, since pathlib is slow.
"""

import ctypes
import fcntl
import os
import shutil
import stat
import sys
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Self

import pyarrow as pa

from shapjobs.storage.location import MARKER, FileInfo, Location

CHEAP_BYTES = 2**28  # the most that a run reads from a disk just to check it


class LocalLocation(Location):
    @property
    def path(self) -> Path:
        return Path(self.url)

    def contains(self, other: Location) -> bool:
        return isinstance(other, LocalLocation) and other.path.resolve().is_relative_to(self.path.resolve())

    def info(self) -> FileInfo | None:
        return _info(self.url)

    def files(self) -> dict[str, FileInfo]:
        files = {}
        pending = [""]
        while pending:
            for name in _names(f"{self.url}/{(folder := pending.pop())}"):
                path = f"{self.url}/{folder}{name}"
                info = _info(path)
                if info:
                    files[folder + name] = info
                elif os.path.isdir(path):
                    pending.append(f"{folder}{name}/")
                elif os.path.islink(path):
                    raise FileNotFoundError(f"{path} is a link to a file that does not exist")
        return files

    def is_cheap_to_read(self, size: int) -> bool:
        return size <= CHEAP_BYTES

    def children(self) -> list[str]:
        return sorted(_names(self.url))

    def read_bytes(self, last: int | None = None) -> bytes:
        with open(self.url, "rb", buffering=0) as file:
            if last is not None:
                file.seek(max(0, file.seek(0, os.SEEK_END) - last))
            return file.read()

    def open(self) -> Any:
        return pa.OSFile(self.url)

    @contextmanager
    def writer(self) -> Iterator[IO[bytes]]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_name(f".{uuid.uuid4().hex}.draft")
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)

    def touch(self) -> None:
        self.path.touch()  # directly, since `writer` would briefly show readers a draft file

    def link_from(self, source: Self, size: int) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.unlink(missing_ok=True)
        try:
            os.link(source.path, self.path)
        except OSError:  # a disk without hard links
            self.copy_from(source, size)
        _sync(self.path.parent)

    def create(self, content: bytes) -> bool:
        with self.parent.exclusive():
            if self.path.exists():
                return False
            self.write_bytes(content)
        _sync(self.path.parent)
        return True

    def remove(self) -> None:
        if self.path.is_dir():
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            self.path.unlink(missing_ok=True)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def replace_folder(self, sources: Mapping[str, tuple[Self, int]], present: Collection[str], scratch: Self) -> None:
        """Build the folder in `scratch`, and exchange the two in one step."""
        scratch.remove()
        scratch.path.mkdir(parents=True)
        for name, (source, _) in sources.items():
            try:
                os.link(source.path, scratch.path / name)
            except OSError:  # a disk without hard links
                shutil.copyfile(source.path, scratch.path / name)
        (scratch.path / MARKER).touch()
        _sync(scratch.path)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not _exchange(scratch.path, self.path):
            with suppress(FileNotFoundError):
                self.path.rename(f"{scratch.path}.{uuid.uuid4().hex}.old")
            scratch.path.rename(self.path)
        _sync(self.path.parent)
        scratch.remove()


def _info(path: str) -> FileInfo | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    # The change time is part of the version because copying tools put the modification time back.
    version = f"{status.st_mtime_ns}-{status.st_ctime_ns}"
    return FileInfo(status.st_size, version, status.st_mtime) if stat.S_ISREG(status.st_mode) else None


def _names(folder: str) -> list[str]:
    """List a folder. A missing folder is empty, but any other failure raises, so that it cannot pass for empty."""
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems cannot sync a folder
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders atomically. Return False if one is absent or the file system cannot do it."""
    libc = ctypes.CDLL(None)
    swap = 2  # RENAME_SWAP on macOS, RENAME_EXCHANGE on Linux
    working_directory = -100  # AT_FDCWD
    if sys.platform == "darwin":
        return libc.renamex_np(bytes(first), bytes(second), swap) == 0
    return (
        hasattr(libc, "renameat2")
        and libc.renameat2(working_directory, bytes(first), working_directory, bytes(second), swap) == 0
    )
