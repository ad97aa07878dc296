"""Publishes staged files so that a crash at any step neither loses nor duplicates a row.

1. Claim: put the manifest in its staging. From here an erasure finishes the commit, and does not delete the staging.
2. Commit: create the next generation's manifest, if nobody else has. From here `read` sees the new rows.
3. Install: move the replaced files to the history, and make each table's folder hold just the manifest's files.
4. Clean up: delete the staging of this and earlier generations.

Steps 3 and 4 can be repeated by anyone, and the next run does so if staging is still there.
"""

import time
from collections.abc import Mapping
from contextlib import suppress

from shapjobs.common.partition import Partition
from shapjobs.errors import HalfCommitted, Interrupted, RunFailed, gist
from shapjobs.output.store import outbox
from shapjobs.output.store.damage import damage, staged_files
from shapjobs.output.store.history import replaced_files
from shapjobs.output.store.install import install
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Manifest, files_of
from shapjobs.storage.location import FileInfo

DAYS_AT_ONCE = 16  # days that are committed to an object store in parallel. Each makes many requests at once
ABANDONED_AFTER_SECONDS = 7 * 24 * 3600
CLAIM, _CANCELLED = "claim.json", b"cancelled"


def commit(store: Store, manifest: Manifest, new_drift: bool = True) -> bool:
    """Publish a manifest's files. Returns False if another run took this generation, or an erasure cancelled it.

    With `new_drift`, the manifest's alerts are marked in the outbox as not yet reported.
    """
    before = _predecessor(store, manifest)
    with suppress(RunFailed):  # The day is damaged, and this commit repairs it.
        if before and staged_files(store, before):  # the files that are to be replaced must be in their tables
            settle(store, manifest.partition)
    claim = store.staging(manifest.partition) / manifest.staging / CLAIM
    with suppress(FileNotFoundError):  # a rival has committed, and cleaned up
        if claim.create(manifest.to_bytes()) or claim.read_bytes() != _CANCELLED:  # two runs may share a staging
            return _commit_if_staged(store, manifest, before, new_drift)
    return False


def overtaken(store: Store) -> Interrupted:
    """Return the error to raise when another run has committed first."""
    return Interrupted(f"another run published to {store.root} first. Its tables are whole; run again if need be.")


def cancel_or_finish(store: Store, partition: Partition, staging: str) -> None:
    """Delete a staging whose run may still be going. If the run has claimed it, finish its commit first."""
    folder = store.staging(partition) / staging
    claim = folder / CLAIM
    with suppress(FileNotFoundError, RunFailed):
        if not claim.create(_CANCELLED) and claim.read_bytes() != _CANCELLED:
            manifest = Manifest.load(claim)
            _commit_if_staged(store, manifest, _predecessor(store, manifest), new_drift=True)
    with suppress(RunFailed):  # a damaged manifest is reported elsewhere
        settle(store, partition)  # in case this is the staging of the latest commit
    for name in set(folder.children()) - {CLAIM}:
        (folder / name).remove()
    folder.remove()


def _predecessor(store: Store, manifest: Manifest) -> Manifest | None:
    return next(store.earlier_manifests(manifest.partition, manifest.generation - 1), None)


def _commit_if_staged(store: Store, manifest: Manifest, before: Manifest | None, new_drift: bool) -> bool:
    """Create and install the manifest, provided that every file that it adds is in staging. Say whether it won."""
    inherited = {file.name for _, file in (*files_of(before.tables), *replaced_files(store, before))} if before else ()
    needed = files_of(manifest.tables, *(entry.tables for entry in manifest.history))
    in_staging = staged_files(store, manifest)
    if all(file.name in inherited or f"{table}/{file.name}" in in_staging for table, file in needed):
        if manifest.alerts and new_drift:
            outbox.mark(store, manifest)
        with store.staging(manifest.partition).exclusive():
            has_won = store.manifest_file(manifest.partition, manifest.generation).create(manifest.to_bytes())
        if has_won:
            settle(store, manifest.partition, just_made=(manifest, in_staging))
            return True
    settle(store, manifest.partition)
    return False


def settle(
    store: Store, partition: Partition, just_made: tuple[Manifest, Mapping[str, FileInfo]] | None = None
) -> None:
    """Finish the latest commit of a day, whoever began it.

    A caller that has just committed passes its manifest and staged files as `just_made`, to save reading them again.
    """
    with store.staging(partition).exclusive():
        if just_made:
            _finish(store, *just_made)
        elif manifest := store.manifest(partition):
            _finish(store, manifest, staged_files(store, manifest))


def _finish(store: Store, manifest: Manifest, waiting: Mapping[str, FileInfo]) -> None:
    """Install a commit whose staging holds the `waiting` files, and any later commit that has come meanwhile."""
    if waiting:
        _install_unless_done(store, manifest, waiting)
    try:
        while (generation := store.generation(manifest.partition)) > manifest.generation:
            # This process may have put old files beside the new ones, even if their commit is finished.
            manifest = store.load_manifest(manifest.partition, generation)
            _install_unless_done(store, manifest, staged_files(store, manifest))
        _clean_up(store, manifest)
    except HalfCommitted:
        raise
    except OSError as error:
        raise HalfCommitted(
            f"the new rows are in all their tables, but the storage failed before the commit was finished: "
            f"{gist(error)}. Run again to finish it."
        ) from None


def _install_unless_done(store: Store, manifest: Manifest, waiting: Mapping[str, FileInfo]) -> None:
    try:
        install(store, manifest, waiting)
    except FileNotFoundError:  # harmless if a rival has installed and cleaned up
        faults = damage(store, manifest)
        if faults and store.generation(manifest.partition) == manifest.generation:
            raise Interrupted(f"{faults[0]}. Run again to repair it.") from None


def _clean_up(store: Store, manifest: Manifest) -> None:
    """Delete the staging folders of this generation and of earlier ones."""
    folder = store.staging(manifest.partition)
    for name in folder.children():
        generation = name.partition("-")[0]
        if generation.isdigit() and int(generation) <= manifest.generation:
            (folder / name).remove()


def sweep_abandoned(store: Store) -> None:
    """Delete staging that nothing has touched for a week, unless a commit still needs it."""
    newest: dict[tuple[str, ...], float] = {}
    for name, info in store.all_staging.files().items():
        folder = tuple(name.split("/")[:-1][:2])
        if len(folder) == 2:
            newest[folder] = max(newest.get(folder, 0), info.modified)
    for (day, name), modified in newest.items():
        if time.time() - modified > ABANDONED_AFTER_SECONDS:
            partition = Partition.parse(day)
            manifest = store.manifest(partition) if partition else None
            if manifest is None or manifest.staging != name:
                (store.all_staging / day / name).remove()
