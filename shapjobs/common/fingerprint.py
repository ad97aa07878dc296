"""Hashes that are stored, and so must never change."""

import hashlib
import json
from typing import Any


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def object_id(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
