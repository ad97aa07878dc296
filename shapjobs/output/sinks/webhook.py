"""Sends events to a webhook within a time limit, and never fails a run.

The address is a secret, so no error, log or traceback from here holds any part of it.
"""

import logging
import re
import threading
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from shapjobs.common.log import Log
from shapjobs.output.sinks.chat import body_for, hides_failures
from shapjobs.output.store import outbox
from shapjobs.output.store.layout import Store
from shapjobs.output.store.outbox import Event

ATTEMPTS, FIRST_DELAY_SECONDS = 3, 1.0
POST_SECONDS, ALL_SECONDS = 10.0, 30.0
_THREAD = "shapjobs-webhook"


class Refusal(NamedTuple):
    """Says why the webhook has not taken an event."""

    reason: str
    retryable: bool  # whether the receiver seems to be down, and not merely to dislike this message
    retry_after: float = 0  # the seconds for which it has asked to be left alone


def send(job: str, address: str, store: Store | None, events: list[Event]) -> list[str]:
    """Post the events in order, and return a warning if some are left."""
    deadline = time.monotonic() + ALL_SECONDS
    left = len(events)
    reason = ""
    for event in events:
        refusal = _post_with_retries(address, body_for(address, event), deadline)
        if refusal:
            reason = refusal.reason
            if refusal.retryable:
                break
            continue
        left -= 1
        if store:
            with suppress(OSError):
                outbox.mark_as_sent(store, event)
    if not left:
        return []
    warning = f"the webhook has not taken {left} event(s): {reason}."
    if store:
        warning += " A later run sends them again."
    Log(job).warning(warning)
    return [warning]


def _post_with_retries(address: str, body: dict[str, Any], deadline: float) -> Refusal | None:
    refusal = Refusal("the time for it ran out", retryable=True)
    for attempt in range(ATTEMPTS):
        delay = max(FIRST_DELAY_SECONDS * (2**attempt - 1), refusal.retry_after)
        seconds = deadline - time.monotonic() - delay
        if not refusal.retryable or seconds <= 0:
            break
        time.sleep(delay)
        outcome = post(address, body, min(POST_SECONDS, seconds), hides_failures(address))
        if outcome is None:
            return None
        refusal = outcome
    return refusal


def post(address: str, body: dict[str, Any], seconds: float, counts_messages: bool = False) -> Refusal | None:
    """POST some JSON, and wait at most `seconds`. Returns None if the receiver has taken it.

    A socket's timeout starts again with each byte, so a thread keeps the limit from outside.

    A receiver that `counts_messages` has taken one only if it answers with a number.
    """
    outcome: list[Refusal | None] = []
    sender = threading.Thread(
        target=lambda: outcome.append(_send(address, body, seconds, counts_messages)), name=_THREAD, daemon=True
    )
    sender.start()
    sender.join(seconds)
    return outcome[0] if outcome else Refusal("it did not answer in time", retryable=True)


def _send(address: str, body: dict[str, Any], seconds: float, counts_messages: bool) -> Refusal | None:
    """Make the request. A redirect is not followed, since the POST would become a GET, whose success says nothing."""
    import httpx  # most runs have nothing to send

    logging.getLogger("httpx").addFilter(_is_not_ours)
    logging.getLogger("httpcore.connection").addFilter(_is_not_ours)
    try:
        with httpx.stream("POST", address, json=body, headers={"User-Agent": "shapjobs"}, timeout=seconds) as response:
            status = response.status_code
            reply = next(response.iter_text(), "").strip() if counts_messages else ""
    except Exception as error:  # its text may quote the address
        return Refusal(type(error).__name__, retryable=True)
    if response.is_success and reply and not reply.isdecimal():
        match = re.search(r"HTTP error (\d{3})", reply)
        status = int(match[1]) if match else 400
    elif response.is_success:
        return None
    retryable = status >= 500 or status in (408, 429)
    return Refusal(f"it answered {status}", retryable, _seconds_until(response.headers.get("Retry-After", "0")))


def _is_not_ours(record: logging.LogRecord) -> bool:
    """Keep our own requests out of the log of httpx, which would show the address."""
    return record.threadName != _THREAD


def _seconds_until(retry_after: str) -> float:
    """Read the header Retry-After, which may be a number of seconds or a date."""
    try:
        if retry_after.strip().replace(".", "", 1).isdecimal():
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except ValueError:
        return 0
