"""Makes local workers as forks of one process, which imports their libraries while the driver is still planning.

It saves a run with worker processes about three seconds. Only the command line uses it, since the fork server lasts as
long as the process that started it.
"""

import os
import sys
from multiprocessing import forkserver

from shapjobs.config.job import Job

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")  # as Dask would set
_IMPORTS = ["shapjobs.pipeline.executors.dask", "shapjobs.pipeline.compute.worker", "shapjobs.solvers.choose"]

method = "spawn"  # the multiprocessing start method for Dask's local workers


def start_server_for(job: Job) -> None:
    cluster = job.cluster
    if sys.platform == "linux" and cluster.is_local and cluster.workers:
        start_server()


def start_server(*more_imports: str) -> None:
    """Start the process from which workers are forked. It keeps the environment as it is now."""
    global method
    before = dict(os.environ)
    os.environ.update(_ONE_THREAD)
    try:
        forkserver.set_forkserver_preload([*_IMPORTS, *more_imports])
        forkserver.ensure_running()
        method = "forkserver"
    except OSError:  # it needs a socket in the temporary folder
        pass
    finally:
        for name in _ONE_THREAD:
            del os.environ[name]
        os.environ.update(before)
