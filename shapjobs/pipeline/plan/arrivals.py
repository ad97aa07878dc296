"""Compares a day's input with its published rows, and finds whether the job lets the day lose rows."""

import datetime as dt
from contextlib import suppress
from functools import cached_property

import numpy as np

from shapjobs.common.filters import apply_filters, filter_columns
from shapjobs.common.partition import Partition
from shapjobs.config.data import InputSpec
from shapjobs.errors import ShapjobsError
from shapjobs.output.store.keys import key_hashes
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import InputNote, ManifestHeader
from shapjobs.output.tables.day import Day
from shapjobs.pipeline.plan.decision import Arrived, RowLoss
from shapjobs.sources.fingerprints import input_id
from shapjobs.sources.input import Input
from shapjobs.sources.listing import Files
from shapjobs.sources.reader import scan


class InputCheck:
    """Compares each day's input with what is published, and notes what it finds out for the next run."""

    def __init__(self, spec: InputSpec, rows: Input, store: Store) -> None:
        self._spec = spec
        self._input = rows
        self._store = store
        self._old_note = store.input_note()
        self._note = self._old_note.model_copy(deep=True)

    @property
    def new_note(self) -> InputNote | None:
        """Return the input note with this run's findings, or None if the run has added nothing to it."""
        return None if self._note == self._old_note else self._note

    def of(self, partition: Partition, manifest: ManifestHeader | None, files: Files) -> Arrived:
        """Classify a day's input files against what is published. Raises if they cannot be read."""
        if not files and self._input.is_being_written(partition):
            return Arrived.UNFINISHED
        published_rows = manifest.counts.read if manifest else 0
        if manifest and files and (published_rows or not partition.date) and self._is_same(manifest, files):
            return Arrived.NEW if manifest.expired else Arrived.SAME
        input_rows = self._input.row_count(files)
        if input_rows:
            return Arrived.FEWER if input_rows < published_rows else Arrived.NEW
        if published_rows:
            return Arrived.GONE if partition.date and self._oldest_date else Arrived.UNFINISHED
        is_empty_for_good = manifest is None and partition in self._input.finished
        return Arrived.NEW if is_empty_for_good or (files and not partition.date) else Arrived.NOTHING

    def _is_same(self, manifest: ManifestHeader, files: Files) -> bool:
        """Say whether the files hold the published rows, by their versions, the input note or else their digest."""
        day, mark = str(manifest.partition), manifest.mark_with(input_id(files))
        if input_id(files) == manifest.input_id or self._note.same_rows.get(day) == mark:
            return True
        if manifest.expired or not self._input.has_digest(files, manifest.input_digest, manifest.input_columns):
            return False
        if manifest.input_columns:
            self._note.same_rows[day] = mark
        return True

    def loss(self, partition: Partition) -> RowLoss:
        """Say whether the job lets a day lose rows."""
        retention = self._spec.retention_days
        if partition.date is None or retention == "forever":
            return RowLoss.ALLOWED
        if retention:
            return RowLoss.ALLOWED if (self._spec.today() - partition.date).days < retention else RowLoss.PAST_RETENTION
        return RowLoss.PAST_RETENTION if partition.date < (self._oldest_date or dt.date.min) else RowLoss.UNDECLARED

    @cached_property
    def _oldest_date(self) -> dt.date | None:
        """Return the first date for which the input has rows, or None if it has no rows at all."""
        for partition, files in sorted(self._input.all_days.items()):
            with suppress(ShapjobsError):  # a day that cannot be read is there all the same
                if not self._input.row_count(files):
                    continue
            return partition.date
        return None

    def has_lost_rows(self, manifest: ManifestHeader) -> bool:
        """Say whether a day outside the request has lost rows from its input. They may have moved to another day."""
        files = self._input.all_days.get(manifest.partition, {})
        day, mark = str(manifest.partition), manifest.mark_with(input_id(files))
        if manifest.expired or input_id(files) == manifest.input_id:
            return False
        if mark in (self._note.same_rows.get(day), self._note.no_row_lost.get(day)):
            return False
        with suppress(ShapjobsError):  # a fault in an old file is for a run of its own day to report
            if self._input.row_count(files) < manifest.counts.read:
                return True
            if self._input.shows_changes:
                if self._has_lost_a_key(Day(self._store, self._store.manifest_of(manifest)), files):
                    return True
                self._note.no_row_lost[day] = mark
        return False

    def _has_lost_a_key(self, day: Day, files: Files) -> bool:
        """Say whether any published row's key is missing from the filtered rows of these files."""
        spec = day.settings.input
        if not (spec.keys and day.keys and day.manifest.counts.read):
            return False
        dataset = self._input.dataset(files)
        schema = dataset.schema(dict.fromkeys([*spec.output_keys, *filter_columns(spec.filters)], "the job names"))
        passing = (apply_filters(table, spec.filters) for table in scan(dataset, schema))
        arrived = np.concatenate([key_hashes(table.select(list(spec.output_keys))) for table in passing])
        published = [
            key_hashes(keys.select(day.keys))
            for table in ("explanations", "rejected")
            for file in day.files(table)
            for keys in day.row_groups(table, file, day.keys)
        ]
        return not np.isin(np.concatenate([arrived[:0], *published]), arrived).all()
