"""Raise a refusal again from the frameworks that catch every error and give it to the program as the answer."""

from __future__ import annotations

import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType, ModuleType
from typing import Any

from lumen_otel.core.system.own_code import is_programs_own
from lumen_otel.errors import StepRefusedError
from lumen_otel.integrations.foreign import defines
from lumen_otel.integrations.patching import Patches
from lumen_otel.recording import current
from lumen_otel.recording.gates import last_refusal

_AGNO_METHODS = ("run", "arun", "continue_run", "acontinue_run", "print_response", "aprint_response")
_ENTRANCES = {
    "agno.agent.agent": [f"Agent.{method}" for method in _AGNO_METHODS],
    "agno.team.team": [f"Team.{method}" for method in _AGNO_METHODS],
    "agno.workflow.workflow": [f"Workflow.{method}" for method in _AGNO_METHODS],
    "griptape.structures.structure": ["Structure.run", "Structure.run_stream"],
}


def raise_swallowed_refusals(patches: Patches) -> None:
    def patch(paths: list[str], module: ModuleType) -> None:
        for path in paths:
            if defines(module, path):
                patches.wrap(module, path, _enter)

    for module, paths in _ENTRANCES.items():
        patches.when_imported(module, partial(patch, paths))


def _enter(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
    """Only for the program itself: the framework's own callers, such as its server, expect the error as an answer."""
    caller = sys._getframe(1)
    while caller.f_back is not None and str(caller.f_globals.get("__name__")).startswith("wrapt"):
        caller = caller.f_back
    if current.recorder is None or not current.recorder.gates or not is_programs_own(caller.f_globals):
        return wrapped(*args, **kwargs)
    refusals: list[StepRefusedError] = []
    with _noting(refusals):
        result = wrapped(*args, **kwargs)
    _raise_any(refusals)
    if type(result) is CoroutineType:
        return _awaited(result, refusals)
    if type(result) is GeneratorType:
        return _iterated(result, refusals)
    return _iterated_async(result, refusals) if type(result) is AsyncGeneratorType else result


@contextmanager
def _noting(refusals: list[StepRefusedError]) -> Iterator[None]:
    outer = last_refusal.get()
    last_refusal.set(refusals)
    try:
        yield
    finally:
        last_refusal.set(outer)  # not by a token, since a dropped coroutine is closed in another context


def _raise_any(refusals: list[StepRefusedError]) -> None:
    if refusals:
        raise refusals.pop()


async def _awaited(work: Awaitable[Any], refusals: list[StepRefusedError]) -> Any:
    with _noting(refusals):
        result = await work
    _raise_any(refusals)
    return result


def _iterated(events: Generator[Any, None, None], refusals: list[StepRefusedError]) -> Generator[Any, None, None]:
    try:
        while True:
            with _noting(refusals):
                event = next(events)
            yield event
    except StopIteration:
        pass
    finally:
        events.close()
    _raise_any(refusals)


async def _iterated_async(
    events: AsyncGenerator[Any, None], refusals: list[StepRefusedError]
) -> AsyncGenerator[Any, None]:
    try:
        while True:
            with _noting(refusals):
                event = await anext(events)
            yield event
    except StopAsyncIteration:
        pass
    finally:
        await events.aclose()
    _raise_any(refusals)
