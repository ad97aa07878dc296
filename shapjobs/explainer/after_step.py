"""Implements `players.after_step`: rows pass through a pipeline's first steps, and the rest of it is explained."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from shapjobs.common.columns import with_computable_types
from shapjobs.errors import JobRefused, ModelRaised
from shapjobs.explainer.user_rows import UserRows, name_of, with_user_dtypes
from shapjobs.models.encoding.rows import Problem, Problems, Rows
from shapjobs.models.files import Examples
from shapjobs.models.model import Model


class Engineered(NamedTuple):
    """Holds some rows as they come out of a pipeline's first steps."""

    table: pa.Table  # with the other columns that the model reads, such as an offset
    frame: pd.DataFrame | None  # the same features, in the pandas types that the step returned
    problems: Problems  # A row with a problem holds another row's values, as a placeholder.


class AfterStep:
    """Splits a pipeline into the steps that rows pass through, and the `model` that is left to explain."""

    def __init__(self, whole: Model, step: str, fill_table: pa.Table | None, frame: Any) -> None:
        self._whole = whole
        self._split = whole.predictor.split_after(step)
        self._like: Rows | None = None  # one of the fill's rows, whose codecs every batch uses
        transformed = None
        if fill_table is not None:
            rows = self._encode(with_computable_types(fill_table), frame)
            self._like = rows.take(slice(1))
            try:
                transformed = self._split.transform(rows)
            except ModelRaised as error:
                raise JobRefused(f"on the rows that stand in for missing inputs, {error}") from None
        names = self._column_names(step, transformed)
        spec = whole.spec.model_copy(update={"features": names, "categories": {}, "gaps": {}})
        self.model = self._split.adopt_rest(spec, Examples(names)).with_structure()
        self.fill: Engineered | None = None
        if transformed is not None:
            self.model = with_user_dtypes(self.model, self._as_rows(transformed), background=None)
            self.fill = self._as_engineered(transformed, {})

    def _column_names(self, step: str, output: Any) -> list[str]:
        labelled = isinstance(output, pd.DataFrame) and any(isinstance(label, str) for label in output.columns)
        names = list(map(name_of, output.columns)) if labelled else self._split.names()
        if not names or len(set(names)) < len(names) or (output is not None and output.shape[1] != len(names)):
            raise JobRefused(
                f"players.after_step: the step {step!r} does not give each of its columns a name of its own. "
                "Let it return a DataFrame, or give it get_feature_names_out."
            )
        return names

    def _encode(self, table: pa.Table, frame: Any) -> Rows:
        rows = self._whole.encoder.encode(table, self._like)
        return replace(rows, user_frame=self._whole.encoder.as_user_frame(table, rows, frame))

    def _as_rows(self, transformed: Any) -> UserRows:
        if isinstance(transformed, pd.DataFrame):
            transformed = transformed.set_axis(list(self.model.features), axis=1)
        elif not sparse.issparse(transformed):
            transformed = pd.DataFrame(transformed, columns=list(self.model.features)).infer_objects()
        return UserRows.of(transformed, "the step's result").bound_to(self.model)

    def _as_engineered(self, columns: Any, problems: Problems) -> Engineered:
        rows = self._as_rows(columns)
        features = self.model.features
        return Engineered(rows.table(features, self.model.encoder.dtypes), rows.own_frame(features), problems)

    def apply(self, table: pa.Table, frame: Any) -> Engineered:
        """Pass rows through the first steps. A row on which they raise gets a problem."""
        rows = self._encode(table, frame)
        problems = dict(rows.problems)
        try:
            transformed = self._split.transform(rows) if len(rows) and not problems else None
        except ModelRaised:
            transformed = None
        if transformed is None:
            valid = self._find_valid(rows, np.delete(np.arange(len(rows)), list(problems)), problems)
            if not len(valid):
                return self._only_placeholders(table, problems)
            valid_or_placeholder = np.where(np.isin(np.arange(len(rows)), valid), np.arange(len(rows)), valid[0])
            transformed = self._split.transform(rows.take(valid_or_placeholder))
        return self._with_other_columns(self._as_engineered(transformed, problems), table)

    def _find_valid(self, rows: Rows, chosen: np.ndarray, problems: Problems) -> np.ndarray:
        """Return the chosen rows on which the steps do not raise, found by bisection. Note the others' problems."""
        try:
            if len(chosen):
                self._split.transform(rows.take(chosen))
            return chosen
        except ModelRaised as error:
            if len(chosen) > 1:
                return np.concatenate([self._find_valid(rows, half, problems) for half in np.array_split(chosen, 2)])
            problems[int(chosen[0])] = Problem(str(error), is_in_model=True)
            return chosen[:0]

    def _only_placeholders(self, table: pa.Table, problems: Problems) -> Engineered:
        """Return a result in which every row is a placeholder, for a batch that has no valid row."""
        if self.fill:
            filler = self.fill.table.take(np.zeros(len(table), np.int64))
        else:
            filler = pa.table(dict.fromkeys(self.model.features, np.zeros(len(table))))
        return self._with_other_columns(Engineered(filler, frame=None, problems=problems), table)

    def _with_other_columns(self, engineered: Engineered, source: pa.Table) -> Engineered:
        table = engineered.table
        for name in self.model.spec.other_columns.keys() & set(source.column_names) - set(table.column_names):
            table = table.append_column(source.field(name), source[name])
        return engineered._replace(table=table)
