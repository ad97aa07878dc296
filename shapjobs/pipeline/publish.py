"""The third stage: account for every row, then commit each partition."""

import datetime as dt
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from shapjobs.common.log import Log
from shapjobs.common.partition import Partition
from shapjobs.config.data import SOURCE_COLUMNS
from shapjobs.errors import Interrupted, RunFailed, ShapjobsError, storage_faults
from shapjobs.filesystem.local import LocalLocation
from shapjobs.pipeline.baselines import BASELINE_CHANGED, Baselines
from shapjobs.pipeline.batch import merged_tables
from shapjobs.pipeline.changes import changes_between
from shapjobs.pipeline.compute import Computed
from shapjobs.pipeline.emptying import emptied
from shapjobs.pipeline.erasure import finish_erasures
from shapjobs.pipeline.expiry import expire
from shapjobs.pipeline.plan import Plan, held_back
from shapjobs.pipeline.prepare import Prepared
from shapjobs.pipeline.request import EXPIRED, Need
from shapjobs.pipeline.restatements import Restatements
from shapjobs.pipeline.result import State
from shapjobs.sources.listing import Files
from shapjobs.sources.versions import DIGESTED_BYTES, RowDigest, file_digest, input_id
from shapjobs.store.commit import cancel_or_finish, commit, damage, damaged_files, settle, sweep_abandoned, unsettled
from shapjobs.store.erasures import erasure_names, mark
from shapjobs.store.history import replacing
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest, Recipe, StoredFile
from shapjobs.tables.base import Run
from shapjobs.tables.columns import with_version
from shapjobs.tables.registry import ROW_TABLES


@dataclass(frozen=True)
class Outcome:
    """What became of one partition."""

    partition: Partition
    state: State
    reason: str
    manifest: Manifest | None = None
    error: ShapjobsError | None = None


@dataclass(frozen=True)
class Published:
    outcomes: list[Outcome]  # a partition has a second if its drift was then refreshed
    fault: ShapjobsError | None  # one that stopped the stage, and belongs to no partition


def publish(plan: Plan, computed: list[Computed]) -> Published:
    outcomes = []
    try:
        with storage_faults():
            for outcome in _publish_each(plan, computed):
                log = Log(plan.name, outcome.partition)
                (log.error if outcome.error else log.info)(f"{outcome.state}: {outcome.reason}")
                outcomes.append(outcome)
    except ShapjobsError as fault:
        return Published(outcomes, fault)
    return Published(outcomes, None)


def _publish_each(plan: Plan, computed: list[Computed]) -> Iterator[Outcome]:
    for need in plan.idle:
        if need.manifest and unsettled(plan.store, need.manifest):
            settle(plan.store, need.partition)
        if need.manifest and need.rewritten:
            plan.store.note_same_input(need.manifest, input_id(need.files))
    digests = [_input_digest(each) for each in computed]
    # Listed after the digests were taken, so that those are of the input that was explained.
    arrived = (
        plan.input.partitions(computed[0].work.partition.date, computed[-1].work.partition.date) if computed else {}
    )
    loaded = [plan.prepared, *(member for each in plan.todo for member in each.lineup.members.values())]
    baselines = Baselines(plan.store, Restatements(plan.store, plan.input, plan.erasures, loaded))
    failed: set[Partition] = set()
    for outcome in _in_turn(plan, baselines, list(zip(computed, digests, strict=True)), arrived, failed):
        if outcome.manifest:
            baselines.add(outcome.manifest)
        if outcome.error:
            failed.add(outcome.partition)
        yield outcome
    for manifest in baselines.refresh():
        yield Outcome(manifest.partition, State.REFRESHED, BASELINE_CHANGED, manifest)
    if plan.note and baselines.manifests:
        plan.store.leave(plan.note)
    yield from _tidy(plan, list(baselines.manifests.values()))


def _in_turn(
    plan: Plan,
    baselines: Baselines,
    computed: list[tuple[Computed, str | None]],
    arrived: dict[Partition, Files],
    failed: set[Partition],
) -> Iterator[Outcome]:
    """Days that give up rows go first, so that a kill doubles none. The rest go by date, for their baselines."""
    for need in plan.to_empty:
        yield _empty(plan, need)
    givers = {partition for each, _ in computed for partition in each.plan.need.waits_for}
    for each, digest in sorted(computed, key=lambda pair: pair[0].work.partition not in givers):
        if each.plan.need.waits_for & failed:
            yield failure(each, held_back(each.plan.need, failed))
        else:
            yield _publish(plan, baselines, each, arrived.get(each.work.partition, {}), digest)


def _empty(plan: Plan, need: Need) -> Outcome:
    try:
        with storage_faults():
            if input_id(plan.input.files_of(need.partition)) != input_id(need.files):
                raise Interrupted(f"{plan.input.source}: the input changed during the run. Run again.")
            manifest = _replacing(plan.store, need, emptied(plan.store, need))
            if not commit(plan.store, manifest):
                raise _overtaken(plan.store)
    except ShapjobsError as error:
        return Outcome(need.partition, State.FAILED, str(error), error=error)
    return Outcome(need.partition, State.PUBLISHED, need.reason, manifest)


def _replacing(store: Store, need: Need, new: Manifest) -> Manifest:
    """Where the day's manifest is damaged, an earlier one says what its history holds."""
    old = need.manifest or next(store.earlier_manifests(need.partition, need.generation), None)
    damaged = damaged_files(store, old) if old and (need.is_damaged or not need.manifest) else ()
    return replacing(old, new, "it was damaged" if need.state == State.DAMAGED else need.reason, damaged)


def _tidy(plan: Plan, manifests: list[Manifest]) -> Iterator[Outcome]:
    expired = list(expire(plan.store, plan.job.output, manifests, plan.request, plan.scheduled_day))
    yield from (Outcome(each.partition, State.EXPIRED, EXPIRED, each) for each in expired)
    sweep_abandoned(plan.store)
    # An erasure that came during this run may have looked at a day just before this run wrote to it.
    for name in set(erasure_names(plan.store)) - plan.erasures.lists.keys():
        mark(plan.store, name, done=False)
        (plan.store.root / "state/restated").remove()
    faults = finish_erasures(plan.job, plan.store, plan.mirror)
    if plan.mirror:
        plan.mirror.catch_up(plan.store, [need.partition for need in plan.idle if plan.request.names(need.partition)])
        if plan.job.output.keep_days:
            plan.mirror.purge(ROW_TABLES, [each.partition for each in (*manifests, *expired) if each.expired])
    if faults:
        raise RunFailed(f"forgotten rows may be left: {faults[0]}")


def _input_digest(computed: Computed) -> str | None:
    if computed.work.digests_rows:
        return str(sum((RowDigest(each.counts.read, each.row_hashes) for each in computed.receipts), RowDigest()))
    if not (computed.error or computed.work.rebuilds):
        with suppress(FileNotFoundError):
            return file_digest(computed.plan.dataset.root, computed.plan.need.files)
    return None


def _publish(plan: Plan, baselines: Baselines, computed: Computed, files_now: Files, digest: str | None) -> Outcome:
    store, work, manifest = plan.store, computed.work, None
    try:
        with storage_faults():
            if computed.error:
                raise computed.error
            _check_complete(computed, files_now)
            manifest = _rebuilt(computed) if work.rebuilds else _explained(plan, computed, digest)
            if new_drift := not work.rebuilds or "drift" in work.rebuilds:
                manifest = baselines.with_drift(manifest)
            _check_staged(computed, manifest)
            _check_erasures(store, computed)
            manifest = _replacing(store, computed.plan.need, manifest)
            if not commit(store, manifest, new_drift):
                _check_erasures(store, computed)
                raise _overtaken(store)
        return _success(computed, manifest)
    except ShapjobsError as error:
        outcome = failure(computed, error)
    with suppress(OSError):  # the storage may be what failed
        outcome = _after_another_commit(store, computed, manifest) or outcome
    if outcome.error:
        computed.staging.note_failure(outcome.reason)
    return outcome


def _check_erasures(store: Store, computed: Computed) -> None:
    if set(erasure_names(store)) - set(computed.work.erasures):
        cancel_or_finish(store, computed.work.partition, computed.staging.folder.name)
        raise Interrupted("keys were forgotten during the run. Run again.")


def _success(computed: Computed, manifest: Manifest) -> Outcome:
    state = State.REFRESHED if computed.work.rebuilds else State.PUBLISHED
    return Outcome(manifest.partition, state, computed.plan.need.reason, manifest)


def failure(computed: Computed, error: ShapjobsError) -> Outcome:
    return Outcome(computed.work.partition, State.FAILED, str(error), error=error)


def _after_another_commit(store: Store, computed: Computed, own: Manifest | None) -> Outcome | None:
    """A run that commits first cleans up under this one, which then fails in any number of ways."""
    work = computed.work
    if store.generation(work.partition) < work.generation or not (latest := store.manifest(work.partition)):
        return None
    is_own = own is not None and own.published_at == latest.published_at
    if not _agrees(store, computed, latest):
        return None if is_own else failure(computed, _overtaken(store))
    settle(store, work.partition)
    if is_own:
        return _success(computed, latest)
    return Outcome(work.partition, State.UNCHANGED, "another run has just published the same rows", latest)


def _overtaken(store: Store) -> Interrupted:
    return Interrupted(f"another run published to {store.root} first. Its tables are whole; run again if need be.")


def _agrees(store: Store, computed: Computed, manifest: Manifest) -> bool:
    """Whether it has the very rows that this run would have published."""
    work, judged = computed.work, computed.plan.need.manifest
    old_rows = judged is not None and judged.run_id == manifest.run_id
    right_rows = old_rows if work.rebuilds else manifest.input_id == work.input_id and not old_rows
    return right_rows and not changes_between(manifest.recipe, work.recipe) and not damage(store, manifest, False)


def _check_complete(computed: Computed, files_now: Files) -> None:
    counts, rows = computed.counts, computed.plan.dataset.rows
    adds_up = rows == counts.read
    if not computed.work.rebuilds:
        members = computed.work.recipe.members
        lines = sum(each.explained * len(members[version].outputs) for version, each in computed.by_version.items())
        wanted = {"explanations": lines, "rejected": counts.rejected}
        written = {table: sum(file.rows for file in _parts(computed, table)) for table in wanted}
        adds_up &= written == wanted and rows == counts.explained + counts.filtered + counts.rejected + counts.waiting
    if not adds_up:
        raise RunFailed(f"the rows do not add up: the input has {rows:,}, and the workers report {counts}.")
    if not computed.work.rebuilds and input_id(files_now) != computed.work.input_id:
        raise Interrupted(
            f"{computed.work.input_root}: the input changed during the run. Run again once it is complete."
        )


def _explained(plan: Plan, computed: Computed, digest: str | None) -> Manifest:
    work, now, tables = computed.work, dt.datetime.now(dt.UTC), _row_tables(computed)
    for version in work.recipe.members:
        for name, file in _merged_files(computed, computed.plan.lineup.members[version], now):
            tables.setdefault(name, []).append(file)
    return Manifest(
        partition=work.partition,
        generation=work.generation,
        run_id=work.run_id,
        published_at=now,
        recipe=work.recipe,
        input_id=work.input_id,
        input_digest=digest,
        input_columns=_digested_columns(computed),
        input_snapshot=work.input_snapshot,
        input_files=len(work.files),
        input_start=plan.input.start_of(computed.plan.need.files) if computed.counts.read else None,
        counts=computed.counts,
        staging=computed.staging.folder.name,
        tables=tables,
    )


def _digested_columns(computed: Computed) -> list[str]:
    """Without keys a row is known by its file and position, so its day is redone when it moves."""
    place = () if computed.plan.lineup.lead.input.keys else SOURCE_COLUMNS
    return [*computed.plan.schema.names, *place] if computed.work.digests_rows else []


def _merged_files(computed: Computed, prepared: Prepared, now: dt.datetime) -> Iterator[tuple[str, StoredFile]]:
    """One model's file of each merged table that has something to say."""
    version = prepared.recipe.version
    run = Run(
        labels=prepared.labels(computed.work.run_id),
        work=computed.work,
        recipe=prepared.recipe,
        receipts=computed.receipts,
        resumed=computed.resumed,
        counts=computed.by_version[version],
        finished_at=now,
        player_of=prepared.fill.players.of,
        coded=prepared.coded(computed.plan.schema),
    )
    for name, table in merged_tables(prepared.tables).items():
        pieces = (with_version(piece, version) for piece in table.rows(computed.totals[name][version], run))
        if (first := next(pieces, None)) is not None:
            yield name, computed.staging.write(name, chain([first], pieces))


def _rebuilt(computed: Computed) -> Manifest:
    old, work = computed.plan.need.manifest, computed.work
    assert old is not None
    kept = {name: files for name, files in old.tables.items() if name not in work.rebuilds}
    pairs = zip(old.recipe.members.values(), work.recipe.members.values(), strict=True)
    recipe = Recipe.of(old.model_copy(update={"settings": new.settings}) for old, new in pairs)
    return old.successor(computed.staging.folder.name, recipe=recipe, tables=kept | _row_tables(computed))


def _row_tables(computed: Computed) -> dict[str, list[StoredFile]]:
    """The workers' parts of each. Where they wrote none, the table gets one file without rows."""
    empty = computed.plan.empty.rows
    return {name: _parts(computed, name) or [computed.staging.write(name, [empty[name]])] for name in empty}


def _parts(computed: Computed, table: str) -> list[StoredFile]:
    return [receipt.files[table] for receipt in computed.receipts if table in receipt.files]


def _check_staged(computed: Computed, manifest: Manifest) -> None:
    """The workers' parts are read again only where that is cheap. A resumed run has read all that it took over."""
    folder, new = computed.staging.folder, computed.work.rebuilds or manifest.tables
    staged = folder.files()
    parts = {f"{table}/{file.name}": file for table in new for file in manifest.tables.get(table, [])}
    cheap = isinstance(folder, LocalLocation) and sum(file.size for file in parts.values()) <= DIGESTED_BYTES
    for name, file in parts.items():
        if name not in staged:
            raise Interrupted(f"{folder / name} was removed before it could be published. Run again.")
        if staged[name].size != file.size or (cheap and (folder / name).digest() != file.sha256):
            raise Interrupted(f"{folder / name} was damaged before it could be published. Run again.")
