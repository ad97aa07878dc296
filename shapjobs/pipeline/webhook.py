"""Tell `monitor.webhook` of drift, failure and missing input, at least once. It never fails a run.

An event waits in `state/events` until it is accepted. It then leaves an empty file, so that it is not sent again.
"""

import datetime as dt
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from shapjobs.common.chat import body_for
from shapjobs.common.fingerprint import fingerprint
from shapjobs.common.log import Log
from shapjobs.common.post import Refusal, post
from shapjobs.common.text import printable
from shapjobs.config.job import Job
from shapjobs.config.load import JobSource, load_job, webhook_of
from shapjobs.errors import JobRefused, NoInput, ShapjobsError, gist
from shapjobs.filesystem.locate import locate
from shapjobs.filesystem.location import Location
from shapjobs.pipeline.output import claim_of
from shapjobs.pipeline.request import Request
from shapjobs.pipeline.result import RunResult, State, alerts_in_words

Event = dict[str, Any]

ATTEMPTS, FIRST_DELAY_SECONDS = 3, 1.0
POST_SECONDS, ALL_SECONDS = 10.0, 30.0
MISSING_DAYS = 10  # the newest; older gaps are history
LONGEST_TEXT = 600
STOPPED = "it crashed or was cancelled before it had finished"
_LOOKALIKES = str.maketrans("<>@[]`", "‹›＠［］'")  # chat tools take these for mentions and links  # noqa: RUF001


def queue_findings(job: Job, result: RunResult) -> None:
    """Before the run's alerts count as told."""
    if job.monitor.webhook:
        with suppress(OSError):  # `telling` sends them all the same
            for event in _findings(job.name, result):
                _queue(_folder(job), event)


def load_job_to_run(source: JobSource) -> Job:
    """A job that is refused is a night that fails, so its webhook is told if that can be read."""
    try:
        return load_job(source)
    except JobRefused as error:
        if known := webhook_of(source):
            name, address = known
            if _send(name, address, None, [_failed(name, None, error)]):
                error.add_note("Warning: the webhook could not be told of this.")
        raise


def telling(job: Job, request: Request, run: Callable[[], RunResult]) -> RunResult:
    """Around a whole run, with all its retries."""
    if not job.monitor.webhook:
        return run()
    try:
        result = run()
    except BaseException as error:  # a signal or a cancellation is no Exception
        tell_of_failure(job, request, error)
        raise
    return replace(result, warnings=[*result.warnings, *_deliver(job, _findings(job.name, result))])


def tell_of_failure(job: Job, request: Request, error: BaseException) -> None:
    """And of what the run found nonetheless."""
    if not job.monitor.webhook:
        return
    partial = getattr(error, "result", None)
    events = _findings(job.name, partial) if isinstance(partial, RunResult) else []
    if not isinstance(error, NoInput):
        events.append(_failed(job.name, _failed_day(job, request, partial), error))
    for warning in _deliver(job, events):
        error.add_note(f"Warning: {warning}")


def _findings(job: str, result: RunResult) -> list[Event]:
    missing = [day for day in result.days if day.state == State.NO_INPUT][-MISSING_DAYS:]
    return [
        *(
            _event("drift", job, day.date, day.alerts, f"drift {alerts_in_words([replace(day, drift_note=None)])}")
            for day in result.drifted
        ),
        *(_event("input_missing", job, day.date, {}, f"no input has arrived for {day.date}") for day in missing),
    ]


def _failed_day(job: Job, request: Request, result: object) -> dt.date | None:
    dates = [day.date for day in result.days if day.state == State.FAILED] if isinstance(result, RunResult) else []
    with suppress(ShapjobsError):
        dates += reversed(request.span(bool(job.input.date_column), job.schedule) or ())
    return next(iter(dates), None)


def _failed(job: str, date: dt.date | None, error: BaseException) -> Event:
    """The same failure is told once a day."""
    if isinstance(error, ShapjobsError):
        said = " ".join(str(error).split())
    else:
        said = f"{type(error).__name__}: {gist(error)}" if isinstance(error, Exception) else STOPPED
    return _event("failed", job, date, {}, f"the run failed: {said.rstrip('.')}", dt.date.today())


def _event(kind: str, job: str, date: dt.date | None, features: dict[str, str], text: str, *more: object) -> Event:
    text = printable(f"{job}: {text}").translate(_LOOKALIKES)
    text = f"{text}." if len(text) < LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"
    body = {"event": kind, "job": job, "date": date and str(date), "features": features, "text": text}
    return {"id": fingerprint(body, list(map(str, more)))[:32], **body}


def _folder(job: Job) -> Location:
    return locate(job.output.path) / "state/events"


def _queue(folder: Location, event: Event) -> bool:
    """False if it has been sent."""
    if (folder / f"{event['id']}.sent").info():
        return False
    if not (folder / f"waiting/{event['id']}").info():
        (folder / f"waiting/{event['id']}").write_bytes(json.dumps(event).encode())
    return True


def _waiting(job: Job, new: list[Event]) -> tuple[Location | None, list[Event]]:
    """The oldest first. Where the output cannot be used, which may be the very failure, just the new ones."""
    try:
        folder, data = _folder(job), (each for each in (job.input, job.fill.background) if each and each.path)
        if any(locate(each.path).contains(folder) for each in data):
            return None, new
        claim_of(job).check()  # another job's events are for its own webhook
        new = [event for event in new if _queue(folder, event)]
        files, events = (folder / "waiting").files(), {}
        for name in sorted(files, key=lambda name: files[name].modified):
            with suppress(ValueError, KeyError, TypeError, FileNotFoundError):
                event = json.loads((folder / "waiting" / name).read_bytes())
                events[event["id"]] = event
        return folder, list((events | {event["id"]: event for event in new}).values())
    except (OSError, ShapjobsError):
        return None, new


def _deliver(job: Job, new: list[Event]) -> list[str]:
    assert job.monitor.webhook is not None
    return _send(job.name, job.monitor.webhook.get_secret_value(), *_waiting(job, new))


def _send(job: str, address: str, folder: Location | None, events: list[Event]) -> list[str]:
    """Returns a warning, if some are left."""
    deadline = time.monotonic() + ALL_SECONDS
    left, reason = len(events), ""
    for event in events:
        if refusal := _post_with_retries(address, body_for(address, event), deadline):
            reason = refusal.reason
            if refusal.passing:
                break
            continue
        left -= 1
        if folder:
            with suppress(OSError):
                (folder / f"{event['id']}.sent").write_bytes(b"")
                (folder / f"waiting/{event['id']}").remove()
    if not left:
        return []
    warning = f"the webhook has not taken {left} event(s): {reason}. A later run sends them again."
    Log(job).warning(warning)
    return [warning]


def _post_with_retries(address: str, body: dict[str, Any], deadline: float) -> Refusal | None:
    refusal = Refusal("the time for it ran out", True)
    for attempt in range(ATTEMPTS):
        delay = max(FIRST_DELAY_SECONDS * (2**attempt - 1), refusal.retry_after)
        seconds = deadline - time.monotonic() - delay
        if not refusal.passing or seconds <= 0:
            break
        time.sleep(delay)
        answer = post(address, body, min(POST_SECONDS, seconds))
        if answer is None:
            return None
        refusal = answer
    return refusal
