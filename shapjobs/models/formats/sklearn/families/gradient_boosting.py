"""Describes scikit-learn's two kinds of gradient boosting."""

from typing import Any

import numpy as np
from sklearn import dummy

from shapjobs.models.formats.sklearn.families.trees import sum_of, tree_of
from shapjobs.models.formats.sklearn.family import Linked, register_family
from shapjobs.models.structure.forest import Tree, join_trees
from shapjobs.models.structure.functions import Link
from shapjobs.models.structure.inputs import Inputs, Unsupported
from shapjobs.models.structure.scores import Score, trees


class _Boosting(Linked):
    def __init__(self, estimator: Any, inputs: Inputs) -> None:
        super().__init__(estimator, inputs)
        classes = len(getattr(estimator, "classes_", ()))
        if classes > 2:
            self.link = Link("softmax")
        elif classes:
            self.link = Link("sigmoid", 2 if estimator.loss == "exponential" else 1)
        else:
            self.link = Link("exp" if estimator.loss in ("poisson", "gamma") else "identity")

    def raw(self) -> list[Score]:
        return self.margins()

    def call_estimator(self, method: str, table: Any) -> Any:
        answer = super().call_estimator(method, table)
        return np.log(answer) if method == "raw" and self.link.kind == "exp" else answer


@register_family("sklearn", "GradientBoostingClassifier", "GradientBoostingRegressor")
class Stagewise(_Boosting):
    def margins(self) -> list[Score]:
        model = self.estimator
        constant = type(model.init_) in (dummy.DummyClassifier, dummy.DummyRegressor, str)
        if not constant or getattr(model.init_, "strategy", "") in ("stratified", "uniform"):
            raise Unsupported(f"its boosting starts from a {type(model.init_).__name__}")
        members = [
            tree_of(member.tree_, member.tree_.value[:, 0] * model.learning_rate, output)
            for stage in model.estimators_
            for output, member in enumerate(stage)
        ]
        bias = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0]
        return sum_of(members, bias, model, self.inputs)


@register_family("sklearn", "HistGradientBoostingClassifier", "HistGradientBoostingRegressor")
class HistogramBoosting(_Boosting):
    def margins(self) -> list[Score]:
        """Describe the trees. The model's own preprocessing encodes the categorical columns and puts them first."""
        model = self.estimator
        columns = np.arange(self.estimator.n_features_in_)
        sources = columns if model.is_categorical_ is None else np.argsort(~model.is_categorical_, kind="stable")
        preprocessed = self.inputs.then(
            lambda table: np.asarray(model._preprocess_X(table, reset=False), float), sources
        )
        members = [
            _histogram_tree(member, output) for stage in model._predictors for output, member in enumerate(stage)
        ]
        return trees(join_trees(members, model._baseline_prediction.ravel(), columns), preprocessed)


def _histogram_tree(member: Any, output: int) -> Tree:
    nodes = member.nodes
    bits = np.unpackbits(member.raw_left_cat_bitsets.astype("<u4").view(np.uint8), axis=1, bitorder="little")
    categorical_splits = np.flatnonzero(nodes["is_categorical"] & ~nodes["is_leaf"].astype(bool))
    return Tree(
        left=np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64)),
        right=nodes["right"],
        column=nodes["feature_idx"],
        threshold=nodes["num_threshold"],
        missing_left=nodes["missing_go_to_left"],
        cover=nodes["count"],
        value=nodes["value"][:, None],
        output=output,
        categories={int(node): np.flatnonzero(bits[nodes["bitset_idx"][node]]).tolist() for node in categorical_splits},
    )
