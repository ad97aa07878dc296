"""Alerts that are committed and that nobody has been told of yet.

A mark is left before the commit, and taken away after the telling. So a run that dies in between leaves it to the next.
"""

from shapjobs.common.partition import Partition
from shapjobs.errors import ShapjobsError
from shapjobs.filesystem.location import Location
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest


def alert_id(manifest: Manifest) -> str:
    return f"{manifest.partition}.{manifest.generation:06d}"


def mark(store: Store, manifest: Manifest) -> None:
    (_folder(store) / alert_id(manifest)).write_bytes(b"")


def unannounced(store: Store) -> list[Manifest]:
    """The latest manifest of each day that has a mark and still alerts."""
    marks, found = _folder(store).children(), []
    for partition in sorted(filter(None, {Partition.parse(name.rpartition(".")[0]) for name in marks})):
        try:
            manifest = store.manifest(partition)
        except ShapjobsError:  # for that day's own run to report
            continue
        if manifest and manifest.alerts and any(_covers(alert_id(manifest), name) for name in marks):
            found.append(manifest)
    return found


def clear(store: Store, alert_ids: list[str]) -> None:
    """Also the marks of those days' earlier generations, but not of later ones."""
    for name in _folder(store).children() if alert_ids else ():
        if any(_covers(each, name) for each in alert_ids):
            (_folder(store) / name).remove()


def _covers(alert: str, name: str) -> bool:
    return name <= alert and name.rpartition(".")[0] == alert.rpartition(".")[0]


def _folder(store: Store) -> Location:
    return store.root / "state/unannounced"
