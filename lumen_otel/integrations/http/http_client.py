"""The adapter for `http.client`, and so for `urllib.request`. urllib3's adapter builds on it."""

from __future__ import annotations

import io
import weakref
from collections.abc import Callable
from functools import lru_cache, partial
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

import msgspec

from lumen_otel.core import dialects
from lumen_otel.core.faults import contained, is_from_signal_handler
from lumen_otel.integrations.foreign import defines, is_a
from lumen_otel.integrations.http.adapter import DEFAULT_PORTS, Adapter, Address, Headers, encoded_headers
from lumen_otel.integrations.http.body import BodyCopy, RecordedBody
from lumen_otel.integrations.http.copying_file import CopyingFile
from lumen_otel.integrations.http.exchange import Exchange
from lumen_otel.integrations.http.recognition import (
    exchange_for,
    is_offline,
    is_ordinary,
    is_replaying,
    records_io,
    target_of,
)
from lumen_otel.integrations.http.recorded_socket import (
    CONNECTING,
    ENCODING_HEADER,
    SENDING,
    DecodeError,
    RecordedError,
    RecordedSocket,
    error_class,
    recorded_socket,
)
from lumen_otel.integrations.http.sending import host_sent_to, sending_to
from lumen_otel.integrations.patching import Patches

# A connection's attribute for the request that it carries: a `Sending`, a `_HeldRequest`, `SEEN` or None.
CARRIES = "_lumen_carries"
SEEN = object()  # an outer adapter has found that it is no step

# Of a body that has to be copied to be read: one in a file, or one that is sent in pieces.
MAX_COPIED_BYTES = 32 * 1024 * 1024


def patch_http_client(http: ModuleType, patches: Patches) -> None:
    """Wholly or not at all: with one private name gone, a request would be misread."""
    if missing := _missing_names(http):
        patches.report_missing(http, *missing)
        return
    patches.add(http.HTTPConnection, CARRIES, None)
    patches.wrap_hot(http, "HTTPConnection.endheaders", _endheaders)
    patches.wrap_hot(http, "HTTPConnection.getresponse", _getresponse)
    patches.wrap_hot(http, "HTTPConnection.connect", claim_connection)
    if hasattr(http, "HTTPSConnection"):  # Python can be built without TLS
        patches.wrap_hot(http, "HTTPSConnection.connect", claim_connection)


def _missing_names(http: ModuleType) -> list[str]:
    """They are set on instances, so some are made to look at. Not through `putrequest`, which Sentry wraps."""
    connection, response = http.HTTPConnection("localhost"), http.HTTPResponse(RecordedSocket())
    if defines(http, "HTTPConnection._output"):
        connection._output(b"GET / HTTP/1.1")
    is_present = {
        "HTTPConnection._buffer": getattr(connection, "_buffer", None) == [b"GET / HTTP/1.1"],
        **{f"HTTPConnection.{name}": hasattr(connection, name) for name in ("_tunnel_host", "_tunnel_port")},
        **{f"HTTPResponse.{name}": hasattr(response, name) for name in ("fp", "chunked", "length")},
    }
    return [name for name, found in is_present.items() if not found]


class Request(msgspec.Struct, gc=False):
    address: Address
    headers: Any  # as the client holds them
    body: Any
    read_from_file: bytes | None = None  # kept for a retry, when the file is at its end
    original_path: str | None = None  # set once it has been rewritten, for the adapter that sends it

    def rewritten(self, line: str) -> str:
        """A URL, or a request's line, with the path that it has now."""
        return line.replace(self.original_path or "", self.address.path_and_query, 1)


def address_of(method: str, url: str, scheme: str, host: str, port: int | None) -> Address:
    """`url` is what the request line holds: a path, or the whole URL for a proxy. The rest is the connection's."""
    if not url.startswith("/") and "://" in url:
        scheme, _, rest = url.partition("://")
        authority, slash, path = rest.partition("/")
        (host, port), url = _host_and_port(authority), slash + path or "/"
    return Address(method, scheme, host.lower(), None if port == DEFAULT_PORTS.get(scheme) else port, url)


@lru_cache(maxsize=64)
def _host_and_port(authority: str) -> tuple[str, int | None]:
    try:
        parts = urlsplit(f"//{authority}")
        return parts.hostname or "", parts.port
    except ValueError:  # which is the client's to report
        return "", None


class HttpClientAdapter(Adapter[Request, Any]):
    """A response is an `http.client.HTTPResponse`, and a recorded one is the socket that the client reads it from."""

    text_encoding = "latin-1"

    def address(self, request: Request) -> Address:
        return request.address

    def request_headers(self, request: Request) -> Headers:
        for line in request.headers:
            name, _, value = line.partition(b": ")
            yield name.lower(), value

    def request_body(self, request: Request) -> bytes:
        body = request.body
        if isinstance(body, bytes):
            return body
        if isinstance(body, str):
            return body.encode(self.text_encoding, "replace") if _may_copy(len(body), body[:1] == "{") else b""
        if isinstance(body, (bytearray, memoryview)):
            return bytes(body) if _may_copy(len(body), bytes(body[:1]) == b"{") else b""
        if type(body) in (io.BytesIO, io.BufferedReader, io.BufferedRandom) and not body.closed and body.seekable():
            request.read_from_file = request.read_from_file or _json_in(body)
            return request.read_from_file
        return b""

    def decompressor(self, encoding: str) -> Callable[[bytes], bytes]:
        from urllib3 import HTTPResponse  # http.client has no decoders

        empty: Any = HTTPResponse(headers={"content-encoding": encoding}, preload_content=False)
        empty._init_decoder()
        decoder = empty._decoder

        def decompress(chunk: bytes) -> bytes:
            try:
                return chunk if decoder is None else bytes(decoder.decompress(chunk))
            except empty.DECODER_ERROR_CLASSES as error:
                if is_from_signal_handler(error):
                    raise
                raise DecodeError(f"The body is not valid {encoding}: {error}") from None

        return decompress

    def rewrite(self, request: Request, path_and_query: str, body: bytes) -> None:
        if (headers := self._with_length(request, len(body))) is not None:
            request.original_path, request.headers, request.body = request.address.path_and_query, headers, body
            request.address = msgspec.structs.replace(request.address, path_and_query=path_and_query)

    def _with_length(self, request: Request, length: int) -> Any:
        others = [line for line in request.headers if not line.lower().startswith(b"content-length:")]
        return [*others, b"Content-Length: %d" % length] if len(others) < len(request.headers) else None

    def response_head(self, response: Any) -> tuple[int, Headers]:
        return response.status, encoded_headers(response.headers.items())

    def tee(self, response: Any, copy: BodyCopy, encoding: str | None) -> None:
        if response.chunked:
            copy.keep_header("transfer-encoding", "chunked")
        if response.fp is None or response.length == 0:
            copy.end(complete=True)
            return
        if encoding is not None:
            copy.keep_header(ENCODING_HEADER, encoding)
            copy.decompress = self.decompressor(encoding)
        response.fp = CopyingFile(response.fp, copy, is_chunked=response.chunked, length=response.length)

    def build_response(self, request: Request, status: int, headers: dict[str, str], body: RecordedBody) -> Any:
        return recorded_socket(status, headers, body)

    def build_silence(self, request: Request, body: RecordedBody) -> Any:
        name, message = body.error
        return RecordedSocket(at_end=body.fail, error=self.build_error(request, name or "", message))

    def build_error(self, request: Request, name: str, message: str) -> RecordedError | None:
        kind = error_class(name)
        return None if kind is None else RecordedError(kind, message)

    def never_connected(self, error: BaseException) -> bool:
        return isinstance(error, _Unanswered) and str(error).startswith(CONNECTING)


_ADAPTER = HttpClientAdapter()


def _may_copy(size: int, is_json: bool) -> bool:
    return is_json or size <= MAX_COPIED_BYTES


def _json_in(file: Any) -> bytes:
    """What is left of a file, which stays where it was. Anything but JSON is an upload, and is not read."""
    start = file.tell()
    try:
        if file.read(1) != b"{" or file.seek(0, io.SEEK_END) - start > MAX_COPIED_BYTES:
            return b""
        file.seek(start)
        content: bytes = file.read()
        return content
    finally:
        file.seek(start)


class _Unanswered(Exception):
    """For the record: has the name of the error that it stands for, and a message that says when it came."""


class _OnConnection:
    """Takes over some of one connection's methods for one request, so that other requests pay nothing for them."""

    def __init__(self) -> None:
        self._connection: Callable[[], Any] = lambda: None  # weak, so that a dropped connection closes at once
        self._replaced: dict[str, object] = {}

    def attach(self, connection: Any) -> None:
        self._connection = weakref.ref(connection)
        self._replace(CARRIES, self)

    def detach(self) -> None:
        for name in [*self._replaced]:
            self._restore(name)

    def _replace(self, name: str, value: object) -> None:
        attributes = vars(self._connection())
        self._replaced.setdefault(name, attributes.get(name))
        attributes[name] = value

    def _restore(self, name: str) -> Any:
        connection, original = self._connection(), self._replaced.pop(name, None)
        if connection is not None:
            vars(connection).pop(name, None) if original is None else setattr(connection, name, original)
        return connection


class Sending(_OnConnection):
    """A request, from the gates until the head of its response has come."""

    def __init__(self, exchange: Exchange[Request, Any]) -> None:
        super().__init__()
        self.exchange = exchange
        self.status: int | None = None
        self.replay: RecordedSocket | None = None
        self._own_socket = None  # set aside during a replay
        with exchange:
            self.replay = exchange.admit()

    def attach(self, connection: Any) -> None:
        super().attach(connection)
        self._replace("connect", self._connect)
        if self.replay is not None:
            self._own_socket, connection.sock = connection.sock, None

    def detach(self) -> None:
        connection = self._connection()
        if self._replaced and self.replay is not None and connection is not None:
            connection.sock = self._own_socket
        super().detach()

    def await_response(self) -> None:
        """For when the program gets the connection back, and may close it without asking for the response."""
        self._replace("close", self._close)

    def receive(self, getresponse: Callable[[], Any]) -> Any:
        if "close" in self._replaced:
            self._restore("close")
        try:
            with self.exchange:
                response = self.exchange.watch(getresponse())
                self.status = response.status
                return response
        finally:
            self.detach()

    def end_unanswered(self, error: BaseException | None, phase: str) -> None:
        if self.status is not None:
            return
        name = type(error).__name__
        if isinstance(error, Exception) and not is_from_signal_handler(error):
            with contained("ending a failed request"):
                name = name if error_class(name) or not isinstance(error, OSError) else "OSError"
                error = type(name, (_Unanswered,), {})(f"{phase}{error}")
        self.exchange.end(error)

    def _connect(self) -> None:
        connection = self._restore("connect")
        try:
            if self.replay is None:
                connection.connect()
            else:
                self._connect_to_recording(connection, self.replay)
        except BaseException as error:
            self.end_unanswered(error, CONNECTING)
            raise

    def _connect_to_recording(self, connection: Any, replay: RecordedSocket) -> None:
        error = replay.error.rebuilt() if replay.error is not None and replay.error.phase == CONNECTING else None
        if hasattr(connection, "is_verified"):  # urllib3's, which would warn of the certificate and blame the proxy
            connection.is_verified = True
            connection._has_connected_to_proxy = error is None or is_a(error, "SSLError", "CertificateError")
        if error is not None:
            raise error
        connection.sock = replay

    def _close(self) -> None:
        connection = self._connection()
        self.detach()
        self.exchange.end(None)
        connection.close()

    def __del__(self) -> None:
        if self.status is None:
            self.exchange.dropped()


class _HeldRequest(_OnConnection):
    """A request to a model's route whose body follows in `send`. Nothing goes out until the body shows what it is."""

    def __init__(self, connection: Any, request: Request, length: int) -> None:
        super().__init__()
        self._request = request
        self._left = length
        self._pieces: list[Any] = []  # the head comes first
        self.attach(connection)
        self._replace("send", self._send)
        self._replace("close", self._close)

    def _send(self, data: Any) -> None:
        is_head, is_bytes = not self._pieces, isinstance(data, (bytes, bytearray, memoryview))
        self._pieces.append(bytes(data) if is_bytes else data)  # the program may use its buffer again
        if not is_head and is_bytes:
            self._left -= len(self._pieces[-1])
        if self._left <= 0 or not is_bytes:
            self.release()

    def release(self) -> None:
        connection, pieces = self._connection(), self._pieces
        self.detach()
        self._request.body = b"".join(pieces[1:]) if self._left <= 0 else pieces[1] if len(pieces) == 2 else None

        request = self._request

        def transmit() -> None:
            if request.original_path is not None:
                head = _rewritten_head(request, pieces[0].partition(b"\r\n")[0])
                pieces[:] = [b"\r\n".join([*head, b"", b""]), request.body]
            for piece in pieces:
                connection.send(piece)

        _send(connection, request, transmit)

    def _close(self) -> None:
        connection = self._connection()
        self.detach()
        connection.close()


def _endheaders(wrapped: Callable[..., Any], connection: Any, args: Any, kwargs: Any) -> Any:
    lines = connection._buffer
    if getattr(connection, CARRIES, None) is not None or not lines:
        return wrapped(*args, **kwargs)
    if type(connection.sock) is RecordedSocket:  # left by a `connect()` that was put off
        connection.timeout, connection.sock = connection.sock.timeout or connection.timeout, None
    line = lines[0]
    if type(line) is bytes and b"://" not in line:
        host, (method, _, path) = _host_of(connection), line.decode("latin-1").partition(" ")
        if not records_io(method, host) and is_ordinary(host, path):
            return wrapped(*args, **kwargs)
    request = None
    with contained("reading a request"):
        request = _request_on(connection, lines, args[0] if args else kwargs.get("message_body"))
        if request.body is None and request.address.method == "POST" and (length := _length_to_hold(request)):
            _HeldRequest(connection, request, length)
            request = None
    if request is None:
        return wrapped(*args, **kwargs)
    return _send(connection, request, partial(_end_headers, wrapped, lines, request, args, kwargs))


def _end_headers(wrapped: Callable[..., Any], lines: list[bytes], request: Request, args: Any, kwargs: Any) -> None:
    if request.original_path is not None:
        lines[:], args, kwargs = _rewritten_head(request, lines[0]), (request.body,), {}
    wrapped(*args, **kwargs)


def _rewritten_head(request: Request, first_line: bytes) -> list[bytes]:
    return [request.rewritten(first_line.decode("latin-1")).encode("latin-1"), *request.headers]


def _request_on(connection: Any, lines: list[bytes], body: object) -> Request:
    method, _, rest = lines[0].decode("latin-1").partition(" ")
    scheme = "https" if connection.default_port == 443 else "http"
    port = connection._tunnel_port if connection._tunnel_host else connection.port
    return Request(address_of(method, rest.rpartition(" ")[0], scheme, _host_of(connection), port), lines[1:], body)


def _host_of(connection: Any) -> str:
    return connection._tunnel_host or connection.host or ""  # a subclass that connects in its own way may have none


def _length_to_hold(request: Request) -> int:
    address = request.address
    if is_ordinary(address.host, address.path_and_query) or target_of(address) is None:
        return 0
    headers = dict(_ADAPTER.request_headers(request))
    length = headers.get(b"content-length", b"")
    if b"expect" in headers or not length.isdigit():  # with Expect, the program waits for the server before it sends
        return 0
    return int(length) if int(length) <= MAX_COPIED_BYTES else 0


def _send(connection: Any, request: Request, transmit: Callable[[], None]) -> None:
    try:
        exchange = exchange_for(_ADAPTER, request)
        sending = None if exchange is None else Sending(exchange)
    except BaseException:  # a refusal, after which the connection must be fit for another request
        connection._buffer.clear()
        connection.close()
        raise
    with sending_to(request.address.host):
        if sending is None:
            transmit()
            return
        with sending.exchange:
            try:
                sending.attach(connection)
                if sending.replay is not None and not connection.auto_open:
                    connection.connect()
                transmit()
                sending.await_response()
            except BaseException as error:
                sending.detach()
                sending.end_unanswered(error, SENDING)
                raise


def _getresponse(wrapped: Callable[..., Any], connection: Any, args: Any, kwargs: Any) -> Any:
    sending = getattr(connection, CARRIES, None)  # another thread may have just switched Lumen off
    if type(sending) is _HeldRequest:
        sending.release()
        sending = getattr(connection, CARRIES, None)
    # urllib3 1.26 first tries an argument of Python 2's, and expects a TypeError.
    if type(sending) is not Sending or args or kwargs:
        return wrapped(*args, **kwargs)
    return sending.receive(wrapped)


def claim_connection(wrapped: Callable[..., Any], connection: Any, args: Any, kwargs: Any) -> Any:
    """For a program that connects by itself: its requests will pass `endheaders`."""
    host = _host_of(connection)
    if host_sent_to.get() is not None:
        return wrapped(*args, **kwargs)
    is_model_host = dialects.model_host(host)
    if _can_be_put_off(connection) and (is_model_host or (is_offline() and records_io())):
        connection.sock = RecordedSocket()
        return None
    if not is_model_host:
        return wrapped(*args, **kwargs)
    with sending_to(host):
        return wrapped(*args, **kwargs)


def _can_be_put_off(connection: Any) -> bool:
    """A program may connect before it says what for. A replay opens no connection until it must."""
    if not is_replaying():
        return False
    return type(connection).__module__ == "http.client" and bool(connection.auto_open)  # a subclass may use the socket
