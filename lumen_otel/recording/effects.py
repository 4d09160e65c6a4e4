"""Read Python's audit events as what the program is about to do: change a file, open SQLite, connect, run a command.

Python cannot remove an audit hook, so the one hook is added for the first listener, and idles when there is none.
"""

from __future__ import annotations

import os
import re
import sys
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from lumen_otel.core.faults import contained
from lumen_otel.core.system import shell
from lumen_otel.core.system.own_code import is_programs_own
from lumen_otel.recording.callers import frames
from lumen_otel.recording.outside import is_admitted
from lumen_otel.recording.program import PLAN_VARIABLE

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_NO_FILE_OF_THE_PROGRAMS = re.compile(
    r"^/(dev|proc)/|^\\\\\.\\|[/\\](__pycache__|\.pytest_cache|\.hypothesis)([/\\]|$)"
)
_HARMLESS_SQLITE = re.compile(r"^$|^(file:)?:memory:|^file:.*[?&](mode=(memory|ro)|immutable=1)(&|$)")
_PASSING_ON = (__name__, "lumen_otel.integrations.file_copies", "wrapt.wrappers")
# Lumen at work for itself. Its wrappers around the program's own calls are in other packages.
_LUMENS_OWN = re.compile(
    r"(lumen_exporters|lumen_otel\.(storage|sources|limits|replay|checkpoints|pytest_plugin|core"
    r"|distro\.(export|metrics|empty_command)))(\.|$)"
)


class Effect(NamedTuple):
    """Something that is about to happen, and may yet fail.

    Two kinds only help to judge a connection: the program is `listening` at `target`, or a `lookup` of `host` gave it.
    """

    kind: Literal["file", "sqlite", "connection", "command", "function", "listening", "lookup"]
    target: str  # an absolute path, `host:port`, a Unix socket's path, or a program's name
    host: str | None = None  # None for a Unix socket
    port: int | None = None
    argv: tuple[str, ...] = ()  # a shell's command line is its one item
    socket: Any = None
    replaces: bool = False  # the whole file, so doing it again with the same data changes nothing
    keeps_replay: bool = False  # the command takes this process's place, and is told of its replay

    @property
    def phrase(self) -> str:
        """Such as "wrote refunds.txt". It has no arguments of a command, which could be secret."""
        verb = {"file": "wrote", "sqlite": "opened the SQLite database", "connection": "connected to"}
        verb |= {"command": "ran", "function": "ran", "listening": "listened on", "lookup": "looked up"}
        return f"{verb[self.kind]} {short_path(self.target) if self.kind in ('file', 'sqlite') else self.target}"


Listener = Callable[[Effect], None]

_listeners: list[Listener] = []
_hooks: list[object] = []
_is_telling: ContextVar[bool] = ContextVar("lumen_is_telling_of_an_effect", default=False)
_temporary_paths: deque[str] = deque(maxlen=256)


def listen(listener: Listener) -> None:
    """It is called beforehand, in the thread and context that act. What it raises stops the act.

    It is not told of Lumen's own work, bytecode, caches, temporary files, or `admitted()` connections and commands.
    """
    _listeners.append(listener)
    if not _hooks:
        _hooks.append(_hook)
        sys.addaudithook(_hook)


def stop_listening(listener: Listener) -> None:
    if listener in _listeners:
        _listeners.remove(listener)


def tell(effect: Effect) -> None:
    """Also for what raises no audit event, such as a driver written in C."""
    if _is_telling.get() or (effect.kind in ("connection", "command") and is_admitted.get()):
        return
    token = _is_telling.set(True)
    try:
        if not _is_lumens_own():
            for listener in tuple(_listeners):
                listener(effect)
    finally:
        _is_telling.reset(token)


def connection(host: str | None, port: int | None, socket: Any = None) -> Effect:
    """A host that is a path is a Unix socket."""
    host = host or "localhost"
    if host.startswith(("/", "@")):
        return Effect("connection", host, socket=socket)
    shown = f"[{host}]" if ":" in host and port else host
    return Effect("connection", f"{shown}:{port}" if port else shown, host, port, socket=socket)


def addressed(socket: Any, address: Any) -> Effect | None:
    """From an address as `socket` has them."""
    if isinstance(address, str | bytes):
        path = os.fsdecode(address)
        return connection("@" + path[1:] if path[:1] in ("\0", "") else os.path.abspath(path), None, socket)
    if isinstance(address, tuple) and len(address) >= 2 and isinstance(address[0], str | bytes):
        return connection(os.fsdecode(address[0]), address[1], socket)
    return None  # it is connected already, or talks to the kernel


def command(arguments: Any) -> Effect:
    """From a list of words or a shell's command line."""
    words = arguments if isinstance(arguments, list | tuple) else [arguments]
    # What is no text is for the call itself to complain of.
    argv = tuple(os.fsdecode(word) if isinstance(word, str | bytes | os.PathLike) else "" for word in words)
    programs = dict.fromkeys(shell.program_name(words[0]) for words in shell.commands_in(argv))
    return Effect("command", ", ".join(programs) or "a shell", argv=argv)


def short_path(path: str) -> str:
    """Relative to the working directory, if it is in there."""
    try:
        return path.removeprefix(os.path.join(os.getcwd(), ""))
    except OSError:  # the directory has been deleted
        return path


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if _listeners and event in _READERS:
        effect = None
        with contained("reading an audit event"):
            effect = _READERS[event](*arguments)
        if effect is not None:
            tell(effect)


def _is_lumens_own() -> bool:
    for frame in frames():
        if _LUMENS_OWN.match(str(frame.f_globals.get("__name__"))):
            return True
        if is_programs_own(frame.f_globals):
            break
    return False


def _calling_module() -> object:
    modules = (frame.f_globals.get("__name__") for frame in frames())
    return next((module for module in modules if module not in _PASSING_ON), None)


def is_the_programs_change(path: str) -> bool:
    """Whether a listener would be told of a change to it, from here."""
    return _changed(path) is not None and not _is_lumens_own()


def _opened(path: Any, mode: str | None, flags: int) -> Effect | None:
    effect = _changed(path) if flags & WRITING else None
    return effect and effect._replace(replaces=bool(flags & os.O_TRUNC))


def _renamed(source: Any, target: Any, source_fd: int | None, target_fd: int | None) -> Effect | None:
    effect = _changed(target, target_fd)
    return effect and effect._replace(replaces=True)


def _changed(path: Any, folder_fd: int | None = None, kind: Literal["file", "sqlite"] = "file") -> Effect | None:
    if isinstance(path, int) or folder_fd not in (None, -1):
        return None
    try:
        absolute = os.path.abspath(os.fsdecode(path))
    except OSError:  # the working directory has been deleted, so the act will fail
        return None
    is_left_out = _NO_FILE_OF_THE_PROGRAMS.search(absolute) or _is_temporary(absolute) or _is_cache(absolute)
    return None if is_left_out else Effect(kind, absolute)


def _is_temporary(path: str) -> bool:
    if path.startswith(tuple(_temporary_paths)):
        return True
    # `tempfile` also opens the directory itself, and tries out each place where it could put its files.
    return _calling_module() == "tempfile"


def _is_cache(path: str) -> bool:
    folders = (os.environ.get("XDG_CACHE_HOME") or "~/.cache", "~/Library/Caches", sys.pycache_prefix)
    caches = tuple(os.path.join(os.path.expanduser(folder), "") for folder in folders if folder)
    return path.startswith(caches) and short_path(path) == path  # a project may itself be kept there


def _made_temporary(path: Any) -> None:
    _temporary_paths.append(os.path.abspath(os.fsdecode(path)))


def opened_sqlite(database: Any) -> Effect | None:
    name = os.fsdecode(database) if isinstance(database, str | bytes | os.PathLike) else ""
    return None if _HARMLESS_SQLITE.match(name) else _changed(database_path(name), kind="sqlite")


def database_path(name: str) -> str:
    """From what `sqlite3.connect` is given."""
    return unquote(re.sub(r"^file:(//[^/]*)?|\?.*", "", name)) if name.startswith("file:") else name


def _spawned(path: Any, argv: Any, *_: Any) -> Effect | None:
    is_told_already = _calling_module() == "subprocess"
    return None if is_told_already else command(argv or [path])


def _replaced(path: Any, argv: Any, environment: Any) -> Effect:
    keeps_replay = PLAN_VARIABLE in (os.environ if environment is None else environment)
    return command([path, *argv[1:]])._replace(keeps_replay=keeps_replay)


_READERS: dict[str, Callable[..., Effect | None]] = {
    "open": _opened,
    "os.rename": _renamed,
    "os.link": lambda source, target, source_fd, target_fd: _changed(target, target_fd),
    "os.symlink": lambda source, target, folder_fd: _changed(target, folder_fd),
    "os.truncate": lambda path, length: _changed(path),
    "os.remove": _changed,
    "os.rmdir": _changed,
    "shutil.rmtree": _changed,
    "tempfile.mkstemp": _made_temporary,
    "tempfile.mkdtemp": _made_temporary,
    "sqlite3.connect": opened_sqlite,
    "socket.connect": addressed,
    "socket.sendto": addressed,
    "socket.sendmsg": addressed,
    "subprocess.Popen": lambda executable, arguments, *_: command(arguments),
    "os.system": command,
    "os.startfile": lambda path, operation: command([path]),
    "os.exec": _replaced,
    "os.posix_spawn": _spawned,
    "os.spawn": lambda mode, path, argv, environment: command(argv or [path]),
}
