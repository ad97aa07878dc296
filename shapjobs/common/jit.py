"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, **options: object) -> Function:
    """Compile on first use for the CPU at hand, and keep the result wherever Numba may write."""
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy", **options)
    except RuntimeError:
        # Neither the package nor the user's cache folder is writable: compile in each process.
        return numba.njit(function, nogil=True, error_model="numpy", **options)


def inner(function: Function) -> Function:
    """A kernel that allocates nothing, so that a call need not count references to each of its arrays."""
    return kernel(function, _nrt=False)


def fused(function: Function) -> Function:
    """A kernel that may multiply and add in one instruction."""
    return kernel(function, fastmath={"contract"})
