"""Packs the files that go with a model, and finds where each module among them lies."""

import atexit
import io
import pkgutil
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

_NEVER_OWN = {*sys.stdlib_module_names, "shapjobs", "__main__"}


MAIN = "__model__.py"  # the model's own file among the others, whatever its format. Stored ids depend on this name


def pack(files: Mapping[str, bytes]) -> bytes:
    """Zip some files. The same files always give the same bytes, since their hash is an id."""
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()


def unpack(content: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def in_a_folder(files: Mapping[str, bytes]) -> Path:
    """Write some files into a folder that lasts as long as this process."""
    folder = Path(tempfile.mkdtemp(prefix="shapjobs-model-")).resolve()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for name, content in files.items():
        file = folder / name
        if not file.resolve().is_relative_to(folder):
            raise ValueError(f"the file {name!r} lies outside the model's folder")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    return folder


class Helpers:
    """Lists the modules that a model may import from its own folder, and caches their sources."""

    def __init__(self, folder: Path, frozen: Mapping[str, bytes], private: bool) -> None:
        """List the modules in the folder.

        `frozen` maps paths in the folder to sources that override the files. If the folder is `private`, its modules
        also hide installed modules of the same names.
        """
        self.folder, self.sources = folder, dict(frozen)  # each frozen or imported source, by its path in the folder
        names = _module_names(folder) if private else local_modules(folder)
        names |= {name.partition("/")[0].removesuffix(".py") for name in frozen}
        self.names = dict.fromkeys(names - _NEVER_OWN, "")  # maps each top-level module to its subfolder
        self.outer_path: list[str] = []  # `sys.path` as it was before the model's code ran

    def stem(self, name: str) -> str | None:
        """Return a module's path within the folder, without a suffix, or None if the module is not the model's own.

        Subfolders that the model has added to `sys.path` are searched too.
        """
        top = name.partition(".")[0]
        for entry in self.added_to_path() if top not in self.names and top not in _NEVER_OWN else ():
            subfolder = Path(entry).resolve().relative_to(self.folder.resolve()).as_posix() + "/"
            if subfolder != "./" and (self._has(f"{subfolder}{top}.py") or self._has(f"{subfolder}{top}/__init__.py")):
                self.names.setdefault(top, subfolder)
        return self.names[top] + name.replace(".", "/") if top in self.names else None

    def added_to_path(self) -> list[str]:
        """List the subfolders of the model's folder that its code has added to `sys.path`."""
        added = [entry for entry in sys.path if entry not in self.outer_path and entry != str(self.folder)]
        return [entry for entry in added if Path(entry).resolve().is_relative_to(self.folder.resolve())]

    def _has(self, file: str) -> bool:
        return file in self.sources or (self.folder / file).is_file()

    def source(self, file: str) -> bytes:
        if file not in self.sources:
            self.sources[file] = (self.folder / file).read_bytes()
        return self.sources[file]


def local_modules(folder: Path) -> set[str]:
    """Name the modules that can be imported from this folder, and from nowhere else."""
    return {name for name in _module_names(folder) - _NEVER_OWN if not _is_installed(name, folder)}


def _module_names(folder: Path) -> set[str]:
    modules = {module.name for module in pkgutil.iter_modules([str(folder)])}
    return modules | {child.name for child in folder.glob("*") if child.name.isidentifier() and child.is_dir()}


def _is_installed(name: str, folder: Path) -> bool:
    """Say whether an ordinary import finds a module of this name somewhere else."""
    specs = (finder.find_spec(name, None) for finder in sys.meta_path if not hasattr(finder, "helpers"))
    spec = next(filter(None, specs), None)
    if spec is None:
        return False
    paths = [spec.origin] if spec.origin else spec.submodule_search_locations or []
    in_folder = {folder.resolve() / name, folder.resolve() / f"{name}.py"}
    return not any(in_folder & {Path(path).resolve(), Path(path).resolve().parent} for path in paths)
