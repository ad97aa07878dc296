"""Defines the one flat form into which every library's trees are read."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shapjobs.common.jit import kernel

_BY_NODE = ("end", "parent", "column", "threshold", "missing_left", "category", "share", "value", "output")


@dataclass(frozen=True)
class Tree:
    """Represents one tree, its nodes numbered in any order from the root 0. Unreachable nodes are ignored.

    A row goes left where its value is at most the threshold or, at a node in `categories`, is one of
    that node's codes. NaN goes where `missing_left` says.
    """

    left: np.ndarray  # negative at a leaf
    right: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    cover: np.ndarray  # the weight of the training rows that reached each node
    value: np.ndarray  # (nodes, width): a leaf adds to `width` outputs, from `output` on
    output: int = 0
    categories: dict[int, Sequence[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Forest:
    """Holds the nodes of all trees in pre-order: a left child follows its parent, and a subtree stops at `end`."""

    end: np.ndarray
    parent: np.ndarray  # -1 at a root
    column: np.ndarray  # -1 at a leaf
    threshold: np.ndarray
    missing_left: np.ndarray
    category: np.ndarray  # an index into `category_sets`, or -1
    category_sets: list[np.ndarray]
    share: np.ndarray  # each node's fraction of its parent's cover
    value: np.ndarray  # (nodes, width); zero except at leaves
    output: np.ndarray  # the first of the `width` outputs that each node's tree adds to
    bias: np.ndarray  # (outputs,)
    owner: np.ndarray  # the feature that each column is made from

    @property
    def tested(self) -> np.ndarray:
        """Mark the columns that any split tests."""
        return np.bincount(self.column + 1, minlength=len(self.owner) + 1)[1:] > 0

    def cover_mean(self) -> np.ndarray:
        """Return the prediction with every input unknown, where each branch is weighted by its training cover."""
        return self.bias + self._by_output(_reach(self.parent, self.share)[:, None] * self.value, self.output)

    def only(self, nodes: np.ndarray) -> "Forest":
        """Return the forest of the trees whose nodes are marked. A tree must have all of its nodes marked, or none."""
        new_index = np.r_[0, np.cumsum(nodes)].astype(np.int32)
        kept = {name: getattr(self, name)[nodes] for name in _BY_NODE}
        kept["end"], kept["parent"] = (
            new_index[kept["end"]],
            np.where(kept["parent"] < 0, -1, new_index[kept["parent"]]),
        )
        return replace(self, **kept)

    def parted(self, marked: np.ndarray) -> tuple["Forest | None", "Forest | None"]:
        """Split into the trees that test no marked column, and the trees that do. Neither forest has a bias."""
        tree = np.cumsum(self.parent < 0) - 1
        tests_marked = np.bincount(tree, (self.column >= 0) & marked[self.column])[tree] > 0
        unbiased = replace(self, bias=np.zeros_like(self.bias))
        unmarked_trees, marked_trees = (
            unbiased.only(nodes) if nodes.any() else None for nodes in (~tests_marked, tests_marked)
        )
        return unmarked_trees, marked_trees

    def rounding(self) -> tuple[np.ndarray, float]:
        """Bound the rounding error of a float32 sum over the trees: for each output, and per unit of offset.

        Adding to a large bias can lose half a unit in the last place every time. Among the leaves
        themselves errors mostly cancel, so they grow as the square root of the count.
        """
        roots = np.flatnonzero(self.parent < 0)
        eps = float(np.finfo(np.float32).eps)
        if len(roots) == 0:
            return 4 * eps * np.abs(self.bias), 4 * eps
        largest = np.maximum.reduceat(np.abs(self.value), roots)
        trees = self._by_output(np.ones_like(largest), self.output[roots]).max()
        spread = self._by_output(largest, self.output[roots])
        per_unit = eps * (4 + trees / 2)
        return per_unit * np.abs(self.bias) + eps * (8 + 2 * np.sqrt(trees)) * spread, per_unit

    def _by_output(self, amounts: np.ndarray, first: np.ndarray) -> np.ndarray:
        """Sum (nodes, width) amounts into (outputs,). Row i adds to the outputs from `first[i]` on."""
        count = len(self.bias)
        return sum(np.bincount(first + i, amounts[:, i], count) for i in range(amounts.shape[1]))  # type: ignore[return-value]


def join_trees(trees: Sequence[Tree], bias: np.ndarray, owner: np.ndarray) -> Forest:
    """Join trees into a forest. Raise ValueError if any is malformed, so that no kernel meets a bad index."""
    trees = trees or [_empty_tree()]
    starts = np.cumsum([0, *(len(tree.left) for tree in trees)])

    def joined(name: str, dtype: type) -> np.ndarray:
        parts = [getattr(tree, name) for tree in trees]
        if [len(part) for part in parts] != np.diff(starts).tolist():
            raise ValueError(f"a tree's {name} has the wrong length")
        return np.concatenate(parts).astype(dtype, copy=False)

    order, parent, end = _pre_order(joined("left", np.int64), joined("right", np.int64), starts)
    leaf = end == np.arange(len(end)) + 1
    category, category_sets = _distinct_sets(trees, starts)
    forest = Forest(
        end=end,
        parent=parent,
        column=np.where(leaf, -1, joined("column", np.int32)[order]),
        threshold=joined("threshold", np.float64)[order],
        missing_left=joined("missing_left", np.bool_)[order],
        category=category[order],
        category_sets=category_sets,
        share=_shares(joined("cover", np.float64)[order], parent),
        value=np.where(leaf[:, None], joined("value", np.float64)[order], 0.0),
        output=np.repeat([tree.output for tree in trees], np.diff(starts)).astype(np.int32)[order],
        bias=np.asarray(bias, np.float64),
        owner=np.asarray(owner, np.int32),
    )
    _check_ranges(forest, leaf)
    return forest


def concatenated(forests: Sequence[Forest], bias: np.ndarray, owner: np.ndarray) -> Forest:
    """Join forests that read the same columns and have leaves of the same width."""
    pieces: dict[str, list[np.ndarray]] = {name: [] for name in _BY_NODE}
    nodes = 0
    sets: list[np.ndarray] = []
    for forest in forests:
        shifts = {"end": nodes, "parent": nodes, "category": len(sets)}
        for name, arrays in pieces.items():
            array = getattr(forest, name)
            arrays.append(np.where(array < 0, -1, array + shifts[name]) if name in shifts else array)
        nodes = nodes + len(forest.end)
        sets = sets + forest.category_sets
    joined = {name: np.concatenate(arrays) for name, arrays in pieces.items()}
    return Forest(**joined, category_sets=sets, bias=bias, owner=owner.astype(np.int32))


def _empty_tree() -> Tree:
    none = np.array([-1])
    return Tree(none, none, none, np.zeros(1), np.zeros(1), np.ones(1), np.zeros((1, 1)))


def _check_ranges(forest: Forest, leaf: np.ndarray) -> None:
    columns = forest.column[~leaf]
    if ((columns < 0) | (columns >= len(forest.owner))).any():
        raise ValueError("a split is on a feature that the model does not have")
    if forest.output.min() < 0 or forest.output.max() + forest.value.shape[1] > len(forest.bias):
        raise ValueError("a tree adds to an output that the model does not have")
    if not (np.isfinite(forest.value).all() and np.isfinite(forest.bias).all()):
        raise ValueError("a leaf or the base score is not a finite number")


def _distinct_sets(trees: Sequence[Tree], starts: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return each node's index into the distinct category sets, or -1 if it has no set, and those sets."""
    category = np.full(starts[-1], -1, np.int32)
    index_of_set: dict[tuple[int, ...], int] = {}
    for tree, start in zip(trees, starts, strict=False):
        for node, codes in tree.categories.items():
            category[start + node] = index_of_set.setdefault(tuple(codes), len(index_of_set))
    return category, [np.array(codes, np.int64) for codes in index_of_set]


def _shares(cover: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """Return each node's share of its parent's cover. Siblings add up to 1, even where their covers are both 0."""
    cover = np.where(np.isfinite(cover), np.maximum(cover, 0), 0)
    both = np.bincount(parent + 1, cover)[parent + 1]
    return np.where(parent < 0, 1.0, np.divide(cover, both, out=np.full(len(cover), 0.5), where=both > 0))


def _pre_order(left: np.ndarray, right: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the reachable nodes in pre-order, and each one's `parent` and `end` as positions in that order.

    `left` and `right` hold all trees' children, numbered within each tree, and tree i begins at `starts[i]`. This is
    not a kernel, so that a night with nothing to do need not start Numba.
    """
    levels = _levels(left, right, starts)
    size = np.ones(len(left), np.int32)
    position = np.zeros(len(left), np.int32)
    for splits, lefts, rights in reversed(levels):
        size[splits] += size[lefts] + size[rights]
    roots = starts[:-1]
    parent = np.full(len(left), -1, np.int32)
    position[roots] = np.cumsum(size[roots]) - size[roots]
    order = np.empty(size[roots].sum(), np.int32)
    order[position[roots]] = roots
    for splits, lefts, rights in levels:
        position[lefts], position[rights] = position[splits] + 1, position[splits] + 1 + size[lefts]
        parent[lefts] = parent[rights] = position[splits]
        order[position[lefts]], order[position[rights]] = lefts, rights
    return order, parent[order], (position + size)[order]


def _levels(left: np.ndarray, right: np.ndarray, starts: np.ndarray) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """List for each depth the split nodes, their left children and their right children. Refuse a non-tree."""
    first = np.repeat(starts[:-1], np.diff(starts))
    count = np.repeat(np.diff(starts), np.diff(starts))
    levels = []
    nodes = starts[:-1]
    seen = np.zeros(len(left), np.bool_)
    if not np.diff(starts).all():
        raise ValueError("a tree has no nodes")
    while len(nodes):
        seen[nodes] = True
        splits = nodes[left[nodes] >= 0]
        children = np.array([left[splits], right[splits]])
        nodes = (children + first[splits]).ravel()
        is_outside = ((children < 0) | (children >= count[splits])).any()
        if is_outside or seen[nodes].any() or len(np.unique(nodes)) < len(nodes):
            raise ValueError("the nodes do not form a tree")
        levels.append((splits, nodes[: len(splits)], nodes[len(splits) :]))
    return levels


@kernel
def _reach(parent: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Return the fraction of its tree's cover that reaches each node."""
    reach = share.copy()
    for node in range(len(parent)):
        if parent[node] >= 0:
            reach[node] *= reach[parent[node]]
    return reach
