"""Turns the rows that a caller passes into the explainer's table, and a row that it rejects into a `BadRow`."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shapjobs.api.origins import Loaded
from shapjobs.common.columns import is_number
from shapjobs.common.filters import filter_columns
from shapjobs.errors import BadRow, OtherScore, ShapjobsError, WrongType
from shapjobs.explainer.explained import Explained
from shapjobs.explainer.user_rows import UserRows
from shapjobs.sources.day_rule import NO_DAY, DayRule, date_of, day_number

MOST_TRIED = 200  # columns, in the search for the one that a model raises on


class Passed(NamedTuple):
    """Holds a caller's rows in the form that the explainer takes."""

    table: pa.Table  # the columns that the model and the job need, and any keys and kept columns that were passed
    frame: Any  # the caller's pandas frame if the model is to predict from it, or else None
    scored: bool  # whether the rows have the score columns that `must_match` names


def passed(loaded: Loaded, rows: UserRows) -> Passed:
    """Take the columns that the model and the job need, and refuse rows that belong to another model."""
    model, reasons = loaded.explainer.whole, loaded.explainer.settings.reasons
    rows = rows.bound_to(model)
    others = model.spec.other_columns
    scores = [spec.must_match.column for spec in (model.spec, model.spec.minus) if spec and spec.must_match]
    optional = [*scores, *filter(None, [model.spec.version_column]), *loaded.input.keys, *loaded.input.keep]
    optional += loaded.input.day_columns if loaded.days else []
    needed = [*model.features, *(name for name in others if name not in optional)]
    needed += filter_columns(reasons.filters) if reasons else []
    table = rows.table(list(dict.fromkeys([*needed, *filter(rows.has, optional)])), model.encoder.dtypes)
    _check_version(loaded, table)
    _check_day(loaded, table)
    frame = rows.own_frame(model.features) if loaded.takes_own_frames and model.encoder.takes_frames else None
    return Passed(table, frame, all(map(rows.has, scores)))


def _check_version(loaded: Loaded, table: pa.Table) -> None:
    """Refuse a row whose version column names another model version. The values 3 and 3.0 are the same."""
    name = loaded.explainer.whole.spec.version_column
    for row, value in enumerate(table[name].to_pylist() if name in table.column_names else ()):
        if str(value).removesuffix(".0") != str(loaded.version).removesuffix(".0"):
            raise BadRow(row, f"this explainer is for the model version {loaded.version!r}", name, value)


def _check_day(loaded: Loaded, table: pa.Table) -> None:
    """Refuse a row that is dated on a day for which the job lists another model."""
    spec = loaded.input
    if not (loaded.days and len(table) and set(spec.day_columns) <= set(table.column_names)):
        return
    rule = DayRule(tuple(spec.day_columns), spec.cutting_zone, spec.source_timezone)
    days = rule.days([table[name] for name in rule.columns])
    first, last = map(day_number, loaded.days)
    is_outside = (days != NO_DAY) & ((days < first) | (days > last))
    if is_outside.any():
        row = int(is_outside.argmax())
        problem = f"the job lists another model for {date_of(int(days[row]))}. Pass that `date` to Explainer.from_job"
        raise BadRow(row, problem, rule.columns[0], table[rule.columns[0]][row].as_py())


def explained(loaded: Loaded, rows: Passed, first: int = 0) -> Explained:
    """Explain the rows, and raise BadRow for a score that differs or a column of the wrong type.

    `first` is added to the row's index in the error, for a caller that passes several batches.
    """
    try:
        return loaded.explainer.explain(rows.table, frame=rows.frame, scored=rows.scored)
    except OtherScore as error:
        value = rows.table[error.column][error.row].as_py()
        raise BadRow(first + error.row, str(error), error.column, value) from None
    except WrongType as error:
        if error.column not in rows.table.column_names:  # a step of the model has made it
            raise
        row = int(np.argmax(rows.table[error.column].is_valid()))
        raise BadRow(first + row, str(error), error.column, rows.table[error.column][row].as_py()) from None


def bad_row(loaded: Loaded, rows: Passed, found: Explained, first: int = 0) -> BadRow:
    """Return the error for the first row that could not be explained, with the column that is to blame."""
    index = min(found.problems)
    problem, row = found.problems[index], rows.table.slice(index, 1)
    name = problem.column if problem.column in row.column_names else _column_to_blame(loaded, row)
    return BadRow(first + index, problem.text, name, row[name][0].as_py() if name else None)


def _column_to_blame(loaded: Loaded, row: pa.Table) -> str | None:
    """Find a column to blame: the row can be explained once a background row's value replaces that column's.

    Columns with missing or infinite values are tried first.
    """
    explainer = loaded.explainer
    if explainer.valid_row is None:
        return None
    names = sorted(explainer.whole.features, key=lambda name: _is_finite(row[name]))
    for name in names[:MOST_TRIED]:
        repaired = row.set_column(row.column_names.index(name), name, explainer.valid_row[name])
        with suppress(ShapjobsError):
            if not explainer.explain(repaired, scored=False).problems:
                return name
    return None


def _is_finite(column: pa.ChunkedArray) -> bool:
    value = column[0].as_py()
    return value is not None and (not is_number(column.type) or bool(np.isfinite(float(value))))
