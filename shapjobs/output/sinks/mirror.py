"""Defines what a run needs of a mirror, which is a copy of the published tables in another format."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from functools import partial

import pyarrow as pa

from shapjobs.common.partition import Partition
from shapjobs.errors import Interrupted, NotReady, RunFailed, ShapjobsError, gist, retried
from shapjobs.output.store.layout import Store
from shapjobs.output.store.owner import output_id


class Mirror(ABC):
    address: str  # for messages, so it holds no password
    beyond_erasure: str  # where a forgotten row may linger

    @abstractmethod
    def check(self, store: Store) -> None:
        """Refuse, before any work, a mirror that is not ours to write. An unreachable mirror is not refused."""

    def catch_up(self, store: Store, thoroughly: Collection[Partition] = ()) -> None:
        """Make the mirror equal to what is published. For the partitions in `thoroughly`, its rows are compared too."""
        try:
            output_id(store, create=True)
            retried(partial(self._catch_up, store, thoroughly), self._pauses(), NotReady)
        except (OSError, ShapjobsError, pa.ArrowException) as error:
            is_transient = error.is_transient if isinstance(error, ShapjobsError) else isinstance(error, OSError)
            message = f"the tables are published, but the mirror is behind until a later run: {gist(error)}"
            raise (Interrupted if is_transient else RunFailed)(message) from None

    @abstractmethod
    def _catch_up(self, store: Store, thoroughly: Collection[Partition]) -> None:
        """Make one attempt to catch up. Raises NotReady if a rival or an outage gets in the way."""

    @abstractmethod
    def _pauses(self) -> Iterable[float]:
        """Return the seconds to wait before each further attempt."""

    @abstractmethod
    def purge(self, tables: Collection[str], partitions: Collection[Partition] | None = None) -> None:
        """Delete what the mirror still stores of removed rows.

        Expiry names its `partitions`. An erasure passes None, which means all of them.
        """

    @abstractmethod
    def faults(self, store: Store) -> list[str]:
        """List the ways in which the mirror's rows differ from the published ones."""
