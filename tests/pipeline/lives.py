"""Run the state machine of `record`."""

import os

from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

LIVES = int(os.environ.get("LIVES", 3))


def live(make, count, steps):
    options = {"suppress_health_check": list(HealthCheck), "phases": [Phase.generate]}  # shrinking would take hours
    run_state_machine_as_test(make, settings=settings(max_examples=count, stateful_step_count=steps, **options))
