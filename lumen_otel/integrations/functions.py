"""A call of a `@recorded` function as I/O: its result is stored and answered like a tool's, but it is no step."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from opentelemetry import context as otel_context

from lumen_otel.core.faults import contained
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.arguments import Argument
from lumen_otel.core.model.run import Span
from lumen_otel.core.model.values import Items, encode_error, encode_value
from lumen_otel.recording.gates import fail_closed
from lumen_otel.recording.open_span import message_of, restore, status_after
from lumen_otel.recording.outside import is_admitted
from lumen_otel.recording.recorder import WITHIN_KEY, Recorder
from lumen_otel.recording.step_requests import IoRequest, RecordedResponse
from lumen_otel.recording.steps.io_call import IoCall, IoResult, io_recorder
from lumen_otel.recording.steps.parameters import argument_namer
from lumen_otel.recording.steps.wrapping import Activity
from lumen_otel.storage.journal.callees import ToolEffects

if TYPE_CHECKING:
    from lumen_otel.replay.entry import Entry
    from lumen_otel.replay.gate import ReplayGate

_STARTING = "starting a recorded function"

_steps_within: WeakKeyDictionary[ReplayGate, dict[str, list[Entry]]] = WeakKeyDictionary()


def function_beginner(function: Callable[..., Any]) -> Callable[[tuple[Any, ...], dict[str, Any]], Activity | None]:
    """For `wrapped_in_span`. The name has no module, since a script is `__main__` only until a test imports it."""
    name = str(getattr(getattr(function, "func", function), "__qualname__", type(function).__qualname__))
    by_name = argument_namer(function)

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Activity | None:
        context = otel_context.get_current()
        if (recorder := io_recorder(context)) is None:
            return None
        with contained(_STARTING):
            passed = {key: Argument(value) for key, value in by_name(args, kwargs).items()}
            fields = {key: argument.encoded for key, argument in passed.items()}
            request = IoRequest(api="io.function", name=name.rpartition("<locals>.")[2], fields=fields, context=context)
            return FunctionCall(recorder, request, passed)
        fail_closed([gate for gate in recorder.gates if gate.is_replay], _STARTING)
        return None

    return begin


class FunctionCall(Activity):
    """It has an `IoCall` in place of a span. Whatever it does is part of it, model calls and tools included."""

    takes_its_steps_along = True  # as soon as it is answered

    def __init__(self, recorder: Recorder, request: IoRequest, passed: Mapping[str, Argument]) -> None:
        """What it changes in the arguments that are `passed` is recorded too."""
        self._recorder = recorder
        self._passed = passed
        self._call = IoCall(recorder, request)
        context = request.context
        outer = context.get(WITHIN_KEY) or recorder.commands
        self._context = otel_context.set_value(WITHIN_KEY, f"{outer},{self._call.span_id}".lstrip(","), context)

    def admit(self) -> RecordedResponse | None:
        request = self._call.request
        if (served := self._call.admit()) is None or request.recorded is None:
            return None
        from lumen_otel.replay.serve.answers import FunctionRequest, answer

        if self.takes_its_steps_along:
            self.excuse_steps_within(request.recorded)
        arguments = {name: argument.value for name, argument in self._passed.items()}
        return answer(request.recorded, served.received, FunctionRequest(arguments), served.stop)

    def excuse_steps_within(self, recorded: Span) -> None:
        from lumen_otel.replay.gate import ReplayGate

        original = recorded.details.get(names.COMMAND_ID, recorded.span_id)
        for gate in self._recorder.gates:
            if isinstance(gate, ReplayGate) and (steps := _steps_by_call(gate).get(original)):
                served = [entry for entry in gate.take_along(steps) if entry.action == "serve"]
                if served and not gate.plan.is_sealed:
                    self._count_towards_limits(served)
                self._call.note({names.COMMAND_ID: original})  # for a resume of this resume

    def _count_towards_limits(self, steps: list[Entry]) -> None:
        usd, calls = sum(entry.saved_usd for entry in steps), sum(entry.saved_calls for entry in steps)
        parent, _, _ = self._recorder.place("llm", steps[0].span.name, self._context)
        if parent is not None:
            for gate in self._recorder.gates:
                gate.answered_within(parent, usd, calls)

    def note(self, details: names.Attributes) -> None:
        self._call.note(details)

    def item_keeper(self) -> Items:
        return Items()

    def __enter__(self) -> None:
        super().__enter__()
        # Not `with call`, which stays in force after GeneratorExit: a generator is closed in its consumer's context.
        self._admission = is_admitted.set(True)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        restore(self._admission)
        super().__exit__(kind, error, traceback)

    def interrupt(self, error: BaseException) -> None:
        self._call.finish(IoResult(error=type(error).__qualname__, complete=False))

    def finish(self, result: Any, error: BaseException | None) -> None:
        status = status_after(error)
        raised = None if status == "abandoned" else error
        ending = IoResult(complete=status not in ("cancelled", "abandoned"))
        if raised is not None:
            ending.error, ending.error_message = type(raised).__qualname__, message_of(raised)
        if self._call.keeps_content:
            ending.body = encode_value(result) if raised is None else encode_error(raised)
            changes = {name: change for name, argument in self._passed.items() if (change := argument.change())}
            items_before_error = encode_value(result) if raised is not None and result else None
            ending.effects = ToolEffects(changes, items_before_error).stored()
        self._call.finish(ending)


def _steps_by_call(gate: ReplayGate) -> dict[str, list[Entry]]:
    if (found := _steps_within.get(gate)) is None:
        found = {}
        for entry in gate.script.entries:
            for call in filter(None, str(entry.span.details.get(names.IN_COMMANDS, "")).split(",")):
                found.setdefault(call, []).append(entry)
        _steps_within[gate] = found
    return found
