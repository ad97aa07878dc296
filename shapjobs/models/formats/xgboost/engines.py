"""What predicts for an XGBoost model: the user's own XGBoost or, where there is none, Treelite.

shapjobs does not depend on XGBoost. Its distributions own the same files, so installing one overwrites another.
"""

import copy
import importlib.util
import json
import re
from typing import Any, Protocol

import numpy as np
import pandas as pd

from shapjobs.errors import JobRefused
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.formats.xgboost.saved import Json, trees_before_round, trees_of


def is_installed() -> bool:
    return importlib.util.find_spec("xgboost") is not None


def installed_version() -> tuple[int, ...] | None:
    if not is_installed():
        return None
    import xgboost

    return tuple(map(int, re.findall(r"\d+", xgboost.__version__)[:2]))


class Engine(Protocol):
    library: str

    def margins(self, rows: Rows, base_margin: np.ndarray | None) -> np.ndarray: ...


class ByXGBoost:
    library = "xgboost"

    def __init__(self, booster: Any, wrapper: Any, rounds: int, missing: float | None, overridden: bool) -> None:
        """`booster` is a copy. Unless the job has `overridden` the rounds, a wrapper chooses them itself."""
        booster.set_param({"nthread": 1, "device": "cpu"})  # the cluster supplies the parallelism
        self._booster = booster
        self._rounds = rounds
        self._overridden = overridden
        self._missing = np.nan if missing is None else missing
        self._wrapper = copy.copy(wrapper)
        if wrapper is not None:
            vars(self._wrapper).update(_Booster=booster, n_jobs=1, missing=self._missing)

    def margins(self, rows: Rows, base_margin: np.ndarray | None) -> np.ndarray:
        options: dict[str, Any] = {"validate_features": False, "base_margin": base_margin}
        inputs, missing = (rows.values, np.nan) if rows.given is None else (rows.given, self._missing)
        if rows.given is not None and self._wrapper is not None:
            rounds = (0, self._rounds) if self._overridden else None
            return self._wrapper.predict(inputs, output_margin=True, iteration_range=rounds, **options)
        if self._rounds:
            options |= {"predict_type": "margin", "iteration_range": (0, self._rounds), "missing": missing}
            return self._booster.inplace_predict(inputs, **options)
        import xgboost  # a linear model has no prediction in place

        matrix = xgboost.DMatrix(inputs, base_margin=base_margin, missing=missing, nthread=1, enable_categorical=True)
        return self._booster.predict(matrix, output_margin=True, validate_features=False)


class ByTreelite:
    """Another reader of the same file, by XGBoost's makers. It takes codes for categories, and no base margin."""

    library = "treelite"

    def __init__(self, saved: Json, outputs: int, rounds: int, missing: float | None, base_score: np.ndarray) -> None:
        import treelite

        if not rounds:
            raise JobRefused("a model without trees needs XGBoost itself. Run: pip install 'shapjobs[xgboost]'")
        self._model = treelite.frontend.from_xgboost_json(json.dumps(_first_rounds(saved, outputs, rounds)))
        self._missing = missing
        self._base_score = base_score

    def margins(self, rows: Rows, base_margin: np.ndarray | None) -> np.ndarray:
        import treelite

        inputs = rows.values if rows.given is None else self._as_codes(rows.given)
        margins = treelite.gtil.predict(self._model, inputs, nthread=1, pred_margin=True).reshape(len(rows), -1)
        return margins if base_margin is None else margins - self._base_score + base_margin

    def _as_codes(self, frame: pd.DataFrame) -> np.ndarray:
        inputs = np.empty(frame.shape, np.float32)
        for i, (_, column) in enumerate(frame.items()):
            inputs[:, i] = column.cat.codes.where(column.notna()) if column.dtype == "category" else column
        if self._missing is not None:
            inputs[inputs == np.float32(self._missing)] = np.nan
        return inputs


def _first_rounds(saved: Json, outputs: int, rounds: int) -> Json:
    saved = copy.deepcopy(saved)
    starts = trees_before_round(saved["learner"], outputs)[: rounds + 1]
    model = trees_of(saved["learner"])
    model.pop("cats", None)
    model["gbtree_model_param"]["num_trees"] = str(starts[-1])
    if "iteration_indptr" in model:
        model["iteration_indptr"] = starts
    for owner in (model, saved["learner"]["gradient_booster"]):
        for key in owner.keys() & {"trees", "tree_info", "weight_drop"}:
            owner[key] = owner[key][: starts[-1]]
    return saved
