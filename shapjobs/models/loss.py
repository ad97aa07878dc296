"""A model's loss against each row's own label.

Solvers play one game for all rows, so the label stays out of it. A classifier gets an output for each class, the loss
if that were the label. A squared error is (f − c)² − 2 (y − c) (f − c) + (y − c)² for any c, which is linear in y but
for a constant. So its first two terms are outputs, and their sum is a third, whose error tells how theirs go together.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shapjobs.config.model import ModelSpec
from shapjobs.errors import JobRefused
from shapjobs.models.base import Model, Rows
from shapjobs.models.reading.functions import without_dust
from shapjobs.models.reading.head import ROUNDING
from shapjobs.models.reading.inputs import NotUnderstood
from shapjobs.models.reading.scores import Score, Step, outputs_of

LEAST_PROBABILITY = float(np.finfo(np.float64).eps)  # where scikit-learn's log_loss clips too


@dataclass
class Centre:
    """The c above, and the spread that makes the second term as large as the first. Two sides share one."""

    value: float | None = None
    spread: float = 1.0


class Loss(Model):
    def __init__(self, spec: ModelSpec, model: Model, centre: Centre) -> None:
        """`model` gives its response."""
        if not (spec.loss or model.knows_its_kind):
            raise JobRefused("say what a function's loss is: model.loss: log for probabilities, or squared.")
        self.kind = spec.loss or ("log" if model.has_probability else "squared")
        if self.kind == "log" and not model.has_probability:
            raise JobRefused("model.loss is log, but this model gives no probability.")
        super().__init__(spec, model.features, [])
        self._model, self.centre = model, centre
        for name in ("library", "holds_gil", "has_cover", "takes_frames", "levels", "categorical"):
            setattr(self, name, getattr(model, name))
        self._name_outputs()

    def _name_outputs(self) -> None:
        model = self._model
        if len(model.outputs) > 1 and (self.kind == "squared" or (model.link and model.link.kind == "sigmoid")):
            raise JobRefused(f"a loss needs one label for a row, but this model has {len(model.outputs)} targets.")
        self.classes = list(model.outputs) if len(model.outputs) > 1 else model.classes
        self.outputs = tuple(self.classes) if self.kind == "log" else ("square", "line", "both")

    def encode(self, table: pa.Table, like: Rows | None = None) -> Rows:
        self._model.forms, self._model.repack = self.forms, self.repack
        return self._model.encode(table, like)

    def as_given(self, table: pa.Table, rows: Rows, own: pd.DataFrame | None) -> pd.DataFrame | None:
        return self._model.as_given(table, rows, own)

    def coded(self, rows: Rows) -> np.ndarray:
        return self._model.coded(rows)

    def scorers(self, rows: Rows) -> list[tuple[Model, Rows]]:
        return [(self._model, rows)]

    def check_assumptions(self, typical_rows: Callable[[], pa.Table]) -> None:
        self._model.check_assumptions(typical_rows)

    def calibrate(self, rows: Rows) -> None:
        if self.kind == "squared" and self.centre.value is None:
            responses = self._model.predict(rows)
            self.centre.value = float(responses.mean())
            self.centre.spread = float(2 * responses.std() or abs(responses.mean()) or 1)

    def predict(self, rows: Rows) -> np.ndarray:
        model, link = self._model, self._model.link
        if self.kind == "squared":
            losses = self._squares(model.predict(rows)[:, 0])
        elif link and link.kind in ("sigmoid", "softmax"):  # a probability near 1 has lost most of its digits
            losses = _from_margins(*(link.factor * model.score(rows, False).astype(np.float64)).T)
        else:
            losses = _from_probabilities(*model.predict(rows).T)
        self._name_outputs()
        self.jitter = model.jitter
        return self.scale.in_points(np.transpose(losses))

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        return self.predict(rows)

    def rounding(self, predictions: np.ndarray) -> np.ndarray:
        link = self._model.link
        if self.kind == "squared" or (link and link.kind in ("sigmoid", "softmax")):
            return np.zeros((1, predictions.shape[1]))
        return ROUNDING * abs(self.scale.factor) * np.exp(np.minimum(self.scale.from_points(predictions), 12))

    def read(self) -> None:
        self._read_from(lambda: [self.scale.in_points(score) for score in self._described()])

    def _described(self) -> Sequence[Score]:
        model, link = self._model, self._model.link
        if not model.reading:
            raise NotUnderstood(model.obstacle)
        self._name_outputs()
        if self.kind == "squared":
            return outputs_of(Step(self._squares, tuple(model.reading.scores)), 3)
        if link and link.kind in ("sigmoid", "softmax"):
            margins = tuple(margin * link.factor for margin in model.describe(False))
            return outputs_of(Step(_from_margins, margins), len(self.outputs))
        shares = tuple(map(without_dust, model.reading.scores))
        return outputs_of(Step(_from_probabilities, shares, magnifies=True), len(self.outputs))

    def _squares(self, response: np.ndarray) -> list[np.ndarray]:
        error = response - (self.centre.value or 0.0)
        square, line = error * error, self.centre.spread * error
        return [square, line, square + line]


def _from_margins(*margins: Any) -> list[np.ndarray]:
    if len(margins) == 1:
        common = np.log1p(np.exp(-np.abs(margins[0])))
        return [common + np.maximum(margins[0], 0), common - np.minimum(margins[0], 0)]
    largest = np.max(margins, axis=0)
    total = largest + np.log(sum(np.exp(margin - largest) for margin in margins))
    return [total - margin for margin in margins]


def _from_probabilities(*shares: np.ndarray) -> list[np.ndarray]:
    each = (1 - shares[0], shares[0]) if len(shares) == 1 else shares
    return [-np.log(np.maximum(share, LEAST_PROBABILITY)) for share in each]
