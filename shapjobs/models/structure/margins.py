"""Sorts the parts of a model's margins by kind, since each kind has its own solver."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from shapjobs.common.jit import kernel
from shapjobs.errors import ModelRaised
from shapjobs.models.structure.inputs import Inputs, Reads, Unsupported, dense
from shapjobs.models.structure.joined import JoinedTrees
from shapjobs.models.structure.lookups import LookupTrees
from shapjobs.models.structure.network import Network
from shapjobs.models.structure.scores import Part, Quadratic, Score, Terms, Trees

STEP_CELLS = 8_000_000  # Rows are taken in steps, so that the widest table has at most this many cells.
MOST_READS = 4  # the most features that a joint column may read. Each doubles the cost of exact values

EPSILON = float(np.finfo(np.float32).eps)


class MarginInputs(NamedTuple):
    """Holds what the margins of some rows are worked out from."""

    rows: Any  # the `Rows` themselves, for the parts that read joint columns
    tested: np.ndarray  # (rows, forest columns)
    terms: np.ndarray  # (rows, margins, players), or with no players where there are no terms
    rounding: np.ndarray  # (rows, margins): a bound on the error of a float32 sum of the terms


class Margins:
    """Holds the parts of a model's margins by kind, each with its weights of shape (part's outputs, margins).

    In `forest` and the plain terms, each column reads one feature. All other parts are called joint.
    """

    def __init__(self, margins: Sequence[Score]) -> None:
        parts = _weights_by_part(margins)
        self.count = len(margins)
        self.constants = np.array([margin.constant for margin in margins])
        for part in [part for part in parts if isinstance(part, LookupTrees)]:
            part_weights = parts.pop(part)
            self.constants = self.constants + part.forest.bias @ part_weights
            parts |= dict.fromkeys(_split_lookup_trees(part), part_weights)
        self.inputs = list(dict.fromkeys(part.inputs for part in parts))
        self.quadratics = {part: part_weights for part, part_weights in parts.items() if isinstance(part, Quadratic)}
        self.lookup_trees = {
            part: part_weights for part, part_weights in parts.items() if isinstance(part, LookupTrees)
        }
        self.networks = {part: part_weights for part, part_weights in parts.items() if isinstance(part, Network)}
        self._sort_terms({part: part_weights for part, part_weights in parts.items() if isinstance(part, Terms)})
        self._sort_trees({part: part_weights for part, part_weights in parts.items() if isinstance(part, Trees)})
        self._refuse_what_has_no_solver(parts)
        self.forest = self._trees.forest if self._trees else None
        self.has_terms = bool(self._terms)
        self.is_joint = any((self.quadratics, self.lookup_trees, self.networks, self.joint_terms, self.joint_trees))
        self.has_trees = bool(self.forest or self.joint_trees or self.lookup_trees)
        self.only_trees = not (self._terms or self.is_joint)
        self.linear = not (self.forest or self.is_joint) and all(inputs.linear for inputs in self._terms)
        # The rounding error of a float32 sum of terms, per unit of the sum of their absolute values.
        self.per_size = EPSILON * (8 + 2 * np.sqrt(sum(map(len, [*self._terms.values(), *self.joint_terms.values()]))))
        self.rounding, self.rounding_per_offset = self._rounding(parts)
        self.rows_at_once = max(STEP_CELLS // max(len(inputs.reads) for inputs in self.inputs), 1)

    def _sort_terms(self, parts: dict[Terms, np.ndarray]) -> None:
        """Sum the weights of the terms over each table, and separate those of joint columns from the plain ones."""
        summed: dict[Inputs, np.ndarray] = {}
        for part, part_weights in parts.items():
            summed[part.inputs] = summed.get(part.inputs, 0) + part.weights @ part_weights
        self._terms = {inputs: weights * ~inputs.joint[:, None] for inputs, weights in summed.items()}
        joint = {inputs: weights * inputs.joint[:, None] for inputs, weights in summed.items()}
        self.joint_terms = {inputs: weights for inputs, weights in joint.items() if weights.any()}

    def _sort_trees(self, parts: dict[Trees, np.ndarray]) -> None:
        """Join the trees into two forests: those that test a joint column, and those that do not."""
        plain: dict[Trees, np.ndarray] = {}
        joint: dict[Trees, np.ndarray] = {}
        for part, part_weights in parts.items():
            plain_forest, joint_forest = part.forest.parted(part.inputs.joint[part.columns])
            if not joint_forest:
                plain[part] = part_weights
                continue
            self.constants = self.constants + part.forest.bias @ part_weights
            joint[replace(part, forest=joint_forest)] = part_weights
            if plain_forest:
                plain[replace(part, forest=plain_forest)] = part_weights
        self._trees = JoinedTrees(plain) if plain else None
        self.joint_trees = JoinedTrees(joint) if joint else None

    def _refuse_what_has_no_solver(self, parts: dict[Part, np.ndarray]) -> None:
        mixed_by = self._mixed_by or "a step"
        widest = max(map(len, self.joint_reads), default=0)
        if widest > MOST_READS:
            raise Unsupported(f"{mixed_by} may mix {widest} columns into one, and exact values allow {MOST_READS}")
        if any(part.inputs.joint.any() for part in parts if not isinstance(part, Trees | Terms)):
            raise Unsupported(f"{mixed_by} mixes columns")
        if self.networks and len(self.networks) < len(parts):
            raise Unsupported("it adds a net to another kind of model")

    @property
    def _mixed_by(self) -> str | None:
        return next((inputs.mixed_by for inputs in self.inputs if inputs.mixed_by), None)

    @property
    def why_joint(self) -> str:
        if self.networks or self.lookup_trees:
            return "it is a net" if self.networks else "it splits on statistics of several columns together"
        return f"{self._mixed_by or 'a step'} mixes columns"

    @property
    def joint_reads(self) -> list[Reads]:
        """List the features of each joint column that has a weight, and of each column that joint trees test."""
        weighed = self.joint_terms.items()
        reads = [
            inputs.reads[column]
            for inputs, part_weights in weighed
            for column in np.flatnonzero(part_weights.any(axis=1))
        ]
        if self.joint_trees:
            tested = self.joint_trees.forest.column
            reads += [self.joint_trees.reads[column] for column in np.unique(tested[tested >= 0])]
        return reads

    def reads(self, features: int) -> np.ndarray:
        """Return a mask of the features, which is False for each that provably never changes a margin."""
        read = [inputs.owners[weights.any(axis=1)] for inputs, weights in self._terms.items()]
        read += [np.array(list(reads), np.int64) for reads in self.joint_reads]
        read += [part.inputs.owners for part in self.quadratics] + [part.inputs.owners for part in self.networks]
        for part in self.lookup_trees:
            tested = np.unique(part.forest.column[part.forest.column >= 0])
            read += [part.inputs.owners[part.features_of(column)] for column in tested]
        if self.forest:
            read.append(self.forest.owner[self.forest.column[self.forest.column >= 0]])
        return np.isin(np.arange(features), np.concatenate(read))

    def inputs_of(self, rows: Any, player_of: np.ndarray) -> MarginInputs:
        """Compute the columns that the plain trees test, and each player's terms. `player_of` is by feature."""
        parts = [self._inputs_of(part, player_of) for part in rows.in_steps(self.rows_at_once)]
        return MarginInputs(rows, *(parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))))

    def _inputs_of(self, rows: Any, player_of: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        made: dict[Inputs, Any] = rows.made or {}
        tested = self._trees.tested(rows, made) if self._trees else np.zeros((len(rows), 0), np.float32)
        terms = np.zeros((self.count, int(player_of.max()) + 1 if self._terms else 0, len(rows)))
        sizes = np.zeros((self.count, len(rows)))
        for inputs, weights in self._terms.items():
            add_terms(inputs.table(rows, made), weights, player_of[inputs.owners], terms, sizes)
        return tested, terms.transpose(2, 0, 1), self.per_size * sizes.T

    def _rounding(self, parts: dict[Part, np.ndarray]) -> tuple[np.ndarray, float]:
        """Bound the rounding of the trees' sum, whether the library adds them up or shapjobs does."""
        forests = [
            (part.forest, part_weights) for part, part_weights in parts.items() if isinstance(part, Trees | LookupTrees)
        ]
        own_bound, per_offset = self.forest.rounding() if self.forest else (0, self.per_size)
        library_bound = sum(forest.rounding()[0] @ np.abs(part_weights) for forest, part_weights in forests)
        per_offset = max([per_offset, *(forest.rounding()[1] for forest, _ in forests if self.is_joint)])
        return np.maximum(own_bound, library_bound) + 4 * EPSILON * np.abs(self.constants), per_offset


def _weights_by_part(margins: Sequence[Score]) -> dict[Part, np.ndarray]:
    """Return each part's weights, of shape (its outputs, margins)."""
    by_part: dict[Any, np.ndarray] = {}
    for index, margin in enumerate(margins):
        part: Any
        for (part, output), weight in margin.weights.items():
            if part not in by_part:
                by_part[part] = np.zeros((part.outputs, len(margins)))
            by_part[part][output, index] = weight
    for part in by_part:
        if part.inputs.unsupported:
            raise Unsupported(part.inputs.unsupported)
    if not by_part:
        raise Unsupported("it reads none of its inputs")
    return by_part


def _split_lookup_trees(part: LookupTrees) -> list[Part]:
    """Split off as plain trees those that test no joint column. Neither part keeps the bias."""
    plain, joint = part.forest.parted(part.joint)
    parts: list[Part] = [Trees(plain, part.tested_by(plain), np.arange(len(plain.owner)))] if plain else []
    return [*parts, replace(part, forest=joint)] if joint else parts


def add_terms(table: Any, weights: np.ndarray, places: np.ndarray, terms: np.ndarray, sizes: np.ndarray) -> None:
    """Add each weighted column i of a table to `terms[:, places[i]]`, and its absolute value to `sizes`.

    `weights` is (columns, margins), `terms` is (margins, places, rows), and `sizes` is (margins, rows).
    """
    table = table.tocsr() if sparse.issparse(table) else dense(table, np.float64)
    if table.shape != (terms.shape[2], len(weights)):
        raise ModelRaised(f"a step of the model returned the shape {table.shape} for {terms.shape[2]} rows")
    if sparse.issparse(table):
        _add_sparse(table.indptr, table.indices, table.data.astype(float, copy=False), weights, places, terms, sizes)
    else:
        columns = table.T
        columns.flags.writeable = False  # pandas' arrays are read-only, so one compiled kernel then serves all
        _add_dense(columns, weights, places, terms, sizes)


@kernel
def _add_dense(
    columns: np.ndarray, weights: np.ndarray, players: np.ndarray, terms: np.ndarray, sizes: np.ndarray
) -> None:
    for start in range(0, columns.shape[1], 256):  # Blocks of rows stay in the cache, in C or Fortran order.
        for column in range(len(columns)):
            values = columns[column, start : start + 256]
            for margin in range(len(terms)):
                weight = weights[column, margin]
                if weight != 0:
                    term = terms[margin, players[column], start:]
                    size = sizes[margin, start:]
                    for row in range(len(values)):
                        term[row] += weight * values[row]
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
