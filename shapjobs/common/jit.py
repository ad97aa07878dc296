"""How kernels are compiled: on first use, for the CPU at hand, and once for all the processes of a machine."""

import fcntl
import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from shapjobs.common.log import notices

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_KERNEL_PACKAGES = ("shapjobs.solvers.", "shapjobs.games.", __name__)

_features = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
HAS_AVX512 = "+avx512bw" in _features.split(",")  # of the CPU that Numba compiles for, by which it keys its cache


def kernel(function: Function, **options: object) -> Function:
    """Its code is kept wherever Numba may write."""
    # Numba sees a change in the kernel's own file, but not in the files of what it calls.
    function.__qualname__ += f"_{_digest(function.__module__)}"
    try:
        compiled = numba.njit(function, cache=True, nogil=True, **_OPTIONS, **options)
    except RuntimeError:  # neither the package nor the user's cache folder is writable
        return numba.njit(function, nogil=True, **_OPTIONS, **options)
    lock = Path(compiled.stats.cache_path, f"{function.__module__}.{function.__name__}.lock")
    compiled.compile = partial(_in_turn, compiled.compile, lock)
    return compiled


def inner(function: Function) -> Function:
    """A part of kernels that allocates nothing, so that a call need not count references to each of its arrays."""
    return register_jitable(_nrt=False, **_OPTIONS)(function)


def fused(function: Function) -> Function:
    """A kernel that may multiply and add in one instruction."""
    return kernel(function, fastmath={"contract"})


def _in_turn(load_or_compile: Callable[[Any], Any], lock: Path, signature: Any) -> Any:
    """The first process to come compiles, and the others then find its code."""
    with global_compiler_lock, ExitStack() as stack:
        with suppress(OSError):  # some file systems have no locks
            stack.callback(os.close, descriptor := os.open(lock, os.O_RDONLY | os.O_CREAT, 0o666))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        return load_or_compile(signature)


@cache
def _digest(module: str) -> str:
    """Of its source, and that of the kernels' modules that it imports from."""
    used = {str(getattr(each, "__module__", "")) for each in vars(sys.modules[module]).values()} - {module}
    others = "".join(_digest(name) for name in sorted(used) if name.startswith(_KERNEL_PACKAGES))
    return hashlib.sha256(Path(str(sys.modules[module].__file__)).read_bytes() + others.encode()).hexdigest()[:8]


class _Announcer(event.Listener):
    told = False

    def on_start(self, started: event.Event) -> None:
        if not self.told and str(started.data["dispatcher"].py_func.__module__).startswith("shapjobs."):
            self.told = True
            notices.info("Compiling kernels for this CPU. It takes some seconds, and later runs reuse them.")

    def on_end(self, ended: event.Event) -> None:
        """There is no telling whether more will follow."""


event.register("numba:compile", _Announcer())
