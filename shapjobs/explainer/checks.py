"""The checks that hold every explanation to the model's own library. Each raises if it fails."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from shapjobs.errors import JobRefused, ModelRaised, ModelUnavailable, misread
from shapjobs.explainer.stored_score import check_stored_score
from shapjobs.games.fill import Fill
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.model import Model
from shapjobs.solvers.attributions import Attributions

REPEATED_ROWS = 16


class Checks:
    def __init__(self, model: Model, fill: Fill) -> None:
        self._model = model
        self._fill = fill

    def available(self) -> None:
        """Rows are to blame only while the model still answers for a row that it has answered before."""
        if self._fill.rows is None:
            return
        try:
            fault = (
                None if np.isfinite(self._model.predict(self._fill.rows.take(slice(1)))).all() else "it returned NaN"
            )
        except ModelRaised as error:
            fault = str(error)
        if fault:
            raise ModelUnavailable(
                f"the model now fails on rows that it took before: {fault}. Run again once it works."
            )

    def rebuilt(self, rows: Rows, prediction: np.ndarray) -> None:
        """Mixtures are built from our numbers, so a row that is rebuilt from them must get its own prediction."""
        self._alike(rows, prediction, self._model.predict(rows), 1e-5)

    def as_passed(self, rows: Rows, prediction: np.ndarray, sound: np.ndarray) -> None:
        """The rows were given the background's types. A model that takes them as they were must not mind that."""
        with suppress(ModelRaised):
            if len(sound):
                rows = rows.take(sound)
                self._alike(rows, self._model.predict(rows), prediction[sound], 1e-4)

    def _alike(self, rows: Rows, prediction: np.ndarray, rebuilt: np.ndarray, share: float) -> None:
        size = np.maximum(np.abs(prediction), self._background_size())
        differs = self._differ(rows, rebuilt - prediction, share * size + self._model.rounding(rows, prediction))
        if differs.any():
            raise JobRefused(
                f"the model gives {prediction[differs][0]:.9g} for a row as it was passed, but "
                f"{rebuilt[differs][0]:.9g} with its columns in the background's types. Give the rows and the "
                "background the same types and categories. If they have them, please report this."
            )

    def repeatable(self, rows: Rows, prediction: np.ndarray) -> None:
        """Ask again for a few rows, in another order and beside other rows."""
        again = np.arange(len(rows))[:REPEATED_ROWS][::-1][: max(len(prediction) - 1, 1)]
        again = np.r_[again, again[:1]]
        first = prediction[again]
        second = self._model.predict(rows.take(again))
        size = np.maximum(np.abs(prediction).max(), self._background_size())
        differs = self._differ(rows.take(again), first - second, max(100 * self._model.jitter, 1e-6) * size)
        if differs.any():
            raise JobRefused(
                f"the model answers differently for the same row: {first[differs][0]:.9g}, then "
                f"{second[differs][0]:.9g}. Turn off what is random in it, and what depends on the other rows."
            )

    def _background_size(self) -> np.ndarray:
        return np.abs(self._fill.predictions).max(axis=0, initial=0)

    def _differ(self, rows: Rows, gaps: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """Two models that agree leave only their rounding, which is small beside their own answers."""
        if not (np.abs(gaps) <= allowed).all():
            sides = self._model.predictor.user_models(self._model, rows)
            size = max(np.abs(side.predict(own)).max() for side, own in sides)
            allowed = allowed + (self._model.jitter * size if np.isfinite(size) else 0)
        return ~(np.abs(gaps) <= allowed)

    def sums(self, attributions: Attributions) -> None:
        wrong = ~(np.abs(attributions.total - attributions.prediction) <= attributions.tolerance)
        if wrong.any():
            raise misread(attributions.total[wrong][0], attributions.prediction[wrong][0])

    def stored_scores(self, table: pa.Table, rows: Rows, prediction: np.ndarray) -> None:
        for model, own in self._model.predictor.user_models(self._model, rows):
            if model.spec.must_match:
                check_stored_score(model, table, own, prediction if model is self._model else model.predict(own))
