"""`instrument()` and `uninstrument()`."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import Any, cast

from opentelemetry.trace import TracerProvider

from lumen_otel.core import faults
from lumen_otel.core.config import FILE_VARIABLE, Settings, exports_content, may_set_limits, nearest_file
from lumen_otel.core.system import fork
from lumen_otel.core.system.clock import CLOCK_VARIABLE, shared_clock
from lumen_otel.distro import provider
from lumen_otel.distro.empty_command import report_at_exit
from lumen_otel.distro.export.spans import export
from lumen_otel.distro.hosts.celery import follow_celery_workers
from lumen_otel.distro.hosts.child_processes import Activation, follow_child_processes
from lumen_otel.distro.hosts.gevent_eventlet import follow_monkey_patching
from lumen_otel.distro.hosts.greenlets import follow_greenlets
from lumen_otel.distro.hosts.queues import follow_queues
from lumen_otel.distro.hosts.servers import follow_requests
from lumen_otel.distro.hosts.threads import follow_threads
from lumen_otel.distro.hosts.uwsgi import follow_uwsgi
from lumen_otel.distro.launch_command import command_variable, own_words
from lumen_otel.distro.limits import enforce_limits
from lumen_otel.distro.metrics.setup import configure_metrics, follow_meter_provider, stop_metrics
from lumen_otel.integrations.chance.draws import follow_chance
from lumen_otel.integrations.connections import watch_connections
from lumen_otel.integrations.error_answers import raise_swallowed_refusals
from lumen_otel.integrations.frameworks import FRAMEWORKS, instrument_framework
from lumen_otel.integrations.http.clients import instrument_http
from lumen_otel.integrations.http.sdks import instrument_sdk
from lumen_otel.integrations.inputs.command import keep_command
from lumen_otel.integrations.inputs.stdin import keep_standard_input
from lumen_otel.integrations.langchain import instrument_langchain, instrument_langgraph
from lumen_otel.integrations.patching import Patches
from lumen_otel.integrations.stores.install import instrument_stores
from lumen_otel.integrations.tools.install import follow_tools
from lumen_otel.recording import current, exit_status
from lumen_otel.recording.program import COMMAND_VARIABLE, PID_VARIABLE, PLAN_VARIABLE, command_id
from lumen_otel.recording.recorder import Recorder

# Each gets its own patches, and those that last as long as any integration does.
INTEGRATIONS: dict[str, Callable[[Patches, Patches], None]] = {
    "openai": partial(instrument_sdk, "openai"),
    "anthropic": partial(instrument_sdk, "anthropic"),
    "http": instrument_http,
    "langchain": instrument_langchain,
    "langgraph": instrument_langgraph,
    **{name: partial(instrument_framework, name) for name in FRAMEWORKS},
}


class _State:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.has_been_asked = False
        self.common: Patches | None = None
        self.libraries: dict[str, Patches] = {}
        self.replaced_variables: dict[str, str | None] = {}


_state = _State()
current.after_close.append(export.drain)


def instrument(
    *libraries: str,
    trace_dir: str | os.PathLike[str] | None = None,
    content_capture: str | None = None,
    redact: Collection[str] | None = None,
    otlp_endpoint: str | None = None,
    tracer_provider: TracerProvider | None = None,
) -> dict[str, bool]:
    """Record this process from now on. Calling it again is harmless.

    With no names, every supported library is recorded. Returns, for each, whether it is installed and recorded.
    """
    if unknown := [name for name in libraries if name not in INTEGRATIONS]:
        raise ValueError(f"Lumen cannot instrument {unknown[0]!r}; it knows {', '.join(INTEGRATIONS)}")
    names = libraries or tuple(INTEGRATIONS)
    arguments = {
        "trace_dir": trace_dir,
        "content_capture": content_capture,
        "redact": redact,
        "otlp_endpoint": otlp_endpoint,
    }
    activate(names, tracer_provider, **{name: value for name, value in arguments.items() if value is not None})
    return {name: name in _state.libraries and _is_installed(name) for name in names}


def _is_installed(library: str) -> bool:
    if library in FRAMEWORKS:  # by its distribution: programs have modules of their own called `agents`
        return any(distributions(name=FRAMEWORKS[library].distribution))
    module = "langchain_core" if library == "langchain" else library
    return module in sys.modules or find_spec(module) is not None


def uninstrument() -> None:
    """Stop recording: end open steps, write everything out, and remove every patch."""
    with _state.lock:
        _state.has_been_asked = True
        current.stop()
        exit_status.watch(False)
        export.configure(None)
        stop_metrics()
        deactivate(*_state.libraries)
        if _state.common is not None:
            _state.common.undo()
            _state.common = None
        while _state.replaced_variables:
            name, value = _state.replaced_variables.popitem()
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


def activate(libraries: Collection[str], tracer_provider: TracerProvider | None = None, **arguments: Any) -> None:
    with _state.lock, faults.contained("starting"), _warning_of_limits():
        _state.has_been_asked = True
        if _state.common is None or arguments:
            settings, settings_loaded = current.usable_settings(**arguments)
            if not settings.enabled and PLAN_VARIABLE not in os.environ:  # a replay must never go live unasked
                if settings.has_limits:
                    faults.report("limits off", "a limit is set, but Lumen is switched off and does not enforce it.")
                return
            if os.environ.get(PID_VARIABLE) == str(os.getpid()) and (command := command_id()):
                report_at_exit(settings.trace_dir, command)
            plan = os.environ.get(PLAN_VARIABLE)
            recorder = current.start(settings, settings_loaded) if plan is None else _start_replay(plan, settings)
            recorder.exports_content = settings_loaded and exports_content()
            _pass_to_children(settings, arguments)
            with faults.contained("setting up the export"):
                export.configure(settings if recorder.exports else None)
            if _state.common is None:
                with faults.contained("setting up the tracer provider"):  # the record and the limits need none
                    provider.connect(tracer_provider)
                _state.common = _patch_runtime(recorder)
            configure_metrics()
        if current.recorder is not None:
            current.recorder.is_automatic = True
            enforce_limits(current.recorder)
        if tracer_provider is not None:
            provider.connect(tracer_provider)
        if "langgraph" in libraries:  # a graph's tools and models are LangChain's
            libraries = [*libraries, "langchain"]
        if PLAN_VARIABLE in os.environ:
            libraries = INTEGRATIONS
            _patch_for_replay()
        for name in libraries:
            if name not in _state.libraries:
                _state.libraries[name] = Patches(name)
                INTEGRATIONS[name](_state.libraries[name], _state.common)
                instrument_stores(name, _state.libraries[name])


def _patch_for_replay() -> None:
    """As one of the libraries, so that it ends with a `borrowed` block."""
    from lumen_otel.integrations.drivers import watch_drivers
    from lumen_otel.integrations.handover.install import prepare_app

    if "drivers" not in _state.libraries:
        _state.libraries["drivers"] = Patches("a driver")
        watch_drivers(_state.libraries["drivers"])
        prepare_app(_state.libraries["drivers"].beside())


@contextmanager
def _warning_of_limits() -> Iterator[None]:
    try:
        yield
    except Exception:
        if may_set_limits():
            faults.report("limits off", "a limit may be set, but Lumen failed to start and may not enforce it.")
        raise


def deactivate(*libraries: str) -> None:
    with _state.lock:
        for name in libraries:
            if patches := _state.libraries.pop(name, None):
                patches.undo()


@contextmanager
def borrowed(start_recorder: Callable[[], object]) -> Iterator[None]:
    """Within the block every library is patched and another recorder has their steps. Afterwards all is as it was."""
    with _state.lock:
        previous, current.recorder = current.recorder, None
        was_on, was_asked, libraries = _state.common is not None, _state.has_been_asked, set(_state.libraries)
    try:
        start_recorder()
        activate(INTEGRATIONS)
        yield
    finally:
        with _state.lock:
            current.stop()
            if was_on:
                deactivate(*(set(_state.libraries) - libraries))
            else:
                uninstrument()
            current.recorder, _state.has_been_asked = previous, was_asked


@contextmanager
def restarted() -> Iterator[None]:
    """If Lumen is on, it is off within the block, and then reads its settings afresh."""
    with _state.lock:
        recorder, libraries = current.recorder, tuple(name for name in _state.libraries if name in INTEGRATIONS)
        if recorder is not None:
            uninstrument()
        yield
        if recorder is not None:
            activate(libraries, cast("TracerProvider | None", recorder.provider))


def recorder_on_demand() -> Recorder | None:
    """For `trace()`, whose total would be a wrong zero if nothing were recording."""
    with _state.lock:  # another thread may be half-way through switching it on
        if not _state.has_been_asked:
            activate(INTEGRATIONS)
        return current.recorder


def join_pending_replay() -> None:
    """Without PYTHONPATH or `lumen_otel.pth`, as from a bare checkout, Lumen has not loaded and would go live."""
    if PLAN_VARIABLE in os.environ and current.recorder is None:
        recorder_on_demand()


def recorder_for_marked_runs() -> Recorder | None:
    """For `LumenTracer`. If nothing else has switched Lumen on, only the runs that it is passed to are recorded."""
    with _state.lock:
        was_asked, was_automatic = _state.has_been_asked, current.recorder is not None and current.recorder.is_automatic
        activate(INTEGRATIONS)
        _state.has_been_asked = was_asked
        if current.recorder is not None:
            current.recorder.is_automatic = was_automatic
        return current.recorder


def _start_replay(plan: str, settings: Settings) -> Recorder:
    from lumen_otel.replay.install import join_replay

    return join_replay(plan, settings)


def _patch_runtime(recorder: Recorder) -> Patches:
    patches = Patches("Python")
    follow_threads(patches)
    with faults.contained("following chance"):
        follow_chance(patches)
    follow_greenlets(patches)
    follow_queues(patches)
    follow_monkey_patching(patches)
    follow_celery_workers(patches)
    follow_requests(patches)
    follow_uwsgi(recorder)
    follow_meter_provider(patches)
    watch_connections(patches)
    keep_command(patches)
    keep_standard_input(patches)
    raise_swallowed_refusals(patches)
    follow_tools(recorder.destination.settings, patches)
    follow_child_processes(recorder, patches, Activation(start=instrument, restarted=restarted))
    patches.wrap(sys, "exit", exit_status.watch_exit)
    patches.wrap(signal, "raise_signal", current.close_before_dying)
    return patches


def _pass_to_children(settings: Settings, arguments: Collection[str]) -> None:
    """A child may run in another directory, and must record to the same place under the same rules."""
    variables = {"LUMEN_TRACE_DIR": settings.trace_dir, CLOCK_VARIABLE: shared_clock()}
    variables[COMMAND_VARIABLE] = os.environ.get(COMMAND_VARIABLE) or command_variable(own_words())
    if file := nearest_file():
        variables[FILE_VARIABLE] = str(file)
    for name in arguments:
        value = getattr(settings, name)
        variables[f"LUMEN_{name.upper()}"] = (",".join(value) or "none") if name == "redact" else str(value)
    for name, value in variables.items():
        _state.replaced_variables.setdefault(name, os.environ.get(name))
        os.environ[name] = value


def _after_fork() -> None:
    _state.lock = threading.RLock()


fork.register(fork.Part.ACTIVATION, in_child=_after_fork)
