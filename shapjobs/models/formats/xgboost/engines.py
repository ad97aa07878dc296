"""Provides the engines that predict for an XGBoost model: the user's own XGBoost or, failing that, Treelite.

shapjobs does not depend on XGBoost. XGBoost's distributions share their files, so installing one overwrites another.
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
from shapjobs.models.structure.functions import Link

PROBES = 32  # rows on which a link is tested


def is_installed() -> bool:
    return importlib.util.find_spec("xgboost") is not None


def installed_version() -> tuple[int, ...] | None:
    if not is_installed():
        return None
    import xgboost

    return tuple(map(int, re.findall(r"\d+", xgboost.__version__)[:2]))


class Engine(Protocol):
    """Predicts for an XGBoost model."""

    library: str

    def margins(self, rows: Rows, base_margin: np.ndarray | None) -> np.ndarray: ...

    def responses(self, rows: Rows, base_margin: np.ndarray | None) -> np.ndarray: ...

    def follows(self, link: Link, features: int, outputs: int) -> bool:
        """Say whether the library's own response equals `link` applied to its margins."""


class ByXGBoost:
    """Predicts with the user's own XGBoost."""

    library = "xgboost"

    def __init__(self, booster: Any, wrapper: Any, rounds: int, missing: float | None, overridden: bool) -> None:
        """Take over `booster`, which must be a copy.

        Unless the job has `overridden` the rounds, a wrapper chooses them.
        """
        booster.set_param({"nthread": 1, "device": "cpu"})  # the cluster supplies the parallelism
        self._booster = booster
        self._rounds = rounds
        self._overridden = overridden
        self._missing = np.nan if missing is None else missing
        self._wrapper = copy.copy(wrapper)
        if wrapper is not None:
            vars(self._wrapper).update(_Booster=booster, n_jobs=1, missing=self._missing)

    def margins(self, rows: Rows, base_margin: np.ndarray | None) -> np.ndarray:
        return self._predict(rows, base_margin, output_margin=True)

    def responses(self, rows: Rows, base_margin: np.ndarray | None) -> np.ndarray:
        return self._predict(rows, base_margin, output_margin=False)

    def follows(self, link: Link, features: int, outputs: int) -> bool:
        """Test the link with base margins, which give margins of any sign and order, whatever the trees give."""
        rows = Rows(np.full((PROBES, features), np.nan, np.float32))
        tree_sums = self.margins(rows, np.zeros((PROBES, outputs))).reshape(PROBES, outputs)
        base = np.random.default_rng(0).uniform(-8, 8, tree_sums.shape) - tree_sums
        margins, responses = (predict(rows, base).reshape(PROBES, -1) for predict in (self.margins, self.responses))
        ours = link.on_numbers(margins.astype(np.float64))
        return ours.shape == responses.shape and np.allclose(ours, responses, rtol=1e-4, atol=1e-6)

    def _predict(self, rows: Rows, base_margin: np.ndarray | None, output_margin: bool) -> np.ndarray:
        options: dict[str, Any] = {"validate_features": False, "base_margin": base_margin}
        inputs, missing = (rows.values, np.nan) if rows.user_frame is None else (rows.user_frame, self._missing)
        if rows.user_frame is not None and self._wrapper is not None and output_margin:
            rounds = (0, self._rounds) if self._overridden else None
            return self._wrapper.predict(inputs, output_margin=True, iteration_range=rounds, **options)
        if self._rounds:
            options |= {"iteration_range": (0, self._rounds), "missing": missing}
            return self._booster.inplace_predict(inputs, predict_type="margin" if output_margin else "value", **options)
        import xgboost  # a linear model has no prediction in place

        matrix = xgboost.DMatrix(inputs, base_margin=base_margin, missing=missing, nthread=1, enable_categorical=True)
        return self._booster.predict(matrix, output_margin=output_margin, validate_features=False)


class ByTreelite:
    """Predicts with Treelite, by XGBoost's makers. It takes codes for categories, and no base margin."""

    library = "treelite"

    def __init__(self, saved: Json, outputs: int, rounds: int, missing: float | None, base_score: np.ndarray) -> None:
        import treelite

        if not rounds:
            raise JobRefused("a model without trees needs XGBoost itself. Run: pip install 'shapjobs[xgboost]'")
        self._model = treelite.frontend.from_xgboost_json(json.dumps(_first_rounds(saved, outputs, rounds)))
        self._missing = missing
        self._base_score = base_score
        self._objective = saved["learner"]["objective"]["name"]

    def responses(self, rows: Rows, base_margin: np.ndarray | None) -> np.ndarray:
        raise JobRefused(
            f"the response of {self._objective} needs XGBoost itself. Run: pip install 'shapjobs[xgboost]'"
        )

    def follows(self, link: Link, features: int, outputs: int) -> bool:
        """Trust the link, since Treelite loads only objectives that it knows.

        The exception is a model of several quantiles or expectiles, which XGBoost keeps from crossing.
        """
        return outputs == 1 or not self._objective.endswith("ileerror")

    def margins(self, rows: Rows, base_margin: np.ndarray | None) -> np.ndarray:
        import treelite

        inputs = rows.values if rows.user_frame is None else self._as_codes(rows.user_frame)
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
    """Return a copy of the parsed file for Treelite, cut to its first `rounds` rounds and without category names."""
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
