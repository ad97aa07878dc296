"""Which files in a folder are the data set, and what their folder names say."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from shapjobs.errors import JobRefused, NotReady, gist
from shapjobs.filesystem.location import FileInfo, Location

Files = Mapping[str, FileInfo]  # by name relative to the root. If that is itself a file, its name is empty

_NOTES = (".crc", ".json", ".log", ".md", ".txt", ".yaml", ".yml", "_$folder$", "Thumbs.db", "desktop.ini")
_UNFINISHED = (".tmp", ".inprogress", ".partial", "._COPYING_")
_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_TABLE_FORMATS = {
    "a Delta": re.compile(r"(^|/)_delta_log(/|$)"),
    "a Hudi": re.compile(r"(^|/)\.hoodie(/|$)"),
    "an Iceberg": re.compile(r"(^|/)metadata/[^/]*\.metadata\.json(\.gz)?$"),
}


def list_data_files(root: Location) -> dict[str, FileInfo]:
    return data_files(list_files(root))


def first_data_file(root: Location) -> str:
    """Its name, or nothing. It lists as little as it can."""
    if info := root.info():
        return root.name if _is_data(root.name, info) else ""
    visible = (name for name in _names_if_allowed(root) if not _is_hidden(name))
    return next(filter(None, (first_data_file(root / name) for name in visible)), "")


def list_files(root: Location, folders: Iterable[str] | None = None) -> dict[str, FileInfo]:
    """Every file below `root`, or below some of its folders."""
    try:
        if folders is not None:
            found = {f"{folder}/{name}": info for folder in folders for name, info in (root / folder).files().items()}
        else:
            found = {"": info} if (info := root.info()) else root.files()
            if not info:
                refuse_part_of_table(root)
    except OSError as error:
        raise NotReady(f"{root}: cannot be listed: {gist(error)}") from None
    _refuse_table_formats(root, found)
    return found


def data_files(found: Mapping[str, FileInfo]) -> dict[str, FileInfo]:
    return {name: found[name] for name in sorted(found) if _is_data(name, found[name])}


def refuse_part_of_table(folder: Location) -> None:
    """A partition, or Iceberg's data folder, holds deleted rows just as the whole table does."""
    while "=" in folder.name:
        folder = folder.parent
    _refuse_table_formats(folder, _names_if_allowed(folder))
    table = folder.parent if folder.name == "data" else folder
    _refuse_table_formats(table, (f"metadata/{name}" for name in _names_if_allowed(table / "metadata")))


def _names_if_allowed(folder: Location) -> list[str]:
    try:
        return folder.children()
    except OSError:  # a job may have no right to what lies beside its input
        return []


def _refuse_table_formats(root: Location, names: Iterable[str]) -> None:
    for name in names:
        for kind, sign in _TABLE_FORMATS.items():
            if sign.search(name):
                raise JobRefused(
                    f"{root}: this is {kind} table ({name}). Its folders also hold deleted and replaced rows, "
                    "so export a snapshot to plain Parquet, and name that."
                )


def refuse_unfinished(root: Location, name: str) -> None:
    if name.endswith(_UNFINISHED):
        raise NotReady(f"{root / name}: this file is still being written, or was abandoned. Wait, or remove it.")


def _is_data(name: str, info: FileInfo) -> bool:
    """Hive leaves empty files without a suffix. An empty .parquet file, though, has been cut short."""
    hidden = any(map(_is_hidden, name.split("/")))
    empty = info.size == 0 and "." not in name.rpartition("/")[2]
    return not name or not (hidden or empty or name.endswith(_NOTES))


def _is_hidden(name: str) -> bool:
    return name.startswith(("_", ".")) and "=" not in name


def partitions(name: str) -> dict[str, str | None]:
    """The `column=value` folders on the way to a file."""
    pairs = (folder.partition("=") for folder in name.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value in _NULL_PARTITIONS else unquote(value) for key, _, value in pairs}
