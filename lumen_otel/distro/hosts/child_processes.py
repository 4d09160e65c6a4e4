"""Carry the current span into subprocesses, multiprocessing children and process pools."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import msgspec
from opentelemetry import context as otel_context
from opentelemetry import trace as otel_trace
from opentelemetry.context import Context

from lumen_otel.core.faults import contained
from lumen_otel.core.model.run import Labels
from lumen_otel.core.system import fork
from lumen_otel.core.system.clock import RunClock, clock_of, shared_clock
from lumen_otel.distro.hosts import idle_workers
from lumen_otel.distro.hosts.threads import run_in
from lumen_otel.distro.limits import enforce_limits
from lumen_otel.integrations.commands.environment import (
    COMMANDS_VARIABLE,
    PARENT_VARIABLE,
    SettingVariables,
    real_environment,
)
from lumen_otel.integrations.commands.matching import remember_temporary_name
from lumen_otel.integrations.foreign import is_a
from lumen_otel.integrations.http.exchange import active_call
from lumen_otel.integrations.patching import Patches
from lumen_otel.recording import current
from lumen_otel.recording.open_span import LABELS_KEY, CostCap, LimitScope, OpenSpan, labels_in, span_in
from lumen_otel.recording.program import PLACEHOLDER_KEY
from lumen_otel.recording.recorder import WITHIN_KEY, Recorder
from lumen_otel.recording.steps.io_call import RECORDS_IO, records_io_under

if TYPE_CHECKING:
    from lumen_otel.integrations.commands.starting import Commands

_OUR_PREFIXES = ("LUMEN_", "OTEL_")
_POPEN_ENV_POSITION = 10
_MAX_VARIABLE_CHARS = 8000  # a longer one could keep the child from starting


class Parent(msgspec.Struct, frozen=True):
    """A span, as another process is told of it."""

    trace_id: str
    span_id: str
    flags: int
    labels: Labels
    is_implicit: bool
    origin_id: str
    caps: tuple[CostCap, ...]
    clock: str = ""
    records_io: bool = True  # not within a tool, which a replay answers for as a whole
    within: str = ""  # the `io` spans of the commands and recorded functions that the child's steps are in
    name_digests: dict[str, str] = {}  # of the labels that are masked

    def adopted_by(self, recorder: Recorder) -> OpenSpan | None:
        """What stands for it here; None for an implicit run, which is the parent of steps only."""
        flags = otel_trace.TraceFlags(self.flags)
        ids = otel_trace.SpanContext(int(self.trace_id, 16), int(self.span_id, 16), True, flags)
        remote, limits = otel_trace.NonRecordingSpan(ids), LimitScope(self.origin_id, self.caps)
        span = OpenSpan(recorder, recorder.destination, "span", remote, None, self.labels, limits, RunClock(self.clock))
        enforce_limits(recorder, self.caps)
        for name, digest in self.name_digests.items():
            recorder.destination.masker.name_digests.put(name, digest)
        if not self.records_io:
            RECORDS_IO.put(span, False)
        if not self.is_implicit:
            return span
        recorder.implicit_run.adopt(span)
        return None

    def context_in(self, recorder: Recorder) -> Context:
        span = self.adopted_by(recorder)
        outer = Context({WITHIN_KEY: self.within} if self.within else {})
        return Context({**outer, LABELS_KEY: self.labels}) if span is None else span.context(outer)


class Activation(NamedTuple):
    """How a spawned child switches Lumen on. The functions are pickled by name, which imports them there."""

    start: Callable[[], object]
    restarted: Callable[[], AbstractContextManager[None]]


def follow_child_processes(recorder: Recorder, patches: Patches, activation: Activation) -> None:
    submit = partial(_submit, activation)
    if described := os.environ.get(PARENT_VARIABLE):
        with contained(f"reading {PARENT_VARIABLE}"):
            parent = msgspec.json.decode(described, type=Parent)
            recorder.inherited, recorder.inherited_labels = parent.adopted_by(recorder), parent.labels
            recorder.commands = parent.within
    if commands := os.environ.get(COMMANDS_VARIABLE):
        recorder.commands = f"{recorder.commands},{commands}".lstrip(",")
    recorder.io_awaits_a_step = bool(described or commands)

    def patch_process(module: ModuleType) -> None:
        patches.wrap(module, "BaseProcess.start", partial(_start_process, activation))
        patches.wrap(module, "BaseProcess._bootstrap", _bootstrap_process)

    def patch_cooperative(module: ModuleType) -> None:
        if module.Popen is not subprocess.Popen:  # else the program has patched already
            patches.wrap(module, "Popen.__init__", _popen)

    def patch_pool(module: ModuleType) -> None:
        for method in ("apply_async", "_map_async", "imap", "imap_unordered"):
            patches.wrap(module, f"Pool.{method}", submit)
        patches.wrap(module, "Pool.terminate", _terminate_pool)

    patches.wrap(subprocess, "Popen.__init__", _popen)
    _record_commands(patches)
    patches.when_imported("gevent.subprocess", patch_cooperative)
    patches.when_imported("eventlet.green.subprocess", patch_cooperative)
    patches.when_imported("multiprocessing.process", patch_process)
    patches.when_imported("multiprocessing.pool", patch_pool)
    patches.when_imported("multiprocessing.forkserver", lambda module: patches.wrap(module, "main", _serve_forks))
    patches.when_imported(
        "concurrent.futures.process", lambda module: patches.wrap(module, "ProcessPoolExecutor.submit", submit)
    )


def _record_commands(common: Patches) -> None:
    patches = Patches(common.library)  # of their own, since one set of patches hooks a module only once
    common.on_undo.append(patches.undo)

    @cache
    def commands() -> Commands:  # most programs run none
        from lumen_otel.integrations.commands.starting import Commands

        return Commands(patches)

    def patch_unfollowed(starter: str, module: ModuleType) -> None:
        from lumen_otel.integrations.commands.asking import unfollowed_popen

        patches.wrap(module, "Popen._execute_child", partial(unfollowed_popen, starter))

    def patch_uvloop(module: ModuleType) -> None:
        from lumen_otel.integrations.commands.asking import unfollowed_by_uvloop

        patches.wrap(module, "Loop.subprocess_exec", unfollowed_by_uvloop)
        patches.wrap(module, "Loop.subprocess_shell", unfollowed_by_uvloop)

    def patch_spawn(starter: str, path: str, position: int, name: str, module: ModuleType) -> None:
        def spawn(*call: Any) -> Any:
            from lumen_otel.integrations.commands.asking import unfollowed_spawn

            return unfollowed_spawn(starter, position, name, *call)

        patches.wrap(module, path, spawn)

    if sys.platform == "win32":
        patch_unfollowed("Windows", subprocess)
    else:
        for path in {"posix_spawn", "posix_spawnp"}.intersection(vars(os)):
            patch_spawn("os.posix_spawn", path, 1, "argv", os)
        patch_spawn("os.spawn", "_spawnvef", 2, "args", os)
        patches.when_imported("pty", partial(patch_spawn, "pty.spawn", "spawn", 0, "argv"))
        patches.when_imported("ptyprocess", partial(patch_spawn, "pexpect", "PtyProcess.spawn", 0, "argv"))
        patches.wrap(os, "system", lambda *call: commands().system(*call))
        if subprocess.Popen.__module__ == "subprocess":  # else it is gevent's
            patches.wrap(subprocess, "Popen._execute_child", lambda *call: commands().execute_child(*call))
    patches.when_imported("gevent.subprocess", partial(patch_unfollowed, "gevent"))
    patches.when_imported("uvloop", patch_uvloop)
    patches.when_imported(
        "tempfile", lambda module: patches.wrap(module, "_RandomNameSequence.__next__", remember_temporary_name)
    )


def parent_here(*, shares_implicit_run: bool, command: object = None) -> Parent | None:
    recorder, context = current.recorder, otel_context.get_current()
    if recorder is None:
        return None
    with contained("passing the run to a child process"):
        ours, ids = span_in(context) or recorder.inherited, otel_trace.get_current_span(context).get_span_context()
        if ours is None and not ids.is_valid and (unit := recorder.unit_in(context)) and not _is_harmless(command):
            ours = unit.root if unit.ended_ns else unit.root_in(recorder)
        is_implicit = not ids.is_valid and ours is None
        if is_implicit and not (shares_implicit_run or recorder.implicit_run.spans_command):
            return None
        if is_implicit and _is_harmless(command):
            return None
        ours = recorder.implicit_run.root() if is_implicit else ours
        if ours is not None:
            ours.starts_a_process()
            ids = ids if ids.is_valid else ours.span.get_span_context()
        labels = recorder.destination.masker.labels(recorder.inherited_labels.overlaid(labels_in(context)))
        if ours is not None and ours.is_never_current:  # its default tags are in no context
            labels = ours.labels.overlaid(labels)
        trace_id = f"{ids.trace_id:032x}"
        limits = ours.limits if ours is not None and ours.trace_id == trace_id else LimitScope(trace_id)
        digests = (ours or recorder).destination.masker.name_digests
        run_clock = clock_of(ids.trace_id)
        run_clock.is_shared = True
        return Parent(
            trace_id,
            f"{ids.span_id:016x}",
            int(ids.trace_flags),
            labels,
            is_implicit,
            *limits,
            clock=shared_clock(run_clock.shift_ns),
            records_io=records_io_under(ours),
            within=str(context.get(WITHIN_KEY, "")),
            name_digests={name: digests[name] for name in (labels.user_id, labels.agent) if name and name in digests},
        )
    return None


def _is_harmless(command: object) -> bool:
    """A library's look at the machine makes no run."""
    from lumen_otel.recording.callers import is_harmless_command

    words = command if isinstance(command, list | tuple) else [command]
    return command is not None and is_harmless_command([str(word) for word in words])


def _popen(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
    if active_call.get() is not None:  # the SDK asking what system this is, or running a credential helper
        return wrapped(*args, **kwargs)
    env = kwargs.get("env")
    # An environment that the program built from nothing stays exactly as built.
    inherits = len(args) <= _POPEN_ENV_POSITION and (env is None or (type(env) is dict and "LUMEN_TRACE_DIR" in env))
    command = args[0] if args else kwargs.get("args")
    if (inherits or env is os.environ) and (parent := parent_here(shares_implicit_run=False, command=command)):
        described = json.dumps(msgspec.to_builtins(parent))
        if len(described) > _MAX_VARIABLE_CHARS:
            described = json.dumps(msgspec.to_builtins(msgspec.structs.replace(parent, labels=Labels())))
        if env is None and callable(preexec_fn := kwargs.get("preexec_fn")):
            return wrapped(
                *args, **{**kwargs, "preexec_fn": SettingVariables(preexec_fn, {PARENT_VARIABLE: described})}
            )
        kwargs = {**kwargs, "env": {**(real_environment() if env is None else env), PARENT_VARIABLE: described}}
    return wrapped(*args, **kwargs)


class _Handover:
    """Unpickled in a spawned child before its target runs, which is when recording must start there."""

    def __init__(self, parent: Parent, activation: Activation) -> None:
        self.parent = parent
        self.activation = activation
        self._context: Context | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if current.recorder is None:
            self.activation.start()

    def context(self) -> Context:
        """Kept, since the items of a pool's chunk share one handover, and most record nothing."""
        if self._context is None:
            self._context = self._adopted()
        return self._context

    def forget_context(self) -> None:
        self._context = None

    def _adopted(self) -> Context:
        if current.recorder is not None:
            with contained("joining the parent process's run"):
                current.recorder.io_awaits_a_step = False  # a replay starts it again, whether it has steps or not
                return self.parent.context_in(current.recorder)
        return Context()


class _ProcessHandover(_Handover):
    """With the settings that have changed since the fork server started, whose environment its children have."""

    servers_variables: ClassVar[dict[str, str]] = {}  # empty if it started while Lumen was off

    def __getstate__(self) -> dict[str, Any]:
        changes: dict[str, str | None] = {}
        with contained("passing the settings to a child process"):
            if getattr(sys.modules["multiprocessing.context"].get_spawning_popen(), "method", None) == "forkserver":
                now = _recording_variables()
                if sys.modules["multiprocessing.forkserver"]._forkserver._forkserver_pid is None:  # it starts next
                    _ProcessHandover.servers_variables = now
                changes = {name: now.get(name) for name, _ in now.items() ^ self.servers_variables.items()}
        return {**vars(self), "changes": changes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        changes = state.pop("changes")
        if any(os.environ.get(name) != value for name, value in changes.items()):
            wanted = _recording_variables() | changes  # before the restart undoes what `instrument()` has set here
            with contained("taking the parent process's settings"), state["activation"].restarted():
                for name, value in wanted.items():
                    os.environ.pop(name, None)
                    if value is not None:
                        os.environ[name] = value
        super().__setstate__(state)


def _recording_variables() -> dict[str, str]:
    variables = os.environ.copy().items()
    return {name: value for name, value in variables if name.startswith(_OUR_PREFIXES) or value == PLACEHOLDER_KEY}


def _start_process(activation: Activation, wrapped: Callable[..., Any], process: Any, args: Any, kwargs: Any) -> Any:
    if parent := parent_here(shares_implicit_run=True):
        process._lumen_handover = _ProcessHandover(parent, activation)
    return wrapped(*args, **kwargs)


def _bootstrap_process(wrapped: Callable[..., Any], process: Any, args: Any, kwargs: Any) -> Any:
    handover = vars(process).pop("_lumen_handover", None)
    try:
        return wrapped(*args, **kwargs) if handover is None else run_in(handover.context(), wrapped, *args, **kwargs)
    finally:
        current.close()  # the child leaves by os._exit, which runs no exit handler


def _serve_forks(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
    """In a resume, a process that forks joins the run. A fork server only forks for others, and outlives them."""
    if current.recorder is not None and current.recorder.implicit_run.spans_command:
        run = current.recorder.implicit_run
        run.spans_command = False
        fork.register(fork.Part.FORK_SERVER, in_child=partial(setattr, run, "spans_command", True))
    return wrapped(*args, **kwargs)


def _submit(activation: Activation, wrapped: Callable[..., Any], pool: Any, args: Any, kwargs: Any) -> Any:
    task: Callable[..., Any]
    function = args[0] if args else kwargs.get("func")
    if function is None:
        return wrapped(*args, **kwargs)
    if is_a(pool, "ThreadPool"):
        task = partial(run_in, otel_context.get_current(), function)
    elif parent := parent_here(shares_implicit_run=True):
        task = partial(_run_task, _Handover(parent, activation), function)
        pool._lumen_had_tasks = True
    else:
        task = function
    return wrapped(task, *args[1:], **kwargs) if args else wrapped(**{**kwargs, "func": task})


def _run_task(handover: _Handover, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    recorder = current.recorder
    last_activity_ns = recorder and recorder.last_activity_ns
    idle_workers.task_begins()
    try:
        return run_in(handover.context(), function, *args, **kwargs)
    finally:
        with contained("ending a pool's task"):  # a pool kills its idle workers
            has_recorded = recorder is not None and recorder.last_activity_ns != last_activity_ns
            if recorder is not None and has_recorded:
                handover.forget_context()
                recorder.implicit_run.end()
            idle_workers.task_ended(has_recorded=has_recorded)


def _terminate_pool(wrapped: Callable[..., Any], pool: Any, args: Any, kwargs: Any) -> Any:
    """Leaving `with Pool()` kills the workers, so their files are finished here."""
    recorder = current.recorder
    if recorder is None or not vars(pool).pop("_lumen_had_tasks", False):
        return wrapped(*args, **kwargs)
    from lumen_otel.storage.recovery import settle_dead_writers

    idle_workers.before_terminating()
    result = wrapped(*args, **kwargs)
    with contained("finishing the files of a pool's workers"):
        settle_dead_writers(recorder.destination.layout)
    return result
