"""Compiles kernels with Numba: on first use, for the CPU at hand, and once for all the processes of a machine."""

import fcntl
import hashlib
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial, update_wrapper
from pathlib import Path
from typing import Any, TypeVar, cast

from shapjobs.common.log import notices

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_KERNEL_PACKAGES = ("shapjobs.solvers.", "shapjobs.games.", "shapjobs.models.structure.elementwise", __name__)

_handing_over = threading.Lock()
_inner_functions_to_register: list[Callable[..., Any]] = []


def kernel(function: Function) -> Function:
    """Compile a function with Numba on its first use, and cache the machine code on disk if Numba may write there."""
    return cast(Function, Kernel(function))


def fused(function: Function) -> Function:
    """Make a kernel that may multiply and add in one instruction."""
    return cast(Function, Kernel(function, fastmath={"contract"}))


def inner(function: Function) -> Function:
    """Mark a function that only kernels call. It must not allocate, since it is compiled without reference counts."""
    _inner_functions_to_register.append(function)
    return function


def inlined(function: Function) -> Function:
    """Mark an `inner` function to be inlined, since it is called so often that passing its arguments is costly."""
    function.forceinline = True  # type: ignore[attr-defined]
    return inner(function)


def cpu_has(feature: str) -> bool:
    """Say whether the CPU that Numba compiles for, and keys its cache by, has a feature such as avx2."""
    import numba
    from numba.core.codegen import get_host_cpu_features

    features = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
    return f"+{feature}" in features.split(",")


class Kernel:
    """Hands a function to Numba on its first use, since a night with nothing to do need not import Numba."""

    def __init__(self, function: Callable[..., Any], **options: object) -> None:
        # Numba's cache notices a change in the kernel's file, but not in its callees' files. So the name hashes both.
        function.__qualname__ += f"_{_digest(function.__module__)}"
        update_wrapper(self, function)
        self._function = function
        self._options = options
        self._dispatcher = None

    def __call__(self, *arguments: Any) -> Any:
        return (self._dispatcher or self.dispatcher)(*arguments)

    @property
    def dispatcher(self) -> Any:
        with _handing_over:
            self._dispatcher = self._dispatcher or _hand_to_numba(self._function, self._options)
        return self._dispatcher

    @property
    def _numba_type_(self) -> Any:
        """Give Numba the type that it asks for where one kernel calls another."""
        return self.dispatcher._numba_type_


def _hand_to_numba(function: Callable[..., Any], options: dict[str, object]) -> Any:
    """Register the pending `inner` functions, and return Numba's dispatcher for a kernel."""
    import numba  # the package first: importing one of its modules would not wait for another thread's import of it
    import numba.extending

    _announce_compiling()
    while _inner_functions_to_register:
        inner_function = _inner_functions_to_register.pop()
        numba.extending.register_jitable(_nrt=False, forceinline=hasattr(inner_function, "forceinline"), **_OPTIONS)(
            inner_function
        )
    try:
        compiled = numba.njit(function, cache=True, nogil=True, **_OPTIONS, **options)
    except RuntimeError:  # neither the package nor the user's cache folder is writable
        return numba.njit(function, nogil=True, **_OPTIONS, **options)
    lock = Path(compiled.stats.cache_path, f"{function.__module__}.{function.__name__}.lock")
    compiled.compile = partial(_compile_under_lock, compiled.compile, lock)
    return compiled


def _compile_under_lock(load_or_compile: Callable[[Any], Any], lock: Path, signature: Any) -> Any:
    """Load or compile a kernel under a file lock, so that one process compiles and the others find its code."""
    from numba.core.compiler_lock import global_compiler_lock

    with global_compiler_lock, ExitStack() as stack:
        with suppress(OSError):  # some file systems have no locks
            descriptor = os.open(lock, os.O_RDONLY | os.O_CREAT, 0o666)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        return load_or_compile(signature)


@cache
def _digest(module: str) -> str:
    """Hash a module's source together with that of the kernel modules from which it imports, recursively."""
    used = {str(getattr(member, "__module__", "")) for member in vars(sys.modules[module]).values()} - {module}
    others = "".join(_digest(name) for name in sorted(used) if name.startswith(_KERNEL_PACKAGES))
    return hashlib.sha256(Path(str(sys.modules[module].__file__)).read_bytes() + others.encode()).hexdigest()[:8]


@cache
def _announce_compiling() -> None:
    """Register a listener that logs one notice when this process first compiles a kernel."""
    from numba.core import event

    class Announcer(event.Listener):
        announced = False

        def on_start(self, started: event.Event) -> None:
            if not self.announced and str(started.data["dispatcher"].py_func.__module__).startswith("shapjobs."):
                self.announced = True
                notices.info("Compiling kernels for this CPU. It takes some seconds, and later runs reuse them.")

        def on_end(self, ended: event.Event) -> None:
            """Do nothing, since there is no telling whether more kernels will follow."""

    event.register("numba:compile", Announcer())
