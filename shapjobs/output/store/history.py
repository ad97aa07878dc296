"""Keeps the history of a day: the files that later commits have replaced.

Every generation's manifest stays, so the one that was in force at any time is known. A commit lists the files that it
replaces, and points at the generation where the list began. Erasure and expiry change earlier entries, so their commits
begin the list anew.
"""

import datetime as dt
from collections.abc import Collection
from functools import partial

from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Manifest, Replaced, StoredFile, files_of


def history_of(store: Store, manifest: Manifest) -> list[Replaced]:
    """List the history entries up to this generation whose files are still kept, the oldest first."""
    generations = range(manifest.history_from or manifest.generation, manifest.generation)
    earlier = store.root.map(partial(store.manifest_at, manifest.partition), generations) if generations else []
    return [entry for source in (*earlier, manifest) if source for entry in source.history]


def replaced_files(store: Store, manifest: Manifest) -> list[tuple[str, StoredFile]]:
    return files_of(*(entry.tables for entry in history_of(store, manifest)))


def replacing(old: Manifest | None, new: Manifest, why: str, damaged: Collection[str] = ()) -> Manifest:
    """Return `new`, ready to be committed, with a history entry for the files of `old` that it no longer names.

    The files named in `damaged` are not kept.
    """
    if old is None:
        return new.model_copy(update={"published_at": dt.datetime.now(dt.UTC)})
    now = old.time_after()
    not_for_history = {file.name for _, file in files_of(new.tables)} | set(damaged)
    tables = {name: [file for file in files if file.name not in not_for_history] for name, files in old.tables.items()}
    tables = {name: files for name, files in tables.items() if files}
    replaced = [Replaced(at=now, why=why, generation=old.generation, tables=tables)] if tables else []
    return new.model_copy(update=old.history_goes_on | {"published_at": now, "history": replaced})
