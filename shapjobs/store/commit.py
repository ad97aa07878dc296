"""Publish staged files so that a crash at any step loses and doubles nothing.

1. Claim: put the manifest in its staging. From here an erasure finishes the commit, and does not delete the staging.
2. Commit: create the next generation's manifest, if nobody else has. From here `read` sees the new rows.
3. Install: move the replaced files to the history, and make each table's folder hold just the manifest's files.
4. Clean up: delete the staging of this and earlier generations.

Steps 3 and 4 can be repeated by anyone, and the next run does so if staging is still there.
"""

import time
from collections.abc import Callable
from contextlib import suppress

from shapjobs.common.partition import Partition
from shapjobs.errors import Interrupted, RunFailed
from shapjobs.filesystem.location import Location
from shapjobs.store import outbox
from shapjobs.store.history import replaced_files
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest, StoredFile, files_of

ABANDONED_AFTER_SECONDS = 7 * 24 * 3600
CLAIM, _CANCELLED = "claim.json", b"cancelled"


def commit(store: Store, manifest: Manifest, new_drift: bool = True) -> bool:
    """False if another run took this generation first, or an erasure has cancelled it."""
    _settle_predecessor(store, manifest.partition)
    claim = store.staging(manifest.partition) / manifest.staging / CLAIM
    with suppress(FileNotFoundError):  # a rival has committed, and cleaned up
        if claim.create(manifest.to_bytes()) or claim.read_bytes() != _CANCELLED:  # two runs may share a staging
            return _commit_if_staged(store, manifest, new_drift)
    return False


def cancel_or_finish(store: Store, partition: Partition, staging: str) -> None:
    """Get rid of a staging whose run may be at any step. Of its claim and this, just one comes first."""
    folder = store.staging(partition) / staging
    claim = folder / CLAIM
    with suppress(FileNotFoundError, RunFailed):
        if not claim.create(_CANCELLED) and claim.read_bytes() != _CANCELLED:
            _commit_if_staged(store, Manifest.load(claim), new_drift=True)
    with suppress(RunFailed):  # a damaged manifest is reported elsewhere
        settle(store, partition)  # in case this is the staging of the latest commit
    for name in set(folder.children()) - {CLAIM}:
        (folder / name).remove()
    folder.remove()


def _settle_predecessor(store: Store, partition: Partition) -> None:
    """So that the files that are to be replaced are in their tables."""
    with suppress(RunFailed):  # then the day is damaged, and is being repaired
        latest = store.manifest(partition)
        if latest and unsettled(store, latest):
            settle(store, partition)


def _commit_if_staged(store: Store, manifest: Manifest, new_drift: bool) -> bool:
    before = next(store.earlier_manifests(manifest.partition, manifest.generation - 1), None)
    inherited = {file.name for _, file in (*files_of(before.tables), *replaced_files(store, before))} if before else ()
    named = files_of(manifest.tables, *(entry.tables for entry in manifest.history))
    present = (store.staging(manifest.partition) / manifest.staging).files()
    won = all(file.name in inherited or f"{table}/{file.name}" in present for table, file in named)
    if won:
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
                faults = damage(store, manifest, thorough=False)
                if faults and store.generation(partition) == manifest.generation:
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
            location = folder / file.name
            info = present.pop(file.name, None)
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


def damaged_files(store: Store, manifest: Manifest) -> list[str]:
    """The names of those in its tables that are lost or differ, and so are not worth keeping."""
    is_staged = unsettled(store, manifest)

    def is_whole(table: str, file: StoredFile) -> bool:
        places = [staged(store, manifest, table, file)] if is_staged else []
        places.append(store.table(table, manifest.partition) / file.name)
        return any(place.info() and not _differs(place, file) for place in places)

    return [file.name for table, file in files_of(manifest.tables) if not is_whole(table, file)]


def damage_in_history(store: Store, manifest: Manifest) -> list[str]:
    if unsettled(store, manifest):
        return []
    folder = store.history(manifest.partition)
    faults = []
    present = folder.files()
    for table, file in replaced_files(store, manifest):
        name = f"{table}/{file.name}"
        if present.pop(name, None) is None:
            faults.append(f"{folder / name} is lost")
        elif _differs(folder / name, file):
            faults.append(f"{folder / name} is damaged")
    return faults + [f"{folder / name} does not belong there" for name in present if not name.endswith(".DS_Store")]


def _differs(location: Location, file: StoredFile) -> bool:
    with suppress(FileNotFoundError):  # a rival has just installed it
        return location.digest() != file.sha256
    return False


def sweep_abandoned(store: Store) -> None:
    """Delete staging that nothing has touched for a week, unless a commit still needs it."""
    root = store.staging(Partition()).parent
    newest: dict[tuple[str, ...], float] = {}
    for name, info in root.files().items():
        folder = tuple(name.split("/")[:-1][:2])
        if len(folder) == 2:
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

    if manifest.generation > 1:
        _install_history(store, manifest, still_wanted)
    for table in _retired_tables(store, manifest):
        store.table(table, manifest.partition).remove()
    # `runs` goes last, so that its _SUCCESS speaks for all the tables.
    for table in sorted(manifest.tables, key=lambda table: table == "runs"):
        folder = store.table(table, manifest.partition)
        files = manifest.tables[table]
        present = folder.files()
        whole = {file.name for file in files if file.name in present and present[file.name].size == file.size}
        if len(whole) < len(files) or set(present) != {"_SUCCESS", *whole}:
            sources = {f.name: folder / f.name if f.name in whole else staged(store, manifest, table, f) for f in files}
            folder.replace_folder(sources, store.staging(manifest.partition) / manifest.staging / "next", still_wanted)
        if manifest.partition.date and (marker := store.table(table, Partition()) / "_SUCCESS").info() is None:
            marker.touch()


def _install_history(store: Store, manifest: Manifest, still_wanted: Callable[[], bool]) -> None:
    """Listing comes before `still_wanted`, so the files of a later commit are never among those deleted."""
    folder = store.history(manifest.partition)
    present = folder.files()
    if not still_wanted():
        return

    def keep(table: str, file: StoredFile) -> None:
        for source in (store.table(table, manifest.partition) / file.name, staged(store, manifest, table, file)):
            with suppress(FileNotFoundError):  # if it is nowhere, `verify` says so
                return (folder / table / file.name).link_from(source)

    wanted = {f"{table}/{file.name}": (table, file) for table, file in replaced_files(store, manifest)}
    absent = [each for name, each in wanted.items() if name not in present or present[name].size != each[1].size]
    folder.map(lambda each: keep(*each), absent)
    folder.map(lambda name: (folder / name).remove(), present.keys() - wanted.keys())


def _retired_tables(store: Store, manifest: Manifest) -> set[str]:
    """Tables that the job no longer asks for. Any earlier generation may have been the last to be installed."""
    others = set(store.root.children()) - {"state", *manifest.tables} if manifest.generation > 1 else set()
    present = {name for name in others if store.table(name, manifest.partition).children()}
    earlier = store.earlier_manifests(manifest.partition, manifest.generation - 1) if present else ()
    return {table for each in earlier for table in each.tables} & present


def _clean_up(store: Store, manifest: Manifest) -> None:
    folder = store.staging(manifest.partition)
    for name in folder.children():
        generation = name.partition("-")[0]
        if generation.isdigit() and int(generation) <= manifest.generation:
            (folder / name).remove()
