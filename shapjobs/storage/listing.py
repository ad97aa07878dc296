"""Which files in a folder are the data set, and what their folder names say."""

from urllib.parse import unquote

from shapjobs.errors import JobRefused
from shapjobs.storage.location import FileInfo, Location

_NOTES = (".crc", ".json", ".log", ".md", ".txt", ".yaml", ".yml", "_$folder$", "Thumbs.db", "desktop.ini")
_UNFINISHED = (".tmp", ".inprogress", ".partial", "._COPYING_")
_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "NULL")


def list_data_files(root: Location) -> dict[str, FileInfo]:
    """By name relative to `root`, sorted. If `root` is itself a file, its name here is empty."""
    try:
        info = root.info()
        found = {"": info} if info else root.files()
    except OSError as error:
        raise JobRefused(f"{root}: cannot be listed: {error}") from None
    return {name: found[name] for name in sorted(found) if _is_data(name, found[name])}


def refuse_unfinished(root: Location, name: str) -> None:
    if name.endswith(_UNFINISHED):
        raise JobRefused(f"{root / name}: this file is still being written, or was abandoned. Wait, or remove it.")


def _is_data(name: str, info: FileInfo) -> bool:
    """Hive leaves empty files without a suffix. An empty .parquet file, though, has been cut short."""
    hidden = any(part.startswith(("_", ".")) and "=" not in part for part in name.split("/"))
    empty = info.size == 0 and "." not in name.rpartition("/")[2]
    return not name or not (hidden or empty or name.endswith(_NOTES))


def partitions(name: str) -> dict[str, str | None]:
    """The `column=value` folders on the way to a file."""
    pairs = (folder.partition("=") for folder in name.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value in _NULL_PARTITIONS else unquote(value) for key, _, value in pairs}
