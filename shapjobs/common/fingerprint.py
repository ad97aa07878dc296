"""Computes hashes that are stored, so their definitions must never change."""

import hashlib
import json
from typing import Any


def fingerprint(*parts: Any) -> str:
    """Return the SHA-256 of some values, written as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def object_id(content: bytes) -> str:
    """Return the SHA-256 of some bytes, which names them in the store."""
    return hashlib.sha256(content).hexdigest()
