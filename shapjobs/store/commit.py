"""Publish staged files so that a crash at any step loses and doubles nothing.

1. Commit: create the next generation's manifest, if nobody else has. From here `read` sees the new rows.
2. Install: make each table's folder hold just the manifest's files.
3. Clean up: delete the staging of this and earlier generations.

Steps 2 and 3 can be repeated by anyone, and the next run does so if staging is still there.
"""

import time
from contextlib import suppress

from shapjobs.common.partition import Partition
from shapjobs.errors import Interrupted, RunFailed
from shapjobs.filesystem.location import Location
from shapjobs.store import outbox
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest, StoredFile

ABANDONED_AFTER_SECONDS = 7 * 24 * 3600


def commit(store: Store, manifest: Manifest, new_drift: bool = True) -> bool:
    """False if another run took this generation first."""
    if manifest.alerts and new_drift:
        outbox.mark(store, manifest)
    with store.staging(manifest.partition).exclusive():
        won = store.manifest_file(manifest.partition, manifest.generation).create(manifest.to_bytes())
    settle(store, manifest.partition)
    return won


def settle(store: Store, partition: Partition) -> None:
    """Finish the latest commit of a day, whoever began it."""
    with store.staging(partition).exclusive():
        overtaken = False  # then this process may have put old files beside the new ones
        while manifest := store.manifest(partition):
            try:
                if overtaken or unsettled(store, manifest):
                    _install(store, manifest)
            except FileNotFoundError:  # harmless if a rival has installed and cleaned up
                if (faults := damage(store, manifest, thorough=False)) and store.generation(
                    partition
                ) == manifest.generation:
                    raise Interrupted(f"{faults[0]}. Run again to repair it.") from None
            overtaken = True
            if store.generation(partition) == manifest.generation:
                _clean_up(store, manifest)
                return


def unsettled(store: Store, manifest: Manifest) -> bool:
    return bool((store.staging(manifest.partition) / manifest.staging).files())


def staged(store: Store, manifest: Manifest, table: str, file: StoredFile) -> Location:
    return store.staging(manifest.partition) / manifest.staging / table / file.name


def damage(store: Store, manifest: Manifest, thorough: bool) -> list[str]:
    """How the published folders differ from the manifest. Only a thorough check reads the published files."""
    faults = []
    waiting = unsettled(store, manifest)
    for table, files in manifest.tables.items():
        folder = store.table(table, manifest.partition)
        if not (thorough or waiting) and folder.holds_just({file.name: file.size for file in files}):
            continue
        present = folder.files()
        for file in files:
            location, info = folder / file.name, present.pop(file.name, None)
            if info is None and waiting:
                location = staged(store, manifest, table, file)
                info = location.info() or (location := folder / file.name).info()
            if info is None:
                faults.append(f"{folder / file.name} is lost")
            elif info.size != file.size or ((thorough or waiting) and _differs(location, file)):
                faults.append(f"{location} is damaged")
        if not waiting:
            if present.pop("_SUCCESS", None) is None:
                faults.append(f"{folder / '_SUCCESS'} is lost")
            faults += [f"{folder / name} does not belong there" for name in present if name != ".DS_Store"]
    return faults


def _differs(location: Location, file: StoredFile) -> bool:
    with suppress(FileNotFoundError):  # a rival has just installed it
        return location.digest() != file.sha256
    return False


def sweep_abandoned(store: Store) -> None:
    """Delete staging that nothing has touched for a week, unless a commit still needs it."""
    root = store.staging(Partition()).parent
    newest: dict[tuple[str, ...], float] = {}
    for name, info in root.files().items():
        if len(folder := tuple(name.split("/")[:-1][:2])) == 2:
            newest[folder] = max(newest.get(folder, 0), info.modified)
    for (day, name), modified in newest.items():
        if time.time() - modified > ABANDONED_AFTER_SECONDS:
            partition = Partition.parse(day)
            manifest = store.manifest(partition) if partition else None
            if manifest is None or manifest.staging != name:
                (root / day / name).remove()


def _install(store: Store, manifest: Manifest) -> None:
    def still_wanted() -> bool:
        return store.generation(manifest.partition) == manifest.generation

    for table in _retired_tables(store, manifest):
        store.table(table, manifest.partition).remove()
    # `runs` goes last, so that its _SUCCESS speaks for all the tables.
    for table in sorted(manifest.tables, key=lambda table: table == "runs"):
        folder, files = store.table(table, manifest.partition), manifest.tables[table]
        present = folder.files()
        whole = {file.name for file in files if file.name in present and present[file.name].size == file.size}
        if len(whole) < len(files) or set(present) != {"_SUCCESS", *whole}:
            sources = {f.name: folder / f.name if f.name in whole else staged(store, manifest, table, f) for f in files}
            folder.replace_folder(sources, store.staging(manifest.partition) / manifest.staging / "next", still_wanted)
        if manifest.partition.date and (marker := store.table(table, Partition()) / "_SUCCESS").info() is None:
            marker.touch()


def _retired_tables(store: Store, manifest: Manifest) -> set[str]:
    """Tables that the job no longer asks for. Any earlier generation may have been the last to be installed."""
    others = set(store.root.children()) - {"state", *manifest.tables} if manifest.generation > 1 else set()
    present = {name for name in others if store.table(name, manifest.partition).children()}
    earlier: set[str] = set()
    for generation in range(1, manifest.generation) if present else ():
        with suppress(FileNotFoundError, RunFailed):
            earlier |= Manifest.load(store.manifest_file(manifest.partition, generation)).tables.keys()
    return earlier & present


def _clean_up(store: Store, manifest: Manifest) -> None:
    folder = store.staging(manifest.partition)
    for name in folder.children():
        generation = name.partition("-")[0]
        if generation.isdigit() and int(generation) <= manifest.generation:
            (folder / name).remove()
