"""Tries to load a model's file in another process first, since a damaged file can crash or hang its library.

This file is also the script of that process. It starts quickly because it imports nothing of the package.
"""

import math
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any

# A hang is detected by CPU time, which a busy machine does not inflate.
CPU_SECONDS = 20
SLOWEST_BYTES_A_SECOND = 500_000
PATIENCE_SECONDS = 900  # the limit on wall-clock time
UNREADABLE = 3  # the exit status after the library has raised on reading the file
ANSWERS = 99  # the file descriptor on which the child reports, so that the library's printing cannot interfere
SURVIVED = b"\1"  # what the child writes after each file that it has loaded

_shared_trials: ContextVar[dict[str, "_Trials"] | None] = ContextVar("shared trials", default=None)  # by library


@contextmanager
def sharing_trials() -> Iterator[None]:
    """Let one process try all the files that are loaded in this block, since it takes a second to start."""
    if _shared_trials.get() is not None:  # An outer block owns the processes.
        yield
        return
    by_library: dict[str, _Trials] = {}
    token = _shared_trials.set(by_library)
    try:
        yield
    finally:
        _shared_trials.reset(token)
        for trials in by_library.values():
            trials.close()


@lru_cache(maxsize=16)
def fault_on_loading(library: str, content: bytes) -> str | None:
    """Say why a library cannot load a file, or return None if it can.

    A file on which the library merely raised must not be loaded here either, since it may have read past its end.
    Raises TimeoutError if the machine is too busy to tell.
    """
    reading_seconds = len(content) / SLOWEST_BYTES_A_SECOND
    status, output = _try_loading(library, content, reading_seconds)
    if status in (-signal.SIGKILL, -signal.SIGTERM):
        raise TimeoutError("a trial load was killed, perhaps for want of memory")
    if status == -signal.SIGXCPU:
        return "the library hangs on it"
    if status == UNREADABLE:
        return output.rpartition(b"\0")[2].decode(errors="replace")
    return "the library crashes on it" if status < 0 else None


def _try_loading(library: str, content: bytes, reading_seconds: float) -> tuple[int, bytes]:
    """Try a file in a child process. Return its exit status, which is 0 if the file loaded, and its output."""
    shared = _shared_trials.get()
    if shared and library in shared:
        if shared[library].attempt(content, reading_seconds)[0] == 0:
            return 0, b""
        shared.pop(library).close()  # an earlier file may be to blame, so this one gets a fresh process
    with ExitStack() as stack:
        trials = _Trials(library)
        stack.callback(trials.close)
        with suppress(ImportError):  # The load in this process will report it.
            _import(library)  # Import it while the child does, since that takes each a second.
        status, output = trials.attempt(content, reading_seconds)
        if status == 0 and shared is not None:
            shared[library] = trials
            stack.pop_all()
    return status, output


class _Trials:
    """Runs a process that reads one file after another, and ends at the first that it cannot read."""

    def __init__(self, library: str) -> None:
        command = [sys.executable, "-P", __file__, library]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )

    def attempt(self, content: bytes, reading: float) -> tuple[int, bytes]:
        """Send the child a file, with `reading` extra seconds to load it. Return an exit status and any output."""
        process, patience = self._process, PATIENCE_SECONDS + reading
        assert process.stdin and process.stdout
        deadline = time.monotonic() + patience
        timer = threading.Timer(patience, process.kill)
        timer.start()
        try:
            with suppress(BrokenPipeError):
                process.stdin.write(b"%d %f\n%b" % (len(content), CPU_SECONDS + reading, content))
                process.stdin.flush()
            if (first := process.stdout.read(1)) == SURVIVED:
                return 0, b""
            output, status = first + process.stdout.read(), process.wait()
        finally:
            timer.cancel()
        if time.monotonic() >= deadline:
            raise TimeoutError(f"a trial load had no time to finish in {patience:,.0f} s")
        return status, output

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()


def _xgboost(content: bytes) -> None:
    import xgboost

    with _reading():
        booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(content))
        booster.save_raw("json")
    booster.predict(xgboost.DMatrix(_trial_rows(booster.num_features()), nthread=1), validate_features=False)


def _lightgbm(content: bytes) -> None:
    import lightgbm

    with _reading():
        booster = lightgbm.Booster(model_str=content.decode())
    booster.predict(_trial_rows(booster.num_feature()), num_threads=1)


def _catboost(content: bytes) -> None:
    import catboost

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        path.write_bytes(content)
        with _reading():
            model = catboost.CatBoost().load_model(str(path), "cbm" if content.startswith(b"CBM1") else "json")
        model.save_model(str(path), "json")
    model.predict([[0] * len(model.feature_names_)], thread_count=1)


def _onnx(content: bytes) -> None:
    import onnxruntime

    with _reading():
        onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])


@contextmanager
def _reading() -> Iterator[None]:
    """Report an error in reading the file, and exit. Any other error is left for the parent's own load to report."""
    try:
        yield
    except Exception as error:
        message = str(error).strip() or type(error).__name__
        os.write(ANSWERS, b"\0" + message.encode(errors="replace"))
        os._exit(UNREADABLE)


def _trial_rows(features: int) -> Any:
    import numpy as np

    return np.random.default_rng(0).choice([np.nan, -1e9, 0, 1, 2, 1e9], (64, min(features, 100_000)))


def _import(library: str) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    __import__({"onnx": "onnxruntime"}.get(library, library))


def _import_without_extras(library: str) -> None:
    # Each library looks for these, which take longer to import than all the rest.
    unneeded = ["sklearn", "matplotlib", "dask"]
    if library != "catboost":
        unneeded += ["pandas", "pyarrow"]
    sys.modules.update(dict.fromkeys(unneeded))  # type: ignore[arg-type]
    _import(library)


def _main(library: str) -> None:
    os.dup2(1, ANSWERS)
    os.dup2(2, 1)
    _import_without_extras(library)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    read = {"xgboost": _xgboost, "lightgbm": _lightgbm, "catboost": _catboost, "onnx": _onnx}[library]
    while heading := sys.stdin.buffer.readline():
        size, cpu_seconds = heading.split()
        content = sys.stdin.buffer.read(int(size))
        limit = math.ceil(time.process_time() + float(cpu_seconds))
        resource.setrlimit(resource.RLIMIT_CPU, (limit, resource.getrlimit(resource.RLIMIT_CPU)[1]))
        read(content)
        os.write(ANSWERS, SURVIVED)


if __name__ == "__main__":
    _main(*sys.argv[1:])
