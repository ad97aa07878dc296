"""The modules that a model imports from its own folder.

Two versions of a model may live in one process, each with its own `helper.py`. So a model's modules are in
`sys.modules` only while its code runs, and their sources are kept, to be frozen with it.
"""

import ast
import importlib.machinery
import importlib.resources.readers
import importlib.util
import io
import pkgutil
import sys
import threading
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, ClassVar

_NEVER_OWN = {*sys.stdlib_module_names, "shapjobs", "__main__"}


def pack(files: Mapping[str, bytes]) -> bytes:
    """The same files always give the same bytes, since their hash is an id."""
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()


def unpack(content: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


class Imports:
    """A context for running one model's code. Threads may share it; another model's threads wait."""

    _turn: ClassVar[threading.Condition] = threading.Condition()
    _running: ClassVar["Imports | None"] = None

    def __init__(self, folder: Path, frozen: Mapping[str, bytes], private: bool = False) -> None:
        """`frozen` sources take the place of the folder's. A `private` folder's modules hide all others."""
        self.sources = dict(frozen)  # by path within the folder, of all that has been imported
        self._folder, self._depth = folder, 0
        names = {name for name in _module_names(folder) if private or not _is_installed(name, folder)}
        names |= {name.partition("/")[0].removesuffix(".py") for name in frozen}
        self._names = dict.fromkeys(names - _NEVER_OWN, "")  # each with the subfolder in which it lies
        self._own_path, self._outer_path = [str(folder)], list[str]()
        self._scanned: set[str] = set()
        self._modules: dict[str, ModuleType] = {}
        self._hidden: dict[str, ModuleType] = {}

    def __enter__(self) -> None:
        with self._turn:
            self._turn.wait_for(lambda: Imports._running in (None, self))
            Imports._running, self._depth = self, self._depth + 1
            if self._depth == 1:
                self._hidden = self._exchange(self._modules)
                sys.meta_path.insert(0, self)
                self._outer_path = sys.path.copy()
                sys.path += self._own_path  # for processes that the model starts

    def __exit__(self, *_: object) -> None:
        with self._turn:
            self._depth -= 1
            if not self._depth:
                sys.meta_path.remove(self)
                self._own_path = list(dict.fromkeys([str(self._folder), *self._added_to_path()]))
                sys.path[:] = [entry for entry in sys.path if entry not in self._own_path or entry in self._outer_path]
                sys.path[:] = dict.fromkeys(sys.path)
                self._modules, Imports._running = self._exchange(self._hidden), None
                self._turn.notify_all()

    def keep_imports_of(self, source: bytes, package: str = "") -> None:
        """Also those inside functions, which may not run until some rare row comes."""
        for name in _imported_names(source, package):
            stem = self._stem(name)
            for file in (f"{stem}/__init__.py", f"{stem}.py") if stem else ():
                if file not in self._scanned and self._has(file):
                    self._scanned.add(file)
                    self.keep_imports_of(self._source(file), file.rpartition("/")[0].replace("/", "."))

    def _exchange(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        loaded = tuple(f"{name}." for name in self._names if name in sys.modules)
        taken = {name: sys.modules.pop(name) for name in list(sys.modules) if loaded and f"{name}.".startswith(loaded)}
        sys.modules.update(modules)
        return taken

    def _stem(self, name: str) -> str | None:
        """Where in the folder a module lies, without a suffix. The model may have put a subfolder on the path."""
        top = name.partition(".")[0]
        for entry in self._added_to_path() if top not in self._names and top not in _NEVER_OWN else ():
            below = Path(entry).resolve().relative_to(self._folder.resolve()).as_posix() + "/"
            if below != "./" and (self._has(f"{below}{top}.py") or self._has(f"{below}{top}/__init__.py")):
                self._names.setdefault(top, below)
        return self._names[top] + name.replace(".", "/") if top in self._names else None

    def _added_to_path(self) -> list[str]:
        added = [entry for entry in sys.path if entry not in self._outer_path and entry != str(self._folder)]
        return [entry for entry in added if Path(entry).resolve().is_relative_to(self._folder.resolve())]

    def _has(self, file: str) -> bool:
        return file in self.sources or (self._folder / file).is_file()

    def _source(self, file: str) -> bytes:
        if file not in self.sources:
            self.sources[file] = (self._folder / file).read_bytes()
        return self.sources[file]

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if (stem := self._stem(name)) is None:
            return None
        candidates = f"{stem}/__init__.py", f"{stem}.py"
        frozen = [file for file in candidates if file in self.sources]
        for file in frozen or [file for file in candidates if (self._folder / file).is_file()]:
            location = str(self._folder / file)
            return importlib.util.spec_from_file_location(name, location, loader=_Loader(location, self._source(file)))
        if not ((self._folder / stem).is_dir() or any(file.startswith(f"{stem}/") for file in self.sources)):
            return importlib.machinery.PathFinder.find_spec(name, path or [str(self._folder)])
        package = importlib.machinery.ModuleSpec(name, None, is_package=True)
        package.submodule_search_locations = [str(self._folder / stem)]
        return package


class _Loader(importlib.machinery.SourceFileLoader):
    """It never reads a .pyc, which Python trusts by its source's size and the second in which that was written."""

    def __init__(self, path: str, source: bytes) -> None:
        super().__init__("", path)
        self._source = source

    def get_filename(self, name: str | None = None) -> str:
        return self.path

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)

    def get_resource_reader(self, name: str | None = None) -> Any:
        return importlib.resources.readers.FileReader(self)


def _imported_names(source: bytes, package: str) -> Iterator[str]:
    """With the packages that lead to each."""
    with suppress(SyntaxError, ImportError):  # the import itself reports these, if it ever runs
        for node in ast.walk(ast.parse(source)):
            base = ""
            if isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package) + "."
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                yield from accumulate((base + alias.name).split("."), "{}.{}".format)


def _module_names(folder: Path) -> set[str]:
    modules = {module.name for module in pkgutil.iter_modules([str(folder)])}
    return modules | {child.name for child in folder.glob("*") if child.name.isidentifier() and child.is_dir()}


def _is_installed(name: str, folder: Path) -> bool:
    """Whether an ordinary import finds a module of this name somewhere else."""
    specs = (finder.find_spec(name, None) for finder in sys.meta_path if not isinstance(finder, Imports))
    spec = next(filter(None, specs), None)
    if spec is None:
        return False
    places = [spec.origin] if spec.origin else spec.submodule_search_locations or []
    own = {folder.resolve() / name, folder.resolve() / f"{name}.py"}
    return not any(own & {Path(place).resolve(), Path(place).resolve().parent} for place in places)
