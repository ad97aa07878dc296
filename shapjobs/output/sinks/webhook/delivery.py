"""Send events to a webhook, within a time limit. It never fails a run."""

import time
from contextlib import suppress
from typing import Any

from shapjobs.common.log import Log
from shapjobs.output.sinks.webhook.chat import body_for, hides_failures
from shapjobs.output.sinks.webhook.post import Refusal, post
from shapjobs.output.store import outbox
from shapjobs.output.store.layout import Store
from shapjobs.output.store.outbox import Event

ATTEMPTS, FIRST_DELAY_SECONDS = 3, 1.0
POST_SECONDS, ALL_SECONDS = 10.0, 30.0


def send(job: str, address: str, store: Store | None, events: list[Event]) -> list[str]:
    """Returns a warning, if some are left."""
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
    warning = f"the webhook has not taken {left} event(s): {reason}. A later run sends them again."
    Log(job).warning(warning)
    return [warning]


def _post_with_retries(address: str, body: dict[str, Any], deadline: float) -> Refusal | None:
    refusal = Refusal("the time for it ran out", True)
    for attempt in range(ATTEMPTS):
        delay = max(FIRST_DELAY_SECONDS * (2**attempt - 1), refusal.retry_after)
        seconds = deadline - time.monotonic() - delay
        if not refusal.retryable or seconds <= 0:
            break
        time.sleep(delay)
        answer = post(address, body, min(POST_SECONDS, seconds), hides_failures(address))
        if answer is None:
            return None
        refusal = answer
    return refusal
