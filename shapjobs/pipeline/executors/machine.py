"""What this machine, or a cluster's settings, say that a worker has."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

_MEMORY_OPTIONS = ("memory_limit", "worker_memory", "memory")  # as Dask's cluster managers name it


@cache
def usable_cores() -> int:
    """Within this process's affinity and its container's quota."""
    from dask.system import cpu_count

    return max(cpu_count(), 1)


@cache
def usable_memory() -> int:
    """In bytes, within its container's limit."""
    from distributed.system import MEMORY_LIMIT

    return MEMORY_LIMIT


def memory_in_options(options: Mapping[str, Any]) -> int | None:
    """Only a size with a unit counts. A bare number is bytes to one manager, and gigabytes to another."""
    for name in _MEMORY_OPTIONS:
        with suppress(ValueError):
            size = options.get(name)
            if isinstance(size, str) and size[-1:].isalpha():
                from dask.utils import parse_bytes

                return parse_bytes(size)
    return None
