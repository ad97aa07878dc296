"""From the outputs as which a loss is solved to each row's own loss. models/loss.py has the algebra."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import as_numbers, decoded, is_number
from shapjobs.errors import listed
from shapjobs.models.base import Model, note, plain_label
from shapjobs.models.difference import Difference
from shapjobs.models.loss import Loss
from shapjobs.solvers.credits import Credits

MOST_CORRELATION = 0.95  # errors have floors, so they may seem to cancel better than they do


class Labels:
    def __init__(self, model: Model, target: float | None) -> None:
        loss = model.first if isinstance(model, Difference) else model
        assert isinstance(loss, Loss)
        self._model, self._loss, self._target, self._name = model, loss, target, str(model.spec.label_column)

    def read(self, table: pa.Table, problems: dict[int, str]) -> np.ndarray:
        """Each row's label or, for a classifier, its class's number."""
        column = decoded(table[self._name])
        if self._loss.kind == "squared":
            labels = as_numbers(column, self._name)
            note(problems, ~np.isfinite(labels), f"the label {self._name!r} is missing or infinite")
            return labels
        number = {plain_label(name): place for place, name in enumerate(self._loss.classes)}
        distinct = pc.unique(column)
        places = np.array([number.get(plain_label(each), -1) for each in distinct.to_pylist()], np.int64)
        labels = places[pc.index_in(column, distinct).to_numpy()]
        for row in np.flatnonzero(labels < 0).tolist():
            fault = f"the label {column[row].as_py()!r} is not among the classes {listed(self._loss.classes)}"
            problems.setdefault(row, fault)
        return labels

    def own(self, credits: Credits, labels: np.ndarray) -> Credits:
        found = _picked(credits, labels) if self._loss.kind == "log" else self._combined(credits, labels)
        errors = [each.max(axis=(1, 2), initial=0) for each in (found.errors, found.pair_errors) if each is not None]
        return replace(found, stopped_short=np.max(errors, axis=0) > self._target) if errors and self._target else found

    def _combined(self, credits: Credits, labels: np.ndarray) -> Credits:
        centre, points = self._loss.centre, self._model.spec.points
        distance = labels - (centre.value or 0.0)
        weight = (-2 * distance / centre.spread)[:, None]
        # Each output has had the points' offset added. Between two models it cancels, and so does the last term.
        constant = self._model.scale.factor * np.square(distance)[:, None] - weight * (points.offset if points else 0)
        constant *= self._model is self._loss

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
            credits,
            prediction=credits.prediction[:, :1] + weight * credits.prediction[:, 1:2] + constant,
            base_value=credits.base_value[:, :1] + weight * credits.base_value[:, 1:2] + constant,
            values=credits.values[:, :1] + weight[:, :, None] * credits.values[:, 1:2],
            errors=errors(credits.errors),
            tolerance=credits.tolerance[:, :1],
            pairs=amounts(credits.pairs),
            pair_errors=errors(credits.pair_errors),
        )


def have_come(column: pa.ChunkedArray) -> np.ndarray:
    return ~pc.is_null(decoded(column), nan_is_null=is_number(column.type)).to_numpy()


def _picked(credits: Credits, classes: np.ndarray) -> Credits:
    by_output = ("prediction", "base_value", "values", "errors", "tolerance", "pairs", "pair_errors")
    arrays = {name: getattr(credits, name) for name in by_output if getattr(credits, name) is not None}
    return replace(credits, **{name: each[np.arange(len(classes)), classes][:, None] for name, each in arrays.items()})
