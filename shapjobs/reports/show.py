"""`shapjobs show`: one key's explanation."""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import pyarrow as pa

from shapjobs.common.partition import Partition
from shapjobs.config.data import InputSpec
from shapjobs.errors import JobRefused, listed
from shapjobs.reports.rows import Row, input_if_there, with_inputs
from shapjobs.store.layout import Store
from shapjobs.tables.day import Day
from shapjobs.tables.published import newest_first, published_partitions

MOST_ROWS = 200


@dataclass(frozen=True)
class Shown:
    rows: list[Row]  # one for each output, and more if the key is repeated
    reasons: list[dict[str, Any]]  # each with the position of its `row` among those, or None if that is not known


def look_up(
    store: Store, spec: InputSpec, key: Sequence[str], date: dt.date | None, as_of: dt.datetime | None = None
) -> Shown:
    """From the newest day that has the key."""
    hint = ""
    for day, explanations in days_with_rows(store, published_partitions(store, date), key, as_of):
        manifest, wanted = day.manifest, wanted_key(day, key)
        if manifest.expired:
            hint = hint or " Some days have expired; `run --date` explains one again."
        if manifest.counts.waiting:
            hint = hint or " Rows that wait for a label are not published yet."
        if explanations:
            rows = with_inputs(input_if_there(spec), day, explanations.slice(0, MOST_ROWS))
            return Shown(rows, _reasons(day, wanted, explanations))
        if manifest.counts.rejected and (rejected := day.find("rejected", wanted)):
            raise JobRefused(f"the row {listed(key)} was rejected: {rejected['reason'][0]}.")
        if wanted.keys() - spec.output_keys.values():
            hint = " Some days were published with other keys than the job's; `backfill` redoes them."
    when = (f" on {date}" if date else "") + (f" as of {as_of.isoformat(' ', 'seconds')}" if as_of else "")
    raise JobRefused(f"no published row has the key {listed(key)}{when}.{hint}")


def days_with_rows(
    store: Store, partitions: Sequence[Partition], key: Sequence[str], as_of: dt.datetime | None
) -> Iterator[tuple[Day, pa.Table | None]]:
    """Yield each day with the key's explanations there, the newest first."""
    return newest_first(store, partitions, lambda day: (day, day.find("explanations", wanted_key(day, key))), as_of)


def _reasons(day: Day, wanted: dict[str, str], explanations: pa.Table) -> list[dict[str, Any]]:
    """Return the reasons as they were published. Those of a repeated key are in the order of its rows."""
    reasons = day.find("reasons", wanted)
    if not reasons:
        return []
    lines = reasons.select(["rank", "code", "text", "value", "close_call"]).to_pylist()
    letters = list(accumulate(int(line["rank"] == 1) for line in lines))
    outputs = explanations["output"].to_pylist()
    rows: list[int | None] = [row for row, output in enumerate(outputs) if output == reasons["output"][0].as_py()]
    spec = day.settings.reasons
    if len(rows) > letters[-1] and spec and spec.when and not day.settings.compares_decisions:
        rows = [row for row in rows if spec.when.passes(explanations["prediction"][row].as_py())]
    if len(rows) != letters[-1]:
        rows = [None] * letters[-1]
    found = ({"row": rows[letter - 1], **line} for letter, line in zip(letters, lines, strict=True))
    return [reason for reason in found if (reason["row"] or 0) < MOST_ROWS]


def wanted_key(day: Day, key: Sequence[str]) -> dict[str, str]:
    spec = day.settings.input
    names = list(spec.output_keys.values())
    if len(key) == 1 and len(names) > 1:
        if not spec.keys and key[0].isdigit():
            return {names[-1]: key[0]}
        key = key[0].split(",") if spec.keys else key[0].rsplit(":", 1)
    if len(key) != len(names):
        raise JobRefused(f"a row's key is {listed(names)}. Give one value for each, in that order.")
    return dict(zip(names, key, strict=True))
