"""Models that take a pandas DataFrame with typed columns."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shapjobs.errors import JobRefused, running_model
from shapjobs.models.base import Model, Rows, note
from shapjobs.models.coding import Coding, too_large
from shapjobs.models.columns import as_scalar


class FrameModel(Model):
    """Columns get the types that they have in the fill's rows, which are usually the training data."""

    dtype = np.float64
    holds_gil = True

    @abstractmethod
    def score_frame(self, frame: pd.DataFrame, linked: bool) -> Any: ...

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        with running_model():
            answer = self.score_frame(self.frame(rows), linked)
        return self._as_scores(answer, len(rows))

    def frame(self, rows: Rows) -> pd.DataFrame:
        columns = zip(self.features, rows.codings, np.asarray(rows.values, order="F").T, strict=True)
        return pd.DataFrame({name: coding.decode(numbers) for name, coding, numbers in columns}, copy=False)

    def encode(self, table: pa.Table, like: Rows | None = None) -> Rows:
        values = np.empty((len(self.features), table.num_rows))
        problems: dict[int, str] = {}
        codings = []
        for i, name in enumerate(self.features):
            coding = like.codings[i] if like else self._coding(table[name], name)
            values[i], coding = coding.encode(table[name], name)
            codings.append(coding)
            if coding.levels is None:
                note(problems, too_large(table[name]), f"{name!r} is an integer beyond 2^53, unlike the background's")
            self._screen(values[i], name, problems)
        return Rows(values.T, self._offset(table, problems), problems, tuple(codings))

    def _coding(self, column: pa.ChunkedArray, name: str) -> Coding:
        if name not in self.spec.categories:
            return Coding.of(column, name)
        levels = [as_scalar(level, name, column.type).as_py() for level in self.spec.categories[name]]
        return Coding.of_categories(pa.array(levels))

    def _as_scores(self, answer: Any, count: int) -> np.ndarray:
        try:
            scores = np.asarray(answer)
            if scores.dtype.kind not in "fiubO" or scores.ndim == 0:
                raise TypeError
            if scores.dtype == np.float32 and not self.sums_trees:  # vector code rounds a batch's last rows differently
                self.jitter = 4 * float(np.finfo(np.float32).eps)
            scores = scores.astype(np.float64)
        except (TypeError, ValueError):
            raise JobRefused(f"the model returned {str(answer)[:60]!r}, not a number for each row.") from None
        wanted = (count, len(self.outputs))
        if scores.shape != wanted and (scores.shape, len(self.outputs)) != ((count,), 1):
            shape = f"({count},)" if len(self.outputs) == 1 else str(wanted)
            raise JobRefused(f"the model returned the shape {scores.shape} for {count} rows, not {shape}.")
        return scores.reshape(wanted)
