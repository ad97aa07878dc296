"""`shapjobs forget`."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from shapjobs.config.job import Job
from shapjobs.config.settings import job_of
from shapjobs.errors import JobRefused, RunFailed
from shapjobs.filesystem.locate import locate
from shapjobs.pipeline.erase import Sweep, carry_out
from shapjobs.pipeline.key_files import read_keys
from shapjobs.pipeline.output import mirror_of, open_store
from shapjobs.sources.input import Input
from shapjobs.store.erasures import Erasure
from shapjobs.store.layout import Store
from shapjobs.store.published import read_part

NAMED_KEYS = 5


@dataclass(frozen=True)
class Forgotten:
    columns: list[str]  # that were matched
    keys: int
    keys_found: int
    rows: dict[str, int]  # that were erased, by table
    files_rewritten: int
    days: int
    unreached: list[str]
    not_found: list[str]  # the first few of those keys


def forget(job: Job, keys_path: str) -> Forgotten:
    """The keys are recorded first, so that a later run finishes what a kill has left."""
    if not job.input.keys:
        raise JobRefused("this job has no input.keys, so its rows cannot be named. Set them, and backfill.")
    store, spec, mirror = Store(locate(job.output.path)), job.input, mirror_of(job)
    if mirror:
        mirror.check()
    keys = read_keys(locate(keys_path), _key_types(job, store), spec.output_keys, spec.date_column)
    erasure = Erasure.of(keys)
    sweep = carry_out(store, mirror, erasure.save(store))
    if sweep.faults:
        remedy = "some rows may be left. The keys are recorded, and a run erases them once this is mended:"
        raise RunFailed("\n".join([remedy, *sweep.faults[:10]]))
    found = len(erasure.digests), len(sweep.digests), sweep.rows, sweep.files, len(sweep.partitions)
    missed = [row for row, digest in zip(*erasure.digests_of(keys.columns), strict=True) if digest not in sweep.digests]
    examples = [
        ", ".join(repr(str(value)) for value in keys.slice(row, 1).to_pylist()[0].values())
        for row in missed[:NAMED_KEYS]
    ]
    return Forgotten(list(erasure.columns), *found, list(_unreached(job, sweep)), examples)


def _key_types(job: Job, store: Store) -> pa.Schema:
    """As they are published or, before that, as the input has them."""
    keys = job.input.output_keys
    for manifest in reversed(store.readable_manifests().values()):
        if not manifest.expired and job_of(manifest.recipe.settings).input.output_keys == keys:
            file = manifest.tables["explanations"][0]
            written = read_part(store, manifest, "explanations", file, lambda parquet: parquet.schema_arrow)
            return pa.schema([(name, written.field(shown).type) for name, shown in keys.items()])
    rows = Input(job.input)
    open_store(job, rows.root)
    return rows.dataset(rows.examples({})[0]).schema(dict.fromkeys(keys, "input.keys names"))


def _unreached(job: Job, sweep: Sweep) -> Iterator[str]:
    if days := sweep.other_keys:
        yield f"{len(days)} day(s) from {days[0]} on, which were published with other keys. Backfill them."
    yield f"the input, {job.input.address}."
    yield "the frozen models and backgrounds in state/objects. They have no keys, and may hold these rows' inputs."
    yield "summary, drift and runs, which still count these rows. An extreme input or a segment may be theirs."
    if job.output.mirror:
        yield "the least and greatest keys in the mirror's log, if another program has compacted it."
    yield "backups, copies of the tables or pages, and older versions of objects in a bucket that keeps them."
