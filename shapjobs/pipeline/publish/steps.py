"""Runs the steps of publishing one day that need no other day. The publisher takes them for many days at once."""

import time
from contextlib import suppress
from threading import Lock
from typing import NamedTuple

from shapjobs.common.partition import Partition
from shapjobs.errors import Interrupted, RunFailed, ShapjobsError, storage_faults
from shapjobs.output.recipes.changes import changes_between
from shapjobs.output.store.commit import cancel_or_finish, commit, overtaken, settle
from shapjobs.output.store.damage import damage
from shapjobs.output.store.erasures import refuse_new_erasures
from shapjobs.output.store.history import history_of, replacing
from shapjobs.output.store.index import Entry
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Manifest
from shapjobs.output.store.staging import Staging
from shapjobs.pipeline.compute.day_run import DayRun
from shapjobs.pipeline.plan.orders import ExplainOrder, RebuildOrder
from shapjobs.pipeline.plan.planner import Plan
from shapjobs.pipeline.publish.baselines import PendingCommit, summed_models
from shapjobs.pipeline.publish.manifests import Draft, emptied, explained_draft, rebuilt_draft
from shapjobs.pipeline.request import DayPlan
from shapjobs.pipeline.result import State
from shapjobs.sources.fingerprints import input_id
from shapjobs.sources.listing import Files

BASELINE_CHANGED = "its drift was redone, since its baseline changed"
LISTING_LIFE = 30  # a listing of the input is reused for this many times as long as it took


class Committed(NamedTuple):
    manifest: Manifest
    state: State
    reason: str


class FreshInput:
    """Lists the input again, to see whether it changed during the run. Days that end together share a listing."""

    def __init__(self, plan: Plan) -> None:
        self._input = plan.input
        self._unchecked = {order.day.partition for order in plan.to_explain}
        self._lock = Lock()
        self._arrived: dict[Partition, Files] = {}
        self._good_until = 0.0

    def check(self, run: DayRun) -> None:
        """Raise `Interrupted` if a day's input files are no longer those that were planned."""
        with self._lock:
            if (start := time.monotonic()) >= self._good_until:
                self._arrived = self._input.partitions(min(self._unchecked).date, max(self._unchecked).date)
                self._good_until = start + LISTING_LIFE * (time.monotonic() - start)
            self._unchecked.remove(run.partition)
            files = self._arrived.get(run.partition, {})
        if input_id(files) != run.work.input_id:
            raise Interrupted(
                f"{run.work.input_root}: the input changed during the run. Run again once it is complete."
            )


def draft(plan: Plan, fresh_input: FreshInput, run: DayRun) -> Draft:
    """Account for a day's rows, and stage all its tables but `drift` and `scores`."""
    order = run.order
    if run.error:
        raise run.error
    if isinstance(order, RebuildOrder):
        return rebuilt_draft(order, run, plan.store)
    assert isinstance(order, ExplainOrder)
    today = plan.job.input.today()
    _, drafted = plan.store.root.together(lambda: fresh_input.check(run), lambda: explained_draft(order, run, today))
    return drafted


def commit_run(store: Store, run: DayRun, judged: PendingCommit) -> Committed:
    """Write a day's drift, and commit the day."""
    manifest = None
    try:
        with storage_faults():
            manifest = _with_history(store, run.order.day, judged.staged(store))
            _check_erasures(store, run)
            if not commit(store, manifest, new_drift=bool(judged.unwritten)):
                _check_erasures(store, run)
                raise overtaken(store)
    except ShapjobsError as error:
        return after_failure(store, run, error, manifest)
    return _success(run, manifest)


def after_failure(store: Store, run: DayRun, error: ShapjobsError, attempted: Manifest | None = None) -> Committed:
    """Raise the day's error, unless this run or another has published the same rows nonetheless.

    If another run commits first, it deletes this run's staging, so this run can fail with almost any error. `attempted`
    is the manifest that this run tried to commit.
    """
    with suppress(OSError, RunFailed):  # the storage may be what failed
        latest = store.manifest(run.partition)
        if latest and latest.generation >= run.work.generation:
            is_ours = attempted is not None and attempted.published_at == latest.published_at
            if _has_same_rows(store, run, latest):
                settle(store, run.partition)
                same_rows = Committed(latest, State.UNCHANGED, "another run has just published the same rows")
                return _success(run, latest) if is_ours else same_rows
            error = error if is_ours else overtaken(store)
    run.staging.note_failure(run.work, str(error))
    raise error


def commit_emptied(plan: Plan, day: DayPlan) -> Committed:
    """Commit a day without rows, unless its input has changed since the plan."""
    assert day.published is not None
    store = plan.store
    if input_id(plan.input.files_of(day.partition)) != input_id(day.files):
        raise Interrupted(f"{plan.input.source}: the input changed during the run. Run again.")
    manifest = _with_history(store, day, emptied(store, store.manifest_of(day.published), day.files))
    if not commit(store, manifest):
        raise overtaken(store)
    return Committed(manifest, State.PUBLISHED, day.reason)


def draft_again(store: Store, day: Entry) -> Draft | None:
    """Draft a next generation with the same rows, or return None if the day is damaged."""
    with suppress(ShapjobsError):
        old = store.manifest_of(day)
        if not damage(store, old):
            return Draft(old, summed_models(store, old))
    return None


def commit_again(store: Store, old: Manifest, judged: PendingCommit) -> Committed | None:
    """Commit a day's new `drift` or `scores`. Return None unless new drift was committed."""
    changes = {name: getattr(judged.manifest, name) for name in ("alerts", "input_changes", "drift_note", "baseline")}
    has_new_drift = "drift" in judged.unwritten
    with suppress(FileNotFoundError):  # another run has taken the generation, and cleaned up
        new = PendingCommit(old.successor(Staging.after(store, old).folder.name, **changes), judged.unwritten).staged(
            store
        )
        new = replacing(old, new, BASELINE_CHANGED) if has_new_drift else new
        if commit(store, new, has_new_drift) and has_new_drift:
            return Committed(new, State.REFRESHED, BASELINE_CHANGED)
    return None


def _with_history(store: Store, day: DayPlan, new: Manifest) -> Manifest:
    """Give a new manifest its history. If the day's manifest is damaged, the last readable one is used instead."""
    old = next(store.earlier_manifests(day.partition, day.generation), None)
    is_doubtful = day.is_damaged or not day.published
    damaged = [fault.location.name for fault in damage(store, old, is_named=True)] if old and is_doubtful else []
    new = replacing(old, new, "it was damaged" if day.state == State.DAMAGED else day.reason, damaged)
    if old and not day.published:  # the list cannot go on through a manifest that is damaged
        return new.model_copy(update={"history": [*history_of(store, old), *new.history], "history_from": None})
    return new


def _check_erasures(store: Store, run: DayRun) -> None:
    """Cancel the day's commit and raise, if keys have been forgotten since the plan."""
    try:
        refuse_new_erasures(store, run.work.erasures)
    except Interrupted:
        cancel_or_finish(store, run.partition, run.staging.folder.name)
        raise


def _success(run: DayRun, manifest: Manifest) -> Committed:
    state = State.REFRESHED if isinstance(run.order, RebuildOrder) else State.PUBLISHED
    return Committed(manifest, state, run.order.day.reason)


def _has_same_rows(store: Store, run: DayRun, manifest: Manifest) -> bool:
    """Say whether a manifest has the very rows that this run would have published."""
    published_at_plan = run.order.day.published
    has_old_rows = published_at_plan is not None and published_at_plan.run_id == manifest.run_id
    has_new_rows = manifest.input_id == run.work.input_id and not has_old_rows
    has_right_rows = has_old_rows if isinstance(run.order, RebuildOrder) else has_new_rows
    return has_right_rows and not changes_between(manifest.recipes, run.work.recipes) and not damage(store, manifest)
