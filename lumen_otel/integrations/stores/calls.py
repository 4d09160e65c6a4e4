"""A call of a store's method as I/O. What is particular to one library is its `Store`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Generator, Mapping
from typing import Any, ClassVar, Literal

from opentelemetry.context import Context

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.arguments import Argument
from lumen_otel.integrations.functions import FunctionCall
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.step_requests import IoRequest
from lumen_otel.storage.journal.callees import STORE_FIELD

Work = Callable[[], Any]
# It yields work and is sent the result, so that sync and async methods can share it.
Steps = Generator[Work, Any, Any]


class Store:
    """One library's interface. Each hook has the answer that suits most."""

    name: ClassVar[str]  # of the interface. Calls are matched by it, so that a replay may use another implementation.
    holds: ClassVar[Literal["index", "vectors", "memory", "conversation", "session"]]
    reads: ClassVar[tuple[str, ...]] = ()
    writes: ClassVar[tuple[str, ...]] = ()

    def title(self, method: str) -> str:
        return method

    def is_write(self, method: str, arguments: Mapping[str, Any]) -> bool:
        return method in self.writes

    def covers(self, instance: Any, arguments: Mapping[str, Any], *, is_write: bool) -> bool:
        """False for a call that is simply to be made, such as a write to what dies with the process."""
        return True

    def identity(self, instance: Any, arguments: Mapping[str, Any]) -> Any:
        """What tells it from the program's other stores."""
        return None

    def compared(self, instance: Any, method: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """What is stored of the arguments, and what the call is matched by."""
        return arguments

    def is_checkable(self, arguments: Mapping[str, Any]) -> bool:
        """Whether `lacks` can tell of this very write, so that a resume need not ask the user."""
        return False

    def lacks(self, call: StoreCall, before: list[Any] | None) -> Steps:
        """Whether the real store is without a recorded write. `before` is the conversation without it, if known."""
        yield from ()
        return False

    def is_lasting(self, instance: Any) -> bool:
        """False for one that dies with the process, which a fork may write to."""
        return True

    def reads_back(self, read: StoreCall, write: StoreCall) -> bool:
        """Whether the read's answer may depend on that write."""
        return True

    def skipped(self, call: StoreCall, recorded: Any) -> Any:
        """Called for a write that is not made. Returns what the program gets."""
        return recorded

    def kept(self, call: StoreCall, result: Any) -> Any:
        """What is stored of a result."""
        return result


class Conversation(Store):
    """A replay and a fork keep a copy of the list, and make their changes to that."""

    holds = "conversation"

    def read(self, call: StoreCall) -> Any:
        """All that the real store has."""
        raise NotImplementedError

    def added(self, call: StoreCall) -> list[Any] | None:
        """None for a write that adds nothing."""
        raise NotImplementedError

    def limit(self, call: StoreCall) -> int | None:
        """How many of the latest items a read asks for."""
        return None

    def gist(self, items: list[Any]) -> list[Any]:
        """Without what a store may add or drop."""
        return items

    def change(self, call: StoreCall, items: list[Any]) -> Any:
        """Make the write in `items`. Returns its result."""
        if (added := self.added(call)) is not None:
            items += copy.deepcopy(added)
        elif call.method == "pop_item":
            return items.pop() if items else None
        else:
            items.clear()
        return None

    def is_checkable(self, arguments: Mapping[str, Any]) -> bool:
        return True

    def lacks(self, call: StoreCall, before: list[Any] | None) -> Steps:
        held = self.gist(list((yield lambda: self.read(call))))
        added = self.added(call)
        if before is not None and (added is not None or len(held) >= len(before)):
            return held == self.gist(before[len(before) - len(held) :])
        if added and call.was_cut_short:
            return held[-len(added) :] != self.gist(added)
        return not held


class StoreCall(FunctionCall):
    takes_its_steps_along = False  # a write that is answered may yet be made

    def __init__(
        self, recorder: Recorder, store: Store, instance: Any, method: str, arguments: dict[str, Any], context: Context
    ) -> None:
        self.store, self.instance, self.method, self.arguments = store, instance, method, arguments
        self.is_write = store.is_write(method, arguments)
        self.is_async = False
        self.identity = store.identity(instance, arguments)
        compared = {
            **store.compared(instance, method, arguments),
            STORE_FIELD: self.identity or type(instance).__name__,
        }
        title = store.title(method)
        self.request = IoRequest(
            api="io.function",
            name=f"{type(instance).__name__}.{title}",
            target=f"{store.name}.{title}",
            fields={name: Argument(value).encoded for name, value in compared.items()},
            is_safe=not self.is_write,
            context=context,
        )
        super().__init__(recorder, self.request, {})
        details: names.Attributes = {names.IO_STORE: store.holds}
        if self.is_write and store.is_checkable(arguments):
            details[names.IO_CHECKABLE] = True
        self.note(details)

    @property
    def was_cut_short(self) -> bool:
        """Whether it was in flight, or failed, as the recording ended."""
        recorded = self.request.recorded
        return recorded is not None and recorded.status != "ok"

    def finish(self, result: Any, error: BaseException | None) -> None:
        if self.store.holds == "conversation" and isinstance(result, list):
            self.note({names.IO_ITEMS: len(result)})
        super().finish(self.store.kept(self, result) if error is None else result, error)
