"""Give each new task and thread a lane, so that it gets its own values back in whatever order they run."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any

from lumen_otel.core.faults import contained
from lumen_otel.integrations.foreign import is_a
from lumen_otel.integrations.patching import Patches
from lumen_otel.recording.chance.lanes import Lane, current_lane
from lumen_otel.recording.chance.log import log_of
from lumen_otel.recording.otel_compat import get_context
from lumen_otel.recording.steps.io_call import io_recorder


def follow_lanes(patches: Patches) -> None:
    seams = (
        ("asyncio.base_events", "BaseEventLoop.create_task", _create_task),
        ("uvloop", "Loop.create_task", _create_task),
        ("trio", "Nursery.start_soon", _start_soon),
        ("threading", "Thread.start", _start_thread),
        ("concurrent.futures.thread", "ThreadPoolExecutor.submit", _submit),
    )
    for module, path, wrapper in seams:
        patches.when_imported(module, partial(patches.wrap_hot, path=path, wrapper=wrapper))


def _new_lane(work: Any) -> Lane:
    """They are numbered by what they run, so a library's tasks leave the program's numbers alone."""
    with contained("following a task"):
        context = get_context()
        if (recorder := io_recorder(context)) is not None:
            log = log_of(recorder)
            name = getattr(work.func if type(work) is partial else work, "__name__", "")
            return log.lane_of(log.owner_in(context))[1].child(name if type(name) is str else "")
    return Lane(None, "")


def _in_lane(lane: Lane, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = current_lane.set(lane)
    try:
        return function(*args, **kwargs)
    finally:
        current_lane.reset(token)


def _create_task(wrapped: Callable[..., Any], loop: Any, args: Any, kwargs: Any) -> Any:
    if not args or not loop.is_running():  # the task of `asyncio.run` is its caller going on
        return wrapped(*args, **kwargs)
    token = current_lane.set(_new_lane(args[0]))
    try:
        return wrapped(*args, **kwargs)
    finally:
        current_lane.reset(token)


def _start_soon(wrapped: Callable[..., Any], nursery: Any, args: Any, kwargs: Any) -> Any:
    return _in_lane(_new_lane(args[0] if args else None), wrapped, *args, **kwargs)


def _start_thread(wrapped: Callable[..., Any], thread: Any, args: Any, kwargs: Any) -> Any:
    if thread.ident is None:
        run, is_its_own = thread.run, "run" in vars(thread)
        lane = _new_lane(getattr(thread, "_target", None) or type(thread))

        def run_in_lane() -> None:
            # This function refers to the thread, which would otherwise have to wait for the collector.
            vars(thread).update(run=run) if is_its_own else vars(thread).pop("run", None)
            current_lane.set(lane)
            run()

        thread.run = run_in_lane
    return wrapped(*args, **kwargs)


def _submit(wrapped: Callable[..., Any], pool: Any, args: Any, kwargs: Any) -> Any:
    if not args or is_a(pool, "InterpreterPoolExecutor"):
        return wrapped(*args, **kwargs)
    work, lane = args[0], _new_lane(args[0])
    runner = work.func if type(work) is partial else work
    if type(context := getattr(runner, "__self__", None)) is Context:  # as from `asyncio.to_thread`
        with suppress(RuntimeError):  # it is in use
            context.run(current_lane.set, lane)
    return wrapped(partial(_in_lane, lane, work), *args[1:], **kwargs)
