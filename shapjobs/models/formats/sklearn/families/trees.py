"""Describes decision trees, the forests that average them, and isolation forests."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble._iforest import _average_path_length

from shapjobs.models.formats.sklearn.family import Family, register_family
from shapjobs.models.structure.forest import Tree, join_trees
from shapjobs.models.structure.functions import Link, both_classes, exp
from shapjobs.models.structure.inputs import Inputs, Unsupported
from shapjobs.models.structure.scores import Score, trees


def tree_of(nodes: Any, value: np.ndarray, output: int = 0, columns: np.ndarray | None = None) -> Tree:
    """Read an estimator's `tree_`, with `value`, of shape (nodes, outputs), in place of its own values.

    For a tree that was fitted on some of the columns, `columns` holds their indices.
    """
    column = nodes.feature if columns is None else columns[np.maximum(nodes.feature, 0)]
    routing = nodes.children_left, nodes.children_right, column, nodes.threshold, nodes.missing_go_to_left
    return Tree(*routing, nodes.weighted_n_node_samples, value, output)


def sum_of(members: list[Tree], bias: np.ndarray, estimator: Any, inputs: Inputs) -> list[Score]:
    return trees(join_trees(members, bias, np.arange(estimator.n_features_in_)), *inputs.as_numbers(np.float32))


@register_family(
    "sklearn", "DecisionTreeClassifier", "DecisionTreeRegressor", "ExtraTreeClassifier", "ExtraTreeRegressor"
)
@register_family(
    "sklearn", "RandomForestClassifier", "RandomForestRegressor", "ExtraTreesClassifier", "ExtraTreesRegressor"
)
@register_family("imblearn", "BalancedRandomForestClassifier")
class Averaged(Family):
    def __init__(self, estimator: Any, inputs: Inputs) -> None:
        super().__init__(estimator, inputs)
        self.link = None if is_classifier(estimator) else Link()
        self._members = [member.tree_ for member in getattr(estimator, "estimators_", [estimator])]

    def predict(self) -> list[Score]:
        if is_classifier(self.estimator):
            raise Unsupported(f"the labels that {self.name} predicts are not read")
        return self._mean([nodes.value.reshape(nodes.node_count, -1) for nodes in self._members])

    def predict_proba(self) -> list[Score]:
        return self._shares([nodes.value.reshape(nodes.node_count, -1) for nodes in self._members])

    def votes(self) -> list[Score]:
        if len(self._members) > 1:
            return super().votes()
        shares = self._members[0].value[:, 0]
        return self._shares([np.eye(shares.shape[1])[shares.argmax(axis=1)]])

    def _shares(self, values: list[np.ndarray]) -> list[Score]:
        if values[0].shape[1] != 2:
            return self._mean(values)
        return both_classes(*self._mean([value[:, 1:] for value in values]))

    def _mean(self, values: list[np.ndarray]) -> list[Score]:
        members = []
        bias = np.zeros(values[0].shape[1])
        for nodes, value in zip(self._members, values, strict=True):
            # Moving the median into the bias keeps float32 attributions precise, and makes most pure leaves 0 and free.
            median = np.quantile(value[nodes.children_left < 0], 0.5, axis=0, method="lower")
            members.append(tree_of(nodes, (value - median) / len(values)))
            bias += median / len(values)
        return sum_of(members, bias, self.estimator, self.inputs)


@register_family("sklearn", "IsolationForest")
class Isolation(Family):
    """Describes an isolation forest, whose score is made from 2 ** -(a row's mean depth / the expected depth)."""

    def decision_function(self) -> list[Score]:
        model = self.estimator
        members = []
        expected_total_depth = len(model.estimators_) * float(_average_path_length([model._max_samples])[0])
        if not expected_total_depth:
            raise self.unknown()
        for i, member in enumerate(model.estimators_):
            depth = model._decision_path_lengths[i] + model._average_path_length_per_tree[i] - 1
            columns = model.estimators_features_[i] if model._max_features != model.n_features_in_ else None
            members.append(tree_of(member.tree_, depth[:, None] / expected_total_depth, columns=columns))
        (depth,) = sum_of(members, np.zeros(1), model, self.inputs)
        return [-exp(depth * -np.log(2)) - float(model.offset_)]
