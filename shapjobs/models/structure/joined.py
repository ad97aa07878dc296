"""Joins the trees of several parts into one forest, whose outputs are the margins."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shapjobs.models.structure.forest import Forest, concatenated
from shapjobs.models.structure.inputs import Inputs
from shapjobs.models.structure.scores import Trees


class JoinedTrees:
    """Holds the trees of several parts as one forest, with the tables that it tests."""

    def __init__(self, parts: dict[Trees, np.ndarray]) -> None:
        """Join the parts. Each comes with its weights, of shape (its outputs, margins)."""
        self._columns = _tested_columns(list(parts))
        self.reads = [inputs.reads[column] for inputs, columns in self._columns.items() for column in columns]
        self.forest = self._join_forests(parts)

    def tested(self, rows: Any, made: dict[Inputs, Any], only_joint: bool = False) -> np.ndarray:
        """Return what the forest tests in some rows, as (rows, the forest's columns)."""
        tables = [
            _take_columns(inputs.table(rows, made, only_joint), columns) for inputs, columns in self._columns.items()
        ]
        return tables[0] if len(tables) == 1 else np.hstack([np.zeros((len(rows), 0), np.float32), *tables])

    def _join_forests(self, parts: dict[Trees, np.ndarray]) -> Forest:
        sizes = [len(columns) for columns in self._columns.values()]
        starts = dict(zip(self._columns, np.cumsum([0, *sizes]), strict=False))
        owner = np.concatenate([inputs.owners[columns] for inputs, columns in self._columns.items()])
        pieces: list[Forest] = []
        for part, weights in parts.items():
            joined_column = starts[part.inputs] + np.searchsorted(self._columns[part.inputs], part.columns)
            column = np.where(part.forest.column < 0, -1, joined_column[part.forest.column]).astype(np.int32)
            pieces += mixed(replace(part.forest, column=column), weights)
        bias = np.sum([part.forest.bias @ weights for part, weights in parts.items()], axis=0)
        return joined(pieces, bias, owner)


def joined(pieces: Sequence[Forest], bias: np.ndarray, owner: np.ndarray) -> Forest:
    """Concatenate forests. If their leaves differ in width, first split each into forests of one output."""
    if len({piece.value.shape[1] for piece in pieces}) > 1:
        pieces = [single for piece in pieces for single in _single_outputs(piece)]
    return concatenated(pieces, bias, owner)


def _tested_columns(parts: Sequence[Trees]) -> dict[Inputs, np.ndarray]:
    """Find the columns of each table that any tree tests. A one-hot step makes many more than that."""
    by_table: dict[Inputs, np.ndarray] = {}
    for part in parts:
        tested = part.columns[np.union1d(part.forest.column[part.forest.column >= 0], [0])]
        by_table[part.inputs] = np.union1d(by_table.get(part.inputs, tested), tested)
    return by_table


def _take_columns(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return matrix if matrix.shape[1] == len(columns) else matrix[:, columns]


def mixed(forest: Forest, weights: np.ndarray) -> Iterator[Forest]:
    """Yield forests whose outputs add up to `forest`'s outputs times `weights`, of shape (outputs, margins).

    A leaf adds to consecutive outputs, so each run of consecutive margins gets a forest of its own.
    """
    if weights.shape[0] == weights.shape[1] and np.array_equal(weights, weights[0, 0] * np.eye(len(weights))):
        yield replace(forest, value=forest.value * weights[0, 0])
        return
    for first in np.unique(forest.output):
        block = weights[first : first + forest.value.shape[1]]
        targets = np.flatnonzero(block.any(axis=0))
        if len(targets):
            of_output = forest.only(forest.output == first)
            for run in np.split(targets, np.flatnonzero(np.diff(targets) > 1) + 1):
                yield replace(
                    of_output, value=of_output.value @ block[:, run], output=np.full_like(of_output.output, run[0])
                )


def _single_outputs(forest: Forest) -> Iterator[Forest]:
    for i in range(forest.value.shape[1]):
        yield replace(forest, value=forest.value[:, i : i + 1], output=forest.output + i)
