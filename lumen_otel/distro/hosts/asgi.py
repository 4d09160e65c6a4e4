"""Make each call of an ASGI app a unit of work, with what it does after its response."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from lumen_otel.distro.hosts.served_request import Body, Route, ServedRequest, header_list, route_of
from lumen_otel.recording import current
from lumen_otel.recording.io_log import IoLog

if TYPE_CHECKING:
    from lumen_otel.integrations.http.served_content import Head

Message = dict[str, Any]
_DISCONNECTIONS = ("WebSocketDisconnect", "ClientDisconnect", "ClientDisconnected")  # Starlette's, and the servers'


async def serve_asgi(
    app: Callable[..., Awaitable[Any]],
    scope: Message,
    receive: Callable[[], Awaitable[Message]],
    send: Callable[[Message], Awaitable[Any]],
) -> Any:
    recorder, kind = current.recorder, scope.get("type")
    if recorder is None or kind not in ("http", "websocket"):
        return await app(scope, receive, send)
    request = AsgiRequest(recorder.io, scope)
    if kind == "websocket":
        request.kind = kind
    else:
        receive, send = request.receiving(receive), request.sending(send)
    with request:
        return await app(scope, receive, send)


class AsgiRequest(ServedRequest):
    def __init__(self, log: IoLog, scope: Message) -> None:
        super().__init__(log)
        self._scope = scope
        self._given = scope.copy()  # middleware changes it, and its list of headers
        if type(headers := scope.get("headers")) is list:
            self._given["headers"] = headers[:]

    @property
    def continues_a_trace(self) -> bool:
        headers = self._given.get("headers")
        return isinstance(headers, list | tuple) and b"traceparent" in dict(headers)

    def failed(self, error: BaseException) -> None:
        if type(error).__name__ not in _DISCONNECTIONS:
            super().failed(error)

    def receiving(self, receive: Callable[[], Awaitable[Message]]) -> Callable[[], Awaitable[Message]]:
        async def receive_and_keep() -> Message:
            message = await receive()
            if chunk := message.get("body"):
                self.request_body = self.request_body or Body()
                self.request_body.add(chunk)
            return message

        return receive_and_keep

    def sending(self, send: Callable[[Message], Awaitable[Any]]) -> Callable[[Message], Awaitable[Any]]:
        body = self.response_body = Body()

        async def keep_and_send(message: Message) -> Any:
            kind = message.get("type")
            if kind == "http.response.body":
                body.add(message.get("body"))
                if not message.get("more_body"):
                    self.answered()
            elif kind == "http.response.start":
                if isinstance(status := message.get("status"), int):
                    self.response_status = int(status)
                if isinstance(headers := message.get("headers"), list | tuple):  # any other can be read only once
                    self.response_headers = headers
                elif headers is not None:
                    self.response_headers = [*headers]
                    message = {**message, "headers": self.response_headers}
            elif kind in ("http.response.pathsend", "http.response.zerocopysend"):
                body.leave_out("it was a file")
                self.answered()
            return await send(message)

        return keep_and_send

    def find_route(self) -> Route | None:
        """Starlette's or Litestar's. It is asked again each time, since a mounted app has routes of its own."""
        scope = self._scope
        template = getattr(scope.get("route"), "path_format", None) or scope.get("path_template")
        if self.rule is not None or not isinstance(template, str):
            return super().find_route()
        parameters, path, prefix = scope.get("path_params") or {}, self._given.get("path", ""), ""
        with suppress(LookupError, ValueError):  # the route knows nothing of the routers and mounts above it
            if path.endswith(own_part := template.format_map(parameters)):
                prefix = path.removesuffix(own_part)
        return route_of(template, parameters, prefix)

    def head(self) -> Head:
        from lumen_otel.integrations.http.served_content import Head

        scope = self._given
        headers = scope.get("headers")
        return Head(
            method=scope.get("method", "GET"),
            scheme=scope.get("scheme", "http"),
            path=scope.get("path", "/"),
            root_path=scope.get("root_path") or "",
            query=bytes(scope.get("query_string", b"")).decode(errors="replace"),
            headers=header_list(headers if isinstance(headers, list | tuple) else ()),
        )
