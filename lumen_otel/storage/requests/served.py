"""Read a stored request or task back into what its server was given."""

from __future__ import annotations

import base64
import itertools
import json
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec

HTTP_API = "input.http"
TASK_API = "input.task"


class HttpRequest(NamedTuple):
    method: str
    scheme: str
    path: str  # decoded, and with the root path
    root_path: str
    query: str
    headers: dict[str, str]  # in lower case, and without a length
    body: bytes
    headers_left_out: list[str]  # the names of credentials
    query_left_out: list[str]
    body_lack: str | None  # why the body is missing, or is not all there


class TaskCall(NamedTuple):
    name: str
    args: list[bytes]  # encoded values
    kwargs: dict[str, bytes]
    id: str
    retries: int


def base64_field(index: int) -> str:
    """A body takes more than one field if its encoding is longer than a field may be."""
    return f"base64_{index + 1}" if index else "base64"


def http_request(fields: Mapping[str, bytes]) -> HttpRequest:
    """Raises ValueError if the fields are not a request's."""

    def text(name: str, default: str = "") -> str:
        return msgspec.json.decode(fields[name], type=str) if name in fields else default

    left_out = msgspec.json.decode(fields.get("left_out", b"{}"), type=dict[str, list[str]])
    return HttpRequest(
        method=text("method", "GET"),
        scheme=text("scheme", "http"),
        path=text("path", "/"),
        root_path=text("root_path"),
        query=_url_encoded(fields.get("query", b"{}")),
        headers=msgspec.json.decode(fields.get("headers", b"{}"), type=dict[str, str]),
        body=_body(fields),
        headers_left_out=left_out.get("headers", []),
        query_left_out=left_out.get("query", []),
        body_lack=text("body_lack") or None,
    )


def _url_encoded(field: bytes) -> str:
    return urlencode(msgspec.json.decode(field, type=dict[str, str | list[str]]), doseq=True)


def _body(fields: Mapping[str, bytes]) -> bytes:
    if "json" in fields:
        return fields["json"]
    if "form" in fields:
        return _url_encoded(fields["form"]).encode()
    if "text" in fields:
        return msgspec.json.decode(fields["text"], type=str).encode()
    return binary_body(fields)


def binary_body(fields: Mapping[str, bytes]) -> bytes:
    """Empty if the body is in another form. Raises ValueError if it is no Base64."""
    pieces = itertools.takewhile(fields.__contains__, map(base64_field, itertools.count()))
    return b"".join(base64.b64decode(msgspec.json.decode(fields[name], type=str)) for name in pieces)


def task_call(fields: Mapping[str, bytes]) -> TaskCall:
    """Raises ValueError if the fields are not a task's, or its arguments were too large to store."""

    def named_values(name: str) -> dict[str, bytes]:
        values = msgspec.json.decode(fields.get(name, b"{}"), type=dict[str, msgspec.Raw])
        return {key: bytes(value) for key, value in values.items()}

    return TaskCall(
        name=str(json.loads(fields.get("task", b'""'))),
        args=[*named_values("args").values()],
        kwargs=named_values("kwargs"),
        id=str(json.loads(fields.get("id", b'""'))),
        retries=msgspec.json.decode(fields.get("retries", b"0"), type=int),
    )
