"""Carries out one request to forget, or finishes one that was stopped."""

from dataclasses import dataclass, field

from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.errors import Interrupted, RunFailed, ShapjobsError, retried
from shapjobs.output.sinks.mirror import Mirror
from shapjobs.output.store import erasures, outbox
from shapjobs.output.store.commit import cancel_or_finish, commit, settle
from shapjobs.output.store.key_lists import KeyList
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Manifest
from shapjobs.output.store.staging import Staging
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.registry import MIRRORED_TABLES
from shapjobs.pipeline.erasure import backgrounds
from shapjobs.pipeline.erasure.rewrite import without_rows
from shapjobs.pipeline.erasure.search import DayMatches, Search

PAUSES = (0, 0, 0, 0)  # after a conflict with another run, retry at once, up to four times


@dataclass
class Sweep:
    """Holds what the search for one request has found in all the days."""

    days: list[DayMatches] = field(default_factory=list)  # the days that have any of its rows
    others: list[DayMatches] = field(default_factory=list)  # the other days, whose sums may still reveal such a row
    unsearched: list[Partition] = field(default_factory=list)  # days with rows that could not be searched
    faults: list[str] = field(default_factory=list)

    @property
    def may_have_had_rows(self) -> list[Manifest]:
        """List the manifests of the days that have matching rows, and of expired days, which may have had some."""
        expired = (found for found in self.others if found.day.manifest.expired)
        return [found.day.manifest for found in (*self.days, *expired)]


def look_for(search: Search) -> Sweep:
    """Find the request's rows in every day that it covers. That changes nothing."""
    sweep = Sweep()

    def look(partition: Partition) -> None:
        try:
            found = _in_latest(search, partition)
        except ShapjobsError as error:
            return sweep.faults.append(str(error))
        if found and found.unsearched:
            sweep.unsearched.append(partition)
        if found:
            (sweep.days if found.has_rows else sweep.others).append(found)

    search.store.root.map(look, [day for day in search.store.partitions() if erasures.covers(search.keys, day)])
    return sweep


def _in_latest(search: Search, partition: Partition) -> DayMatches | None:
    """Search a day's latest generation. A failure is retried, since a run may move a file in the middle of a read."""

    def once() -> DayMatches | None:
        day = Day.open(search.store, partition)
        return search.in_day(day) if day else None

    return retried(once, PAUSES, RunFailed)


def carry_out(job: Job, search: Search, mirror: Mirror | None, name: str) -> Sweep:
    """Erase a request's rows. This can be repeated, and is marked as done only once no later try could erase more."""
    store = search.store
    store.remove_pages()
    _remove_staging(store, name)  # first, since that may finish a run's commit
    sweep = look_for(search)
    for background_id in backgrounds.with_forgotten_rows(
        job, search, sweep.may_have_had_rows
    ):  # while the rows can still be found
        erasures.note_background(store, name, background_id)
    for found in (*sweep.days, *sweep.others):
        try:
            _erase_day(search, found)
        except ShapjobsError as error:
            sweep.faults.append(str(error))
    store.resamples.remove()
    _shorten_waiting_events(store)
    store.remove_pages()  # one may have been written meanwhile
    try:
        if mirror:
            mirror.catch_up(store)
            mirror.purge(MIRRORED_TABLES)
    except ShapjobsError as error:
        sweep.faults.append(str(error))
    if not sweep.faults:
        erasures.mark(store, name, done=True)
    return sweep


def finish_erasures(job: Job, store: Store, mirror: Mirror | None) -> list[str]:
    """Finish every `forget` that was stopped or failed, and return the messages of the errors that remain."""
    faults = []
    for name, keys in erasures.Erasures.load(store, erasures.unfinished(store)).lists.items():
        try:
            key = erasures.derive_key(store) if isinstance(keys, KeyList) else None
            faults += carry_out(job, Search(job, store, keys, key), mirror, name).faults
        except ShapjobsError as error:
            faults.append(str(error))
    backgrounds.delete_unused(store)
    return faults


def _erase_day(search: Search, found: DayMatches) -> None:
    """Commit a day without the rows that were found. It is searched again if another run has published it since."""
    store, partition = search.store, found.day.partition

    def once() -> None:
        settle(store, partition)
        latest = Day.open(store, partition)
        assert latest is not None
        is_current = latest.manifest.generation == found.day.manifest.generation
        new = without_rows(search, found if is_current else search.in_day(latest))
        if new is not None and not commit(store, new, new_drift=False):
            raise Interrupted(f"other runs keep publishing {partition}.")

    # Another run may be installing this generation, or have committed the next.
    retried(once, PAUSES, RunFailed, FileNotFoundError)


def _remove_staging(store: Store, name: str) -> None:
    """Remove the staging of the runs that were planned before this erasure, so that none publishes or resumes."""
    for partition in filter(None, map(Partition.parse, store.all_staging.children())):
        for folder in store.staging(partition).children():
            if not folder.startswith(".") and not Staging(store.staging(partition) / folder).knows_of(name):
                cancel_or_finish(store, partition, folder)


def _shorten_waiting_events(store: Store) -> None:
    """Take the message out of each failure that waits for the webhook, since it may quote a row."""
    for event in outbox.waiting(store):
        if event["event"] == "failed":
            text = event["text"].partition(": the run failed")[0] + ": the run failed. Its message was erased."
            outbox.rewrite(store, event | {"text": text})
