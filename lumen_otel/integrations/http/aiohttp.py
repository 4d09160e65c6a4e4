"""The adapter for aiohttp's client, which runs as the innermost middleware of each request."""

from __future__ import annotations

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable
from functools import cache, lru_cache, partial
from types import ModuleType, SimpleNamespace
from typing import Any

from lumen_otel.core.system.event_loops import is_cancellation
from lumen_otel.errors import StepRefusedError
from lumen_otel.integrations.foreign import defines, is_a
from lumen_otel.integrations.http.adapter import Adapter, Address, Form, Headers, Upload, reason_phrase
from lumen_otel.integrations.http.body import BodyCopy, RecordedBody
from lumen_otel.integrations.http.recognition import exchange_for, is_ordinary, records_io
from lumen_otel.integrations.http.refusals import Refused
from lumen_otel.integrations.http.sending import sending_to
from lumen_otel.integrations.http.websocket.aiohttp import handshake, ws_connect
from lumen_otel.integrations.patching import Patches

NEVER_CONNECTED = (
    "ClientConnectorError",
    "ConnectionTimeoutError",
    "ClientHttpProxyError",
    "ServerFingerprintMismatch",
)

_DEFINED = (
    *("StreamReader._wait", "StreamReader._read_nowait", "StreamReader._read_nowait_chunk"),
    *("ClientResponse._headers", "ClientResponse._raw_headers", "ClientResponse._closed"),
    *("ClientResponse._response_eof", "client_reqrep._CONNECTION_CLOSED_EXCEPTION"),
    *("ClientSession._build_url", "ClientSession._prepare_headers", "client_proto.ResponseHandler.set_response_params"),
    "compression_utils.ZLibDecompressor.decompress_sync",
)
_SET_ON_INSTANCES = {
    "ClientRequest": ("_timer", "_traces"),
    "StreamReader": ("_buffer", "_buffer_offset", "_cursor", "_timer"),
    "Payload": ("_value",),
}


def patch_aiohttp(http: ModuleType, patches: Patches) -> None:
    """Wholly or not at all: with one private name gone, a response would be misread."""
    if missing := _missing_names(http):
        patches.report_missing(http, *missing)
        return

    @lru_cache(maxsize=16)
    def middleware_for(decompresses: bool, buffer_size: int) -> Callable[..., Awaitable[Any]]:
        return _AiohttpAdapter(http, decompresses, buffer_size).send

    def request(wrapped: Callable[..., Any], session: Any, args: Any, kwargs: Any) -> Any:
        theirs, decompresses, size = (
            kwargs.get("middlewares"),
            kwargs.get("auto_decompress"),
            kwargs.get("read_bufsize"),
        )
        if theirs is None:
            theirs = session._middlewares or ()
        ours = middleware_for(
            session.auto_decompress if decompresses is None else decompresses,
            session._read_bufsize if size is None else size,
        )
        return wrapped(*args, **{**kwargs, "middlewares": (*theirs, ours)})

    patches.wrap(http, "ClientSession._request", request)
    patches.wrap(http, "ClientSession._ws_connect", partial(ws_connect, http))


def _missing_names(http: ModuleType) -> list[str]:
    """None of these can be made without an event loop, so an instance's names are looked for in its `__init__`."""
    missing = [path for path in _DEFINED if not defines(http, path)]
    declared = getattr(http.ClientSession, "ATTRS", ())  # other instrumentors replace its `__init__`
    missing += [f"ClientSession.{name}" for name in ("_middlewares", "_read_bufsize") if name not in declared]
    for owner, names in _SET_ON_INSTANCES.items():
        assigned = inspect.unwrap(getattr(http, owner).__init__).__code__.co_names
        missing += [f"{owner}.{name}" for name in names if name not in assigned]
    return missing


class _AiohttpAdapter(Adapter[Any, Any]):
    """For the requests that share two options, which neither a ClientRequest nor its response shows."""

    def __init__(self, http: ModuleType, decompresses: bool, buffer_size: int) -> None:
        self._http = http
        self._decompresses = decompresses
        self._buffer_size = buffer_size

    def send(self, request: Any, transmit: Callable[[Any], Awaitable[Any]]) -> Awaitable[Any]:
        if "Sec-WebSocket-Key" in request.headers:
            return handshake(self._http, request, transmit, self.build_error)
        url = request.url
        is_left_alone = not records_io(request.method, url.raw_host) and is_ordinary(url.raw_host, url.raw_path)
        return transmit(request) if is_left_alone else self._send(request, transmit)

    async def _send(self, request: Any, transmit: Callable[[Any], Awaitable[Any]]) -> Any:
        exchange = exchange_for(self, request, request.session)
        with sending_to(request.url.raw_host):
            if exchange is None:
                return await transmit(request)
            # The total timeout cancels the task. The timer makes that a TimeoutError, here before the step ends.
            with exchange, request._timer:
                replayed = await exchange.admit_async()
                return exchange.watch(await transmit(request) if replayed is None else replayed)

    def address(self, request: Any) -> Address:
        url = request.url
        port = None if url.is_default_port() else url.port
        return Address(request.method, url.scheme, url.raw_host, port, url.raw_path_qs)

    def request_headers(self, request: Any) -> Headers:
        for name, value in request.headers.items():
            lower_name = name.lower().encode()
            if lower_name != b"content-encoding" or not request.compress:  # else it is compressed as it is written
                yield lower_name, value.encode(errors="replace")

    def request_body(self, request: Any) -> bytes | Form:
        body = request.body
        if isinstance(body, self._http.MultipartWriter):
            return dict(self._form_field(part) for part, *_ in body)
        return self._held_in_memory(body) or b""

    def _form_field(self, part: Any) -> tuple[str, bytes | Upload]:
        _, parameters = self._http.parse_content_disposition(part.headers.get("Content-Disposition"))
        filename, content = self._http.content_disposition_filename(parameters), self._held_in_memory(part)
        is_upload = filename is not None or content is None
        return parameters.get("name", ""), Upload(filename, content) if is_upload else content or b""

    def _held_in_memory(self, payload: Any) -> bytes | None:
        if isinstance(payload, self._http.BytesPayload):
            return bytes(payload._value)
        if isinstance(payload, self._http.BytesIOPayload):
            whole: bytes = payload._value.getvalue()
            return whole[len(whole) - payload.size :]
        return None

    def decompressor(self, encoding: str) -> Callable[[bytes], bytes]:
        codecs, encoding = self._http.compression_utils, encoding.lower()
        if encoding not in ("gzip", "deflate", "br", "zstd"):
            return bytes
        decoder = None

        def decompress(chunk: bytes) -> bytes:
            nonlocal decoder
            if decoder is None and encoding in ("br", "zstd"):
                decoder = codecs.BrotliDecompressor() if encoding == "br" else codecs.ZSTDDecompressor()
            elif decoder is None:
                is_bare = encoding == "deflate" and chunk[0] & 0xF != 8  # some servers leave out zlib's header
                decoder = codecs.ZLibDecompressor(encoding=encoding, suppress_deflate_header=is_bare)
            return bytes(decoder.decompress_sync(chunk))

        return lambda chunk: chunk and decompress(chunk)

    def rewrite(self, request: Any, path_and_query: str, body: bytes) -> None:
        request.url = type(request.url)(f"{request.url.origin()}{path_and_query}", encoded=True)
        request.body = self._http.BytesPayload(body, content_type=request.body.content_type)
        if "Content-Length" in request.headers:
            request.headers["Content-Length"] = str(len(body))

    def response_head(self, response: Any) -> tuple[int, Headers]:
        return response.status, ((name.lower(), value) for name, value in response.raw_headers)

    def tee(self, response: Any, copy: BodyCopy, encoding: str | None) -> None:
        if encoding is not None and not self._decompresses:
            copy.decompress = self.decompressor(encoding)
        reader = response.content
        if reader is self._http.EMPTY_PAYLOAD:
            copy.end(complete=True)
        elif error := reader.exception():
            copy.broke(error)
        elif reader.is_eof():
            copy.take(b"".join(reader._buffer))
            copy.end(complete=True)
        else:
            reader._timer = _Watch(reader._timer, copy)
            reader.__class__ = _watched(reader.__class__, self._http)  # the parser already holds this object

    def build_response(self, request: Any, status: int, headers: dict[str, str], body: RecordedBody) -> Any:
        http = self._http
        options = {"writer": None, "continue100": None, "timer": request._timer, "traces": request._traces}
        if defines(http, "ClientResponse._stream_writer"):  # since 3.14
            options["stream_writer"] = SimpleNamespace(output_size=0)
        response = request.response = request.response_class(
            request.method,
            request.original_url,
            request_info=request.request_info,
            loop=request.loop,
            session=request.session,
            **options,
        )
        response.version, response.status, response._closed = request.version, status, False
        response.reason = reason_phrase(status)
        response._headers = type(request.request_info.headers)(type(request.headers)(headers))
        response._raw_headers = tuple((name.encode(), value.encode("latin-1")) for name, value in headers.items())
        reader = response.content = _replaying(http.StreamReader)(
            _NO_CONNECTION, self._buffer_size, timer=request._timer, loop=request.loop
        )
        reader.fill(body, headers.get("content-type", ""))
        if reader.is_eof():
            response._response_eof()
        return response

    def build_error(self, request: Any, name: str, message: str) -> BaseException | None:
        http = self._http
        if name == "TimeoutError":
            return asyncio.TimeoutError()  # not the builtin one on Python 3.10
        kind: Any = vars(http.client_exceptions).get(name)
        if not (isinstance(kind, type) and issubclass(kind, http.ClientError)):
            return None
        return _rebuilt(http, kind, request, message)

    def never_connected(self, error: BaseException) -> bool:
        return is_a(error, *NEVER_CONNECTED)


def _rebuilt(http: ModuleType, kind: Any, request: Any, message: str) -> BaseException | None:
    """Several of aiohttp's errors make their message from their attributes, so those are read back from it."""
    error: BaseException | None
    if issubclass(kind, http.ClientConnectorError):
        key = request.connection_key
        if found := re.fullmatch(r"(?s)Cannot connect to host (.+):(\d+) ssl:.*? \[(.*)\]", message):
            key, message = key._replace(host=found[1], port=int(found[2])), found[3]  # which may be the proxy's
        cause = OSError(None, message)
        is_unix = kind.__name__ == "UnixClientConnectorError"
        error = kind(request.session.connector.path, key, cause) if is_unix else kind(key, cause)
    elif issubclass(kind, http.ClientResponseError):
        found = re.match(r"(?s)(\d+), message=.(.*)., url=", message)
        status, reason = (int(found[1]), found[2]) if found else (0, message)
        error = kind(request.request_info, (), status=status, message=reason)
    elif issubclass(kind, OSError) and (found := re.fullmatch(r"(?s)\[Errno (\d+)\] (.*)", message)):
        error = kind(int(found[1]), found[2])
    else:
        error = None if kind is http.ServerFingerprintMismatch else kind(message)
    return error


class _Watch:
    """Follows one StreamReader, in the place of its timer, which it enters for each wait. It has no other slot.

    It copies what the program reads, since aiohttp drops what is unread when a body breaks off. Once the body has ended
    or been closed, it copies the rest too, which may hold the usage.
    """

    def __init__(self, timer: Any, copy: BodyCopy) -> None:
        self._timer = timer
        self.copy = copy
        self._copied = 0

    def take(self, data: bytes, position: int) -> None:
        if new := data[self._copied - position :]:  # the program may have put some back
            self._copied += len(new)
            self.copy.take(new)

    def take_unread(self, reader: Any) -> None:
        self.take(b"".join(reader._buffer)[reader._buffer_offset :], reader._cursor)

    def assert_timeout(self) -> None:
        self._timed(self._timer.assert_timeout)

    def __enter__(self) -> None:
        self._timed(self._timer.__enter__)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._timed(self._timer.__exit__, kind, error, traceback)
        if is_cancellation(error):  # as by `wait_for`, after which the program may read on
            self.copy.interrupted(error)
        elif isinstance(error, Exception):
            self.copy.broke(error)

    def _timed(self, method: Callable[..., object], *args: object) -> None:
        try:
            method(*args)
        except asyncio.TimeoutError as timeout:
            self.copy.broke(timeout)
            raise


@cache
def _watched(base: Any, http: ModuleType) -> type:
    closed_by_the_program = http.client_reqrep._CONNECTION_CLOSED_EXCEPTION

    class StreamReader(base):  # type: ignore[misc]
        __slots__ = ()

        def _read_nowait_chunk(self, n: int) -> Any:
            # Copied first, since reading resumes the parser, which may reach the end.
            start = self._buffer_offset
            self._timer.copy.interrupted(None)
            self._timer.take(self._buffer[0][start : None if n == -1 else start + n], self._cursor)
            return base._read_nowait_chunk(self, n)

        def feed_eof(self) -> None:
            try:
                self._timer.take_unread(self)
                self._timer.copy.end(complete=True)
            except (StepRefusedError, Refused) as refused:  # of what the answer asks for. The event loop is calling.
                base.set_exception(self, refused.refusal if isinstance(refused, Refused) else refused)
            base.feed_eof(self)

        def set_exception(self, exc: BaseException, *cause: Any, **named_cause: Any) -> None:
            if exc is closed_by_the_program:
                self._timer.take_unread(self)
                self._timer.copy.closed()
            else:
                self._timer.copy.broke(exc)
            base.set_exception(self, exc, *cause, **named_cause)

    return StreamReader


def _do_nothing(*args: object, **kwargs: object) -> None:
    pass


_NO_CONNECTION = SimpleNamespace(_reading_paused=False, pause_reading=_do_nothing, resume_reading=_do_nothing)


@cache
def _replaying(base: Any) -> Any:
    class StreamReader(base):  # type: ignore[misc]
        """Gives one event at a time, as a provider does, since programs that use `iter_any` count on that."""

        def fill(self, body: RecordedBody, content_type: str) -> None:
            self._recorded = body
            self.begin_http_chunk_receiving()
            for piece in _as_sent(body.content, content_type):
                self.feed_data(piece)
                self.end_http_chunk_receiving()
            if body.ends:
                self.feed_eof()

        def _read_nowait(self, n: int) -> Any:
            return self._read_nowait_chunk(n) if self._buffer else b""

        async def _wait(self, func_name: str) -> None:
            with self._timer:
                await self._recorded.fail_async()

    return StreamReader


def _as_sent(body: bytes, content_type: str) -> list[bytes]:
    if content_type.startswith("text/event-stream"):
        return re.split(rb"(?<=\n\n)|(?<=\r\n\r\n)", body)
    return body.splitlines(keepends=True) if re.search("ndjson|jsonl|stream\\+json", content_type) else [body]
