"""What a run needs of a mirror, which is a copy of the published tables in another format."""

from abc import ABC, abstractmethod
from collections.abc import Collection

from shapjobs.common.partition import Partition
from shapjobs.errors import gist
from shapjobs.output.store.layout import Store


class Mirror(ABC):
    address: str  # fit to be shown
    beyond_erasure: str  # where a forgotten row may linger

    @abstractmethod
    def check(self, store: Store) -> None:
        """Refuses, before any work, a mirror that is not ours to write. One that is merely away stops nothing."""

    @abstractmethod
    def catch_up(self, store: Store, thoroughly: Collection[Partition] = ()) -> None:
        """Makes it equal to what is published. For the partitions named, its rows are compared too."""

    @abstractmethod
    def purge(self, tables: Collection[str], partitions: Collection[Partition] | None = None) -> None:
        """Deletes what it still keeps of rows that have left: of expired partitions, or of all after an erasure."""

    @abstractmethod
    def faults(self, store: Store) -> list[str]:
        """How its rows differ from those published."""


def behind(error: Exception) -> str:
    return f"the tables are published, but the mirror is behind until a later run: {gist(error)}"
