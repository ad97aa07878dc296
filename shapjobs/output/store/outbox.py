"""Stores alerts and events until they are delivered, so that a run that dies leaves them to the next run.

A day's alerts are marked before its commit, and acknowledged once the run has reported them. An event for the webhook
waits until it is accepted, and then leaves an empty file so that it is not sent again.
"""

import json
from contextlib import suppress
from typing import Any

from shapjobs.common.partition import Partition
from shapjobs.errors import ShapjobsError
from shapjobs.output.store.index import Entry
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Manifest, ManifestHeader
from shapjobs.storage.location import Location

Event = dict[str, Any]


def alert_id(manifest: ManifestHeader) -> str:
    return f"{manifest.partition}.{manifest.generation:06d}"


def mark(store: Store, manifest: Manifest) -> None:
    """Note that a manifest's alerts have not been reported yet."""
    (_folder(store) / alert_id(manifest)).write_bytes(b"")


def unacknowledged(store: Store) -> list[ManifestHeader]:
    """Return the index entry of each day that has a mark, and whose latest manifest still alerts."""
    marks = _folder(store).children()
    first_marks = {Partition.parse(name.rpartition(".")[0]): name for name in reversed(marks)}

    def alerting(partition: Partition) -> ManifestHeader | None:
        with suppress(ShapjobsError):  # for that day's own run to report
            manifest = store.manifest(partition)
            if manifest and manifest.alerts and first_marks[partition] <= alert_id(manifest):
                return Entry.of(manifest)
        return None

    return list(filter(None, store.root.map(alerting, sorted(filter(None, first_marks)))))


def acknowledge(store: Store, alert_ids: list[str]) -> None:
    """Remove the marks of these alerts and of their days' earlier generations, but not of later ones."""
    newest = {alert.rpartition(".")[0]: alert for alert in sorted(alert_ids)}
    marks = _folder(store).children() if alert_ids else []
    _folder(store).remove_files([name for name in marks if name <= newest.get(name.rpartition(".")[0], "")])


def _folder(store: Store) -> Location:
    return store.root / "state/unannounced"


def queue(store: Store, event: Event) -> bool:
    """Store an event until it is sent. Returns False if it has been sent already."""
    if _sent_file(store, event).info():
        return False
    if not _waiting_file(store, event).info():
        rewrite(store, event)
    return True


def rewrite(store: Store, event: Event) -> None:
    """Store an event as waiting, in place of any earlier text of it."""
    _waiting_file(store, event).write_bytes(json.dumps(event).encode())


def waiting(store: Store) -> list[Event]:
    """List the events that have not been sent, the oldest first."""
    folder = store.root / "state/events/waiting"
    files = folder.files()
    events = []
    for name in sorted(files, key=lambda name: files[name].modified):
        with suppress(ValueError, FileNotFoundError):
            events.append(json.loads((folder / name).read_bytes()))
    return [event for event in events if isinstance(event, dict) and event.keys() >= {"id", "event", "text"}]


def mark_as_sent(store: Store, event: Event) -> None:
    _sent_file(store, event).write_bytes(b"")
    _waiting_file(store, event).remove()


def _waiting_file(store: Store, event: Event) -> Location:
    return store.root / f"state/events/waiting/{event['id']}"


def _sent_file(store: Store, event: Event) -> Location:
    return store.root / f"state/events/{event['id']}.sent"
