"""What a kind of input must say about itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from shapjobs.config.data import Data
from shapjobs.sources.days.rule import Bounds, DayRule, folder_values
from shapjobs.sources.listing import Files, first_data_file, list_files, partitions
from shapjobs.storage.locate import locate
from shapjobs.storage.location import FileInfo, Location, Readable


class Source(ABC):
    """The files below one root, by their names within it. By default they are found by listing."""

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
        """A file's columns, and the rows of each part that can be read by itself. Raises JobRefused if unsound."""

    @abstractmethod
    def decode(self, name: str, columns: Sequence[str], start: int, stop: int, step: int) -> Iterator[pa.Table]:
        """The rows from `start` to `stop`, about `step` at a time. The `columns` that it lacks are its folders'."""

    def take_days_from(self, rule: DayRule) -> None:
        self.day_rule = rule

    def file(self, name: str) -> Readable:
        return self.root / name

    def listing(self, wanted: Callable[[str], bool | None] | None = None) -> Files:
        """With markers and notes. `wanted` says whether some of a folder is wanted, or None if all of it may be."""
        return list_files(self.root, wanted, self.may_be_a_file)

    def folders(self, name: str) -> dict[str, str | None]:
        """The columns that a file's folders give it."""
        return partitions(name)

    def deleted(self, name: str) -> np.ndarray:
        """The positions of the rows that no longer count, in order."""
        return np.zeros(0, np.int64)

    def has_deleted(self, name: str) -> bool:
        return False

    def is_still(self, now: FileInfo, size: int, version: str) -> bool:
        return (now.size, now.version) == (size, version)

    def is_all_null(self, name: str, column: str) -> bool:
        """True only where that is cheap to know. Such a column's type may then differ from the other files'."""
        return False

    def file_bounds(self, names: Sequence[str], column: str) -> Bounds:
        """As far as they are known without opening a file."""
        return Bounds.of_constants(folder_values([self.folders(name).get(column) for name in names]))

    def part_bounds(self, name: str, column: str) -> Bounds | None:
        """Of each part of a file."""
        return None

    def notes(self, names: Sequence[str]) -> dict[str, Any]:
        """What a worker must be told to read these files, as JSON."""
        return {}

    def hold(self, files: Files, columns: Sequence[str]) -> None:  # noqa: B027
        """Where rows have no order: makes their positions agree among later reads of these columns."""

    def stage(self, name: str, columns: Sequence[str], folder: Location) -> dict[str, Any]:
        """Where workers cannot read a file themselves: copies it into the folder, and returns their `notes`."""
        raise NotImplementedError

    def raise_fault(self) -> None:  # noqa: B027
        """Raises the fault that has ended its snapshot, if any has, whoever caught it then."""

    def release(self) -> None:  # noqa: B027
        """Lets go of a connection. A later read makes a new one."""

    @classmethod
    def root_at(cls, address: str) -> Location:
        return locate(address)

    @classmethod
    def from_notes(cls, root: Location, notes: Mapping[str, Any]) -> Self:
        return cls(root)
