"""Random forests of any shape, and their predictions by plain descent."""

import numpy as np

from shapjobs.models.structure.forest import Tree, join_trees


def random_tree(random, features, depth, width=1, output=0, split=0.8, spine=False):
    """Inputs are the integers 0 to 4, or NaN. A spine splits one child at each level, on each feature in turn."""
    nodes, categories = [], {}

    def grow(level, wanted):
        node = len(nodes)
        nodes.append([-1, -1, features[level % len(features)] if spine else random.choice(features)])
        if level < depth and wanted:
            if random.random() < 0.3 and not spine:
                categories[node] = sorted(random.choice(5, random.integers(1, 4), replace=False).tolist())
            nodes[node][0] = grow(level + 1, not spine and random.random() < split)
            nodes[node][1] = grow(level + 1, spine or random.random() < split)
        return node

    grow(0, True)
    left, right, column = np.array(nodes).T
    count = len(nodes)
    threshold = np.zeros(count) if spine else random.integers(0, 4, count).astype(float)
    cover = np.where(left < 0, 1, 30) if spine else random.integers(0, 9, count)
    value = random.normal(size=(count, width))
    return Tree(left, right, column, threshold, random.random(count) < 0.5, cover, value, output, categories)


def forest_of(trees, features, outputs=1):
    return join_trees(trees, np.zeros(outputs), np.arange(features))


def random_inputs(random, count, features):
    inputs = random.integers(0, 5, (count, features)).astype(np.float32)
    return np.where(random.random(inputs.shape) < 0.1, np.nan, inputs)


def predict(trees, inputs, outputs=1):
    inputs = np.asarray(inputs)
    total = np.zeros((len(inputs), outputs))
    for tree in trees:
        node = np.zeros(len(inputs), int)
        while (inside := tree.left[node] >= 0).any():
            value = inputs[np.arange(len(inputs)), tree.column[node]]
            left = value <= tree.threshold[node]
            for special, codes in tree.categories.items():
                left = np.where(node == special, np.isin(value, codes), left)
            left = np.where(np.isnan(value), tree.missing_left[node], left)
            node = np.where(inside, np.where(left, tree.left[node], tree.right[node]), node)
        total[:, tree.output :][:, : tree.value.shape[1]] += tree.value[node]
    return total


def symmetric_tree(random, features, depth, width=1):
    """All the splits at one depth have the same test."""
    count = 2 ** (depth + 1) - 1
    level = np.log2(np.arange(count) + 1).astype(int)
    left = np.where(level < depth, 2 * np.arange(count) + 1, -1)
    tests = random.choice(features, depth + 1), random.integers(0, 4, depth + 1), random.random(depth + 1) < 0.5
    right, value = np.where(left < 0, -1, left + 1), random.normal(size=(count, width))
    return Tree(left, right, *(by_level[level] for by_level in tests), np.ones(count), value)


def sources_of(inside, rows, picks):
    """(rows, blocks, octets, 8, 2, lanes, players): the row from which each mixture takes each player."""
    members = np.unpackbits(np.moveaxis(inside, 3, -1)[:, :, :, None, None], axis=3, bitorder="little") > 0
    from_row = np.concatenate([members, ~members], axis=4)
    return np.where(from_row, rows.reshape(-1, 1, 1, 1, 1, 1, 1), picks[:, :, None, None, None, :, None])
