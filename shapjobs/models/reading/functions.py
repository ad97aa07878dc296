"""Functions of scores. Where one undoes another, both are left out, so that what is affine is seen to be."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from shapjobs.errors import running_model
from shapjobs.models.reading import elementwise
from shapjobs.models.reading.scores import Score, Step, outputs_of, total

SMALLEST_SHARE = 1e-6


def apply(function: Callable[[np.ndarray], np.ndarray], score: Score) -> Score:
    return outputs_of(Step(lambda x: [function(x)], (score,)), 1)[0]


def sigmoid(score: Score) -> Score:
    return outputs_of(Step(_sigmoid, (score,)), 1)[0]


def exp(score: Score) -> Score:
    return outputs_of(Step(_exp, (score,)), 1)[0]


def softmax(scores: Sequence[Score]) -> list[Score]:
    if len(scores) == 2:
        return both_classes(sigmoid(scores[1] - scores[0]))
    return outputs_of(Step(elementwise.softmax, tuple(scores)), len(scores))


def normalised(scores: Sequence[Score]) -> list[Score]:
    return outputs_of(Step(elementwise.normalised, tuple(scores)), len(scores))


def polyline(score: Score, knots: np.ndarray, heights: np.ndarray) -> Score:
    return outputs_of(Step(elementwise.Polyline(knots, heights), (score,)), 1)[0]


def both_classes(probability: Score) -> list[Score]:
    return [-probability + 1, probability]


def without_dust(probability: Score) -> Score:
    """For a logarithm. A forest's share of votes that is all but 0 or 1 differs from it only by rounding."""
    if any(isinstance(source, Step) for source, _ in probability.weights):
        return probability
    return apply(lambda p: np.where(np.minimum(p, 1 - p) < SMALLEST_SHARE, np.clip(p, 0, 1).round(), p), probability)


def logit(probability: Score) -> Score:
    steps = [source for source, _ in probability.weights if isinstance(source, Step) and source.function is _sigmoid]
    weights = list(probability.weights.values())
    blend = len(steps) == len(weights) and min(weights, default=0) > 0 and math.isclose(sum(weights), 1)
    if not blend or probability.constant:
        return apply(_logit, without_dust(probability))
    if len(steps) == 1:
        return steps[0].inputs[0]
    # The other class's probability is summed for itself: in float32, 1 - p would keep few of its digits.
    others = (outputs_of(Step(_other_class, step.inputs), 1)[0] for step in steps)
    other = total(score * weight for score, weight in zip(others, weights, strict=True))
    return outputs_of(Step(_log_ratio, (probability, other)), 1)[0]


def call(function: Callable[[np.ndarray], np.ndarray], scores: Sequence[Score], outputs: int) -> list[Score]:
    """Any function from a matrix with a column for each score to one with a column for each output."""

    def on_arrays(*arrays: np.ndarray) -> list[np.ndarray]:
        matrix = np.column_stack([array.ravel() for array in arrays]).astype(np.float64)
        with running_model():
            answer = np.asarray(function(matrix), arrays[0].dtype).reshape(len(matrix), outputs)
        return [column.reshape(arrays[0].shape) for column in answer.T]

    return outputs_of(Step(on_arrays, tuple(scores)), outputs)


@dataclass(frozen=True)
class Link:
    """From a raw margin, times `factor`, to the scale of the label. Named by its inverse."""

    kind: Literal["identity", "sigmoid", "softmax", "exp", "softplus", "signed square"] = "identity"
    factor: float = 1.0

    def of(self, margins: Sequence[Score]) -> list[Score]:
        scaled = [margin * self.factor for margin in margins]
        if self.kind == "softmax":
            return softmax(scaled)
        functions: dict[str, Callable[[Score], Score]] = {
            "identity": lambda score: score,
            "sigmoid": sigmoid,
            "exp": exp,
            "softplus": lambda score: apply(lambda x: np.log1p(elementwise.exp(x)), score),
            "signed square": lambda score: apply(lambda x: x * np.abs(x), score),
        }
        return list(map(functions[self.kind], scaled))


def _sigmoid(x: np.ndarray) -> list[np.ndarray]:
    return [elementwise.sigmoid(x)]


def _other_class(x: np.ndarray) -> list[np.ndarray]:
    return [elementwise.sigmoid(x, -1)]


def _exp(x: np.ndarray) -> list[np.ndarray]:
    return [elementwise.exp(x)]


def _log_ratio(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    return [np.log(first / second)]


def _logit(p: np.ndarray) -> np.ndarray:
    return np.log(p / (1 - p))
