"""Build a run from start and end records, and from what other processes wrote of it."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter

from msgspec.structs import replace

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model import conventions
from lumen_otel.core.model.run import ModelCall, Run, Span
from lumen_otel.storage.journal.records import End, Logged, Note, Settled, SpanRecord, Start
from lumen_otel.storage.layout import writer_of

_START_ORDER = attrgetter("start_ns", "span_id")


class RunBuilder:
    """Records and runs may arrive in any order, and more than once."""

    def __init__(self, trace_id: str) -> None:
        self.trace_id = trace_id
        self._spans: dict[str, Span] = {}
        self._early_ends: dict[str, tuple[End, str]] = {}
        self._early_notes: dict[str, list[Note]] = {}
        self._segments: set[str] = set()
        self._results: dict[str, tuple[ModelCall, str | None]] = {}  # each job's latest call, and its preview
        self._job_writers: dict[str, str] = {}
        self._scores: set[str] = set()

    @property
    def missing_writers(self) -> set[str]:
        """Those that recorded a step which has been settled, and of which nothing else is known here."""
        return {writer for span_id, writer in self._job_writers.items() if span_id not in self._spans}

    def add(self, segment: str, record: SpanRecord) -> None:
        if isinstance(record, Settled):  # its segment has no content of this run's, and may be another command's
            self._job_writers[record.span_id] = record.writer
            self._keep_result(record.span_id, record.call, record.preview)
            return
        if isinstance(record, Start) and record.kind == "score":
            self._scores.add(record.span_id)
        if record.span_id not in self._scores:  # nor has a score's, and a replay must not take it for the run's own
            self._segments.add(segment)
        if isinstance(record, Logged):  # like content, it stays in the journal
            record = Note(record.trace_id, record.span_id, {names.HAS_EVENTS: True})
        if isinstance(record, Start):
            self._merge_span(
                Span(
                    record.span_id,
                    record.kind,
                    record.name,
                    record.time_ns,
                    writer_of(segment),
                    "unfinished",
                    record.parent_id,
                    labels=record.labels,
                    input_preview=record.preview,
                )
            )
        elif isinstance(record, Note):
            if record.span_id in self._spans:
                self._spans[record.span_id] = _noted(self._spans[record.span_id], record)
            else:
                self._early_notes.setdefault(record.span_id, []).append(record)
        elif record.span_id in self._spans:
            self._spans[record.span_id] = _ended(self._spans[record.span_id], record)
        else:
            self._early_ends[record.span_id] = (record, writer_of(segment))

    def merge(self, run: Run) -> None:
        self._segments.update(run.segments)
        for span in run.spans:
            self._merge_span(span)
            if span.call is not None and span.call.revision:
                self._keep_result(span.span_id, span.call, span.output_preview)

    def build(self, is_alive: Callable[[str], bool]) -> Run:
        for span_id, (call, preview) in self._results.items():
            span = self._spans.get(span_id)
            if span is not None and (span.call is None or span.call.revision < call.revision):
                self._spans[span_id] = replace(span, kind="llm", call=call, output_preview=preview)
        spans = list(self._spans.values())
        for end, writer in self._early_ends.values():  # its start was lost, but what it cost was not
            name = end.call.model if end.call else "(start not recorded)"
            start = Span(end.span_id, "llm" if end.call else "span", name, end.time_ns, writer, "unfinished")
            spans.append(_ended(start, end))
        spans.sort(key=_START_ORDER)
        unfinished = [span for span in spans if span.status == "unfinished"]
        # The process that imported a span says nothing about the one that was running it.
        live = {span.writer for span in unfinished if names.STILL_RUNNING in span.details}
        live.update(filter(is_alive, {span.writer for span in unfinished if names.IMPORTED not in span.details}))
        return Run(self.trace_id, spans, frozenset(live), sorted(self._segments))

    def _keep_result(self, span_id: str, call: ModelCall, preview: str | None) -> None:
        if span_id not in self._results or self._results[span_id][0].revision < call.revision:
            self._results[span_id] = (call, preview)

    def _merge_span(self, span: Span) -> None:
        for note in self._early_notes.pop(span.span_id, ()):
            span = _noted(span, note)
        if early := self._early_ends.pop(span.span_id, None):
            span = _ended(span, early[0])
        known = self._spans.get(span.span_id)
        if known is None or (known.status == "unfinished" and span.status != "unfinished"):
            self._spans[span.span_id] = span


def _noted(span: Span, note: Note) -> Span:
    if names.RELABELLED in note.details:
        return replace(span, labels=conventions.labels(note.details))
    return replace(span, kind=note.kind or span.kind, details={**span.details, **note.details})


def _ended(span: Span, end: End) -> Span:
    return Span(
        span.span_id,
        end.kind or span.kind,
        end.name or span.name,
        span.start_ns,
        span.writer,
        end.status,
        span.parent_id,
        end.time_ns,
        span.labels,
        end.call,
        end.failure,
        span.input_preview,
        end.preview,
        end.replayed,
        span.details,
    )
