"""Checks a model and its attributions against the model's own library. Each check raises if it fails."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from shapjobs.errors import JobRefused, ModelRaised, ModelUnavailable, misread
from shapjobs.explainer.stored_score import check_stored_score
from shapjobs.games.fill import Fill
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.model import Model
from shapjobs.solvers.attributions import Attributions

ASKED_ALONE = 6  # the most rows of a batch that are predicted again singly
FIRST_ROWS = 16  # A repeated prediction takes this many rows from the start.
MOST_ROWS = 64  # the most rows with rare levels that it adds, and the most that are made up for one feature
MADE_UP_ROWS = 512  # about how many rows with missing values are made up for all features together


class Checks:
    """Repeats a model's predictions in ways that show whether it is random, has changed, or has been misread."""

    def __init__(self, model: Model, fill: Fill) -> None:
        self._model = model
        self._fill = fill
        # Each feature is checked once by `_check_same_alone`, and once by `_check_missing_values`.
        self._passed_alone = np.zeros(len(model.features), np.bool_)
        self._passed_missing = np.zeros(len(model.features), np.bool_)

    def check_available(self) -> None:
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

    def check_decoding(self, rows: Rows, prediction: np.ndarray) -> None:
        """Check that rows which are decoded from encoded numbers, as mixtures are, still get `prediction`."""
        self._check_same_across_types(rows, prediction, self._model.predict(rows), tolerance=1e-5)

    def check_as_passed(self, rows: Rows, prediction: np.ndarray, valid: np.ndarray) -> None:
        """Check that rows get the same prediction in the user's own types as in the background's types.

        `valid` holds the indices of the rows without problems.
        """
        with suppress(ModelRaised):
            if len(valid):
                rows = rows.take(valid)
                self._check_same_across_types(rows, self._model.predict(rows), prediction[valid], tolerance=1e-4)

    def _check_same_across_types(
        self, rows: Rows, prediction: np.ndarray, rebuilt: np.ndarray, tolerance: float
    ) -> None:
        size = np.maximum(np.abs(prediction), self._background_scale())
        differs = self._mark_excessive(
            rows, rebuilt - prediction, tolerance * size + self._model.rounding(rows, prediction)
        )
        if differs.any():
            raise JobRefused(
                f"the model gives {prediction[differs][0]:.9g} for a row as it was passed, but "
                f"{rebuilt[differs][0]:.9g} with its columns in the background's types. Give the rows and the "
                "background the same types and categories. If they have them, please report this."
            )

    def check_unchanged(self) -> None:
        """Refuse a model whose predictions have changed, as a function's do if what it calls is fitted again."""
        if self._fill.rows is None:
            return
        rows, before = self._fill.rows.take(slice(FIRST_ROWS)), self._fill.predictions[:FIRST_ROWS]
        with suppress(ModelRaised):  # `check_available` reports that
            now = self._model.predict(rows)
            allowed = 1e-4 * self._background_scale() + self._model.rounding(rows, now)
            if self._mark_excessive(rows, now - before, allowed).any():
                raise JobRefused("the model has changed since this explainer was made. Make another for the new model.")

    def check_fill(self) -> None:
        """Refuse a model that is random, or whose prediction for a row of the fill depends on the other rows."""
        assert self._fill.rows is not None
        self._check_repeatable(self._fill.rows, self._fill.predictions)
        self._check_same_alone(self._fill.rows, self._fill.predictions)
        self._check_missing_values(self._fill.rows)

    def check_batch(self, rows: Rows, prediction: np.ndarray, has_structure: bool) -> None:
        """Refuse a model that is random, or whose prediction for one of these rows depends on the other rows.

        A single row is not predicted again if the model has a structure, which gives a second prediction anyway.
        """
        if len(rows) > 1 or not has_structure:
            self._check_repeatable(rows, prediction)
            self._check_same_alone(rows, prediction)
        self._check_missing_values(rows)

    def _check_repeatable(self, rows: Rows, prediction: np.ndarray) -> None:
        """Predict the rows that are likeliest to differ again, in another order and beside other rows."""
        again = telling_rows(rows)
        again = np.r_[again, again[:1]]
        self._refuse_if_different(
            rows.take(again), prediction[again], self._model.predict(rows.take(again)), prediction
        )

    def _check_same_alone(self, rows: Rows, prediction: np.ndarray) -> None:
        """Predict rows with rare levels singly, which exposes a step that numbers the categories of its batch."""
        chosen = with_rare_levels(rows, varying_categories(rows) & ~self._passed_alone)[:ASKED_ALONE]
        for row in chosen:
            with suppress(ModelRaised):
                alone = rows.take(np.array([row]))
                self._refuse_if_different(alone, prediction[[row]], self._model.predict(alone), prediction)
        if len(chosen):
            self._passed_alone |= varying_categories(rows.take(chosen))

    def _check_missing_values(self, rows: Rows) -> None:
        """Check that rows which lack a feature get the same prediction whichever rows they are scored with."""
        features = np.flatnonzero(np.isnan(rows.values).any(axis=0) & ~self._passed_missing)
        if not len(features) or self._fill.rows is None:
            return
        all_values = np.vstack([self._fill.rows.values, rows.values])
        observed = with_nulls(rows, features)
        for values in (np.vstack([observed, with_made_up_nulls(all_values, features)]), observed):
            with suppress(ModelRaised):  # a model may not take a row that was made up
                probes = rows.with_values(values)
                low, high = (
                    self._model.predict(batch)[: len(probes)] for batch in in_extreme_company(probes, all_values)
                )
                is_finite = np.isfinite(low + high).all(axis=1)
                self._refuse_if_different(
                    probes.take(np.flatnonzero(is_finite)), low[is_finite], high[is_finite], low[is_finite]
                )
                break
        self._passed_missing[features] = True

    def _refuse_if_different(self, rows: Rows, first: np.ndarray, second: np.ndarray, prediction: np.ndarray) -> None:
        """Refuse a model whose two predictions for the same rows differ. `prediction` scales the tolerance."""
        size = np.maximum(np.abs(prediction).max(initial=0), self._background_scale())
        differs = self._mark_excessive(rows, first - second, max(100 * self._model.jitter, 1e-6) * size)
        if differs.any():
            raise JobRefused(
                f"the model answers differently for the same row: {first[differs][0]:.9g}, then "
                f"{second[differs][0]:.9g}. Turn off what is random in it, and what depends on the other rows."
            )

    def _background_scale(self) -> np.ndarray:
        return np.abs(self._fill.predictions).max(axis=0, initial=0)

    def _mark_excessive(self, rows: Rows, differences: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """Mark the differences between two predictions that exceed `allowed`.

        The allowance grows by the jitter of the user's own models, whose predictions may dwarf their difference.
        """
        if not (np.abs(differences) <= allowed).all():
            sides = self._model.predictor.user_models(self._model, rows)
            with suppress(ModelRaised):  # a model that depends on its batch may not take these rows by themselves
                size = max(np.abs(side.predict(its_rows)).max() for side, its_rows in sides)
                allowed = allowed + (self._model.jitter * size if np.isfinite(size) else 0)
        return ~(np.abs(differences) <= allowed)

    def check_sums(self, attributions: Attributions) -> None:
        """Check that each row's base value and attributions add up to the model's own prediction."""
        wrong = ~(np.abs(attributions.total - attributions.prediction) <= attributions.tolerance)
        if wrong.any():
            self.check_unchanged()
            raise misread(attributions.total[wrong][0], attributions.prediction[wrong][0])

    def check_stored_scores(self, table: pa.Table, rows: Rows, prediction: np.ndarray, places: np.ndarray) -> None:
        """Compare the rows' stored scores with the predictions of each model that has a `must_match`.

        `places` holds each row's index among all that the caller has passed.
        """
        for model, its_rows in self._model.predictor.user_models(self._model, rows):
            if model.spec.must_match:
                scores = prediction if model is self._model else model.predict(its_rows)
                check_stored_score(model, table, its_rows, scores, places)


def with_nulls(rows: Rows, features: np.ndarray) -> np.ndarray:
    """Return the values of the first row in which each of these features is missing."""
    return rows.values[np.unique(np.isnan(rows.values[:, features]).argmax(axis=0))]


def with_made_up_nulls(values: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return copies of some rows for each of the features, with that feature set to missing.

    Several rows are used, since a feature may have no effect on any one row.
    """
    count = min(len(values), max(MADE_UP_ROWS // len(features), 4), MOST_ROWS)
    made_up = np.tile(values[np.linspace(0, len(values) - 1, count).astype(np.int64)], (len(features), 1))
    made_up[np.arange(len(made_up)), np.repeat(features, count)] = np.nan
    return made_up


def with_rare_levels(rows: Rows, features: np.ndarray) -> np.ndarray:
    """Return the indices of two rows for each marked feature: one with its rarest level, and one with another."""
    indices = []
    for codes in rows.values.T[features]:
        levels, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
        is_rarest = codes == levels[counts.argmin()]
        indices += [int(is_rarest.argmax()), int((~is_rarest & ~np.isnan(codes)).argmax())]
    return np.array(list(dict.fromkeys(indices)), np.int64)


def varying_categories(rows: Rows) -> np.ndarray:
    """Say for each feature whether it is a category of which these rows have more than one level."""
    varies = np.zeros(rows.values.shape[1], np.bool_)
    categorical = [index for index, codec in enumerate(rows.codecs) if codec.levels is not None]
    varies[categorical] = np.fmin.reduce(rows.values[:, categorical]) < np.fmax.reduce(rows.values[:, categorical])
    return varies


def telling_rows(rows: Rows) -> np.ndarray:
    """Return the indices of the first rows and of rows with rare levels, in descending order.

    Row 0 is left out unless it is the only row, so that the second batch differs from the first.
    """
    rare = with_rare_levels(rows, varying_categories(rows))[:MOST_ROWS]
    chosen = np.union1d(np.arange(min(len(rows), FIRST_ROWS)), rare)
    return chosen[:0:-1] if len(chosen) > 1 else chosen


def in_extreme_company(asked: Rows, others: np.ndarray) -> list[Rows]:
    """Return two batches that begin with `asked`, and go on with a majority of extreme rows.

    Those have each feature's least value among `others` in the first batch, and its greatest in the second. A missing
    value that is imputed from its batch, by a mean, a median, a mode or a neighbour, then differs between the two.
    """
    ends = np.fmin.reduce(others), np.fmax.reduce(others)
    return [asked.with_values(np.vstack([asked.values, np.tile(end, (len(asked) + 1, 1))])) for end in ends]
