"""Print text as text: names and values from users' files may hold terminal escapes."""

import dataclasses
import json
import sys
import time
import unicodedata
from collections.abc import Mapping
from typing import Any


def printable(text: object) -> str:
    """With control characters, line breaks among them, spelled out."""
    hidden = ("Cc", "Cf", "Cs", "Zl", "Zp")
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in hidden else c for c in str(text))


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def say_fields(fields: Mapping[str, str]) -> None:
    width = max(map(len, fields))
    say(*(f"  {name:<{width}}  {text}" for name, text in fields.items()))


def say_json(result: Any) -> None:
    print(json.dumps(result, indent=2, default=_jsonable))


def log(message: str) -> None:
    print(time.strftime("%H:%M:%S"), printable(message), file=sys.stderr, flush=True)


def complain(message: str) -> None:
    print("error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def _jsonable(value: Any) -> Any:
    return dataclasses.asdict(value) if dataclasses.is_dataclass(value) and not isinstance(value, type) else str(value)
