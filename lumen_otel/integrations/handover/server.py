"""Say where the program listens, and keep it off the ports and sockets that a real server may have."""

from __future__ import annotations

import os
import re
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import closing
from functools import partial
from inspect import CO_COROUTINE
from itertools import takewhile
from pathlib import Path
from typing import Any

from lumen_otel.core.faults import contained
from lumen_otel.core.system.own_code import is_programs_own
from lumen_otel.integrations.foreign import owner_and_name
from lumen_otel.integrations.patching import Patches
from lumen_otel.recording import callers, effects
from lumen_otel.recording.effects import Effect
from lumen_otel.replay.gate import ReplayGate
from lumen_otel.replay.handover.listeners import Listener, Role, announced, mark_as_replayed
from lumen_otel.replay.plan import Notice

_PASSING_ON = re.compile(r"(lumen_otel|wrapt|uvloop|anyio|trio|gevent|eventlet)(\.|$)")
# Libraries also bind as they are imported, to see whether the machine has IPv6.
_SERVES_NO_APP = re.compile(r"prometheus_client|importlib|multiprocessing\.(manager|fork|resource)")
_RUNS_TESTS = re.compile(r"_pytest\.|unittest\.case")  # which send their own requests
_SERVES_UNTIL_STOPPED = re.compile(r"_?run|serve$")


def prepare_server(gate: ReplayGate, patches: Patches) -> None:
    binder = _Binder(gate)
    if sys.platform == "linux":
        mark_as_replayed(gate.shared)
    seams = {
        "socket": ("socket.bind", binder.bind),
        "gevent._socketcommon": ("SocketMixin.bind", binder.bind),
    }
    for module, (path, wrapper) in seams.items():
        patches.when_imported(module, partial(patches.wrap, path=path, wrapper=wrapper))

    def leave_out(path: str, module: Any) -> None:
        if hasattr(*owner_and_name(module, path)):
            patches.wrap(module, path, lambda *call: None)

    # Every gunicorn of a user has its control socket at one path, and takes it from the last.
    patches.when_imported("gunicorn.arbiter", partial(leave_out, "Arbiter._start_control_server"))
    patches.when_imported("gunicorn.util", partial(leave_out, "daemonize"))  # it could not be stopped
    if gate.plan.is_sealed:  # `runserver` would ask the database, only to print a warning
        patches.when_imported("django.core.management.base", partial(leave_out, "BaseCommand.check_migrations"))
    effects.listen(binder.guard_sockets)
    patches.on_undo.append(partial(effects.stop_listening, binder.guard_sockets))


class _Binder:
    def __init__(self, gate: ReplayGate) -> None:
        self._gate = gate
        self._shared = gate.shared

    def bind(self, wrapped: Callable[..., Any], sock: Any, args: Any, kwargs: Any) -> Any:
        if sock.type != socket.SOCK_STREAM or len(args) != 1:
            return wrapped(*args, **kwargs)
        asked = address = args[0]
        role, library = _binding_library()
        is_private = role == "server" and self._is_the_command_itself()
        if isinstance(asked, tuple) and sock.family in (socket.AF_INET, socket.AF_INET6):
            is_taken = not is_private and asked[1] and _is_taken(sock.family, asked)
            if is_private or is_taken:
                address = ("::1" if sock.family == socket.AF_INET6 else "127.0.0.1", 0)
            if is_taken:
                self._shared.notify(Notice("moved", str(asked[1])))
        wrapped(address)
        with contained("noting where the program listens"):
            bound = sock.getsockname()
            host, port = bound[:2] if isinstance(bound, tuple) else (_socket_path(bound), None)
            role = "other" if role == "unknown" and port is None else role
            Listener(os.getpid(), host, port, role, library, is_private).announce(self._shared)
            if role == "server":
                _exit_in_good_order_when_stopped()
        return None

    def _is_the_command_itself(self) -> bool:
        """Else a script started it, which may mean to use its port."""
        pid = os.getppid() if _is_djangos_reloaded_thread() else os.getpid()
        return str(pid) in self._shared.notices("launched")

    def guard_sockets(self, effect: Effect) -> None:
        """Servers remove a Unix socket that is in their way, and its server is then out of reach."""
        if effect.kind != "file" or not os.path.exists(effect.target) or not Path(effect.target).is_socket():
            return
        if effect.target not in (listener.host for listener in announced(self._shared)):
            self._gate.stop(
                f"The program would replace the socket {effect.target}, which a real server may be using.\n"
                "Give it a port or another path."
            )


def _binding_library() -> tuple[Role, str]:
    """Its role, and its name. `uvicorn.run` and the like never return to the program, but `make_server` does."""
    stack = list(takewhile(lambda frame: not is_programs_own(frame.f_globals), callers.frames()))
    libraries = [
        (module, frame.f_code)
        for frame in stack
        if not _PASSING_ON.match(module := callers.module_of(frame))
        and module.partition(".")[0] not in sys.stdlib_module_names
    ]
    library = libraries[0][0].partition(".")[0] if libraries else "socket"
    is_in_a_test = any(_RUNS_TESTS.match(callers.module_of(frame)) for frame in callers.frames())
    serves_no_app = any(_SERVES_NO_APP.match(callers.module_of(frame)) for frame in stack)
    if is_in_a_test or serves_no_app or callers.caller() == "tooling":
        return "other", library
    is_blocking = any(
        _SERVES_UNTIL_STOPPED.match(code.co_name) and not code.co_flags & CO_COROUTINE for _, code in libraries
    )
    is_main = threading.current_thread() is threading.main_thread() or _is_djangos_reloaded_thread()
    return "server" if is_blocking and is_main else "unknown", library


def _is_djangos_reloaded_thread() -> bool:
    return threading.current_thread().name == "django-main-thread"


def _is_taken(family: int, address: tuple[Any, ...]) -> bool:
    """Not by the program's own bind, which with SO_REUSEPORT would share a real server's requests."""
    with closing(socket.SocketType(family, socket.SOCK_STREAM)) as probe:
        if sys.platform == "linux":  # where it passes over only connections that have closed
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(address)
        except OSError:
            return True
    return False


def _socket_path(name: str | bytes) -> str:
    path = os.fsdecode(name)
    return path if path.startswith("\0") else os.path.abspath(path)


def _exit_in_good_order_when_stopped() -> None:
    """Flask's server would die without running its exit handlers."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
