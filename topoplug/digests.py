"""Stable names for values, the same in every process."""

import hashlib

from pydantic_core import to_json


def digest(*parts: object) -> str:
    """A 128-bit hash of JSON-like values, pydantic models and dataclasses. Other objects count by their type."""
    return hashlib.blake2b(to_json(parts, fallback=lambda value: type(value).__qualname__), digest_size=16).hexdigest()


def seed_of(*parts: object) -> int:
    """A seed that every provider accepts: 31 bits."""
    return int(digest(*parts), 16) % 2**31
