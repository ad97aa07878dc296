"""Shows a run in Prefect, and sends the events on which automations can act."""

import re
import time
from typing import Any

from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact
from prefect.events import emit_event
from prefect.events.worker import EventsWorker

from shapjobs.common.text import fill_in_words
from shapjobs.pipeline.compute.dispatch import Progress
from shapjobs.pipeline.result import RunResult, State, alerts_in_words, stretches

UPDATE_EVERY_SECONDS = 5
EVENT_SECONDS = 60


def progress_artifact(also: Progress) -> Progress:
    """Return a progress callback that calls `also`, and updates a Prefect progress bar every few seconds."""
    artifact: Any = None
    next_update = 0.0

    def progress(done: int, total: int) -> None:
        nonlocal artifact, next_update
        also(done, total)
        if time.monotonic() < next_update and done < total:
            return
        next_update = time.monotonic() + UPDATE_EVERY_SECONDS
        try:
            artifact = artifact or create_progress_artifact(0, description="Rows explained")
            update_progress_artifact(artifact, 100 * done / max(total, 1))
        except Exception as error:  # a night's work is worth more than its progress bar
            get_run_logger().warning("The progress could not be updated: %s", type(error).__name__)

    return progress


def announce(result: RunResult) -> None:
    """Log a result's warnings, emit its events, and publish its summary as a Markdown artifact."""
    key = "shapjobs-" + re.sub(r"[^a-z0-9]+", "-", result.name.lower())
    for warning in result.warnings:
        get_run_logger().warning("%s", warning)
    missing = [str(day.date) for day in result.days if day.state == State.NO_INPUT]
    if missing:
        get_run_logger().warning("No input has arrived for %s.", ", ".join(missing[-10:]))
        _emit("shapjobs.input.missing", result, {"dates": missing[-100:]})
    for day in result.drifted:
        _emit("shapjobs.drift.alerted", result, {"date": str(day.date), "features": day.alerts, "state": day.state})
    if result.drifted:
        EventsWorker.drain_all(timeout=EVENT_SECONDS)
    # Events are sent in the background and may be dropped. This call raises if the server was not there for them.
    create_markdown_artifact(_summary(result), key=key, description="What this run published")


def _emit(event: str, result: RunResult, payload: dict[str, Any]) -> None:
    resource = {"prefect.resource.id": f"shapjobs.job.{result.name}", "prefect.resource.name": result.name}
    emit_event(event, resource, payload=payload)


def _summary(result: RunResult) -> str:
    lines = [
        f"# {_escape(result.name)}",
        f"Rows: {result.rows_in_words}.",
        *([f"Reasons: {result.reasons.in_words}."] if result.reasons else []),
        f"Fill {_escape(result.fill)} ({result.fill_id}): {fill_in_words(result.fill, result.background_size)}.",
        f"Drift: {_escape(alerts_in_words(result.reported))}",
        f"Output: {_escape(result.output)}",
        _table(("days", "state", "why"), [(span, day.state, day.reason) for span, day in stretches(result.days)]),
        _table(("feature", "mean absolute value"), [(name, f"{x:.3g}") for name, x in result.top_features.items()]),
    ]
    return "\n\n".join(filter(None, lines))


def _table(header: tuple[str, ...], rows: list[Any]) -> str:
    lines = [header, ["---"] * len(header), *(map(_escape, row) for row in rows[-100:])]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _escape(text: str) -> str:
    """Escape a text with character references, which Markdown never reads as markup."""
    return re.sub(r"[^\w ,/-]|_", lambda match: f"&#{ord(match[0])};", text)
