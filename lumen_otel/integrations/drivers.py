"""Tell of what raises no audit event: drivers written in C, name lookups, and sends on a socket that is open already.

Where a driver has one, the seam is an inner name, since a test imports its drivers before its replay begins.
"""

from __future__ import annotations

import os
import re
import socket
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from lumen_otel.core import faults
from lumen_otel.core.faults import contained
from lumen_otel.integrations.c_drivers import CONNECTS
from lumen_otel.integrations.foreign import by_name, owner_and_name
from lumen_otel.integrations.patching import Patches, Wrapper
from lumen_otel.recording import effects
from lumen_otel.recording.effects import Effect

Reader = Callable[..., Iterable[Effect]]  # given a call's instance, arguments and keywords

_CURLOPT_URL = 10002
_PORTS = {"http": 80, "https": 443}
_ENDPOINT = re.compile(r"(?:(?P<scheme>[\w+]+):/+)?(?:[^/]*@)?(?P<host>\[.*?\]|[^:/?#]*)(?::(?P<port>\d+))?")
_RPC_SHAPES = ("UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream")


def watch_drivers(patches: Patches) -> None:
    sockets, channels = _Sockets(), _AsyncChannels()
    by_host = _before(_given_host)
    grpc_ports: dict[str, Wrapper] = {"add_insecure_port": _add_grpc_port, "add_secure_port": _add_grpc_port}
    in_c: dict[str, Reader] = {
        "psycopg2": _psycopg2,
        "MySQLdb.connections": _mysql,
        "mysql.connector.connection_cext": _mysql_connector,
        "pymssql": _mssql,
        "pyodbc": _odbc,
    }
    seams: dict[str, dict[str, Wrapper]] = {
        "socket": {
            "getaddrinfo": _getaddrinfo,
            "gethostbyname": _gethostbyname,
            "socket.bind": sockets.bind,
            "socket.recvfrom": _recvfrom,
            **{f"socket.{method}": sockets.send for method in ("send", "sendall")},
        },
        "ssl": {"SSLSocket.send": sockets.send, "SSLSocket.write": sockets.send},
        "asyncio.base_events": {"BaseEventLoop.create_connection": by_host},
        "gevent._socketcommon": {"SocketMixin.bind": sockets.bind},
        "gevent.subprocess": {"Popen._execute_child": _before(lambda _, args, kwargs: [effects.command(args[0])])},
        "uvloop": {
            "Loop.getaddrinfo": _loop_getaddrinfo,
            "Loop.create_connection": by_host,
            "Loop.create_unix_connection": _before(_given_path),
            "Loop.create_datagram_endpoint": _before(_datagram_peer),
            "Loop.sock_connect": _before(_sock_connect),
            "Loop.subprocess_exec": _before(lambda _, args, kwargs: [effects.command(args[1:])]),
            "Loop.subprocess_shell": _before(lambda _, args, kwargs: [effects.command(args[1:2])]),
        },
        "psycopg": {
            "Connection._get_connection_params": _before(_psycopg),
            "AsyncConnection._get_connection_params": _before(_psycopg),
            "BaseConnection._start_query": _before(_open_psycopg),
        },
        "psycopg_pool": {f"{kind}ConnectionPool.getconn": _before(_psycopg_pool) for kind in ("", "Async")},
        **{module: {path: _before(in_c[module])} for module, path in CONNECTS.items()},
        "grpc._channel": {
            f"_{shape}MultiCallable.{method}": _before(lambda rpc, *_: [_grpc_endpoint(rpc._target.decode())])
            for shape in _RPC_SHAPES
            for method in (("_blocking", "future") if shape.endswith("Unary") else ("__call__",))
        },
        "grpc.aio._channel": {
            "Channel.__init__": channels.open,
            **{f"{shape}MultiCallable.__call__": _before(channels.peer) for shape in _RPC_SHAPES},
        },
        "grpc._server": {f"_Server.{method}": wrapper for method, wrapper in grpc_ports.items()},
        "grpc.aio._server": {f"Server.{method}": wrapper for method, wrapper in grpc_ports.items()},
        "zmq.sugar.socket": {"Socket.connect": _before(_zmq_peer), "Socket.bind": _zmq_bind},
        "curl_cffi.curl": {"Curl.setopt": _before(_curl_option)},
    }

    def patch(wrappers: dict[str, Wrapper], module: ModuleType) -> None:
        for path, wrapper in wrappers.items():
            if hasattr(*owner_and_name(module, path)):
                patches.wrap(module, path, wrapper)
            else:
                faults.report(
                    f"unsealed {module.__name__}",
                    f"this replay cannot refuse every connection of {module.__name__}, because {path} is gone.",
                )

    def patch_kafka(module: ModuleType) -> None:
        for name in ("Producer", "Consumer"):
            patches.add(module, name, _subclass(getattr(module, name), "__init__", _kafka_brokers))
        for name in ("SerializingProducer", "DeserializingConsumer"):
            patches.wrap(module, f"{name}.__init__", _before(_kafka_brokers))

    def patch_pycurl(module: ModuleType) -> None:
        patches.add(module, "Curl", _subclass(module.Curl, "setopt", _curl_option))

    for module, wrappers in seams.items():
        patches.when_imported(module, partial(patch, wrappers))
    patches.when_imported("confluent_kafka", patch_kafka)
    patches.when_imported("confluent_kafka.admin", partial(patch, {"AdminClient.__init__": _before(_kafka_brokers)}))
    patches.when_imported("pycurl", patch_pycurl)


def _before(read: Reader) -> Wrapper:
    def wrapper(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
        _tell(lambda: read(instance, args, kwargs))
        return wrapped(*args, **kwargs)

    return wrapper


def _tell(read: Callable[[], Iterable[Effect]]) -> None:
    found = [effects.connection("an unknown host", None)]  # so that arguments of a new form do not let it out
    with suppress(Exception):
        found = list(read())
    for effect in found:
        effects.tell(effect)


def _subclass(base: Any, method: str, read: Reader) -> type:
    """A class that is written in C cannot have its methods wrapped."""

    def watched(instance: Any, *args: Any, **kwargs: Any) -> Any:
        _tell(lambda: read(instance, args, kwargs))
        return getattr(base, method)(instance, *args, **kwargs)

    return type(base.__name__, (base,), {method: watched, "__slots__": (), "__module__": base.__module__})


def _listening(effect: Effect | None) -> None:
    if effect is not None:
        effects.tell(effect._replace(kind="listening"))


class _Sockets:
    """Python's own. One that was connected earlier, as in a pool, raises no event when it is used."""

    def __init__(self) -> None:
        self._bound_ports: set[int] = set()
        self._accepted: set[tuple[object, object]] = set()

    def bind(self, wrapped: Callable[..., Any], sock: Any, args: Any, kwargs: Any) -> Any:
        wrapped(*args, **kwargs)
        with contained("noting where the program listens"):
            address = sock.getsockname()
            if effect := effects.addressed(None, address):
                self._bound_ports.add(effect.port or 0)
                _listening(effect)
                if effect.host in ("0.0.0.0", "::"):
                    _listening(effects.connection(socket.gethostname(), effect.port))

    def send(self, wrapped: Callable[..., Any], sock: Any, args: Any, kwargs: Any) -> Any:
        try:
            peer, local = sock.getpeername(), sock.getsockname()
        except OSError:  # the call will say why
            return wrapped(*args, **kwargs)
        if peer and not self._was_accepted(local, peer) and (effect := effects.addressed(None, peer)):
            effects.tell(effect)
        return wrapped(*args, **kwargs)

    def _was_accepted(self, local: Any, peer: Any) -> bool:
        if not isinstance(local, tuple):  # a Unix socket has a name only at the server's end
            return bool(local)
        if local[1] in self._bound_ports or (local, peer) in self._accepted:
            return True
        is_accepted = not os.path.isdir("/dev/fd") or local[1] in _listening_ports()  # Windows cannot tell
        if is_accepted:
            self._accepted.add((local, peer))
        return is_accepted


def _listening_ports() -> Iterator[int]:
    """Of this process, whenever and by whatever library they were opened."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # it has been closed since
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode) and (port := _port_if_unconnected(descriptor)):
                yield port


def _port_if_unconnected(descriptor: int) -> int | None:
    if sys.platform == "win32":
        return None
    # Python gives a socket the default timeout by changing its descriptor, unless it is told that it never blocks.
    was_blocking = os.get_blocking(descriptor)
    view = socket.SocketType(socket.AF_INET6, socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0), 0, descriptor)
    try:
        if os.get_blocking(descriptor) != was_blocking:
            os.set_blocking(descriptor, was_blocking)
        with suppress(OSError):
            view.getpeername()
            return None
        address = view.getsockname()
        return address[1] if isinstance(address, tuple) else None
    finally:
        view.detach()


def _recvfrom(wrapped: Callable[..., Any], sock: Any, args: Any, kwargs: Any) -> Any:
    """To answer a datagram is part of listening."""
    received = wrapped(*args, **kwargs)
    _listening(effects.addressed(None, received[1]))
    return received


def _getaddrinfo(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
    given = by_name(("host", "port", "family", "type", "proto", "flags"), args, kwargs)
    try:
        found = wrapped(*args, **kwargs)
    except socket.gaierror:
        # With no network the connection is never tried, and the replay should end as it would have with one.
        if given["host"] and str(given["port"]).isdigit() and not given.get("flags", 0) & socket.AI_NUMERICHOST:
            effects.tell(effects.connection(_text(given["host"]), int(given["port"])))
        raise
    _resolved(given["host"], [entry[4][0] for entry in found])
    return found


async def _loop_getaddrinfo(wrapped: Callable[..., Any], loop: Any, args: Any, kwargs: Any) -> Any:
    found = await wrapped(*args, **kwargs)
    _resolved(args[0] if args else kwargs["host"], [entry[4][0] for entry in found])
    return found


def _gethostbyname(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
    address = wrapped(*args, **kwargs)
    _resolved(args[0], [address])
    return address


def _resolved(host: object, addresses: list[Any]) -> None:
    for address in set(addresses):
        if host and address != _text(host):
            effects.tell(Effect("lookup", address, _text(host)))


def _given_host(loop: Any, args: Any, kwargs: Any) -> list[Effect]:
    given = by_name(("protocol_factory", "host", "port"), args, kwargs)
    if given.get("sock") is not None:
        return []
    return [effects.connection(_text(given.get("host") or ""), _port(given.get("port")))]


def _given_path(loop: Any, args: Any, kwargs: Any) -> list[Effect]:
    path = by_name(("protocol_factory", "path"), args, kwargs).get("path")
    return _at(path and os.fspath(path))


def _datagram_peer(loop: Any, args: Any, kwargs: Any) -> list[Effect]:
    return _at(by_name(("protocol_factory", "local_addr", "remote_addr"), args, kwargs).get("remote_addr"))


def _sock_connect(loop: Any, args: Any, kwargs: Any) -> list[Effect]:
    return _at(by_name(("sock", "address"), args, kwargs)["address"])


def _at(address: object) -> list[Effect]:
    effect = effects.addressed(None, address)
    return [] if effect is None else [effect]


def _psycopg(kind: Any, args: Any, kwargs: Any) -> Iterable[Effect]:
    parse = sys.modules["psycopg.conninfo"].conninfo_to_dict
    return _postgres(parse(*args, **kwargs))


def _psycopg_pool(pool: Any, args: Any, kwargs: Any) -> Iterable[Effect]:
    """It connects in a thread of its own, and its caller would wait for that in vain."""
    if callable(pool.conninfo) or callable(pool.kwargs):
        return []
    return _psycopg(None, (pool.conninfo,), pool.kwargs or {})


def _open_psycopg(connection: Any, args: Any, kwargs: Any) -> Iterable[Effect]:
    return [] if connection.closed else _postgres(connection.info.get_parameters() | {"port": connection.info.port})


def _psycopg2(instance: Any, args: Any, kwargs: Any) -> Iterable[Effect]:
    return _postgres(sys.modules["psycopg2.extensions"].parse_dsn(args[0]))


def _postgres(parameters: dict[str, Any]) -> Iterator[Effect]:
    """libpq takes lists of both, in which one port may stand for all."""
    hosts = str(parameters.get("host") or parameters.get("hostaddr") or os.environ.get("PGHOST", "")).split(",")
    ports = str(parameters.get("port") or os.environ.get("PGPORT", "")).split(",")
    for host, port in zip(hosts, ports * len(hosts), strict=False):
        yield effects.connection(host, _port(port) or 5432)


def _mysql(connection: Any, args: Any, kwargs: Any) -> list[Effect]:
    given = by_name(("host", "user", "password", "database", "port", "unix_socket"), args, kwargs)
    return [effects.connection(given.get("unix_socket") or given.get("host"), given.get("port") or 3306)]


def _mysql_connector(connection: Any, args: Any, kwargs: Any) -> list[Effect]:
    return [effects.connection(connection.unix_socket or connection.server_host, connection.server_port)]


def _mssql(instance: Any, args: Any, kwargs: Any) -> list[Effect]:
    server = kwargs.get("host") or (args[0] if args else kwargs.get("server", ""))
    return [_endpoint(server.partition("\\")[0].strip("."), _port(kwargs.get("port")) or 1433)]


def _odbc(instance: Any, args: Any, kwargs: Any) -> list[Effect]:
    pairs = [part.split("=", 1) for part in "".join(args[:1]).split(";") if "=" in part]
    given = {key.strip().lower(): str(value).strip() for key, value in [*pairs, *kwargs.items()]}
    server = given.get("server") or given.get("host") or given.get("servername") or given.get("dsn") or "odbc"
    return [_endpoint(server.removeprefix("tcp:").replace(",", ":").partition("\\")[0], _port(given.get("port")))]


def _kafka_brokers(client: Any, args: Any, kwargs: Any) -> list[Effect]:
    """It connects as soon as it is made."""
    settings = {**(args[0] if args else kwargs.get("conf", {})), **kwargs}
    brokers = settings.get("bootstrap.servers") or settings.get("metadata.broker.list") or ""
    return [_endpoint(broker.strip(), 9092) for broker in brokers.split(",") if broker.strip()]


def _curl_option(curl: Any, args: Any, kwargs: Any) -> list[Effect]:
    is_url = len(args) == 2 and args[0] == _CURLOPT_URL and args[1]
    return [_endpoint(_text(args[1]), None)] if is_url and not _text(args[1]).startswith("file:") else []


def _zmq_peer(sock: Any, args: Any, kwargs: Any) -> list[Effect]:
    scheme, _, rest = _text(args[0] if args else kwargs["addr"]).partition("://")
    if scheme == "ipc":
        return _at(re.sub("^@", "\0", rest))
    return [] if scheme == "inproc" else [_endpoint(rest, None)]


def _zmq_bind(wrapped: Callable[..., Any], sock: Any, args: Any, kwargs: Any) -> Any:
    bound = wrapped(*args, **kwargs)
    with contained("noting where the program listens"):
        for effect in _zmq_peer(sock, [sock.last_endpoint], {}):
            _listening(effect)
    return bound


class _AsyncChannels:
    """gRPC's. A channel connects at its first call, and a client may be made only to be used in tools."""

    def __init__(self) -> None:
        self._targets: dict[int, str] = {}

    def open(self, wrapped: Callable[..., Any], channel: Any, args: Any, kwargs: Any) -> Any:
        wrapped(*args, **kwargs)
        with contained("watching a gRPC channel"):
            self._targets[id(channel._channel)] = args[0] if args else kwargs["target"]

    def peer(self, rpc: Any, args: Any, kwargs: Any) -> list[Effect]:
        target = self._targets.get(id(rpc._channel))
        return [_grpc_endpoint(target) if target else effects.connection("grpc", None)]


def _add_grpc_port(wrapped: Callable[..., Any], server: Any, args: Any, kwargs: Any) -> Any:
    port = wrapped(*args, **kwargs)
    with contained("noting where the program listens"):
        address = _grpc_endpoint(args[0] if args else kwargs["address"])
        _listening(address if address.host is None else effects.connection(address.host, port))
    return port


def _grpc_endpoint(target: str) -> Effect:
    if target.startswith("unix:"):
        return effects.connection(os.path.abspath(re.sub("^unix:(//)?", "", target)), None)
    return _endpoint(re.sub("^(dns|ipv4|ipv6):", "", target).rpartition("/")[2], 443)


def _endpoint(text: str, default_port: int | None) -> Effect:
    """From a URL, a `host:port` or a host."""
    found = _ENDPOINT.match(text)
    assert found is not None  # every part of it is optional
    port = _port(found["port"]) or _PORTS.get(found["scheme"]) or default_port
    return effects.connection(found["host"].strip("[]"), port)


def _port(value: object) -> int | None:
    return int(str(value)) if str(value).isdigit() else None


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
