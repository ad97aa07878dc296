"""Force the tree solver into one strategy."""

import numpy as np

from shapjobs.solvers.trees.tables.groups import Groups


def only_leaves(strategy, nodes, *_):
    leaves = np.flatnonzero((nodes.test < 0) & (nodes.parent >= 0))

    def players(node):
        return set() if (above := nodes.parent[node]) < 0 else players(above) | {nodes.player[above]}

    return Groups(
        leaves, np.array([len(players(leaf)) for leaf in leaves], np.int32), np.full(len(leaves), strategy, np.int32)
    )
