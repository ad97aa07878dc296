"""Defines functions of scores. A function cancels its inverse, so that an affine model is recognised as such."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from shapjobs.errors import running_model
from shapjobs.models.structure import elementwise
from shapjobs.models.structure.scores import Score, Source, Step, outputs_of, total

VOTE_ROUNDING = 3e-6  # the rounding error that a float32 sum of leaves may leave in a share of votes that should be 0


def apply(function: Callable[[np.ndarray], np.ndarray], score: Score) -> Score:
    """Describe any function of one score."""
    return outputs_of(Step(lambda x: [function(x)], (score,), magnifies=True), 1)[0]


def sigmoid(score: Score) -> Score:
    return outputs_of(Step(_sigmoid, (score,)), 1)[0]


def exp(score: Score) -> Score:
    return outputs_of(Step(_exp, (score,)), 1)[0]


def softmax(scores: Sequence[Score]) -> list[Score]:
    if len(scores) == 2:
        return both_classes(sigmoid(scores[1] - scores[0]))
    return outputs_of(Step(elementwise.softmax, tuple(scores)), len(scores))


def normalised(scores: Sequence[Score], otherwise: float) -> list[Score]:
    """Describe each score's share of the total. Where the total is 0, each share is `otherwise`.

    A total within rounding error of 0 counts as 0, unless it is a sum of sigmoids, which are always positive.
    """
    least = (
        0.0
        if all(_is_sigmoid(source) for score in scores for source, _ in score.weights)
        else VOTE_ROUNDING * len(scores)
    )
    function = partial(elementwise.normalised, least=least, otherwise=otherwise)
    return outputs_of(Step(function, tuple(scores)), len(scores))


def polyline(score: Score, knots: np.ndarray, heights: np.ndarray) -> Score:
    return outputs_of(Step(elementwise.Polyline(knots, heights), (score,), magnifies=True), 1)[0]


def both_classes(probability: Score) -> list[Score]:
    return [-probability + 1, probability]


def votes_in(probability: Score) -> bool:
    """Say whether part of a probability is a sum of leaves, such as a forest's share of votes."""
    return not all(isinstance(source, Step) for source, _ in probability.weights)


def snap_votes(probability: Score) -> Score:
    """Round votes that are all but unanimous to 0 or 1, since a logarithm would magnify their rounding."""
    if not votes_in(probability):
        return probability
    rest = Score({key: weight for key, weight in probability.weights.items() if isinstance(key[0], Step)})
    least = -sum(min(w, 0) for w in rest.weights.values())
    most = 1 - sum(max(w, 0) for w in rest.weights.values())

    def cleaned(votes: np.ndarray) -> np.ndarray:
        return np.where(votes < least + VOTE_ROUNDING, least, np.where(votes > most - VOTE_ROUNDING, most, votes))

    return apply(cleaned, probability - rest) + rest


def logit(probability: Score) -> Score:
    """Describe the log-odds of a probability. The log-odds of a single sigmoid are simply its input."""
    steps = [source for source, _ in probability.weights if isinstance(source, Step) and _is_sigmoid(source)]
    weights = list(probability.weights.values())
    is_mean_of_sigmoids = len(steps) == len(weights) and min(weights, default=0) > 0 and math.isclose(sum(weights), 1)
    if not is_mean_of_sigmoids or probability.constant:
        return apply(_logit, snap_votes(probability))
    if len(steps) == 1:
        return steps[0].inputs[0]
    # The other class's probability is summed separately: in float32, 1 - p would keep few of its digits.
    others = (outputs_of(Step(_other_class, step.inputs), 1)[0] for step in steps)
    other = total(score * weight for score, weight in zip(others, weights, strict=True))
    return outputs_of(Step(_log_ratio, (probability, other)), 1)[0]


def call(function: Callable[[np.ndarray], np.ndarray], scores: Sequence[Score], outputs: int) -> list[Score]:
    """Describe any function from a matrix with a column for each score to one with a column for each output."""

    def on_arrays(*arrays: np.ndarray) -> list[np.ndarray]:
        matrix = np.column_stack([array.ravel() for array in arrays]).astype(np.float64)
        with running_model():
            result = np.asarray(function(matrix), arrays[0].dtype).reshape(len(matrix), outputs)
        return [column.reshape(arrays[0].shape) for column in result.T]

    return outputs_of(Step(on_arrays, tuple(scores), magnifies=True), outputs)


@dataclass(frozen=True)
class Link:
    """Maps a raw margin, times `factor`, to the scale of the label.

    `kind` names that function, which statisticians call the inverse link: "exp" is the log link.
    """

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

    def on_numbers(self, margins: np.ndarray) -> np.ndarray:
        """Apply the link to an array of shape (rows, outputs)."""
        from scipy import special

        functions: dict[str, Callable[[np.ndarray], np.ndarray]] = {
            "identity": lambda x: x,
            "sigmoid": special.expit,
            "softmax": lambda x: special.softmax(x, axis=1),
            "exp": np.exp,
            "softplus": lambda x: np.logaddexp(0, x),
            "signed square": lambda x: x * np.abs(x),
        }
        return functions[self.kind](self.factor * margins)


def _is_sigmoid(source: Source) -> bool:
    return isinstance(source, Step) and source.function is _sigmoid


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
