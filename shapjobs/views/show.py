"""`shapjobs show`: one key's explanation."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shapjobs.config.job import Job
from shapjobs.errors import JobRefused, listed
from shapjobs.storage.locate import locate
from shapjobs.storage.published import published_days
from shapjobs.storage.records import Manifest
from shapjobs.storage.store import Store
from shapjobs.views.rows import Row, find, key_columns, with_inputs

MOST_ROWS = 200


@dataclass(frozen=True)
class Shown:
    rows: list[Row]  # one for each output, and more if the key is repeated
    reasons: list[dict[str, Any]]


def look_up(job: Job, key: Sequence[str], date: dt.date | None) -> Shown:
    """From the newest day that has the key."""
    store, others = Store(locate(job.output.path)), set[str]()
    for day in reversed(published_days(store, date)):
        manifest = store.manifest(day)
        assert manifest is not None
        wanted = _wanted(manifest, key)
        if explanations := find(store, manifest, "explanations", wanted):
            reasons = find(store, manifest, "reasons", wanted)
            listing = reasons.select(["rank", "code", "text", "value", "close_call"]).to_pylist() if reasons else []
            return Shown(with_inputs(job, manifest, explanations.slice(0, MOST_ROWS)), listing)
        if manifest.counts.rejected and (rejected := find(store, manifest, "rejected", wanted)):
            raise JobRefused(f"the row {listed(key)} was set aside: {rejected['reason'][0]}.")
        others |= wanted.keys() - key_columns(job.input).values()
    hint = " Some days were published with other keys than the job's; `backfill` redoes them." * bool(others)
    raise JobRefused(f"no published row has the key {listed(key)}{f' on {date}' if date else ''}.{hint}")


def _wanted(manifest: Manifest, key: Sequence[str]) -> dict[str, str]:
    spec = manifest.recipe.job.input
    names = list(key_columns(spec).values())
    if len(key) == 1 and len(names) > 1:
        if not spec.keys and key[0].isdigit():
            return {names[-1]: key[0]}
        key = key[0].split(",") if spec.keys else key[0].rsplit(":", 1)
    if len(key) != len(names):
        raise JobRefused(f"a row's key is {listed(names)}. Give one value for each, in that order.")
    return dict(zip(names, key, strict=True))
