"""Put another model in a request, in its body or its URL, wherever its dialect names one."""

from __future__ import annotations

from contextlib import suppress
from urllib.parse import quote

import msgspec

from lumen_otel.core.dialects.routes import Endpoint

_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def path_with_model(endpoint: Endpoint, path_and_query: str, model: str) -> str:
    for spelling in (quote(endpoint.model, safe=safe) for safe in ("", ":@", ":@/")) if endpoint.model else ():
        before, found, after = path_and_query.partition(f"/{spelling}")
        if found:
            return f"{before}/{quote(model, safe='@')}{after}"
    return path_and_query


def body_with_model(body: bytes, model: str) -> bytes:
    """Every other field keeps its bytes. A body that names no model, or is no JSON, is returned as it is."""
    with suppress(msgspec.DecodeError, RecursionError):
        fields = _FIELDS.decode(body)
        if "model" in fields:
            return msgspec.json.encode({**fields, "model": model})
    return body
