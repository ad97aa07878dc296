"""Describes InterpretML's explainable boosting machines: a table for each feature, and for some pairs."""

import copy
from typing import Any

import numpy as np

from shapjobs.models.formats.sklearn.family import Linked, register_family
from shapjobs.models.structure.forest import Tree, join_trees
from shapjobs.models.structure.functions import Link, both_classes, normalised
from shapjobs.models.structure.inputs import Inputs, Unsupported
from shapjobs.models.structure.scores import Score, terms, trees

_LINKS = {"identity": "identity", "log": "exp", "logit": "sigmoid", "vlogit": "sigmoid", "mlogit": "softmax"}


@register_family(
    "interpret", "ExplainableBoostingClassifier", "ExplainableBoostingRegressor", "EBMClassifier", "EBMRegressor"
)
@register_family("interpret", "DPExplainableBoostingClassifier", "DPExplainableBoostingRegressor")
class ExplainableBoosting(Linked):
    def __init__(self, estimator: Any, inputs: Inputs) -> None:
        super().__init__(estimator, inputs)
        kind = _LINKS.get(getattr(estimator, "link_", ""))
        if kind:
            self.link = Link(kind)  # type: ignore[arg-type]

    def margins(self) -> list[Score]:
        model = self.estimator
        if self.link is None:
            raise Unsupported(f"the link {model.link_} of its {self.name} is not read")
        bias = np.atleast_1d(model.intercept_)
        tables = {
            features: scores.reshape(*scores.shape[: len(features)], len(bias))
            for features, scores in zip(map(tuple, model.term_features_), model.term_scores_, strict=True)
        }
        singles = self._main_effects({key: table for key, table in tables.items() if len(key) == 1}, bias)
        joint = {key: table for key, table in tables.items() if len(key) > 1}
        if not joint:
            return singles
        return [single + rest for single, rest in zip(singles, self._interactions(joint, len(bias)), strict=True)]

    def predict_proba(self) -> list[Score]:
        scores = self.link.of(self.margins())
        if len(scores) == 1:
            return both_classes(scores[0])
        return normalised(scores, otherwise=0) if self.link.kind == "sigmoid" else scores

    def _main_effects(self, tables: dict[tuple[int, ...], np.ndarray], bias: np.ndarray) -> list[Score]:
        """Describe the intercept and the one-feature tables, each (bins, outputs), as single-column terms."""
        if not tables:
            return [Score({}, float(constant)) for constant in bias]
        model = self._with_tables([(key, table[:, i]) for key, table in tables.items() for i in range(len(bias))])
        looked_up = self.inputs.then(model.eval_terms, [key[0] for key in model.term_features_])
        return terms(np.tile(np.eye(len(bias)), (len(tables), 1)), bias, looked_up)

    def _interactions(self, tables: dict[tuple[int, ...], np.ndarray], outputs: int) -> list[Score]:
        """Describe each table of several features as a tree over its features' bin indices.

        To get those indices, the library evaluates stand-in tables whose cells hold their own index along one axis.
        """
        index_tables: list[tuple[tuple[int, ...], np.ndarray]] = []
        column: dict[tuple[int, int], int] = {}
        for key, table in tables.items():
            for feature, indices in zip(key, np.indices(table.shape[:-1]), strict=True):
                if (feature, len(key)) not in column:  # a feature's bins depend on how many share the table
                    column[feature, len(key)] = len(index_tables)
                    index_tables.append((key, indices.astype(float)))
        bins = self.inputs.then(self._with_tables(index_tables).eval_terms, [feature for feature, _ in column])
        members = [_tree(table, np.array([column[f, len(key)] for f in key])) for key, table in tables.items()]
        return trees(join_trees(members, np.zeros(outputs), np.arange(len(column))), bins)

    def _with_tables(self, tables: list[tuple[tuple[int, ...], np.ndarray]]) -> Any:
        """Return a copy of the estimator with other terms, so that the library's own code bins the rows."""
        model = copy.copy(self.estimator)
        model.intercept_ = 0.0
        model.term_features_, model.term_scores_ = map(list, zip(*tables, strict=True))
        return model


def _tree(table: np.ndarray, columns: np.ndarray) -> Tree:
    """Turn a table, with an axis for each of `columns` and a last axis of outputs, into a tree over bin indices.

    Runs of equal slices are merged first. Each node is then a box of cells, from `low` up to but excluding `high`, and
    is split at the middle of its longest side. The tree is built level by level.
    """
    firsts = []  # along each axis, the first bin of each run of equal slices
    for axis in range(len(columns)):
        slices = np.moveaxis(table, axis, 0).reshape(table.shape[axis], -1)
        firsts.append(np.flatnonzero(np.r_[True, (slices[1:] != slices[:-1]).any(axis=1)]))
    table = table[np.ix_(*firsts)]
    starts = np.cumsum([0, *map(len, firsts)])
    low = np.zeros((1, len(columns)), int)
    high = np.array([table.shape[:-1]])
    levels = []
    nodes = 0
    while len(low):
        axis = (high - low).argmax(axis=1)
        boxes = np.arange(len(low))
        middle = (low + high)[boxes, axis] // 2
        splits = (high - low).max(axis=1) > 1
        nodes += len(low)
        left = np.where(splits, nodes + np.cumsum(splits) - 1, -1)
        threshold = np.concatenate(firsts)[starts[axis] + middle] - 0.5
        levels.append((left, np.where(splits, left + splits.sum(), -1), columns[axis], threshold, table[tuple(low.T)]))
        lower_end = high.copy()
        upper_start = low.copy()
        lower_end[boxes, axis] = upper_start[boxes, axis] = middle
        low = np.r_[low[splits], upper_start[splits]]
        high = np.r_[lower_end[splits], high[splits]]
    left, right, column, threshold, value = map(np.concatenate, zip(*levels, strict=True))
    return Tree(left, right, column, threshold, np.zeros(nodes, np.bool_), np.ones(nodes), value)
