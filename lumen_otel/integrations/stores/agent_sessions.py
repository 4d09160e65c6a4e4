"""Google ADK's session services, and the storage behind Strands' session managers."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from lumen_otel.integrations.patching import Patches
from lumen_otel.integrations.stores.calls import Steps, Store, StoreCall
from lumen_otel.integrations.stores.subclasses import wrap_class, wrap_subclasses
from lumen_otel.integrations.stores.wrappers import methods_of

_REVISION = ("last_update_time", "_storage_update_marker")  # by which a service tells a stale session


class _SessionService(Store):
    name, holds = "SessionService", "session"
    reads = ("get_session", "list_sessions", "get_user_state")
    writes = ("create_session", "delete_session", "append_event", "append_events")
    # One is rebuilt as the program runs, and the other passes its calls on.
    _LEFT_ALONE = frozenset({"InMemorySessionService", "BufferedSessionService"})

    def covers(self, instance: Any, arguments: Mapping[str, Any], *, is_write: bool) -> bool:
        is_partial = getattr(arguments.get("event"), "partial", False)  # which no service stores
        return not is_partial and self._LEFT_ALONE.isdisjoint(kind.__name__ for kind in type(instance).__mro__)

    def identity(self, instance: Any, arguments: Mapping[str, Any]) -> Any:
        return _address(arguments)

    def compared(self, instance: Any, method: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """An event's ids and times are new each time, and what it says is compared in the model's next request."""
        if "session" in arguments:
            return {"authors": [event.author for event in _events(arguments)]}
        return {name: arguments[name] for name in ("state", "config") if arguments.get(name)}

    def lacks(self, call: StoreCall, before: list[Any] | None) -> Steps:
        address = _address(call.arguments)
        if call.method == "delete_session" or not address.get("session_id"):
            return False
        return (yield lambda: call.instance.get_session(**address)) is None

    def kept(self, call: StoreCall, result: Any) -> Any:
        session = call.arguments.get("session")
        return result if session is None else {name: getattr(session, name, None) for name in _REVISION}

    def skipped(self, call: StoreCall, recorded: Any) -> Any:
        service, arguments = call.instance, call.arguments
        if call.method == "create_session" and recorded is None:
            return import_module("google.adk.sessions").Session(
                id=arguments.get("session_id") or "replayed",
                app_name=arguments["app_name"],
                user_id=arguments["user_id"],
                state=arguments.get("state") or {},
            )
        if (session := arguments.get("session")) is None:
            return recorded
        for event in _events(arguments):  # the runner goes on with the session that it has in memory
            if not event.partial:
                service._apply_temp_state(session, event)
                service._update_session_state(session, service._trim_temp_delta_state(event))
                session.events.append(event)
        for name, value in (recorded or {}).items():
            if value is not None:
                setattr(session, name, value)
        return arguments.get("event") or _events(arguments)


def _address(arguments: Mapping[str, Any]) -> dict[str, Any]:
    if (session := arguments.get("session")) is not None:
        return {"app_name": session.app_name, "user_id": session.user_id, "session_id": session.id}
    return {name: arguments.get(name) for name in ("app_name", "user_id", "session_id")}


def _events(arguments: Mapping[str, Any]) -> list[Any]:
    return [arguments["event"]] if "event" in arguments else list(arguments["events"])


class _SessionRepository(Store):
    name, holds = "SessionRepository", "session"
    reads = ("read_session", "read_agent", "read_message", "list_messages", "read_multi_agent")
    writes = (
        *("create_session", "create_agent", "create_message", "create_multi_agent", "delete_session"),
        *("update_agent", "update_message", "update_multi_agent"),
    )

    def identity(self, instance: Any, arguments: Mapping[str, Any]) -> Any:
        return arguments.get("session_id") or getattr(arguments.get("session"), "session_id", None)

    def compared(self, instance: Any, method: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """Without the records, which hold times and metrics."""
        plain = {name: value for name, value in arguments.items() if isinstance(value, str | int)}
        message_id = getattr(arguments.get("session_message"), "message_id", plain.get("message_id"))
        return {name: value for name, value in {**plain, "message_id": message_id, "session_id": None}.items() if value}

    def lacks(self, call: StoreCall, before: list[Any] | None) -> Steps:
        return call.method != "delete_session" and (yield lambda: call.instance.read_session(call.identity)) is None

    def skipped(self, call: StoreCall, recorded: Any) -> Any:
        return call.arguments.get("session")


class _SnapshotFiles(Store):
    name, holds = "Storage", "session"
    reads, writes = ("read", "list"), ("write", "delete")

    def identity(self, instance: Any, arguments: Mapping[str, Any]) -> Any:
        return next(iter(arguments.values()), None)

    def compared(self, instance: Any, method: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        return {}


def patch_session_services(module: ModuleType, patches: Patches) -> None:
    wrap_subclasses(module.BaseSessionService, methods_of(_SessionService()), patches)


def patch_session_repositories(module: ModuleType, patches: Patches) -> None:
    wrap_subclasses(module.SessionRepository, methods_of(_SessionRepository()), patches)


def patch_snapshot_files(module: ModuleType, patches: Patches) -> None:
    wrap_class(module.LocalFileStorage, methods_of(_SnapshotFiles()), patches)
