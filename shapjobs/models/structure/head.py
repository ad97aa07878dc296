"""Splits a model's scores into margins, which are affine in its parts, and the head that remains."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from shapjobs.models.structure.scores import Score, Step

ROUNDING = 8 * float(np.finfo(np.float32).eps)  # the relative error of a step that a library computes in float32

Slot = tuple[Step | None, int]  # (step, index of its output), or (None, index of a margin)


class Mix(NamedTuple):
    """Represents a constant plus a weighted sum of margins and of the outputs of steps."""

    weights: dict[Slot, float]
    constant: float


class Head:
    """Computes a model's outputs from its margins. Building one from the scores also finds those `margins`.

    It takes an array for each margin, and returns an array for each output.
    """

    def __init__(self, scores: Sequence[Score]) -> None:
        self.margins: list[Score] = []
        self._margin_indices: dict[object, int] = {}
        self._steps: dict[Step, list[Mix]] = {}  # each step's inputs, in the order of evaluation
        self.affine = not any(isinstance(source, Step) for score in scores for source, _ in score.weights)
        if self.affine:
            self.margins = list(scores)
            self._outputs = [Mix({(None, output): 1.0}, 0.0) for output in range(len(scores))]
        else:
            self._outputs = list(map(self._as_mix, scores))
        self._needs_float64 = any(  # A step would magnify the float32 rounding of an earlier step.
            step.magnifies and source
            for step, mixes in self._steps.items()
            for mix in mixes
            for source, _ in mix.weights
        )
        self.constants = np.array([mix.constant for mix in self._outputs])
        self.arrays = len(self.margins) + len(self._steps) + len(scores)  # about how many arrays a call holds at once

    def __call__(self, margins: np.ndarray) -> list[np.ndarray]:
        """Return the outputs minus `constants`, which cancel in any difference and would cost float32 digits."""
        values = self._evaluate_steps(margins.astype(np.float64) if self._needs_float64 else margins)
        return [_evaluate_mix(Mix(mix.weights, 0.0), values).astype(margins.dtype, copy=False) for mix in self._outputs]

    def along(self, margins: np.ndarray, axis: int) -> np.ndarray:
        """Apply the head to an array whose `axis` is the margins. In the result, that axis is the outputs."""
        outputs = self(np.moveaxis(margins, axis, 0))
        return np.ascontiguousarray(np.stack(outputs, axis) if len(outputs) > 1 else np.expand_dims(outputs[0], axis))

    def exact(self, margins: np.ndarray) -> np.ndarray:
        """Turn (rows, margins) into (rows, outputs), in float64 and with the constants."""
        return np.transpose(self(margins.T.astype(np.float64))) + self.constants

    def rounding(self, margins: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Bound the outputs' errors, as (rows, outputs), if each margin is off by up to its entry in `errors`."""
        values = self._evaluate_steps(margins.T.astype(np.float64))
        slot_errors: dict[Slot, np.ndarray] = {
            (None, i): error for i, error in enumerate(np.broadcast_to(errors, margins.shape).T)
        }

        def error_of(mix: Mix) -> np.ndarray:
            bounds = {slot: slot_errors[slot] + ROUNDING * np.abs(values[slot]) for slot in mix.weights}
            return _evaluate_mix(Mix({slot: abs(weight) for slot, weight in mix.weights.items()}, 0.0), values | bounds)

        for step, mixes in self._steps.items():
            moved = _propagate_errors(
                step.function, [_evaluate_mix(mix, values) for mix in mixes], list(map(error_of, mixes))
            )
            slot_errors |= {(step, output): amount for output, amount in enumerate(moved)}
        return np.transpose([error_of(mix) + ROUNDING * abs(mix.constant) for mix in self._outputs])

    def _evaluate_steps(self, margins: np.ndarray) -> dict[Slot, np.ndarray]:
        values: dict[Slot, np.ndarray] = {(None, index): margin for index, margin in enumerate(margins)}
        with np.errstate(all="ignore"):
            for step, mixes in self._steps.items():
                results = step.function(*(_evaluate_mix(mix, values) for mix in mixes))
                values |= {(step, output): result for output, result in enumerate(results)}
        return values

    def _as_mix(self, score: Score) -> Mix:
        """Rewrite a score over margins and steps.

        Its parts and its constant become one margin, unless it has no parts.
        """
        weights: dict[Slot, float] = {}
        parts = {}
        for (source, output), weight in score.weights.items():
            if not isinstance(source, Step):
                parts[source, output] = weight
                continue
            weights[source, output] = weight
            if source not in self._steps:
                self._steps[source] = list(map(self._as_mix, source.inputs))
        if not parts:
            return Mix(weights, score.constant)
        index = self._margin_indices.setdefault((frozenset(parts.items()), score.constant), len(self.margins))
        if index == len(self.margins):
            self.margins.append(Score(dict(parts.items()), score.constant))
        return Mix(weights | {(None, index): 1.0}, 0.0)


def _evaluate_mix(mix: Mix, values: dict[Slot, np.ndarray]) -> np.ndarray:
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


def _propagate_errors(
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
