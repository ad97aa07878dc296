"""The keys of a day, as it is published and as the input has it. Each is a 64-bit hash."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.common.columns import is_present
from shapjobs.common.hashing import hash_columns
from shapjobs.common.partition import Partition
from shapjobs.config.data import InputSettings
from shapjobs.config.settings import Settings
from shapjobs.sources.filters import apply_filters, filter_columns
from shapjobs.sources.input import Input
from shapjobs.sources.listing import Files
from shapjobs.sources.reader import scan
from shapjobs.store.erasures import Erasures
from shapjobs.store.layout import Store
from shapjobs.store.published import read_part
from shapjobs.store.records import Manifest


class DayKeys:
    def __init__(self, rows: Input, store: Store) -> None:
        self._input = rows
        self._store = store
        self._in_input: dict[tuple[Partition, tuple[str, ...]], np.ndarray] = {}

    def lost(self, manifest: Manifest, files: Files) -> np.ndarray | None:
        """Those that are published, and that the day's input no longer has. None for a job without keys."""
        if not _spec(manifest).keys or manifest.expired:
            return None
        return np.setdiff1d(self.published(manifest), self.in_input(manifest, manifest.partition, files))

    def has_new(self, manifest: Manifest, files: Files) -> bool:
        """Whether the day's input has rows that would be published, and are not."""
        job = Settings.from_stored(manifest.recipe.settings)
        if not (job.input.keys and files) or manifest.expired:
            return False
        erased = Erasures.load(self._store).on(manifest.partition)
        keys = list(job.input.output_keys)
        label = job.model.label_column
        others = [*filter_columns(job.input.filters), *erased.columns, *filter(None, [label])]
        tables = (
            erased.without(apply_filters(each, job.input.filters)) for each in self._scan(files, [*keys, *others])
        )
        labelled = (table.filter(is_present(table[label])) if label else table for table in tables)
        return bool(len(np.setdiff1d(_hashes(table.select(keys) for table in labelled), self.published(manifest))))

    def recur(self, manifests: Sequence[Manifest]) -> bool:
        """Whether any is published on two of these days, or the job says that a key holds only within its day."""
        spec = _spec(manifests[0])
        seen = np.zeros(0, np.uint64)
        if spec.date_column in spec.keys:
            return True
        for manifest in manifests if spec.keys else ():
            keys = self.published(manifest)
            if np.isin(keys, seen).any():
                return True
            seen = np.concatenate([seen, keys])
        return False

    def published(self, manifest: Manifest) -> np.ndarray:
        columns = list(_spec(manifest).output_keys.values())

        def read(file: pq.ParquetFile) -> np.ndarray:
            return _hashes([file.read(columns).select(columns)])

        parts = [
            (table, file) for table in ("explanations", "rejected") for file in manifest.tables[table] if file.rows
        ]
        return np.unique(np.concatenate([_NONE, *(read_part(self._store, manifest, *part, read) for part in parts)]))

    def in_input(self, like: Manifest, partition: Partition, files: Files) -> np.ndarray:
        """In the columns that `like` has for its keys."""
        keys = tuple(_spec(like).output_keys)
        if (partition, keys) not in self._in_input:
            self._in_input[partition, keys] = _hashes(self._scan(files, keys))
        return self._in_input[partition, keys]

    def _scan(self, files: Files, columns: Sequence[str]) -> Iterator[pa.Table]:
        if files and (dataset := self._input.dataset(files)).rows:
            yield from scan(dataset, dataset.schema(dict.fromkeys(columns, "the day's job names")))


_NONE = np.zeros(0, np.uint64)


def _spec(manifest: Manifest) -> InputSettings:
    return Settings.from_stored(manifest.recipe.settings).input


def _hashes(tables: Iterable[pa.Table]) -> np.ndarray:
    return np.unique(np.concatenate([_NONE, *(hash_columns(table.columns) for table in tables)]))
