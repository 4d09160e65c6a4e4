"""Make a step of each call of a held function that is a model's call, and of no other."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn, cast

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from lumen_otel.core.faults import contained
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.values import to_json
from lumen_otel.core.redaction.names import LONGEST_NAME, Secrecy, secrecy_of
from lumen_otel.core.system.event_loops import place_here
from lumen_otel.integrations.frameworks.tool_steps import AgentsToolCall
from lumen_otel.integrations.patching import Patches
from lumen_otel.integrations.tools.agreement import returns_text
from lumen_otel.integrations.tools.due import DueCall
from lumen_otel.integrations.tools.finder import fields_of
from lumen_otel.integrations.tools.kept_state import KeptState, is_a_context
from lumen_otel.integrations.tools.trampoline import Chooser, Trampoline, detach_all, trampoline_of
from lumen_otel.recording import current
from lumen_otel.recording.conversation import ANSWERS, RETURNS_TEXT
from lumen_otel.recording.gates import fail_closed
from lumen_otel.recording.open_span import Slot, span_in
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.steps.parameters import argument_namer
from lumen_otel.recording.steps.tool_call import Declaration, ToolCall, begin_tool
from lumen_otel.recording.steps.wrapping import wrapped_in_span

if TYPE_CHECKING:
    from lumen_otel.integrations.tools.following import Following

_CHECKING = "checking a call of a tool's function"
_IS_A_FUNCTIONS: Slot[bool] = Slot()


class FunctionCall(AgentsToolCall):
    """The step of a function that has no `@tool`."""

    takes_a_due_call = False
    state: KeptState | None = None

    def shared_state_changes(self) -> list[Any]:
        """A token that the tool fetched for later is left out. Its placeholder would be sent in its place."""
        changes = [] if self.state is None else self.state.changes()
        return [(how, path, field) for how, path, field in changes if not self._is_secret(field)]

    def _is_secret(self, field: dict[str, Any]) -> bool:
        ((name, value),) = field.items()
        if type(value) is not str or secrecy_of(str(name)[-LONGEST_NAME:]) <= Secrecy.IF_RANDOM:
            return False
        encoded = to_json(value)
        return self.span.destination.masker.named_value(str(name), encoded) is not encoded

    def restore_shared_state(self, changes: list[Any], stop: Callable[[str], NoReturn]) -> None:
        if self.state is not None:
            self.state.repeat(changes, stop)


class HeldFunction:
    """Chooses, for each call of one function, whether it is a step."""

    def __init__(self, function: FunctionType) -> None:
        self.tools: set[str] = set()  # those that it was found for
        self.named_as: str | None = None  # in `tool_functions`, so every call is a step
        self.by_name = argument_namer(function)
        self._name = function.__name__
        self._full_name = f"{function.__globals__.get('__name__')}:{function.__qualname__}"
        self._returns_text = returns_text(function.__code__)
        code, defaults = function.__code__, function.__defaults__ or ()
        self._is_method = code.co_varnames[: code.co_argcount][:1] == ("self",)
        positional = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
        self._defaults = {**dict(zip(positional, defaults, strict=False)), **(function.__kwdefaults__ or {})}

    def __call__(self, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
        recorder = current.recorder
        if recorder is None:
            return function
        with contained(_CHECKING):
            context, arguments = otel_context.get_current(), self.by_name(args, kwargs)
            following = cast("Following | None", recorder.conversation)
            instance = args[0] if self._is_method else None
            due = None if following is None else following.call_made_by(self, arguments, context)
            if due is None and following is not None and instance is not None and not arguments:
                due = following.call_made_by_fields(self, fields_of(instance), context)
            if due is None and not self._is_a_step_anyway(recorder, context):
                return function

            def make(recorder: Recorder) -> ToolCall:
                is_from_earlier = following is not None and due is not None and following.is_elsewhere(due, context)
                step = self._step(recorder, due, arguments, context, is_from_earlier=is_from_earlier)
                if following is not None and due is not None:
                    following.take(due, step.span)
                if step.span.destination.keeps_content or recorder.gates:
                    step.state = KeptState(function, instance, step.span.start.name, arguments)
                return step

            return wrapped_in_span(function, lambda args, kwargs: begin_tool(context, make))
        fail_closed(recorder.gates, _CHECKING)
        return function

    def _is_a_step_anyway(self, recorder: Recorder, context: Context) -> bool:
        is_wanted = self.named_as is not None or self._awaited_as(recorder) is not None
        return is_wanted and not self._is_inside_its_step(context)

    def _awaited_as(self, recorder: Recorder) -> str | None:
        """The tool of a recorded call for which no answer in this replay will ask."""
        return next(filter(None, (gate.calls_asked_earlier().get(self._full_name) for gate in recorder.gates)), None)

    def _is_inside_its_step(self, context: Context) -> bool:
        """As when a framework's tool, or `@tool`, is around this very function."""
        span = span_in(context)
        is_tool = span is not None and span.kind == "tool" and span.is_open
        return is_tool and span is not None and span.start.name == self._name and not _IS_A_FUNCTIONS.get(span)

    def _step(
        self,
        recorder: Recorder,
        due: DueCall | None,
        given: Mapping[str, Any],
        context: Context,
        *,
        is_from_earlier: bool,
    ) -> FunctionCall:
        if due is None:
            awaited_as = None if self.named_as else self._awaited_as(recorder)
            name, call_id, was_asked_earlier = awaited_as or self._name, None, awaited_as is not None
        else:
            name, call_id, was_asked_earlier = due.asked.name, due.asked.id, is_from_earlier and not self.named_as
        asked = {} if due is None or was_asked_earlier else due.asked.arguments
        # A trampoline is given the defaults too, which the call did not spell out.
        arguments = {
            name: value
            for name, value in given.items()
            if name in asked or not (self._defaults.get(name, self) is value or is_a_context(value))
        }
        if self.named_as is not None and name != self._name:
            arguments = asked  # as they are in a recording from before the function was named
        elif self._is_method and not given:
            arguments = asked  # they are its object's fields
        step = FunctionCall(recorder, name, arguments, context, Declaration(False), call_id)
        _IS_A_FUNCTIONS.put(step.span, True)
        RETURNS_TEXT.put(step.span, self._returns_text)
        step.span.note({names.TOOL_FOUND: True} if self.named_as is None else {names.TOOL_FUNCTION: self.named_as})
        if due is not None and call_id is not None and due.place == place_here():
            ANSWERS.put(step.span, masked_id := step.span.destination.masker.text(call_id))
            step.span.note({names.TOOL_ANSWERS: masked_id})
        if was_asked_earlier:
            step.span.note({names.TOOL_ASKED_EARLIER: self._full_name})
        return step


def trampoline_for(function: FunctionType, patches: Patches, choose: Callable[[FunctionType], Chooser]) -> Trampoline:
    """`choose` is used only if the function has none yet."""
    if detach_all not in patches.on_undo:
        patches.on_undo.append(detach_all)
    return trampoline_of(function) or Trampoline(function, choose(function))


def hold(function: FunctionType, patches: Patches) -> HeldFunction | None:
    """None for a function that is held as something else than a tool."""
    chooser = trampoline_for(function, patches, HeldFunction).choose
    return chooser if isinstance(chooser, HeldFunction) else None
