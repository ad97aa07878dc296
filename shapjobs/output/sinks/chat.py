"""Formats an event for a chat service, which is recognised by the host in its webhook's address."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

_TEAMS = (".webhook.office.com", ".logic.azure.com", ".logic.azure.us", ".api.powerplatform.com")
_GOOGLE_CHAT = (".chat.googleapis.com",)
_DISCORD = (".discord.com", ".discordapp.com")


def body_for(address: str, event: dict[str, Any]) -> dict[str, Any]:
    """Put an event into the body that a chat service takes. Slack and unknown receivers get the event as it is."""
    host = _host(address)
    if host.endswith(_GOOGLE_CHAT):
        return {"text": event["text"]}
    if host.endswith(_DISCORD) and not urlsplit(address).path.endswith("/slack"):
        return {"content": event["text"]}
    if host.endswith(_TEAMS):
        return {"type": "message", "attachments": [_adaptive_card(event["text"])]}
    return event


def hides_failures(address: str) -> bool:
    """Say whether this is one of Teams' older connectors, which answer 200 even if they have not taken a message."""
    return _host(address).endswith(_TEAMS[0])


def _host(address: str) -> str:
    """Return the host with a leading dot, so that `endswith` matches whole labels. It is empty for a bad address."""
    with suppress(ValueError):  # posting to it will fail, and say so without quoting it
        return f".{urlsplit(address).hostname}"
    return ""


def _adaptive_card(text: str) -> dict[str, Any]:
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "TextBlock", "text": text, "wrap": True}],
    }
    return {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
