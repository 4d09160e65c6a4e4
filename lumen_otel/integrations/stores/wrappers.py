"""Put each call of a store's method to the recorder, and in a rerun to its rules."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from opentelemetry import context as otel_context

from lumen_otel.core.faults import contained
from lumen_otel.integrations.patching import Wrapper
from lumen_otel.integrations.stores.calls import Steps, Store, StoreCall, Work
from lumen_otel.integrations.stores.subclasses import Methods
from lumen_otel.recording import current
from lumen_otel.recording.gates import fail_closed
from lumen_otel.recording.step_requests import RecordedResponse
from lumen_otel.recording.steps.io_call import io_recorder
from lumen_otel.recording.steps.parameters import argument_namer
from lumen_otel.recording.steps.wrapping import run, run_async

if TYPE_CHECKING:
    from lumen_otel.integrations.stores.rerun import Rerun

_STARTING = "starting a call of a store"


def methods_of(store: Store) -> Methods:
    return {method: partial(_wrapper, store, method) for method in (*store.reads, *store.writes)}


def rerun_in_force() -> Rerun | None:
    """None outside a replay, a fork or a resume."""
    recorder = current.recorder
    if recorder is None or not any(gate.is_replay for gate in recorder.gates):
        return None
    from lumen_otel.integrations.stores.rerun import Rerun

    return Rerun.of(recorder)


def _wrapper(store: Store, method: str, function: Callable[..., Any]) -> Wrapper:
    by_name = argument_namer(function)

    def begin(instance: Any, args: Any, kwargs: Any) -> StoreCall | None:
        context = otel_context.get_current()
        recorder = io_recorder(context)
        with contained(_STARTING):
            if recorder is None:
                if store.holds == "index" and (rerun := rerun_in_force()):
                    rerun.check_is_indexed(f"{type(instance).__name__}.{store.title(method)}")
                return None
            arguments = by_name((instance, *args), kwargs)
            if not store.covers(instance, arguments, is_write=store.is_write(method, arguments)):
                return None
            return StoreCall(recorder, store, instance, method, arguments, context)
        fail_closed([gate for gate in recorder.gates if gate.is_replay] if recorder else (), _STARTING)
        return None

    def steps(call: StoreCall, work: Work, served: RecordedResponse | None = None) -> Steps:
        rerun = rerun_in_force()
        if rerun is None:
            return (yield work)
        return (yield from rerun.unanswered(call, work) if served is None else rerun.answered(call, work, served))

    def plain(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
        work = partial(wrapped, *args, **kwargs)
        if (call := begin(instance, args, kwargs)) is None:
            return work()
        return run(call, lambda: _drive(steps(call, work)), lambda served: _drive(steps(call, work, served)))

    async def awaited(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
        work = partial(wrapped, *args, **kwargs)
        if (call := begin(instance, args, kwargs)) is None:
            return await work()
        call.is_async = True
        return await run_async(
            call, lambda: _drive_async(steps(call, work)), lambda served: _drive_async(steps(call, work, served))
        )

    return awaited if inspect.iscoroutinefunction(function) else plain


def _drive(steps: Steps) -> Any:
    result = None
    while True:
        try:
            work = steps.send(result)
        except StopIteration as done:
            return done.value
        result = work()


async def _drive_async(steps: Steps) -> Any:
    result = None
    while True:
        try:
            work = steps.send(result)
        except StopIteration as done:
            return done.value
        result = work()
        if inspect.isawaitable(result):
            result = await result
