"""Holds what the predictors of models that take a pandas DataFrame share."""

from abc import abstractmethod
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from shapjobs.errors import JobRefused, ModelRaised, listed, running_model
from shapjobs.models.encoding.frames import as_frame
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.isolation.imports import Imports
from shapjobs.models.model import Model, Predictor

ORDER_TEST_ROWS = 256  # rows that test whether the order of a column's categories matters
PROBING_ROWS = 16  # rows that are predicted to learn a model's outputs and precision


class FramePredictor(Predictor):
    """Serves as the base of a predictor whose library takes a DataFrame."""

    features: tuple[str, ...]
    imports: Imports | None = None  # the user's modules, if the model needs any
    rows_at_once = 2**14  # inside a model that we cannot see into, a row may become thousands of numbers

    @abstractmethod
    def score_frame(self, frame: pd.DataFrame, rows: Rows, linked: bool) -> Any:
        """Return the library's predictions for `frame`.

        Take the values from `frame`. From `rows`, use only `to_user_container`, `made` and `user_frame`.
        """

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        parts = [self._score_and_check(part, linked) for part in rows.in_steps(self.rows_at_once)]
        return np.concatenate(parts, dtype=np.float64)

    def probed(self, model: Model, rows: Rows) -> Model:
        rows = rows.take(slice(PROBING_ROWS))
        linked = model.spec.output != "raw"
        predictions = [self._score_and_check(rows, linked)]
        if linked and model.link and model.link.kind in ("sigmoid", "softmax"):  # then its margin is used too
            predictions.append(self._score_and_check(rows, linked=False))
        return replace(
            model,
            outputs=self.name_outputs(predictions[0].shape[1]) or model.outputs,
            predicts_in_float32=any(scores.dtype == np.float32 for scores in predictions),
        )

    def _score_and_check(self, rows: Rows, linked: bool) -> np.ndarray:
        """Score some rows.

        For the user's own frame, also refuse the job if a guess at a pandas type changes a score.
        """
        if rows.user_frame is None:
            return self._call_model(as_frame(self.features, rows), rows, linked)
        ambiguous = self._ambiguous_missing(rows)
        try:
            scores = self._call_model(rows.user_frame.copy(), rows, linked)  # a function may write into its frame
        except ModelRaised as error:
            hint = (
                f" (missing values in {listed(ambiguous)} came as NaN; for None, set model.gaps)" if ambiguous else ""
            )
            raise ModelRaised(f"{error}{hint}") from None
        rows = replace(rows, made=None)
        for name in ambiguous:
            self._refuse_if_none_differs(rows, name, linked, scores)
        for name, codec in zip(self.features, rows.codecs, strict=True):
            if codec.levels_guessed:
                self._refuse_if_order_matters(rows, name, linked, scores)
        return scores

    def _call_model(self, frame: pd.DataFrame, rows: Rows, linked: bool) -> np.ndarray:
        count = len(frame)
        with running_model(), self.imports or nullcontext():
            returned = self.score_frame(frame, rows, linked)
        return _as_scores(returned, count)

    def _ambiguous_missing(self, rows: Rows) -> list[str]:
        """List the features that have missing values here, and may have had either NaN or None for them in training."""
        columns = zip(self.features, rows.codecs, rows.values.T, strict=True)
        return [name for name, codec, codes in columns if not codec.pandas_dtype.is_certain and np.isnan(codes).any()]

    def _refuse_if_none_differs(self, rows: Rows, name: str, linked: bool, scores: np.ndarray) -> None:
        """Refuse the job if the model scores None and NaN differently in the column `name`.

        A model that fails on None was not trained on it, and passes.
        """
        assert rows.user_frame is not None
        missing = rows.user_frame[name].isna().to_numpy()
        with_nan = rows.user_frame[missing].reset_index(drop=True)
        with_none = with_nan.assign(**{name: pd.Series([None] * len(with_nan), dtype=object)})
        with suppress(ModelRaised):
            for_nan = self._call_model(with_nan, rows, linked)
            for_none = self._call_model(with_none, rows, linked)
            if _alike(for_nan, scores[missing]) and np.isfinite(for_none).all() and not _alike(for_nan, for_none):
                raise JobRefused(
                    f"the model answers differently for None and for NaN in {name!r}, and stored data cannot say "
                    f"which it was trained on. Say so in model.gaps, as {{{name}: none}} or {{{name}: nan}}."
                )

    def _refuse_if_order_matters(self, rows: Rows, name: str, linked: bool, scores: np.ndarray) -> None:
        """Refuse the job if the scores change when the categories of the column `name` are reordered."""
        assert rows.user_frame is not None
        frame = rows.user_frame[:ORDER_TEST_ROWS]
        reordered = frame[name].cat.reorder_categories(np.roll(frame[name].cat.categories, 1))
        if not _alike(
            scores[:ORDER_TEST_ROWS], self._call_model(frame.assign(**{name: reordered}), rows, linked), rtol=1e-4
        ):
            raise JobRefused(
                f"the model's answers depend on the order of the categories of {name!r}, which Parquet stores only "
                "for text. List them in their training order, in model.categories."
            )


def _as_scores(returned: Any, count: int) -> np.ndarray:
    """Convert what a model returned for `count` rows to (rows, outputs), in float64 unless it is float32."""
    try:
        scores = np.asarray(returned)
        if count == 1 and scores.ndim == 0:  # as `squeeze` leaves it
            scores = scores[None]
        if scores.dtype.kind not in "fiubO" or scores.ndim == 0:
            raise TypeError
        if scores.dtype == object:
            scores = np.where(pd.isna(scores), np.nan, scores)
        scores = scores if scores.dtype == np.float32 else scores.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise JobRefused(f"the model returned {str(returned)[:60]!r}, not a number for each row.") from None
    if scores.ndim > 2 or len(scores) != count:
        raise JobRefused(f"the model returned the shape {scores.shape} for {count} rows, not ({count},).")
    return scores if scores.ndim == 2 else scores[:, None]


def _alike(first: np.ndarray, second: np.ndarray, rtol: float = 1e-6) -> bool:
    return np.allclose(first, second, rtol=rtol, atol=rtol * np.abs(np.nan_to_num(first)).mean(), equal_nan=True)
