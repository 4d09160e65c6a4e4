"""Adding to a search index: its embeddings are marked as such, and a replay leaves all of it out."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from opentelemetry import context as otel_context

from lumen_otel.core.faults import contained
from lumen_otel.core.model import attributes as names
from lumen_otel.integrations.patching import Wrapper
from lumen_otel.integrations.stores.calls import Work
from lumen_otel.integrations.stores.wrappers import rerun_in_force
from lumen_otel.recording.open_span import restore
from lumen_otel.recording.recorder import WITHIN_KEY
from lumen_otel.recording.steps.io_call import io_recorder
from lumen_otel.recording.steps.parameters import argument_namer
from lumen_otel.recording.steps.vectors import is_indexing

StandIn = Callable[[dict[str, Any]], Any]  # the result of a call that is not made, from its arguments


def indexing(stand_in: StandIn) -> Callable[[Callable[..., Any]], Wrapper]:
    return partial(_wrapper, stand_in, skips_indexing)


def saving() -> Callable[[Callable[..., Any]], Wrapper]:
    """An index that a replay has left empty must not take the place of the one on disk."""
    return partial(_wrapper, lambda arguments: None, _has_skipped_indexing)


def skips_indexing() -> bool:
    with contained("deciding on indexing"):
        rerun = rerun_in_force()
        return rerun is not None and io_recorder(otel_context.get_current()) is not None and rerun.skips_indexing()
    return False


def _put_off(store: object, work: Work | None) -> None:
    """A trial may need the index after all, and can build one that dies with the process."""
    if (rerun := rerun_in_force()) is not None:
        rerun.put_off.append(work if type(store).__name__ == "InMemoryVectorStore" else None)


def _has_skipped_indexing() -> bool:
    rerun = rerun_in_force()
    return rerun is not None and rerun.has_skipped_indexing


@contextmanager
def marked() -> Iterator[None]:
    context = otel_context.get_current()
    if (recorder := io_recorder(context)) is None or is_indexing(context):
        yield
        return
    within = f"{context.get(WITHIN_KEY) or recorder.commands},{names.INDEXING}".lstrip(",")
    token = otel_context.attach(otel_context.set_value(WITHIN_KEY, within, context))
    try:
        yield
    finally:
        restore(token)


def _wrapper(stand_in: StandIn, is_skipped: Callable[[], bool], function: Callable[..., Any]) -> Wrapper:
    by_name = argument_namer(function)

    def plain(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
        if is_skipped():
            _put_off(instance, partial(wrapped, *args, **kwargs))
            return stand_in(by_name((instance, *args), kwargs))
        with marked():
            return wrapped(*args, **kwargs)

    async def awaited(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
        if is_skipped():
            _put_off(instance, None)
            return stand_in(by_name((instance, *args), kwargs))
        with marked():
            return await wrapped(*args, **kwargs)

    return awaited if inspect.iscoroutinefunction(function) else plain
