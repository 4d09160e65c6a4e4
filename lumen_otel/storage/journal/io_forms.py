"""Two forms that keep stored I/O small: a vector as its digest, and a conversation as shared messages."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace as with_changes
from typing import Any

import msgspec
from msgspec.structs import replace

from lumen_otel.core.model.values import to_json
from lumen_otel.storage.journal.exchanges import Exchange

ITEMS_FIELD = "(result)"
_FEWEST_DIMENSIONS = 256
_SHORTEST_WITH_A_VECTOR = 4096
_FLOATS = rb"\[\s*(?:-?\d\.\d[\deE+-]*,\s*){4}"


def without_vectors(fields: Mapping[str, bytes]) -> dict[str, bytes]:
    """Such as those sent to a vector database. They are only ever compared."""
    return {name: _without_vectors(value) for name, value in fields.items()}


def _without_vectors(encoded: bytes) -> bytes:
    if len(encoded) < _SHORTEST_WITH_A_VECTOR or not re.search(_FLOATS, encoded):
        return encoded
    try:
        whole = json.loads(encoded)
        shortened = _digested(whole)
    except (ValueError, RecursionError):
        return encoded
    return encoded if shortened == whole else to_json(shortened)


def _digested(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _digested(value) for key, value in node.items()}
    if not isinstance(node, list):
        return node
    if len(node) >= _FEWEST_DIMENSIONS and all(type(value) in (float, int) for value in node):
        return f"sha256:{hashlib.sha256(to_json(node)).hexdigest()}"
    return [_digested(value) for value in node]


def items_of(result: bytes | None) -> list[bytes]:
    """A conversation is read whole at each turn. As a request's history, each of its items is stored once."""
    if result is None or not result.startswith(b"["):
        return []
    return [bytes(item) for item in msgspec.json.decode(result, type=list[msgspec.Raw])]


def with_items_joined(exchanges: Sequence[Exchange]) -> list[Exchange]:
    """A call's exchanges, with its result where any other call has it."""
    if len(exchanges) != 2 or exchanges[1].sent.history_field != ITEMS_FIELD:
        return list(exchanges)
    call, items = exchanges[0], exchanges[1].request()
    if call.received is None or items is None:
        return [call]
    return [with_changes(call, received=replace(call.received, body=b"[%b]" % b",".join(items[1])))]
