"""Combines the outputs of a loss model into each row's loss at its label. models/wrappers/loss.py has the algebra."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import as_numbers, decoded
from shapjobs.errors import listed
from shapjobs.models.encoding.rows import Problem, Problems, note_problem
from shapjobs.models.model import Model, plain_label
from shapjobs.models.wrappers.difference import Difference
from shapjobs.models.wrappers.loss import Centre, Loss
from shapjobs.solvers.attributions import Attributions

MOST_CORRELATION = 0.95  # Standard errors have floors, so two may seem to cancel better than they do.


class LossLabels:
    """Reads each row's true label, and gives the attributions of the loss at that label."""

    def __init__(self, model: Model, target: float | None) -> None:
        loss = model.predictor.sides[0].predictor if isinstance(model.predictor, Difference) else model.predictor
        assert isinstance(loss, Loss)
        self._model = model
        self._loss = loss
        self._target = target
        self._name = str(model.spec.label_column)

    def read(self, table: pa.Table, problems: Problems) -> np.ndarray:
        """Return each row's label or, for a classifier, the index of its class. Note the rows without a valid one."""
        column = decoded(table[self._name])
        if self._loss.kind == "squared":
            labels = as_numbers(column, self._name)
            note_problem(problems, ~np.isfinite(labels), self._name, f"the label {self._name!r} is missing or infinite")
            return labels
        index_of = {plain_label(name): index for index, name in enumerate(self._model.classes)}
        distinct = pc.unique(column)
        class_of_distinct = np.array([index_of.get(plain_label(label), -1) for label in distinct.to_pylist()], np.int64)
        labels = class_of_distinct[pc.index_in(column, distinct).to_numpy()]
        for row in np.flatnonzero(labels < 0).tolist():
            fault = f"the label {column[row].as_py()!r} is not among the classes {listed(self._model.classes)}"
            problems.setdefault(row, Problem(fault, self._name))
        return labels

    def at_labels(self, attributions: Attributions, labels: np.ndarray) -> Attributions:
        """Reduce the attributions of all outputs to those of each row's loss."""
        loss = _pick_class(attributions, labels) if self._loss.kind == "log" else self._combine(attributions, labels)
        errors = [
            amounts.max(axis=(1, 2), initial=0) for amounts in (loss.errors, loss.pair_errors) if amounts is not None
        ]
        return replace(loss, stopped_short=np.max(errors, axis=0) > self._target) if errors and self._target else loss

    def amounts_at_labels(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return each row's loss at its own label, as (rows, 1), from its predictions or its base values."""
        if self._loss.kind == "log":
            return outputs[np.arange(len(labels)), labels][:, None]
        weight = self._line_weights(labels)
        amounts = outputs[:, :1] + weight * outputs[:, 1:2]
        if self._model.predictor is not self._loss:  # between two models, the terms below cancel
            return amounts
        points = self._model.spec.points  # Each output includes the points' offset, which must count only once.
        distance = labels - (self._loss.centre or Centre()).value
        return amounts + (
            self._model.scale.factor * np.square(distance)[:, None] - weight * (points.offset if points else 0)
        )

    def _line_weights(self, labels: np.ndarray) -> np.ndarray:
        """Return the weight that each row's label gives the output "line" of a squared loss, as (rows, 1)."""
        centre = self._loss.centre or Centre()
        return (-2 * (labels - centre.value) / centre.spread)[:, None]

    def _combine(self, attributions: Attributions, labels: np.ndarray) -> Attributions:
        """Add up the two outputs of a squared loss, with the weight that each row's label gives the second."""
        weight = self._line_weights(labels)

        def amounts(by_output: np.ndarray | None) -> np.ndarray | None:
            return None if by_output is None else by_output[:, :1] + weight[:, :, None] * by_output[:, 1:2]

        def errors(by_output: np.ndarray | None) -> np.ndarray | None:
            if by_output is None:
                return None
            square, line, both = np.split(by_output.astype(np.float64), 3, axis=1)
            most = 2 * MOST_CORRELATION * square * line
            twice_covariance = np.clip(both**2 - square**2 - line**2, -most, most)
            return np.sqrt(square**2 + weight[:, :, None] * twice_covariance + (weight[:, :, None] * line) ** 2)

        return replace(
            attributions,
            prediction=self.amounts_at_labels(attributions.prediction, labels),
            base_value=self.amounts_at_labels(attributions.base_value, labels),
            values=attributions.values[:, :1] + weight[:, :, None] * attributions.values[:, 1:2],
            errors=errors(attributions.errors),
            tolerance=attributions.tolerance[:, :1],
            pairs=amounts(attributions.pairs),
            pair_errors=errors(attributions.pair_errors),
        )


def _pick_class(attributions: Attributions, classes: np.ndarray) -> Attributions:
    """Keep for each row only the output of its true class."""
    by_output = ("prediction", "base_value", "values", "errors", "tolerance", "pairs", "pair_errors")
    arrays = {name: getattr(attributions, name) for name in by_output if getattr(attributions, name) is not None}
    return replace(
        attributions, **{name: array[np.arange(len(classes)), classes][:, None] for name, array in arrays.items()}
    )
