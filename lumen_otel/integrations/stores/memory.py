"""LangGraph's long-term store."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from opentelemetry import context as otel_context

from lumen_otel.integrations.patching import Patches, Wrapper
from lumen_otel.integrations.stores.calls import Steps, Store, StoreCall
from lumen_otel.integrations.stores.subclasses import wrap_subclasses
from lumen_otel.integrations.stores.wrappers import methods_of
from lumen_otel.recording.open_span import restore
from lumen_otel.recording.outside import is_admitted
from lumen_otel.recording.recorder import WITHIN_KEY

Put = tuple[tuple[str, ...], str, Any]  # a namespace, a key, and the value or None


class _Queued(NamedTuple):
    store: Any
    within: str
    is_admitted: bool


_queued: dict[int, _Queued] = {}


class _Memory(Store):
    name, holds = "Store", "memory"
    reads = ("get", "search", "list_namespaces", "aget", "asearch", "alist_namespaces")
    writes = ("put", "delete", "batch", "aput", "adelete", "abatch")

    def title(self, method: str) -> str:
        return method.removeprefix("a")

    def is_write(self, method: str, arguments: Mapping[str, Any]) -> bool:
        return method in self.writes and bool(_puts(arguments))

    def covers(self, instance: Any, arguments: Mapping[str, Any], *, is_write: bool) -> bool:
        is_a_dictionary = not self.is_lasting(instance) and not instance.index_config
        return not (is_write and is_a_dictionary)

    def is_lasting(self, instance: Any) -> bool:
        return type(instance).__module__ != "langgraph.store.memory"

    def reads_back(self, read: StoreCall, write: StoreCall) -> bool:
        asked, written = read.arguments, [(tuple(namespace), key) for namespace, key, _ in _puts(write.arguments)]
        if "key" in asked:
            return (tuple(asked.get("namespace", ())), asked["key"]) in written
        prefix = tuple(asked.get("namespace_prefix", ()))
        return any(namespace[: len(prefix)] == prefix for namespace, _ in written)

    def compared(self, instance: Any, method: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        return {name: value for name, value in arguments.items() if value is not None}

    def is_checkable(self, arguments: Mapping[str, Any]) -> bool:
        """Not a batch that reads too, which would then get no answer."""
        return "key" in arguments or len(_puts(arguments)) == len(next(iter(arguments.values())))

    def lacks(self, call: StoreCall, before: list[Any] | None) -> Steps:
        """A later write may have replaced a value, unless this one was the last."""
        get = call.instance.aget if call.is_async else call.instance.get
        for namespace, key, value in _puts(call.arguments):
            item = yield lambda: get(namespace, key)  # noqa: B023, since it is called at once
            if call.was_cut_short and (item and item.value) != value:
                return True
            if item is None and value is not None:
                return True
        return False

    def skipped(self, call: StoreCall, recorded: Any) -> Any:
        if recorded is None and call.method.endswith("batch"):
            return [None] * len(next(iter(call.arguments.values())))
        return recorded


def _puts(arguments: Mapping[str, Any]) -> list[Put]:
    if "key" in arguments:
        return [(arguments.get("namespace", ()), arguments["key"], arguments.get("value"))]
    operations = next(iter(arguments.values()), ())
    return [(one.namespace, one.key, one.value) for one in operations if type(one).__name__ == "PutOp"]


def _batching(make: Callable[[Callable[..., Any]], Wrapper]) -> Callable[[Callable[..., Any]], Wrapper]:
    def wrapper_for(function: Callable[..., Any]) -> Wrapper:
        recorded = make(function)

        def wrapper(wrapped: Callable[..., Any], store: Any, args: Any, kwargs: Any) -> Any:
            # The operations may be an iterator, which only one of Lumen and the store could read.
            args, kwargs = tuple(map(list, args)), {name: list(value) for name, value in kwargs.items()}
            if function.__name__ == "abatch" and hasattr(store, "_aqueue") and _is_its_own_task(store):
                return _for_the_queued(store, lambda: wrapped(*args, **kwargs))
            return recorded(wrapped, store, args, kwargs)

        return wrapper

    return wrapper_for


def _is_its_own_task(store: Any) -> bool:
    try:
        return asyncio.current_task() is store._task
    except RuntimeError:  # the coroutine is made in one thread, to run in another
        return False


def _queueing(make: Callable[[Callable[..., Any]], Wrapper]) -> Callable[[Callable[..., Any]], Wrapper]:
    """An `AsyncBatchedBaseStore` hands each call to a task of its own, which knows nothing of the caller."""

    async def queue(wrapped: Callable[..., Any], store: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = _Queued(store, str(otel_context.get_value(WITHIN_KEY) or ""), is_admitted.get())
        _queued[id(call)] = call
        try:
            return await wrapped(*args, **kwargs)
        finally:
            del _queued[id(call)]

    def wrapper_for(function: Callable[..., Any]) -> Wrapper:
        recorded = make(function)
        if function.__module__ != "langgraph.store.base.batch":
            return recorded
        return lambda wrapped, store, args, kwargs: recorded(partial(queue, wrapped, store), store, args, kwargs)

    return wrapper_for


async def _for_the_queued(store: Any, work: Callable[[], Any]) -> Any:
    """What the task does, such as embedding a query, is part of the calls that wait for it."""
    calls = [call for call in [*_queued.values()] if call.store is store]
    within = ",".join(call.within for call in calls if call.within)
    token = otel_context.attach(otel_context.set_value(WITHIN_KEY, within))
    admission = is_admitted.set(all(call.is_admitted for call in calls))
    try:
        return await work()
    finally:
        restore(admission)
        restore(token)


def patch_stores(module: ModuleType, patches: Patches) -> None:
    methods = dict(methods_of(_Memory()))
    methods |= {name: _batching(methods[name]) for name in ("batch", "abatch")}
    methods |= {name: _queueing(methods[name]) for name in ("aget", "asearch", "aput", "adelete", "alist_namespaces")}
    wrap_subclasses(module.BaseStore, methods, patches)
