"""Turn OTLP spans, Lumen's or other tools', into priced and masked runs in which each request counts once."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from lumen_otel.core.config import Settings
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.conventions import text, without_content
from lumen_otel.core.model.dedup import SCOPE_NAME, parents_first
from lumen_otel.core.model.events import Event
from lumen_otel.core.model.run import NO_LABELS, STEP_KINDS, Run, Span
from lumen_otel.core.pricing import Pricer
from lumen_otel.sources.ingest.dedup_in_trace import count_once
from lumen_otel.sources.ingest.mask import SpanMasker
from lumen_otel.sources.ingest.provenance import Completeness, Provenance
from lumen_otel.storage.journal.exchanges import Description, Exchange
from lumen_otel.storage.journal.run_builder import RunBuilder
from lumen_otel.storage.otlp.bundle.events import events_on
from lumen_otel.storage.otlp.bundle.exchanges import ExchangeReader
from lumen_otel.storage.otlp.bundle.recorded import STORED_SPAN, Recorded
from lumen_otel.storage.otlp.codec.spans import CONSUMER, REQUEST, SERVER, Batch, OtlpError, OtlpSpan
from lumen_otel.storage.otlp.reading.normalize import SpanReading
from lumen_otel.storage.otlp.reading.previews import with_previews
from lumen_otel.storage.otlp.reading.reconstruction import has_content, reconstructed
from lumen_otel.storage.otlp.reading.scores import score_spans

_CONTENT = Completeness.BYTES | Completeness.MESSAGES
_KEY_OF_THIS_PROCESS = os.urandom(32)  # so that one secret gets one placeholder in two sources that are compared


class Stored(NamedTuple):
    """What is known of a trace already."""

    run: Run
    exchanges: Callable[[], dict[str, list[Exchange]]]


class Copy(NamedTuple):
    """One delivery of a span, read and not yet masked."""

    completeness: Completeness
    span: Span
    reading: SpanReading
    process: str

    @property
    def delivered(self) -> OtlpSpan:
        return self.reading.delivered


class SpanReader:
    """A span or content that cannot be read is reported to `on_problem`, and the rest is used."""

    def __init__(
        self, settings: Settings, on_problem: Callable[[str], None], mask_key: Callable[[], bytes] | None = None
    ) -> None:
        self._note = on_problem
        self._pricer = Pricer(settings.prices)
        key = mask_key or (lambda: _KEY_OF_THIS_PROCESS)
        self._masker = SpanMasker(settings.redact, settings.redact_patterns, key)

    def masked_name(self, name: str) -> str:
        """For a name that a database grouped by."""
        return self._masker.name(name)

    def read_all(self, batches: Iterable[Batch], *, with_content: bool = True) -> Recorded:
        """Spans of any traces, in any order and more than once, all in memory."""
        found = Recorded([])
        for parts in by_trace(batches).values():
            recorded = self.read(parts, with_content=with_content)
            found.runs += recorded.runs
            found.exchanges.update(recorded.exchanges)
            found.descriptions.update(recorded.descriptions)
            found.events += recorded.events
        return found

    def read(self, batches: list[Batch], *, with_content: bool = True) -> Recorded:
        """The run that one trace's spans make, or none if they hold no agent, model or tool."""
        copies = self.best_copies(batches, with_content=with_content)
        return self.assemble(batches[0].spans[0].trace_id, copies, None, with_content=with_content)

    def assemble(self, trace_id: str, copies: list[Copy], stored: Stored | None, *, with_content: bool) -> Recorded:
        """With `stored`, the run has those spans too, and only the spans that add to them get a description."""
        spans = {span.span_id: span for span in stored.run.spans} if stored else {}
        copies = [copy for copy in copies if _adds_to(spans, copy.span, copy.completeness)]
        if not (copies or stored):
            return Recorded([])
        recorded, masker, reader = Recorded([]), self._masker, ExchangeReader()
        if stored and any(Completeness.BYTES in copy.completeness for copy in copies):
            for earlier in stored.exchanges().values():
                for exchange in earlier:
                    reader.remember(exchange)
        described = [without_content(copy.delivered.attributes) for copy in copies]
        for attributes in described:
            attributes.pop(STORED_SPAN, None)
        masker.look_over([*described, *({"": scope} for scope in {copy.reading.scope for copy in copies})])
        arrived = {None, *spans, *(copy.span.span_id for copy in copies)}
        for copy, attributes in zip(copies, described, strict=True):
            completeness, exchanges = self._exchanges(copy, reader)
            if not _adds_to(spans, copy.span, completeness):
                continue
            span = masker.imported_span(copy.span, int(completeness), keeps_content=with_content)
            if span.parent_id not in arrived and _expects_its_parent(copy.delivered):
                span.details[names.AWAITS_PARENT] = True
            if exchanges:
                recorded.exchanges[span.span_id] = exchanges
                span = span if Completeness.STORED_SPAN in completeness else with_previews(span, exchanges[-1])
            spans[span.span_id] = span
            name = masker.name(copy.delivered.name)
            recorded.descriptions[span.span_id] = Description(name, masker.attributes(attributes), {})
            if copy.delivered.events:
                recorded.events += self._events(copy.delivered, with_content)
        if recorded.descriptions:
            _inherit_labels(spans)
            count_once(spans)
        builder = RunBuilder(trace_id)
        builder.merge(Run(builder.trace_id, list(spans.values())))
        if stored or _is_a_run(copies):
            recorded.runs.append(builder.build(lambda writer: False))
        return recorded

    def best_copies(self, batches: list[Batch], *, with_content: bool) -> list[Copy]:
        """Of each span, in start order."""
        best: dict[str, Copy] = {}
        for batch in batches:
            process, service = process_of(batch), text(batch.resource, "service.name")
            for reading in _readings(batch):
                delivered = reading.delivered
                try:
                    span = reading.span(self._pricer.price_call, service=service, writer=process)
                except OtlpError as error:
                    self._note(f"a span of run {delivered.trace_id[:8]} was left out: {error}")
                    continue
                completeness = _completeness(delivered, span, with_content)
                known = best.get(span.span_id)
                if known is None or _rank(span, completeness) > _rank(known.span, known.completeness):
                    best[span.span_id] = Copy(completeness, span, reading, process)
        return sorted(best.values(), key=lambda copy: (copy.span.start_ns, copy.span.span_id))

    def _events(self, span: OtlpSpan, with_content: bool) -> list[Event]:
        try:
            return [self._masker.event(event, keeps_content=with_content) for event in events_on(span)]
        except OtlpError as error:
            self._note(f"events of run {span.trace_id[:8]} were left out: {error}")
            return []

    def _exchanges(self, copy: Copy, reader: ExchangeReader) -> tuple[Completeness, list[Exchange]]:
        completeness, delivered = copy.completeness, copy.delivered
        try:
            if Completeness.BYTES in completeness:
                return completeness, list(map(self._masker.exchange, reader.exchanges(delivered)))
            if Completeness.MESSAGES in completeness:
                return completeness, [reconstructed(delivered, copy.span, copy.reading.scope, self._masker)]
            return completeness, []
        except (OtlpError, RecursionError) as error:
            self._note(f"a step of run {delivered.trace_id[:8]} has no content: {error}")
            return completeness & ~_CONTENT, []


def _readings(batch: Batch) -> Iterator[SpanReading]:
    """Its spans, and one for each score that another tool put on them. A recording has those already."""
    for delivered in batch.spans:
        yield (reading := SpanReading(delivered, batch.scope))
        if reading.kind != "score" and STORED_SPAN not in delivered.attributes:
            yield from (SpanReading(score, SCOPE_NAME) for score in score_spans(delivered))


def process_of(batch: Batch) -> str:
    return hashlib.blake2b(ascii(sorted(batch.resource.items())).encode(), digest_size=8).hexdigest()


def by_trace(batches: Iterable[Batch]) -> dict[str, list[Batch]]:
    found: dict[str, list[Batch]] = {}
    for batch in batches:
        grouped: dict[str, list[OtlpSpan]] = {}
        for span in batch.spans:
            grouped.setdefault(span.trace_id, []).append(span)
        for trace_id, spans in grouped.items():
            found.setdefault(trace_id, []).append(replace(batch, spans=spans))
    return found


def _completeness(delivered: OtlpSpan, span: Span, with_content: bool) -> Completeness:
    found = Completeness.BARE
    if span.status != "unfinished":
        found = Completeness.ENDED
    elif names.STILL_RUNNING not in span.details:
        found = Completeness.STOPPED
    if STORED_SPAN in delivered.attributes:
        found |= Completeness.STORED_SPAN
    if with_content and delivered.events and any(event.name == REQUEST for event in delivered.events):
        return found | Completeness.BYTES
    return found | Completeness.MESSAGES if with_content and has_content(delivered, span) else found


def _inherit_labels(spans: dict[str, Span]) -> None:
    """Changes only imported spans: a recorded one was given its labels when it began."""
    labelled: set[str] = set()
    for span_id in parents_first({span_id: span.parent_id for span_id, span in spans.items()}):
        span = spans[span_id]
        if span.parent_id in labelled and names.IMPORTED in span.details:
            inherited = spans[span.parent_id].labels
            if span.labels != inherited:
                labels = inherited if span.labels == NO_LABELS else inherited.overlaid(span.labels)
                spans[span_id] = replace(span, labels=labels)
        labelled.add(span_id)


def _expects_its_parent(span: OtlpSpan) -> bool:
    """A caller may send its spans elsewhere, and a recording comes whole unless it says otherwise."""
    if STORED_SPAN in span.attributes:
        return names.AWAITS_PARENT in span.attributes
    return span.kind not in (SERVER, CONSUMER)


def _adds_to(spans: dict[str, Span], span: Span, completeness: Completeness) -> bool:
    """A span that was recorded in this very directory is never replaced by its copy."""
    if (known := spans.get(span.span_id)) is None:
        return True
    had = Provenance.of(known).completeness
    return had is not None and _rank(span, completeness) > _rank(known, had)


def _rank(span: Span, completeness: Completeness) -> tuple[Completeness, int]:
    """Of two copies that are alike, one may be from after its job was collected."""
    return completeness, span.call.revision if span.call else 0


def _is_a_run(copies: list[Copy]) -> bool:
    """Not so another library's second tree for a run whose steps Lumen recorded itself."""
    if any(copy.span.kind in (*STEP_KINDS, "gap") or names.HAS_EVENTS in copy.span.details for copy in copies):
        return True
    is_mirror = any(names.COUNTED_BY in copy.delivered.attributes for copy in copies)
    return not is_mirror and any(copy.span.kind in ("agent", "node", "retriever") for copy in copies)
