"""POST some JSON to an address that is a secret. No error, log or traceback from here holds any part of it."""

import logging
import re
import threading
import time
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

_THREAD = "shapjobs-webhook"


class Refusal(NamedTuple):
    reason: str
    retryable: bool  # whether the receiver seems to be down, and not merely to dislike this message
    retry_after: float = 0  # the seconds for which it has asked to be left alone


def post(address: str, body: dict[str, Any], seconds: float, counts_messages: bool = False) -> Refusal | None:
    """A socket's timeout starts again with each byte, so the time limit is kept from outside.

    A receiver that `counts_messages` has taken one only if it answers with a number.
    """
    outcome: list[Refusal | None] = []
    sender = threading.Thread(
        target=lambda: outcome.append(_send(address, body, seconds, counts_messages)), name=_THREAD, daemon=True
    )
    sender.start()
    sender.join(seconds)
    return outcome[0] if outcome else Refusal("it did not answer in time", True)


def _send(address: str, body: dict[str, Any], seconds: float, counts_messages: bool) -> Refusal | None:
    """A redirect is not followed, since the POST would become a GET, whose success says nothing."""
    import httpx  # most runs have nothing to send

    logging.getLogger("httpx").addFilter(_is_not_ours)
    logging.getLogger("httpcore.connection").addFilter(_is_not_ours)
    try:
        with httpx.stream("POST", address, json=body, headers={"User-Agent": "shapjobs"}, timeout=seconds) as answer:
            status = answer.status_code
            said = next(answer.iter_text(), "").strip() if counts_messages else ""
    except Exception as error:  # its text may quote the address
        return Refusal(type(error).__name__, True)
    if answer.is_success and said and not said.isdecimal():
        found = re.search(r"HTTP error (\d{3})", said)
        status = int(found[1]) if found else 400
    elif answer.is_success:
        return None
    retryable = status >= 500 or status in (408, 429)
    return Refusal(f"it answered {status}", retryable, _seconds_until(answer.headers.get("Retry-After", "0")))


def _is_not_ours(record: logging.LogRecord) -> bool:
    """httpx logs each address that it asks."""
    return record.threadName != _THREAD


def _seconds_until(retry_after: str) -> float:
    """HTTP allows a number of seconds or a date."""
    try:
        if retry_after.strip().replace(".", "", 1).isdecimal():
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except ValueError:
        return 0
