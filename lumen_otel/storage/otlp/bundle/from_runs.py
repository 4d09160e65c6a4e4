"""Turn runs and their records into OTLP spans, with their original ids and times."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.dedup import SCOPE_NAME
from lumen_otel.core.model.run import ModelCall, Run, Span
from lumen_otel.core.model.scores import evaluation_attributes, score_in
from lumen_otel.storage.journal.exchanges import Description
from lumen_otel.storage.otlp.bundle.events import span_events
from lumen_otel.storage.otlp.bundle.exchanges import ExchangeWriter
from lumen_otel.storage.otlp.bundle.recorded import STORED_SPAN, Recorded
from lumen_otel.storage.otlp.codec.spans import CLIENT, ERROR, INTERNAL, UNSET, Batch, OtlpEvent, OtlpSpan

_OTLP_HAS = ("span_id", "parent_id", "start_ns", "end_ns")
_OPERATIONS = {
    "llm": ("chat", names.REQUEST_MODEL),
    "tool": ("execute_tool", names.TOOL_NAME),
    "agent": ("invoke_agent", names.AGENT_NAME),
    "process": ("invoke_workflow", names.WORKFLOW_NAME),
}


def batches_of(recorded: Recorded) -> Iterator[Batch]:
    """One for each span, in start order. A span's content may refer to that of earlier ones in its run."""
    writers = {run.trace_id: ExchangeWriter() for run in recorded.runs}
    logged = span_events(recorded.runs, recorded.events)
    placed = [(run, span) for run in recorded.runs for span in run.spans]
    services = {run.trace_id: {"service.name": run.agent_id} for run in recorded.runs}
    for run, span in sorted(placed, key=lambda pair: (pair[1].start_ns, pair[1].span_id)):
        description = recorded.descriptions.get(span.span_id) or _described(span)
        made, writer = _otlp_span(run, span, description), writers[run.trace_id]
        made.events = [event for one in recorded.exchanges.get(span.span_id, ()) for event in writer.events(one)]
        made.events += logged.get(span.span_id, ())
        if (score := score_in(span)) is not None:
            made.name = f"score {score.name}"
            made.attributes[names.SCORE_NAME] = score.name
            made.events.append(OtlpEvent(names.EVALUATION_EVENT, score.time_ns, evaluation_attributes(score)))
        yield Batch({**services[run.trace_id], **description.resource}, [made], SCOPE_NAME)


def _described(span: Span) -> Description:
    """For a span whose own attributes are not at hand."""
    if span.kind not in _OPERATIONS:
        return Description(span.name, {}, {})
    operation, name_attribute = _OPERATIONS[span.kind]
    return Description(f"{operation} {span.name}", {names.OPERATION: operation, name_attribute: span.name}, {})


def _otlp_span(run: Run, span: Span, description: Description) -> OtlpSpan:
    attributes: dict[str, Any] = {**span.labels.attributes(), **description.attributes, **span.details}
    if call := span.call:
        known = {
            names.PROVIDER: call.provider,
            names.RESPONSE_MODEL: call.model,
            names.FINISH_REASONS: call.finish_reasons or None,
            **({} if span.replayed else _spend(call)),
        }
        attributes.update({name: value for name, value in known.items() if value is not None})
    if span.status not in ("ok", "error"):
        attributes[names.STATUS] = span.status
    if span.status == "unfinished" and span.writer in run.live_writers:
        attributes[names.STILL_RUNNING] = True
    if span.replayed:
        attributes[names.REPLAYED] = True
    if span.failure:
        attributes[names.ERROR_TYPE] = span.failure.type
    stored = {name: value for name, value in msgspec.to_builtins(span).items() if name not in _OTLP_HAS}
    attributes[STORED_SPAN] = msgspec.json.encode(stored).decode()
    has_crashed = span.status == "unfinished" and span.writer not in run.live_writers
    return OtlpSpan(
        trace_id=run.trace_id,
        span_id=span.span_id,
        parent_id=span.parent_id,
        name=description.name,
        kind=CLIENT if span.kind in ("llm", "request", "retriever") else INTERNAL,
        start_ns=span.start_ns,
        end_ns=span.start_ns if span.end_ns is None else span.end_ns,
        attributes=attributes,
        status_code=ERROR if span.failure or span.status == "error" or has_crashed else UNSET,
        status_message=span.failure.type if span.failure else "its process died" if has_crashed else "",
    )


def _spend(call: ModelCall) -> dict[str, Any]:
    return {
        names.INPUT_TOKENS: call.input_tokens,
        names.OUTPUT_TOKENS: call.output_tokens,
        names.CACHE_READ_TOKENS: call.cache_read_tokens or None,
        names.CACHE_WRITE_TOKENS: call.cache_write_tokens or None,
        names.REASONING_TOKENS: call.reasoning_tokens or None,
        names.USAGE_ESTIMATED: any(usage.estimated for usage in call.usages) or None,
        names.COST_USD: call.cost.usd,
        names.COST_BASIS: call.cost.basis,
        names.CACHE_SAVED_USD: call.cost.cache_saved_usd or None,
    }
