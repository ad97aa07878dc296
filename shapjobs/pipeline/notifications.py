"""Turns a run's findings, or its failure, into events for `monitor.webhook`.

Events are queued in the output folder, so each is delivered at least once. Where that folder cannot be used, as for a
job file that is refused, an event is posted on every run and is not kept.
"""

import datetime as dt
from contextlib import suppress
from dataclasses import replace

from shapjobs.common.fingerprint import fingerprint
from shapjobs.common.text import printable
from shapjobs.config.job import Job
from shapjobs.config.load import JobSource, load_job, webhook_of
from shapjobs.errors import JobRefused, NoInput, ShapjobsError, gist
from shapjobs.output.sinks.webhook import send
from shapjobs.output.store import outbox
from shapjobs.output.store.layout import Store
from shapjobs.output.store.outbox import Event
from shapjobs.pipeline.output import claim_of
from shapjobs.pipeline.request import Request
from shapjobs.pipeline.result import RunResult, State, alerts_in_words
from shapjobs.storage.locate import locate

MISSING_DAYS = 10  # only this many of the newest days without input get an event
LONGEST_TEXT = 600
STOPPED = "it crashed or was cancelled before it had finished"
_LOOKALIKES = str.maketrans("<>@[]`", "‹›＠［］'")  # chat tools take these for mentions and links  # noqa: RUF001


def load_job_to_run(source: JobSource) -> Job:
    """Load a job. If the job is refused, send the failure to its webhook, provided that the address can be read."""
    try:
        return load_job(source)
    except JobRefused as error:
        if webhook := webhook_of(source):
            name, address = webhook
            undelivered = send(name, address, None, [_failure_event(name, None, error)])
            if undelivered:
                error.add_note("Warning: the webhook could not be notified of this.")
        raise


def notify_of_result(job: Job, result: RunResult) -> RunResult:
    """Send a run's findings, and return the result, with a warning if some events were not delivered."""
    if not job.monitor.webhook:
        return result
    return replace(result, warnings=[*result.warnings, *_deliver(job, _finding_events(job.name, result))])


def notify_of_failure(job: Job, request: Request, error: BaseException) -> None:
    """Send a run's failure, and whatever it has found nonetheless."""
    if not job.monitor.webhook:
        return
    partial = getattr(error, "result", None)
    events = _finding_events(job.name, partial) if isinstance(partial, RunResult) else []
    if not isinstance(error, NoInput):
        events.append(_failure_event(job.name, _failed_day(job, request, partial), error))
    for warning in _deliver(job, events):
        error.add_note(f"Warning: {warning}")


def _finding_events(job: str, result: RunResult) -> list[Event]:
    """Return an event for each day that drifted, and for each of the newest days without input."""
    missing = [day for day in result.days if day.state == State.NO_INPUT][-MISSING_DAYS:]
    return [
        *(
            _event("drift", job, day.date, day.alerts, f"drift {alerts_in_words([replace(day, drift_note=None)])}")
            for day in result.drifted
        ),
        *(_event("input_missing", job, day.date, {}, f"no input has arrived for {day.date}") for day in missing),
    ]


def _failed_day(job: Job, request: Request, result: object) -> dt.date | None:
    """Return the date to name in a failure: the first day that failed, or else the last day of the request."""
    for day in result.days if isinstance(result, RunResult) else ():
        if day.state == State.FAILED:
            return day.date
    with suppress(ShapjobsError):
        if span := request.span(bool(job.input.date_column), job.schedule):
            return span[1]
    return None


def _failure_event(job: str, date: dt.date | None, error: BaseException) -> Event:
    """Return the event for a failure. Its id has today's date, so a queue sends the same failure once a day."""
    if isinstance(error, ShapjobsError):
        message = " ".join(str(error).split())
    else:
        message = f"{type(error).__name__}: {gist(error)}" if isinstance(error, Exception) else STOPPED
    return _event("failed", job, date, {}, f"the run failed: {message.rstrip('.')}", dt.date.today())


def _event(kind: str, job: str, date: dt.date | None, features: dict[str, str], text: str, *id_parts: object) -> Event:
    """Build an event whose text is safe to show in a chat. Its id is a hash of its body and of `id_parts`."""
    text = printable(f"{job}: {text}").translate(_LOOKALIKES)
    text = f"{text}." if len(text) < LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"
    body = {"event": kind, "job": job, "date": date and str(date), "features": features, "text": text}
    return {"id": fingerprint(body, list(map(str, id_parts)))[:32], **body}


def _deliver(job: Job, new: list[Event]) -> list[str]:
    assert job.monitor.webhook is not None
    return send(job.name, job.monitor.webhook.get_secret_value(), *_queue_events(job, new))


def _queue_events(job: Job, new: list[Event]) -> tuple[Store | None, list[Event]]:
    """Queue the new events, and return the store and all events to send, including those left by earlier runs.

    If the output cannot be used, return no store and just the new events.
    """
    try:
        store = Store(locate(job.output.path))
        inputs = (spec for spec in (job.input, *job.backgrounds) if spec.path)
        if any(locate(spec.path).contains(store.root / "state/events") for spec in inputs):
            return None, new  # Nothing is ever written inside the input or a background.
        claim_of(job).check()  # This raises for another job's folder, whose events are for its own webhook.
        unsent = [event for event in new if outbox.queue(store, event)]
        return store, list({event["id"]: event for event in (*outbox.waiting(store), *unsent)}.values())
    except (OSError, ShapjobsError):
        return None, new
