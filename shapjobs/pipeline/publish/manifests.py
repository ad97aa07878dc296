"""From a day's staged shards to its next manifest. Every row and file is accounted for first."""

import datetime as dt
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from shapjobs.config.data import SOURCE_COLUMNS
from shapjobs.errors import Interrupted, RunFailed
from shapjobs.pipeline.compute.day_run import DayRun
from shapjobs.pipeline.plan.orders import ExplainOrder, RebuildOrder
from shapjobs.pipeline.publish.baselines import Summed, summed_models
from shapjobs.pipeline.recipes.meaning import frozen_base_values
from shapjobs.pipeline.recipes.model_set import joined_rows
from shapjobs.sources.fingerprints import RowDigest, file_digest
from shapjobs.store.layout import Store
from shapjobs.store.records import Counts, Manifest, StoredFile, Tables, files_of
from shapjobs.tables.base import Run
from shapjobs.tables.columns import with_version
from shapjobs.tables.day import Day
from shapjobs.tables.published_scores import with_new_selection
from shapjobs.tables.registry import ROW_TABLES

Unwritten = tuple[str, Iterator[pa.Table]]  # a table's name, and the pieces of one of its files


class Draft(NamedTuple):
    """A day's next manifest, before its drift is known. It may still lack `drift` and `scores`."""

    manifest: Manifest
    sums: list[Summed] | None  # one for each model, or None where its drift stays as it is


def explained_draft(order: ExplainOrder, run: DayRun, today: dt.date) -> Draft:
    _check_counts(run, _explained_rows_add_up(run))
    work = run.work
    now = dt.datetime.now(dt.UTC)
    merged: list[Unwritten] = []
    sums = []
    for model in range(len(run.totals)):
        files = dict(_merged_files(order, run, model, now))
        overall = next(files["summary"])
        sums.append(Summed.of(overall, pa.concat_tables(files.pop("scores"))))
        merged += (files | {"summary": chain([overall], files["summary"])}).items()
    # Without keys a row is known by its file and position, so its day is redone when it moves.
    digested = [*order.schema.names, *(() if order.input.keys else SOURCE_COLUMNS)]
    manifest = Manifest(
        partition=work.partition,
        generation=work.generation,
        run_id=work.run_id,
        published_at=now,
        recipes=work.recipes,
        input_id=work.input_id,
        input_digest=_input_digest(run),
        input_columns=digested if work.digests_rows else [],
        input_snapshot=work.input_snapshot,
        early=order.day.stays_early or (work.partition.date or today) > today,
        counts=run.counts,
        work_seconds=sum(seconds for receipt in run.receipts.values() for seconds in receipt.seconds.values()),
        staging=run.staging.folder.name,
        tables=_staged_tables(run, merged),
    )
    return Draft(manifest, sums)


def rebuilt_draft(order: RebuildOrder, run: DayRun, store: Store) -> Draft:
    manifest = _rebuilt_manifest(order, run, store)
    return Draft(manifest, summed_models(store, manifest) if "drift" in order.tables else None)


def _rebuilt_manifest(order: RebuildOrder, run: DayRun, store: Store) -> Manifest:
    _check_counts(run, True)
    assert order.day.published is not None
    old = store.manifest_of(order.day.published)
    kept = {name: files for name, files in old.tables.items() if name not in order.tables or name not in ROW_TABLES}
    pairs = zip(old.recipes, run.work.recipes, strict=True)
    recipes = [own.model_copy(update={"settings": new.settings}) for own, new in pairs]
    counts = old.counts.model_copy(update={"reasons": run.counts.reasons} if "reasons" in order.tables else {})
    new = old.successor(run.staging.folder.name, recipes=recipes, counts=counts, tables=kept | _staged_tables(run, []))
    if "scores" not in order.tables:
        return new
    scores = (with_new_selection(Day(store, new), model, frozen_base_values) for model in range(len(recipes)))
    files = [run.staging.write("scores", [each]) for each in scores]
    return new.model_copy(update={"tables": new.tables | {"scores": files}})


def _input_digest(run: DayRun) -> str | None:
    if run.work.digests_rows:
        return str(sum((RowDigest(each.counts.read, each.row_hashes) for each in run.receipts.values()), RowDigest()))
    with suppress(FileNotFoundError):
        return file_digest(run.order.dataset.root, run.order.day.files)
    return None


def _explained_rows_add_up(run: DayRun) -> bool:
    counts = run.counts
    models = zip(run.totals, run.work.recipes, strict=True)
    lines = sum(totals.counts.explained * len(recipe.outputs) for totals, recipe in models)
    wanted = {"explanations": lines, "rejected": counts.rejected}
    written = {table: sum(file.rows for file in _parts(run, table)) for table in wanted}
    return written == wanted and counts.read == counts.explained + counts.filtered + counts.rejected + counts.waiting


def _check_counts(run: DayRun, add_up: bool) -> None:
    rows = run.order.dataset.rows
    summed = sum((totals.counts for totals in run.totals), Counts())
    if not (add_up and rows == run.counts.read and summed == run.counts):
        raise RunFailed(f"the rows do not add up: the input has {rows:,}, and the workers report {summed}.")


def _merged_files(order: ExplainOrder, run: DayRun, model: int, now: dt.datetime) -> Iterator[Unwritten]:
    """Yield one model's file of each merged table that has something to say."""
    prepared, totals = order.model_set.models[model], run.totals[model]
    facts = Run(
        provenance=prepared.provenance(run.work.run_id),
        work=run.work,
        recipe=prepared.recipe,
        receipts=list(run.receipts.values()),
        resumed=run.resumed,
        counts=totals.counts,
        finished_at=now,
        player_of=prepared.explainer.fill.players.of,
        coded=prepared.coded(order.schema),
    )
    parts = order.empty[model].parts | totals.parts
    for name, table in totals.tables.items():
        pieces = (with_version(piece, prepared.recipe.version) for piece in table.rows(parts[name], facts))
        if (first := next(pieces, None)) is not None:
            yield name, chain([first], pieces)


def _staged_tables(run: DayRun, merged: list[Unwritten]) -> Tables:
    """Write the driver's files, and list them with the workers'. A row table without parts gets one without rows."""
    empty = joined_rows(run.order.empty)
    tables = {name: _parts(run, name) for name in empty}
    _check_parts(run, tables)
    unwritten: list[Unwritten] = [*((name, iter([empty[name]])) for name in empty if not tables[name]), *merged]
    written = run.staging.folder.map(lambda file: run.staging.write(*file), unwritten)
    for (name, _), file in zip(unwritten, written, strict=True):
        tables.setdefault(name, []).append(file)
    return tables


def _parts(run: DayRun, table: str) -> list[StoredFile]:
    return [receipt.files[table] for _, receipt in sorted(run.receipts.items()) if table in receipt.files]


def _check_parts(run: DayRun, tables: Tables) -> None:
    """The workers' parts are read again only where that is cheap. Workers have read all that a run has resumed."""
    folder = run.staging.folder
    staged = folder.files()
    parts = {f"{table}/{file.name}": file for table, file in files_of(tables)}
    is_cheap = folder.is_cheap_to_read(sum(file.size for file in parts.values()))
    for name, file in parts.items():
        if name not in staged:
            raise Interrupted(f"{folder / name} was removed before it could be published. Run again.")
        if staged[name].size != file.size or (is_cheap and (folder / name).digest() != file.sha256):
            raise Interrupted(f"{folder / name} was damaged before it could be published. Run again.")
