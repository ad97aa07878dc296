"""What a kind of input must say about itself."""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

import pyarrow as pa

from shapjobs.common.partition import Partition
from shapjobs.filesystem.location import Location
from shapjobs.sources.day_folders import list_partitions
from shapjobs.sources.listing import Files, first_data_file, list_data_files


class Source(ABC):
    """The files below one root. By default they are found by listing, and days by their folders."""

    name: ClassVar[str]  # stored in a run's plan, for the workers
    suffixes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, root: Location, date_column: str | None = None, ready_marker: str | None = None) -> None:
        self.root, self.date_column, self.ready_marker = root, date_column, ready_marker

    @classmethod
    def recognises(cls, root: Location) -> bool:
        return first_data_file(root).endswith(cls.suffixes)

    @abstractmethod
    def describe(self, file: Location) -> tuple[pa.Schema, Sequence[int]]:
        """Its columns, and the rows of each part that can be read by itself. Raises JobRefused if it is unsound."""

    @abstractmethod
    def decode(self, file: Location, names: Sequence[str], start: int, stop: int, step: int) -> Iterator[pa.Table]:
        """The rows from `start` to `stop`, about `step` at a time. Those of `names` that it lacks are its folders'."""

    def is_all_null(self, file: Location, name: str) -> bool:
        """True only where that is cheap to know. Such a column's type may then differ from the other files'."""
        return False

    def all_files(self) -> Files:
        return list_data_files(self.root)

    def partitions(self, first: dt.date | None = None, last: dt.date | None = None) -> dict[Partition, Files]:
        """Those that have arrived from `first` to `last`, or all, in order."""
        return list_partitions(self.root, self.date_column, self.ready_marker, first, last)

    def files_of(self, partition: Partition) -> Files:
        return self.partitions(partition.date, partition.date).get(partition, {})
