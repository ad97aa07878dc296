"""Detects when a model uses a file from its folder that `model.files` does not list.

Such a file could change the values under one `model_id`. So the model runs in a copy of what is listed, and Python's
audit events tell which files it opens.
"""

import os
import re
import sys
import tempfile
import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from shapjobs.errors import JobRefused

_SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/sys", "/usr")
_CODE = (".py", ".pyc", ".so")  # checked on import only, since a warning or a traceback reads its callers' source too
_NAME_IN_A_MESSAGE = r"[^\s'\":,;)]*[^\s'\":,;).]"  # up to white space or punctuation, and without a final full stop
_thread = threading.local()  # A guard watches one thread, since others read the input, which may be beside the model.


class UnlistedFile(JobRefused):
    """The model uses a file from its folder that the job does not list."""

    file_name = ""  # within the model's folder


class Guard:
    """Watches the files that one model opens and imports."""

    def __init__(self, origin: Path, copy: Path, listed: Collection[str]) -> None:
        """Take the model's own folder as `origin`, and the `copy` that holds the `listed` files."""
        self.origin = origin
        self._copy = copy
        self._listed = listed
        self._roots = list(dict.fromkeys([copy, origin, origin.resolve()]))
        foreign = (*_SYSTEM_FOLDERS, *sys.path, sys.prefix, tempfile.gettempdir(), str(Path(__file__).parents[2]))
        resolved = (Path(folder).resolve() for folder in foreign)
        # A virtual environment, say, may lie inside the model's folder without belonging to the model.
        self._foreign_subfolders = [folder for folder in resolved if origin.resolve() in folder.parents]
        self._allowed: set[Path] = set()
        self._refusal: JobRefused | None = None  # kept, since the model may catch it and carry on without the file
        _install_audit_hook()

    def leave_placeholders(self) -> None:
        """Put an empty file in the copy for each unlisted data file, so that the guard sees the model open it."""
        for file in self.origin.glob("[!.]*"):
            if file.suffix not in _CODE and file.is_file() and not (self._copy / file.name).exists():
                (self._copy / file.name).touch()

    def watch(self) -> None:
        _thread.guard = self

    def finish(self, error: BaseException | None) -> None:
        """Stop watching, and raise any refusal.

        Native code raises no audit event, so the error's text is also searched for paths in the copy.
        """
        _thread.guard = None
        if self._refusal:
            raise self._refusal from None
        for name in re.findall(f"{re.escape(str(self._copy))}/({_NAME_IN_A_MESSAGE})", str(error or "")):
            self._refuse_if_unlisted(name)

    def check_import(self, stem: str) -> None:
        """Refuse an unlisted module. `stem` is where it would lie within the folder, without a suffix."""
        for name in (f"{stem}/__init__.py", f"{stem}.py"):
            self._refuse_if_unlisted(name)

    def subfolders(self, path: Collection[str]) -> Iterator[str]:
        """Yield the model's subfolders that are among these entries of `sys.path`."""
        return filter(None, (self._relative_name(Path(entry)) for entry in path))

    def check_open(self, file: Path, for_writing: bool) -> None:
        """Refuse an unlisted file, or an original that differs from its frozen copy.

        Code, hidden files and files that the model has written itself are allowed.
        """
        name = self._relative_name(file)
        if for_writing:
            self._allowed.add(file)
        is_hidden = "/." in f"/{name}"
        if not name or file in self._allowed or file.suffix in _CODE or is_hidden:
            return
        self._refuse_if_unlisted(name)
        is_original = name in self._listed and not file.is_relative_to(self._copy)
        if is_original and file.is_file() and file.read_bytes() != (self._copy / name).read_bytes():
            self._refuse(
                JobRefused(
                    f"the model reads {file} itself, which differs from the copy that was frozen with it. Have it "
                    "find the file from `__file__`."
                )
            )
        self._allowed.add(file)

    def _relative_name(self, file: Path) -> str | None:
        """Return the file's name within the model's folder or its copy, or None if it lies elsewhere."""
        file = Path(os.path.abspath(file))  # noqa: PTH100  (resolving would follow a link out of the folder)
        if not file.is_relative_to(self._copy) and any(map(file.is_relative_to, self._foreign_subfolders)):
            return None
        return next((file.relative_to(root).as_posix() for root in self._roots if root in file.parents), None)

    def _refuse_if_unlisted(self, name: str) -> None:
        if name not in self._listed and (self.origin / name).is_file():
            refusal = UnlistedFile(
                f"the model uses {name} from its folder, and model.files does not list it. Add it, as in "
                f"files: [{name}]. Listed files are copied into the output, so keep secrets in the environment."
            )
            refusal.file_name = name
            self._refuse(refusal)

    def _refuse(self, refusal: JobRefused) -> None:
        self._refusal = self._refusal or refusal
        raise refusal


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or (guard := getattr(_thread, "guard", None)) is None or isinstance(arguments[0], int):
        return
    path, _, flags = arguments
    _thread.guard = None  # the guard opens files too
    try:
        with suppress(OSError):
            guard.check_open(Path(os.fsdecode(path)).absolute(), bool(flags & (os.O_WRONLY | os.O_TRUNC)))
    finally:
        _thread.guard = guard
