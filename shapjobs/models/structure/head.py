"""Split a model's scores into margins, which are affine in its parts, and the head that remains."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from shapjobs.models.structure.scores import Score, Step

ROUNDING = 8 * float(np.finfo(np.float32).eps)  # of a step, which a library may work out in float32

Slot = tuple[Step | None, int]  # an output of a step, or a margin


class Mix(NamedTuple):
    """Represents a constant plus a weighted sum of margins and of the outputs of steps."""

    weights: dict[Slot, float]
    constant: float


class Head:
    """Represents the function from margins to outputs.

    It takes an array for each margin, and returns one for each output.
    """

    def __init__(self, scores: Sequence[Score]) -> None:
        self.margins: list[Score] = []
        self._numbers: dict[object, int] = {}
        self._steps: dict[Step, list[Mix]] = {}  # each after those that it needs
        self.affine = not any(isinstance(source, Step) for score in scores for source, _ in score.weights)
        if self.affine:
            self.margins = list(scores)
            self._outputs = [Mix({(None, output): 1.0}, 0.0) for output in range(len(scores))]
        else:
            self._outputs = list(map(self._mix, scores))
        self._needs_float64 = any(
            step.magnifies and source
            for step, mixes in self._steps.items()
            for mix in mixes
            for source, _ in mix.weights
        )
        self.constants = np.array([mix.constant for mix in self._outputs])
        self.arrays = len(self.margins) + len(self._steps) + len(scores)  # about how many it holds at once

    def __call__(self, margins: np.ndarray) -> list[np.ndarray]:
        """Return the outputs less `constants`, which no difference needs and which would cost float32 its digits."""
        values = self._values(margins.astype(np.float64) if self._needs_float64 else margins)
        return [_mixed(Mix(mix.weights, 0.0), values).astype(margins.dtype, copy=False) for mix in self._outputs]

    def along(self, margins: np.ndarray, axis: int) -> np.ndarray:
        """Apply the head to an array that has the margins along one axis, where the result has the outputs."""
        outputs = self(np.moveaxis(margins, axis, 0))
        return np.ascontiguousarray(np.stack(outputs, axis) if len(outputs) > 1 else np.expand_dims(outputs[0], axis))

    def exact(self, margins: np.ndarray) -> np.ndarray:
        """Turn (rows, margins) into (rows, outputs), in float64 and with the constants."""
        return np.transpose(self(margins.T.astype(np.float64))) + self.constants

    def rounding(self, margins: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Return how far the outputs may stray if each margin is off by up to its error, as (rows, outputs)."""
        values = self._values(margins.T.astype(np.float64))
        strays: dict[Slot, np.ndarray] = {
            (None, i): error for i, error in enumerate(np.broadcast_to(errors, margins.shape).T)
        }

        def stray(mix: Mix) -> np.ndarray:
            bounds = {slot: strays[slot] + ROUNDING * np.abs(values[slot]) for slot in mix.weights}
            return _mixed(Mix({slot: abs(weight) for slot, weight in mix.weights.items()}, 0.0), values | bounds)

        for step, mixes in self._steps.items():
            moved = _moved(step.function, [_mixed(mix, values) for mix in mixes], list(map(stray, mixes)))
            strays |= {(step, output): amount for output, amount in enumerate(moved)}
        return np.transpose([stray(mix) + ROUNDING * abs(mix.constant) for mix in self._outputs])

    def _values(self, margins: np.ndarray) -> dict[Slot, np.ndarray]:
        values: dict[Slot, np.ndarray] = {(None, number): margin for number, margin in enumerate(margins)}
        with np.errstate(all="ignore"):
            for step, mixes in self._steps.items():
                answers = step.function(*(_mixed(mix, values) for mix in mixes))
                values |= {(step, output): answer for output, answer in enumerate(answers)}
        return values

    def _mix(self, score: Score) -> Mix:
        weights: dict[Slot, float] = {}
        parts = {}
        for (source, output), weight in score.weights.items():
            if not isinstance(source, Step):
                parts[source, output] = weight
                continue
            weights[source, output] = weight
            if source not in self._steps:
                self._steps[source] = list(map(self._mix, source.inputs))
        if not parts:
            return Mix(weights, score.constant)
        number = self._numbers.setdefault((frozenset(parts.items()), score.constant), len(self.margins))
        if number == len(self.margins):
            self.margins.append(Score(dict(parts.items()), score.constant))
        return Mix(weights | {(None, number): 1.0}, 0.0)


def _mixed(mix: Mix, values: dict[Slot, np.ndarray]) -> np.ndarray:
    if not mix.weights:
        return np.full_like(values[None, 0], mix.constant)
    (slot, weight), *others = mix.weights.items()
    if weight == 1 and not others and not mix.constant:
        return values[slot]
    mixed = values[slot] * weight
    for slot, weight in others:
        mixed += values[slot] * weight
    if mix.constant:
        mixed += mix.constant
    return mixed


def _moved(
    function: Callable[..., Sequence[np.ndarray]], inputs: list[np.ndarray], errors: list[np.ndarray]
) -> np.ndarray:
    """Return how far each output moves when the inputs are nudged either way, one by one."""
    with np.errstate(all="ignore"):
        centre = np.array(function(*inputs))
        moved = 0.0
        for i, error in enumerate(errors):
            nudged = (function(*inputs[:i], inputs[i] + sign * error, *inputs[i + 1 :]) for sign in (-1, 1))
            moved = moved + np.fmax(*(np.abs(np.array(outputs) - centre) for outputs in nudged))
    return np.asarray(moved)
