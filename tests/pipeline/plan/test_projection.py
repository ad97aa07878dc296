"""How finely work is cut, and what that is projected to take."""

import time

from hypothesis import given, settings
from hypothesis import strategies as st

from shapjobs.pipeline.plan.projection import DISK, OBJECT_STORE, best_shard_count, explaining_seconds
from shapjobs.pipeline.request import Request
from tests.pipeline import stages

WORK = st.floats(-2, 7).map(lambda power: 10**power)
WORKERS = st.integers(1, 3000)
STORAGES = st.sampled_from([DISK, OBJECT_STORE])


def projected(work, workers, storage):
    return explaining_seconds(work, workers, best_shard_count(work, workers, storage), storage)


@settings(max_examples=300)
@given(WORK, WORKERS, WORKERS, STORAGES)
def test_more_workers_are_never_slower(work, workers, more, storage):
    assert projected(work, workers + more, storage) <= projected(work, workers, storage)


@given(WORK, WORKERS, STORAGES)
def test_a_shard_is_neither_long_nor_needlessly_short(work, workers, storage):
    shards = best_shard_count(work, workers, storage)
    assert work / shards <= 60
    assert shards == 1 or work / (shards - 1) >= 0.4


def test_a_driver_that_is_kept_waiting_does_not_take_rows_for_costly(project, monkeypatch):
    from shapjobs.explainer.explainer import Explainer

    def held_up(*arguments, explain=Explainer.explain, **options):
        time.sleep(0.3)
        return explain(*arguments, **options)

    monkeypatch.setattr(Explainer, "explain", held_up)
    (order,) = stages.plan_stage(project.job, Request()).todo
    assert order.pilot.rows == 600  # by the wall clock, it would have had enough after two
