"""Tell from the stack whose doing a connection or command is: the program's, a debugger's, or a library's own."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import FrameType, FunctionType
from typing import Any, Literal

from lumen_otel.core.system.own_code import is_programs_own


class _Modules:
    """These and their submodules. Compiling them all would add 2 ms to every program's start."""

    def __init__(self, *patterns: str) -> None:
        self._patterns = patterns

    @cached_property
    def match(self) -> Callable[[str], re.Match[str] | None]:
        return re.compile(f"({'|'.join(self._patterns)})" + r"(\.|$)").match


# They run the program or look at it. A Python that they start joins the replay, and is sealed in turn.
_TOOLING = _Modules(
    *(r"_?pydev\w*", "debugpy", "ipykernel", "jupyter_client", r"IPython\.core\.(history|profiledir)"),
    *("execnet", "coverage", r"_pytest\.(pathlib|tmpdir|cacheprovider)"),
    *("poetry", "pipenv", "pdm", "hatch", "tox", "nox", r"dotenv\.cli", r"opentelemetry\.instrumentation\.auto_\w+"),
    *(r"django\.utils\.autoreload", r"werkzeug\._reloader", r"lumen_otel\.cli\.launch"),
)
_PASSING_ON = _Modules("lumen_otel", "wrapt", "gevent", "eventlet", r"_pydev_bundle\.pydev_monkey")
_ASKS_ABOUT_THE_MACHINE = _Modules(
    "platform", r"ctypes\.util", "uuid", "_osx_support", "cpuinfo", r"[\w.]*loky\.backend"
)
# Telemetry, price lists, update checks and the search for cloud credentials, which all expect to be offline at times.
_OPTIONAL_TRAFFIC = _Modules(
    *("posthog", "sentry_sdk", "ddtrace", "mixpanel", r"segment\.analytics", "scarf", "agentops", r"agents\.tracing"),
    *(r"langsmith\._?internal", r"langfuse\._task_manager", r"logfire\._?internal\.(config|exporters)"),
    *(r"opentelemetry\.(exporter|resource|sdk\.resources)", r"[\w.]+\._?(telemetry|analytics|version_check)"),
    *(r"litellm\.litellm_core_utils\.get_\w+", r"genai_prices\.update_prices", r"huggingface_hub\.file_download"),
    *(r"botocore\.(credentials|configprovider)", r"google\.auth\.(_default|compute_engine)", r"azure\.identity"),
)
# They connect in threads of their own, but for the program, which would only wait for them in vain.
_SERVERS_CLIENTS = _Modules(
    *("pymongo", r"psycopg\w*", "sqlalchemy", "redis", "cassandra", "neo4j", "kafka", "kazoo", "pika", "kombu"),
    *("paho", "websockets?", "grpc", "zmq"),
)
_RUNS_OTHERS_WORK = _Modules("asyncio", "concurrent", "multiprocessing", "anyio", "trio", "uvloop")
_HTTP_CLIENTS = _Modules("requests", "urllib3", "httpx2?", "httpcore2?", "aiohttp")
_AROUND_A_REQUEST = ("lumen_otel.distro.hosts", "asyncio.events", "socketserver")
_CACHING = _Modules("functools", "async_lru", "cachetools")
_VERSION_QUERIES = (["version"], ["--version"], ["-V"])

Caller = Literal["program", "tooling", "import", "background"]


def caller() -> Caller:
    """With "import" and "background", a library acts for itself, and not because the program asked it to."""
    libraries = list(_library_frames())
    modules = [module_of(frame) for frame in libraries]
    acting = next(iter(_libraries()), "")
    if _TOOLING.match(acting) or any(map(_ASKS_ABOUT_THE_MACHINE.match, modules)):
        return "tooling"
    if any(map(_OPTIONAL_TRAFFIC.match, modules)):
        return "background"
    if _SERVERS_CLIENTS.match(acting):
        return "program"
    if "importlib._bootstrap" in modules and any(frame.f_code.co_name == "<module>" for frame in libraries):
        return "import"
    is_a_librarys_thread = acting and modules[-1] == "threading" and threading.current_thread().daemon
    return "background" if is_a_librarys_thread and not any(map(_RUNS_OTHERS_WORK.match, modules)) else "program"


def is_optional_traffic() -> bool:
    return any(_OPTIONAL_TRAFFIC.match(module_of(frame)) for frame in _library_frames())


def is_harmless_command(argv: Sequence[str]) -> bool:
    """One that is neither recorded nor refused, such as `uname`, `ldconfig`, or what a library runs at import."""
    return caller() in ("tooling", "import") or is_version_query(argv)


def is_version_query(argv: Sequence[str]) -> bool:
    """A library's own. The program may put the answer in a prompt, so its queries are recorded."""
    if list(argv[1:]) not in _VERSION_QUERIES:
        return False
    return bool(_libraries())


def is_a_direct_request() -> bool:
    """Whether the program's own code sends it, with nothing but an HTTP client."""
    return programs_frame() is not None and all(map(_HTTP_CLIENTS.match, _libraries()))


def programs_frame() -> FrameType | None:
    """The nearest of the program's own lines."""
    for frame in frames():
        if _is_the_programs(frame):
            return frame
        if _runs_an_event_loop(frame) and (waiting := _only_waiting_frame()):
            return waiting
    return None


def fills_a_shared_cache() -> bool:
    """Whether this is within a cached function that takes no arguments, so that every request gets its one result."""
    for frame in frames():
        code = frame.f_code
        if str(frame.f_globals.get("__name__")).startswith(_AROUND_A_REQUEST):
            break
        if not (code.co_argcount or code.co_kwonlyargcount or code.co_flags & (CO_VARARGS | CO_VARKEYWORDS)):
            named = frame.f_globals.get(code.co_name)
            is_safe_to_ask = type(named) is FunctionType or _CACHING.match(type(named).__module__)  # no lazy proxy
            if is_safe_to_ask and hasattr(named, "cache_clear"):
                return True
    return False


def function_name(frame: FrameType) -> str:
    """As the settings write it: `module:qualified.name`. Python 3.10 knows only the last part."""
    return f"{module_of(frame)}:{getattr(frame.f_code, 'co_qualname', frame.f_code.co_name)}"


def module_of(frame: FrameType) -> str:
    if os.path.basename(frame.f_code.co_filename) == "pydevd.py":  # PyCharm runs it as `__main__`
        return "pydevd"
    return str(frame.f_globals.get("__name__"))


def frames() -> Iterator[FrameType]:
    """The caller's stack, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _library_frames() -> Iterator[FrameType]:
    """Those between here and the program's nearest line, or the start of this task or thread."""
    for frame in frames():
        if _is_the_programs(frame):
            return
        yield frame
        if _runs_an_event_loop(frame):
            return


def _libraries() -> list[str]:
    modules = map(module_of, _library_frames())
    return [name for name in modules if not _is_standard(name) and not _PASSING_ON.match(name)]


def _is_the_programs(frame: FrameType) -> bool:
    return is_programs_own(frame.f_globals) and not _TOOLING.match(module_of(frame))


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def _runs_an_event_loop(frame: FrameType) -> bool:
    return module_of(frame) in ("asyncio.events", "asyncio.runners", "uvloop")


def _only_waiting_frame() -> FrameType | None:
    """A library may connect in a task of its own. If one task of the program's is waiting, it is waiting for that."""
    asyncio = sys.modules["asyncio"]
    waiting = []
    for task in asyncio.all_tasks() if asyncio._get_running_loop() else ():
        awaited: Any = task.get_coro()
        innermost = None
        while frame := getattr(awaited, "cr_frame", None):
            innermost = frame if _is_the_programs(frame) else innermost
            awaited = awaited.cr_await
        if innermost is not None:
            waiting.append(innermost)
    return waiting[0] if len(waiting) == 1 else None
