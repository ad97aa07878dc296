"""Reads Universal Binary JSON (ubjson.org, draft 12), in which XGBoost saves a model by default."""

import io
from typing import Any

import numpy as np

_NUMBERS = {b"i": "i1", b"U": "u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def loads(content: bytes) -> Any:
    stream = io.BytesIO(content)
    return _value(stream, stream.read(1))


def _value(stream: io.BytesIO, marker: bytes) -> Any:
    if marker in _NUMBERS:
        return _numbers(stream, marker, 1)[0]
    if marker in _CONSTANTS:
        return _CONSTANTS[marker]
    if marker == b"S":
        return _text(stream, stream.read(1))
    if marker == b"[":
        return _array(stream)
    if marker != b"{":
        raise ValueError("the file is cut short or damaged")
    members = {}
    while (marker := stream.read(1)) != b"}":
        key = _text(stream, marker)
        members[key] = _value(stream, stream.read(1))
    return members


def _array(stream: io.BytesIO) -> list[Any]:
    marker = stream.read(1)
    if marker == b"$":  # a typed array: "$", the type, "#" and the count
        kind = stream.read(2)[:1]
        return _numbers(stream, kind, _value(stream, stream.read(1)))
    if marker == b"#":
        return [_value(stream, stream.read(1)) for _ in range(_value(stream, stream.read(1)))]
    items = []
    while marker != b"]":
        items.append(_value(stream, marker))
        marker = stream.read(1)
    return items


def _text(stream: io.BytesIO, length_marker: bytes) -> str:
    return stream.read(_value(stream, length_marker)).decode()


def _numbers(stream: io.BytesIO, marker: bytes, count: int) -> list[Any]:
    kind = np.dtype(_NUMBERS[marker])
    return np.frombuffer(stream.read(count * kind.itemsize), kind, count).tolist()
