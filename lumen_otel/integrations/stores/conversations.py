"""Stores that hold one conversation as a list: the Agents SDK's sessions and LangChain's chat histories."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from lumen_otel.integrations.patching import Patches
from lumen_otel.integrations.stores.calls import Conversation, StoreCall
from lumen_otel.integrations.stores.subclasses import Methods, wrap_class, wrap_subclasses
from lumen_otel.integrations.stores.wrappers import methods_of, rerun_in_force


class _Session(Conversation):
    name = "Session"
    reads = ("get_items",)
    writes = ("add_items", "pop_item", "clear_session")
    # The first is requests to OpenAI, which are recorded. The second passes each call on. Both keep state as they do.
    _LEFT_ALONE = frozenset({"OpenAIConversationsSession", "OpenAIResponsesCompactionSession"})

    def covers(self, instance: Any, arguments: Mapping[str, Any], *, is_write: bool) -> bool:
        return self._LEFT_ALONE.isdisjoint(kind.__name__ for kind in type(instance).__mro__)

    def identity(self, instance: Any, arguments: Mapping[str, Any]) -> Any:
        return getattr(instance, "session_id", None)

    def compared(self, instance: Any, method: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        return {name: value for name, value in arguments.items() if name != "wrapper" and value is not None}

    def read(self, call: StoreCall) -> Any:
        context = {name: value for name, value in call.arguments.items() if name == "wrapper"}
        return call.instance.get_items(**context)

    def added(self, call: StoreCall) -> list[Any] | None:
        return list(_first(call)) if call.method == "add_items" else None

    def limit(self, call: StoreCall) -> int | None:
        asked: int | None = call.arguments.get("limit")
        return getattr(getattr(call.instance, "session_settings", None), "limit", None) if asked is None else asked


class _ChatHistory(Conversation):
    name = "ChatMessageHistory"
    reads = ("messages", "aget_messages")
    writes = ("add_message", "add_messages", "aadd_messages", "clear", "aclear")

    def covers(self, instance: Any, arguments: Mapping[str, Any], *, is_write: bool) -> bool:
        """Where `messages` is a plain list, the program reads it past Lumen, so it must be written to."""
        return isinstance(inspect.getattr_static(type(instance), "messages", None), property)

    def identity(self, instance: Any, arguments: Mapping[str, Any]) -> Any:
        held = getattr(instance, "__dict__", {})
        return next((str(held[name]) for name in ("session_id", "_session_id", "file_path") if name in held), None)

    def compared(self, instance: Any, method: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        listed = {name: value if isinstance(value, list | tuple) else [value] for name, value in arguments.items()}
        return {name: self.gist(list(messages)) for name, messages in listed.items()}

    def gist(self, items: list[Any]) -> list[Any]:
        """A message's id is made up anew each time."""
        return [[getattr(one, "type", None), getattr(one, "content", one)] for one in items]

    def read(self, call: StoreCall) -> Any:
        return call.instance.aget_messages() if call.is_async else call.instance.messages

    def added(self, call: StoreCall) -> list[Any] | None:
        if call.method.endswith("clear"):
            return None
        return [_first(call)] if call.method == "add_message" else list(_first(call))


def _first(call: StoreCall) -> Any:
    """Whatever an implementation has named it."""
    return next(iter(call.arguments.values()))


async def _snapshot(wrapped: Callable[..., Any], session: Any, args: Any, kwargs: Any) -> Any:
    """Compaction reads and rewrites the database past the session's methods, so a rerun gives it the copy."""
    rerun = rerun_in_force()
    items = None if rerun is None else rerun.copy_in_use(session, session.session_id)
    if items is None or "_get_compaction_snapshot" not in vars(type(session)):  # an inherited one gives None
        return await wrapped(*args, **kwargs)
    first = max(len(items) - (args[0] if args else kwargs["limit"]), 0)

    async def replace_suffix(start: int, compacted: list[Any]) -> bool:
        items[first + start :] = compacted
        return True

    return sys.modules["agents.memory.session"]._CompactionSnapshot(items[first:], first == 0, replace_suffix)


_session_methods: Methods = {**methods_of(_Session()), "_get_compaction_snapshot": lambda function: _snapshot}
_session_patches: Patches | None = None


def patch_sessions(module: ModuleType, patches: Patches) -> None:
    patches.add(sys.modules[__name__], "_session_patches", patches)
    for base in (module.SessionABC, module.Session):
        wrap_subclasses(base, _session_methods, patches)


def cover_session(session: object) -> None:
    """A session need inherit from nothing, and is then known only when a run is given it."""
    if _session_patches is not None:
        wrap_class(type(session), _session_methods, _session_patches)


def patch_chat_histories(module: ModuleType, patches: Patches) -> None:
    wrap_subclasses(module.BaseChatMessageHistory, methods_of(_ChatHistory()), patches)
