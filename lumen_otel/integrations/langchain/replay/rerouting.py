"""Under a replay, fork or resume, come between a graph and its checkpointer."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from functools import partial
from inspect import iscoroutinefunction
from types import ModuleType
from typing import Any

from lumen_otel.core.system.lru import LRU
from lumen_otel.integrations.foreign import by_name
from lumen_otel.integrations.langchain.replay.route import Access
from lumen_otel.integrations.patching import Patches, Wrapper
from lumen_otel.integrations.stores.subclasses import wrap_subclasses
from lumen_otel.recording import current
from lumen_otel.recording.gates import Gate

_MAX_READ_THREADS = 10_000

_METHODS: dict[str, Access] = {
    "stream": "run",
    "get_state": "read",
    "get_state_history": "read",
    "bulk_update_state": "update",
}
_DELETIONS = ("delete_thread", "delete_for_runs", "prune")  # a saver's own methods


_read_threads: LRU[str, bool] = LRU(_MAX_READ_THREADS)


def was_read(thread_id: str) -> bool:
    """Whether the program has looked at the thread's state since this was last asked."""
    return _read_threads.pop(thread_id, False)


def _note_read(config: Any) -> None:
    if isinstance(config, dict) and isinstance(configurable := config.get("configurable"), dict):
        _read_threads.put(str(configurable.get("thread_id")), True)


def patch_store_access(module: ModuleType, patches: Patches) -> None:
    _read_threads.clear()
    for method, access in _METHODS.items():
        yields = method in ("stream", "get_state_history")
        patches.wrap(module, f"Pregel.{method}", _wrapper(access, _iterated if yields else _called))
        patches.wrap(module, f"Pregel.a{method}", _wrapper(access, _iterated_async if yields else _awaited))
    deletions = {prefix + name: partial(_sparing_the_store, name) for name in _DELETIONS for prefix in ("", "a")}
    wrap_subclasses(module.BaseCheckpointSaver, deletions, patches)


def _replay_gate() -> Gate | None:
    gates = () if current.recorder is None else current.recorder.gates
    return next((gate for gate in gates if gate.is_replay), None)


def _sparing_the_store(name: str, method: Callable[..., Any]) -> Wrapper:
    def wrapper(wrapped: Callable[..., Any], saver: Any, args: Any, kwargs: Any) -> Any:
        if (gate := _replay_gate()) is None:
            return wrapped(*args, **kwargs)
        from lumen_otel.integrations.langchain.replay.threads import deleted_from_copy

        thread_id = by_name(("thread_id",), args, kwargs).get("thread_id") if name == "delete_thread" else None
        if not deleted_from_copy(gate, saver, thread_id):
            return wrapped(*args, **kwargs)
        return asyncio.sleep(0) if iscoroutinefunction(method) else None

    return wrapper


def _wrapper(access: Access, form: Callable[..., Any]) -> Wrapper:
    def wrapper(wrapped: Callable[..., Any], graph: Any, args: Any, kwargs: Any) -> Any:
        if access == "read":
            _note_read(args[0] if args else kwargs.get("config"))
        if (gate := _replay_gate()) is None:
            return wrapped(*args, **kwargs)
        from lumen_otel.integrations.langchain.replay.threads import rerouted

        leading = {"run": ("input", "config"), "read": ("config",), "update": ("config", "supersteps")}[access]
        options = by_name(leading, args, kwargs)
        return form(partial(wrapped, *args[len(leading) :]), partial(rerouted, gate, graph, access, options))

    return wrapper


def _called(method: Callable[..., Any], reroute: Callable[..., dict[str, Any]]) -> Any:
    return method(**reroute(None))


def _iterated(method: Callable[..., Any], reroute: Callable[..., dict[str, Any]]) -> Iterator[Any]:
    yield from method(**reroute(None))


async def _awaited(method: Callable[..., Any], reroute: Callable[..., dict[str, Any]]) -> Any:
    return await method(**await asyncio.to_thread(reroute, asyncio.get_running_loop()))


async def _iterated_async(method: Callable[..., Any], reroute: Callable[..., dict[str, Any]]) -> AsyncIterator[Any]:
    async with aclosing(method(**await asyncio.to_thread(reroute, asyncio.get_running_loop()))) as items:
        async for item in items:
            yield item
