"""The trees of a pipeline's last step, and what their nodes make of that step's inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn import dummy, ensemble, tree
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from shapjobs.config.job import ModelSpec
from shapjobs.errors import JobRefused, ModelRaised, gist
from shapjobs.models.base import Examples, Model, NamelessModel, Rows
from shapjobs.models.forest import Forest, Tree, join_trees
from shapjobs.models.load import booster_library, library

_SINGLE = (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor, tree.ExtraTreeClassifier, tree.ExtraTreeRegressor)
_FORESTS = (
    *(ensemble.RandomForestClassifier, ensemble.RandomForestRegressor),
    *(ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor),
)
_BOOSTING = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
_HISTOGRAM = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)


class NoTreeGame(Exception):
    """Says why."""


@dataclass(frozen=True)
class Ensemble:
    forest: Forest
    inputs: int
    tree_inputs: Callable[[Any], np.ndarray]


def raw_scores(final: Any, inputs: Any) -> Any:
    if kind := booster_library(final):
        return library(kind).wrapper_raw(final, inputs)
    if type(final) is ensemble.HistGradientBoostingRegressor and final.loss in ("poisson", "gamma"):
        return np.log(final.predict(inputs))
    methods = ("decision_function", "predict_proba", "predict")
    return next(getattr(final, name) for name in methods if hasattr(final, name))(inputs)


def ensemble_of(final: Any) -> Ensemble:
    """Exact classes only, since a subclass may predict differently."""
    if kind := booster_library(final):
        return _from_booster(final, kind)
    if type(final) not in (*_SINGLE, *_FORESTS, *_BOOSTING, *_HISTOGRAM):
        raise NoTreeGame(f"{type(final).__name__} is not a tree model")
    try:
        check_is_fitted(final)
    except ValueError as error:
        raise JobRefused(gist(error)) from None
    if type(final) in _HISTOGRAM:
        return _from_histograms(final)
    forest = _boosted(final) if type(final) in _BOOSTING else _averaged(final)
    return Ensemble(forest, final.n_features_in_, lambda inputs: _dense(inputs, np.float32))


def _dense(inputs: Any, dtype: type) -> np.ndarray:
    return np.asarray(inputs.astype(dtype).toarray() if sparse.issparse(inputs) else inputs, dtype)


def _tree(nodes: Any, value: np.ndarray, output: int = 0) -> Tree:
    routing = nodes.children_left, nodes.children_right, nodes.feature, nodes.threshold, nodes.missing_go_to_left
    return Tree(*routing, nodes.weighted_n_node_samples, value, output)


def _averaged(final: Any) -> Forest:
    members = [member.tree_ for member in getattr(final, "estimators_", [final])]
    trees, bias = [], 0.0
    for nodes in members:
        value = nodes.value.reshape(nodes.node_count, -1) / len(members)
        value = value[:, 1:] if is_classifier(final) and value.shape[1] == 2 else value
        # Moving the median into the bias keeps float32 credits precise, and makes most pure leaves 0 and free.
        usual = np.quantile(value[nodes.children_left < 0], 0.5, axis=0, method="lower")
        trees.append(_tree(nodes, value - usual))
        bias = bias + usual
    return join_trees(trees, np.asarray(bias), np.arange(final.n_features_in_))


def _boosted(final: Any) -> Forest:
    constant = type(final.init_) in (dummy.DummyClassifier, dummy.DummyRegressor, str)
    if not constant or getattr(final.init_, "strategy", "") in ("stratified", "uniform"):
        raise NoTreeGame(f"its boosting starts from a {type(final.init_).__name__}")
    trees = [
        _tree(member.tree_, member.tree_.value[:, 0] * final.learning_rate, output)
        for stage in final.estimators_
        for output, member in enumerate(stage)
    ]
    bias = final._raw_predict_init(np.zeros((1, final.n_features_in_), np.float32))[0]
    return join_trees(trees, bias, np.arange(final.n_features_in_))


def _from_histograms(final: Any) -> Ensemble:
    """Its own preprocessing codes the categories and moves their columns to the front."""
    count = final.n_features_in_
    owner = np.arange(count) if final.is_categorical_ is None else np.argsort(~final.is_categorical_, kind="stable")
    trees = [_histogram_tree(member, output) for stage in final._predictors for output, member in enumerate(stage)]
    forest = join_trees(trees, final._baseline_prediction.ravel(), owner)
    return Ensemble(forest, count, lambda inputs: np.asarray(final._preprocess_X(inputs, reset=False), np.float64))


def _histogram_tree(member: Any, output: int) -> Tree:
    nodes = member.nodes
    bits = np.unpackbits(member.raw_left_cat_bitsets.astype("<u4").view(np.uint8), axis=1, bitorder="little")
    coded = np.flatnonzero(nodes["is_categorical"] & ~nodes["is_leaf"].astype(bool))
    return Tree(
        left=np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64)),
        right=nodes["right"],
        column=nodes["feature_idx"],
        threshold=nodes["num_threshold"],
        missing_left=nodes["missing_go_to_left"],
        cover=nodes["count"],
        value=nodes["value"][:, None],
        output=output,
        categories={int(node): np.flatnonzero(bits[nodes["bitset_idx"][node]]).tolist() for node in coded},
    )


def _from_booster(final: Any, kind: str) -> Ensemble:
    try:
        try:
            model = library(kind).adopt(final, ModelSpec(path=""), Examples())
        except NamelessModel:
            count = final.n_features_in_ or len(final.feature_names_)
            model = library(kind).adopt(final, ModelSpec(path="", features=list(map(str, range(count)))), Examples())
    except JobRefused as error:
        raise NoTreeGame(f"its last step cannot be read as trees ({error})") from None
    if model.obstacle:
        raise NoTreeGame(model.obstacle)
    return Ensemble(model.forest, len(model.features), lambda inputs: model.tree_inputs(_rows(model, inputs)))


def _rows(model: Model, inputs: Any) -> Rows:
    if sparse.issparse(inputs) and model.library == "xgboost":  # to XGBoost, absent means missing
        stored, inputs = inputs.tocoo(), np.full(inputs.shape, np.nan, np.float32)
        inputs[stored.row, stored.col] = stored.data
    if not model.levels and not (model.categorical and model.library == "catboost"):
        values = _dense(inputs, model.dtype)
        return Rows(values if model.spec.missing is None else np.where(values == model.spec.missing, np.nan, values))
    frame = pd.DataFrame(inputs).infer_objects().set_axis(list(model.features), axis=1)
    rows = model.encode(pa.Table.from_pandas(frame, preserve_index=False, nthreads=1))
    for reason in rows.problems.values():
        raise ModelRaised(reason)
    return rows
