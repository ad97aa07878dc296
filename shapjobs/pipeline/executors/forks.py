"""Local workers as forks of one process, which imports their libraries while the driver is still planning."""

import json
import os
from multiprocessing import forkserver

MALLOC = {"MALLOC_TRIM_THRESHOLD_": 2**28, "MALLOC_MMAP_THRESHOLD_": 2**25}
WANTED = "SHAPJOBS_PRELOAD"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), 1)  # as Dask would set

method = "spawn"  # by which Dask is to start local workers


def start_server(model_format: str, bare: bool) -> None:
    """It keeps the environment as it is now, and lives as long as this process."""
    global method
    before = dict(os.environ)
    own = MALLOC | _ONE_THREAD | {WANTED: json.dumps([model_format, bare])}
    os.environ.update({name: str(value) for name, value in own.items()})
    try:
        forkserver.set_forkserver_preload(["shapjobs.pipeline.preload"])
        forkserver.ensure_running()
        method = "forkserver"
    except OSError:  # it needs a socket in the temporary folder
        pass
    finally:
        for name in own:
            os.environ.pop(name)
        os.environ.update(before)
