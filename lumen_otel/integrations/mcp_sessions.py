"""Record an MCP session's requests as I/O, so that a replay needs no server.

The transport is no I/O of its own: it runs admitted, or in a sealed replay is swapped for one that leads nowhere.
"""

from __future__ import annotations

import hashlib
import math
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from opentelemetry import context as otel_context

from lumen_otel.core.faults import contained
from lumen_otel.core.model.values import encode_value
from lumen_otel.integrations.foreign import by_name, is_a
from lumen_otel.integrations.patching import Patches
from lumen_otel.recording import current, effects
from lumen_otel.recording.effects import Effect
from lumen_otel.recording.gates import await_cancellation
from lumen_otel.recording.outside import admitted
from lumen_otel.recording.step_requests import IoRequest
from lumen_otel.recording.steps.io_call import IoCall, IoResult, begin_io

if TYPE_CHECKING:
    from lumen_otel.replay.seal import Seal

_TRANSPORTS = {
    "mcp.client.stdio": "stdio_client",
    "mcp.client.sse": "sse_client",
    "mcp.client.streamable_http": "streamable_http_client",
    "mcp.client.websocket": "websocket_client",
}
_HANDSHAKES = ("initialize", "server/discover")  # their parameters are the client library's, not the program's
# A server that is really there must hear these, though the recording has their answers.
_SETS_UP_THE_SESSION = (*_HANDSHAKES, "logging/setLevel", "resources/subscribe", "resources/unsubscribe")
_READS = ("/list", "/read", "/get", "/complete")
_SERVER = "_lumen_server"

Answer = dict[str, Any]  # a result, as JSON


@dataclass
class Server:
    """The far end of one transport."""

    effect: Effect  # of reaching it
    name: str  # the same on another machine
    is_absent: bool = False
    write_stream: object = None  # until a session takes it
    readonly_tools: set[str] = field(default_factory=set)


_open_servers: ContextVar[tuple[Server, ...]] = ContextVar("lumen_open_mcp_servers", default=())


def record_sessions(patches: Patches) -> None:
    for module, function in _TRANSPORTS.items():
        patches.when_imported(module, partial(_patch_transport, patches, function))
    patches.wrap(sys.modules["mcp.client.session"], "ClientSession.__init__", _begin_session)
    if dispatcher := sys.modules.get("mcp.shared.jsonrpc_dispatcher"):  # mcp 2
        patches.wrap(dispatcher, "JSONRPCDispatcher.send_raw_request", _send_raw_request)
        patches.wrap(dispatcher, "JSONRPCDispatcher.notify", _notify)
    else:
        patches.wrap(sys.modules["mcp.shared.session"], "BaseSession.send_request", _send_request)


def server_of(session: object) -> Server | None:
    """None for a server in this process, which is part of the program."""
    return getattr(_sender(session), _SERVER, None)


def _sender(session: object) -> Any:
    return getattr(session, "_dispatcher", session)


class _Generator:
    """The function inside an `asynccontextmanager`. To replace it reaches every module that has imported the outer."""

    def __init__(self, manager: Any) -> None:
        while "func" not in manager.__code__.co_freevars:
            manager = manager.__wrapped__
        cell = manager.__closure__[manager.__code__.co_freevars.index("func")]
        vars(self).update(cell=cell, function=cell.cell_contents)

    def __setattr__(self, name: str, function: object) -> None:
        vars(self)["function"] = vars(self)["cell"].cell_contents = function


def _patch_transport(patches: Patches, name: str, module: ModuleType) -> None:
    # Before 1.24 the HTTP transport had another spelling.
    generator = _Generator(getattr(module, name, None) or module.streamablehttp_client)
    connect = asynccontextmanager(vars(generator)["function"])
    gives_session_id = name == "streamable_http_client" and "mcp.shared.jsonrpc_dispatcher" not in sys.modules

    async def transport(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        server = None
        with contained("describing an MCP server"):
            server = _described(args[0] if args else kwargs.get("server") or kwargs["url"])
        if server is None:
            async with connect(*args, **kwargs) as streams:
                yield streams
            return
        seal = _seal()
        if seal is not None and seal.blocks(server.effect):
            server.is_absent = not seal.needs_server()
        elif seal is not None:
            effects.tell(server.effect)
        async with _admitting(_nowhere(gives_session_id) if server.is_absent else connect(*args, **kwargs)) as streams:
            server.write_stream = streams[1]
            _open_servers.set((*_open_servers.get(), server))
            try:
                yield streams
            finally:
                server.write_stream = None
                _open_servers.set(tuple(other for other in _open_servers.get() if other is not server))

    patches.add(generator, "function", transport)


def _described(given: Any) -> Server:
    if hasattr(given, "command"):
        argv = [given.command, *given.args]
        return Server(effects.command(argv), " ".join(map(os.path.basename, argv[1:] or argv)))
    url = urlsplit(str(given))
    effect = effects.connection(url.hostname, url.port or (443 if url.scheme in ("https", "wss") else 80))
    path = hashlib.sha256(url.path.encode()).hexdigest()[:8]  # some services put the key in it
    return Server(effect, f"{effect.target}/{path}")


def _seal() -> Seal | None:
    if current.recorder is None or not any(gate.is_replay for gate in current.recorder.gates):
        return None
    from lumen_otel.replay.seal import seal_in_force

    return seal_in_force()


class _admitting:
    """A transport's opening and closing, with the tasks that it starts, but not the program's code in between."""

    def __init__(self, transport: Any) -> None:
        self._transport = transport

    async def __aenter__(self) -> Any:
        with admitted():
            return await self._transport.__aenter__()

    async def __aexit__(self, *error: object) -> Any:
        with admitted():
            return await self._transport.__aexit__(*error)


@asynccontextmanager
async def _nowhere(gives_session_id: bool) -> AsyncIterator[tuple[Any, ...]]:
    """Nothing comes from it, and notifications are all that is written to it."""
    make_stream = sys.modules["anyio"].create_memory_object_stream
    (silence, read_stream), (write_stream, unread) = make_stream(0), make_stream(math.inf)
    async with AsyncExitStack() as stack:
        for stream in (silence, read_stream, write_stream, unread):
            stack.callback(stream.close)
        yield (read_stream, write_stream, lambda: None) if gives_session_id else (read_stream, write_stream)


def _begin_session(wrapped: Callable[..., Any], session: Any, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    with contained("starting an MCP session"):
        stream = getattr(_sender(session), "_write_stream", None)
        waiting = [server for server in _open_servers.get() if server.write_stream is not None]
        # A framework may have put a stream of its own around the transport's.
        found = [server for server in waiting if server.write_stream is stream] or waiting
        if found and stream is not None:
            found[-1].write_stream = None
            setattr(_sender(session), _SERVER, found[-1])


async def _send_raw_request(wrapped: Callable[..., Any], dispatcher: Any, args: Any, kwargs: Any) -> Any:
    if (server := server_of(dispatcher)) is None:
        return await wrapped(*args, **kwargs)
    given = by_name(("method", "params"), args, kwargs)
    send = partial(wrapped, *args, **kwargs)
    return await _request(server, given["method"], given.get("params"), send, dumped=dict, loaded=dict)


async def _send_request(wrapped: Callable[..., Any], session: Any, args: Any, kwargs: Any) -> Any:
    if (server := server_of(session)) is None:
        return await wrapped(*args, **kwargs)
    given = by_name(("request", "result_type"), args, kwargs)
    request, loaded = _as_json(given["request"]), given["result_type"].model_validate
    send = partial(wrapped, *args, **kwargs)
    return await _request(server, request["method"], request.get("params"), send, dumped=_as_json, loaded=loaded)


async def _notify(wrapped: Callable[..., Any], dispatcher: Any, args: Any, kwargs: Any) -> Any:
    """mcp 2 posts each message in the context of its sender."""
    if server_of(dispatcher) is None:
        return await wrapped(*args, **kwargs)
    with admitted():
        return await wrapped(*args, **kwargs)


def _as_json(model: Any) -> Answer:
    dumped: Answer = model.model_dump(by_alias=True, mode="json", exclude_unset=True)
    return {"method": model.root.method, **dumped} if hasattr(model, "root") else dumped


async def _request(
    server: Server,
    method: str,
    params: Any,
    send: Callable[[], Awaitable[Any]],
    *,
    dumped: Callable[[Any], Answer],
    loaded: Callable[[Answer], Any],
) -> Any:
    call = None
    if method != "ping":  # how many there are is a matter of time
        with contained("describing an MCP request"):
            call = begin_io(_io_request(server, method, params))
    served = None if call is None else call.admit()
    if served is not None and (server.is_absent or method not in _SETS_UP_THE_SESSION):
        if served.patience:
            await await_cancellation(served)
        result = loaded(_result_in(served.result()))
    elif not server.is_absent:
        result = await _send(call, send, dumped)
    elif method == "ping":
        result = loaded({})
    elif seal := _seal():
        seal.refuse(server.effect, f"sends mcp {method} to {server.effect.target}")
    else:
        raise ConnectionError("This MCP session began in a replay that has ended, and has no server.")
    if method == "tools/list":
        with contained("reading an MCP server's tools"):
            _note_readonly_tools(server, dumped(result))
    return result


def _io_request(server: Server, method: str, params: Any) -> IoRequest:
    compared = {} if method in _HANDSHAKES else dict(params or {})
    fields = {name: encode_value(value) for name, value in compared.items() if name != "_meta" and value is not None}
    return IoRequest(
        api="io.function",
        name=f"mcp {method}",
        fields={"(server)": encode_value(server.name), **fields},
        is_safe=method in _SETS_UP_THE_SESSION or method.endswith(_READS),
        context=otel_context.get_current(),
        host=server.effect.host,
        port=server.effect.port,
        argv=server.effect.argv,
    )


async def _send(call: IoCall | None, send: Callable[[], Awaitable[Any]], dumped: Callable[[Any], Answer]) -> Any:
    try:
        with admitted():
            result = await send()
    except BaseException as error:
        if call is not None:
            with contained("recording an MCP request"):
                call.finish(_failed(error))
        raise
    if call is not None:
        with contained("recording an MCP request"):
            call.finish(IoResult(body=encode_value({"result": dumped(result)}) if call.keeps_content else None))
    return result


def _failed(error: Any) -> IoResult:
    kind = type(error).__name__
    if not is_a(error, "McpError", "MCPError"):
        return IoResult(error=kind, error_message=str(error))
    return IoResult(body=encode_value({"error": _as_json(error.error), "class": kind}), failure=kind)


def _result_in(response: Answer) -> Answer:
    """Raises the server's error, if that is what it gave."""
    if "result" in response:
        result: Answer = response["result"]
        return result
    errors = vars(sys.modules["mcp.shared.exceptions"])
    base = errors.get("MCPError") or errors["McpError"]
    named = errors.get(response["class"])
    kind: Any = named if isinstance(named, type) and issubclass(named, base) else base
    error = kind.__new__(kind, response["error"]["message"])  # each class has a constructor of its own
    error.error = errors["ErrorData"].model_validate(response["error"])
    raise error


def _note_readonly_tools(server: Server, listing: Answer) -> None:
    for tool in listing.get("tools", ()):
        if (tool.get("annotations") or {}).get("readOnlyHint") is True:
            server.readonly_tools.add(tool["name"])
        else:
            server.readonly_tools.discard(tool["name"])
