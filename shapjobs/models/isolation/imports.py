"""Keeps the modules that a model imports from its own folder apart from those of other models.

Two versions of a model may live in one process, each with its own `helper.py`. So a model's modules are in
`sys.modules` only while its code runs.
"""

import importlib.machinery
import importlib.resources.readers
import importlib.util
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, ClassVar

from shapjobs.config.model import ModelSettings
from shapjobs.models.files import ModelFile
from shapjobs.models.isolation.helpers import MAIN, Helpers, in_a_folder, local_modules, unpack
from shapjobs.models.isolation.unlisted import Guard


def runs_in_original_folder(file: ModelFile, spec: ModelSettings) -> bool:
    """Say whether a model's code runs where it lies, and not in a copy of the files that the job lists."""
    return file.in_place is not None and not spec.files


class Imports:
    """Makes one model's own modules importable while its code runs, as a context manager and an import finder.

    Threads may enter the same model's context together, while those of another model wait.
    """

    _turn: ClassVar[threading.Condition] = threading.Condition()
    _running: ClassVar["Imports | None"] = None

    def __init__(
        self, folder: Path, frozen: Mapping[str, bytes], private: bool = False, guard: Guard | None = None
    ) -> None:
        self.helpers = Helpers(folder, frozen, private)
        self._depth = 0
        self.folder = folder
        self._own_path = [str(folder)]
        self.guard = guard
        self._unlisted = local_modules(guard.origin) if guard else set()  # hidden, so that the guard sees imports
        self._modules: dict[str, ModuleType] = {}  # the model's own, kept here while its code is not running
        self._hidden: dict[str, ModuleType] = {}  # other modules of the same names, kept here while it is

    @classmethod
    def of(cls, file: ModelFile, spec: ModelSettings) -> tuple["Imports", bytes]:
        """Return a model's import context, and the content of its main file.

        Unless the model is loaded in place, it runs in a temporary copy of the files that the job lists.
        """
        path = Path(file.path).absolute()
        if runs_in_original_folder(file, spec):
            return cls(path.parent, file.in_place or {}), file.content
        files = unpack(file.content) if spec.files else {MAIN: file.content}
        content = files.pop(MAIN)
        folder = in_a_folder(files | ({MAIN: content} if spec.format == "python" else {}))
        guard = Guard(path.parent, folder, files.keys()) if file.path == str(path) and path.parent.is_dir() else None
        return cls(folder, {}, private=True, guard=guard), content

    def __enter__(self) -> None:
        with self._turn:
            self._turn.wait_for(lambda: Imports._running in (None, self))
            Imports._running, self._depth = self, self._depth + 1
            if self._depth == 1:
                self._hidden = self._exchange(self._modules)
                sys.meta_path.insert(0, self)
                self.helpers.outer_path = sys.path.copy()
                sys.path += self._own_path  # for processes that the model starts
        if self.guard:
            self.guard.watch()

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        with self._turn:
            self._depth -= 1
            if not self._depth:
                sys.meta_path.remove(self)
                self._own_path = list(dict.fromkeys([str(self.folder), *self.helpers.added_to_path()]))
                sys.path[:] = [
                    entry for entry in sys.path if entry not in self._own_path or entry in self.helpers.outer_path
                ]
                sys.path[:] = dict.fromkeys(sys.path)
                self._modules = self._exchange(self._hidden)
                Imports._running = None
                self._turn.notify_all()
        if self.guard:
            self.guard.finish(error)

    def _exchange(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        """Swap `modules` into `sys.modules` for any that have the model's module names, and return those removed."""
        names = [name for name in {*self.helpers.names, *self._unlisted} if name in sys.modules]
        if prefixes := tuple(f"{name}." for name in names):  # Searching all of sys.modules is slow.
            names += [name for name in list(sys.modules) if name.startswith(prefixes)]
        removed = {name: sys.modules.pop(name) for name in dict.fromkeys(names)}
        sys.modules.update(modules)
        return removed

    def _look_outside_the_copy(self, name: str, guard: Guard) -> importlib.machinery.ModuleSpec | None:
        """Refuse to import an unlisted module from the model's original folder.

        An unlisted subfolder is imported as an empty package, so that the refusal can name the module within it.
        """
        stem = name.replace(".", "/")
        for folder in guard.subfolders([entry for entry in sys.path if entry not in self.helpers.outer_path]):
            guard.check_import(f"{folder}/{stem}")
        if name.partition(".")[0] not in self._unlisted:
            return None
        guard.check_import(stem)
        return importlib.machinery.ModuleSpec(name, None, is_package=True) if (guard.origin / stem).is_dir() else None

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        stem = self.helpers.stem(name)
        if stem is None:
            return self._look_outside_the_copy(name, self.guard) if self.guard else None
        if self.guard:
            self.guard.check_import(stem)
        candidates = f"{stem}/__init__.py", f"{stem}.py"
        frozen = [file for file in candidates if file in self.helpers.sources]
        for file in frozen or [file for file in candidates if (self.folder / file).is_file()]:
            location = str(self.folder / file)
            return importlib.util.spec_from_file_location(
                name, location, loader=_Loader(location, self.helpers.source(file))
            )
        if not ((self.folder / stem).is_dir() or any(file.startswith(f"{stem}/") for file in self.helpers.sources)):
            return importlib.machinery.PathFinder.find_spec(name, path or [str(self.folder)])
        package = importlib.machinery.ModuleSpec(name, None, is_package=True)
        package.submodule_search_locations = [str(self.folder / stem)]
        return package


class _Loader(importlib.machinery.SourceFileLoader):
    """Loads a module from source, never from a .pyc, which Python validates only by size and whole seconds."""

    def __init__(self, path: str, source: bytes) -> None:
        super().__init__("", path)
        self._source = source

    def get_filename(self, name: str | None = None) -> str:
        return self.path

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)

    def get_resource_reader(self, name: str | None = None) -> Any:
        return importlib.resources.readers.FileReader(self)
