"""From the outputs as which a loss is solved to each row's own loss. models/wrappers/loss.py has the algebra."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import as_numbers, decoded
from shapjobs.errors import listed
from shapjobs.models.encoding.rows import note
from shapjobs.models.model import Model, plain_label
from shapjobs.models.wrappers.difference import Difference
from shapjobs.models.wrappers.loss import Centre, Loss
from shapjobs.solvers.attributions import Attributions

MOST_CORRELATION = 0.95  # errors have floors, so they may seem to cancel better than they do


class LossLabels:
    def __init__(self, model: Model, target: float | None) -> None:
        loss = model.predictor.sides[0].predictor if isinstance(model.predictor, Difference) else model.predictor
        assert isinstance(loss, Loss)
        self._model = model
        self._loss = loss
        self._target = target
        self._name = str(model.spec.label_column)

    def read(self, table: pa.Table, problems: dict[int, str]) -> np.ndarray:
        """Each row's label or, for a classifier, its class's number."""
        column = decoded(table[self._name])
        if self._loss.kind == "squared":
            labels = as_numbers(column, self._name)
            note(problems, ~np.isfinite(labels), f"the label {self._name!r} is missing or infinite")
            return labels
        number = {plain_label(name): place for place, name in enumerate(self._model.classes)}
        distinct = pc.unique(column)
        places = np.array([number.get(plain_label(each), -1) for each in distinct.to_pylist()], np.int64)
        labels = places[pc.index_in(column, distinct).to_numpy()]
        for row in np.flatnonzero(labels < 0).tolist():
            fault = f"the label {column[row].as_py()!r} is not among the classes {listed(self._model.classes)}"
            problems.setdefault(row, fault)
        return labels

    def own(self, attributions: Attributions, labels: np.ndarray) -> Attributions:
        found = _picked(attributions, labels) if self._loss.kind == "log" else self._combined(attributions, labels)
        errors = [each.max(axis=(1, 2), initial=0) for each in (found.errors, found.pair_errors) if each is not None]
        return replace(found, stopped_short=np.max(errors, axis=0) > self._target) if errors and self._target else found

    def own_amounts(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return each row's loss at its own label, as (rows, 1), from its predictions or its base values."""
        if self._loss.kind == "log":
            return outputs[np.arange(len(labels)), labels][:, None]
        weight = self._weights(labels)
        amounts = outputs[:, :1] + weight * outputs[:, 1:2]
        if self._model.predictor is not self._loss:  # between two models, the terms below cancel
            return amounts
        points = self._model.spec.points  # each output has had their offset added
        distance = labels - (self._loss.centre or Centre()).value
        return amounts + (
            self._model.scale.factor * np.square(distance)[:, None] - weight * (points.offset if points else 0)
        )

    def _weights(self, labels: np.ndarray) -> np.ndarray:
        centre = self._loss.centre or Centre()
        return (-2 * (labels - centre.value) / centre.spread)[:, None]

    def _combined(self, attributions: Attributions, labels: np.ndarray) -> Attributions:
        weight = self._weights(labels)

        def amounts(each: np.ndarray | None) -> np.ndarray | None:
            return None if each is None else each[:, :1] + weight[:, :, None] * each[:, 1:2]

        def errors(each: np.ndarray | None) -> np.ndarray | None:
            if each is None:
                return None
            square, line, both = np.split(each.astype(np.float64), 3, axis=1)
            most = 2 * MOST_CORRELATION * square * line
            joint = np.clip(both**2 - square**2 - line**2, -most, most)
            return np.sqrt(square**2 + weight[:, :, None] * joint + (weight[:, :, None] * line) ** 2)

        return replace(
            attributions,
            prediction=self.own_amounts(attributions.prediction, labels),
            base_value=self.own_amounts(attributions.base_value, labels),
            values=attributions.values[:, :1] + weight[:, :, None] * attributions.values[:, 1:2],
            errors=errors(attributions.errors),
            tolerance=attributions.tolerance[:, :1],
            pairs=amounts(attributions.pairs),
            pair_errors=errors(attributions.pair_errors),
        )


def _picked(attributions: Attributions, classes: np.ndarray) -> Attributions:
    by_output = ("prediction", "base_value", "values", "errors", "tolerance", "pairs", "pair_errors")
    arrays = {name: getattr(attributions, name) for name in by_output if getattr(attributions, name) is not None}
    return replace(
        attributions, **{name: each[np.arange(len(classes)), classes][:, None] for name, each in arrays.items()}
    )
