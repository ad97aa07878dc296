"""The third stage: account for every row, then commit each partition."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from shapjobs.common.log import Log
from shapjobs.common.partition import Partition
from shapjobs.errors import Interrupted, RunFailed, ShapjobsError, storage_faults
from shapjobs.pipeline.compute.dispatch import Computed
from shapjobs.pipeline.erasure.sweep import finish_erasures
from shapjobs.pipeline.plan.planner import Plan
from shapjobs.pipeline.plan.tasks import ExplainTask, RebuildTask
from shapjobs.pipeline.publish.baselines import BASELINE_CHANGED, Baselines
from shapjobs.pipeline.publish.emptying import emptied
from shapjobs.pipeline.publish.expiry import expire
from shapjobs.pipeline.publish.manifests import explained_manifest, input_digest, rebuilt_manifest
from shapjobs.pipeline.publish.resample import Resamples
from shapjobs.pipeline.recipes.changes import changes_between
from shapjobs.pipeline.request import EXPIRED, PartitionStatus
from shapjobs.pipeline.result import State
from shapjobs.sources.fingerprints import input_id
from shapjobs.sources.listing import Files
from shapjobs.store.commit import cancel_or_finish, commit, damage, damaged_files, settle, sweep_abandoned, unsettled
from shapjobs.store.erasures import erasure_names, mark
from shapjobs.store.history import history_of, replacing
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest
from shapjobs.tables.registry import MIRRORED_TABLES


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
    for status in plan.idle:
        if status.manifest and unsettled(plan.store, status.manifest):
            settle(plan.store, status.partition)
    digests = [input_digest(each) for each in computed]
    # Listed after the digests were taken, so that those are of the input that was explained.
    arrived = (
        plan.input.partitions(computed[0].work.partition.date, computed[-1].work.partition.date) if computed else {}
    )
    loaded = [plan.prepared, *(model for task in plan.to_explain for model in task.model_set.models)]
    baselines = Baselines(plan.store, Resamples(plan.store, plan.input, plan.erasures, loaded))
    for outcome in _in_turn(plan, baselines, list(zip(computed, digests, strict=True)), arrived):
        if outcome.manifest:
            baselines.add(outcome.manifest)
        yield outcome
    for manifest in baselines.refresh():
        yield Outcome(manifest.partition, State.REFRESHED, BASELINE_CHANGED, manifest)
    baselines.add_scores()
    if plan.note and baselines.manifests:
        plan.store.leave(plan.note)
    yield from _tidy(plan, list(baselines.manifests.values()))


def _in_turn(
    plan: Plan,
    baselines: Baselines,
    computed: list[tuple[Computed, str | None]],
    arrived: dict[Partition, Files],
) -> Iterator[Outcome]:
    """Days that give up rows go first, so that a kill doubles none. The rest go by date, for their baselines."""
    for status in plan.to_empty:
        yield _empty(plan, status)
    for each, digest in sorted(computed, key=lambda pair: _growth(pair[0])):
        yield _publish(plan, baselines, each, arrived.get(each.work.partition, {}), digest)


def _growth(computed: Computed) -> int:
    """Return -1, 0 or 1, as the day has fewer rows than before, as many, or more."""
    before = computed.task.status.manifest
    if isinstance(computed.task, RebuildTask):
        return 0
    return int(np.sign(computed.counts.read - before.counts.read)) if before else 1


def _empty(plan: Plan, status: PartitionStatus) -> Outcome:
    try:
        with storage_faults():
            if input_id(plan.input.files_of(status.partition)) != input_id(status.files):
                raise Interrupted(f"{plan.input.source}: the input changed during the run. Run again.")
            manifest = _replacing(plan.store, status, emptied(plan.store, status))
            if not commit(plan.store, manifest):
                raise _overtaken(plan.store)
    except ShapjobsError as error:
        return Outcome(status.partition, State.FAILED, str(error), error=error)
    return Outcome(status.partition, State.PUBLISHED, status.reason, manifest)


def _replacing(store: Store, status: PartitionStatus, new: Manifest) -> Manifest:
    """Where the day's manifest is damaged, an earlier one says what its history holds."""
    old = status.manifest or next(store.earlier_manifests(status.partition, status.generation), None)
    damaged = damaged_files(store, old) if old and (status.is_damaged or not status.manifest) else ()
    new = replacing(old, new, "it was damaged" if status.state == State.DAMAGED else status.reason, damaged)
    if old and not status.manifest:  # the list cannot go on through a manifest that is damaged
        return new.model_copy(update={"history": [*history_of(store, old), *new.history], "history_from": None})
    return new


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
        plan.mirror.catch_up(
            plan.store, [status.partition for status in plan.idle if plan.request.names(status.partition)]
        )
        if plan.job.output.keep_days:
            plan.mirror.purge(MIRRORED_TABLES, [each.partition for each in (*manifests, *expired) if each.expired])
    if faults:
        raise RunFailed(f"forgotten rows may be left: {faults[0]}")


def _publish(plan: Plan, baselines: Baselines, computed: Computed, files_now: Files, digest: str | None) -> Outcome:
    store, manifest = plan.store, None
    try:
        with storage_faults():
            if computed.error:
                raise computed.error
            manifest, new_drift = _next_manifest(plan, computed, files_now, digest)
            if new_drift:
                manifest = baselines.with_drift(manifest)
            _check_erasures(store, computed)
            manifest = _replacing(store, computed.task.status, manifest)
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


def _next_manifest(plan: Plan, computed: Computed, files_now: Files, digest: str | None) -> tuple[Manifest, bool]:
    """Also whether it needs a new drift table."""
    task = computed.task
    if isinstance(task, RebuildTask):
        return rebuilt_manifest(task, computed, plan.store), "drift" in task.tables
    assert isinstance(task, ExplainTask)
    if input_id(files_now) != computed.work.input_id:
        raise Interrupted(
            f"{computed.work.input_root}: the input changed during the run. Run again once it is complete."
        )
    return explained_manifest(task, computed, plan.job.input.today(), digest), True


def _check_erasures(store: Store, computed: Computed) -> None:
    if set(erasure_names(store)) - set(computed.work.erasures):
        cancel_or_finish(store, computed.work.partition, computed.staging.folder.name)
        raise Interrupted("keys were forgotten during the run. Run again.")


def _success(computed: Computed, manifest: Manifest) -> Outcome:
    state = State.REFRESHED if isinstance(computed.task, RebuildTask) else State.PUBLISHED
    return Outcome(manifest.partition, state, computed.task.status.reason, manifest)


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
    work, judged = computed.work, computed.task.status.manifest
    old_rows = judged is not None and judged.run_id == manifest.run_id
    right_rows = (
        old_rows if isinstance(computed.task, RebuildTask) else manifest.input_id == work.input_id and not old_rows
    )
    return right_rows and not changes_between(manifest.recipes, work.recipes) and not damage(store, manifest, False)
