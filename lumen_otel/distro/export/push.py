"""Send recorded runs to an OTLP receiver, with their original ids and times."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from lumen_otel.analysis.run.content import ContentReader
from lumen_otel.core.dialects.blobs import without_blobs
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.conventions import without_content
from lumen_otel.core.model.events import Event
from lumen_otel.core.model.run import SIDE_KINDS, Failure, Run, Span
from lumen_otel.core.model.values import to_json
from lumen_otel.distro.export.sending import Sender, TooLargeError
from lumen_otel.recording.steps.exported_content import bounded
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.sources.protocol import HoldsEvents, Source
from lumen_otel.storage.journal.exchanges import Description
from lumen_otel.storage.otlp.bundle.from_runs import batches_of
from lumen_otel.storage.otlp.bundle.recorded import Recorded
from lumen_otel.storage.otlp.codec.protobuf import encode_request
from lumen_otel.storage.otlp.codec.spans import Batch

MAX_REQUEST_BYTES = 2 * 1024 * 1024  # half of gRPC's usual limit
_SPANS_AT_ONCE = 20_000
_SEGMENTS_AT_ONCE = 16


@dataclass
class Push:
    """The counts hold what was done so far, also after a ServerError."""

    sender: Sender
    with_content: bool = False
    runs: int = 0
    taken: int = 0
    rejected: int = 0
    still_running: int = 0
    notices: Counter[str] = field(default_factory=Counter)  # the receiver's, with how many spans each rejected

    def send(self, source: Source, runs: Iterable[Run]) -> None:
        waiting: list[bytes] = []
        size = 0
        for batch in self._batches(source, runs):
            request = encode_request(batch)
            if waiting and size + len(request) > MAX_REQUEST_BYTES:
                self._deliver(waiting)
                waiting, size = [], 0
            waiting.append(request)
            size += len(request)
        if waiting:
            self._deliver(waiting)

    def _batches(self, source: Source, runs: Iterable[Run]) -> Iterator[Batch]:
        for group in _groups(runs):
            descriptions = _descriptions(source, group)
            exchanges = source.exchanges(*group) if self.with_content else {}
            events = _events(source, group, self.with_content)
            if not self.with_content:
                descriptions = {key: _bare_description(one) for key, one in descriptions.items()}
                group = [dataclasses.replace(run, spans=_bare_spans(run)) for run in group]
            # Run by run, so that no run's content refers to another's, which a reader may not have.
            for run in group:
                self.runs += 1
                reader, steps = ContentReader(exchanges), {step.span_id: step for step in run.steps}
                unfinished = {span.span_id for span in run.spans if span.status == "unfinished"}
                for batch in batches_of(Recorded([run], exchanges, descriptions, events[run.trace_id])):
                    (span,) = batch.spans
                    # A backend would keep this copy beside the finished one.
                    if names.STILL_RUNNING in span.attributes:
                        self.still_running += 1
                        continue
                    if span.parent_id in unfinished:
                        span.attributes[names.AWAITS_PARENT] = True
                    if span.span_id in steps and span.span_id in exchanges:
                        span.attributes.update(_messages(reader, steps[span.span_id]))
                    yield batch

    def _deliver(self, spans: list[bytes]) -> None:
        try:
            rejected, notice = self.sender.send(b"".join(spans))
        except TooLargeError as error:
            if half := len(spans) // 2:
                self._deliver(spans[:half])
                self._deliver(spans[half:])
                return
            rejected, notice = 1, f"too large even when sent alone ({error})"
        rejected = min(max(rejected, 0), len(spans))
        self.taken += len(spans) - rejected
        self.rejected += rejected
        if rejected or notice:
            self.notices[notice or "it gave no reason"] += rejected


def _groups(runs: Iterable[Run]) -> Iterator[list[Run]]:
    """A segment holds many runs, and is read once for each group."""
    group: list[Run] = []
    spans, segments = 0, set[str]()
    for run in runs:
        group.append(run)
        spans += len(run.spans)
        segments.update(run.segments)
        if spans >= _SPANS_AT_ONCE or len(segments) >= _SEGMENTS_AT_ONCE:
            yield group
            group, spans, segments = [], 0, set()
    if group:
        yield group


def _descriptions(source: Source, runs: list[Run]) -> dict[str, Description]:
    if isinstance(source, TraceDirectory):
        return source.descriptions(*runs)
    return dict(getattr(source, "descriptions", {}))


def _events(source: Source, runs: list[Run], with_content: bool) -> dict[str, list[Event]]:
    """Those that the program logged, by trace id."""
    found: dict[str, list[Event]] = {run.trace_id: [] for run in runs}
    for event in source.events(*runs) if isinstance(source, HoldsEvents) else ():
        found[event.trace_id].append(event if with_content else replace(event, message=None, fields={}))
    return found


def _bare_description(description: Description) -> Description:
    return description._replace(attributes=without_content(description.attributes))


def _bare_spans(run: Run) -> list[Span]:
    """I/O is content through and through: even its name is a URL or a command line."""
    return [_bare_span(span) for span in run.spans if span.kind not in SIDE_KINDS]


def _bare_span(span: Span) -> Span:
    return replace(
        span,
        failure=span.failure and Failure(span.failure.type),
        input_preview=None,
        output_preview=None,
        details=span.bare_details,
    )


def _messages(reader: ContentReader, step: Span) -> names.Attributes:
    """In the GenAI conventions, which other tools show. A replay reads the span's events instead."""
    content = reader.read(step)
    values = {
        names.INPUT_MESSAGES: content.messages or None,
        names.OUTPUT_MESSAGES: content.answers or None,
        names.TOOL_ARGUMENTS: without_blobs(content.arguments),
        names.TOOL_RESULT: without_blobs(content.result),
    }
    return bounded({name: to_json(value) for name, value in values.items() if value is not None})
