"""Reads XGBoost boosters, from JSON or UBJ."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from shapjobs.config.model import ModelSettings
from shapjobs.models.encoding.numbers import NumberEncoder
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.files import Examples, ModelFile, feature_names
from shapjobs.models.formats.booster import Booster, without_byte_order_mark
from shapjobs.models.formats.xgboost import saved
from shapjobs.models.formats.xgboost.engines import ByTreelite, ByXGBoost, Engine, installed_version, is_installed
from shapjobs.models.formats.xgboost.missing import ask_about_missing
from shapjobs.models.formats.xgboost.names import text_levels
from shapjobs.models.isolation.load_check import fault_on_loading
from shapjobs.models.model import Model, class_names, output_names
from shapjobs.models.structure.forest import Forest, Tree, join_trees
from shapjobs.models.structure.functions import Link
from shapjobs.models.structure.inputs import Inputs
from shapjobs.models.structure.scores import Score, terms

SEARCHED_ROWS = 10_000  # at most so many are searched for a number that may have meant "missing"
_LOGISTIC = ("binary:logistic", "reg:logistic")
_WITHOUT_PROBABILITY = ("multi:softmax", "binary:logitraw", "binary:hinge")  # they predict a label or the margin
_LOGARITHMIC = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")


def _reads_natively(content: bytes) -> bool:
    """Say whether an installed XGBoost can read this file. One from before 3.1 loses parts of a later file."""
    installed = installed_version()
    return installed is not None and (installed >= saved.STORES_CATEGORIES or not _stores_categories(content))


def _stores_categories(content: bytes) -> bool:
    return tuple(saved.parse(content)["version"]) >= saved.STORES_CATEGORIES


def load(file: ModelFile, spec: ModelSettings, examples: Examples) -> Model:
    content = without_byte_order_mark(file.content)
    fault = None if file.frozen or not is_installed() else fault_on_loading("xgboost", content)
    if _reads_natively(content):
        import xgboost

        if fault:  # XGBoost's fault matters only here, and not where Treelite reads the file
            raise ValueError(fault)
        booster = xgboost.Booster(model_file=bytearray(content))
        model = _model(json.loads(booster.save_raw("json")), spec, examples, booster)
    else:
        model = _model(saved.parse(content), spec, examples)
    unnamed = [
        name
        for name in model.features
        if name in model.encoder.categorical and name not in (*model.encoder.levels, *spec.categories)
    ]
    if unnamed and examples.names and not _stores_categories(content):
        raise saved.ask_for_levels(unnamed)
    return model


def adopt(model: Any, spec: ModelSettings, examples: Examples) -> Model:
    """Wrap a booster, or a scikit-learn estimator of XGBoost's, that is in memory."""
    wrapper = model if hasattr(model, "get_booster") else None
    booster = (model.get_booster() if wrapper else model).copy()
    if wrapper and spec.missing is None:
        spec = spec.model_copy(update={"missing": np.nan if model.missing is None else float(model.missing)})
    # A booster that was loaded from a file has no metrics, and may have come from a wrapper or from R.
    trained_here = not booster.attr("scikit_learn") and json.loads(booster.save_config())["learner"]["metrics"]
    to_best = True if wrapper else False if trained_here else None
    return _model(json.loads(booster.save_raw("json")), spec, examples, booster, wrapper, to_best)


def wrapper_raw(wrapper: Any, inputs: Any, model: Model | None, base_margin: np.ndarray | None = None) -> np.ndarray:
    return wrapper.predict(inputs, output_margin=True, base_margin=base_margin)


def categories_without_levels(model: Any) -> list[str]:
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    names = booster.feature_names or [f"f{i}" for i in range(booster.num_features())]
    return saved.without_levels(json.loads(booster.save_raw("json"))["learner"], names)


def _model(
    file: saved.Json,
    spec: ModelSettings,
    examples: Examples,
    booster: Any = None,
    wrapper: Any = None,
    to_best: bool | None = None,
) -> Model:
    """Make a model from the parsed file. Without a `booster`, Treelite predicts.

    `wrapper` is the user's scikit-learn estimator, if any. `to_best` says whether production stops at the best
    round of early stopping, and is None if that is unknown.
    """
    spec = saved.with_saved_missing(spec, file["learner"])
    predictor = XGBoostPredictor(file, spec, booster, wrapper, to_best)
    encoder = _encoder(file["learner"], predictor.spec, predictor.features, examples)
    predictor.asks_by_codes = _are_garbled(file["learner"], predictor.features, encoder.levels)
    recovered = {name: levels.to_pylist() for name, levels in encoder.levels.items() if _has_non_ascii(levels)}
    settled = {"iterations": predictor.rounds or None, "categories": spec.categories | recovered}
    return Model(
        spec=predictor.spec.model_copy(update=settled),
        library=predictor.engine.library,
        encoder=encoder,
        predictor=predictor,
        outputs=output_names(range(predictor.outputs)),
        classes=class_names(range(predictor.outputs)),
        link=predictor.link,
        has_probability=predictor.classifies,
        has_response=predictor.objective != "binary:hinge",
        adds_offset=True,
        predicts_in_float32=predictor.link is None and spec.output != "raw",
    )


def _encoder(learner: saved.Json, spec: ModelSettings, features: tuple[str, ...], examples: Examples) -> NumberEncoder:
    levels = _levels(learner, list(features), spec, examples)
    without_levels = saved.without_levels(learner, list(features))
    unnamed = [name for name in without_levels if name not in spec.categories]
    if set(unnamed) & set(examples.categories):
        raise saved.ask_for_levels(unnamed)
    return NumberEncoder(
        spec=spec,
        features=features,
        dtype=np.float32,
        levels=levels,
        categorical=frozenset([*without_levels, *levels]),
        takes_infinity=False,  # DMatrix refuses it, so no score in production came from such a row
        absent_is_missing=True,
    )


class XGBoostPredictor(Booster):
    # True if the file's category names are garbled. XGBoost then cannot match the true names, and must get codes.
    asks_by_codes = False

    def __init__(self, file: saved.Json, spec: ModelSettings, booster: Any, wrapper: Any, to_best: bool | None) -> None:
        learner = file["learner"]
        counts = learner["learner_model_param"]
        self._knows_missing = spec.missing is not None
        is_nan = spec.missing is not None and np.isnan(spec.missing)
        self.spec = spec.model_copy(update={"missing": None}) if is_nan else spec
        self.outputs = max(int(counts["num_class"]), int(counts.get("num_target", 1)))
        self.features = tuple(feature_names(spec, learner.get("feature_names"), int(counts["num_feature"])))
        self.objective = learner["objective"]["name"]
        self.classifies = self.objective in _LOGISTIC or self.objective.startswith(("multi:", "binary:logit"))
        self._weights: np.ndarray | None = None
        self.rounds = self._read_weights_or_trees(learner, to_best)
        self.engine: Engine = (
            ByTreelite(file, self.outputs, self.rounds, self.spec.missing, self._base_score(learner))
            if booster is None
            else ByXGBoost(booster, wrapper, self.rounds, self.spec.missing, spec.iterations is not None)
        )
        link = self._link(spec.output)
        link_is_valid = self.objective in _WITHOUT_PROBABILITY or self.engine.follows(
            link, len(self.features), self.outputs
        )
        self.link = link if link_is_valid else None

    def _read_weights_or_trees(self, learner: saved.Json, to_best: bool | None) -> int:
        """Read a linear model's weights or the trees, and return the rounds of trees in use."""
        if learner["gradient_booster"]["name"] == "gblinear":
            weights = np.array(learner["gradient_booster"]["model"]["weights"], np.float32).astype(float)
            self._weights = weights.reshape(len(self.features) + 1, self.outputs)
            return 0
        starts = saved.trees_before_round(learner, self.outputs)
        rounds = saved.rounds_to_use(learner, len(starts) - 1, self.spec, to_best)
        self.forest = self._read(learner, starts[rounds])
        return rounds

    def check_assumptions(self, model: Model, typical_rows: Callable[[], pa.Table]) -> None:
        if self._knows_missing:
            return
        table = typical_rows()
        rows = model.encoder.encode(table.take(np.arange(0, len(table), len(table) // SEARCHED_ROWS + 1)))
        values = np.delete(rows.values, list(rows.problems), axis=0)
        names = [None if name in model.encoder.categorical else name for name in self.features]
        forest = self.forest if self._weights is None else None
        ask_about_missing(values, names, forest, lambda tried: self.score(Rows(tried), linked=False))

    def margins(self, rows: Inputs) -> list[Score]:
        if self._weights is None:
            return super().margins(rows)
        present = rows.then(lambda part: np.nan_to_num(part.values), range(len(self.features)), linear=True)
        # The bias is the prediction for zeros, since gblinear does not use the base score as tree boosters do.
        bias = self.score(Rows(np.zeros((1, len(self.features)), np.float32)), linked=False)[0]
        return terms(self._weights[:-1], bias, present)

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        rows = replace(rows, user_frame=None) if self.asks_by_codes else rows
        base_margin = None
        if self.spec.offset_column:  # a base margin replaces the base score
            offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
            base_margin = np.repeat(offset[:, None], self.outputs, axis=1)
        # A link that was checked against the library's response is applied here, where it loses no digits to float32.
        predict = self.engine.responses if linked and self.link is None else self.engine.margins
        scores = predict(rows, base_margin).reshape(len(rows), -1).astype(np.float64)
        return self.link.on_numbers(scores) if linked and self.link else scores

    def _link(self, output: str) -> Link:
        if self.objective == "binary:logitraw" and output == "response":
            return Link()
        if self.classifies:
            return Link("softmax" if self.objective.startswith("multi:") else "sigmoid")
        return Link("exp" if self.objective in _LOGARITHMIC else "identity")

    def _read(self, learner: saved.Json, count: int) -> Forest:
        """Read the first `count` trees.

        This must run before XGBoost predicts: it trusts a damaged file's node indices, and `join_trees` checks them.
        """
        model = saved.trees_of(learner)
        weights = learner["gradient_booster"].get("weight_drop") or model.get("weight_drop") or [1.0] * count
        trees = [_tree(model["trees"][i], model["tree_info"][i], weights[i]) for i in range(count)]
        bias = np.zeros(self.outputs) if self.spec.offset_column else self._base_score(learner)
        return join_trees(trees, bias, np.arange(len(self.features)))

    def _base_score(self, learner: saved.Json) -> np.ndarray:
        """Return the base score as a margin. It is saved on the scale of the label."""
        score = np.array(json.loads(learner["learner_model_param"]["base_score"]), np.float32).astype(float)
        if self.objective in _LOGISTIC:
            one = np.float32(1)
            score = -np.log(one / np.clip(score, 1e-6, 1 - 1e-6).astype(np.float32) - one).astype(float)
        elif self.objective in _LOGARITHMIC:
            score = np.log(score)
        return np.broadcast_to(score, self.outputs).copy()


def _tree(nodes: saved.Json, output: int, weight: float) -> Tree:
    left = np.array(nodes["left_children"])
    right = np.array(nodes["right_children"])
    condition = np.array(nodes["split_conditions"], np.float32)
    missing_left = np.array(nodes["default_left"], np.bool_)
    value = condition[:, None]
    width = int(nodes["tree_param"]["size_leaf_vector"])
    if width > 1:  # a leaf holds a vector, and its `right` is the index of that vector
        leaves = np.array(nodes["leaf_weights"], np.float32).reshape(-1, width)
        value = leaves[np.where(left < 0, right, 0)]
    spans = zip(nodes["categories_nodes"], nodes["categories_segments"], nodes["categories_sizes"], strict=True)
    categories = {node: nodes["categories"][at : at + size] for node, at, size in spans if left[node] >= 0}
    flipped = list(categories)  # XGBoost sends a listed category to the right
    left[flipped], right[flipped], missing_left[flipped] = (
        right[flipped],
        left[flipped],
        ~missing_left[flipped],
    )
    return Tree(
        left=left,
        right=right,
        column=np.array(nodes["split_indices"]),
        threshold=np.nextafter(condition, np.float32(-np.inf)),  # x < t, for float32 x
        missing_left=missing_left,
        cover=np.array(nodes["sum_hessian"], np.float32),
        value=value.astype(np.float64) * weight,
        output=output,
        categories=categories,
    )


def _levels(learner: saved.Json, names: list[str], spec: ModelSettings, examples: Examples) -> dict[str, pa.Array]:
    levels = {name: pa.array(in_job) for name, in_job in spec.levels.items()}
    for name, stored in _stored_levels(learner, names):
        if stored.get("offsets"):
            levels[name] = text_levels(name, stored, spec.levels.get(name), examples)
        elif stored["values"]:
            levels[name] = pa.array(stored["values"])
    return levels


def _stored_levels(learner: saved.Json, names: Sequence[str]) -> Iterator[tuple[str, saved.Json]]:
    """Pair each feature with what the file holds of its levels. A file from before XGBoost 3.1 holds none."""
    return zip(names, saved.trees_of(learner).get("cats", {}).get("enc", []), strict=False)


def _are_garbled(learner: saved.Json, names: tuple[str, ...], levels: Mapping[str, pa.Array]) -> bool:
    """Say whether the file's category names were cut short, compared with the true `levels`. See `names`."""
    return any(
        stored.get("offsets") and len(stored["values"]) != len("".join(levels[name].to_pylist()).encode())
        for name, stored in _stored_levels(learner, names)
    )


def _has_non_ascii(levels: pa.Array) -> bool:
    return levels.type == pa.string() and not all(level.isascii() for level in levels.to_pylist())
