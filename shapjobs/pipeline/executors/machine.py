"""Finds the cores and memory that a worker has, from this machine or from a cluster's options."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

_MEMORY_OPTIONS = ("memory_limit", "worker_memory", "memory")  # as Dask's cluster managers name it


@cache
def usable_cores() -> int:
    """Count the cores that this process may use, within its affinity and its container's quota."""
    from dask.system import cpu_count

    return max(cpu_count(), 1)


@cache
def usable_memory() -> int:
    """Return the bytes that this process may use, within its container's limit."""
    from distributed.system import MEMORY_LIMIT

    return MEMORY_LIMIT


def memory_in_options(options: Mapping[str, Any]) -> int | None:
    """Find a worker's memory in a manager's options. It needs a unit, since managers differ on a bare number."""
    for name in _MEMORY_OPTIONS:
        with suppress(ValueError):
            size = options.get(name)
            if isinstance(size, str) and size[-1:].isalpha():
                from dask.utils import parse_bytes

                return parse_bytes(size)
    return None
