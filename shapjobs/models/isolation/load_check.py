"""Let a model's library read its file in another process first: on a damaged one, each can crash or hang.

This file is also the script of that process. It starts quickly because it imports nothing of the package.
"""

import math
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

# A hang is known by the processor time that it takes, which a busy machine does not stretch.
CPU_SECONDS = 20
SLOWEST_BYTES_A_SECOND = 500_000
PATIENCE_SECONDS = 900
UNREADABLE = 3  # the exit status after the library has raised on reading the file


@lru_cache(maxsize=16)
def fault_on_loading(library: str, content: bytes) -> str | None:
    """A file on which the library merely raised is not tried again either: it may have read past its end.

    Raises TimeoutError if the machine is too busy to tell.
    """
    reading = len(content) / SLOWEST_BYTES_A_SECOND
    try:
        status, said = _trial(library, content, reading)
    except subprocess.TimeoutExpired as error:
        raise TimeoutError(f"a trial load had no time to finish in {error.timeout:,.0f} s") from None
    if status in (-signal.SIGKILL, -signal.SIGTERM):
        raise TimeoutError("a trial load was killed, perhaps for want of memory")
    if status == -signal.SIGXCPU:
        return "the library hangs on it"
    if status == UNREADABLE:
        return said.rpartition(b"\0")[2].decode(errors="replace")
    return "the library crashes on it" if status < 0 else None


def _trial(library: str, content: bytes, reading: float) -> tuple[int, bytes]:
    """Its exit status and output. This process imports the library meanwhile, since each takes a second over that."""
    line = [sys.executable, "-P", __file__, library, str(CPU_SECONDS + reading)]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as trial:
        try:
            with suppress(ImportError):  # which the real load reports
                _import(library)
            said = trial.communicate(content, PATIENCE_SECONDS + reading)[0]
        finally:
            trial.kill()
    return trial.returncode, said


def _xgboost(content: bytes) -> None:
    import xgboost

    with _reading():
        booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(content))
        booster.save_raw("json")
    booster.predict(xgboost.DMatrix(_rows(booster.num_features()), nthread=1), validate_features=False)


def _lightgbm(content: bytes) -> None:
    import lightgbm

    with _reading():
        booster = lightgbm.Booster(model_str=content.decode())
    booster.predict(_rows(booster.num_feature()), num_threads=1)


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
    """Any other error is for the real load to report, such as a library that is not installed."""
    try:
        yield
    except Exception as error:
        said = str(error).strip() or type(error).__name__
        os.write(1, b"\0" + said.encode(errors="replace"))  # after whatever the library has printed
        os._exit(UNREADABLE)


def _rows(features: int) -> Any:
    import numpy as np

    return np.random.default_rng(0).choice([np.nan, -1e9, 0, 1, 2, 1e9], (64, min(features, 100_000)))


def _import(library: str) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    __import__({"onnx": "onnxruntime"}.get(library, library))


def _import_alone(library: str) -> None:
    # Each library looks for these, which take longer to import than all the rest.
    unneeded = ["sklearn", "matplotlib", "dask"]
    if library != "catboost":
        unneeded += ["pandas", "pyarrow"]
    sys.modules.update(dict.fromkeys(unneeded))  # type: ignore[arg-type]
    _import(library)


def _main(library: str, cpu_seconds: str) -> None:
    _import_alone(library)
    content = sys.stdin.buffer.read()
    limit = math.ceil(time.process_time() + float(cpu_seconds))
    resource.setrlimit(resource.RLIMIT_CPU, (limit, resource.getrlimit(resource.RLIMIT_CPU)[1]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    {"xgboost": _xgboost, "lightgbm": _lightgbm, "catboost": _catboost, "onnx": _onnx}[library](content)


if __name__ == "__main__":
    _main(*sys.argv[1:])
