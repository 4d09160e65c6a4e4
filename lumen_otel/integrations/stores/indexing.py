"""Adding to a search index: its embeddings are marked as such, and a replay leaves all of it out."""

from __future__ import annotations

import hashlib
import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from opentelemetry import context as otel_context

from lumen_otel.core.faults import contained
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.values import to_json
from lumen_otel.integrations.patching import Wrapper
from lumen_otel.integrations.stores.calls import Work
from lumen_otel.integrations.stores.wrappers import rerun_in_force
from lumen_otel.recording.open_span import restore
from lumen_otel.recording.recorder import WITHIN_KEY
from lumen_otel.recording.step_requests import IoRequest
from lumen_otel.recording.steps.io_call import IoCall, IoResult, io_recorder
from lumen_otel.recording.steps.parameters import argument_namer
from lumen_otel.recording.steps.vectors import is_indexing

_is_adding: ContextVar[bool] = ContextVar("lumen_is_adding", default=False)  # one method calls another

StandIn = Callable[[dict[str, Any]], Any]  # the result of a call that is not made, from its arguments


def indexing(stand_in: StandIn) -> Callable[[Callable[..., Any]], Wrapper]:
    return partial(_wrapper, stand_in, skips_indexing)


def adding(stand_in: StandIn) -> Callable[[Callable[..., Any]], Wrapper]:
    """For LangChain's `add_texts` and its kin, which would give a store that outlives a crash each document twice."""

    def wrapper_for(function: Callable[..., Any]) -> Wrapper:
        index, by_name = indexing(stand_in)(function), argument_namer(function)

        def plain(wrapped: Callable[..., Any], store: Any, args: Any, kwargs: Any) -> Any:
            with _Addition(store, lambda: by_name((store, *args), kwargs)) as addition:
                addition.ids = addition.ids or index(wrapped, store, args, kwargs)
            return addition.ids

        async def awaited(wrapped: Callable[..., Any], store: Any, args: Any, kwargs: Any) -> Any:
            with _Addition(store, lambda: by_name((store, *args), kwargs)) as addition:
                addition.ids = addition.ids or await index(wrapped, store, args, kwargs)
            return addition.ids

        return awaited if inspect.iscoroutinefunction(function) else plain

    return wrapper_for


class _Addition:
    """Records the ids that documents were given. The work's own requests and embeddings are recorded beside it."""

    def __init__(self, store: Any, arguments: Callable[[], dict[str, Any]]) -> None:
        self.ids: Any = None  # from the start, if an earlier attempt added them and the store has them
        self._call: IoCall | None = None
        context = otel_context.get_current()
        if _is_adding.get() or skips_indexing() or (recorder := io_recorder(context)) is None:
            return
        rerun = rerun_in_force()
        if rerun is not None and not rerun.may_write:
            return
        with contained("recording an addition to an index"):
            if (fields := _digest_of(next(iter(arguments().values()), None))) is None:
                return
            name, target = f"{type(store).__name__}.add", "VectorStore.add"
            request = IoRequest(
                api="io.function", name=name, target=target, fields=fields, is_safe=True, context=context
            )
            self._call = IoCall(recorder, request)
            self._call.note({names.IO_STORE: "index"})
        if self._call is not None and (served := self._call.admit()) is not None and rerun is not None:
            ids = json.loads(served.received.body or b"null") if served.received.error is None else None
            self.ids = ids if rerun.still_has(store, ids or []) else None

    def __enter__(self) -> _Addition:
        self._token = _is_adding.set(True)
        return self

    def __exit__(self, kind: type | None, error: object, traceback: object) -> None:
        restore(self._token)
        if self._call is not None:
            are_ids = type(self.ids) is list and all(type(one) is str for one in self.ids)
            raised = None if kind is None else kind.__qualname__
            self._call.finish(IoResult(body=to_json(self.ids if are_ids else None), error=raised))


def _digest_of(documents: object) -> dict[str, bytes] | None:
    """None for an iterator, which only the store may read."""
    if not isinstance(documents, list | tuple):
        return None
    digest = hashlib.sha256()
    for one in documents:
        text = one[0] if isinstance(one, tuple) else getattr(one, "page_content", one)  # a tuple has its vector too
        digest.update(to_json(str(text)))
    return {"documents": to_json(len(documents)), "sha256": to_json(digest.hexdigest())}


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
