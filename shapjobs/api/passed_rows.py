"""From the rows that a caller passes to the table that the explainer takes, and from a bad row to its error."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shapjobs.api.origins import Loaded
from shapjobs.common.columns import FEW_ROWS, is_number
from shapjobs.common.filters import filter_columns
from shapjobs.errors import BadRow, JobRefused, OtherScore, ShapjobsError
from shapjobs.explainer.explained import Explained
from shapjobs.explainer.user_rows import UserRows
from shapjobs.sources.days.rule import NO_DAY, DayRule, date_of, day_number

MOST_TRIED = 200  # columns, in the search for the one that a model raises on


class Passed(NamedTuple):
    table: pa.Table  # with the keys and the kept columns that the rows have
    frame: Any
    scored: bool  # whether they have the scores that `must_match` names


def passed(loaded: Loaded, rows: UserRows) -> Passed:
    model, reasons = loaded.explainer.whole, loaded.explainer.settings.reasons
    rows = rows.bound_to(model)
    others = model.spec.other_columns
    scores = [name for name, key in others.items() if key.endswith("must_match")]
    optional = [*scores, *filter(None, [model.spec.version_column]), *loaded.input.keys, *loaded.input.keep]
    optional += loaded.input.day_columns if loaded.days else []
    needed = [*model.features, *(name for name in others if name not in optional)]
    needed += filter_columns(reasons.filters) if reasons else []
    table = rows.table(list(dict.fromkeys([*needed, *filter(rows.has, optional)])), model.encoder.dtypes)
    _check_version(loaded, table)
    _check_day(loaded, table)
    frame = rows.own(model.features) if loaded.takes_own_frames and model.encoder.takes_frames else None
    return Passed(table, frame, all(map(rows.has, scores)))


def _check_version(loaded: Loaded, table: pa.Table) -> None:
    name = loaded.explainer.whole.spec.version_column
    for row, value in enumerate(table[name].to_pylist() if name in table.column_names else ()):
        if str(value).removesuffix(".0") != str(loaded.version).removesuffix(".0"):
            raise BadRow(row, f"this explainer is for the model version {loaded.version!r}", name, value)


def _check_day(loaded: Loaded, table: pa.Table) -> None:
    """Refuse a row whose own day is listed for another model."""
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


def explained(loaded: Loaded, rows: Passed, first: int = 0, hurried: bool = False) -> Explained:
    """`first` is the number of the first row, for errors."""
    try:
        return loaded.explainer.explain(
            rows.table,
            frame=rows.frame,
            scored=rows.scored,
            as_float32=not loaded.takes_own_frames,
            hurried=hurried and len(rows.table) <= FEW_ROWS,
        )
    except OtherScore as error:
        value = rows.table[error.column][error.row].as_py()
        raise BadRow(first + error.row, str(error), error.column, value) from None
    except JobRefused as error:  # a column of the wrong type
        name = next((name for name in rows.table.column_names if f"column {name!r} holds" in str(error)), None)
        if name is None:
            raise
        row = int(np.argmax(rows.table[name].is_valid()))
        raise BadRow(first + row, str(error), name, rows.table[name][row].as_py()) from None


def bad_row(loaded: Loaded, rows: Passed, found: Explained, first: int = 0) -> BadRow:
    row = min(found.problems)
    problem, own = found.problems[row], rows.table.slice(row, 1)
    name = next((name for name in own.column_names if repr(name) in problem), None) or _column_to_blame(loaded, own)
    return BadRow(first + row, problem, name, own[name][0].as_py() if name else None)


def _column_to_blame(loaded: Loaded, row: pa.Table) -> str | None:
    """The first without which the row can be explained. Missing and infinite values are tried first."""
    explainer = loaded.explainer
    if explainer.sound_row is None:
        return None
    names = sorted(explainer.whole.features, key=lambda name: _is_finite(row[name]))
    for name in names[:MOST_TRIED]:
        mended = row.set_column(row.column_names.index(name), name, explainer.sound_row[name])
        with suppress(ShapjobsError):
            if not explainer.explain(mended, scored=False).problems:
                return name
    return None


def _is_finite(column: pa.ChunkedArray) -> bool:
    value = column[0].as_py()
    return value is not None and (not is_number(column.type) or bool(np.isfinite(float(value))))
