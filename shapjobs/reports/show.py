"""Implements `shapjobs show`: one key's explanation."""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from shapjobs.common.partition import AsOf, Partition, as_of_in_words
from shapjobs.config.data import InputSpec
from shapjobs.errors import JobRefused, ShapjobsError, listed
from shapjobs.explainer.classes import likeliest
from shapjobs.output.store.layout import Store
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.key_search import Wanted
from shapjobs.output.tables.published import newest_first, published_partitions
from shapjobs.reports.inputs import input_if_there
from shapjobs.reports.rows import Row, with_inputs

MOST_LINES = 200


@dataclass(frozen=True)
class Shown:
    rows: list[Row]  # one for each output, and more if the key is repeated
    reasons: list[dict[str, Any]]  # in each, `row` is an index into `rows`, or None if its row is not known
    replaced: str | None  # a sentence on the earlier rows that these have replaced, if there were any


def look_up(
    store: Store,
    spec: InputSpec,
    key: Sequence[str],
    date: dt.date | None,
    as_of: AsOf = None,
    output: str | None = None,
) -> Shown:
    """Find a key in the newest day that has it."""
    hint = (
        " That is a time of publication. `--as-of first` gives a key's earliest rows." if as_of_in_words(as_of) else ""
    )
    rejection = None
    for day, explanations in days_with_rows(store, published_partitions(store, date), key, as_of):
        manifest, wanted = day.manifest, wanted_key(day, key)
        if rejection and not day.earlier:  # go on only to other editions of the day, which may have explained it
            break
        if manifest.expired:
            hint = " Some days have expired; `run --date` explains one again."
        if manifest.counts.waiting:
            hint = hint or " Rows that wait for a label are not published yet."
        if explanations:
            rows = with_inputs(input_if_there(spec), day, first_rows(day, explanations))
            indices = places_to_show(day, rows, output)
            return Shown(
                [rows[index] for index in indices], _reasons(day, wanted, explanations, indices), replaced(day, wanted)
            )
        if manifest.counts.rejected and (rejected := day.find("rejected", wanted)):
            rejection = f"the row {listed(key)} was rejected: {rejected['reason'][0]}."
        if wanted.keys() - spec.output_keys.values():
            hint = " Some days were published with other keys than the job's; `backfill` redoes them."
    when = (f" on {date}" if date else "") + as_of_in_words(as_of)
    raise JobRefused(rejection or f"no published row has the key {listed(key)}{when}.{hint}")


def days_with_rows(
    store: Store, partitions: Sequence[Partition], key: Sequence[str], as_of: AsOf
) -> Iterator[tuple[Day, pa.Table | None]]:
    """Yield each day with the key's explanations there, the newest first."""
    return newest_first(store, partitions, lambda day: (day, day.find("explanations", wanted_key(day, key))), as_of)


def first_rows(day: Day, explanations: pa.Table) -> pa.Table:
    """Keep about the first MOST_LINES lines of an often repeated key, without splitting a row's outputs."""
    step = day.manifest.recipe.lines_per_row
    return explanations.slice(0, max(MOST_LINES // step, 1) * step)


def places_to_show(day: Day, rows: Sequence[Row], output: str | None) -> list[int]:
    """Return the indices of the `rows` to show.

    They are those of `output` if it is named, of each row's predicted class if the reasons are for that, or else all.
    """
    job, written = day.settings, list(dict.fromkeys(row.output for row in rows))
    if output is not None and output not in written:
        raise JobRefused(f"this row has no output {output!r}. --output must be one of {listed(written, 30)}.")
    if output is None and job.reasons and job.reasons.predicted_class and not job.top_classes:
        lines_per_row = day.manifest.recipe.lines_per_row
        by_row = (
            np.array([[row.prediction for row in rows[start : start + lines_per_row]]])
            for start in range(0, len(rows), lines_per_row)
        )
        return [
            lines_per_row * number + int(likeliest(predictions, job.model, 1)[0, 0])
            for number, predictions in enumerate(by_row)
        ]
    return [index for index, row in enumerate(rows) if output in (None, row.output)]


def replaced(day: Day, wanted: Wanted) -> str | None:
    """Return a sentence on what has changed for a key since its first edition, or None if no earlier one had it."""
    try:
        *earlier, newest = day.originals("explanations", "reasons")
        first = next((edition for edition in earlier if edition.find("explanations", wanted, edition.keys)), None)
        if first is None:
            return None
        changed = [
            table
            for table in ("explanations", "reasons")
            if _content(first, table, wanted) != _content(day, table, wanted)
        ]
    except ShapjobsError:
        return "This day has been redone, and its earlier rows are no longer kept, so this key's may have differed."
    now, then = (f"{edition.manifest.published_at:%Y-%m-%d %H:%M} UTC" for edition in (newest, first))
    outcome = f"The {' and the '.join(changed)} differ" if changed else "The values and the reasons are the same"
    return (
        f"On {now}, these rows replaced others that were published on {then}. {outcome}. `--as-of first` shows those."
    )


def _content(day: Day, table: str, wanted: Wanted) -> str:
    """Return a key's lines without `run_id` as text, so that NaN equals NaN when they are compared."""
    lines = day.find(table, wanted)
    return repr(lines.select([name for name in lines.column_names if name != "run_id"]).to_pylist() if lines else [])


def _reasons(day: Day, wanted: Wanted, explanations: pa.Table, shown: list[int]) -> list[dict[str, Any]]:
    """Return the published reasons of the lines `shown`, and any reasons whose line is not known.

    A repeated key has a list of reasons for each selected row, in the order of the rows. Each list starts at rank 1.
    """
    reasons = day.find("reasons", wanted)
    if not reasons:
        return []
    lines = reasons.select(["output", "rank", "code", "text", "value", "close_call"]).to_pylist()
    list_numbers = list(accumulate(int(line["rank"] == 1) for line in lines))
    owners = _lines_of_reason_lists(day, explanations, [line["output"] for line in lines if line["rank"] == 1])
    return [
        {"row": None if owner is None else shown.index(owner), **line}
        for owner, line in zip((owners[number - 1] for number in list_numbers), lines, strict=True)
        if owner is None or owner in shown
    ]


def _lines_of_reason_lists(day: Day, explanations: pa.Table, outputs: list[str]) -> Sequence[int | None]:
    """Return the index in `explanations` of the line that each list of reasons belongs to.

    `outputs` has each list's output. Every index is None unless the lists match the selected rows one to one.
    """
    job, written = day.settings, explanations["output"].to_pylist()
    predictions, lines_per_row = explanations["prediction"].to_numpy(), day.manifest.recipe.lines_per_row
    indices = [index for index, output in enumerate(written) if output == outputs[0]]
    if job.reasons and job.reasons.predicted_class:
        predicted = likeliest(predictions.reshape(-1, lines_per_row), job.model, 1)[:, 0]
        indices = (predicted + np.arange(0, len(written), lines_per_row)).tolist()
    if len(indices) > len(outputs) and job.reasons and job.reasons.when and not job.compares_decisions:
        indices = [index for index in indices if job.reasons.when.passes(predictions[index])]
    return indices if len(indices) == len(outputs) else [None] * len(outputs)


def wanted_key(day: Day, key: Sequence[str]) -> Wanted:
    """Map each key column to its value from the command line.

    One argument may hold all the values: separated by commas, or as FILE:ROW or ROW for a job without keys.
    """
    spec = day.settings.input
    names = list(spec.output_keys.values())
    if len(key) == 1 and len(names) > 1:
        if not spec.keys and key[0].isdigit():
            return {names[-1]: [key[0]]}
        key = key[0].split(",") if spec.keys else key[0].rsplit(":", 1)
    if len(key) != len(names):
        raise JobRefused(f"a row's key is {listed(names)}. Give one value for each, in that order.")
    return {name: [value] for name, value in zip(names, key, strict=True)}
