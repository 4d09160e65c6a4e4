"""Make each call of a WSGI app a unit of work, until its response is closed."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from lumen_otel.core.faults import contained
from lumen_otel.distro.hosts.served_request import Body, Route, ServedRequest, header_list, route_of
from lumen_otel.recording import current
from lumen_otel.recording.io_log import IoLog
from lumen_otel.recording.otel_compat import attach_context

if TYPE_CHECKING:
    from lumen_otel.integrations.http.served_content import Head

Environ = dict[str, Any]
_END: Any = object()


def serve_wsgi(app: Callable[..., Any], environ: Environ, start_response: Callable[..., Any]) -> Any:
    if (recorder := current.recorder) is None:
        return app(environ, start_response)
    request = _Request(recorder.io, environ, start_response)
    try:
        result = request.within(app, environ, request.start_response)
    except BaseException:
        request.end()
        raise
    if type(result) is list or type(result) is tuple:
        for chunk in result:
            request.response_body.add(chunk)
    elif "wsgi.file_wrapper" in environ and _is_a_file(result, environ["wsgi.file_wrapper"]):
        request.response_body.leave_out("it was a file")
    else:
        return (_SizedResponse if hasattr(result, "__len__") else _Response)(request, result)
    request.answered()
    request.end()
    return result


def _is_a_file(result: object, wrapper: object) -> bool:
    """The server sends these in a way of its own, if it gets the very object. uWSGI's wrapper is the file itself."""
    if isinstance(wrapper, type):
        return isinstance(result, wrapper)
    return wrapper is not None and hasattr(result, "read")


class _Request(ServedRequest):
    response_body: Body
    _framework_request: Any = None

    def __init__(self, log: IoLog, environ: Environ, start_response: Callable[..., Any]) -> None:
        super().__init__(log)
        self._given = environ.copy()  # middleware changes it
        self._environ = environ
        self._start_response: Any = start_response
        self._context: Any = self.context()
        self.response_body = Body()
        has_no_body = environ.get("REQUEST_METHOD") in ("GET", "HEAD") and not environ.get("CONTENT_LENGTH")
        if not has_no_body and "wsgi.input" in environ:
            self.request_body = Body()
            environ["wsgi.input"] = _Input(environ["wsgi.input"], self.request_body)

    def within(self, function: Callable[..., Any], *args: Any) -> Any:
        """A generator may yield inside a `trace()` block, so each call goes on in the context that the last left."""
        token = attach_context(self._context)
        try:
            return function(*args)
        except BaseException as error:
            self.failed(error)
            raise
        finally:
            self._context = token.var.get()
            token.var.reset(token)

    def start_response(self, status: Any, headers: Any, *args: Any, **kwargs: Any) -> Any:
        self._write = self._start_response(status, headers, *args, **kwargs)
        if type(status) is str and status[:3].isdecimal():
            self.response_status = int(status[:3])
        if isinstance(headers, list):
            self.response_headers = headers
        self._framework_request = self._environ.get("werkzeug.request")  # Flask takes it out before it streams
        return None if self._write is None else self._keep_and_write

    def _keep_and_write(self, chunk: bytes) -> Any:
        self.response_body.add(chunk)
        return self._write(chunk)

    def has_its_length(self) -> bool:
        with contained("recording a response"):
            return (b"content-length", b"%d" % self.response_body.size) in header_list(self.response_headers)
        return False

    def find_route(self) -> Route | None:
        environ = self._environ
        request, prefix = environ.get("werkzeug.request") or self._framework_request, environ.get("SCRIPT_NAME", "")
        if (rule := getattr(request, "url_rule", None)) is not None:
            return route_of(rule.rule, getattr(request, "view_args", None) or {}, prefix)
        if (route := environ.get("bottle.route")) is not None:
            return route_of(re.sub(r":[^>]*>", ">", route.rule), environ.get("route.url_args", {}), prefix)
        return None if self.rule is None else route_of(*self.rule, prefix)

    def head(self) -> Head:
        from lumen_otel.integrations.http.served_content import Head

        def text(name: str) -> str:
            return str(environ.get(name, "")).encode("latin-1", "replace").decode(errors="replace")

        environ = self._given
        headers = {
            name.removeprefix("HTTP_").replace("_", "-"): str(value)
            for name, value in environ.items()
            if name.startswith("HTTP_") or (name == "CONTENT_TYPE" and value)
        }
        root_path = text("SCRIPT_NAME")
        return Head(
            method=text("REQUEST_METHOD"),
            scheme=text("wsgi.url_scheme"),
            path=root_path + text("PATH_INFO"),
            root_path=root_path,
            query=text("QUERY_STRING"),
            headers=header_list(headers.items()),
        )

    def end(self) -> None:
        super().end()
        self._context = None  # it holds this, and the collector should have no work


class _Input:
    """`wsgi.input`, which keeps what the app reads."""

    def __init__(self, stream: Any, body: Body) -> None:
        self._stream = stream
        self._body = body
        self._position = 0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._stream)

    def _keep(self, data: Any) -> Any:
        if isinstance(data, bytes):
            body, start = self._body, self._position
            self._position += len(data)
            if start > body.size and data and body.lack is None:
                body.leave_out("the app skipped part of it")
            body.add(data[body.size - start :])  # what was read before a seek is there already
        return data

    def read(self, *args: Any, **kwargs: Any) -> Any:
        return self._keep(self._stream.read(*args, **kwargs))

    def readline(self, *args: Any, **kwargs: Any) -> Any:
        return self._keep(self._stream.readline(*args, **kwargs))

    def readlines(self, *args: Any, **kwargs: Any) -> Any:
        return [self._keep(line) for line in self._stream.readlines(*args, **kwargs)]

    def __iter__(self) -> Iterator[bytes]:
        return map(self._keep, self._stream)

    def __next__(self) -> Any:
        return self._keep(next(self._stream))

    def __enter__(self) -> _Input:
        self._stream.__enter__()
        return self

    def __exit__(self, *error: object) -> Any:
        return self._stream.__exit__(*error)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _read_into(self, method: Callable[..., Any], buffer: Any) -> Any:
        if count := method(buffer):
            self._keep(memoryview(buffer).cast("B")[:count].tobytes())
        return count

    def _read_once(self, method: Callable[..., Any], *args: Any) -> Any:
        return self._keep(method(*args))

    def _seek(self, method: Callable[..., Any], *args: Any) -> Any:
        result = method(*args)
        self._position = self._stream.tell()
        return result

    # Frameworks ask whether a stream has these, so it has them only if the server's does.
    readinto = property(lambda self: partial(self._read_into, self._stream.readinto))
    readinto1 = property(lambda self: partial(self._read_into, self._stream.readinto1))
    read1 = property(lambda self: partial(self._read_once, self._stream.read1))
    seek = property(lambda self: partial(self._seek, self._stream.seek))


class _Response:
    """The app's iterable. Its steps may be made while it is read, or closed."""

    __slots__ = ("_iterator", "_request", "_result")

    def __init__(self, request: _Request, result: Any) -> None:
        self._request = request
        self._result = result
        self._iterator: Iterator[bytes] | None = None

    def __iter__(self) -> _Response:
        return self

    def __next__(self) -> bytes:
        request = self._request
        if request.ended_ns:
            raise StopIteration
        if self._iterator is None:
            self._iterator = request.within(iter, self._result)
        chunk: bytes = request.within(next, self._iterator, _END)
        if chunk is _END:
            if not request.is_answered:
                request.answered()
            if not hasattr(self._result, "close"):
                request.end()
            raise StopIteration
        request.response_body.add(chunk)
        if request.runs is not None and request.has_its_length():  # the client then has it all, and may stop the server
            request.answered()
        return chunk

    def close(self) -> None:
        request, close = self._request, getattr(self._result, "close", None)
        try:
            if close is not None:
                close() if request.ended_ns else request.within(close)
        finally:
            request.end()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._result, name)


class _SizedResponse(_Response):
    """Servers give a response of one chunk its Content-Length."""

    __slots__ = ()

    def __len__(self) -> int:
        return len(self._result)
