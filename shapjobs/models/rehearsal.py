"""Let a model's library read its file in another process first: on a damaged one, each can crash or hang.

This file is also the script of that process. It starts quickly because it imports nothing of the package.
"""

import subprocess
import sys
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 30
SLOWEST_BYTES_A_SECOND = 500_000


@lru_cache(maxsize=2)
def survives(library: str, content: bytes) -> bool:
    """An ordinary error counts as surviving, since the real load will report it."""
    seconds = PATIENCE_SECONDS + len(content) / SLOWEST_BYTES_A_SECOND
    try:
        line = [sys.executable, "-P", __file__, library]
        return subprocess.run(line, input=content, capture_output=True, timeout=seconds, check=False).returncode >= 0
    except subprocess.TimeoutExpired:
        return False


def _xgboost(content: bytes) -> None:
    import xgboost

    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(content))
    booster.save_raw("json")
    booster.predict(xgboost.DMatrix(_rows(booster.num_features()), nthread=1), validate_features=False)


def _lightgbm(content: bytes) -> None:
    import lightgbm

    booster = lightgbm.Booster(model_str=content.decode())
    booster.predict(_rows(booster.num_feature()), num_threads=1)


def _catboost(content: bytes) -> None:
    import catboost

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(content)
        model = catboost.CatBoost().load_model(str(path), "cbm" if content.startswith(b"CBM1") else "json")
        model.save_model(str(path), "json")
    model.predict([[0] * len(model.feature_names_)], thread_count=1)


def _rows(features: int) -> Any:
    import numpy as np

    return np.random.default_rng(0).choice([np.nan, -1e9, 0, 1, 2, 1e9], (64, min(features, 100_000)))


if __name__ == "__main__":
    # Each library looks for these, which take longer to import than all the rest.
    unneeded = ["sklearn", "matplotlib", "dask", *["pandas", "pyarrow"] * (sys.argv[1] != "catboost")]
    sys.modules.update(dict.fromkeys(unneeded))  # type: ignore[arg-type]
    {"xgboost": _xgboost, "lightgbm": _lightgbm, "catboost": _catboost}[sys.argv[1]](sys.stdin.buffer.read())
