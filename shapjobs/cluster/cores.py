"""How many workers this machine can keep busy."""

from functools import cache


@cache
def usable_cores() -> int:
    """Within this process's affinity and its container's quota."""
    from dask.system import cpu_count

    return max(cpu_count(), 1)
