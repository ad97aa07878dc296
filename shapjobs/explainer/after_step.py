"""Implements `players.after_step`: rows pass through a pipeline's first steps, and the rest of it is explained."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from shapjobs.common.columns import unwrapped
from shapjobs.errors import JobRefused, ModelRaised
from shapjobs.explainer.user_rows import UserRows, following_containers, name_of
from shapjobs.models.encoding.rows import Problem, Problems, Rows
from shapjobs.models.files import Examples
from shapjobs.models.model import Model


class Engineered(NamedTuple):
    """Holds some rows as a pipeline's first steps have made them."""

    table: pa.Table  # with the other columns that the model reads, such as an offset
    frame: pd.DataFrame | None  # as the step gave it
    problems: Problems  # a row that has one holds another row's values


class AfterStep:
    """Splits a pipeline into the steps that rows pass through, and the `model` that is left to explain."""

    def __init__(self, whole: Model, step: str, fill_table: pa.Table | None, frame: Any) -> None:
        self._whole = whole
        self._split = whole.predictor.split_after(step)
        self._like: Rows | None = None
        made = None
        if fill_table is not None:
            rows = self._encoded(unwrapped(fill_table), frame)
            self._like = rows.take(slice(1))
            try:
                made = self._split.transform(rows)
            except ModelRaised as error:
                raise JobRefused(f"on the rows that stand in for missing inputs, {error}") from None
        names = self._names(step, made)
        spec = whole.spec.model_copy(update={"features": names, "categories": {}, "gaps": {}})
        self.model = self._split.adopt_rest(spec, Examples(names)).with_structure()
        self.fill: Engineered | None = None
        if made is not None:
            self.model = following_containers(self.model, self._as_rows(made), None)
            self.fill = self._engineered(made, {})

    def _names(self, step: str, made: Any) -> list[str]:
        labelled = isinstance(made, pd.DataFrame) and any(isinstance(label, str) for label in made.columns)
        names = list(map(name_of, made.columns)) if labelled else self._split.names()
        if not names or len(set(names)) < len(names) or (made is not None and made.shape[1] != len(names)):
            raise JobRefused(
                f"players.after_step: the step {step!r} does not give each of its columns a name of its own. "
                "Let it return a DataFrame, or give it get_feature_names_out."
            )
        return names

    def _encoded(self, table: pa.Table, frame: Any) -> Rows:
        rows = self._whole.encoder.encode(table, self._like)
        return replace(rows, given=self._whole.encoder.as_given(table, rows, frame))

    def _as_rows(self, made: Any) -> UserRows:
        if isinstance(made, pd.DataFrame):
            made = made.set_axis(list(self.model.features), axis=1)
        elif not sparse.issparse(made):
            made = pd.DataFrame(made, columns=list(self.model.features)).infer_objects()
        return UserRows.of(made, "the step's result").bound_to(self.model)

    def _engineered(self, columns: Any, problems: Problems) -> Engineered:
        rows = self._as_rows(columns)
        features = self.model.features
        return Engineered(rows.table(features, self.model.encoder.dtypes), rows.own_frame(features), problems)

    def apply(self, table: pa.Table, frame: Any) -> Engineered:
        """Pass rows through the first steps. A row on which they raise gets a problem."""
        rows = self._encoded(table, frame)
        problems = dict(rows.problems)
        try:
            made = self._split.transform(rows) if len(rows) and not problems else None
        except ModelRaised:
            made = None
        if made is None:
            sound = self._sound(rows, np.delete(np.arange(len(rows)), list(problems)), problems)
            if not len(sound):
                return self._without_rows(table, problems)
            places = np.where(np.isin(np.arange(len(rows)), sound), np.arange(len(rows)), sound[0])
            made = self._split.transform(rows.take(places))
        return self._with_other_columns(self._engineered(made, problems), table)

    def _sound(self, rows: Rows, chosen: np.ndarray, problems: Problems) -> np.ndarray:
        """Return those of the chosen rows on which the steps do not raise, by halving them."""
        try:
            if len(chosen):
                self._split.transform(rows.take(chosen))
            return chosen
        except ModelRaised as error:
            if len(chosen) > 1:
                return np.concatenate([self._sound(rows, half, problems) for half in np.array_split(chosen, 2)])
            problems[int(chosen[0])] = Problem(str(error), is_in_model=True)
            return chosen[:0]

    def _without_rows(self, table: pa.Table, problems: Problems) -> Engineered:
        if self.fill:
            filler = self.fill.table.take(np.zeros(len(table), np.int64))
        else:
            filler = pa.table(dict.fromkeys(self.model.features, np.zeros(len(table))))
        return self._with_other_columns(Engineered(filler, None, problems), table)

    def _with_other_columns(self, engineered: Engineered, source: pa.Table) -> Engineered:
        table = engineered.table
        for name in self.model.spec.other_columns.keys() & set(source.column_names) - set(table.column_names):
            table = table.append_column(source.field(name), source[name])
        return engineered._replace(table=table)
