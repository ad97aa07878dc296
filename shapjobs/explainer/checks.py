"""The checks that hold every explanation to the model's own library. Each raises if it fails."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from shapjobs.errors import JobRefused, ModelRaised, ModelUnavailable, OtherScore, misread
from shapjobs.explainer.company import (
    FIRST_ROWS,
    in_extreme_company,
    telling_rows,
    varying_categories,
    with_made_up_nulls,
    with_nulls,
    with_rare_levels,
)
from shapjobs.explainer.stored_score import check_stored_score
from shapjobs.games.fill import Fill
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.model import Model
from shapjobs.solvers.attributions import Attributions

ASKED_ALONE = 6


class Checks:
    def __init__(self, model: Model, fill: Fill) -> None:
        self._model = model
        self._fill = fill
        self._asked_alone = np.zeros(len(model.features), np.bool_)  # the categories that have passed
        self._asked_about = np.zeros(len(model.features), np.bool_)  # the features whose gaps have passed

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

    def unchanged(self) -> None:
        """Refuse a model that now answers differently, as a function does if what it calls was fitted again."""
        if self._fill.rows is None:
            return
        rows, before = self._fill.rows.take(slice(FIRST_ROWS)), self._fill.predictions[:FIRST_ROWS]
        with suppress(ModelRaised):  # `available` reports that
            now = self._model.predict(rows)
            if self._differ(rows, now - before, 1e-4 * self._background_size() + self._model.rounding(rows, now)).any():
                raise JobRefused("the model has changed since this explainer was made. Make another for the new model.")

    def of_the_fill(self) -> None:
        """Refuse a model that is random, or whose answer for one of the fill's rows depends on the others."""
        assert self._fill.rows is not None
        self._repeatable(self._fill.rows, self._fill.predictions)
        self._same_alone(self._fill.rows, self._fill.predictions)
        self._same_with_gaps(self._fill.rows)

    def of_a_batch(self, rows: Rows, prediction: np.ndarray, has_structure: bool) -> None:
        """Refuse a model that is random, or whose answer for one of these rows depends on the others.

        A single row need not be asked again if the model's structure gives its answer too.
        """
        if len(rows) > 1 or not has_structure:
            self._repeatable(rows, prediction)
            self._same_alone(rows, prediction)
        self._same_with_gaps(rows)

    def _repeatable(self, rows: Rows, prediction: np.ndarray) -> None:
        """Ask again for the rows that are likeliest to differ, in another order and beside other rows."""
        again = telling_rows(rows)
        again = np.r_[again, again[:1]]
        self._same_again(rows.take(again), prediction[again], self._model.predict(rows.take(again)), prediction)

    def _same_alone(self, rows: Rows, prediction: np.ndarray) -> None:
        """Ask about rows with rare levels one at a time, which shows a step that numbers its batch's categories."""
        chosen = with_rare_levels(rows, varying_categories(rows) & ~self._asked_alone)[:ASKED_ALONE]
        for row in chosen:
            with suppress(ModelRaised):
                alone = rows.take(np.array([row]))
                self._same_again(alone, prediction[[row]], self._model.predict(alone), prediction)
        if len(chosen):
            self._asked_alone |= varying_categories(rows.take(chosen))

    def _same_with_gaps(self, rows: Rows) -> None:
        """Once a feature is seen to be missing, ask about rows without it in two kinds of company."""
        features = np.flatnonzero(np.isnan(rows.values).any(axis=0) & ~self._asked_about)
        if not len(features) or self._fill.rows is None:
            return
        known_values = np.vstack([self._fill.rows.values, rows.values])
        real = with_nulls(rows, features)
        for values in (np.vstack([real, with_made_up_nulls(known_values, features)]), real):
            with suppress(ModelRaised):  # a model may not take a row that was made up
                asked = rows.holding(values)
                low, high = (
                    self._model.predict(each)[: len(asked)] for each in in_extreme_company(asked, known_values)
                )
                known = np.isfinite(low + high).all(axis=1)
                self._same_again(asked.take(np.flatnonzero(known)), low[known], high[known], low[known])
                break
        self._asked_about[features] = True

    def _same_again(self, rows: Rows, first: np.ndarray, second: np.ndarray, prediction: np.ndarray) -> None:
        size = np.maximum(np.abs(prediction).max(initial=0), self._background_size())
        differs = self._differ(rows, first - second, max(100 * self._model.jitter, 1e-6) * size)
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
            with suppress(ModelRaised):  # a model that depends on its batch may not take these rows by themselves
                size = max(np.abs(side.predict(own)).max() for side, own in sides)
                allowed = allowed + (self._model.jitter * size if np.isfinite(size) else 0)
        return ~(np.abs(gaps) <= allowed)

    def sums(self, attributions: Attributions) -> None:
        wrong = ~(np.abs(attributions.total - attributions.prediction) <= attributions.tolerance)
        if wrong.any():
            self.unchanged()
            raise misread(attributions.total[wrong][0], attributions.prediction[wrong][0])

    def stored_scores(self, table: pa.Table, rows: Rows, kept: np.ndarray, prediction: np.ndarray) -> None:
        """Hold the stored scores of the rows that were `kept` against the model's. `prediction` is of those rows."""
        try:
            for model, own in self._model.predictor.user_models(self._model, rows.take(kept)):
                if model.spec.must_match:
                    scores = prediction if model is self._model else model.predict(own)
                    check_stored_score(model, table.take(kept), own, scores)
        except OtherScore as error:
            error.row = int(kept[error.row])
            raise
