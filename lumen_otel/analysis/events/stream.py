"""Turn journal records into events as they arrive, holding only the spans that are still open."""

from __future__ import annotations

from collections.abc import Iterator, Set

from lumen_otel.analysis.events.derived import EventDeriver
from lumen_otel.analysis.events.listing import attributed, derived_from, in_order
from lumen_otel.core.model.events import Event
from lumen_otel.core.model.run import IDLE_KINDS, SIDE_KINDS, Run, Span
from lumen_otel.storage.journal.events import event_of
from lumen_otel.storage.journal.exchanges import Exchange
from lumen_otel.storage.journal.records import (
    SPAN_RECORDS,
    End,
    Logged,
    Note,
    Received,
    Record,
    Sent,
    SpanRecord,
    Start,
)
from lumen_otel.storage.journal.run_builder import RunBuilder


class _LiveRun:
    def __init__(self, trace_id: str) -> None:
        self.deriver = EventDeriver(trace_id)
        self.builder = RunBuilder(trace_id)
        self.open: list[Span] = []
        self.logged: dict[str, Event] = {}
        self.agent: str | None = None
        self.last_seen_ns = 0
        self.has_changed = False
        self.has_begun = False  # a process that only runs a command has a span, but makes no run


class EventStream:
    """What happened before `since_ns` is left out, and so is what a resume or a fork only repeats."""

    def __init__(self, since_ns: int = 0) -> None:
        self._since_ns = since_ns
        self._runs: dict[str, _LiveRun] = {}
        self._exchanges: dict[str, dict[int, Exchange]] = {}  # of open model calls

    @property
    def writers(self) -> set[str]:
        """Those that have a span open."""
        return {span.writer for run in self._runs.values() for span in run.open}

    def add(self, segment: str, record: Record) -> None:
        if isinstance(record, SPAN_RECORDS):
            self._add_to_run(segment, record)
        elif isinstance(record, Sent) and record.span_id in self._exchanges:
            self._exchanges[record.span_id][record.attempt] = Exchange(record)
        elif isinstance(record, Received) and (exchange := self._exchanges.get(record.span_id, {}).get(record.attempt)):
            exchange.received = record

    def events(self, dead: Set[str] = frozenset(), *, died_after_ns: int = 0) -> list[Event]:
        """What is new since the last call, in order. The open spans of `dead` writers have crashed."""
        events: list[Event] = []
        for trace_id, run in list(self._runs.items()):
            if run.has_changed or any(span.writer in dead for span in run.open):
                found = list(self._advance(run, dead, died_after_ns))
                events += [attributed(event, run.agent) for event in found]
                if not run.open:
                    del self._runs[trace_id]
        return in_order(event for event in events if event.time_ns >= self._since_ns and not event.replayed)

    def _add_to_run(self, segment: str, record: SpanRecord) -> None:
        run = self._runs.get(record.trace_id) or self._runs.setdefault(record.trace_id, _LiveRun(record.trace_id))
        run.has_changed = True
        run.builder.add(segment, record)
        if not isinstance(record, Note):
            run.last_seen_ns = max(run.last_seen_ns, record.time_ns)
        if isinstance(record, Logged) and record.time_ns >= self._since_ns:
            run.logged[record.id] = event_of(record)
        elif isinstance(record, Start) and record.kind == "llm":
            self._exchanges[record.span_id] = {}
        elif isinstance(record, End) and record.time_ns < self._since_ns:
            self._exchanges.pop(record.span_id, None)  # not worth parsing

    def _advance(self, run: _LiveRun, dead: Set[str], died_after_ns: int) -> Iterator[Event]:
        trace_id, known = run.builder.trace_id, {span.span_id for span in run.open if run.has_begun}
        now = run.builder.build(lambda writer: writer not in dead)
        if run.agent is None and now.spans:
            run.agent = now.agent_id
        started = [span for span in now.spans if span.span_id not in known]
        ended = [span for span in now.spans if span.status != "unfinished"]
        lost = [span for span in now.spans if span.status == "unfinished" and span.writer in dead]
        exchanges = {span.span_id: [*self._exchanges.pop(span.span_id, {}).values()] for span in (*ended, *lost)}
        has_work = any(span.kind not in (*IDLE_KINDS, "score") for span in now.spans)
        run.has_begun = run.has_begun or bool(run.logged) or has_work
        yield from run.logged.values()
        if run.has_begun:
            yield from derived_from(run.deriver, started, ended, exchanges)
        if run.has_begun and any(span.kind not in SIDE_KINDS for span in lost):
            remains = Run(trace_id, lost)
            ending = remains.ending if remains.steps or remains.io_in_flight else None
            yield run.deriver.died(lost, ending or "crashed", max(run.last_seen_ns, died_after_ns))
        run.open = [span for span in now.spans if span.status == "unfinished" and span.writer not in dead]
        run.logged, run.builder, run.has_changed = {}, RunBuilder(trace_id), False
        run.builder.merge(Run(trace_id, run.open))
