"""Defines a file or folder, on a local disk or in an object store."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Any, ClassVar, Self, TypeVar

Result = TypeVar("Result")

MARKER = "_SUCCESS"  # the file that says that a folder is complete


@dataclass(frozen=True)
class FileInfo:
    size: int
    version: str  # changes whenever the content may have
    modified: float  # in seconds since 1970


@dataclass(frozen=True)
class Readable(ABC):
    """Represents a file that can be read, wherever it is."""

    url: str

    def __str__(self) -> str:
        return self.url

    @abstractmethod
    def info(self) -> FileInfo | None:
        """Return the file's size and version, or None unless this is a file."""

    @abstractmethod
    def open(self) -> Any:
        """Open the file for pyarrow to read, with no read-ahead."""

    def read_bytes(self, last: int | None = None) -> bytes:
        """Return the whole file, or only its `last` bytes."""
        with self.open() as file:
            if last is not None:
                file.seek(max(0, file.seek(0, os.SEEK_END) - last))
            return file.read()


class Location(Readable):
    """Represents a file or a folder, which can also be listed and written."""

    is_remote: ClassVar[bool] = False
    threads: ClassVar[int] = 1  # how many requests are worth making at once

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.url.rstrip('/')}/{name}") if name else self

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.url.rpartition("/")[0] or "/")

    def contains(self, other: "Location") -> bool:
        return f"{other.url}/".startswith(f"{self.url}/")

    @abstractmethod
    def files(self) -> dict[str, FileInfo]:
        """List every file below this folder, by its relative name."""

    def files_in(self, folders: Sequence[str]) -> dict[str, dict[str, FileInfo]]:
        """List several folders that lie directly in this one. It is cheapest if their names begin alike."""
        return {name: (self / name).files() for name in folders}

    @abstractmethod
    def children(self) -> list[str]:
        """List the names directly in this folder, in order. There are none if there is no such folder."""

    @abstractmethod
    def writer(self) -> AbstractContextManager[IO[bytes]]:
        """Open a file for writing. It appears whole when the block ends, and not at all if the block raises."""

    @abstractmethod
    def create(self, content: bytes) -> bool:
        """Write the file unless it exists. Of several callers at once, exactly one gets True."""

    @abstractmethod
    def remove(self) -> None:
        """Delete this file, or this folder with all it holds. It need not exist."""

    def remove_files(self, names: Collection[str]) -> None:
        """Delete these files below this folder. They need not exist."""
        for name in names:
            (self / name).remove()

    @abstractmethod
    def exclusive(self) -> AbstractContextManager[object]:
        """Keep other processes out of this folder, if the storage has locks that die with their holder."""

    @abstractmethod
    def replace_folder(self, sources: Mapping[str, tuple[Self, int]], present: Collection[str], scratch: Self) -> None:
        """Make this folder hold just these files and `_SUCCESS`, never showing old and new together.

        `sources` maps each new name to the file to copy and its size. `present` names what the folder held when it was
        last listed. `scratch` is a folder on the same storage in which the new one may be built.
        """

    def is_cheap_to_read(self, size: int) -> bool:
        """Say whether the driver may read `size` bytes from this storage just to check them."""
        return False

    def map(self, function: Callable[..., Result], *items: Iterable[Any], most: int | None = None) -> list[Result]:
        """Call the function on each item, as the built-in `map` does, on up to `threads` threads and at most `most`."""
        calls = list(zip(*items, strict=True))
        if self.threads == 1 or len(calls) < 2:
            return [function(*arguments) for arguments in calls]
        with ThreadPoolExecutor(min(self.threads, most or self.threads)) as pool:
            return list(pool.map(lambda arguments: function(*arguments), calls))

    def together(self, *calls: Callable[[], Any]) -> list[Any]:
        """Make independent calls, concurrently if this storage has several `threads`, and return their results."""
        return self.map(lambda call: call(), calls)

    def write_bytes(self, content: bytes) -> None:
        with self.writer() as file:
            file.write(content)

    def copy_from(self, source: "Location", size: int) -> None:
        """Copy a file whose size is known."""
        with source.open() as content, self.writer() as file:
            while chunk := content.read(2**23):
                file.write(chunk)

    def link_from(self, source: Self, size: int) -> None:
        """Make this file a hard link to `source`, which is about to be deleted, or a copy if there are no links."""
        self.copy_from(source, size)

    def touch(self) -> None:
        self.write_bytes(b"")

    def digest(self) -> str:
        """Return the SHA-256 of the content."""
        digest = hashlib.sha256()
        with self.open() as file:
            while chunk := file.read(2**23):
                digest.update(chunk)
        return digest.hexdigest()
