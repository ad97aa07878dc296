"""Defines a model's loss against each row's own label.

Solvers play one game for all rows, so the label stays out of the game. A classifier gets an output for each class: the
loss if that class were the label.

A squared error is (f − c)² − 2 (y − c) (f − c) + (y − c)², for a prediction f, a label y and any centre c. Its outputs
are "square", (f − c)², and "line", a multiple of f − c, which `explainer/labels.py` combines for each label. A third,
"both", is their sum: its standard error reveals the covariance of the other two.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.model import FLOAT32_JITTER, Model, Predictor
from shapjobs.models.structure.functions import snap_votes
from shapjobs.models.structure.head import ROUNDING
from shapjobs.models.structure.inputs import Unsupported
from shapjobs.models.structure.scores import Score, Step, outputs_of

LEAST_PROBABILITY = float(np.finfo(np.float64).eps)  # where scikit-learn's log_loss clips too


class Centre(NamedTuple):
    """Holds the centre c, and the factor `spread` that makes the output "line" about as large as "square"."""

    value: float = 0.0
    spread: float = 1.0


def loss_kind(spec: ModelSettings, model: Model) -> str:
    if not (spec.loss or model.task_is_known):
        raise JobRefused("say what a function's loss is: model.loss: log for probabilities, or squared.")
    kind = spec.loss or ("log" if model.has_probability else "squared")
    if kind == "log" and not model.has_probability:
        raise JobRefused("model.loss is log, but this model gives no probability.")
    return kind


def loss_of(spec: ModelSettings, model: Model, centre: Centre | None = None) -> Model:
    """Return a model whose outputs are the losses of `model`, which must have been loaded with output: response."""
    kind = loss_kind(spec, model)
    if len(model.outputs) > 1 and (kind == "squared" or (model.link and model.link.kind == "sigmoid")):
        raise JobRefused(f"a loss needs one label for a row, but this model has {len(model.outputs)} targets.")
    classes = model.outputs if len(model.outputs) > 1 else model.classes
    loss = replace(
        model,
        spec=spec,
        predictor=Loss(model, kind, centre),
        outputs=classes if kind == "log" else ("square", "line", "both"),
        classes=classes,
        link=None,
        raw_scale="raw",
        has_probability=False,
        has_response=True,
        predicts_in_float32=model.jitter == FLOAT32_JITTER,
    )
    return loss.with_structure()


@dataclass(frozen=True)
class Loss(Predictor):
    model: Model
    kind: str
    centre: Centre | None  # for a squared error. `probed` sets it from the background

    @property
    def _margin_factor(self) -> float | None:
        """Return the link's factor if the log loss can be computed from margins, or else None.

        Margins are preferred, since a probability near 1 has few digits left.
        """
        link = self.model.link
        return link.factor if link and link.kind in ("sigmoid", "softmax") else None

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        if self.kind == "squared":
            losses = self._squared_error_outputs(self.model.predict(rows)[:, 0])
        elif self._margin_factor is not None:
            losses = _log_losses_of_margins(
                *(self._margin_factor * self.model.score(rows, linked=False).astype(np.float64)).T
            )
        else:
            losses = _log_losses_of_probabilities(*self.model.predict(rows).T)
        return np.transpose(losses)

    def describe(self, linked: bool) -> list[Score]:
        model = self.model
        if not model.structure:
            raise Unsupported(model.unsupported)
        if self.kind == "squared":
            return outputs_of(Step(self._squared_error_outputs, tuple(model.structure.scores)), 3)
        classes = max(len(model.outputs), 2)
        if self._margin_factor is not None:
            margins = tuple(margin * self._margin_factor for margin in model.predictor.describe(linked=False))
            return outputs_of(Step(_log_losses_of_margins, margins), classes)
        shares = tuple(map(snap_votes, model.structure.scores))
        return outputs_of(Step(_log_losses_of_probabilities, shares, magnifies=True), classes)

    def probed(self, model: Model, rows: Rows) -> Model:
        inner = self.model.probed(rows)
        centre = self.centre
        if self.kind == "squared" and centre is None:
            responses = inner.predict(replace(rows, user_frame=None))
            centre = Centre(float(responses.mean()), float(2 * responses.std() or abs(responses.mean()) or 1))
        return loss_of(model.spec, replace(inner, encoder=model.encoder), centre)

    def check_assumptions(self, model: Model, typical_rows: Callable[[], pa.Table]) -> None:
        self.model.check_assumptions(typical_rows)

    def may_round(self, model: Model) -> bool:
        return self.kind == "log" and self._margin_factor is None

    def rounding(self, model: Model, rows: Rows, predictions: np.ndarray) -> np.ndarray:
        """Bound the error of a log loss −ln p that comes from a float32 probability. It grows as 1/p, up to a cap."""
        return ROUNDING * abs(model.scale.factor) * np.exp(np.minimum(model.scale.from_points(predictions), 12))

    def user_models(self, model: Model, rows: Rows) -> list[tuple[Model, Rows]]:
        return [(self.model, rows)]

    def _squared_error_outputs(self, response: np.ndarray) -> list[np.ndarray]:
        centre = self.centre or Centre()
        error = response - centre.value
        square = error * error
        line = centre.spread * error
        return [square, line, square + line]


def _log_losses_of_margins(*margins: Any) -> list[np.ndarray]:
    if len(margins) == 1:
        common = np.log1p(np.exp(-np.abs(margins[0])))
        return [common + np.maximum(margins[0], 0), common - np.minimum(margins[0], 0)]
    largest = np.max(margins, axis=0)
    total = largest + np.log(sum(np.exp(margin - largest) for margin in margins))
    return [total - margin for margin in margins]


def _log_losses_of_probabilities(*shares: np.ndarray) -> list[np.ndarray]:
    by_class = (1 - shares[0], shares[0]) if len(shares) == 1 else shares
    return [-np.log(np.maximum(share, LEAST_PROBABILITY)) for share in by_class]
