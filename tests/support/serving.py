"""Call a WSGI or an ASGI app as its server does, and read back what was stored of the request."""

import asyncio
import io
from typing import NamedTuple
from wsgiref.util import FileWrapper, setup_testing_defaults

from lumen_otel.analysis.run.inputs import inputs_of
from lumen_otel.distro.hosts.asgi import serve_asgi
from lumen_otel.distro.hosts.wsgi import serve_wsgi
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.storage.requests.served import HTTP_API, http_request


def environ_of(target="/orders/7", body=b"", headers=None):
    path, _, query = target.partition("?")
    environ = {
        "REQUEST_METHOD": "POST" if body else "GET",
        "PATH_INFO": path,
        "QUERY_STRING": query,
        "CONTENT_LENGTH": str(len(body) or ""),
        "wsgi.input": io.BytesIO(body),
        "wsgi.file_wrapper": FileWrapper,
    }
    for name, value in (headers or {}).items():
        key = name.upper().replace("-", "_")
        environ[key if key == "CONTENT_TYPE" else f"HTTP_{key}"] = value
    setup_testing_defaults(environ)
    return environ


def start_wsgi(app, *request):
    """What the app returned, not yet read."""
    return serve_wsgi(app, environ_of(*request), lambda status, headers: lambda chunk: None)


def call_wsgi(app, *request):
    result = start_wsgi(app, *request)
    try:
        return b"".join(result)
    finally:
        getattr(result, "close", lambda: None)()


async def call_asgi(app, target="/orders/7", body=b"", headers=None, kind="http"):
    path, _, query = target.partition("?")
    scope = {
        "type": kind,
        "method": "POST" if body else "GET",
        "path": path,
        "root_path": "",
        "query_string": query.encode(),
        "headers": [(name.lower().encode(), value.encode()) for name, value in (headers or {}).items()],
    }
    incoming, sent = asyncio.Queue(), []
    if kind == "http":
        incoming.put_nowait({"type": "http.request", "body": body[:3], "more_body": True})
        incoming.put_nowait({"type": "http.request", "body": body[3:]})
    else:
        incoming.put_nowait({"type": "websocket.connect"})
        incoming.put_nowait({"type": "websocket.disconnect", "code": 1001})

    async def send(message):
        sent.append(message.get("body", b""))

    await serve_asgi(app, scope, incoming.get, send)
    return b"".join(sent)


class Stored(NamedTuple):
    request: object
    response: object
    span: object


def stored_inputs(recordings, run, api):
    return inputs_of(run, TraceDirectory(recordings.path).exchanges(run), api)


def stored_request(recordings, run=None):
    (given,) = stored_inputs(recordings, run or recordings.run, HTTP_API)
    return Stored(http_request(given.fields), given.response, given.span)
