"""Does step 3 of a commit: it makes the history and each table's folder hold just the files that a manifest names.

Everything is listed first, and then the manifest must still be the latest. So no file of a later commit is ever among
those that are deleted.
"""

import errno
from collections.abc import Mapping
from contextlib import suppress
from itertools import compress

from shapjobs.errors import HalfCommitted, gist
from shapjobs.output.store.damage import staged
from shapjobs.output.store.history import replaced_files
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Manifest, StoredFile
from shapjobs.storage.location import MARKER, FileInfo, Location

Listing = Mapping[str, FileInfo]

MANY_FILES = 16  # A table with more files than this is installed by itself.


def install(store: Store, manifest: Manifest, waiting: Listing) -> None:
    """Install a commit whose staging holds the `waiting` files. Raises FileNotFoundError if a file is lost."""
    unfinished = set(manifest.tables)
    try:
        _install(store, manifest, waiting, unfinished)
    except FileNotFoundError:
        raise
    except OSError as error:
        raise HalfCommitted(
            f"the commit is half done. The new rows are committed, and shapjobs itself reads them, but the storage "
            f"failed while they were put in their tables: {gist(error)}. Other readers may find the old rows, or only "
            f"some rows, in {', '.join(sorted(unfinished))}. Run again to finish it."
        ) from None


def _install(store: Store, manifest: Manifest, waiting: Listing, unfinished: set[str]) -> None:
    """Fill the history and then the tables, and take each table out of `unfinished` once it is done."""
    root, partition = store.root, manifest.partition
    folders = {table: store.table(table, partition) for table in manifest.tables}
    listings, unmarked = root.together(
        lambda: root.map(lambda folder: folder.files(), folders.values()),
        lambda: _tables_without_top_marker(store, manifest),
    )
    present = dict(zip(folders, listings, strict=True))
    is_redone = manifest.generation > 1
    in_history = store.history(partition).files() if is_redone else {}
    retired = _retired_tables(store, manifest) if is_redone else []
    if _is_overtaken(store, manifest):
        return
    # Every source is looked for before anything is deleted, so that a lost file leaves the old rows in place.
    sources = {table: _locate_files(store, manifest, table, present[table], waiting) for table in folders}
    if is_redone:
        _install_history(store, manifest, in_history)
    if retired and not _is_overtaken(store, manifest):
        root.map(lambda table: store.table(table, partition).remove(), retired)

    def replace(table: str) -> None:
        folder, wanted = folders[table], sources[table]
        is_in_place = all(source == folder / name for name, (source, _) in wanted.items())
        if not is_in_place or set(present[table]) != {MARKER, *wanted}:
            folder.replace_folder(wanted, present[table], store.staging(partition) / manifest.staging / "next")
        if table in unmarked:
            (root / table / MARKER).touch()
        unfinished.discard(table)

    for tables in _installation_order(manifest):
        if is_redone and _is_overtaken(store, manifest):  # copying may have taken minutes
            return
        root.map(replace, tables)


def _is_overtaken(store: Store, manifest: Manifest) -> bool:
    return store.generation(manifest.partition) != manifest.generation


def _installation_order(manifest: Manifest) -> list[list[str]]:
    """Group the tables that are installed together.

    A table of many files goes alone, so that it is incomplete for as short a time as possible. `runs` goes last, so
    that its _SUCCESS shows that all the tables are complete.
    """
    others = [table for table in manifest.tables if table != "runs"]
    large = [table for table in others if len(manifest.tables[table]) > MANY_FILES]
    small = [table for table in others if table not in large]
    return [*([table] for table in large), small, [table for table in manifest.tables if table == "runs"]]


def _locate_files(
    store: Store, manifest: Manifest, table: str, present: Listing, waiting: Listing
) -> dict[str, tuple[Location, int]]:
    """Return the present location and the size of each of a table's files, by name."""
    sources = {}
    for file in manifest.tables[table]:
        if _has(present, file.name, file):
            sources[file.name] = store.table(table, manifest.partition) / file.name, file.size
        elif _has(waiting, f"{table}/{file.name}", file):
            sources[file.name] = staged(store, manifest, table, file), file.size
        else:
            raise FileNotFoundError(errno.ENOENT, f"{staged(store, manifest, table, file)} does not exist")
    return sources


def _has(listing: Listing, name: str, file: StoredFile) -> bool:
    return name in listing and listing[name].size == file.size


def _tables_without_top_marker(store: Store, manifest: Manifest) -> set[str]:
    """Find the tables of a daily job that have no `_SUCCESS` above their days yet."""
    unknown = list(manifest.tables.keys() - store.marked_tables) if manifest.partition.date else []
    markers = store.root.map(lambda table: (store.root / table / MARKER).info(), unknown)
    store.marked_tables.update(compress(unknown, markers))
    return set(unknown) - store.marked_tables


def _install_history(store: Store, manifest: Manifest, present: Listing) -> None:
    """Link the replaced files into the day's history, and delete those that the manifest no longer keeps."""
    folder = store.history(manifest.partition)

    def keep(table: str, file: StoredFile) -> None:
        for source in (store.table(table, manifest.partition) / file.name, staged(store, manifest, table, file)):
            with suppress(FileNotFoundError):  # if it is nowhere, `verify` says so
                return (folder / table / file.name).link_from(source, file.size)

    wanted = {f"{table}/{file.name}": (table, file) for table, file in replaced_files(store, manifest)}
    folder.map(lambda pair: keep(*pair), [pair for name, pair in wanted.items() if not _has(present, name, pair[1])])
    folder.remove_files(present.keys() - wanted.keys())


def _retired_tables(store: Store, manifest: Manifest) -> list[str]:
    """Find the tables that the job no longer asks for. Any earlier generation may have been the last installed."""
    other_tables = [name for name in store.root.children() if name not in ("state", *manifest.tables)]
    listings = store.root.map(lambda name: store.table(name, manifest.partition).children(), other_tables)
    present = {name for name, children in zip(other_tables, listings, strict=True) if children}
    earlier = store.earlier_manifests(manifest.partition, manifest.generation - 1) if present else ()
    return sorted({table for generation in earlier for table in generation.tables} & present)
