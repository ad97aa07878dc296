"""The sources of the modules that lie beside a model: which there are, and which of them it imports."""

import ast
import importlib.util
import io
import pkgutil
import sys
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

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


class Helpers:
    def __init__(self, folder: Path, frozen: Mapping[str, bytes], private: bool) -> None:
        """`frozen` sources take the place of the folder's. A `private` folder's modules hide all others."""
        self.folder, self.sources = folder, dict(frozen)  # by path within the folder, of all that has been imported
        names = {name for name in _module_names(folder) if private or not _is_installed(name, folder)}
        names |= {name.partition("/")[0].removesuffix(".py") for name in frozen}
        self.names = dict.fromkeys(names - _NEVER_OWN, "")  # each with the subfolder in which it lies
        self.outer_path: list[str] = []  # `sys.path` as it was before the model's code ran
        self._scanned: set[str] = set()

    def keep_imports_of(self, source: bytes, package: str = "") -> None:
        """Also those inside functions, which may not run until some rare row comes."""
        for name in _imported_names(source, package):
            stem = self.stem(name)
            for file in (f"{stem}/__init__.py", f"{stem}.py") if stem else ():
                if file not in self._scanned and self._has(file):
                    self._scanned.add(file)
                    self.keep_imports_of(self.source(file), file.rpartition("/")[0].replace("/", "."))

    def stem(self, name: str) -> str | None:
        """Where in the folder a module lies, without a suffix. The model may have put a subfolder on the path."""
        top = name.partition(".")[0]
        for entry in self.added_to_path() if top not in self.names and top not in _NEVER_OWN else ():
            below = Path(entry).resolve().relative_to(self.folder.resolve()).as_posix() + "/"
            if below != "./" and (self._has(f"{below}{top}.py") or self._has(f"{below}{top}/__init__.py")):
                self.names.setdefault(top, below)
        return self.names[top] + name.replace(".", "/") if top in self.names else None

    def added_to_path(self) -> list[str]:
        added = [entry for entry in sys.path if entry not in self.outer_path and entry != str(self.folder)]
        return [entry for entry in added if Path(entry).resolve().is_relative_to(self.folder.resolve())]

    def _has(self, file: str) -> bool:
        return file in self.sources or (self.folder / file).is_file()

    def source(self, file: str) -> bytes:
        if file not in self.sources:
            self.sources[file] = (self.folder / file).read_bytes()
        return self.sources[file]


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
    specs = (finder.find_spec(name, None) for finder in sys.meta_path if not hasattr(finder, "helpers"))
    spec = next(filter(None, specs), None)
    if spec is None:
        return False
    places = [spec.origin] if spec.origin else spec.submodule_search_locations or []
    own = {folder.resolve() / name, folder.resolve() / f"{name}.py"}
    return not any(own & {Path(place).resolve(), Path(place).resolve().parent} for place in places)
