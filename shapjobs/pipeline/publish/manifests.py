"""From a partition's staged shards to its next manifest. Every row and file is accounted for first."""

import datetime as dt
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from shapjobs.config.data import SOURCE_COLUMNS
from shapjobs.errors import Interrupted, RunFailed
from shapjobs.filesystem.local import LocalLocation
from shapjobs.pipeline.compute.dispatch import Computed
from shapjobs.pipeline.plan.tasks import ExplainTask, RebuildTask
from shapjobs.pipeline.recipes.batch import Totals
from shapjobs.pipeline.recipes.meaning import frozen_base_values
from shapjobs.pipeline.recipes.model_set import joined_rows
from shapjobs.pipeline.recipes.prepare import Prepared
from shapjobs.sources.fingerprints import DIGESTED_BYTES, RowDigest, file_digest
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest, StoredFile
from shapjobs.tables.base import Run
from shapjobs.tables.columns import with_version
from shapjobs.tables.day import Day
from shapjobs.tables.published_scores import with_new_selection
from shapjobs.tables.registry import ROW_TABLES


def input_digest(computed: Computed) -> str | None:
    if computed.error or not isinstance(computed.task, ExplainTask):
        return None
    if computed.work.digests_rows:
        return str(sum((RowDigest(each.counts.read, each.row_hashes) for each in computed.receipts), RowDigest()))
    with suppress(FileNotFoundError):
        return file_digest(computed.task.dataset.root, computed.task.status.files)
    return None


def explained_manifest(task: ExplainTask, computed: Computed, today: dt.date, digest: str | None) -> Manifest:
    _check_counts(computed, _explained_rows_add_up(computed))
    work = computed.work
    now = dt.datetime.now(dt.UTC)
    tables = _row_tables(computed)
    for prepared, totals in zip(task.model_set.models, computed.totals, strict=True):
        for name, file in _merged_files(computed, prepared, totals, now):
            tables.setdefault(name, []).append(file)
    # Without keys a row is known by its file and position, so its day is redone when it moves.
    digested = [*task.schema.names, *(() if task.input.keys else SOURCE_COLUMNS)]
    manifest = Manifest(
        partition=work.partition,
        generation=work.generation,
        run_id=work.run_id,
        published_at=now,
        recipes=work.recipes,
        input_id=work.input_id,
        input_digest=digest,
        input_columns=digested if work.digests_rows else [],
        input_snapshot=work.input_snapshot,
        early=task.status.stays_early or (work.partition.date or today) > today,
        counts=computed.counts,
        staging=computed.staging.folder.name,
        tables=tables,
    )
    _check_staged(computed, tables)
    return manifest


def rebuilt_manifest(task: RebuildTask, computed: Computed, store: Store) -> Manifest:
    _check_counts(computed, True)
    old = task.status.manifest
    assert old is not None
    rebuilt = _row_tables(computed)
    _check_staged(computed, rebuilt)
    kept = {name: files for name, files in old.tables.items() if name not in task.tables or name not in ROW_TABLES}
    pairs = zip(old.recipes, computed.work.recipes, strict=True)
    recipes = [own.model_copy(update={"settings": new.settings}) for own, new in pairs]
    counts = old.counts.model_copy(update={"reasons": computed.counts.reasons} if "reasons" in task.tables else {})
    new = old.successor(computed.staging.folder.name, recipes=recipes, counts=counts, tables=kept | rebuilt)
    if "scores" not in task.tables:
        return new
    scores = (with_new_selection(Day(store, new), model, frozen_base_values) for model in range(len(recipes)))
    files = [computed.staging.write("scores", [each]) for each in scores]
    return new.model_copy(update={"tables": new.tables | {"scores": files}})


def _explained_rows_add_up(computed: Computed) -> bool:
    counts = computed.counts
    models = zip(computed.totals, computed.work.recipes, strict=True)
    lines = sum(totals.counts.explained * len(recipe.outputs) for totals, recipe in models)
    wanted = {"explanations": lines, "rejected": counts.rejected}
    written = {table: sum(file.rows for file in _parts(computed, table)) for table in wanted}
    return written == wanted and counts.read == counts.explained + counts.filtered + counts.rejected + counts.waiting


def _check_counts(computed: Computed, add_up: bool) -> None:
    rows = computed.task.dataset.rows
    if not (add_up and rows == computed.counts.read):
        raise RunFailed(f"the rows do not add up: the input has {rows:,}, and the workers report {computed.counts}.")


def _merged_files(
    computed: Computed, prepared: Prepared, totals: Totals, now: dt.datetime
) -> Iterator[tuple[str, StoredFile]]:
    """One model's file of each merged table that has something to say."""
    run = Run(
        provenance=prepared.provenance(computed.work.run_id),
        work=computed.work,
        recipe=prepared.recipe,
        receipts=computed.receipts,
        resumed=computed.resumed,
        counts=totals.counts,
        finished_at=now,
        player_of=prepared.explainer.fill.players.of,
        coded=prepared.coded(computed.task.schema),
    )
    for name, table in totals.tables.items():
        pieces = (with_version(piece, prepared.recipe.version) for piece in table.rows(totals.parts[name], run))
        first = next(pieces, None)
        if first is not None:
            yield name, computed.staging.write(name, chain([first], pieces))


def _row_tables(computed: Computed) -> dict[str, list[StoredFile]]:
    """The workers' parts of each. Where they wrote none, the table gets one file without rows."""
    empty = joined_rows(computed.task.empty)
    return {name: _parts(computed, name) or [computed.staging.write(name, [empty[name]])] for name in empty}


def _parts(computed: Computed, table: str) -> list[StoredFile]:
    return [receipt.files[table] for receipt in computed.receipts if table in receipt.files]


def _check_staged(computed: Computed, tables: dict[str, list[StoredFile]]) -> None:
    """The workers' parts are read again only where that is cheap. A resumed run has read all that it took over."""
    folder = computed.staging.folder
    staged = folder.files()
    parts = {f"{table}/{file.name}": file for table, files in tables.items() for file in files}
    cheap = isinstance(folder, LocalLocation) and sum(file.size for file in parts.values()) <= DIGESTED_BYTES
    for name, file in parts.items():
        if name not in staged:
            raise Interrupted(f"{folder / name} was removed before it could be published. Run again.")
        if staged[name].size != file.size or (cheap and (folder / name).digest() != file.sha256):
            raise Interrupted(f"{folder / name} was damaged before it could be published. Run again.")
