"""Defines what a kind of input must say about itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from shapjobs.config.data import Data
from shapjobs.sources.day_rule import Bounds, DayRule, folder_values
from shapjobs.sources.listing import Files, first_data_file, list_files, partitions
from shapjobs.storage.locate import locate
from shapjobs.storage.location import FileInfo, Location, Readable


class Source(ABC):
    """Represents the files below one root, by their names within it. By default they are found by listing."""

    name: ClassVar[str]  # stored in a run's plan, for the workers
    suffixes: ClassVar[tuple[str, ...]] = ()
    snapshot: str | None = None  # of a table that has versions: the one that is read, however long that takes
    has_order = True  # whether a row has the same position each time that it is read
    may_be_a_file = True  # False once its root has been seen not to be one
    day_rule: DayRule | None = None  # where a job's days do not come from its `date_column` folders

    def __init__(self, root: Location) -> None:
        self.root = root

    def __str__(self) -> str:
        return str(self.root)

    @classmethod
    def recognises(cls, root: Location) -> bool:
        return first_data_file(root).endswith(cls.suffixes)

    @classmethod
    def open(cls, spec: Data) -> "Source":
        return cls(locate(spec.path))

    @abstractmethod
    def describe(self, name: str) -> tuple[pa.Schema, Sequence[int]]:
        """Return a file's columns, and the rows of each part that can be read alone.

        Raises JobRefused if it is unsound.
        """

    @abstractmethod
    def decode(self, name: str, columns: Sequence[str], start: int, stop: int, step: int) -> Iterator[pa.Table]:
        """Yield the rows from `start` to `stop`, about `step` at a time. Columns that the file lacks are left out."""

    def take_days_from(self, rule: DayRule) -> None:
        self.day_rule = rule

    def file(self, name: str) -> Readable:
        return self.root / name

    def listing(self, wanted: Callable[[str], bool | None] | None = None) -> Files:
        """List the files, with markers and notes.

        `wanted` says whether some of a folder is wanted, or gives None if all of it may be.
        """
        return list_files(self.root, wanted, self.may_be_a_file)

    def folders(self, name: str) -> dict[str, str | None]:
        """Return the columns that a file's folders give it."""
        return partitions(name)

    def deleted(self, name: str) -> np.ndarray:
        """Return the positions of the rows that no longer count, in order."""
        return np.zeros(0, np.int64)

    def has_deleted(self, name: str) -> bool:
        return False

    def is_still(self, now: FileInfo, size: int, version: str) -> bool:
        """Say whether a file is still as it was listed."""
        return (now.size, now.version) == (size, version)

    def is_all_null(self, name: str, column: str) -> bool:
        """Say whether a column is all null, if that is cheap to know. Its type may then differ from other files'."""
        return False

    def file_bounds(self, names: Sequence[str], column: str) -> Bounds:
        """Return a column's bounds in each file, as far as they are known without opening it."""
        return Bounds.of_constants(folder_values([self.folders(name).get(column) for name in names]))

    def part_bounds(self, name: str, column: str) -> Bounds | None:
        """Return a column's bounds in each part of a file, or None if they are unknown."""
        return None

    def notes(self, names: Sequence[str]) -> dict[str, Any]:
        """Return what a worker must be told in order to read these files, as JSON."""
        return {}

    def hold(self, files: Files, columns: Sequence[str]) -> None:  # noqa: B027
        """Make the rows' positions agree among later reads of these columns, for a source whose rows have no order."""

    def stage(self, name: str, columns: Sequence[str], folder: Location) -> dict[str, Any]:
        """Copy a file that workers cannot read themselves into the folder, and return their `notes`."""
        raise NotImplementedError

    def raise_fault(self) -> None:  # noqa: B027
        """Raise the fault that has ended the source's snapshot, if any has, whoever caught it then."""

    def release(self) -> None:  # noqa: B027
        """Let go of any connection. A later read makes a new one."""

    @classmethod
    def root_at(cls, address: str) -> Location:
        return locate(address)

    @classmethod
    def from_notes(cls, root: Location, notes: Mapping[str, Any]) -> Self:
        return cls(root)
