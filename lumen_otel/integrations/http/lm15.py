"""The adapter for lm15, which speaks HTTP on sockets of its own. DSPy carries a copy of it."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from lumen_otel.integrations.foreign import by_name, defines
from lumen_otel.integrations.http.adapter import (
    DEFAULT_PORTS,
    Adapter,
    Address,
    Headers,
    encoded_headers,
    reason_phrase,
)
from lumen_otel.integrations.http.body import BodyCopy, RecordedBody
from lumen_otel.integrations.http.recognition import exchange_for
from lumen_otel.integrations.http.sending import sending_to
from lumen_otel.integrations.patching import Patches

# The base class itself is raised only for a closed transport or a full pool.
_NEVER_CONNECTED = ("ConnectError", "ConnectTimeout", "TransportError")
_SEAMS = ("StdlibTransport.stream", "StdlibAsyncTransport._do_stream")


def patch_lm15(transports: ModuleType, patches: Patches) -> None:
    """Wholly or not at all: with one private name gone, a response would be misread."""
    if missing := _missing_names(transports):
        patches.report_missing(transports, *missing)
        return
    patches.wrap(transports, _SEAMS[0], partial(_stream, _SyncAdapter(transports)))
    patches.wrap(transports, _SEAMS[1], partial(_stream_async, _AsyncAdapter(transports)))


def _missing_names(transports: ModuleType) -> list[str]:
    missing = [path for path in _SEAMS if not defines(transports, path)]
    for kind in ("TransportResponse", "AsyncTransportResponse"):
        try:
            response = _response(getattr(transports, kind), 200, {}, chunks=None, release=None)
        except (AttributeError, TypeError):
            response = None
        missing += [f"{kind}.{name}" for name in ("_chunks", "_release") if not hasattr(response, name)]
    return missing


def _stream(adapter: _SyncAdapter, wrapped: Callable[..., Any], transport: Any, args: Any, kwargs: Any) -> Any:
    request = by_name(("request",), args, kwargs).get("request")
    if (host := _host_of(request)) is None:
        return wrapped(*args, **kwargs)
    exchange = exchange_for(adapter, request)
    with sending_to(host):
        return wrapped(request) if exchange is None else exchange.send(wrapped)


async def _stream_async(
    adapter: _AsyncAdapter, wrapped: Callable[..., Any], transport: Any, args: Any, kwargs: Any
) -> Any:
    request = by_name(("request",), args, kwargs).get("request")
    if (host := _host_of(request)) is None:
        return await wrapped(*args, **kwargs)
    exchange = exchange_for(adapter, request)
    with sending_to(host):
        return await (wrapped(request) if exchange is None else exchange.send_async(wrapped))


def _host_of(request: Any) -> str | None:
    """None for a request that lm15 is about to reject in its own words."""
    try:
        return _address(request).host or None
    except (AttributeError, ValueError):
        return None


def _address(request: Any) -> Address:
    url = urlsplit(request.url)
    port = None if url.port == DEFAULT_PORTS.get(url.scheme) else url.port
    target = (url.path or "/") + (url.query and f"?{url.query}")
    return Address(request.method.upper(), url.scheme, url.hostname or "", port, target)


class _Lm15Adapter(Adapter[Any, Any]):
    def __init__(self, transports: ModuleType) -> None:
        self._transports = transports

    def address(self, request: Any) -> Address:
        return _address(request)

    def request_headers(self, request: Any) -> Headers:
        return encoded_headers(request.headers)

    def request_body(self, request: Any) -> bytes:
        return bytes(request.body or b"")

    def decompressor(self, encoding: str) -> Callable[[bytes], bytes]:
        """Only for a request. A response's chunks are already decoded."""
        return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress  # gzip or deflate

    def rewrite(self, request: Any, path_and_query: str, body: bytes) -> None:
        url = urlsplit(request.url)
        headers = [(name, value) for name, value in request.headers if name.lower() != "content-length"]
        for name, value in {
            "url": f"{url.scheme}://{url.netloc}{path_and_query}",
            "body": body,
            "headers": headers,
        }.items():
            object.__setattr__(request, name, value)  # it may be frozen

    def response_head(self, response: Any) -> tuple[int, Headers]:
        return response.status, encoded_headers(response.headers)

    def build_error(self, request: Any, name: str, message: str) -> BaseException | None:
        kind = vars(self._transports).get(name)
        return kind(message) if isinstance(kind, type) and issubclass(kind, self._transports.TransportError) else None

    def never_connected(self, error: BaseException) -> bool:
        return type(error).__name__ in _NEVER_CONNECTED


class _SyncAdapter(_Lm15Adapter):
    def tee(self, response: Any, copy: BodyCopy, encoding: str | None) -> None:
        response._chunks = copy.through(response._chunks)
        response._release = partial(_release, copy, response._release)

    def build_response(self, request: Any, status: int, headers: dict[str, str], body: RecordedBody) -> Any:
        return _response(self._transports.TransportResponse, status, headers, iter(body), _release_nothing)


class _AsyncAdapter(_Lm15Adapter):
    def tee(self, response: Any, copy: BodyCopy, encoding: str | None) -> None:
        response._chunks = copy.through_async(response._chunks)
        response._release = partial(_release, copy, response._release)

    def build_response(self, request: Any, status: int, headers: dict[str, str], body: RecordedBody) -> Any:
        return _response(self._transports.AsyncTransportResponse, status, headers, aiter(body), _release_nothing_async)


def _response(kind: Any, status: int, headers: dict[str, str], chunks: object, release: object) -> Any:
    head = {"status": status, "reason": reason_phrase(status), "http_version": "HTTP/1.1"}
    return kind(**head, headers=list(headers.items()), chunks=chunks, release=release)


def _release(copy: BodyCopy, release: Callable[[bool], Any], body_consumed: bool) -> Any:
    copy.closed()
    return release(body_consumed)


def _release_nothing(body_consumed: bool) -> None:
    """A replayed response holds no connection."""


async def _release_nothing_async(body_consumed: bool) -> None:
    """A replayed response holds no connection."""
