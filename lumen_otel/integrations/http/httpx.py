"""The adapter for httpx and httpx2, which share their seams."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from operator import itemgetter
from types import FrameType, ModuleType
from typing import Any

from lumen_otel.integrations.foreign import defines
from lumen_otel.integrations.http.adapter import Adapter, Address, Form, Headers, Upload
from lumen_otel.integrations.http.body import BodyCopy, RecordedBody
from lumen_otel.integrations.http.exchange import active_call
from lumen_otel.integrations.http.recognition import exchange_for, is_ordinary, records_io
from lumen_otel.integrations.http.sending import sending_to
from lumen_otel.integrations.patching import Patches, Wrapper

NEVER_CONNECTED = ("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol")

_MOST_WRAPPER_FRAMES = 6
_lower_name_and_value = itemgetter(1, 2)  # of an entry of `Headers._list`


def patch_httpx(http: ModuleType, patches: Patches) -> None:
    """Wholly or not at all: with one private name gone, a request would be misread."""
    if missing := _missing_names(http):
        patches.report_missing(http, *missing)
        return
    sync_adapter = _HttpxAdapter(http, http.SyncByteStream, _SyncTee, _SyncReplay)
    async_adapter = _HttpxAdapter(http, http.AsyncByteStream, _AsyncTee, _AsyncReplay)
    patches.wrap_hot(http, "Client._transport_for_url", _wrapping_in(_SyncTransport, sync_adapter))
    patches.wrap_hot(http, "AsyncClient._transport_for_url", _wrapping_in(_AsyncTransport, async_adapter))


def _missing_names(http: ModuleType) -> list[str]:
    """Those that the adapter only reads. Most are set on instances, so some are made to look at."""
    request = http.Request("POST", "/", content=b"{}")
    upload = http.Request("POST", "/", data={"name": "value"}, files={"file": ("name", b"", "text/plain")})
    field_attributes = {name for field in getattr(upload.stream, "fields", ()) for name in vars(field)}
    is_present = {
        "Client._send_single_request": defines(http, "Client._send_single_request"),
        "Headers._list": getattr(http.Headers({"A": "b"}), "_list", None) == [(b"A", b"a", b"b")],
        "Request._content": hasattr(request, "_content"),
        "Response._content": hasattr(http.Response(200, content=b"{}"), "_content"),
        "Response._get_content_decoder": defines(http, "Response._get_content_decoder"),
        "_multipart.MultipartStream.fields": field_attributes >= {"name", "value", "filename", "file"},
    }
    return [name for name, found in is_present.items() if not found]


class _HttpxAdapter(Adapter[Any, Any]):
    def __init__(self, http: ModuleType, stream_base: type, tee: type, replay: type) -> None:
        self._http = http
        # Each client checks that a stream derives from its own base class.
        self._tee = type(tee.__name__, (tee, stream_base), {})
        self._replay = type(replay.__name__, (replay, stream_base), {})

    def address(self, request: Any) -> Address:
        url = request.url
        return Address(request.method, url.scheme, url.host, url.port, url.raw_path.decode("latin-1"))

    def request_headers(self, request: Any) -> Headers:
        return map(_lower_name_and_value, request.headers._list)

    def request_body(self, request: Any) -> bytes | Form:
        if hasattr(request, "_content"):
            body: bytes = request.content
            return body
        if isinstance(request.stream, self._http.ByteStream):  # after a redirect
            return b"".join(request.stream)
        return {field.name: _form_value(field) for field in getattr(request.stream, "fields", ())}

    def decompressor(self, encoding: str) -> Callable[[bytes], bytes]:
        empty = self._http.Response(200, headers={"content-encoding": encoding}, stream=self._http.ByteStream(b""))
        decode = empty._get_content_decoder().decode

        def decompress(chunk: bytes) -> bytes:
            decoded = decode(chunk)  # bytes from httpx, an iterator of them from httpx2
            return decoded if isinstance(decoded, bytes) else b"".join(decoded)

        return decompress

    def rewrite(self, request: Any, path_and_query: str, body: bytes) -> None:
        request.url = request.url.copy_with(raw_path=path_and_query.encode("latin-1"))
        request.stream, request._content = self._http.ByteStream(body), body
        request.headers["Content-Length"] = str(len(body))

    def response_head(self, response: Any) -> tuple[int, Headers]:
        return response.status_code, map(_lower_name_and_value, response.headers._list)

    def tee(self, response: Any, copy: BodyCopy, encoding: str | None) -> None:
        if hasattr(response, "_content"):  # a mock or a cache has read and decompressed it already
            copy.take_whole(response.content)
            return
        if encoding is not None:
            copy.decompress = self.decompressor(encoding)
        response.stream = self._tee(response.stream, copy)

    def build_response(self, request: Any, status: int, headers: dict[str, str], body: RecordedBody) -> Any:
        raw = [
            (name.encode("latin-1", "replace"), value.encode("latin-1", "replace")) for name, value in headers.items()
        ]
        return self._http.Response(status, headers=raw, stream=self._replay(body))

    def build_error(self, request: Any, name: str, message: str) -> BaseException | None:
        kind = vars(self._http).get(name)
        return kind(message) if isinstance(kind, type) and issubclass(kind, self._http.RequestError) else None

    def never_connected(self, error: BaseException) -> bool:
        return type(error).__name__ in NEVER_CONNECTED


def _form_value(field: Any) -> str | bytes | Upload:
    if hasattr(field, "value"):
        value: str | bytes = field.value
        return value
    return Upload(field.filename, field.file if isinstance(field.file, bytes) else None)


def _wrapping_in(transport: type[_Transport], adapter: _HttpxAdapter) -> Wrapper:
    def transport_for_url(wrapped: Callable[..., Any], client: Any, args: Any, kwargs: Any) -> Any:
        inner = wrapped(*args, **kwargs)
        if active_call.get() is not None:
            return transport(inner, client, adapter)
        # An application that is called in this process is no provider, and the calls that it makes are its own.
        return inner if hasattr(inner, "app") or not _is_about_to_send() else transport(inner, client, adapter)

    return transport_for_url


def _is_about_to_send() -> bool:
    """LiteLLM and LangSmith ask a client for its transport too, to look at it, and must get the real one."""
    frame: FrameType | None = sys._getframe(2)
    for _ in range(_MOST_WRAPPER_FRAMES):
        if frame is None or frame.f_code.co_name == "_send_single_request":
            return frame is not None
        frame = frame.f_back
    return False


class _Transport:
    def __init__(self, inner: Any, client: Any, adapter: _HttpxAdapter) -> None:
        self._inner = inner
        self._client = client
        self._adapter = adapter

    def _is_left_alone(self, request: Any) -> bool:
        url = request.url
        host = url.host
        may_be_io = records_io(request.method, host) and not hasattr(self._inner, "handler")  # a mock reaches nothing
        return not may_be_io and is_ordinary(host, url.raw_path.decode("latin-1"))


class _SyncTransport(_Transport):
    def handle_request(self, request: Any) -> Any:
        if active_call.get() is None and self._is_left_alone(request):
            return self._inner.handle_request(request)
        exchange, transmit = exchange_for(self._adapter, request, self._client), self._inner.handle_request
        with sending_to(request.url.host):
            return transmit(request) if exchange is None else exchange.send(transmit)


class _AsyncTransport(_Transport):
    async def handle_async_request(self, request: Any) -> Any:
        if active_call.get() is None and self._is_left_alone(request):
            return await self._inner.handle_async_request(request)
        exchange, transmit = exchange_for(self._adapter, request, self._client), self._inner.handle_async_request
        with sending_to(request.url.host):
            return await (transmit(request) if exchange is None else exchange.send_async(transmit))


class _Tee:
    def __init__(self, inner: Any, copy: BodyCopy) -> None:
        self._inner = inner
        self._copy = copy


class _SyncTee(_Tee):
    def __iter__(self) -> Iterator[bytes]:
        return self._copy.through(self._inner)

    def close(self) -> None:
        self._copy.closed()
        self._inner.close()


class _AsyncTee(_Tee):
    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._copy.through_async(self._inner)

    async def aclose(self) -> None:
        self._copy.closed()
        await self._inner.aclose()


class _Replay:
    def __init__(self, body: RecordedBody) -> None:
        self._body = body


class _SyncReplay(_Replay):
    def __iter__(self) -> Iterator[bytes]:
        return iter(self._body)


class _AsyncReplay(_Replay):
    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._body)
