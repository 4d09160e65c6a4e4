"""Hand a span that has ended in this process to the reader that imported spans go through."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import StatusCode

from lumen_otel.core.faults import contained
from lumen_otel.core.model.run import STEP_KINDS, Span
from lumen_otel.core.model.usage import Cost, Usage
from lumen_otel.recording.costs import price
from lumen_otel.recording.destination import Destination
from lumen_otel.storage.journal.exchanges import Exchange
from lumen_otel.storage.journal.records import Record
from lumen_otel.storage.otlp.codec.spans import ERROR, UNSET, OtlpEvent, OtlpSpan
from lumen_otel.storage.otlp.reading.normalize import SpanReading
from lumen_otel.storage.otlp.reading.previews import with_previews
from lumen_otel.storage.otlp.reading.reconstruction import has_content, reconstructed
from lumen_otel.storage.otlp.reading.scores import score_id, scores_on
from lumen_otel.storage.scores import masked_score, score_records


class EndedSpan:
    """All that it gives is masked, and has content only if the destination keeps content."""

    def __init__(self, span: ReadableSpan, destination: Destination, start_ns: int, end_ns: int) -> None:
        self._span, self._destination = span, destination
        self.attributes = destination.masker.attributes(span.attributes or {})
        delivered = OtlpSpan(
            trace_id=f"{span.context.trace_id:032x}",
            span_id=f"{span.context.span_id:016x}",
            parent_id=None if span.parent is None else f"{span.parent.span_id:016x}",
            name=destination.masker.text(span.name),
            start_ns=start_ns,
            end_ns=end_ns,
            attributes=self.attributes,
            events=[OtlpEvent(event.name, event.timestamp, _plain(event.attributes or {})) for event in span.events],
            status_code=ERROR if span.status.status_code is StatusCode.ERROR else UNSET,
            status_message=span.status.description or "",
        )
        self.reading = SpanReading(delivered, span.instrumentation_scope.name if span.instrumentation_scope else "")

    def read(self) -> Span:
        step = self.reading.span(self._price)
        if (failure := step.failure) is None:
            return step
        message = failure.message if self._destination.keeps_content else None
        return replace(step, failure=self._destination.masker.failure(failure.type, message))

    def with_content(self, step: Span) -> tuple[Span, Exchange | None]:
        """The step with its previews, and its messages or values."""
        delivered = self.reading.delivered
        if step.kind in STEP_KINDS and self._destination.keeps_content and has_content(delivered, step):
            with contained("reading the content of another library's span"):
                # Put together first and masked afterwards, since a secret may be spread over several attributes.
                unmasked = replace(delivered, attributes=_plain(self._span.attributes))
                exchange = reconstructed(unmasked, step, self.reading.scope, self._destination.masker)
                return with_previews(step, exchange), exchange
        return step, None

    def score_records(self) -> list[Record]:
        """For the evaluation results that it carries."""
        records: list[Record] = []
        holder, destination = self.reading.delivered, self._destination
        for number, score in enumerate(scores_on(holder)):
            ids = {"trace_id": holder.trace_id, "parent_id": holder.span_id, "span_id": score_id(holder, number)}
            records += score_records(
                masked_score(destination.masker, score, keeps_content=destination.keeps_content), **ids
            )
        return records

    def _price(
        self, usages: Sequence[Usage], asked: str | None, provider: str | None, host: str | None, at: float
    ) -> tuple[Sequence[Usage], Cost]:
        return price(self._destination, usages, asked, provider, host, self.reading.delivered.start_ns)


def _plain(value: Any) -> Any:
    """As OTLP would deliver it: lists, dicts, and text that can be encoded."""
    if isinstance(value, str):
        return value.encode("utf-8", "replace").decode()
    if isinstance(value, Mapping):
        return {_plain(name): _plain(item) for name, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value
