"""What only a command may do, since the process is its own and serves one job."""

import ctypes
import gc
import sys
from contextlib import suppress

from shapjobs.config.job import Job
from shapjobs.config.operations import ClusterSpec
from shapjobs.errors import ShapjobsError
from shapjobs.filesystem.locate import locate
from shapjobs.models.formats import format_of, hide_sklearn, runs_code
from shapjobs.models.isolation import load_check as load_check
from shapjobs.pipeline.executors import forks

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def fit_process_to(job: Job, to_run: bool) -> None:
    bare = not any(runs_code(spec.format) for spec in (job.model, job.model.minus) if spec)
    if bare:
        hide_sklearn()
    if not to_run:
        gc.set_threshold(1_000_000)  # a plan keeps most of what it makes, and searching that costs a tenth of its time
    if sys.platform == "linux":
        _keep_freed_memory()
    if to_run and _forks_workers(job.cluster):
        forks.start_server(_format(job), bare)


def _forks_workers(cluster: ClusterSpec) -> bool:
    local = not (cluster.address or cluster.manager or cluster.executor == "serial")
    return sys.platform == "linux" and local and bool(cluster.workers)


def _keep_freed_memory() -> None:
    """Or each batch's arrays go back to the system, only for their pages to be faulted in again."""
    with suppress(AttributeError):  # not every C library has it
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, forks.MALLOC["MALLOC_TRIM_THRESHOLD_"])
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, forks.MALLOC["MALLOC_MMAP_THRESHOLD_"])


def _format(job: Job) -> str:
    """The plan says what is wrong with a model that cannot be read."""
    with suppress(OSError, ShapjobsError):
        return job.model.format or format_of(locate(job.model.path).read_bytes(), None).name
    return ""
