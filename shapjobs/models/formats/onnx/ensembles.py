"""Reads the tree ensembles of ai.onnx.ml, as a forest."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import onnx

from shapjobs.models.formats.onnx.graph import attributes
from shapjobs.models.structure.forest import Tree, join_trees
from shapjobs.models.structure.inputs import Inputs, Unsupported
from shapjobs.models.structure.scores import Score, trees

_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF")
LEQ, LT, GTE, GT, EQ, NEQ, MEMBER, LEAF = range(len(_MODES))
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # as opset 5 numbers them
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")


@dataclass
class EnsembleNodes:
    """Holds the nodes of all trees, leaves included."""

    roots: np.ndarray
    mode: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    yes: np.ndarray  # the index of the child for a passed test
    no: np.ndarray
    missing_yes: np.ndarray  # whether NaN goes to `yes`
    value: np.ndarray  # (nodes, targets)
    members: dict[int, list[float]]  # the set that each MEMBER node tests, by the node's index


def post_transform(node: onnx.NodeProto) -> str:
    """Name an ensemble's `post_transform` by the equivalent operator, such as "Sigmoid", or return "" for none."""
    attribute = next((onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == "post_transform"), 0)
    name = attribute.decode() if isinstance(attribute, bytes) else _TRANSFORMS[attribute]
    return {"NONE": "", "LOGISTIC": "Sigmoid", "SOFTMAX": "Softmax"}.get(name, name)


def ensemble_scores(node: onnx.NodeProto, inputs: Inputs) -> list[Score]:
    """Describe an ensemble's scores before its `post_transform`."""
    attrs = attributes(node)
    class_count = len(attrs.get("classlabels_int64s") or attrs.get("classlabels_strings") or ())
    nodes = (
        _of_opset_5(attrs) if node.op_type == "TreeEnsemble" else _of_opset_3(attrs, class_count or attrs["n_targets"])
    )
    aggregate = attrs.get("aggregate_function", "SUM")
    aggregate = aggregate if isinstance(aggregate, str) else _AGGREGATES[aggregate]
    if aggregate not in ("SUM", "AVERAGE"):
        raise Unsupported(f"it takes the {aggregate} of its trees")
    nodes.value /= len(nodes.roots) if aggregate == "AVERAGE" else 1
    base = np.asarray(attrs.get("base_values", []), np.float64)
    if not (class_count == 2 and len(set(attrs["class_ids"])) == 1):
        return _scores(nodes, base if len(base) else np.zeros(nodes.value.shape[1]), inputs)
    # One score stands for the second class, whichever class the leaves name.
    nodes.value = nodes.value.sum(axis=1, keepdims=True)
    (score,) = _scores(nodes, base[-1:] if len(base) else np.zeros(1), inputs)
    is_probability = not post_transform(node) and min(attrs["class_weights"]) >= 0
    return [-score + (1 if is_probability else 0), score]


def _of_opset_3(attrs: dict[str, Any], targets: int) -> EnsembleNodes:
    """Read the older encoding, which identifies a node by its tree's id and its own. A tree's root comes first."""
    tree = np.array(attrs["nodes_treeids"], np.int64)
    kind = "class" if "class_ids" in attrs else "target"
    node_keys = (tree << 32) + attrs["nodes_nodeids"]
    order = np.argsort(node_keys)

    def find(in_tree: Any, ids: Any) -> np.ndarray:
        positions = np.searchsorted(node_keys[order], (np.asarray(in_tree, np.int64) << 32) + ids)
        return order[np.minimum(positions, len(order) - 1)]

    value = np.zeros((len(tree), targets))
    np.add.at(
        value,
        (find(attrs[f"{kind}_treeids"], attrs[f"{kind}_nodeids"]), attrs[f"{kind}_ids"]),
        attrs[f"{kind}_weights"],
    )
    return EnsembleNodes(
        roots=np.sort(np.unique(tree, return_index=True)[1]),
        mode=np.array([_MODES.index(mode) for mode in attrs["nodes_modes"]]),
        column=np.array(attrs["nodes_featureids"]),
        threshold=np.array(attrs["nodes_values"], np.float64),
        yes=find(tree, attrs["nodes_truenodeids"]),
        no=find(tree, attrs["nodes_falsenodeids"]),
        missing_yes=np.array(attrs.get("nodes_missing_value_tracks_true") or np.zeros(len(tree)), np.bool_),
        value=value,
        members={},
    )


def _of_opset_5(attrs: dict[str, Any]) -> EnsembleNodes:
    """Read the newer encoding, which lists the leaves separately. In the result they follow the other nodes."""
    tests = len(attrs["nodes_modes"])
    leaves = len(attrs["leaf_weights"])

    def padded(values: Any, fill: Any = 0) -> np.ndarray:
        return np.concatenate([values, np.full(leaves, fill)])

    def children(side: str) -> np.ndarray:
        return padded(np.add(attrs[f"nodes_{side}nodeids"], tests * np.array(attrs[f"nodes_{side}leafs"])))

    value = np.zeros((tests + leaves, attrs["n_targets"]))
    value[tests + np.arange(leaves), attrs["leaf_targetids"]] = attrs["leaf_weights"]
    listed = np.asarray(attrs.get("membership_values", []), np.float64)
    sets = (members[~np.isnan(members)].tolist() for members in np.split(listed, np.flatnonzero(np.isnan(listed))))
    return EnsembleNodes(
        roots=np.array(attrs["tree_roots"]),
        mode=padded(attrs["nodes_modes"], LEAF),
        column=padded(attrs["nodes_featureids"]),
        threshold=padded(attrs["nodes_splits"], 0.0),
        yes=children("true"),
        no=children("false"),
        missing_yes=padded(attrs.get("nodes_missing_value_tracks_true") or np.zeros(tests)).astype(np.bool_),
        value=value,
        members=dict(zip(np.flatnonzero(attrs["nodes_modes"] == MEMBER).tolist(), sets, strict=False)),
    )


def _scores(nodes: EnsembleNodes, bias: np.ndarray, inputs: Inputs) -> list[Score]:
    width = len(inputs.owners)
    sets = _rewrite_as_thresholds(nodes, len(inputs.owners))
    sources = [*range(width), *(column for column, _ in sets)]
    members = [_tree(nodes, root) for root in nodes.roots]
    if all(len(_targets(tree)) <= 1 for tree in members):
        members = [_with_one_target(tree) for tree in members]
    forest = join_trees(members, bias, np.arange(len(sources)))
    return trees(forest, inputs.then(partial(_with_memberships, sets), sources))


def _rewrite_as_thresholds(nodes: EnsembleNodes, width: int) -> list[tuple[int, tuple[float, ...]]]:
    """Rewrite every test as `x <= threshold`, in place, and return the extra columns that this needs.

    A test of equality or membership moves to an extra column, after the first `width`, which is 0 where the test holds.
    Each extra column is returned as (source column, members).
    """
    sets: dict[tuple[int, tuple[float, ...]], int] = {}
    set_nodes = np.flatnonzero(np.isin(nodes.mode, (EQ, NEQ, MEMBER)))
    merged = [_merge_equality_chain(nodes, node) for node in set_nodes.tolist()]
    for node, (members, no) in zip(set_nodes, merged, strict=True):
        column = sets.setdefault((int(nodes.column[node]), members), width + len(sets))
        nodes.column[node] = column
        nodes.threshold[node] = 0.5
        nodes.no[node] = no
    nodes.missing_yes |= nodes.mode == NEQ
    strict = np.isin(nodes.mode, (LT, GTE))
    negated = np.isin(nodes.mode, (GT, GTE, NEQ))
    nodes.threshold[strict] = np.nextafter(nodes.threshold[strict], -np.inf)
    nodes.yes, nodes.no = np.where(negated, nodes.no, nodes.yes), np.where(negated, nodes.yes, nodes.no)
    nodes.missing_yes ^= negated
    return list(sets)


def _merge_equality_chain(nodes: EnsembleNodes, node: int) -> tuple[tuple[float, ...], int]:
    """Merge the equality tests that follow `node` and share its true branch, as converters write a category set.

    Return the set's members, and the node to which any other value goes.
    """
    members = nodes.members.get(node, [nodes.threshold[node]])
    last = node
    while nodes.mode[node] == EQ == nodes.mode[following := nodes.no[last]] and len(members) <= len(nodes.mode):
        same = all(field[following] == field[node] for field in (nodes.column, nodes.yes))
        if not same or nodes.missing_yes[following] > nodes.missing_yes[node]:
            break
        members = [*members, nodes.threshold[following]]
        last = following
    return tuple(sorted(members)), int(nodes.no[last])


def _tree(nodes: EnsembleNodes, root: int) -> Tree:
    """Extract one tree, breadth first. A node that two branches share, as in an oblivious tree, is repeated."""
    levels = [np.array([root])]
    count = 1
    while len(tests := levels[-1][nodes.mode[levels[-1]] != LEAF]):
        levels.append(np.column_stack([nodes.yes[tests], nodes.no[tests]]).ravel())
        count = count + len(levels[-1])
        if count > 4 * len(nodes.mode):
            raise Unsupported("the branches of its trees meet again")
    order = np.concatenate(levels)
    is_test = nodes.mode[order] != LEAF
    left = np.where(is_test, 2 * np.cumsum(is_test) - 1, -1)
    routing = nodes.column[order], nodes.threshold[order], nodes.missing_yes[order]
    return Tree(left, np.where(is_test, left + 1, -1), *routing, np.ones(len(order)), nodes.value[order])


def _targets(tree: Tree) -> np.ndarray:
    return np.flatnonzero(tree.value.any(axis=0))


def _with_one_target(tree: Tree) -> Tree:
    target = int(_targets(tree).max(initial=0))
    return replace(tree, value=tree.value[:, target : target + 1], output=target)


def _with_memberships(sets: list[tuple[int, tuple[float, ...]]], matrix: np.ndarray) -> np.ndarray:
    """Append a column for each (source column, members): 0 for a member, NaN for NaN, and otherwise 1."""
    matrix = matrix if matrix.dtype.kind == "f" else matrix.astype(np.float64)
    outside = [np.where(np.isnan(matrix[:, i]), np.nan, ~np.isin(matrix[:, i], members)) for i, members in sets]
    return np.column_stack([matrix, *outside]).astype(matrix.dtype) if sets else matrix
