"""Keep a Delta table equal to each published table.

The manifests are the truth, and the mirror has no state but its logs. A run opens the logs, then reads the manifests,
and commits the difference as the very next version or not at all. So it never puts back what a rival has replaced,
and whatever a killed run left undone is a difference that the next one finds.
"""

import random
import time
from collections.abc import Collection, Sequence
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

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

    def purge(self, tables: Collection[str], partitions: Collection[Partition] | None = None) -> None:
        """Delete the files that only older versions have, so that no reader can go back to their rows."""
        folders = tuple(f"{each.folder}/" for each in partitions) if partitions is not None else ("",)
        for name in tables:
            files = (self.root / name).files()  # before the log is read, so that no file that it names is taken
            if log := self._log(name):
                current = {unquote(path) for path in pa.table(log.get_add_actions())["path"].to_pylist()}
                for file in files.keys() - current:
                    if file.startswith(folders) and not file.startswith("_delta_log/"):
                        (self.root / name / file).remove()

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
