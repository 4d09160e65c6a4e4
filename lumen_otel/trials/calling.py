"""The worker of `--call`: it imports the function once, sealed, and forks to call it with each run's arguments."""

from __future__ import annotations

import asyncio
import gc
import inspect
import os
import pickle
import re
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from lumen_otel.core.redaction.environment import HIDDEN
from lumen_otel.core.system.own_code import is_programs_own
from lumen_otel.distro.activation import join_pending_replay
from lumen_otel.distro.limits import enforce_limits
from lumen_otel.recording import current
from lumen_otel.recording.implicit_run import ImplicitRun
from lumen_otel.recording.program import PLAN_VARIABLE
from lumen_otel.replay.install import join_replay
from lumen_otel.replay.plan import SharedState
from lumen_otel.replay.script import Script
from lumen_otel.replay.serve.values import rebuild
from lumen_otel.trials.worker import Call, Line, Loaded, described, load

_IMPORTED = "imported"  # a file in which a child names the modules that it had to import


class UncallableError(Exception):
    """The recorded arguments do not fit the function."""


def main() -> None:
    join_pending_replay()
    if len(sys.argv) > 1:  # for one run only
        name, folder = sys.argv.pop(1), Path(os.environ[PLAN_VARIABLE])
        asked: Call = pickle.loads((folder / "call").read_bytes())
        call(load(name, as_script=asked.as_script), asked.fields, asked.thread_id)
        return
    line, before = Line(), _Holdings.now()
    questions = line.questions()
    try:
        name, as_script = next(questions)
        target = load(name, as_script=as_script)
        needs_arguments = _is_a_graph(target) or bool(_required(inspect.signature(target)))
    except BaseException as error:
        line.answer(Loaded(problem=described(error), has_acted=_has_acted()))
        return
    can_fork = hasattr(os, "fork") and _Holdings.now() == before and not _has_acted()
    line.answer(Loaded(needs_arguments=needs_arguments, can_fork=can_fork))
    for variables in questions:
        gc.freeze()  # or each child's collector would copy all of its parent's memory
        sys.stdout.flush()
        if (child := _fork()) == 0:
            line.close()
            _call_in_child(target, variables)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        _import_ahead(Path(variables[PLAN_VARIABLE]) / _IMPORTED)
        line.answer((status, _Holdings.now() == before))


def _has_acted() -> bool:
    shared = SharedState(os.environ[PLAN_VARIABLE])
    return any(map(shared.notices, ("trial", "ran", "diverged"))) or bool(shared.claimed())


def _fork() -> int:
    if sys.platform == "win32":
        raise OSError("Windows cannot fork")
    return os.fork()


class _Holdings(NamedTuple):
    """What a child would lose, or share with the other children."""

    threads: set[int | None]
    descriptors: set[str]

    @classmethod
    def now(cls) -> _Holdings:
        threads = {thread.ident for thread in threading.enumerate() if not thread.name.startswith("lumen-")}
        return cls(threads, set(filter(_has_a_position, os.listdir("/dev/fd"))) if hasattr(os, "fork") else set())


def _has_a_position(descriptor: str) -> bool:
    """A log that is only appended to can be shared."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):  # the listing's own
            return not fcntl.fcntl(int(descriptor), fcntl.F_GETFL) & os.O_APPEND
    return False


def _call_in_child(target: Any, variables: dict[str, str]) -> NoReturn:
    failure: BaseException | None = None
    try:
        folder, known = Path(variables[PLAN_VARIABLE]), set(sys.modules)
        with (folder / "output").open("ab") as output:
            for descriptor in (1, 2):
                os.dup2(output.fileno(), descriptor)
        asked: Call = pickle.loads((folder / "call").read_bytes())
        os.environ.update(variables)
        recorder = current.recorder
        assert recorder is not None
        recorder.gates, recorder.implicit_run = (), ImplicitRun(recorder)
        script = Script(SharedState(folder).plan(), source=asked.source)
        enforce_limits(join_replay(str(folder), recorder.destination.settings, script))
        call(target, asked.fields, asked.thread_id)
    except BaseException as error:
        if not (isinstance(error, SystemExit) and not error.code):
            failure = error
            traceback.print_exc()
    try:
        vars(threading)["_shutdown"]()  # as multiprocessing ends its children: the function's threads finish first
        current.close_for_good(failure)
        sys.stdout.flush()
        libraries = [name for name, module in [*sys.modules.items()] if name not in known and _is_a_library(module)]
        (folder / _IMPORTED).write_text("\n".join(libraries))
    finally:
        os._exit(failure is not None)


def _is_a_library(module: object) -> bool:
    return inspect.ismodule(module) and not is_programs_own(vars(module))


def _import_ahead(names: Path) -> None:
    """SDKs import most of themselves at their first call, which would take most of each child's time."""
    with suppress(OSError):
        for name in names.read_text().split():
            with suppress(Exception):
                import_module(name)


def call(target: Any, fields: dict[str, bytes], thread_id: str | None) -> None:
    """To its end, whatever kind of function it is."""
    arguments = {name: rebuild(encoded, _refusing(name)) for name, encoded in fields.items()}
    result = _invoke(target, arguments, thread_id) if _is_a_graph(target) else _apply(target, arguments)
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        asyncio.run(_finish(result))
    elif inspect.isgenerator(result):
        for _ in result:
            pass


async def _finish(result: Any) -> None:
    if inspect.isawaitable(result):
        result = await result
    if inspect.isasyncgen(result):
        async for _ in result:
            pass


def _refusing(name: str) -> Callable[[str], NoReturn]:
    def refuse(reason: str) -> NoReturn:
        raise UncallableError(f"The argument `{name}` cannot be given again: {reason}")

    return refuse


def _is_a_graph(target: Any) -> bool:
    """Or a LangChain chain."""
    return hasattr(target, "invoke") and hasattr(target, "ainvoke")


def _invoke(graph: Any, state: dict[str, Any], thread_id: str | None) -> Any:
    work = (getattr(node, "bound", None) for node in getattr(graph, "nodes", {}).values())
    is_async = any(getattr(one, "func", True) is None for one in work)
    config = {"configurable": {"thread_id": thread_id}} if thread_id else None
    return (graph.ainvoke if is_async else graph.invoke)(state["input"] if [*state] == ["input"] else state, config)


def _required(signature: inspect.Signature) -> list[str]:
    named = (one for one in signature.parameters.values() if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD))
    return [one.name for one in named if one.default is one.empty]


def _apply(function: Callable[..., Any], recorded: dict[str, Any]) -> Any:
    signature = inspect.signature(function)
    parameters, required = signature.parameters, _required(signature)
    # A credential was never stored, so the function's own default stands in for it.
    arguments = {name: value for name, value in recorded.items() if not (type(value) is str and value == HIDDEN)}
    if len(required) == 1 and arguments and parameters.keys().isdisjoint(recorded):  # renamed, or a graph's state
        return function(_as_one_argument(arguments, parameters[required[0]]))
    positional = []
    has_rest = any(one.kind is one.VAR_POSITIONAL and one.name in arguments for one in parameters.values())
    for one in parameters.values():
        if one.name in arguments and one.kind is one.VAR_POSITIONAL:
            positional += arguments.pop(one.name)
        elif one.name in arguments and (one.kind is one.POSITIONAL_ONLY or has_rest) and one.kind < one.VAR_POSITIONAL:
            positional.append(arguments.pop(one.name))
    try:
        signature.bind(*positional, **arguments)
    except TypeError as error:
        raise UncallableError(f"The recorded arguments, {', '.join(recorded)}, do not fit it: {error}") from None
    return function(*positional, **arguments)


def _as_one_argument(arguments: dict[str, Any], parameter: inspect.Parameter) -> Any:
    first, *others = arguments.values()
    takes_a_state = parameter.name == "state" or re.search("(?i)dict|state", str(parameter.annotation))
    return arguments if others or (takes_a_state and type(first) is not dict) else first
