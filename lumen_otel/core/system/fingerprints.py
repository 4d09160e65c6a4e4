"""Recognise bytes that this process has seen, without keeping them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

_SALT = os.urandom(16)


def _salted(data: bytes) -> int:
    return hash(_SALT + data) << 32 ^ hash(data)


# Python's own hash of bytes is SipHash under a secret key. Unlike hashlib's, it is worked out once for each object,
# and does not give up the GIL for each message. It will not do where it has 32 bits, or under PYTHONHASHSEED=0.
fingerprint: Callable[[bytes], int] = hash if sys.hash_info.width >= 64 and sys.flags.hash_randomization else _salted
