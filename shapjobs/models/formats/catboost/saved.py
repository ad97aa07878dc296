"""Reads what CatBoost tells only through its export to JSON: its trees, and the hashes of categories."""

import json
import tempfile
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import catboost
import numpy as np

Json = dict[str, Any]


def exported(model: Any, pool: Any = None) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), "json", pool=pool)
        return json.loads(path.read_bytes())


@lru_cache(maxsize=256)  # most batches have the background's levels and no others
def hashes(levels: tuple[Any, ...]) -> np.ndarray:
    """Return CatBoost's hash of each level, as a signed 32-bit integer.

    CatBoost reveals these hashes only when it exports a model together with data.
    """
    names = list(map(spelled, levels))
    pool = catboost.Pool([[name] for name in names], cat_features=[0], thread_count=1)
    listing = exported(_smallest_model(), pool)["features_info"]["cat_features_hash"]
    signed = {entry["value"]: (entry["hash"] + 2**31) % 2**32 - 2**31 for entry in listing}
    return np.array([signed[name] for name in names])


def spelled(level: Any) -> str:
    """Spell a category as CatBoost does before it hashes it."""
    return level.decode() if isinstance(level, bytes) else str(int(level) if isinstance(level, bool) else level)


@cache
def _smallest_model() -> Any:
    settings = {"iterations": 1, "depth": 1, "allow_writing_files": False, "thread_count": 1, "verbose": 0}
    return catboost.CatBoost(settings).fit([["a"], ["b"]], [0, 1], cat_features=[0])
