"""Keeps a table for each tree, with the attributions of every cell of its grid, so a row costs one look-up a tree.

Give each axis one more class, for a player that is absent. The cells of that larger grid are the values of all
coalitions, and Owen's multilinear extension turns them into Shapley values, one axis at a time.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import fused, kernel
from shapjobs.models.structure.lookups import LookupTrees
from shapjobs.solvers.joint.classes import Grid
from shapjobs.solvers.trees.quadrature import rules
from shapjobs.solvers.trees.simd import read, write

BLOCK = 2048  # rows, whose codes and attributions stay in the L2 cache


class Packed(NamedTuple):
    """Holds all the trees' tables in flat arrays, for the kernel."""

    axes: np.ndarray  # (axes, 2): the feature, and where its offsets begin
    offsets: np.ndarray  # what each code adds to the flat index of a cell
    trees: np.ndarray  # (trees + 1, 4): where its axes, players and attributions begin; and its first output
    players: np.ndarray
    attributions: np.ndarray  # for each tree, (cells, width, its players)


class GridTables:
    def __init__(
        self, part: LookupTrees, grids: Sequence[Grid], player_of: np.ndarray, background: np.ndarray, players: int
    ) -> None:
        self._domains = {feature: part.domains[feature] for grid in grids for feature in grid.classes}
        self._width = part.forest.value.shape[1]
        self._shape = len(part.forest.bias), players
        self._tables = _build_tables(part, grids, player_of, self.codes(background))
        self.bytes = sum(array.nbytes for array in self._tables)

    def codes(self, numbers: np.ndarray) -> np.ndarray:
        """Turn inputs of (rows, features) into codes of the same shape. A feature that no grid uses gets 0."""
        codes = np.zeros(numbers.shape[::-1], np.int32)
        for feature, domain in self._domains.items():
            codes[feature] = domain.codes(numbers[:, feature])
        return codes.T

    def attributions(self, codes: np.ndarray) -> np.ndarray:
        """Return the attributions of rows with these codes, as (rows, outputs, players)."""
        attributions = np.zeros((len(codes), *self._shape), np.float32)
        for start in range(0, len(codes), BLOCK):
            block = np.ascontiguousarray(codes[start : start + BLOCK].T)
            _look_up(self._tables, self._width, block, attributions[start : start + BLOCK])
        return attributions


def _build_tables(part: LookupTrees, grids: Sequence[Grid], player_of: np.ndarray, background: np.ndarray) -> Packed:
    """Work out every grid's table. `background` is the background's codes, as (rows, features).

    The axes of one player's features are adjacent, so they merge into one axis for that player.
    """
    width = part.forest.value.shape[1]
    players_by_tree = [np.unique(player_of[list(grid.classes)], return_inverse=True) for grid in grids]
    sizes = [
        (len(grid.classes), len(tree_players), grid.leaves.size * width * len(tree_players), 0)
        for grid, (tree_players, _) in zip(grids, players_by_tree, strict=True)
    ]
    trees = np.cumsum([(0,) * 4, *sizes], axis=0)
    attributions = np.empty(trees[-1, 2], np.float32)
    axes, offsets = [], [np.zeros(0, np.int32)]
    begin = 0
    for tree, (grid, (players, player_of_axis)) in enumerate(zip(grids, players_by_tree, strict=True)):
        cells = np.zeros(len(background), np.int64)
        for axis, (feature, classes) in enumerate(grid.classes.items()):
            offsets.append((classes * math.prod(grid.leaves.shape[axis + 1 :])).astype(np.int32))
            axes.append((feature, begin))
            begin += len(classes)
            cells += offsets[-1][background[:, feature]]
        shape = np.ones(len(players), np.int64)
        np.multiply.at(shape, player_of_axis, grid.leaves.shape)
        values = part.forest.value[grid.leaves.ravel()]
        trees[tree, 3] = part.forest.output[grid.leaves.flat[0]]
        table = attributions[trees[tree, 2] : trees[tree + 1, 2]].reshape(len(values), width, -1)
        for i in range(width):
            coalition_values = _coalition_values(np.ascontiguousarray(values[:, i]), shape, cells)
            table[:, i] = _shapley_values(coalition_values, shape, rules(len(shape))[-1]).T
    everyone = np.concatenate([np.zeros(0, np.int64), *(tree_players for tree_players, _ in players_by_tree)])
    return Packed(np.array(axes, np.int32).reshape(-1, 2), np.concatenate(offsets), trees, everyone, attributions)


@kernel
def _cell_indices(shape: np.ndarray, extra: int, coalition: int) -> np.ndarray:
    """Return the flat indices of the cells in which a coalition's players take every combination of classes.

    The grid has `extra` more classes on each axis than `shape`, where `extra` is 0 or 1. A player outside the coalition
    stands at the extra class if there is one, and otherwise at class 0.
    """
    indices = np.zeros(1, np.int64)
    for axis in range(len(shape)):
        size = shape[axis] if coalition >> axis & 1 else 1
        first = 0 if coalition >> axis & 1 else extra * shape[axis]
        longer = np.empty(len(indices) * size, np.int64)
        for i in range(len(indices)):
            for step in range(size):
                longer[i * size + step] = indices[i] * (shape[axis] + extra) + first + step
        indices = longer
    return indices


@fused
def _coalition_values(values: np.ndarray, shape: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return the larger grid, which holds the value of every coalition. `background` has each background row's cell.

    Background rows that agree on the absent players are merged.
    """
    larger_grid = np.empty(np.prod(shape + 1))
    axis_offsets = np.empty((len(shape), len(background)), np.int64)
    stride = len(values)
    for axis in range(len(shape)):
        stride //= shape[axis]
        for row in range(len(background)):
            axis_offsets[axis, row] = background[row] // stride % shape[axis] * stride
    shares = np.zeros(len(values))
    for coalition in range(1 << len(shape)):
        offsets = np.zeros(len(background), np.int64)
        for axis in range(len(shape)):
            for row in range(0 if coalition >> axis & 1 else len(background)):
                offsets[row] += axis_offsets[axis, row]
        for offset in offsets:
            shares[offset] += 1 / len(background)
        sources = _cell_indices(shape, 0, coalition)
        sums = np.zeros(len(sources))
        for offset in offsets:
            share = shares[offset]
            shares[offset] = 0
            for i in range(len(sources) if share else 0):
                sums[i] += share * read(values, offset + sources[i])
        for i, cell in enumerate(_cell_indices(shape, 1, coalition)):
            larger_grid[cell] = sums[i]
    return larger_grid


@fused
def _shapley_values(coalition_values: np.ndarray, shape: np.ndarray, rule: np.ndarray) -> np.ndarray:
    """Return the Shapley values of every cell, as (players, cells).

    If every player is present with a chance t, a player's value is the mean over t of what it then adds.
    """
    cells = _cell_indices(shape, 1, (1 << len(shape)) - 1)
    summed = np.zeros(len(coalition_values))
    for point in range(rule.shape[1]):
        chance = rule[0, point]
        means = coalition_values.copy()
        stride = len(means)
        for size in shape:
            stride //= size + 1
            for outer in range(0, len(means), stride * (size + 1)):
                absent = outer + size * stride
                for line in range(outer, absent, stride):
                    for i in range(stride):
                        write(means, line + i, chance * read(means, line + i) + (1 - chance) * read(means, absent + i))
        for i in range(len(means)):
            summed[i] += rule[1, point] / chance * means[i]
    attributions = np.empty((len(shape), len(cells)), np.float32)
    stride = len(summed)
    for axis in range(len(shape)):
        stride //= shape[axis] + 1
        for i, cell in enumerate(cells):
            absent = cell + (shape[axis] - cell // stride % (shape[axis] + 1)) * stride
            attributions[axis, i] = summed[cell] - summed[absent]
    return attributions


@kernel
def _look_up(packed: Packed, width: int, codes: np.ndarray, out: np.ndarray) -> None:
    """Add each tree's table entry for each row to `out`, which is (rows, outputs, players).

    `codes` is (features, rows).
    """
    rows, outputs, players = out.shape
    cells = np.empty(rows, np.int32)
    for tree in range(len(packed.trees) - 1):
        starts, next_starts = packed.trees[tree], packed.trees[tree + 1]
        cells[:] = 0
        for axis in range(starts[0], next_starts[0]):
            code, offsets = codes[packed.axes[axis, 0]], packed.offsets[packed.axes[axis, 1] :]
            for row in range(rows):
                cells[row] += read(offsets, code[row])
        count = next_starts[1] - starts[1]
        for i in range(width):
            for nth_player in range(count):
                table = packed.attributions[starts[2] + i * count + nth_player :]
                target = (starts[3] + i) * players + packed.players[starts[1] + nth_player]
                for row in range(rows):
                    at = row * outputs * players + target
                    write(out, at, read(out, at) + read(table, np.int64(cells[row]) * width * count))
