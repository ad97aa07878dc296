"""Text for people. Names and values from users' files may hold terminal escapes and other control characters."""

import sys
import unicodedata
from collections.abc import Iterable


def printable(text: object) -> str:
    """With control characters, line breaks among them, spelled out."""
    hidden = ("Cc", "Cf", "Cs", "Cn", "Zl", "Zp")
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in hidden else c for c in str(text))


def brief(value: object, most: int = 32) -> str:
    """A name or an input's value, short enough for a label."""
    text = "missing" if value is None or value != value else f"{value:.6g}" if isinstance(value, float) else value
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[most // 2 + 1 - most :]}"


def distinct_labels(values: Iterable[object], most: int = 32) -> list[str]:
    """Brief, but as long as it takes to tell them apart."""
    values = list(values)
    whole = {brief(value, sys.maxsize) for value in values}
    while len(set(labels := [brief(value, most) for value in values])) < len(whole):
        most += 8
    return labels


def unit(scale: str) -> str:
    """What values on this scale are measured in."""
    return {"raw": "raw score", "log_odds": "log-odds"}.get(scale, scale)


def in_unit(amount: str, scale: str) -> str:
    return f"{amount} points" if scale == "points" else f"{amount} in {unit(scale)}"


def fill_in_words(kind: str, background_size: int) -> str:
    rows = f"{background_size:,} background rows"
    against = {
        "reference": "its value in one reference row",
        "interventional": f"its value in each of {rows}",
        "conditional": f"what the other inputs suggest for it, going by {rows}",
        "causal": f"what its causes suggest for it, going by {rows}",
        "path_dependent": "a tree's branches, averaged by their training cover",
    }
    return f"an input is weighed against {against[kind]}"


def size_in_words(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 100_000 else f"{size / 1e3:.0f} kB"
