"""Copy spans into a trace directory, beside its other writers. Copying them again changes nothing."""

from __future__ import annotations

import errno
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice

from lumen_otel.core.config import Settings
from lumen_otel.core.model.events import Event
from lumen_otel.core.model.run import STEP_KINDS, Run, Span
from lumen_otel.core.model.values import to_json
from lumen_otel.core.system import locks
from lumen_otel.sources.directory.loading import Loader
from lumen_otel.sources.ingest.dedup_across_traces import Duplicate, ImportedCalls, call_of
from lumen_otel.sources.ingest.pipeline import Copy, SpanReader, Stored
from lumen_otel.sources.ingest.spool import Spool
from lumen_otel.storage.journal.exchanges import Description, read_exchanges
from lumen_otel.storage.journal.records import FORMAT, End, Header, Logged, NewerFormatError, Note, Record, Start
from lumen_otel.storage.journal.segments import runs_in
from lumen_otel.storage.journal.writer import Journal, SentWithContent
from lumen_otel.storage.layout import OPEN, Layout, writer_of
from lumen_otel.storage.otlp.bundle.recorded import Recorded
from lumen_otel.storage.otlp.codec.spans import Batch
from lumen_otel.storage.recovery import settle_dead_writers
from lumen_otel.storage.trace_files import TraceFileKeeper
from lumen_otel.version import __version__

_TRACES_AT_ONCE = 50  # between which another import, or the dashboard's receiver, gets its turn
_TURN_SECONDS = 120


@dataclass
class Imported:
    new_runs: int = 0
    updated_runs: int = 0
    unchanged_runs: int = 0
    other_traces: int = 0  # with no agent, model or tool in them, and so not stored
    uncounted_duplicates: int = 0  # calls of earlier imports that only duplicated one which has now come
    spans: int = 0  # that were stored
    problems: list[str] = field(default_factory=list)


def import_batches(
    batches: Iterable[Batch], settings: Settings, progress: Callable[[int, int], None] | None = None
) -> Imported:
    """Into `settings.trace_dir`, masked as its settings say. A trace's spans may come in any number of calls.

    Safe from several threads and processes. Raises OSError if it cannot write; what was stored until then stays.
    """
    with closing(Importer(settings)) as importer:
        importer.add(batches, progress)
        return importer.result


class Importer:
    """One writer of the journal, for as many calls of `add` as come before `close`, one at a time."""

    def __init__(self, settings: Settings) -> None:
        self.result = Imported()
        self._settings = settings
        self._layout = layout = Layout(settings.trace_dir)
        masks = settings.redact, tuple(settings.redact_patterns)
        self._journal = Journal(layout, lambda writer: Header(FORMAT, writer, __version__, *masks))
        self._keeper = TraceFileKeeper(self._journal)
        self._reader = SpanReader(settings, self._note, cache(layout.mask_key))
        self._unsealed: set[str] | None = None  # until the first spans come
        self._keeps_content = settings.content_capture == "full"
        self._size_checked_at = -1
        self._calls = ImportedCalls(layout, self._note)

    def add(self, batches: Iterable[Batch], progress: Callable[[int, int], None] | None = None) -> None:
        try:
            with closing(Spool()) as spool:
                spool.add(batches)
                if not (total := spool.count()):
                    return
                if self._unsealed is None:
                    self._layout.create()
                    settle_dead_writers(self._layout)
                # A duplicate starts after its original, so within one call it is never counted and taken back.
                self._unsealed, traces = self._runs_being_recorded(), spool.oldest_first()
                for done in range(0, total, _TRACES_AT_ONCE):
                    self._store(islice(traces, _TRACES_AT_ONCE))
                    if progress:
                        progress(min(done + _TRACES_AT_ONCE, total), total)
        except sqlite3.OperationalError as error:
            raise OSError(errno.ENOSPC, f"the spans cannot be sorted in the temporary directory ({error})") from None

    def close(self) -> None:
        self._keeper.close()

    def _store(self, traces: Iterable[list[Batch]]) -> None:
        with locks.holding(self._layout.journal / "import.lock", _TURN_SECONDS), closing(self._calls):
            self._check_size()
            deleted, earlier = self._layout.deleted_runs(), list[Duplicate]()
            for batches in traces:
                trace_id = batches[0].spans[0].trace_id
                if trace_id in deleted:
                    self._note(f"run {trace_id[:8]} was left out: it is still being deleted here")
                    continue
                copies = self._reader.best_copies(batches, with_content=self._keeps_content)
                calls = [call for copy in copies if (call := call_of(copy.reading, copy.process))]
                duplicate = self._calls.duplicate_in(trace_id, calls)
                if self._store_trace(trace_id, copies, duplicate):
                    earlier += self._calls.add(duplicate.others(calls) if duplicate else calls)
            self._keeper.catch_up(everything=True)
            if earlier:
                for duplicate in earlier:
                    self._stop_counting(duplicate)
                self._keeper.catch_up(everything=True)
            self._calls.save()  # last, so that after a kill the same import finds the same duplicates

    def _stop_counting(self, duplicate: Duplicate) -> None:
        """It came before its original. Its run stays: only the user deletes one."""
        stored = self._stored(duplicate.trace)
        for span in stored.run.spans if stored else ():
            if (uncounted := duplicate.uncounted(span)) is not span:
                self._journal.append([*_records(duplicate.trace, uncounted, Recorded([]))])
                self.result.uncounted_duplicates += 1

    def _store_trace(self, trace_id: str, copies: list[Copy], duplicate: Duplicate | None) -> bool:
        """Whether the directory now has its run."""
        result, stored = self.result, self._stored(trace_id)
        recorded = self._reader.assemble(trace_id, copies, stored, with_content=self._keeps_content)
        if not recorded.runs:
            result.other_traces += 1
            return False
        spans = recorded.runs[0].spans
        if duplicate:
            spans = list(map(duplicate.uncounted, spans))
            if not (stored or recorded.events or any(span.kind in (*STEP_KINDS, "gap") for span in spans)):
                return False
        before = {span.span_id: span for span in stored.run.spans} if stored else {}
        changed = [span for span in spans if span != before.get(span.span_id)]
        if changed:
            records = [record for span in changed for record in _records(trace_id, span, recorded)]
            try:
                self._journal.append([*records, *map(_logged, recorded.events)])
            except OverflowError:
                self._note(f"run {trace_id[:8]} was left out: it has a number that does not fit in 64 bits")
                return False
        if duplicate:
            was_counted = {span_id for span_id, span in before.items() if span.call}
            result.uncounted_duplicates += sum(span.span_id in was_counted and not span.call for span in changed)
        result.spans += len(changed)
        result.new_runs += stored is None
        result.updated_runs += stored is not None and bool(changed)
        result.unchanged_runs += not changed
        return True

    def _stored(self, trace_id: str) -> Stored | None:
        layout, loader = self._layout, Loader(self._layout, self._note)
        found: Iterable[Run] = ()
        if trace_id in (self._unsealed or ()):
            found = loader.load_alone(trace_id)
        elif os.path.exists(layout.trace_file(trace_id)):
            found = list(loader.load([trace_id], {}, lambda _: ())) or loader.load_alone(trace_id)
        if (run := next(iter(found), None)) is None:
            return None
        span_ids = {span.span_id for span in run.spans}
        return Stored(run, lambda: read_exchanges(layout, run.segments, span_ids, self._note))

    def _runs_being_recorded(self) -> set[str]:
        """A program may both record here and send its spans here, and its trace files lag behind."""
        found: set[str] = set()
        for segment, state in self._layout.segments().items():
            if state == OPEN and writer_of(segment) != self._journal.writer:
                with suppress(FileNotFoundError, NewerFormatError):
                    found.update(runs_in(self._layout, self._layout.segment_file(segment, OPEN)))
        return found

    def _check_size(self) -> None:
        if not self._keeps_content or self._size_checked_at == (checkpoint := self.result.spans // 5000):
            return
        self._size_checked_at = checkpoint
        if self._layout.size() > (cap := self._settings.max_size_gb) * 1e9:
            self._keeps_content = False
            self._note(
                f"{self._layout.root} holds more than {cap:g} GB, so steps are imported without content. "
                "Free space there or raise LUMEN_MAX_SIZE_GB, and import them again."
            )

    def _note(self, problem: str) -> None:
        if problem not in self.result.problems[-100:]:
            self.result.problems.append(problem)


def _records(trace_id: str, span: Span, recorded: Recorded) -> Iterator[Record | SentWithContent]:
    ids, labels = (trace_id, span.span_id), span.labels
    name, attributes, _ = recorded.descriptions.get(span.span_id) or Description(span.name, {}, {})
    yield Start(*ids, span.parent_id, span.kind, span.name, span.start_ns, name, {}, labels, span.input_preview)
    yield Note(*ids, span.details)
    for exchange in recorded.exchanges.get(span.span_id, ()):
        request = exchange.request()
        yield exchange.sent if request is None else SentWithContent(exchange.sent, *request)
        if exchange.received is not None:
            yield exchange.received
    if span.end_ns is not None:
        call, failure, preview, kind = span.call, span.failure, span.output_preview, span.kind
        yield End(*ids, span.end_ns, span.status, attributes, call, failure, preview, kind, span.name, span.replayed)


def _logged(event: Event) -> Logged:
    place = event.trace_id, event.span_id, event.id, event.time_ns, event.sequence
    fields = to_json(event.fields) if event.fields else None
    return Logged(*place, event.type, event.severity, event.message, fields, event.labels, event.replayed)
