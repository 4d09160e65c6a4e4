"""Make a stored request ready to send, and send it on a connection."""

from __future__ import annotations

import http.client
import re
import socket
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from urllib.parse import quote

from lumen_otel.storage.requests.served import HttpRequest

TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_LINE_BREAK = re.compile(r"[\r\n\0]")
_SAFE_IN_A_PATH = "/:@!$&'()*+,;="
_FRAMING = ("content-length", "transfer-encoding", "connection", "expect", "accept-encoding")


@dataclass
class Response:
    """What an app answered. A task has no status, and its body is its encoded result."""

    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)  # by lower-case name
    body: bytes = b""
    complete: bool = True
    error: str | None = None  # the class of the exception that ended a task
    error_message: str | None = None

    @property
    def has_failed(self) -> bool:
        return self.error is not None or (self.status or 0) >= 500


def with_headers(request: HttpRequest, given: Mapping[str, str]) -> HttpRequest:
    """The user's take the place of recorded ones. The response is asked for uncompressed, as it was stored."""
    if not all(map(TOKEN.fullmatch, (request.method, *request.headers, *given))):
        raise ValueError("its method or a header's name is not valid")
    if any(map(_LINE_BREAK.search, (*request.headers.values(), *given.values()))):
        raise ValueError("a header has a line break")
    added = {name.lower(): value for name, value in given.items()}
    kept = {name: value for name, value in request.headers.items() if name not in _FRAMING}
    length = {"content-length": str(len(request.body))} if request.body or request.method != "GET" else {}
    return request._replace(
        headers={"host": "localhost", **kept, **added, **length},
        headers_left_out=[name for name in request.headers_left_out if name not in added],
    )


def quoted_path(path: str) -> str:
    """Never a URL, whatever the recording holds."""
    return quote(path if path.startswith("/") else f"/{path}", _SAFE_IN_A_PATH, errors="surrogateescape")


def header_bytes(text: str) -> bytes:
    try:
        return text.encode("latin-1")
    except UnicodeEncodeError:
        return text.encode("utf-8", "replace")


def send(request: HttpRequest, connection: socket.socket, response: Response, *, enough: int | None = None) -> None:
    """Fills in the response as it comes, and hangs up after `enough` bytes. It has no status if none came."""
    response.complete = False
    with closing(http.client.HTTPConnection("localhost")) as client, suppress(OSError, http.client.HTTPException):
        client.sock, client.auto_open = connection, False
        target = quoted_path(request.path) + (f"?{request.query}" if request.query else "")
        client.putrequest(request.method, target, skip_host=True)
        for name, value in {**request.headers, "connection": "close"}.items():
            client.putheader(name, header_bytes(value))
        with suppress(ConnectionError):  # an app may answer without reading the body
            client.endheaders(request.body)
        with client.getresponse() as answer:
            response.headers = {name.lower(): value for name, value in answer.getheaders()}
            response.status = answer.status
            while chunk := answer.read1():
                response.body += chunk
                if enough is not None and len(response.body) >= enough:
                    return
            response.complete = not answer.length
