"""The recorder that this process is using, and what happens to it when the process forks or exits."""

from __future__ import annotations

import atexit
import signal
from collections.abc import Callable
from typing import Any

from msgspec.structs import asdict

from lumen_otel.core import faults
from lumen_otel.core.config import (
    ConfigError,
    Settings,
    UnknownLimits,
    cautious_settings,
    load_settings,
    may_set_limits,
)
from lumen_otel.core.system import fork
from lumen_otel.core.system.clock import wall_clock
from lumen_otel.recording import exit_status
from lumen_otel.recording.recorder import Recorder

recorder: Recorder | None = None
after_close: list[Callable[[], None]] = []
before_settling: list[Callable[[Recorder], None]] = []  # a job that was submitted under a limit


def usable_settings(**arguments: Any) -> tuple[Settings, bool]:
    """The settings, and whether they are the user's. A mistake stops the program only if a limit may be set."""
    try:
        return load_settings(**arguments), True
    except (ConfigError, OSError) as error:
        cautious = cautious_settings(arguments.get("trace_dir"))
        if may_set_limits():
            faults.report("settings", f"{error}. A limit may be set, so every step is refused until that is fixed.")
            return UnknownLimits(**asdict(cautious), problem=str(error)), False
        faults.report("settings", f"{error}. Until that is fixed, steps are recorded without content or prices.")
        return cautious, False


def start(settings: Settings, settings_loaded: bool, *, is_silent: bool = False) -> Recorder:
    global recorder
    if recorder is None:
        wall_clock.restart()
        recorder = Recorder(settings, is_silent=is_silent)
    elif recorder.destination.settings != settings:
        recorder.implicit_run.end()
        recorder.implicit_run.limits = None  # or a limit that has just been raised would go on refusing
        recorder.destination = recorder.destination_for(settings)
    recorder.destination.prices_are_known = settings_loaded
    close_first_at_exit()
    with faults.contained("watching for a failing exit"):
        exit_status.watch(True)
    return recorder


def stop() -> None:
    global recorder
    close()
    recorder = None


def close(error: BaseException | None = None) -> None:
    if recorder is not None:
        with faults.contained("closing the record"):
            recorder.close(error)
            for action in after_close:
                action()


def close_first_at_exit() -> None:
    """Exit handlers run newest first, and open spans must end before any tracer provider shuts down."""
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)


def close_before_dying(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
    """Wraps `signal.raise_signal`. Uvicorn shuts down in good order and then dies by it, so no exit handler runs."""
    if args == (signal.SIGTERM,) and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        close()
    return wrapped(*args, **kwargs)


def close_for_good(error: BaseException | None = None) -> None:
    """The process is ending, so any later step closes the record again."""
    if recorder is not None:
        recorder.exiting = True
        close(error)


def _at_exit() -> None:
    close_for_good(exit_status.fatal_error())


def _before_fork() -> None:
    if recorder is not None:
        recorder.before_fork()


def _after_fork_in_child() -> None:
    if recorder is not None:
        recorder.after_fork_in_child()


fork.register(fork.Part.RECORDER, before=_before_fork, in_child=_after_fork_in_child)
