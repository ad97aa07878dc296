"""Holds the Prefect flows, installed as `shapjobs.flows`. Stages are Prefect tasks; shards are plain Dask futures."""

import os

# Prefect reads these when it is imported, and phones home unless both of the first two are set.
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "120")  # 20 s is too few under load

from shapjobs.flows.explain import backfill_flow, explain_flow

__all__ = ["backfill_flow", "explain_flow"]
