"""Finds which files in a folder are the data set, and what their folder names say."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from urllib.parse import unquote

from shapjobs.errors import JobRefused, NotReady, gist
from shapjobs.storage.location import FileInfo, Location

Files = Mapping[str, FileInfo]  # by name relative to the root. If that is itself a file, its name is empty

_NON_DATA_SUFFIXES = (".crc", ".json", ".log", ".md", ".txt", ".yaml", ".yml", "_$folder$", "Thumbs.db", "desktop.ini")
_UNFINISHED = (".tmp", ".inprogress", ".partial", "._COPYING_")
_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_TABLE_FORMATS = [  # each format's name, a path that gives it away, and the remedy
    (
        "a Delta",
        re.compile(r"(^|/)_delta_log(/|$)"),
        "name the folder that holds _delta_log, and choose rows with filters",
    ),
    ("a Hudi", re.compile(r"(^|/)\.hoodie(/|$)"), "export a snapshot to plain Parquet, and name that"),
    (
        "an Iceberg",
        re.compile(r"(^|/)metadata/[^/]*\.metadata\.json(\.gz)?$"),
        "name it through its catalog, as iceberg: {catalog: default, table: namespace.name}",
    ),
]
# Databricks' commit markers, and the data files of a transaction. Both capture the folder and the transaction's id.
_COMMIT_MARKER = re.compile(r"(.*/|)_(started|committed)_(\d+)")
_WRITTEN_BY = re.compile(r"(.*/|)[^/]*-tid-(\d+)-[^/]*")


def first_data_file(root: Location) -> str:
    """Return the name of a folder's first data file, or an empty text. It lists as little as it can."""
    if info := root.info():
        return root.name if _is_data(root.name, info) else ""
    visible = (name for name in _names_if_allowed(root) if not _is_hidden(name))
    return next(filter(None, (first_data_file(root / name) for name in visible)), "")


def list_files(
    root: Location, wanted: Callable[[str], bool | None] | None = None, may_be_a_file: bool = True
) -> dict[str, FileInfo]:
    """List every file below `root`, except stale files and unwanted folders. `Source.listing` explains `wanted`."""
    try:
        info = root.info() if may_be_a_file else None
        files = {"": info} if info else _files_below(root, "", wanted)
        _refuse_table_formats(root, files)
        return without_stale_files(root, files)
    except OSError as error:
        raise NotReady(f"{root}: cannot be listed: {gist(error)}") from None


def _files_below(root: Location, prefix: str, wanted: Callable[[str], bool | None] | None) -> dict[str, FileInfo]:
    """List the wanted folders one by one, so that a night need not list the years before it."""
    folder = root / prefix.rstrip("/")
    names = folder.children() if wanted else []
    verdicts = {prefix + name: wanted(f"{prefix}{name}/") if wanted and "=" in name else None for name in names}
    if all(verdict is None for verdict in verdicts.values()):
        return {prefix + name: info for name, info in folder.files().items()}

    def list_entry(name: str) -> dict[str, FileInfo]:
        below = _files_below(root, f"{name}/", wanted if verdicts[name] else None)
        return {name: info} if not below and (info := (root / name).info()) else below

    listings = root.map(list_entry, [name for name, verdict in verdicts.items() if verdict is not False])
    return {name: info for listing in listings for name, info in listing.items()}


def data_files(found: Mapping[str, FileInfo]) -> dict[str, FileInfo]:
    return {name: found[name] for name in sorted(found) if _is_data(name, found[name])}


def is_marker(name: str, marker: str | None) -> bool:
    """Say whether a file says that its folder's writer has finished."""
    return name.rpartition("/")[2] == (marker or "_SUCCESS") and "_temporary/" not in name


def unready(found: Files, marker: str | None) -> set[str]:
    """Find the data files in folders where Spark or Hive is still at work, or that lack the job's marker."""
    busy = {name.partition("_temporary/")[0] for name in found if "_temporary/" in name}
    busy_folders = tuple(folder for folder in busy if f"{folder}_SUCCESS" not in found)
    marked = tuple(name.removesuffix(marker) for name in found if marker and name.rpartition("/")[2] == marker)
    return {
        name for name in data_files(found) if name.startswith(busy_folders) or (marker and not name.startswith(marked))
    }


def refuse_part_of_table(folder: Location) -> None:
    """Refuse a partition or the data folder of a table, since those hold deleted rows too."""
    while "=" in folder.name:
        folder = folder.parent
    table = folder.parent if folder.name == "data" else folder
    signs = [folder / "_delta_log", folder / ".hoodie", table / "metadata"]
    for sign, names in zip(signs, folder.map(_names_if_allowed, signs), strict=True):
        _refuse_table_formats(sign.parent, (f"{sign.name}/{name}" for name in names))


def _names_if_allowed(folder: Location) -> list[str]:
    try:
        return folder.children()
    except OSError:  # a job may have no right to what lies beside its input
        return []


def _refuse_table_formats(root: Location, names: Iterable[str]) -> None:
    for name in names:
        for kind, sign, remedy in _TABLE_FORMATS:
            if sign.search(name):
                raise JobRefused(
                    f"{root}: this is in {kind} table ({name}). Its folders also hold deleted and replaced rows, "
                    f"so {remedy}."
                )


def refuse_unfinished(root: Location, name: str) -> None:
    if name.endswith(_UNFINISHED):
        raise NotReady(f"{root / name}: this file is still being written, or was abandoned. Wait, or remove it.")


def _is_data(name: str, info: FileInfo) -> bool:
    """Say whether a file holds rows. Hive leaves empty files without a suffix, but an empty .parquet was cut short."""
    hidden = any(map(_is_hidden, name.split("/")))
    empty = info.size == 0 and "." not in name.rpartition("/")[2]
    return not name or not (hidden or empty or name.endswith(_NON_DATA_SUFFIXES))


def _is_hidden(name: str) -> bool:
    return name.startswith(("_", ".")) and "=" not in name


def partitions(name: str) -> dict[str, str | None]:
    """Return the `column=value` folders on the way to a file."""
    pairs = (folder.partition("=") for folder in name.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value in _NULL_PARTITIONS else unquote(value) for key, _, value in pairs}


def without_stale_files(root: Location, found: Mapping[str, FileInfo]) -> dict[str, FileInfo]:
    """Leave out the replaced and abandoned files that Databricks names in its commit markers, but does not delete."""
    markers = [marker for name in found if "_" in name and (marker := _COMMIT_MARKER.fullmatch(name))]
    started, committed = (
        {(match[1], match[3]) for match in markers if match[2] == kind} for kind in ("started", "committed")
    )
    stale = set()
    marker_files = [root / f"{folder}_committed_{transaction}" for folder, transaction in committed]
    for (folder, transaction), file, removed in zip(
        committed, marker_files, root.map(_read_removed_names, marker_files), strict=True
    ):
        if removed is None and (folder, transaction) in started:
            raise NotReady(f"{file}: this commit marker cannot be read, so it is unknown which files are stale.")
        stale |= {folder + name for name in removed or ()}
    pending = started - committed
    if pending:
        stale |= {name for name in found if (writer := _WRITTEN_BY.fullmatch(name)) and writer.groups() in pending}
    return {name: info for name, info in found.items() if name not in stale}


def _read_removed_names(marker: Location) -> list[str] | None:
    """Return the files that a commit marker says were removed, or None if it cannot be parsed."""
    try:
        return list(map(str, json.loads(marker.read_bytes())["removed"]))
    except (ValueError, KeyError, TypeError):
        return None
