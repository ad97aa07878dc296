"""Rows that have left a published day's input.

The tables follow the input, but rows that leave at its old end are retention, and stay published. That is told from a
row that has moved to another day, which must not be published twice, by looking for its key there.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.errors import ShapjobsError
from shapjobs.pipeline.plan.day_keys import DayKeys
from shapjobs.pipeline.plan.judge import Judge, is_known_input
from shapjobs.pipeline.recipes.changes import cuts_days_elsewhere
from shapjobs.pipeline.request import PartitionStatus, Request
from shapjobs.pipeline.result import State
from shapjobs.sources.fingerprints import file_digest, input_id
from shapjobs.sources.input import Input
from shapjobs.sources.listing import Files
from shapjobs.store.layout import Store
from shapjobs.store.records import InputNote, Manifest

TRIMMED = "the input no longer reaches back so far"
COMPARED_DAYS = 35  # on either side, in which a key is looked for twice, to learn whether keys recur


class Departures:
    def __init__(
        self, job: Job, rows: Input, store: Store, request: Request, judge: Judge, statuses: list[PartitionStatus]
    ) -> None:
        self._job = job
        self._input = rows
        self._store = store
        self._request = request
        self._judge = judge
        self._statuses = {status.partition: status for status in statuses}
        self._seen = store.input_note()
        self._keys = DayKeys(rows, store)
        self._trimmed = dict(self._seen.trimmed)
        self._shrunk = set(self._seen.shrunk)
        self._files = self._seen.files
        self._is_whole_run = not (request.first or request.scheduled_at)

    def settle(self) -> tuple[list[PartitionStatus], InputNote | None]:
        """The needs, with any other day that must give up rows. Also what a later run should know, if that is new."""
        own = list(self._statuses.values())
        for status in own:
            if status.manifest and status.input_changed:
                self._settle_own(status, status.manifest)
            elif self._trimmed or self._shrunk:
                self._forget(status.partition)
        if any(status.due and not status.rebuilds for status in self._statuses.values()):
            with suppress(ShapjobsError):  # a fault in an old file is for a run of its own day to report
                self._settle_others()
        note = InputNote(files=self._files, trimmed=self._trimmed, shrunk=sorted(self._shrunk))
        return [self._statuses[partition] for partition in sorted(self._statuses)], None if note == self._seen else note

    def _forget(self, partition: Partition) -> None:
        self._trimmed.pop(str(partition), None)
        self._shrunk.discard(str(partition))

    def _settle_own(self, status: PartitionStatus, manifest: Manifest) -> None:
        follows = self._request.forces_just(status.partition) or (status.files and self._has_another_rule(manifest))
        try:
            if follows or not self._is_at_old_end(manifest, status.files):
                self._trimmed.pop(str(status.partition), None)
                self._shrunk.add(str(status.partition))  # until a run finds that it has been redone
                self._go_first(manifest, status.files)
            else:
                self._settle_old_end(status, manifest)
        except ShapjobsError as error:
            self._statuses[status.partition] = replace(status, state=State.FAILED, reason=str(error))

    def _go_first(self, manifest: Manifest, files: Files) -> None:
        """Before the days to which its rows have moved, so that neither a failure nor a kill doubles them."""
        others = {day: own for day, own in self._due_days.items() if day != manifest.partition}
        with suppress(ShapjobsError):  # the day that has the fault reports it
            lost = self._keys.lost(manifest, files) if others else None
            if lost is not None and (holders := self._holders(manifest, lost, others)):
                self._hold_back([] if self._keys_recur(manifest) else list(holders), manifest.partition)

    def _settle_others(self) -> None:
        """Rows can leave only with a file, so a night that finds all of the last one's files looks no further."""
        if self._recounted is not None:
            for manifest in self._published:
                if manifest.partition in self._recounted and manifest.partition not in self._statuses:
                    self._settle_other(manifest)
            return
        files = self._input.file_hashes()
        is_intact = bool(self._seen.files) and files.issuperset(self._seen.files)
        others = (
            [] if self._is_whole_run else [each for each in self._published if each.partition not in self._statuses]
        )
        for manifest in others:
            if not is_intact or str(manifest.partition) in self._shrunk:
                self._settle_other(manifest)
        self._files = sorted(files)

    def _settle_other(self, manifest: Manifest) -> None:
        """A day that the run was not asked for is redone only if its rows would otherwise be published twice."""
        partition = manifest.partition
        files = self._files_of(partition)
        if manifest.expired or self._input.is_being_written(partition):
            return
        if is_known_input(self._store, manifest, files):
            return self._forget(partition)
        if self._is_at_old_end(manifest, files):
            status = PartitionStatus(
                partition, State.KEPT, TRIMMED, manifest, files, manifest.generation, input_changed=True
            )
            return self._settle_old_end(status, manifest)
        lost = self._keys.lost(manifest, files)
        if lost is None:  # without keys there is no telling where they went
            self._take_in(partition, files, self._row_count(files) < manifest.counts.read)
        elif len(lost):
            self._shrunk.add(str(partition))
            self._take_in(partition, files, bool(self._holders(manifest, lost, self._own_days())))

    def _take_in(self, partition: Partition, files: Files, wanted: bool = True) -> None:
        if wanted:
            self._statuses[partition] = status = self._judge.for_a_schedule()(partition, files)
            if status.manifest:
                self._go_first(status.manifest, files)

    def _settle_old_end(self, status: PartitionStatus, manifest: Manifest) -> None:
        partition = status.partition
        is_own = status.partition in self._statuses
        if self._trimmed.get(str(partition)) != input_id(status.files):
            holders, all_moved = self._moved(manifest, status.files)
            if holders and all_moved:
                self._take_in(partition, status.files, not is_own)
                return self._hold_back(holders, partition)
            fault = self._fault(status, manifest, holders, is_own)
            if fault:
                self._statuses[partition] = replace(status, state=State.FAILED, reason=fault)
                return self._hold_back(holders, partition)
            self._trimmed[str(partition)] = input_id(status.files)
            self._shrunk.discard(str(partition))
        if is_own:
            self._statuses[partition] = self._judge.kept(status, TRIMMED)

    def _fault(self, status: PartitionStatus, manifest: Manifest, holders: list[Partition], is_own: bool) -> str | None:
        remedy = f"`run --date {status.partition.date} --force` makes the day hold just what the input has for it now."
        if holders:
            return f"it has lost its oldest rows, and some of its keys have turned up on {holders[0].date}. {remedy}"
        if is_own and self._keys.has_new(manifest, status.files):
            return f"it has lost its oldest rows, and gained others. Deliver the whole day again, or else: {remedy}"
        return None

    def _hold_back(self, holders: list[Partition], giver: Partition) -> None:
        for partition in self._statuses.keys() & holders:
            status = self._statuses[partition]
            self._statuses[partition] = replace(status, waits_for=status.waits_for | {giver})

    def _moved(self, manifest: Manifest, files: Files) -> tuple[list[Partition], bool]:
        """The days that now have rows which this one has lost, and whether they have them all."""
        candidates = {day: own for day, own in self._changed_days.items() if day != manifest.partition}
        copies = [] if files else [day for day in candidates if self._is_copy(manifest, day, candidates[day])]
        if copies and not self._keys_recur(manifest):
            return copies, True
        lost = self._keys.lost(manifest, files) if candidates else None
        holders = {} if lost is None else self._holders(manifest, lost, candidates)
        if lost is None or not holders or len(self._published) < 2 or self._keys_recur(manifest):
            return [], False
        return list(holders), bool(np.isin(lost, np.concatenate(list(holders.values()))).all())

    def _is_copy(self, manifest: Manifest, day: Partition, files: Files) -> bool:
        if manifest.input_columns:
            return self._row_count(files) == manifest.counts.read and self._input.has_digest(
                files, manifest.input_digest, manifest.input_columns
            )
        if manifest.input_digest is None or len(files) != (manifest.input_files or len(files)):
            return False
        renamed = file_digest(self._input.root, files, lambda name: name.replace(day.folder, manifest.partition.folder))
        return renamed == manifest.input_digest

    def _holders(
        self, manifest: Manifest, lost: np.ndarray, days: Mapping[Partition, Files]
    ) -> dict[Partition, np.ndarray]:
        found = {day: np.intersect1d(lost, self._keys.in_input(manifest, day, days[day])) for day in days if len(lost)}
        return {day: keys for day, keys in found.items() if len(keys)}

    def _keys_recur(self, manifest: Manifest) -> bool:
        """As where a customer is scored every day. A key that turns up again then says nothing."""
        days = [each for each in self._published if not each.expired]
        place = bisect_left(days, manifest.partition, key=lambda each: each.partition)
        return self._keys.recur(days[max(place - COMPARED_DAYS, 0) : place + COMPARED_DAYS] or [manifest])

    def _is_at_old_end(self, manifest: Manifest, files: Files) -> bool:
        """Whether it and every published day before it have lost their oldest rows, or all."""
        if str(manifest.partition) in self._trimmed and self._trimmed[str(manifest.partition)] == input_id(files):
            return True
        return self._looks_trimmed(manifest, files) and manifest.partition <= self._first_whole_day

    @cached_property
    def _first_whole_day(self) -> Partition:
        for manifest in self._published:
            status = self._statuses.get(manifest.partition)
            if str(manifest.partition) in self._trimmed:
                continue
            if not self._looks_trimmed(manifest, status.files if status else self._files_of(manifest.partition)):
                return manifest.partition
        return max(each.partition for each in self._published)

    def _looks_trimmed(self, manifest: Manifest, files: Files) -> bool:
        if input_id(files) == manifest.input_id or not manifest.counts.read:
            return False
        count = self._row_count(files)
        if not count:
            return manifest.partition not in self._input.finished
        if manifest.input_start is not None:
            start = self._input.start_of(files)
            if start is None or start <= manifest.input_start:
                return False
            lost = self._keys.lost(manifest, files)
            return count < manifest.counts.read if lost is None else len(lost) > 0
        # Without times, retention can only be a plain loss: of rows from a table, or of whole files from a folder.
        has_lost_files = len(files) < (manifest.input_files or 0)
        is_loss = count < manifest.counts.read and (self._input.judged_by_rows or has_lost_files)
        return is_loss and not self._keys.has_new(manifest, files)

    def _has_another_rule(self, manifest: Manifest) -> bool:
        return cuts_days_elsewhere(
            manifest.recipe, self._job.input, self._input.holds_instants(self._statuses[manifest.partition].files)
        )

    def _row_count(self, files: Files) -> int:
        return self._input.dataset(files).rows if files else 0

    def _files_of(self, partition: Partition) -> Files:
        return self._everything.get(partition, {}) if self._recounted is None else self._input.files_of(partition)

    def _own_days(self) -> dict[Partition, Files]:
        return {day: status.files for day, status in self._statuses.items() if status.files}

    @cached_property
    def _due_days(self) -> dict[Partition, Files]:
        return {day: status.files for day, status in self._statuses.items() if status.due and status.files}

    @cached_property
    def _published(self) -> list[Manifest]:
        return [each for each in self._store.readable_manifests().values() if each.counts.read]

    @cached_property
    def _recounted(self) -> set[Partition] | None:
        """Of a database, a night looks beyond its own days only at those whose number of rows has changed."""
        published = {each.partition: each.counts.read for each in self._published}
        return None if self._is_whole_run else self._input.recounted(published)

    @cached_property
    def _everything(self) -> Mapping[Partition, Files]:
        if self._recounted is not None:
            return {day: self._input.files_of(day) for day in sorted(self._recounted)} | self._own_days()
        return self._own_days() if self._is_whole_run else self._input.look_at_all()

    @cached_property
    def _changed_days(self) -> dict[Partition, Files]:
        """Those to which rows may have moved."""
        return dict(self._unpublished_input())

    def _unpublished_input(self) -> Iterator[tuple[Partition, Files]]:
        manifests = self._store.readable_manifests()
        for day, files in self._everything.items():
            status = self._statuses.get(day)
            if status and status.manifest and not status.manifest.expired:
                is_new = status.input_changed
            else:
                is_new = day not in manifests or not is_known_input(self._store, manifests[day], files)
            if is_new and files:
                yield day, files
