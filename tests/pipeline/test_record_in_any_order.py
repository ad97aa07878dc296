"""Whatever happens to a job, and in whatever order, it publishes what a plain model says."""

import os

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from shapjobs.filesystem.locate import locate
from tests.pipeline.record import Life

LIVES = int(os.environ.get("LIVES", 8))


def live(make, count, steps):
    options = {"suppress_health_check": list(HealthCheck), "phases": [Phase.generate]}  # shrinking would take hours
    run_state_machine_as_test(make, settings=settings(max_examples=count, stateful_step_count=steps, **options))


@pytest.mark.slow
def test_on_a_disk(tmp_path_factory):
    live(lambda: Life(tmp_path_factory.mktemp("job"), locate(tmp_path_factory.mktemp("storage"))), LIVES, 25)
