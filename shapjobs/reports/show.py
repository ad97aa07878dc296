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
    reasons: list[dict[str, Any]]  # each with the position of its `row` among those, or None if that is not known
    replaced: str | None  # a sentence on the rows whose place these have taken, if there were any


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
        if rejection and not day.earlier:  # a later edition of its day may have been the first to explain it
            break
        if manifest.expired:
            hint = " Some days have expired; `run --date` explains one again."
        if manifest.counts.waiting:
            hint = hint or " Rows that wait for a label are not published yet."
        if explanations:
            rows = with_inputs(input_if_there(spec), day, first_rows(day, explanations))
            places = places_to_show(day, rows, output)
            return Shown(
                [rows[place] for place in places], _reasons(day, wanted, explanations, places), replaced(day, wanted)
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
    """Cut the lines of a key that is often repeated short, and never part a row's outputs."""
    step = day.manifest.recipe.lines_a_row
    return explanations.slice(0, max(MOST_LINES // step, 1) * step)


def places_to_show(day: Day, rows: Sequence[Row], output: str | None) -> list[int]:
    """Choose the lines of one output if it is named, or of the predicted class if the reasons are for that."""
    job, written = day.settings, list(dict.fromkeys(row.output for row in rows))
    if output is not None and output not in written:
        raise JobRefused(f"this row has no output {output!r}. --output must be one of {listed(written, 30)}.")
    if output is None and job.reasons and job.reasons.predicted_class and not job.top_classes:
        step = day.manifest.recipe.lines_a_row
        by_row = (
            np.array([[row.prediction for row in rows[start : start + step]]]) for start in range(0, len(rows), step)
        )
        return [
            step * number + int(likeliest(predictions, job.model, 1)[0, 0]) for number, predictions in enumerate(by_row)
        ]
    return [place for place, row in enumerate(rows) if output in (None, row.output)]


def replaced(day: Day, wanted: Wanted) -> str | None:
    """Say whether an earlier edition of the day had the key, and what has changed for it since."""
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
    """Spell a key's lines, so that NaN equals NaN."""
    lines = day.find(table, wanted)
    return repr(lines.select([name for name in lines.column_names if name != "run_id"]).to_pylist() if lines else [])


def _reasons(day: Day, wanted: Wanted, explanations: pa.Table, shown: list[int]) -> list[dict[str, Any]]:
    """Return the reasons as they were published. Those of a repeated key are in the order of its rows."""
    reasons = day.find("reasons", wanted)
    if not reasons:
        return []
    lines = reasons.select(["output", "rank", "code", "text", "value", "close_call"]).to_pylist()
    letters = list(accumulate(int(line["rank"] == 1) for line in lines))
    places = _places_of_letters(day, explanations, [line["output"] for line in lines if line["rank"] == 1])
    return [
        {"row": None if place is None else shown.index(place), **line}
        for place, line in zip((places[letter - 1] for letter in letters), lines, strict=True)
        if place is None or place in shown
    ]


def _places_of_letters(day: Day, explanations: pa.Table, outputs: list[str]) -> Sequence[int | None]:
    """Return the line that each list of reasons belongs to. All are None unless the rows can be told apart."""
    job, written = day.settings, explanations["output"].to_pylist()
    predictions, step = explanations["prediction"].to_numpy(), day.manifest.recipe.lines_a_row
    places = [place for place, output in enumerate(written) if output == outputs[0]]
    if job.reasons and job.reasons.predicted_class:
        firsts = likeliest(predictions.reshape(-1, step), job.model, 1)[:, 0]
        places = (firsts + np.arange(0, len(written), step)).tolist()
    if len(places) > len(outputs) and job.reasons and job.reasons.when and not job.compares_decisions:
        places = [place for place in places if job.reasons.when.passes(predictions[place])]
    return places if len(places) == len(outputs) else [None] * len(outputs)


def wanted_key(day: Day, key: Sequence[str]) -> Wanted:
    spec = day.settings.input
    names = list(spec.output_keys.values())
    if len(key) == 1 and len(names) > 1:
        if not spec.keys and key[0].isdigit():
            return {names[-1]: [key[0]]}
        key = key[0].split(",") if spec.keys else key[0].rsplit(":", 1)
    if len(key) != len(names):
        raise JobRefused(f"a row's key is {listed(names)}. Give one value for each, in that order.")
    return {name: [value] for name, value in zip(names, key, strict=True)}
