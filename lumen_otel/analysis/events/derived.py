"""Tell what a run's spans did as events, so that none of it is logged by hand or stored twice."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any

from lumen_otel.analysis.run.content import answer_parts, attempt_of
from lumen_otel.core.formatting import counted, dollars, elapsed
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.events import Event, Severity
from lumen_otel.core.model.run import SIDE_KINDS, STEP_KINDS, Failure, Span
from lumen_otel.storage.journal.exchanges import Exchange

_SEVERITIES: dict[str, Severity] = {"ok": "info", "paused": "info", "error": "error"}


class EventDeriver:
    """For one run. It is told of starts and ends in time order, and needs no more of the run than that."""

    def __init__(self, trace_id: str) -> None:
        self._trace_id = trace_id
        self._open: dict[str, Span] = {}  # as they were when they started
        self._failures_beneath: dict[str, Failure] = {}  # the latest

    def started(self, span: Span) -> Iterator[Event]:
        parent = self._open.get(span.parent_id or "")
        self._open[span.span_id] = span
        if span.kind == "llm":
            # Seen live, a framework's span for a call looks like a step until the SDK's begins inside it.
            if parent is None or parent.kind != "llm":
                yield self._at_start(span, "llm.request_start", span.name, model=span.name)
        elif span.kind == "tool":
            yield self._at_start(span, "action.dispatched", span.title, tool=span.name)
        elif span.kind == "node":
            yield self._at_start(span, "graph.node_enter", span.name, node=span.name)
        elif _is_graph(span):
            yield self._at_start(span, "graph.invoke_start", span.name)
        elif span.kind in ("agent", "process"):
            delegator = span.details.get(names.DELEGATED_BY)
            message = f"{span.name}, delegated by {delegator}" if delegator else span.name
            yield self._at_start(span, "agent.startup", message, delegated_by=delegator)

    def ended(self, span: Span, exchanges: Sequence[Exchange]) -> Iterator[Event]:
        self._open.pop(span.span_id, None)
        if span.kind in SIDE_KINDS:  # what the program made of a 404 shows in the spans around it
            return
        if span.kind == "llm":
            yield from self._retries(span, exchanges)
            yield from self._answer(span, exchanges)
        elif span.kind == "tool":
            kind = "action.completed" if span.status in ("ok", "paused") else "action.failed"
            yield self._outcome(span, kind, span.title, tool=span.name)
        yield from self._errors(span)
        if route := span.details.get(names.GRAPH_ROUTE):
            message = f"{span.name} → {', '.join(route)}"
            yield self._event(span, "graph.conditional_route", "info", message, {"route": list(route)})
        if span.kind == "node":
            changed = list(span.details.get(names.GRAPH_CHANGED, ()))
            yield self._outcome(span, "graph.node_exit", span.name, node=span.name, changed=changed)
        elif _is_graph(span):
            yield self._outcome(span, "graph.invoke_end", span.name)
        elif span.kind in ("agent", "process"):
            target = span.details.get(names.HANDOFF_TO)
            message = f"{span.name} hands off to {target}" if target else span.name
            yield self._outcome(span, "agent.shutdown", message, handoff_to=target)

    def died(self, unfinished: Sequence[Span], ending: str, last_seen_ns: int) -> Event:
        """The moment of a death is not recorded, so this has that of the last sign of life."""
        for span in unfinished:
            self._open.pop(span.span_id, None)
        return self._event(unfinished[-1], "error.fatal", "critical", ending, {"status": "crashed"}, last_seen_ns)

    def _retries(self, span: Span, exchanges: Sequence[Exchange]) -> Iterator[Event]:
        for number, exchange in enumerate(exchanges[:-1], 1):
            attempt = attempt_of(exchange)
            cause = ": ".join(filter(None, [f"status {attempt.status}" if attempt.status else "", attempt.error]))
            message = f"attempt {number} at {span.name} failed: {cause or 'no answer'}"
            time_ns = (exchange.received or exchange.sent).time_ns
            yield self._event(span, "error.occurred", "warning", message, {"attempt": number}, time_ns, number)
        if span.status == "ok" and span.call and (attempts := span.call.attempts) > 1:
            message = f"{span.name} answered at attempt {attempts}"
            yield self._event(span, "error.recovered", "info", message, {"attempts": attempts})

    def _answer(self, span: Span, exchanges: Sequence[Exchange]) -> Iterator[Event]:
        for number, part in enumerate(answer_parts(exchanges[-1], "reasoning") if exchanges else ()):
            yield self._event(span, "thinking.step", "info", part["content"], {"model": span.title}, number=number)
        call, facts = span.call, [span.title]
        fields: dict[str, Any] = {"model": span.title}
        if call is not None:
            fields.update(input_tokens=call.input_tokens, output_tokens=call.output_tokens)
            if not span.replayed:
                fields.update(cost_usd=call.cost.usd, cost_basis=call.cost.basis)
            if call.input_tokens is not None and call.output_tokens is not None:
                facts.append(f"{call.input_tokens:,} in, {call.output_tokens:,} out")
            if span.status == "ok" and not span.replayed:
                basis = f" ({call.cost.basis})" if call.cost.basis in ("estimated", "partial") else ""
                facts.append("unpriced" if call.cost.usd is None else dollars(call.cost.usd) + basis)
        kind = "llm.response_received" if span.status in ("ok", "abandoned") else "llm.error"
        yield self._outcome(span, kind, ", ".join(facts), **fields)
        if call is not None and call.tool_calls:
            message = f"{counted(len(call.tool_calls), 'tool call')}: {', '.join(call.tool_calls)}"
            yield self._event(span, "action.planned", "info", message, {"tools": list(call.tool_calls)})

    def _errors(self, span: Span) -> Iterator[Event]:
        beneath = self._failures_beneath.pop(span.span_id, None)
        has_failed = span.status in ("error", "cancelled", "refused")
        failure = (span.failure or Failure(span.status)) if has_failed else None
        parent = self._open.get(span.parent_id or "")
        fields = {"error": (failure or beneath or Failure("")).type}
        if failure and span.kind not in STEP_KINDS and failure != beneath and parent is not None:
            yield self._event(span, "error.occurred", "error", f"{span.name}: {failure}", fields)
        if failure and span.parent_id is None:
            yield self._event(span, "error.fatal", "critical", f"{span.name} ended with {failure}", fields)
        elif beneath and span.status == "ok" and span.kind in ("agent", "process"):
            yield self._event(span, "error.recovered", "info", f"{span.name} went on after {beneath}", fields)
        elif parent is not None and (passed_on := failure or beneath):
            self._failures_beneath[parent.span_id] = passed_on

    def _at_start(self, span: Span, kind: str, message: str, **fields: Any) -> Event:
        return self._event(span, kind, "info", message, fields, span.start_ns)

    def _outcome(self, span: Span, kind: str, subject: str, **fields: Any) -> Event:
        message = f"{subject}, {elapsed(span.duration_ms or 0)}"
        if span.status != "ok":
            message += f", {span.status}: {span.failure}" if span.failure else f", {span.status}"
        fields.update(status=span.status, duration_ms=span.duration_ms, error=span.failure and span.failure.type)
        return self._event(span, kind, _SEVERITIES.get(span.status, "warning"), message, fields)

    def _event(
        self,
        span: Span,
        kind: str,
        severity: Severity,
        message: str,
        fields: dict[str, Any],
        time_ns: int | None = None,
        number: int = 0,
    ) -> Event:
        return Event(
            blake2b(f"{self._trace_id} {span.span_id} {kind} {number}".encode(), digest_size=16).hexdigest(),
            time_ns or span.end_ns or span.start_ns,
            self._trace_id,
            span.span_id,
            kind,
            severity,
            message,
            {name: value for name, value in fields.items() if value is not None},
            span.labels,
            derived=True,
            replayed=span.replayed,
        )


def _is_graph(span: Span) -> bool:
    return span.kind == "agent" and names.GRAPH in span.details
