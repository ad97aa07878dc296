"""Only the fork server imports this, and so has done for all the local workers what each would begin with."""

import gc
import json
import os
from contextlib import suppress
from importlib import import_module

from shapjobs.models.formats import FORMATS, hide_sklearn, library
from shapjobs.pipeline.executors.forks import WANTED


def _preload(model_format: str, bare: bool) -> None:
    if bare:
        hide_sklearn()
    for module in ("shapjobs.pipeline.executors.dask", "shapjobs.pipeline.compute.worker", "shapjobs.solvers.choose"):
        import_module(module)
    import_module("numba.core.registry").cpu_target.target_context.refresh()  # as on loading the first kernel
    if model_format:
        library(model_format)
    if bare and model_format != "onnx":  # whose runtime starts threads, which a fork would lack
        import_module(FORMATS[model_format].packages[0])


if WANTED in os.environ:
    gc.disable()
    with suppress(Exception):  # the driver reports whatever is missing
        _preload(*json.loads(os.environ.pop(WANTED)))
    gc.freeze()
    gc.enable()
