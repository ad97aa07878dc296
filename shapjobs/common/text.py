"""Formats text for people. Names and values from users' files may hold terminal escapes, which are made visible."""

import sys
import unicodedata
from collections.abc import Iterable

Z = 1.96  # Every interval that people see is a 95% one, and so reaches this many standard errors each way.


def printable(text: object) -> str:
    """Spell out the control characters in a text, line breaks among them."""
    invisible_categories = ("Cc", "Cf", "Cs", "Cn", "Zl", "Zp")
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in invisible_categories else c for c in str(text))


def brief(value: object, most: int = 32) -> str:
    """Shorten a name or an input's value so that it fits a label."""
    text = "missing" if value is None or value != value else f"{value:.6g}" if isinstance(value, float) else value
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[most // 2 + 1 - most :]}"


def distinct_labels(values: Iterable[object], most: int = 32) -> list[str]:
    """Shorten some values for labels, but leave them long enough to be told apart."""
    values = list(values)
    unshortened = {brief(value, sys.maxsize) for value in values}
    while len(set(labels := [brief(value, most) for value in values])) < len(unshortened):
        most += 8
    return labels


def unit(scale: str) -> str:
    """Name what values on this scale are measured in."""
    return {"raw": "raw score", "log_odds": "log-odds"}.get(scale, scale)


def in_unit(amount: str, scale: str) -> str:
    return f"{amount} points" if scale == "points" else f"{amount} in {unit(scale)}"


def fill_in_words(kind: str, background_size: int) -> str:
    """Say what a fill puts in the place of a feature that is left out."""
    rows = f"{background_size:,} background rows"
    return {
        "reference": "a feature that is left out takes its value from one reference row",
        "interventional": f"a feature that is left out takes its values from {rows}",
        "conditional": f"a feature that is left out is estimated from the others, going by {rows}",
        "causal": f"a feature that is left out is estimated from its causes, going by {rows}",
        "path_dependent": "where a feature is left out, a tree's branches are averaged as the training rows took them",
    }[kind]


def size_in_words(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 100_000 else f"{size / 1e3:.0f} kB"
