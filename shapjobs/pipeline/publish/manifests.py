"""Drafts a day's next manifest, from its staged shards or with no rows. Every row and file is accounted for first."""

import datetime as dt
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.config.data import SOURCE_COLUMNS
from shapjobs.errors import Interrupted, RunFailed
from shapjobs.output.recipes.meaning import frozen_base_values
from shapjobs.output.recipes.prepare import categorical_features
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Counts, Manifest, StoredFile, Tables, files_of, new_run_id
from shapjobs.output.store.staging import Staging
from shapjobs.output.tables.base import FinishedRun
from shapjobs.output.tables.columns import with_version
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.published_scores import with_new_selection
from shapjobs.output.tables.registry import ROW_TABLES
from shapjobs.output.tables.runs import without_rows
from shapjobs.pipeline.compute.day_run import DayRun
from shapjobs.pipeline.plan.orders import ExplainOrder, RebuildOrder
from shapjobs.pipeline.publish.baselines import DriftInputs, summed_models
from shapjobs.sources.fingerprints import RowDigest, file_digest, input_id
from shapjobs.sources.listing import Files

Unwritten = tuple[str, Iterator[pa.Table]]  # a table's name, and the pieces of its file
GROUP_LINES = 10_000  # small pieces are concatenated until they have this many lines


class Draft(NamedTuple):
    """Holds a day's next manifest, before its drift is known. It may still lack `drift` and `scores`."""

    manifest: Manifest
    sums: list[DriftInputs] | None  # one for each model, or None if the day's drift stays as it is


def explained_draft(order: ExplainOrder, run: DayRun, today: dt.date) -> Draft:
    """Check that a day's receipts add up, write its sums, and return its next manifest."""
    _check_counts(run, _explained_rows_add_up(run))
    work = run.work
    now = dt.datetime.now(dt.UTC)
    merged, sums = _merged_tables(order, run, now)
    # Without keys a row is known by its file and position, so its day is redone when it moves.
    digested = [*order.schema.names, *(() if order.input.keys else SOURCE_COLUMNS)]
    manifest = Manifest(
        partition=work.partition,
        generation=work.generation,
        run_id=work.run_id,
        published_at=now,
        recipes=work.recipes,
        unusable=work.unusable,
        input_id=work.input_id,
        input_digest=_input_digest(run),
        input_columns=digested if work.digests_rows else [],
        input_snapshot=work.input_snapshot,
        early=order.day.stays_early or (work.partition.date or today) > today,
        counts=run.counts,
        work_seconds=sum(seconds for receipt in run.receipts.values() for seconds in receipt.seconds.values()),
        staging=run.staging.folder.name,
        tables=_stage_tables(run, merged),
    )
    return Draft(manifest, sums)


def rebuilt_draft(order: RebuildOrder, run: DayRun, store: Store) -> Draft:
    """Return the next manifest of a day of which some tables were made again."""
    manifest = _rebuilt_manifest(order, run, store)
    return Draft(manifest, summed_models(store, manifest) if "drift" in order.tables else None)


def _rebuilt_manifest(order: RebuildOrder, run: DayRun, store: Store) -> Manifest:
    _check_counts(run, files_agree=True)
    assert order.day.published is not None
    old = store.manifest_of(order.day.published)
    kept = {name: files for name, files in old.tables.items() if name not in order.tables or name not in ROW_TABLES}
    pairs = zip(old.recipes, run.work.recipes, strict=True)
    recipes = [published.model_copy(update={"settings": new.settings}) for published, new in pairs]
    counts = old.counts.model_copy(update={"reasons": run.counts.reasons} if "reasons" in order.tables else {})
    new = old.successor(run.staging.folder.name, recipes=recipes, counts=counts, tables=kept | _stage_tables(run, []))
    if "scores" not in order.tables:
        return new
    files = [run.staging.write("scores", [pa.concat_tables(with_new_selection(Day(store, new), frozen_base_values))])]
    return new.model_copy(update={"tables": new.tables | {"scores": files}})


def _input_digest(run: DayRun) -> str | None:
    """Return the digest by which a later run recognises the same input, or None if there is none."""
    if run.work.digests_rows:
        return str(
            sum((RowDigest(receipt.counts.read, receipt.row_hashes) for receipt in run.receipts.values()), RowDigest())
        )
    with suppress(FileNotFoundError):
        return file_digest(run.order.dataset.root, run.order.day.files)
    return None


def _explained_rows_add_up(run: DayRun) -> bool:
    """Say whether the written files have the rows that the counts claim, and every row read has one outcome."""
    counts = run.counts
    recipes = run.work.recipes
    lines = sum(totals.counts.explained * recipes[model].lines_per_row for model, totals in run.totals.items())
    expected = {"explanations": lines, "rejected": counts.rejected}
    written = {table: sum(file.rows for file in _parts(run, table)) for table in expected}
    return written == expected and counts.read == counts.explained + counts.filtered + counts.rejected + counts.waiting


def _check_counts(run: DayRun, files_agree: bool) -> None:
    """Fail the day unless `files_agree`, every input row was read, and the models' counts sum to the day's."""
    rows = run.order.dataset.rows
    summed = sum((totals.counts for totals in run.totals.values()), Counts())
    if not (files_agree and rows == run.counts.read and summed == run.counts):
        raise RunFailed(f"the rows do not add up: the input has {rows:,}, and the workers report {summed}.")


def _merged_tables(order: ExplainOrder, run: DayRun, now: dt.datetime) -> tuple[list[Unwritten], list[DriftInputs]]:
    """Return one file for each merged table, with the lines of all models, and what drift needs of each model."""
    pieces: dict[str, list[Iterator[pa.Table]]] = {}
    overall, sums = [], []
    for model in range(len(order.recipes)):
        files = dict(_merged_files(order, run, model, now))
        overall.append(next(files["summary"]))
        sums.append(DriftInputs.of(overall[-1], pa.concat_tables(files.pop("scores"))))
        for name, lines in files.items():
            pieces.setdefault(name, []).append(lines)
    merged = {name: _coalesce(chain(*lines)) for name, lines in pieces.items()}
    # The lines for all segments together come first, so that they can be read without the rest.
    return list((merged | {"summary": chain(_coalesce(overall), merged["summary"])}).items()), sums


def _coalesce(pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Concatenate consecutive pieces into tables of at least `GROUP_LINES` lines, apart from the last."""
    held, lines = [], 0
    for piece in pieces:
        held.append(piece)
        lines += len(piece)
        if lines >= GROUP_LINES:
            yield pa.concat_tables(held)
            held, lines = [], 0
    if held:
        yield pa.concat_tables(held)


def _merged_files(order: ExplainOrder, run: DayRun, model: int, now: dt.datetime) -> Iterator[Unwritten]:
    """Yield the name of each merged table that has any piece for this model, and those pieces."""
    sketch, totals = order.model_set.sketches[model], run.totals[model]
    no_rows = order.empty[model if model < len(order.empty) else 0]
    facts = FinishedRun(
        provenance=sketch.provenance(str(totals.method or no_rows.method), run.work.run_id),
        work=run.work,
        recipe=sketch.recipe,
        receipts=list(run.receipts.values()),
        resumed=run.resumed,
        counts=totals.counts,
        finished_at=now,
        player_of=sketch.player_of,
        is_categorical=categorical_features(sketch.recipe, sketch.features, order.schema),
    )
    if not totals.parts and model >= len(order.empty):  # a spooled model without rows borrows the first's columns
        first = order.model_set.first
        provenance = replace(facts.provenance, outputs=first.model.reported_outputs, players=first.explainer.players)
        facts = replace(
            facts,
            provenance=provenance,
            player_of=first.explainer.fill.players.of,
            is_categorical=first.is_categorical(order.schema),
        )
    parts = no_rows.parts | totals.parts
    for name, table in totals.tables.items():
        pieces = (with_version(piece, sketch.recipe.version) for piece in table.rows(parts[name], facts))
        if (head := next(pieces, None)) is not None:
            yield name, chain([head], pieces)


def _stage_tables(run: DayRun, merged: list[Unwritten]) -> Tables:
    """Write the driver's files, and list them with the workers'. A row table without parts gets an empty file."""
    empty = run.order.empty[0].rows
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
    """Check that the workers' files are in staging, and verify their hashes if that is cheap.

    The files of a resumed shard have already been verified by a worker.
    """
    folder = run.staging.folder
    staged = folder.files()
    parts = {f"{table}/{file.name}": file for table, file in files_of(tables)}
    is_cheap = folder.is_cheap_to_read(sum(file.size for file in parts.values()))
    for name, file in parts.items():
        if name not in staged:
            raise Interrupted(f"{folder / name} was removed before it could be published. Run again.")
        if staged[name].size != file.size or (is_cheap and (folder / name).digest() != file.sha256):
            raise Interrupted(f"{folder / name} was damaged before it could be published. Run again.")


def emptied(store: Store, old: Manifest, files_now: Files) -> Manifest:
    """Return the next generation of a day whose rows have all left the input. Each table keeps its columns."""
    now = dt.datetime.now(dt.UTC)
    day, staging = Day(store, old), Staging.after(store, old)
    run_id = new_run_id(now)
    tables: Tables = {}
    for name, files in old.tables.items():
        with suppress(RunFailed):  # a damaged table is left out
            tables[name] = []
            for file in files[:1] if name in ROW_TABLES else files:  # up to format 4, one for each model
                if name == "runs":
                    rows = without_rows(day.read(name, file), run_id, now)
                else:
                    rows = day.read(name, file, _no_rows)
                tables[name].append(staging.write(name, [rows]))
    return old.successor(
        staging.folder.name,
        tables={name: files for name, files in tables.items() if files},
        run_id=run_id,
        counts=Counts(),
        work_seconds=0,
        alerts={},
        input_changes={},
        input_id=input_id(files_now),
        input_digest=None,
    )


def _no_rows(file: pq.ParquetFile) -> pa.Table:
    return file.schema_arrow.empty_table()
