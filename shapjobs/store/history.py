"""What a day used to hold.

Every generation's manifest stays, so the one that was in force at any time is known. The latest manifest lists the
replaced files that are still kept. Erasure and expiry change that list by a commit, like any other change to a day.
"""

import datetime as dt
from collections.abc import Collection

from shapjobs.common.partition import Partition
from shapjobs.errors import JobRefused
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest, Replaced, Tables


def replacing(old: Manifest | None, new: Manifest, why: str, damaged: Collection[str] = ()) -> Manifest:
    """`new`, ready to be committed, with the files that it takes out of `old` in its history."""
    if old is None:
        return new.model_copy(update={"published_at": dt.datetime.now(dt.UTC)})
    now = old.time_after()
    staying = {file.name for files in new.tables.values() for file in files}
    taken_out = _only(old.tables, {file.name for _, file in old.files} - staying - set(damaged))
    replaced = [Replaced(at=now, why=why, generation=old.generation, tables=taken_out)] if taken_out else []
    return new.model_copy(update={"published_at": now, "history": [*old.history, *replaced]})


def _only(tables: Tables, names: Collection[str]) -> Tables:
    kept = {table: [file for file in files if file.name in names] for table, files in tables.items()}
    return {table: files for table, files in kept.items() if files}


def without_tables(history: list[Replaced], names: Collection[str]) -> list[Replaced]:
    left = ({table: files for table, files in each.tables.items() if table not in names} for each in history)
    return [each.model_copy(update={"tables": tables}) for each, tables in zip(history, left, strict=True) if tables]


def manifest_as_of(store: Store, partition: Partition, time: dt.datetime | None, table: str) -> Manifest | None:
    """The one that was in force then, naming its files as they are now. None if the day was not yet published.

    Tables whose files have not all been kept are left out. If `table` is among them, and has not expired, it raises.
    """
    latest = store.manifest(partition)
    if latest is None or time is None or latest.published_at <= time:
        return latest
    then, generation = None, latest.generation
    while then is None and generation > 1:
        generation -= 1
        manifest = Manifest.load(store.manifest_file(partition, generation))
        then = manifest if manifest.published_at <= time else None
    if then is None:
        return None
    kept = {file.identity: file for _, file in latest.files}
    tables = {
        name: [kept[file.identity] for file in files]
        for name, files in then.tables.items()
        if all(file.identity in kept for file in files)
    }
    if table in then.tables.keys() - tables.keys() and not (latest.expired and table not in latest.tables):
        raise JobRefused(
            f"the {table} that {partition.date or 'this job'} had at {time.isoformat(' ', 'seconds')} have been "
            "replaced, and are no longer kept. See output.keep_replaced_days and output.keep_days."
        )
    return then.model_copy(
        update={"tables": tables, "staging": latest.staging, "expired": then.expired or latest.expired}
    )
