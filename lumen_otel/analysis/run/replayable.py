"""Tell whether a recording holds what a replay or a resume needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lumen_otel.core.config import matches_any
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import Run, Span
from lumen_otel.core.model.stored_values import why_unrebuildable
from lumen_otel.storage.journal import callees
from lumen_otel.storage.journal.exchanges import Exchange

_NOT_HELD = (names.TOOL_UNHELD, names.IMPORTED_SCOPE, names.OBSERVED_ONLY)


def can_replay(run: Run, exchanges: Mapping[str, Sequence[Exchange]]) -> bool:
    return _can_run_again(run, exchanges, resuming=False)


def can_resume(run: Run, exchanges: Mapping[str, Sequence[Exchange]]) -> bool:
    is_cut_short = run.status in ("crashed", "failed", "stopped") and not run.detail(names.TRIES)
    return is_cut_short and _can_run_again(run, exchanges, resuming=True)


def _can_run_again(run: Run, exchanges: Mapping[str, Sequence[Exchange]], *, resuming: bool) -> bool:
    """For advice. The command itself also looks at the run's other processes and at damage to the journal."""
    parents, taken_along = {span.parent_id for span in run.spans}, set[str]()
    for step in run.steps:
        own = servable(step, exchanges)
        if resuming and is_reconstructed(own):
            return False
        if step.span_id in taken_along or step.details.get(names.REFUSED_BY) == "replay":
            continue
        if names.TOOL_RUNS_AGAIN in step.details or may_go_unseen(step) or (step.is_indexing and not resuming):
            continue
        is_served = not was_in_flight(step, own)
        if what_is_lacking(step, own, needs_answer=is_served):
            return False
        if is_served and step.span_id in parents:
            taken_along.update(span.span_id for span in run.descendants(step.span_id))
    return all(gap.span_id in taken_along for gap in run.gaps)


def servable(span: Span, exchanges: Mapping[str, Sequence[Exchange]]) -> list[Exchange]:
    """A call that went past Lumen when it was recorded would go past a replay too, whatever its span held."""
    return [] if names.OBSERVED_ONLY in span.details else list(exchanges.get(span.span_id, ()))


def may_go_unseen(span: Span) -> bool:
    """A tool known from the conversation, or from another library's span, may be plain code to Lumen."""
    return span.kind == "tool" and any(mark in span.details for mark in _NOT_HELD)


def has_acted(span: Span) -> bool:
    """Whether it is a tool call that did its work, or may have. One that only hands off or delegates has none."""
    return span.kind == "tool" and span.status != "refused" and names.TOOL_RUNS_AGAIN not in span.details


def is_readonly(span: Span, readonly_tools: Sequence[str]) -> bool:
    is_declared = span.details.get(names.TOOL_READONLY)
    return span.kind == "tool" and bool(is_declared or matches_any(span.name, readonly_tools))


def is_safe_to_repeat(span: Span, readonly_tools: Sequence[str]) -> bool:
    is_idempotent = span.kind == "tool" and bool(span.details.get(names.TOOL_IDEMPOTENT))
    return is_idempotent or is_readonly(span, readonly_tools)


def last_unsafe_tool(run: Run, readonly_tools: Sequence[str]) -> int:
    """Its number, or 0. A fork from that step or an earlier one could repeat a side effect."""
    numbered = enumerate(run.steps, 1)
    return max(
        (n for n, step in numbered if has_acted(step) and not is_safe_to_repeat(step, readonly_tools)), default=0
    )


def is_during(span: Span, tool: Span) -> bool:
    """What a tool that Lumen does not hold did is not beneath its span, so only the time tells."""
    return tool.start_ns <= span.start_ns <= (tool.end_ns or span.start_ns) and span is not tool


def is_reconstructed(exchanges: Sequence[Exchange]) -> bool:
    return bool(exchanges) and callees.is_reconstructed(exchanges[0].callee)


def was_in_flight(span: Span, exchanges: Sequence[Exchange]) -> bool:
    """A tool in a daemon thread is abandoned when its process exits, with no result."""
    has_no_result = span.kind == "tool" and bool(exchanges) and exchanges[-1].received is None
    return span.status == "unfinished" or (span.status == "abandoned" and has_no_result)


def what_is_lacking(span: Span, exchanges: Sequence[Exchange], *, needs_answer: bool) -> str | None:
    """The end of a sentence about the step."""
    if is_reconstructed(exchanges):
        is_answered = not needs_answer or exchanges[0].received is not None
        return None if is_answered else "has no answer on its span: it failed, or its instrumentor left that out."
    if names.OBSERVED_ONLY in span.details:
        return "was recorded by another library, so Lumen cannot answer for it."
    if not exchanges and names.IMPORTED in span.details:
        return (
            "has no messages on its span. Trace the program with "
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY to have them exported."
        )
    if not exchanges:
        return "has no content: it was recorded by another library or exported without it, or its journal is missing."
    if any(exchange.sent.fields is None for exchange in exchanges):
        return "was recorded without content (LUMEN_CONTENT_CAPTURE=metadata_only, or past the size cap)."
    is_whole = [one.sent.attempt for one in exchanges] == list(
        range(1, (span.call.attempts if span.call else len(exchanges)) + 1)
    )
    if not is_whole or not all(exchange.request() for exchange in exchanges):
        return "is damaged: part of its request is missing."
    if needs_answer and lacks_its_answer(span, exchanges):
        return "has no recorded answer: it is damaged, or was too large to keep."
    return None


def why_not_rebuilt(span: Span, exchanges: Sequence[Exchange]) -> str | None:
    received = exchanges[-1].received if span.kind == "tool" and exchanges else None
    if received is None or received.body is None:
        return None
    return next(filter(None, map(why_unrebuildable, (received.body, *received.effects.values()))), None)


def lacks_its_answer(span: Span, exchanges: Sequence[Exchange]) -> bool:
    answers = (exchange.received for exchange in exchanges if span.status != "refused")
    return any(one is None or (one.body is None and bool(one.status or span.kind == "tool")) for one in answers)
