"""Make each request a unit of work in the servers that speak neither WSGI nor ASGI."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from opentelemetry import context as otel_context

from lumen_otel.core.faults import contained
from lumen_otel.distro.hosts.served_request import Body, Route, ServedRequest, header_list, request_name, route_of
from lumen_otel.integrations.patching import Wrapper
from lumen_otel.recording import current
from lumen_otel.recording.io_log import IoLog, Place
from lumen_otel.recording.units import unit_in

if TYPE_CHECKING:
    from lumen_otel.integrations.http.served_content import Head

_HANDLING_KEY = otel_context.create_key("lumen-http-handler")


class _HandlerRequest(ServedRequest):
    """`http.server` leaves the socket to its handler, so neither the request nor the response is kept."""

    ends_start_up = False  # unless it makes a step: it may be a scrape of metrics, beside the real server

    def __init__(self, log: IoLog, handler: Any) -> None:
        super().__init__(log)
        self.handler = handler
        self._request_line = (handler.command, handler.path)

    def name(self) -> str:
        method, target = self._request_line
        return request_name(method, unquote(target.partition("?")[0]))

    def store_input(self, place: Place) -> None:
        pass


def _parse_request(wrapped: Callable[..., Any], handler: Any, args: Any, kwargs: Any) -> Any:
    """The unit begins here, and not while an idle connection waits for its next request."""
    is_valid = wrapped(*args, **kwargs)
    if is_valid and (recorder := current.recorder) is not None and otel_context.get_value(_HANDLING_KEY) is handler:
        otel_context.attach(_HandlerRequest(recorder.io, handler).context())  # until `_handle_one_request` returns
    return is_valid


def _handle_one_request(wrapped: Callable[..., Any], handler: Any, args: Any, kwargs: Any) -> Any:
    token = otel_context.attach(otel_context.set_value(_HANDLING_KEY, handler))
    try:
        return wrapped(*args, **kwargs)
    except BaseException as error:
        if (request := _handlers_request(handler)) is not None:
            request.failed(error)
        raise
    finally:
        if (request := _handlers_request(handler)) is not None:
            request.end()
        otel_context.detach(token)


def _send_status(wrapped: Callable[..., Any], handler: Any, args: Any, kwargs: Any) -> Any:
    if args and isinstance(args[0], int) and (request := _handlers_request(handler)) is not None:
        request.response_status = int(args[0])
    return wrapped(*args, **kwargs)


def _handlers_request(handler: object) -> _HandlerRequest | None:
    request = unit_in(otel_context.get_current())
    return request if isinstance(request, _HandlerRequest) and request.handler is handler else None


class _AiohttpRequest(ServedRequest):
    def __init__(self, log: IoLog, request: Any) -> None:
        super().__init__(log)
        self._request = request

    def head(self) -> Head:
        from lumen_otel.integrations.http.served_content import Head

        request = self._request
        headers = header_list(request.raw_headers)
        plain = [one for one in headers if one[0] != b"content-encoding"]  # aiohttp has decompressed the body
        return Head(request.method, request.scheme, request.path, "", request.rel_url.raw_query_string, plain)

    def find_route(self) -> Route | None:
        match = getattr(self._request, "_match_info", None)
        resource = None if match is None else match.route.resource
        return None if match is None or resource is None else route_of(resource.canonical, match)

    def read_so_far(self) -> Body:
        content, body = getattr(self._request, "_read_bytes", None), Body()
        body.add(content)
        if content is None and self._request.body_exists and self._request.content.at_eof():
            body.leave_out("the app read it as a stream")
        return body

    def responded(self, response: Any) -> None:
        self.response_status, self.response_body = response.status, Body()
        if self.runs is not None:
            headers = response.headers.items()
            self.response_headers = [one for one in headers if one[0].lower() != "content-encoding"]
            if isinstance(content := getattr(response, "body", self), bytes | bytearray | None):
                self.response_body.add(content)
            else:
                self.response_body.leave_out("the app wrote it as a stream")
            self.answered()


async def _handle_aiohttp(wrapped: Callable[..., Awaitable[Any]], protocol: Any, args: Any, kwargs: Any) -> Any:
    if (recorder := current.recorder) is None or not args:
        return await wrapped(*args, **kwargs)
    with (request := _AiohttpRequest(recorder.io, args[0])):
        result = await wrapped(*args, **kwargs)
        with contained("recording a response"):
            request.responded(result[0])
        return result


class _TornadoRequest(ServedRequest):
    response_body: Body

    def __init__(self, log: IoLog, handler: Any) -> None:
        super().__init__(log)
        self.handler = handler
        self.response_body = Body()

    def head(self) -> Head:
        from lumen_otel.integrations.http.served_content import Head

        request = self.handler.request
        headers = header_list(request.headers.get_all())
        return Head(request.method, request.protocol, unquote(request.path), "", request.query, headers)

    def find_route(self) -> Route | None:
        """Its routes are regular expressions, and a handler is told only what their groups matched."""
        handler = self.handler
        parameters = {**dict(enumerate(handler.path_args or ())), **(handler.path_kwargs or {})}
        return route_of("", {str(name): value for name, value in parameters.items()}, unquote(handler.request.path))

    def read_so_far(self) -> Body:
        body = Body()
        body.add(self.handler.request.body)
        return body


async def _execute_tornado(wrapped: Callable[..., Awaitable[Any]], handler: Any, args: Any, kwargs: Any) -> Any:
    if (recorder := current.recorder) is None:
        return await wrapped(*args, **kwargs)
    with _TornadoRequest(recorder.io, handler) as request:
        if hasattr(handler, "ws_connection"):
            request.kind = "websocket"
        return await wrapped(*args, **kwargs)


def _flush_tornado(wrapped: Callable[..., Any], handler: Any, args: Any, kwargs: Any) -> Any:
    request = unit_in(otel_context.get_current())
    if not isinstance(request, _TornadoRequest) or request.handler is not handler:
        return wrapped(*args, **kwargs)
    with contained("recording a response"):
        for chunk in handler._write_buffer:
            request.response_body.add(chunk)
        if request.response_status is None:  # before a transform has compressed it
            cookies = [("set-cookie", one.OutputString()) for one in getattr(handler, "_new_cookie", {}).values()]
            request.response_status = handler.get_status()
            request.response_headers = [*handler._headers.get_all(), *cookies]
        if kwargs.get("include_footers"):
            request.answered()
    return wrapped(*args, **kwargs)


SEAMS: dict[str, dict[str, Wrapper]] = {
    "aiohttp.web_protocol": {"RequestHandler._handle_request": _handle_aiohttp},
    "http.server": {
        "BaseHTTPRequestHandler.handle_one_request": _handle_one_request,
        "BaseHTTPRequestHandler.parse_request": _parse_request,
        "BaseHTTPRequestHandler.send_response_only": _send_status,
    },
    "tornado.web": {"RequestHandler._execute": _execute_tornado, "RequestHandler.flush": _flush_tornado},
}
