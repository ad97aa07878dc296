"""`shapjobs show`: one key's explanation."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shapjobs.common.stopwatch import Stopwatch
from shapjobs.config.data import InputSpec
from shapjobs.config.settings import Settings
from shapjobs.errors import JobRefused, listed
from shapjobs.reports.rows import Row, find, input_if_there, with_inputs
from shapjobs.store.history import manifest_as_of
from shapjobs.store.layout import Store
from shapjobs.store.published import published_partitions
from shapjobs.store.records import Manifest

MOST_ROWS = 200


@dataclass(frozen=True)
class Shown:
    rows: list[Row]  # one for each output, and more if the key is repeated
    reasons: list[dict[str, Any]]  # each with the position of its `row` among those


def look_up(
    store: Store, spec: InputSpec, key: Sequence[str], date: dt.date | None, as_of: dt.datetime | None = None
) -> Shown:
    """From the newest day that has the key."""
    hint = ""
    for partition in reversed(published_partitions(store, date)):
        manifest = manifest_as_of(store, partition, as_of, "explanations")
        if manifest is None:
            continue
        wanted = wanted_key(manifest, key)
        if manifest.expired:
            hint = hint or " Some days have expired; `run --date` explains one again."
        if manifest.counts.waiting:
            hint = hint or " Rows that wait for a label are not published yet."
        explanations = find(store, manifest, "explanations", wanted)
        if explanations:
            manifest_as_of(store, partition, as_of, "reasons")  # it raises if those are no longer kept
            explanations = explanations.slice(0, MOST_ROWS)
            rows = with_inputs(store, input_if_there(spec), manifest, explanations)
            return Shown(rows, _reasons(store, manifest, wanted, explanations))
        if manifest.counts.rejected and (rejected := find(store, manifest, "rejected", wanted)):
            raise JobRefused(f"the row {listed(key)} was rejected: {rejected['reason'][0]}.")
        if wanted.keys() - spec.output_keys.values():
            hint = " Some days were published with other keys than the job's; `backfill` redoes them."
    when = (f" on {date}" if date else "") + (f" as of {as_of.isoformat(' ', 'seconds')}" if as_of else "")
    raise JobRefused(f"no published row has the key {listed(key)}{when}.{hint}")


def _reasons(store: Store, manifest: Manifest, wanted: dict[str, str], explanations: pa.Table) -> list[dict[str, Any]]:
    reasons = find(store, manifest, "reasons", wanted)
    if not reasons:
        return []
    outputs = explanations["output"].to_pylist()
    rows = [row for row, output in enumerate(outputs) if output == reasons["output"][0].as_py()]
    if len(rows) == 1:
        by_row = [reasons]
    else:  # a repeated key does not say which row a stored reason is of, but each row's values do
        from shapjobs.pipeline.recipes.rebuild import Rebuilder  # slow to import

        rebuild = Rebuilder(manifest.recipes, ["reasons"])
        by_row = [rebuild(explanations.slice(row, 1), Stopwatch())[0].rows["reasons"] for row in rows]
    return [
        {"row": row, **reason}
        for row, own in zip(rows, by_row, strict=True)
        for reason in own.select(["rank", "code", "text", "value", "close_call"]).to_pylist()
    ]


def wanted_key(manifest: Manifest, key: Sequence[str]) -> dict[str, str]:
    spec = Settings.from_stored(manifest.recipe.settings).input
    names = list(spec.output_keys.values())
    if len(key) == 1 and len(names) > 1:
        if not spec.keys and key[0].isdigit():
            return {names[-1]: key[0]}
        key = key[0].split(",") if spec.keys else key[0].rsplit(":", 1)
    if len(key) != len(names):
        raise JobRefused(f"a row's key is {listed(names)}. Give one value for each, in that order.")
    return dict(zip(names, key, strict=True))
