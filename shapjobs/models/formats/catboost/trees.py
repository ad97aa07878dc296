"""Reads CatBoost's trees, as a forest."""

from typing import Any

import numpy as np

from shapjobs.models.formats.catboost.columns import Split, TestedColumns
from shapjobs.models.formats.catboost.saved import Json
from shapjobs.models.structure.forest import Forest, Tree, join_trees

_LEAF: Split = (-1, 0.0, False, -1)


def read_forest(saved: Json, columns: TestedColumns, rounds: int) -> Forest:
    scale, bias = saved["scale_and_bias"]
    reader = _Reader(columns, scale, len(bias))
    read = reader.symmetric if "oblivious_trees" in saved else reader.nested
    stored = saved.get("oblivious_trees") or saved.get("trees") or []
    return join_trees([read(tree) for tree in stored[:rounds]], np.array(bias, float), columns.owners)


class _Reader:
    """Reads CatBoost's trees from its JSON."""

    def __init__(self, columns: TestedColumns, scale: float, outputs: int) -> None:
        self._split = columns.split
        self._scale = scale
        self._outputs = outputs

    def symmetric(self, saved: Json) -> Tree:
        """Read a symmetric tree, numbered as a heap. The last split is the root, as in CatBoost's own SHAP values."""
        levels = [self._split(split) for split in reversed(saved["splits"] or [])]
        leaves = 2 ** len(levels)
        splits = [split for depth, split in enumerate([*levels, _LEAF]) for _ in range(2**depth)]
        cover = [np.array(saved["leaf_weights"], float)]
        while len(cover[0]) > 1:
            cover.insert(0, cover[0].reshape(-1, 2).sum(axis=1))
        value = np.reshape(saved["leaf_values"], (leaves, -1))
        no = np.r_[2 * np.arange(leaves - 1) + 1, np.full(leaves, -1)]
        return self._tree(splits, no, np.where(no < 0, -1, no + 1), np.concatenate(cover), np.r_[value[1:] * 0, value])

    def nested(self, root: Json) -> Tree:
        """Read a non-symmetric tree, which is saved as nested nodes, and number its nodes breadth first."""
        nodes = [root]
        no = []
        for node in nodes:
            no.append(len(nodes) if "split" in node else -1)
            nodes += [node["left"], node["right"]] if "split" in node else []
        cover = np.zeros(len(nodes))
        value = np.zeros((len(nodes), self._outputs))
        for i in reversed(range(len(nodes))):
            cover[i] = nodes[i]["weight"] if no[i] < 0 else cover[no[i]] + cover[no[i] + 1]
            value[i] = nodes[i].get("value", 0)
        splits = [self._split(node["split"]) if "split" in node else _LEAF for node in nodes]
        return self._tree(splits, np.array(no), np.where(np.array(no) < 0, -1, np.array(no) + 1), cover, value)

    def _tree(self, splits: list[Split], no: np.ndarray, yes: np.ndarray, cover: np.ndarray, value: np.ndarray) -> Tree:
        """Make a Tree. `no` and `yes` hold each node's child for a failed and a passed test, or -1 at a leaf.

        A Tree sends a listed category left, but a value above the threshold right.
        """
        column, threshold, missing_left, code = map(np.array, zip(*splits, strict=True))
        categories: dict[int, Any] = {int(node): [code[node]] for node in np.flatnonzero(code >= 0)}
        left = np.where(code < 0, no, yes)
        right = np.where(code < 0, yes, no)
        return Tree(left, right, column, threshold, missing_left, cover, value * self._scale, 0, categories)
