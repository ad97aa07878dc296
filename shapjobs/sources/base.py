"""Defines `Source`, the interface that each kind of input implements."""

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
    """Lists and reads the files below one root, by their relative names. By default they are found by listing."""

    name: ClassVar[str]  # stored in a run's plan, for the workers
    suffixes: ClassVar[tuple[str, ...]] = ()
    snapshot: str | None = None  # for a table or a database: the version that is read throughout the run
    has_order = True  # whether a row has the same position each time that it is read
    may_be_a_file = True  # False once its root has been seen not to be one
    day_rule: DayRule | None = None  # set if days come from columns, and not from `date_column` folders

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
        """Return a file's schema, and the row count of each part that can be read alone, such as a row group.

        Raises JobRefused if the file is invalid.
        """

    @abstractmethod
    def decode(self, name: str, columns: Sequence[str], start: int, stop: int, step: int) -> Iterator[pa.Table]:
        """Yield the rows from `start` to `stop`, about `step` at a time. Columns that the file lacks are left out."""

    def take_days_from(self, rule: DayRule) -> None:
        self.day_rule = rule

    def file(self, name: str) -> Readable:
        return self.root / name

    def listing(self, wanted: Callable[[str], bool | None] | None = None) -> Files:
        """List the files, including markers such as _SUCCESS and other files that hold no rows.

        `wanted(folder)` may save work. It returns False to skip a folder, True if its subfolders should be asked about
        in turn, and None to list all of it.
        """
        return list_files(self.root, wanted, self.may_be_a_file)

    def folders(self, name: str) -> dict[str, str | None]:
        """Return the partition values in a file's path: the `column=value` folders."""
        return partitions(name)

    def deleted(self, name: str) -> np.ndarray:
        """Return the sorted positions of a file's deleted rows."""
        return np.zeros(0, np.int64)

    def has_deleted(self, name: str) -> bool:
        return False

    def is_unchanged(self, now: FileInfo, size: int, version: str) -> bool:
        """Say whether a file, as it is `now`, is unchanged since it was listed with this size and version."""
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

    def worker_state(self, names: Sequence[str]) -> dict[str, Any]:
        """Return what a worker must be told in order to read these files, as JSON."""
        return {}

    def hold(self, files: Files, columns: Sequence[str]) -> None:  # noqa: B027
        """Fix the order of these files' rows for later reads of these columns, if the source's rows have no order."""

    def stage(self, name: str, columns: Sequence[str], folder: Location) -> dict[str, Any]:
        """Copy a file that workers cannot read themselves into the folder, and return the state that names the copy."""
        raise NotImplementedError

    def raise_fault(self) -> None:  # noqa: B027
        """Raise again any fault that has ended the source's snapshot, even if it was caught when it happened."""

    def release(self) -> None:  # noqa: B027
        """Close any connection. A later read opens a new one."""

    @classmethod
    def root_at(cls, address: str) -> Location:
        return locate(address)

    @classmethod
    def from_worker_state(cls, root: Location, notes: Mapping[str, Any]) -> Self:
        """Rebuild the source on a worker, from what `worker_state` or `stage` returned on the driver."""
        return cls(root)
