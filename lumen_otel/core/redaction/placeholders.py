"""What stands in for a masked value, and how it is put in."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable

from lumen_otel.core.model.mask_patterns import LABEL

PLACEHOLDER = re.compile(rf"\[masked:{LABEL}:[0-9a-f]{{8}}\]")

# All credentials share a label, so a key's placeholder does not depend on the rule that found it.
SECRET = "secret"

Span = tuple[int, int, str]  # start, end, label
Edit = tuple[int, int, str]  # start, end, replacement; a list of them is in order and does not overlap


def placeholder(label: str, value: str, key: bytes) -> str:
    digest = hashlib.blake2b(
        value.encode("utf-8", "surrogatepass"), key=hashlib.blake2b(key).digest(), digest_size=4
    ).hexdigest()
    return f"[masked:{label}:{digest}]"


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    pieces: list[str] = []
    done = 0
    for start, end, replacement in edits:
        pieces += (text[done:start], replacement)
        done = end
    return "".join(pieces) + text[done:] if pieces else text


def merged(spans: list[Span]) -> list[Span]:
    """In order, and without overlaps."""
    joined: list[Span] = []
    for start, end, label in sorted(spans, key=lambda span: (span[0], -span[1], span[2] == SECRET)):
        if joined and start < joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]), joined[-1][2])
        else:
            joined.append((start, end, label))
    return joined
