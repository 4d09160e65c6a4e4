"""Tell the process that hands a request over whether the app is still at work on it."""

from __future__ import annotations

from contextlib import suppress

from opentelemetry import context as otel_context

from lumen_otel.recording.gates import Decision, Gate
from lumen_otel.recording.open_span import OpenSpan
from lumen_otel.recording.step_requests import StepRequest
from lumen_otel.recording.units import unit_in
from lumen_otel.replay.plan import Notice, SharedState
from lumen_otel.storage.journal.records import End


def is_in_a_unit() -> bool:
    """Whether this code works on a request or a task. If not, the app is starting, stopping or doing its chores."""
    return unit_in(otel_context.get_current()) is not None


def is_at_work(shared: SharedState) -> bool:
    return bool(set(shared.notices("began")) - set(shared.notices("ended")))


class ProgressGate(Gate):
    """Decides nothing. A background task may go on after the response, and must not be cut short."""

    def __init__(self, shared: SharedState) -> None:
        self._shared = shared
        self._open: set[str] = set()

    def before(self, request: StepRequest) -> Decision:
        yield from ()
        self._note_begun(request.span)
        return None

    def began_run(self, root: OpenSpan) -> None:
        self._note_begun(root)

    def _note_begun(self, span: OpenSpan) -> None:
        if span.span_id not in self._open and is_in_a_unit():
            self._open.add(span.span_id)
            self._notify(Notice("began", span.span_id))

    def ended(self, span: OpenSpan, end: End, result: bytes | None) -> None:
        if span.span_id in self._open:
            self._open.discard(span.span_id)
            self._notify(Notice("ended", span.span_id))

    def _notify(self, notice: Notice) -> None:
        with suppress(OSError):  # a child may outlive the replay and its directory
            self._shared.notify(notice)
