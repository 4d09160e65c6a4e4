"""Call a WSGI or ASGI app with a request, as a server would, but with no socket."""

from __future__ import annotations

import asyncio
import inspect
import io
import sys
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from contextvars import copy_context
from typing import Any

from lumen_otel.replay.handover.exchange import Response, header_bytes, quoted_path
from lumen_otel.storage.requests.served import HttpRequest

_Message = dict[str, Any]


def is_asgi(app: Any) -> bool:
    return inspect.iscoroutinefunction(app) or inspect.iscoroutinefunction(type(app).__call__)


def call_asgi(app: Any, request: HttpRequest, enough: int | None) -> Response:
    """Within its lifespan. What the app raises is raised. The client leaves after `enough` bytes."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(_call_asgi(app, request, enough))
    with ThreadPoolExecutor(1) as thread:  # the caller's loop is busy with the caller
        return thread.submit(copy_context().run, asyncio.run, _call_asgi(app, request, enough)).result()


def call_wsgi(app: Any, request: HttpRequest, enough: int | None) -> Response:
    response = Response()

    def write(chunk: bytes) -> None:
        response.body += chunk

    def start_response(status: str, headers: list[tuple[str, str]], exc_info: object = None) -> Any:
        response.status, response.headers = int(status[:3]), {name.lower(): value for name, value in headers}
        return write

    chunks = app(_environ(request), start_response)
    try:
        for chunk in chunks:
            write(chunk)
            if enough is not None and len(response.body) >= enough:
                response.complete = False
                break
    finally:
        if hasattr(chunks, "close"):
            chunks.close()
    return response


def _environ(request: HttpRequest) -> dict[str, Any]:
    def native(path: str) -> str:
        return path.encode("utf-8", "surrogateescape").decode("latin-1")

    environ = {
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": native(request.root_path),
        "PATH_INFO": native(request.path.removeprefix(request.root_path)),
        "QUERY_STRING": request.query,
        "SERVER_NAME": "localhost",
        "SERVER_PORT": "80",
        "SERVER_PROTOCOL": "HTTP/1.1",
        "REMOTE_ADDR": "127.0.0.1",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": request.scheme,
        "wsgi.input": io.BytesIO(request.body),
        "wsgi.errors": sys.stderr,
        **dict.fromkeys(("wsgi.multithread", "wsgi.multiprocess", "wsgi.run_once"), False),
    }
    for name, value in request.headers.items():
        prefix = "" if name in ("content-type", "content-length") else "HTTP_"
        environ[prefix + name.upper().replace("-", "_")] = header_bytes(value).decode("latin-1")
    return environ


async def _call_asgi(app: Any, request: HttpRequest, enough: int | None) -> Response:
    response, is_over = Response(complete=False), asyncio.Event()
    unread: list[_Message] = [{"type": "http.request", "body": request.body}]

    async def receive() -> _Message:
        if unread:
            return unread.pop()
        await is_over.wait()
        return {"type": "http.disconnect"}

    async def send(message: _Message) -> None:
        if message["type"] == "http.response.start":
            headers = ((name.decode("latin-1"), value.decode("latin-1")) for name, value in message.get("headers", ()))
            response.status, response.headers = message["status"], {name.lower(): value for name, value in headers}
        elif message["type"] == "http.response.body" and not is_over.is_set():
            response.body += message.get("body", b"")
            response.complete = not message.get("more_body")
            if response.complete or (enough is not None and len(response.body) >= enough):
                is_over.set()
        await asyncio.sleep(0)  # so that an endless stream hears of the disconnect

    async with _lifespan(app) as state:
        scope = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "http_version": "1.1",
            "method": request.method,
            "scheme": request.scheme,
            "path": request.path,
            "raw_path": quoted_path(request.path).encode(),
            "root_path": request.root_path,
            "query_string": request.query.encode(),
            "headers": [(header_bytes(name), header_bytes(value)) for name, value in request.headers.items()],
            "client": ("127.0.0.1", 0),
            "server": ("localhost", 80),
            "state": dict(state),
        }
        await app(scope, receive, send)
    return response


@asynccontextmanager
async def _lifespan(app: Any) -> AsyncIterator[dict[str, Any]]:
    """An app that has none raises without a word, as Django's does."""
    state: dict[str, Any] = {}
    to_app: asyncio.Queue[_Message] = asyncio.Queue()
    from_app: asyncio.Queue[_Message] = asyncio.Queue()
    scope = {"type": "lifespan", "asgi": {"version": "3.0"}, "state": state}
    living = asyncio.ensure_future(app(scope, to_app.get, from_app.put))
    living.add_done_callback(lambda _: from_app.put_nowait({"type": "lifespan.over"}))

    async def tell(event: str) -> bool:
        to_app.put_nowait({"type": f"lifespan.{event}"})
        reply = await from_app.get()
        error = living.exception() if living.done() else None
        if reply["type"].endswith(".failed"):
            raise error or RuntimeError(f"The app's {event} failed: {reply.get('message', '')}")
        return bool(reply["type"].endswith(".complete"))

    has_lifespan = await tell("startup")
    try:
        yield state
    finally:
        if has_lifespan:
            await tell("shutdown")
