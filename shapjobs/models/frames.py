"""Models that take a pandas DataFrame with typed columns."""

from abc import abstractmethod
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shapjobs.common.columns import as_scalar, too_large
from shapjobs.errors import JobRefused, ModelRaised, listed, running_model
from shapjobs.models.base import Model, Rows, note
from shapjobs.models.coding import Coding
from shapjobs.models.forms import GAPS, Form

PROBED_ROWS = 256


class FrameModel(Model):
    """Columns get the types that they have in the fill's rows, which are usually the training data."""

    dtype = np.float64
    holds_gil = takes_frames = True

    @abstractmethod
    def score_frame(self, frame: pd.DataFrame, linked: bool) -> Any: ...

    def score_given(self, frame: pd.DataFrame, linked: bool) -> Any:
        """The same from the user's outermost object, where `score_frame` goes round it."""
        return self.score_frame(frame, linked)

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        if rows.given is None:
            return self._ask(self.score_frame, self.frame(rows), linked)
        unsure = self._unsure_gaps(rows)
        try:
            scores = self._ask(self.score_given, rows.given.copy(), linked)  # a function may write into its frame
        except ModelRaised as error:
            hint = f" (gaps in {listed(unsure)} came as NaN; for None, set model.gaps)" if unsure else ""
            raise ModelRaised(f"{error}{hint}") from None
        if unsure:
            self._refuse_if_gaps_matter(rows.given, unsure, linked, scores)
        guessed = [name for name, coding in zip(self.features, rows.codings, strict=True) if coding.levels_guessed]
        self._refuse_if_order_matters(rows.given[:PROBED_ROWS], guessed, linked, scores[:PROBED_ROWS])
        return scores

    def _refuse_if_order_matters(self, frame: pd.DataFrame, names: list[str], linked: bool, scores: np.ndarray) -> None:
        """Ask again with the levels of each of these categories in another order."""
        for name in names:
            turned = frame[name].cat.reorder_categories(np.roll(frame[name].cat.categories, 1))
            if not _alike(scores, self._ask(self.score_given, frame.assign(**{name: turned}), linked), 1e-4):
                raise JobRefused(
                    f"the model's answers depend on the order of the categories of {name!r}, which Parquet stores only "
                    "for text. List them in their training order, in model.categories."
                )

    def _ask(self, method: Any, frame: pd.DataFrame, linked: bool) -> np.ndarray:
        with running_model(), self.imports or nullcontext():
            answer = method(frame, linked)
        return self._as_scores(answer, len(frame))

    def _unsure_gaps(self, rows: Rows) -> list[str]:
        columns = zip(self.features, rows.codings, rows.values.T, strict=True)
        return [name for name, coding, codes in columns if not coding.form.sure and np.isnan(codes).any()]

    def _refuse_if_gaps_matter(self, frame: pd.DataFrame, names: list[str], linked: bool, scores: np.ndarray) -> None:
        """Ask again with None for NaN. A model that cannot take None was not trained on it."""
        for name in names:
            gaps = frame[name].isna().to_numpy()
            some = frame[gaps].reset_index(drop=True)
            with suppress(ModelRaised):
                with_none = some.assign(**{name: pd.Series([None] * len(some), dtype=object)})
                first, second = (self._ask(self.score_given, each, linked) for each in (some, with_none))
                if _alike(first, scores[gaps]) and np.isfinite(second).all() and not _alike(first, second):
                    raise JobRefused(
                        f"the model answers differently for None and for NaN in {name!r}, and stored data cannot say "
                        f"which it was trained on. Say so in model.gaps, as {{{name}: none}} or {{{name}: nan}}."
                    )

    def frame(self, rows: Rows) -> pd.DataFrame:
        columns = zip(self.features, rows.codings, np.asarray(rows.values, order="F").T, strict=True)
        return pd.DataFrame({name: coding.decode(numbers) for name, coding, numbers in columns}, copy=False)

    def as_given(self, table: pa.Table, rows: Rows, own: pd.DataFrame | None) -> pd.DataFrame:
        columns = {
            name: coding.as_given(table[name], None if own is None else own[name].reset_index(drop=True))
            for name, coding in zip(self.features, rows.codings, strict=True)
        }
        return pd.DataFrame(columns, copy=False)

    def encode(self, table: pa.Table, like: Rows | None = None) -> Rows:
        values = np.empty((len(self.features), table.num_rows))
        problems: dict[int, str] = {}
        codings = []
        for i, name in enumerate(self.features):
            coding = like.codings[i] if like else self._coding(table[name], table.field(name))
            values[i], coding = coding.encode(table[name], name)
            codings.append(coding)
            if coding.levels is None and self.takes_frames:
                note(problems, too_large(table[name]), f"{name!r} is an integer beyond 2^53, unlike the background's")
            self._screen(values[i], name, problems)
        return Rows(values.T, self._offset(table, problems), problems, tuple(codings))

    def _coding(self, column: pa.ChunkedArray, field: pa.Field) -> Coding:
        if (name := field.name) in self.spec.levels:
            levels = [as_scalar(level, name, column.type).as_py() for level in self.spec.levels[name]]
            return Coding.of_categories(pa.array(levels))
        own = self.forms.get(name)
        stated = Form.with_gap(GAPS[self.spec.gaps[name]]) if name in self.spec.gaps else None
        if own is None:
            return Coding.of(column, name, stated) if stated else self._stored_coding(column, field)
        if not own.sure and (known := stated or self._forms_in_training.get(name)):  # the frames have no gap to go by
            own = known if known.dtype is object else replace(own, sure=known.sure)
        return Coding.of(column, name, own)

    @cached_property
    def _forms_in_training(self) -> dict[str, Form]:
        return {}

    def _stored_coding(self, column: pa.ChunkedArray, field: pa.Field) -> Coding:
        return Coding.of(column, field.name, Form.stored(field))

    def _as_scores(self, answer: Any, count: int) -> np.ndarray:
        try:
            scores = np.asarray(answer)
            if scores.dtype.kind not in "fiubO" or scores.ndim == 0:
                raise TypeError
            if scores.dtype == np.float32 and not self.sums_trees:  # vector code rounds a batch's last rows differently
                self.jitter = 4 * float(np.finfo(np.float32).eps)
            scores = (np.where(pd.isna(scores), np.nan, scores) if scores.dtype == object else scores).astype(float)
        except (TypeError, ValueError):
            raise JobRefused(f"the model returned {str(answer)[:60]!r}, not a number for each row.") from None
        wanted = (count, len(self.outputs))
        if scores.shape != wanted and (scores.shape, len(self.outputs)) != ((count,), 1):
            shape = f"({count},)" if len(self.outputs) == 1 else str(wanted)
            raise JobRefused(f"the model returned the shape {scores.shape} for {count} rows, not {shape}.")
        return scores.reshape(wanted)


def _alike(first: np.ndarray, second: np.ndarray, share: float = 1e-6) -> bool:
    return np.allclose(first, second, rtol=share, atol=share * np.abs(np.nan_to_num(first)).mean(), equal_nan=True)
