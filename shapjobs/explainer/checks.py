"""Runs the checks that hold every explanation to the model's own library. Each raises if it fails."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from shapjobs.errors import JobRefused, ModelRaised, ModelUnavailable, misread
from shapjobs.explainer.stored_score import check_stored_score
from shapjobs.games.fill import Fill
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.model import Model
from shapjobs.solvers.attributions import Attributions

ASKED_ALONE = 6
FIRST_ROWS, MOST_ROWS, MADE_UP_ROWS = 16, 64, 512


class Checks:
    """Asks a model again in ways that show whether it is random, has changed, or has been misread."""

    def __init__(self, model: Model, fill: Fill) -> None:
        self._model = model
        self._fill = fill
        self._asked_alone = np.zeros(len(model.features), np.bool_)  # the categories that have passed
        self._asked_about = np.zeros(len(model.features), np.bool_)  # the features whose gaps have passed

    def available(self) -> None:
        """Raise ModelUnavailable if the model now fails on a row that it took before, since then no row is to blame."""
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
        """Check that rows which are rebuilt from our numbers, as mixtures are, get their own predictions."""
        self._alike(rows, prediction, self._model.predict(rows), 1e-5)

    def as_passed(self, rows: Rows, prediction: np.ndarray, sound: np.ndarray) -> None:
        """Check that the model gives the same for the rows as they were passed and in the background's types."""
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
        """Check that rows which lack a feature get the same prediction whichever rows they are scored with."""
        features = np.flatnonzero(np.isnan(rows.values).any(axis=0) & ~self._asked_about)
        if not len(features) or self._fill.rows is None:
            return
        known_values = np.vstack([self._fill.rows.values, rows.values])
        real = with_nulls(rows, features)
        for values in (np.vstack([real, with_made_up_nulls(known_values, features)]), real):
            with suppress(ModelRaised):  # a model may not take a row that was made up
                asked = rows.holding(values)
                low, high = (
                    self._model.predict(company)[: len(asked)] for company in in_extreme_company(asked, known_values)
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
        """Mark the gaps that are too large. A difference of two models is allowed the rounding of their own answers."""
        if not (np.abs(gaps) <= allowed).all():
            sides = self._model.predictor.user_models(self._model, rows)
            with suppress(ModelRaised):  # a model that depends on its batch may not take these rows by themselves
                size = max(np.abs(side.predict(its_rows)).max() for side, its_rows in sides)
                allowed = allowed + (self._model.jitter * size if np.isfinite(size) else 0)
        return ~(np.abs(gaps) <= allowed)

    def sums(self, attributions: Attributions) -> None:
        """Check that each row's base value and attributions add up to the model's own prediction."""
        wrong = ~(np.abs(attributions.total - attributions.prediction) <= attributions.tolerance)
        if wrong.any():
            self.unchanged()
            raise misread(attributions.total[wrong][0], attributions.prediction[wrong][0])

    def stored_scores(self, table: pa.Table, rows: Rows, prediction: np.ndarray, places: np.ndarray) -> None:
        """Hold the scores that are stored with some rows against those of each model that has a `must_match`."""
        for model, its_rows in self._model.predictor.user_models(self._model, rows):
            if model.spec.must_match:
                scores = prediction if model is self._model else model.predict(its_rows)
                check_stored_score(model, table, its_rows, scores, places)


def with_nulls(rows: Rows, features: np.ndarray) -> np.ndarray:
    """Return the values of the first row in which each of these features is missing."""
    return rows.values[np.unique(np.isnan(rows.values[:, features]).argmax(axis=0))]


def with_made_up_nulls(values: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return some of these rows for each feature, with that one missing. In any one row, a feature may not count."""
    count = min(len(values), max(MADE_UP_ROWS // len(features), 4), MOST_ROWS)
    made_up = np.tile(values[np.linspace(0, len(values) - 1, count).astype(np.int64)], (len(features), 1))
    made_up[np.arange(len(made_up)), np.repeat(features, count)] = np.nan
    return made_up


def with_rare_levels(rows: Rows, features: np.ndarray) -> np.ndarray:
    """Return a row with the rarest level of each of these categories, and one with another level."""
    found = []
    for codes in rows.values.T[features]:
        levels, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
        is_rarest = codes == levels[counts.argmin()]
        found += [int(is_rarest.argmax()), int((~is_rarest & ~np.isnan(codes)).argmax())]
    return np.array(list(dict.fromkeys(found)), np.int64)


def varying_categories(rows: Rows) -> np.ndarray:
    """Say for each feature whether it is a category of which these rows have more than one level."""
    found = np.zeros(rows.values.shape[1], np.bool_)
    coded = [place for place, codec in enumerate(rows.codecs) if codec.levels is not None]
    found[coded] = np.fmin.reduce(rows.values[:, coded]) < np.fmax.reduce(rows.values[:, coded])
    return found


def telling_rows(rows: Rows) -> np.ndarray:
    """Return the first rows and those that have rare levels, backwards, and without the first of all."""
    rare = with_rare_levels(rows, varying_categories(rows))[:MOST_ROWS]
    chosen = np.union1d(np.arange(min(len(rows), FIRST_ROWS)), rare)
    return chosen[:0:-1] if len(chosen) > 1 else chosen


def in_extreme_company(asked: Rows, others: np.ndarray) -> list[Rows]:
    """Return the rows twice: before a majority that has each feature's least value, and before one with its greatest.

    A gap that is filled with a mean, a median, a mode or a neighbour's value then gets two different values.
    """
    ends = np.fmin.reduce(others), np.fmax.reduce(others)
    return [asked.holding(np.vstack([asked.values, np.tile(end, (len(asked) + 1, 1))])) for end in ends]
