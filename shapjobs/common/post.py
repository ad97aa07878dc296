"""POST some JSON to an address that is a secret. No error, log or traceback from here holds any part of it."""

import base64
import json
import threading
import time
import urllib.error
import urllib.request
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit


class Refusal(NamedTuple):
    reason: str
    passing: bool  # whether the receiver seems to be down, and not merely to dislike this message
    retry_after: float = 0  # the seconds for which it has asked to be left alone


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirected POST becomes a GET, whose success would say nothing."""

    def redirect_request(self, *_: Any) -> None:
        return None


def post(address: str, body: dict[str, Any], seconds: float) -> Refusal | None:
    """A socket's timeout starts again with each byte, so the time limit is kept from outside."""
    outcome: list[Refusal | None] = []
    sender = threading.Thread(target=lambda: outcome.append(_send(address, body, seconds)), daemon=True)
    sender.start()
    sender.join(seconds)
    return outcome[0] if outcome else Refusal("it did not answer in time", True)


def _send(address: str, body: dict[str, Any], seconds: float) -> Refusal | None:
    try:
        parts, headers = urlsplit(address), {"Content-Type": "application/json", "User-Agent": "shapjobs"}
        login, _, host = parts.netloc.rpartition("@")
        if login:
            headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
        request = urllib.request.Request(parts._replace(netloc=host).geturl(), json.dumps(body).encode(), headers)
        urllib.request.build_opener(_NoRedirects).open(request, timeout=seconds).close()
    except urllib.error.HTTPError as error:
        passing = error.code >= 500 or error.code in (408, 429)
        return Refusal(f"it answered {error.code}", passing, _seconds_until(error.headers.get("Retry-After", "0")))
    except Exception as error:  # its text may quote the address
        return Refusal(type(getattr(error, "reason", error)).__name__, True)
    return None


def _seconds_until(retry_after: str) -> float:
    """HTTP allows a number of seconds or a date."""
    try:
        if retry_after.strip().replace(".", "", 1).isdecimal():
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except ValueError:
        return 0
