"""XGBoost boosters, from JSON or UBJ."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost

from shapjobs.config.job import ModelSpec
from shapjobs.models.base import Examples, Model, Rows, feature_names
from shapjobs.models.booster import Booster, boosting_rounds
from shapjobs.models.forest import Forest, Tree, join_trees
from shapjobs.models.reading.functions import Link
from shapjobs.models.reading.inputs import Inputs
from shapjobs.models.reading.scores import Score, terms
from shapjobs.models.xgboost_names import text_levels

_LOGISTIC = ("binary:logistic", "reg:logistic")
_LOGARITHMIC = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")


def load(content: bytes, spec: ModelSpec, examples: Examples) -> Model:
    return XGBoostModel(xgboost.Booster(model_file=bytearray(content)), spec, examples)


def adopt(model: Any, spec: ModelSpec, examples: Examples) -> Model:
    """A booster or scikit-learn wrapper in memory."""
    if isinstance(model, xgboost.Booster):
        return XGBoostModel(model.copy(), spec, examples)
    booster = model.get_booster().copy()
    booster.set_attr(scikit_learn="{}")  # as the wrapper marks the files that it saves
    if spec.missing is None and model.missing is not None and not np.isnan(model.missing):
        spec = spec.model_copy(update={"missing": float(model.missing)})
    return XGBoostModel(booster, spec, examples)


def wrapper_raw(wrapper: Any, inputs: Any, base_margin: np.ndarray | None = None) -> np.ndarray:
    return wrapper.predict(inputs, output_margin=True, base_margin=base_margin)


class XGBoostModel(Booster):
    library = "xgboost"
    adds_offset = True
    takes_infinity = False  # DMatrix refuses it, so no score in production came from such a row

    def __init__(self, booster: xgboost.Booster, spec: ModelSpec, examples: Examples) -> None:
        learner = json.loads(booster.save_raw("json"))["learner"]
        counts = learner["learner_model_param"]
        outputs = max(int(counts["num_class"]), int(counts["num_target"]))
        names = feature_names(spec, booster.feature_names, booster.num_features())
        super().__init__(spec, names, range(outputs))
        self._booster, self._objective = booster, learner["objective"]["name"]
        self.has_probability = self._objective in _LOGISTIC or self._objective.startswith(("multi:", "binary:logit"))
        self.has_response, self.link = self._objective != "binary:hinge", self._link(spec.output)
        self._weights = None
        if learner["gradient_booster"]["name"] == "gblinear":
            weights = np.array(learner["gradient_booster"]["model"]["weights"], np.float32).astype(float)
            self._weights, self._rounds = weights.reshape(len(names) + 1, len(self.outputs)), 0
        else:
            self._rounds = _rounds(booster, spec)
            self.forest = self._read(learner)
        self.levels = _levels(learner, names, spec, examples)
        kinds = zip(names, booster.feature_types or [], strict=False)
        self.categorical = {name for name, kind in kinds if kind == "c"} | set(self.levels)
        recovered = {name: levels.to_pylist() for name, levels in self.levels.items() if _non_ascii(levels)}
        settled = {"iterations": self._rounds or None, "categories": spec.categories | recovered}
        self.spec = spec.model_copy(update=settled)
        booster.set_param({"nthread": 1, "device": "cpu"})  # the cluster supplies the parallelism

    def margins(self, rows: Inputs) -> list[Score]:
        if self._weights is None:
            return super().margins(rows)
        present = rows.then(lambda some: np.nan_to_num(some.values), range(len(self.features)), linear=True)
        # Asked for, since gblinear does not use the base score as the tree boosters do.
        bias = self.score(Rows(np.zeros((1, len(self.features)), np.float32)), False)[0]
        return terms(self._weights[:-1], bias, present)

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        margin = None
        if self.spec.offset_column:  # a base margin replaces the base score
            offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
            margin = np.repeat(offset[:, None], len(self.outputs), axis=1)
        if self._weights is not None:
            matrix = xgboost.DMatrix(rows.values, base_margin=margin, nthread=1)
            raw = self._booster.predict(matrix, output_margin=True, validate_features=False)
        else:
            options: dict[str, Any] = {"predict_type": "margin", "base_margin": margin, "validate_features": False}
            raw = self._booster.inplace_predict(rows.values, iteration_range=(0, self._rounds), **options)
        raw = raw.reshape(len(rows), len(self.outputs)).astype(np.float64)
        return self._linked(raw) if linked else raw

    def _link(self, output: str) -> Link:
        if self._objective == "binary:logitraw" and output == "response":
            return Link()
        if self.has_probability:
            return Link("softmax" if self._objective.startswith("multi:") else "sigmoid")
        return Link("exp" if self._objective in _LOGARITHMIC else "identity")

    def _linked(self, raw: np.ndarray) -> np.ndarray:
        """Applied here since the objectives `softmax` and `logitraw` report no probability."""
        from scipy.special import expit, softmax

        links: dict[str, Any] = {"sigmoid": expit, "softmax": lambda x: softmax(x, axis=1), "exp": np.exp}
        return links.get(self.link.kind, np.asarray)(raw)

    def _read(self, learner: dict[str, Any]) -> Forest:
        """Read at once: XGBoost trusts a damaged file's node indices, and joining the trees checks them."""
        outer = learner["gradient_booster"]
        saved = outer.get("gbtree", outer)["model"]
        count = saved["iteration_indptr"][self._rounds]
        weights = outer.get("weight_drop") or saved.get("weight_drop") or [1.0] * count
        trees = [_tree(saved["trees"][i], saved["tree_info"][i], weights[i]) for i in range(count)]
        return join_trees(trees, self._bias(learner), np.arange(len(self.features)))

    def _bias(self, learner: dict[str, Any]) -> np.ndarray:
        """The base score is saved on the scale of the label, not of the margin."""
        score = np.array(json.loads(learner["learner_model_param"]["base_score"]), np.float32).astype(float)
        if self.spec.offset_column:
            score = np.zeros(1)
        elif self._objective in _LOGISTIC:
            one = np.float32(1)
            score = -np.log(one / np.clip(score, 1e-6, 1 - 1e-6).astype(np.float32) - one).astype(float)
        elif self._objective in _LOGARITHMIC:
            score = np.log(score)
        return np.broadcast_to(score, len(self.outputs)).copy()


def _rounds(booster: xgboost.Booster, spec: ModelSpec) -> int:
    """After early stopping the scikit-learn wrapper stops at the best round, and a booster does not."""
    total, best_index = booster.num_boosted_rounds(), booster.attr("best_iteration")
    best = None if best_index is None else min(int(best_index) + 1, total)
    return boosting_rounds(spec, total, best, best if best and booster.attr("scikit_learn") else total)


def _tree(saved: dict[str, Any], output: int, weight: float) -> Tree:
    left, right = np.array(saved["left_children"]), np.array(saved["right_children"])
    condition = np.array(saved["split_conditions"], np.float32)
    missing_left = np.array(saved["default_left"], np.bool_)
    value = condition[:, None]
    if (width := int(saved["tree_param"]["size_leaf_vector"])) > 1:
        leaves = np.array(saved["leaf_weights"], np.float32).reshape(-1, width)
        value = leaves[np.where(left < 0, right, 0)]
    spans = zip(saved["categories_nodes"], saved["categories_segments"], saved["categories_sizes"], strict=True)
    categories = {node: saved["categories"][at : at + size] for node, at, size in spans if left[node] >= 0}
    flipped = list(categories)  # XGBoost sends a listed category to the right
    left[flipped], right[flipped], missing_left[flipped] = (
        right[flipped],
        left[flipped],
        ~missing_left[flipped],
    )
    return Tree(
        left=left,
        right=right,
        column=np.array(saved["split_indices"]),
        threshold=np.nextafter(condition, np.float32(-np.inf)),  # x < t, for float32 x
        missing_left=missing_left,
        cover=np.array(saved["sum_hessian"], np.float32),
        value=value.astype(np.float64) * weight,
        output=output,
        categories=categories,
    )


def _levels(learner: dict[str, Any], names: list[str], spec: ModelSpec, examples: Examples) -> dict[str, pa.Array]:
    outer = learner["gradient_booster"]
    encodings = outer.get("gbtree", outer)["model"].get("cats", {}).get("enc", [])
    levels = {name: pa.array(given) for name, given in spec.categories.items()}
    for name, saved in zip(names, encodings, strict=False):
        if saved.get("offsets"):
            levels[name] = text_levels(name, saved, spec.categories.get(name), examples)
        elif saved["values"]:
            levels[name] = pa.array(saved["values"])
    return levels


def _non_ascii(levels: pa.Array) -> bool:
    return levels.type == pa.string() and not all(level.isascii() for level in levels.to_pylist())
