"""Keep a Delta table equal to each published table.

The manifests are the truth, and the mirror has no state but its logs. A run opens the logs, then reads the manifests,
and commits the difference as the very next version or not at all. So it never puts back what a rival has replaced,
and whatever a killed run left undone is a difference that the next one finds.
"""

import random
import time
from collections.abc import Collection, Sequence
from typing import Any

from shapjobs.common.partition import Partition
from shapjobs.errors import Interrupted, JobRefused, RunFailed, gist
from shapjobs.filesystem.delta_log import address_of, deltalake, has_log, open_log
from shapjobs.filesystem.location import Location
from shapjobs.store.layout import Store
from shapjobs.store.mirror_table import OWNER, MirrorTable, Overtaken

ATTEMPTS = 10


class Mirror:
    def __init__(self, root: Location, job: str, date_column: str | None, tables: Sequence[str]) -> None:
        self.root, self._job, self._date_column, self._names = root, job, date_column, tables

    def check(self) -> None:
        """Before any work: that deltalake is there and can reach it, and that it holds nobody else's tables."""
        deltalake()
        address_of(self.root)
        for name in self._names:
            in_use = set((self.root / name).children()) - {"_delta_log"}
            log = self._log(name)
            owner = log.metadata().configuration.get(OWNER) if log else None
            if (log or in_use) and owner != self._job:
                whose = f"is the mirror of the job {owner!r}" if owner else "holds data that is not a mirror"
                raise JobRefused(f"{self.root / name} {whose}. Move it away, or set another output.mirror.path.")

    def catch_up(self, store: Store, thoroughly: Collection[Partition] = ()) -> None:
        """The files of those partitions are read, and not only listed."""
        for attempt in range(1, ATTEMPTS + 1):
            try:
                for table in self._tables(store):
                    table.catch_up(set(thoroughly))
                return
            except Overtaken as error:
                if attempt == ATTEMPTS:
                    raise Interrupted(self._behind(error)) from None
                time.sleep(random.uniform(0, attempt / 10))
            except (OSError, JobRefused, RunFailed) as error:
                raise (Interrupted if getattr(error, "passing", True) else RunFailed)(self._behind(error)) from None

    def faults(self, store: Store) -> list[str]:
        return [fault for table in self._tables(store) for fault in table.faults()]

    def _tables(self, store: Store) -> list[MirrorTable]:
        logs = {name: self._log(name) for name in self._names}
        manifests = store.readable_manifests()
        unread = {each for each in store.partitions() if each not in manifests and store.generation(each)}
        return [
            MirrorTable(self.root / name, log, self._job, self._date_column, store, manifests, unread)
            for name, log in logs.items()
        ]

    def _log(self, name: str) -> Any:
        return open_log(self.root / name) if has_log(self.root / name) else None

    def _behind(self, error: Exception) -> str:
        return f"the tables are published, but the mirror is behind until a later run: {gist(error)}"
