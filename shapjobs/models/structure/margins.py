"""Gather all that a model's margins are made of into one forest and one list of terms."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from shapjobs.common.jit import kernel
from shapjobs.errors import ModelRaised
from shapjobs.models.structure.forest import Forest, concatenated
from shapjobs.models.structure.inputs import Inputs, Unsupported, dense
from shapjobs.models.structure.scores import Score, Terms, Trees

STEP_CELLS = 8_000_000  # of the widest table that the inputs pass through

EPSILON = float(np.finfo(np.float32).eps)


class MarginInputs(NamedTuple):
    """What the margins of some rows are worked out from."""

    tested: np.ndarray  # (rows, forest columns)
    terms: np.ndarray  # (rows, margins, players), or with no players where there are no terms
    rounding: np.ndarray  # (rows, margins): how far a float32 sum of the terms may stray


class Margins:
    def __init__(self, margins: Sequence[Score]) -> None:
        mixing: dict[Any, np.ndarray] = {}  # for each part, (its outputs, margins)
        for number, margin in enumerate(margins):
            for (part, output), weight in margin.weights.items():
                if part not in mixing:
                    mixing[part] = np.zeros((_outputs(part), len(margins)))
                mixing[part][output, number] = weight
        reasons = [part.inputs.unsupported for part in mixing if part.inputs.unsupported]
        if reasons:
            raise Unsupported(reasons[0])
        if not mixing:
            raise Unsupported("it reads none of its inputs")
        self.count = len(margins)
        self.constants = np.array([margin.constant for margin in margins])
        self._terms: dict[Inputs, np.ndarray] = {}
        for part in (part for part in mixing if isinstance(part, Terms)):
            self._terms[part.inputs] = self._terms.get(part.inputs, 0) + part.weights @ mixing[part]
        self._per_size = EPSILON * (8 + 2 * np.sqrt(sum(map(len, self._terms.values()))))
        forests = {part: weights for part, weights in mixing.items() if isinstance(part, Trees)}
        self._columns = _tested_columns(list(forests))
        self.forest = self._joined(forests) if forests else None
        self.rounding, self.rounding_per_offset = self._rounding(forests)
        self.only_trees = not self._terms
        self.linear = not forests and all(inputs.linear for inputs in self._terms)
        self._width = max(len(part.inputs.owners) for part in mixing)

    def reads(self, features: int) -> np.ndarray:
        """False for each feature that provably never changes a margin."""
        read = [inputs.owners[weights.any(axis=1)] for inputs, weights in self._terms.items()]
        if self.forest:
            read.append(self.forest.owner[self.forest.column[self.forest.column >= 0]])
        return np.isin(np.arange(features), np.concatenate(read))

    def inputs_of(self, rows: Any, player_of: np.ndarray) -> MarginInputs:
        step = max(STEP_CELLS // self._width, 1)
        parts = [self._inputs_of(rows.take(slice(i, i + step)), player_of) for i in range(0, len(rows), step)]
        return parts[0] if len(parts) == 1 else MarginInputs(*map(np.concatenate, zip(*parts, strict=True)))

    def _inputs_of(self, rows: Any, player_of: np.ndarray) -> MarginInputs:
        made: dict[Inputs, Any] = {}
        tested = [_some(inputs.table(rows, made), columns) for inputs, columns in self._columns.items()]
        terms = np.zeros((self.count, int(player_of.max()) + 1 if self._terms else 0, len(rows)))
        sizes = np.zeros((self.count, len(rows)))
        for inputs, weights in self._terms.items():
            found = inputs.table(rows, made)
            players = player_of[inputs.owners]
            table: Any = found.tocsr() if sparse.issparse(found) else dense(found, np.float64)
            if table.shape != (len(rows), len(weights)):
                raise ModelRaised(f"a step of the model returned the shape {table.shape} for {len(rows)} rows")
            if sparse.issparse(table):
                _add_sparse(
                    table.indptr, table.indices, table.data.astype(float, copy=False), weights, players, terms, sizes
                )
            else:
                (columns := table.T).flags.writeable = False  # as pandas' are, so that one compiled form serves both
                _add_dense(columns, weights, players, terms, sizes)
        matrix = tested[0] if len(tested) == 1 else np.hstack([np.zeros((len(rows), 0), np.float32), *tested])
        return MarginInputs(matrix, terms.transpose(2, 0, 1), self._per_size * sizes.T)

    def _joined(self, forests: dict[Trees, np.ndarray]) -> Forest:
        sizes = [len(columns) for columns in self._columns.values()]
        starts = dict(zip(self._columns, np.cumsum([0, *sizes]), strict=False))
        owner = np.concatenate([inputs.owners[columns] for inputs, columns in self._columns.items()])
        pieces: list[Forest] = []
        for part, weights in forests.items():
            place = starts[part.inputs] + np.searchsorted(self._columns[part.inputs], part.columns)
            column = np.where(part.forest.column < 0, -1, place[part.forest.column]).astype(np.int32)
            pieces += _mixed(replace(part.forest, column=column), weights)
        if len({piece.value.shape[1] for piece in pieces}) > 1:
            pieces = [single for piece in pieces for single in _single_outputs(piece)]
        bias = np.sum([part.forest.bias @ weights for part, weights in forests.items()], axis=0)
        return concatenated(pieces, bias, owner)

    def _rounding(self, forests: dict[Trees, np.ndarray]) -> tuple[np.ndarray, float]:
        """Of the trees' sum, whether the library adds them up or shapjobs does."""
        ours, per_offset = self.forest.rounding() if self.forest else (0, self._per_size)
        theirs = sum(part.forest.rounding()[0] @ np.abs(weights) for part, weights in forests.items())
        return np.maximum(ours, theirs) + 4 * EPSILON * np.abs(self.constants), per_offset


def _outputs(part: Any) -> int:
    return len(part.forest.bias) if isinstance(part, Trees) else part.weights.shape[1]


def _tested_columns(parts: Sequence[Trees]) -> dict[Inputs, np.ndarray]:
    """A one-hot step makes many more columns than the trees test."""
    found: dict[Inputs, np.ndarray] = {}
    for part in parts:
        tested = part.columns[np.union1d(part.forest.column[part.forest.column >= 0], [0])]
        found[part.inputs] = np.union1d(found.get(part.inputs, tested), tested)
    return found


def _some(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return matrix if matrix.shape[1] == len(columns) else matrix[:, columns]


def _mixed(forest: Forest, weights: np.ndarray) -> Iterator[Forest]:
    """Forests whose outputs add up to this one's times `weights`."""
    if weights.shape[0] == weights.shape[1] and np.array_equal(weights, weights[0, 0] * np.eye(len(weights))):
        yield replace(forest, value=forest.value * weights[0, 0])
        return
    for first in np.unique(forest.output):
        own = weights[first : first + forest.value.shape[1]]
        targets = np.flatnonzero(own.any(axis=0))
        if len(targets):
            some = forest.only(forest.output == first)
            for run in np.split(targets, np.flatnonzero(np.diff(targets) > 1) + 1):
                yield replace(some, value=some.value @ own[:, run], output=np.full_like(some.output, run[0]))


def _single_outputs(forest: Forest) -> Iterator[Forest]:
    for i in range(forest.value.shape[1]):
        yield replace(forest, value=forest.value[:, i : i + 1], output=forest.output + i)


@kernel
def _add_dense(
    columns: np.ndarray, weights: np.ndarray, players: np.ndarray, terms: np.ndarray, sizes: np.ndarray
) -> None:
    for start in range(0, columns.shape[1], 256):  # so that a table in either order stays in the cache
        for column in range(len(columns)):
            values = columns[column, start : start + 256]
            for margin in range(len(terms)):
                weight = weights[column, margin]
                if weight != 0:
                    own = terms[margin, players[column], start:]
                    size = sizes[margin, start:]
                    for row in range(len(values)):
                        own[row] += weight * values[row]
                        size[row] += abs(weight * values[row])


@kernel
def _add_sparse(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    players: np.ndarray,
    terms: np.ndarray,
    sizes: np.ndarray,
) -> None:
    for margin in range(len(terms)):
        for row in range(len(starts) - 1):
            size = 0.0
            for entry in range(starts[row], starts[row + 1]):
                term = weights[columns[entry], margin] * values[entry]
                terms[margin, players[columns[entry]], row] += term
                size += abs(term)
            sizes[margin, row] += size
