"""Implements `shapjobs forget`, which removes the rows of some keys from everything that is stored."""

import datetime as dt
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import Column, is_text
from shapjobs.config.data import InputSettings
from shapjobs.config.job import Job
from shapjobs.config.settings import Settings
from shapjobs.errors import Damaged, JobRefused, listed, refuse_unknown
from shapjobs.output.store import erasures
from shapjobs.output.store.key_lists import DIGEST, KeyList, SecretKey
from shapjobs.output.store.keys import as_text, spelling_family
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import ManifestHeader
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.registry import MIRRORED_TABLES
from shapjobs.pipeline.erasure import backgrounds
from shapjobs.pipeline.erasure.key_files import read_keys
from shapjobs.pipeline.erasure.search import Search
from shapjobs.pipeline.erasure.sweep import Sweep, carry_out, look_for
from shapjobs.pipeline.output import claim_of, mirror_of, open_store
from shapjobs.sources.input import open_input
from shapjobs.storage.locate import locate
from shapjobs.storage.location import Location

NAMED_KEYS = 5


@dataclass(frozen=True)
class Forgotten:
    """Holds what a request to forget has done, or in a dry run would do."""

    dry_run: bool
    columns: list[str]  # the columns that were matched
    until: dt.date | None  # the last day that the request covers, besides those that are published
    keys: int
    keys_found: int
    not_found: list[str]  # the first few keys that matched no row
    days: int
    rows: dict[str, int]  # the number of rows erased, by table
    replaced_rows: dict[str, int]  # likewise, in the history
    left: list[str]  # what the job's owner must still do
    unreached: list[str]  # where a forgotten row may still be


def forget(job: Job, keys_path: str, by: Sequence[str] = (), dry_run: bool = False) -> Forgotten:
    """Erase the rows of some keys. The keys are recorded first, so that a later run finishes an interrupted erasure."""
    store = Store(locate(job.output.path))
    mirror = mirror_of(job)
    claim_of(job).check()
    schemas, output_names = _key_schemas(job, store, by)
    readings = _read_keys_for_each_schema(locate(keys_path), schemas, output_names, other_columns_too=bool(by))
    keys, texts = (
        readings[0],
        [pa.table(list(map(as_text, reading.columns)), reading.column_names) for reading in readings],
    )
    key = SecretKey(secrets.token_bytes(48)) if dry_run else erasures.derive_key(store, first_use=True)
    until = max(job.input.today(), dt.date.today()) if job.input.date_column else None
    later_days = [day.date for day in store.partitions() if day.date and until and day.date > until]
    key_list = KeyList.of(pa.concat_tables(texts), until, key, later_days)
    search = Search(job, store, key_list, key)
    if dry_run:
        sweep = look_for(search)
        background_ids = backgrounds.with_forgotten_rows(job, search, sweep.may_have_had_rows)
    else:
        sweep = carry_out(job, search, mirror, erasures.save(store, key_list))
        backgrounds.delete_unused(store)
        background_ids = _noted_backgrounds(store, key_list)
    digests = [key.digests(reading.columns) for reading in texts]
    is_found = np.isin(digests, _found_digests(sweep)).any(axis=0)
    missed = keys.filter(~is_found)
    rows = sum((found.rows(found.day.manifest.tables) for found in sweep.days), Counter[str]())
    replaced = sum((found.rows(*found.replaced) for found in sweep.days), Counter[str]())
    return Forgotten(
        dry_run=dry_run,
        columns=list(key_list.columns),
        until=key_list.until,
        keys=len(np.unique(digests[0])),
        keys_found=len(np.unique(digests[0][is_found])),
        not_found=_examples(missed),
        days=len(sweep.days),
        rows={table: count for table, count in rows.items() if table in MIRRORED_TABLES},
        replaced_rows={table: count for table, count in replaced.items() if table in MIRRORED_TABLES},
        left=[*_tasks_left(store, sweep, background_ids), *_near_misses(job, store, missed)],
        unreached=list(_unreached(job)),
    )


def _key_schemas(job: Job, store: Store, by: Sequence[str]) -> tuple[list[pa.Schema], dict[str, str]]:
    """Return the schemas of the columns to match, and a map from input column names to output names.

    There is one schema for each way in which published days spell the keys, the newest first. If no day can tell, the
    one schema is the input's.
    """
    if not (job.input.keys or by):
        raise JobRefused("this job has no input.keys, so its rows cannot be named. Name a kept column with --by.")
    headings = [heading for heading in reversed(store.index.days.values()) if not heading.expired]
    specs = [Settings.from_stored(heading.recipe.settings).input for heading in headings]
    output_names = {
        name: in_output for spec in (*reversed(specs), job.input) for name, in_output in spec.output_columns.items()
    }
    by_output_name = {in_output: name for name, in_output in output_names.items()}
    names = list(dict.fromkeys(name if name in output_names else by_output_name.get(name, name) for name in by))
    refuse_unknown(names, output_names, "--by: there is no key or kept column", f" There are {listed(output_names)}.")
    names = names or list(job.input.output_keys)
    schemas: dict[tuple[str, ...], pa.Schema] = {}
    days = [
        (heading, spec)
        for heading, spec in zip(headings, specs, strict=True)
        if spec.output_columns.keys() >= set(names)
    ]
    for schema in filter(None, store.root.map(lambda day: _published_types(store, day[0], day[1], names), days)):
        schemas.setdefault(tuple(map(spelling_family, schema.types)), schema)
    if schemas:
        return list(schemas.values()), output_names
    rows = open_input(job.input)
    open_store(job, rows.root)
    return [rows.dataset(rows.examples({})[0]).schema(dict.fromkeys(names, "is to be matched"))], output_names


def _published_types(store: Store, day: ManifestHeader, spec: InputSettings, names: list[str]) -> pa.Schema | None:
    with suppress(Damaged):  # the search will say so
        if day.counts.explained:
            written = Day(store, store.manifest_of(day)).schema("explanations")
            return pa.schema([(name, written.field(spec.output_columns[name]).type) for name in names])
    return None


def _read_keys_for_each_schema(
    file: Location, schemas: list[pa.Schema], output_names: dict[str, str], other_columns_too: bool
) -> list[pa.Table]:
    """Read the keys in the newest day's types, and in any older day's that would spell them differently."""
    readings = [read_keys(file, schemas[0], output_names, other_columns_too)]
    for schema in schemas[1:]:
        with suppress(JobRefused):  # keys that do not parse in that day's types cannot be among its rows
            readings.append(read_keys(file, schema, output_names, other_columns_too))
    return readings


def _found_digests(sweep: Sweep) -> np.ndarray:
    return np.unique(
        np.concatenate([np.zeros(0, DIGEST), *(digests for found in sweep.days for digests in found.digests)])
    )


def _examples(keys: pa.Table) -> list[str]:
    return [", ".join(repr(str(value)) for value in row) for row in zip(*keys[:NAMED_KEYS].columns, strict=True)]


def _noted_backgrounds(store: Store, key_list: KeyList) -> list[str]:
    """List the backgrounds that hold one of these rows, even if an earlier request was the one to find it."""
    noted = [
        (name, identity) for name, identity in erasures.noted_backgrounds(store) if store.frozen_file(identity).info()
    ]
    lists = erasures.Erasures.load(store, {name for name, _ in noted}).lists
    return list({identity for name, identity in noted if np.isin(lists[name].digests, key_list.digests).any()})


def _tasks_left(store: Store, sweep: Sweep, background_ids: list[str]) -> Iterator[str]:
    """Yield a sentence on each thing that the job's owner must still do."""
    yield from (f"{fault} A run erases the rest once this is mended." for fault in sweep.faults)
    if days := sorted(sweep.unsearched):
        yield (
            f"{len(days):,} day(s), from {days[0].date or 'all rows'} on, have rows that lack these columns, and their "
            "input cannot say whose they are. Name those rows by the keys that they have, with --by."
        )
    for identity in background_ids:
        days = backgrounds.days_resting_on(store, identity)
        if days:
            redo = f"`backfill --from {days[0].date} --to {days[-1].date}`" if days[0].date else "`run`"
            yield (
                f"a frozen background holds one of these rows, and the values of {len(days):,} day(s) rest on it. Take "
                f"the row out of fill.background, and then {redo}, which also deletes {store.frozen_file(identity)}."
            )


def _near_misses(job: Job, store: Store, missed: pa.Table) -> Iterator[str]:
    """Yield a warning if some of the missed keys match once spaces, leading zeros and case are ignored.

    Such a key is not erased, since it may be somebody else's.
    """
    if not (len(missed) and any(is_text(column.type) for column in missed.columns)):
        return
    key = SecretKey(secrets.token_bytes(48))
    loose = pa.table(list(map(_normalise, missed.columns)), missed.column_names)
    near = _found_digests(look_for(Search(job, store, KeyList.of(loose, None, key), key, spelling=_normalise)))
    if len(near):
        example = _examples(missed.filter(np.isin(key.digests(list(map(as_text, loose.columns))), near)))[0]
        yield (
            f"{len(near):,} key(s), such as {example}, match no row, but differ from a published key only by spaces, "
            "leading zeros or case. If those were meant, forget them as they are spelt."
        )


def _normalise(column: Column) -> Column:
    """Strip surrounding spaces and leading zeros from a text column, and put it in lower case."""
    if not is_text(column.type):
        return column
    return pc.utf8_lower(pc.utf8_ltrim(pc.utf8_trim_whitespace(column.cast(pa.string())), "0"))


def _unreached(job: Job) -> Iterator[str]:
    """Yield the places in which a forgotten row may still be."""
    yield f"the input, {job.input.address}, and the background's own files."
    yield "the frozen models, and a frozen background without keys if the input no longer has the row."
    if mirror := mirror_of(job):
        yield mirror.beyond_erasure
    yield "backups, copies of the tables or pages, and older versions of objects in a bucket that keeps them."
