"""What only a command may do, since the process is its own and serves one job."""

import ctypes
import gc
import os
import sys
from contextlib import suppress

from shapjobs.config.job import Job
from shapjobs.config.operations import ClusterSpec
from shapjobs.config.section import has_scheme
from shapjobs.errors import ShapjobsError
from shapjobs.filesystem.locate import locate
from shapjobs.models import rehearsal
from shapjobs.models.formats import format_of, hide_sklearn, runs_code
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
    gets_trial, forks_workers = bare and _is_first_run_on_disk(job), to_run and _forks_workers(job.cluster)
    model_format = _format(job) if gets_trial or forks_workers else ""
    if gets_trial and model_format:
        rehearsal.expect(model_format)
    if forks_workers:
        forks.start_server(model_format, bare)


def _is_first_run_on_disk(job: Job) -> bool:
    """Then nothing is frozen, so the model's file will get a trial load."""
    output = job.output.path
    return os.path.isfile(job.model.path) and not (has_scheme(output) or os.path.exists(output))  # noqa: PTH110, PTH113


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
