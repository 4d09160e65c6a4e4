"""One call of a tool as one step. Every kind of tool goes through here."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

from opentelemetry.context import Context

from lumen_otel.core.config import matches_any
from lumen_otel.core.faults import contained
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.arguments import Argument
from lumen_otel.core.model.dedup import SCOPE_NAME, CallFingerprint
from lumen_otel.core.model.run import Failure
from lumen_otel.core.model.values import Items, encode_error, encode_value, plain_value, to_json
from lumen_otel.core.redaction.masker import shortened, spelled_arguments
from lumen_otel.core.system.clock import now_ns
from lumen_otel.errors import ToolDeniedError
from lumen_otel.recording import current
from lumen_otel.recording.gates import decide, decide_async, fail_closed
from lumen_otel.recording.open_span import Outcome, Slot, span_in, status_after
from lumen_otel.recording.otel_fast_path import LateContent
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.step_requests import RecordedResponse, ToolRequest
from lumen_otel.recording.steps.attempt import MAX_BODY_BYTES
from lumen_otel.recording.steps.exported_content import tool_content
from lumen_otel.recording.steps.wrapping import Activity
from lumen_otel.storage.journal.callees import TOOL, ToolEffects, sent_to
from lumen_otel.storage.journal.records import Received
from lumen_otel.storage.journal.writer import SentWithContent

_PARSED_GROWTH = 20  # bytes of memory for each byte of JSON, in a list of small objects


class Declaration:
    """What the program has said about a tool. `@tool` leaves it on the function, for a framework's tool to find."""

    ATTRIBUTE = "_lumen_tool"

    def __init__(self, idempotent: bool, *, readonly: bool = False, name: str | None = None) -> None:
        self.name = name
        self.idempotent = idempotent
        self.readonly = readonly


# On the span of a framework's tool whose function has `@tool`, which must then begin no second step.
INNER_DECLARATION: Slot[Declaration] = Slot()


def begin_tool(context: Context, make: Callable[[Recorder], ToolCall | None]) -> ToolCall | None:
    """None when the tool should simply run."""
    recorder = current.recorder
    if recorder is None or not recorder.records_in(context):
        return None
    with contained("starting a tool's step"):
        return make(recorder)
    fail_closed(recorder.gates, "starting a tool's step")
    return None


class ToolCall(Activity):
    """The step of one call of a tool. A framework's subclass says what its framework adds to that."""

    runs_again = False  # it only hands off or delegates, so a replay runs it and serves the steps inside
    takes_a_due_call = True  # False where the step is made for a call that is already known

    def __init__(
        self,
        recorder: Recorder,
        name: str,
        arguments: Mapping[str, Any],
        context: Context,
        declared: Declaration,
        call_id: str | None = None,
        *,
        start_ns: int | None = None,
    ) -> None:
        parent = span_in(context)
        destination = recorder.destination if parent is None else parent.destination
        masker, keeps_content = destination.masker, destination.keeps_content
        self._recorder = recorder
        self._name = name
        self._arguments = arguments
        self._passed: dict[str, Argument] = {}
        if keeps_content or recorder.exports_content or recorder.gates:
            self._passed = {masker.name(key): Argument(value) for key, value in arguments.items()}
        self._encoded = {key: argument.encoded for key, argument in self._passed.items()}
        self._masked = masker.named_values(self._encoded)
        name = masker.name(name)
        span = recorder.begin(
            "tool",
            name,
            f"execute_tool {name}",
            {
                names.OPERATION: "execute_tool",
                names.TOOL_NAME: name,
                **({names.TOOL_CALL_ID: masker.text(call_id)} if call_id else {}),
            },
            context=context,
            preview=spelled_arguments(self._masked) if keeps_content else None,
            start_ns=start_ns,
        )
        super().__init__(span, context)
        if declared.idempotent:
            span.note({names.TOOL_IDEMPOTENT: True})
        self._is_readonly = declared.readonly or matches_any(self._name, destination.settings.readonly_tools)
        if self._is_readonly:
            span.note({names.TOOL_READONLY: True})
        self._fingerprint = recorder.counted.add(
            CallFingerprint(span.span_id, "tool", SCOPE_NAME, name, start_ns or now_ns())
        )
        sent = sent_to(TOOL, span.span_id, 1, span.start_ns)
        span.add(SentWithContent(sent, self._masked, ()) if keeps_content else sent)
        if recorder.conversation is not None and self.takes_a_due_call:
            recorder.conversation.step_began(span, self._name, arguments, call_id)

    def admit(self) -> RecordedResponse | None:
        gates = self._recorder.gates
        return self._go_ahead(decide(gates, self._request(can_wait=False)) if gates else None)

    async def admit_async(self) -> RecordedResponse | None:
        gates = self._recorder.gates
        return self._go_ahead(await decide_async(gates, self._request(can_wait=True)) if gates else None)

    def _request(self, *, can_wait: bool) -> ToolRequest:
        return ToolRequest(
            span=self.span,
            name=self._name,
            is_stream=self.is_generator,
            can_wait=can_wait,
            arguments=self._arguments,
            encoded_arguments=self._encoded,
            is_readonly=self._is_readonly,
            runs_again=self.runs_again,
            restore_shared_state=self.restore_shared_state,
        )

    def _go_ahead(self, served: RecordedResponse | None) -> RecordedResponse | None:
        if served is None:  # a replayed step does nothing that a crash could leave half done
            with contained("starting a tool's step"):
                self.span.write()
        return served

    def item_keeper(self) -> Items | None:
        span = self.span
        return Items() if span.destination.keeps_content or span.exports_content or self._recorder.gates else None

    def reported_failure(self, result: Any) -> Failure | None:
        """For frameworks that turn a tool's error into its result."""
        return None

    def shown(self, result: Any) -> Any:
        """The part of a result, already plain and masked, that a person wants to see."""
        return result

    def shared_state_changes(self) -> list[Any]:
        """What the call changed in the state that its framework keeps."""
        return []

    def restore_shared_state(self, changes: list[Any], stop: Callable[[str], NoReturn]) -> None:
        stop("it changed its framework's state, and is now called outside that framework")

    def finish(self, result: Any, error: BaseException | None) -> None:
        span = self.span
        masker, keeps_content = span.destination.masker, span.destination.keeps_content
        if isinstance(error, ToolDeniedError) and self._recorder.conversation is not None:
            self._recorder.conversation.step_denied(span, error)
        self._fingerprint.end_ns = now = now_ns()
        status = "cancelled" if isinstance(error, SystemExit) else status_after(error)
        failure = span.failure(error) if error is not None and status in ("error", "cancelled") else None
        if error is None and (failure := self.reported_failure(result)):
            status = "error"
        received = Received(span.span_id, 1, now, None, {}, None, complete=status not in ("cancelled", "abandoned"))
        raised = None if status == "abandoned" else error
        received.error = None if raised is None else type(raised).__qualname__
        preview = exported = encoded = None
        if keeps_content or span.exports_content or self._recorder.gates:
            encoded = encode_value(result) if raised is None else encode_error(raised)
            masked = masker.value(encoded)
            if keeps_content and len(masked) <= MAX_BODY_BYTES:
                received.body, received.masked = masked, masked is not encoded
                self._keep_effects(received, result if raised is not None else None)
            shown = None if raised is not None else self.shown(plain_value(masked))
            if raised is None:
                preview = masker.text(shortened(shown if isinstance(shown, str) else to_json(shown).decode()))
            if span.exports_content:
                size = len(masked) * (1 if isinstance(shown, str) else _PARSED_GROWTH)
                size += sum(map(len, self._masked.values()))
                exported = LateContent(size, partial(tool_content, self._masked, shown, has_result=raised is None))
        outcome = Outcome(status, failure, content=exported, entries=[received], preview=preview, result=encoded)
        self._recorder.end(span, outcome)

    def _keep_effects(self, received: Received, items_before_error: Any) -> None:
        effects = ToolEffects()
        for name, argument in self._passed.items():
            if change := argument.change():
                effects.changed_arguments[name] = change
        if items_before_error:
            effects.items_before_error = encode_value(items_before_error)
        if changes := self.shared_state_changes():
            effects.shared_state = encode_value(changes)
        if stored := effects.stored():
            received.effects = self.span.destination.masker.named_values(stored)
            received.masked = received.masked or received.effects != stored
