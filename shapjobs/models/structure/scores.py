"""Defines the expressions with which a family describes its model: weighted sums of parts and of steps.

A part reads a table of inputs, as trees and terms do. A step is a function of other scores.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from shapjobs.models.structure.forest import Forest
from shapjobs.models.structure.inputs import Inputs
from shapjobs.models.structure.lookups import LookupTrees
from shapjobs.models.structure.network import Network


@dataclass(frozen=True, eq=False)
class Trees:
    """Represents a part that sums trees. The forest's column i is the column `columns[i]` of a dense matrix."""

    forest: Forest
    inputs: Inputs
    columns: np.ndarray

    @property
    def outputs(self) -> int:
        return len(self.forest.bias)


@dataclass(frozen=True, eq=False)
class Terms:
    """Represents a part that is a weighted sum of the columns of a matrix."""

    weights: np.ndarray  # (columns, outputs)
    inputs: Inputs

    @property
    def outputs(self) -> int:
        return self.weights.shape[1]


@dataclass(frozen=True, eq=False)
class Quadratic:
    """Represents a part that is a weighted sum of the products of two columns of a matrix."""

    weights: np.ndarray  # (outputs, columns, columns), symmetric
    inputs: Inputs

    @property
    def outputs(self) -> int:
        return len(self.weights)


@dataclass(frozen=True, eq=False)
class Step:
    """Represents a function that is not affine. It takes an array for each input, and returns one for each output."""

    function: Callable[..., Sequence[np.ndarray]]
    inputs: tuple["Score", ...]
    magnifies: bool = False  # whether it can tell apart probabilities that float32 cannot, such as those near 1


Part = Trees | Terms | Quadratic | LookupTrees | Network
Source = Part | Step


@dataclass(frozen=True, eq=False)
class Score:
    """Represents a constant plus a weighted sum of the outputs of parts and steps."""

    weights: dict[tuple[Source, int], float] = field(default_factory=dict)  # by source, and index of its output
    constant: float = 0.0

    def __add__(self, other: "Score | float") -> "Score":
        return total([self, other if isinstance(other, Score) else Score({}, float(other))])

    def __mul__(self, factor: float) -> "Score":
        weights = {key: float(weight * factor) for key, weight in self.weights.items()}
        return Score(weights, float(self.constant * factor))

    def __neg__(self) -> "Score":
        return self * -1

    def __sub__(self, other: "Score | float") -> "Score":
        return self + -other


def total(scores: Iterable[Score]) -> Score:
    weights: dict[tuple[Source, int], float] = {}
    constant = 0.0
    for score in scores:
        constant += score.constant
        for key, weight in score.weights.items():
            weights[key] = weights.get(key, 0.0) + weight
    return Score({key: weight for key, weight in weights.items() if weight}, constant)


def mean(members: Sequence[Sequence[Score]], weights: Sequence[float] | np.ndarray | None = None) -> list[Score]:
    """Describe the weighted mean of some members' scores, output by output."""
    shares = np.ones(len(members)) if weights is None else np.asarray(weights, float)
    shares = shares / shares.sum()
    outputs = zip(*members, strict=True)
    return [total(score * share for score, share in zip(scores, shares, strict=True)) for scores in outputs]


def outputs_of(source: Source, count: int) -> list[Score]:
    return [Score({(source, output): 1.0}) for output in range(count)]


def trees(forest: Forest, inputs: Inputs, columns: np.ndarray | None = None) -> list[Score]:
    part = Trees(forest, inputs, np.arange(len(forest.owner)) if columns is None else columns)
    return outputs_of(part, len(forest.bias))


def net(network: Network) -> list[Score]:
    """Describe a net's outputs. One that has no activation is a sum of terms, and so is exact."""
    first, *others = network.scaled(1).layers
    return outputs_of(network, network.outputs) if others else terms(first.weights, first.bias, network.inputs)


def terms(weights: np.ndarray, bias: np.ndarray | float, inputs: Inputs) -> list[Score]:
    weights = np.asarray(weights, np.float64)
    scores = (
        inputs.polynomial.weighed(weights)
        if inputs.polynomial
        else outputs_of(Terms(weights, inputs), weights.shape[1])
    )
    return [score + constant for score, constant in zip(scores, np.broadcast_to(bias, len(scores)), strict=True)]


def rebased(scores: Sequence[Score], own_rows: Inputs) -> list[Score]:
    """Rewrite one model's scores to read the rows of a larger model, such as a difference.

    `own_rows` makes the smaller model's `Rows` from the larger model's.
    """

    @cache
    def inputs(old: Inputs) -> Inputs:
        source = inputs(old.source) if old.source else own_rows
        reads = tuple(frozenset(own_rows.owners[list(features)].tolist()) for features in old.reads)
        return replace(old, source=source, reads=reads, polynomial=None)

    @cache
    def source(old: Source) -> Source:
        if isinstance(old, Step):
            return replace(old, inputs=tuple(map(score, old.inputs)))
        return replace(old, inputs=inputs(old.inputs))

    def score(old: Score) -> Score:
        return Score({(source(part), output): weight for (part, output), weight in old.weights.items()}, old.constant)

    return list(map(score, scores))
