"""Read one OTLP span, Lumen's or another library's, as a priced span of a run."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast, get_args

from msgspec.structs import replace

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model import conventions
from lumen_otel.core.model.dedup import SCOPE_NAME, CallFingerprint
from lumen_otel.core.model.run import STEP_KINDS, Failure, Labels, ModelCall, Span, SpanKind, SpanStatus
from lumen_otel.core.model.usage import Cost, CostBasis, CostPart, Usage
from lumen_otel.storage.otlp.bundle.recorded import STORED_SPAN
from lumen_otel.storage.otlp.bundle.to_runs import stored_span
from lumen_otel.storage.otlp.codec.spans import ERROR, OtlpSpan
from lumen_otel.storage.otlp.reading.messages import parsed
from lumen_otel.storage.otlp.reading.scores import scores_on

STORED_COST = "lumen.cost.stored_usd"  # what lumen-ai or Kova wrote down
STORED_COST_NOTE = (
    "as stored by lumen-ai, for a model with no price here. Its Python SDK stored costs 1,000 times too high"
)

# As `Pricer.price_call`: usages, the model asked for, provider, host and epoch seconds.
PriceCall = Callable[[Sequence[Usage], str | None, str | None, str | None, float], tuple[Sequence[Usage], Cost]]

_STATUSES, _BASES = get_args(SpanStatus), get_args(CostBasis)
_NOT_DETAILS = (
    *("lumen.cost.", "lumen.usage.", names.TAG_PREFIX, names.STATUS, names.REPLAYED, names.COUNTED_BY),
    *(names.CONTENT_CUT, names.IMPORTED),
)
_TEXT_DETAILS = (
    *(names.PARENT_RUN, names.CONTINUES_RUN, names.RESUMES, names.FORKS, names.REPLAY_OF, names.REFUSED_BY),
    *(names.HANDOFF_TO, names.DELEGATED_BY, names.COUNTED_BY, names.IMPORTED_SCOPE, names.RESPONSE_ID),
    *(names.SETTLES, names.LIMITS_OF),
)
_DETAIL_TYPES: dict[str, Any] = {
    **dict.fromkeys(_TEXT_DETAILS, str),
    **dict.fromkeys((names.GRAPH_CHANGED, names.GRAPH_ROUTE, names.GRAPH_NEXT), list | tuple),
    **dict.fromkeys((names.REPLAY_SAVED_USD, names.REPLAY_SAVED_CALLS, names.GRAPH_STEP), int | float),
    names.CLOCK_SHIFT: int,
}


class SpanReading:
    """One span, with its kind, model and tokens read once, for the search for duplicates and for its step."""

    __slots__ = ("delivered", "kind", "opens_a_stream", "scope", "stated", "status")

    def __init__(self, delivered: OtlpSpan, scope: str) -> None:
        self.delivered, self.scope = delivered, scope
        self.kind, self.status = _kind(delivered, scope), _status(delivered)
        self.stated = conventions.stated_call(delivered.attributes) if self.kind == "llm" else None
        self.opens_a_stream = self._only_opens_a_stream()
        if self.opens_a_stream:
            self.kind = "span"

    def fingerprint(self) -> CallFingerprint:
        span, stated = self.delivered, self.stated
        kind = self.kind if stated is None else "llm"
        fingerprint = CallFingerprint(span.span_id, kind, self.scope, None, span.start_ns, span.end_ns)
        if stated is None:
            fingerprint.name = conventions.name_of(span.attributes, self.kind)
            return fingerprint
        fingerprint.name, fingerprint.response_model = stated.asked, stated.answered
        fingerprint.response_id = stated.response_id
        if stated.usage is not None:
            fingerprint.input_tokens, fingerprint.output_tokens = stated.usage.input_tokens, stated.usage.output_tokens
        return fingerprint

    def uncount(self) -> None:
        """Another span accounts for this one's work, so it is read as a plain span."""
        self.kind = "span"

    def span(self, price: PriceCall, *, service: str | None = None, writer: str = "") -> Span:
        """Not masked yet, and with only its own labels. Raises OtlpError."""
        span, kind, status = self.delivered, self.kind, self.status
        stated = self.stated if kind == "llm" else None
        attributes = span.attributes
        if STORED_SPAN in attributes:
            stored = stored_span(span)
            running = {names.STILL_RUNNING: True} if _is_true(attributes.get(names.STILL_RUNNING)) else {}
            return replace(stored, details=_well_typed({**stored.details, **running}))
        if kind == "score":
            return _score_span(span, writer)
        call = _call(span, stated, price) if stated is not None and status != "unfinished" else None
        name = (stated.asked or (call.model if call else span.name)) if stated else _name(span, kind)
        details = _well_typed(_details(attributes)) if "lumen" in "".join(attributes) else {}
        if kind in STEP_KINDS and self.scope != SCOPE_NAME:
            details[names.IMPORTED_SCOPE] = self.scope
            if response_id := stated.response_id if stated else conventions.response_id(attributes):
                details[names.RESPONSE_ID] = response_id
        has_failed = span.status_code == ERROR and status not in ("unfinished", "paused")
        return Span(
            span_id=span.span_id,
            kind=kind,
            name=name,
            start_ns=span.start_ns,
            writer=writer,
            status=status,
            parent_id=span.parent_id,
            end_ns=None if status == "unfinished" else max(span.end_ns, span.start_ns),
            labels=self._labels(name, service),
            call=call,
            failure=_failure(span) if has_failed else None,
            replayed=_is_true(attributes.get(names.REPLAYED)),
            details=details,
        )

    def _labels(self, name: str, service: str | None) -> Labels:
        labels = conventions.labels(self.delivered.attributes)
        if self.scope == SCOPE_NAME or labels.agent is not None:
            return labels
        if self.kind == "agent":
            return replace(labels, agent=name)
        if self.delivered.parent_id is None and service and not service.startswith("unknown_service"):
            return replace(labels, agent=service)
        return labels

    def _only_opens_a_stream(self) -> bool:
        """Logfire ends this span before the first chunk, and puts the usage on another."""
        if self.stated is None or self.status != "ok" or not self.scope.startswith("logfire"):
            return False
        is_chat = self.delivered.attributes.get(names.OPERATION) in ("chat", "text_completion")
        return is_chat and (self.stated.usage is None or self.stated.usage.output_tokens is None)


def _kind(span: OtlpSpan, scope: str) -> SpanKind:
    attributes = span.attributes
    if names.COUNTED_BY in attributes or attributes.get("logfire.span_type") == "pending_span":
        return "span"
    kind, operation = conventions.kind_of(attributes), attributes.get(names.OPERATION)
    if scope != SCOPE_NAME:
        return kind
    if names.GAP_CAUSE in attributes:
        return "gap"
    if names.SCORE_VALUE in attributes and next(scores_on(span), None):
        return "score"
    if names.COST_BASIS in attributes or (names.REPLAYED in attributes and names.REQUEST_MODEL in attributes):
        return "llm"
    if operation == "invoke_workflow" and span.parent_id is None and names.AGENT_NAME not in attributes:
        return "process"
    if names.GRAPH_NODE in attributes and kind == "span":
        return "node"
    return "retriever" if operation == "retrieval" else kind


def _score_span(span: OtlpSpan, writer: str) -> Span:
    score = next(scores_on(span))
    return Span(
        span_id=span.span_id,
        kind="score",
        name=score.name,
        start_ns=span.start_ns,
        writer=writer,
        status="ok",
        parent_id=span.parent_id,
        end_ns=span.start_ns,
        output_preview=score.comment,
        details={names.SCORE_VALUE: score.value},
    )


def _name(span: OtlpSpan, kind: SpanKind) -> str:
    attributes = span.attributes
    if attributes.get(names.OPERATION) == "invoke_workflow":
        return conventions.text(attributes, names.WORKFLOW_NAME) or span.name
    if kind == "gap":
        return span.name.removeprefix("gap ")
    if kind in ("node", "retriever"):
        return conventions.text(attributes, names.GRAPH_NODE, "gen_ai.data_source.id") or span.name
    return conventions.name_of(attributes, kind) or span.name


def _status(span: OtlpSpan) -> SpanStatus:
    stated = span.attributes.get(names.STATUS)
    if stated in _STATUSES:
        return cast(SpanStatus, stated)
    return "paused" if conventions.is_deferred(span.attributes) else "error" if span.status_code == ERROR else "ok"


def _details(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in attributes.items()
        if name.startswith(("lumen.", names.OTHER_METADATA)) and not name.startswith(_NOT_DETAILS)
    }


def _well_typed(details: dict[str, Any]) -> dict[str, Any]:
    """Readers rely on these, and one bad span must not break every later report of its directory."""
    return {name: value for name, value in details.items() if isinstance(value, _DETAIL_TYPES.get(name, object))}


def _failure(span: OtlpSpan) -> Failure:
    raised = next((event.attributes for event in span.events if event.name == "exception"), {})
    kind = conventions.text(span.attributes, names.ERROR_TYPE) or conventions.text(raised, "exception.type") or "error"
    message = conventions.text(raised, "exception.message") or span.status_message.removeprefix(f"{kind}: ")
    return Failure(kind, message if message and message != kind else None)


def _call(span: OtlpSpan, stated: conventions.StatedCall, price: PriceCall) -> ModelCall:
    attributes, usage = span.attributes, stated.usage
    provider, host = conventions.provider(attributes), conventions.host(attributes)
    if usage is not None and _is_true(attributes.get(names.USAGE_ESTIMATED)):
        usage = replace(usage, estimated=True)
    usages: Sequence[Usage] = () if usage is None else (usage,)
    if (cost := _lumens_cost(attributes)) is None:
        usages, cost = price(usages, stated.asked, provider, host, span.start_ns / 1e9)
    if cost.usd is None and (stored := _amount(attributes.get(STORED_COST))):
        cost = Cost(stored, "estimated", note=STORED_COST_NOTE)
    first_chunk_seconds = _amount(attributes.get(names.TIME_TO_FIRST_CHUNK))
    return ModelCall(
        model=stated.model,
        cost=cost,
        provider=provider,
        host=host,
        usages=tuple(usages),
        finish_reasons=_finish_reasons(attributes),
        attempts=1 + (conventions.count(attributes, names.RESEND_COUNT) or 0),
        first_chunk_ms=first_chunk_seconds and first_chunk_seconds * 1000,
    )


def _finish_reasons(attributes: Mapping[str, Any]) -> tuple[str, ...]:
    stated = parsed(attributes.get(names.FINISH_REASONS) or attributes.get("llm.finish_reason"))
    reasons = stated if isinstance(stated, list | tuple) else [stated]
    return tuple(one for one in reasons if one and isinstance(one, str))


def _lumens_cost(attributes: Mapping[str, Any]) -> Cost | None:
    """It was worked out from the whole reply and that machine's prices, which the span does not carry."""
    if _is_true(attributes.get(names.REPLAYED)):
        return Cost(0.0, "list", note="replayed")
    basis: Any = attributes.get(names.COST_BASIS)
    usd = _amount(attributes.get(names.COST_USD))
    if basis == "unpriced":
        return Cost(None, "unpriced", note="it had no price where it was recorded")
    if basis not in _BASES or usd is None:
        return None
    saved = _amount(attributes.get(names.CACHE_SAVED_USD), least=-1e15)
    return Cost(usd, basis) if saved is None else Cost(usd, basis, parts=(CostPart(usd, saved),))


def _amount(value: Any, least: float = 0) -> float | None:
    """ClickHouse keeps every attribute as text."""
    if value is None:
        return None
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return amount if math.isfinite(amount) and least <= amount < 1e15 else None


def _is_true(value: Any) -> bool:
    return value is True or value == "true"
