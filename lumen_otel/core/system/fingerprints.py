"""Recognise bytes that this process has seen, without keeping them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Generic, TypeVar

_SALT = os.urandom(16)


def _salted(data: bytes) -> int:
    return hash(_SALT + data) << 32 ^ hash(data)


# Python's own hash of bytes is SipHash under a secret key. Unlike hashlib's, it is worked out once for each object,
# and does not give up the GIL for each message. It will not do where it has 32 bits, or under PYTHONHASHSEED=0.
fingerprint: Callable[[bytes], int] = hash if sys.hash_info.width >= 64 and sys.flags.hash_randomization else _salted


V = TypeVar("V")
_ENTRY_BYTES = 200


class SizedCache(Generic[V]):
    """Values by fingerprint, up to a total size. Threads share it with no lock.

    When it is full an arbitrary quarter goes. If the oldest did, conversations that take turns would all miss at once.
    """

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._entries: dict[int, tuple[V, int]] = {}
        self._size = self._shift = 0

    def get(self, key: int) -> V | None:
        entry = self._entries.get(key)
        return None if entry is None else entry[0]

    def put(self, key: int, value: V, size: int) -> None:
        if self._size > self._most_bytes:
            shift = self._shift = (self._shift + 2) % 60
            kept = self._entries = {one: entry for one, entry in self._entries.copy().items() if one >> shift & 3}
            self._size = sum([entry[1] for entry in kept.copy().values()])
        if size < self._most_bytes // 8:
            self._entries[key] = (value, size + _ENTRY_BYTES)
            self._size += size + _ENTRY_BYTES
