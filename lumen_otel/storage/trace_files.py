"""Keep each run's trace JSON up to date, beside other processes that write the same run."""

from __future__ import annotations

import time
from collections.abc import Callable, Set
from contextlib import suppress

from lumen_otel.core.model.run import Run
from lumen_otel.core.system.files import retry_if_busy
from lumen_otel.storage.journal.records import SPAN_RECORDS, End, NewerFormatError, Start
from lumen_otel.storage.journal.run_builder import RunBuilder
from lumen_otel.storage.journal.segments import lift_tombstones, read_seal, read_segment, seal
from lumen_otel.storage.journal.writer import Journal
from lumen_otel.storage.layout import OPEN, SEALED, FileVersion, Layout, file_version, writer_of
from lumen_otel.storage.trace_json import TraceEncoder, decode_file

LARGE_SEGMENT_BYTES = 64 * 1024 * 1024  # sealing one takes over a second


class TraceFile:
    """One run's file, and all that this process knows of the run."""

    def __init__(self, layout: Layout, trace_id: str) -> None:
        self.builder = RunBuilder(trace_id)
        self._layout = layout
        self._encoder = TraceEncoder(trace_id)
        self._last_written: FileVersion | None = None

    @property
    def is_deleted(self) -> bool:
        return self._layout.is_deleted(self.builder.trace_id)

    def write(self) -> Run:
        """Merge with the file on disk and replace it. The caller holds the directory's lock."""
        path = self._layout.trace_file(self.builder.trace_id)
        if file_version(path) not in (None, self._last_written):
            try:
                self.builder.merge(decode_file(retry_if_busy(path.read_bytes)))
            except FileNotFoundError:
                pass  # the user has just removed it
            except NewerFormatError:
                raise
            except ValueError:
                _merge_journal(self._layout, self.builder)
        if writers := self.builder.missing_writers:  # they have yet to write the file, or died first
            # A file that was lost may also have held what other processes had settled.
            _merge_journal(self._layout, self.builder, writers if path.exists() else None)
        run = self.builder.build(self._layout.is_alive)
        if not run.is_empty and not self.is_deleted:
            self._layout.replace(path, *self._encoder.encode(run))
            self._last_written = file_version(path)
        return run


def _merge_journal(layout: Layout, builder: RunBuilder, writers: Set[str] | None = None) -> None:
    """A damaged file may have held steps that only sealed segments still do."""
    for segment, state in layout.segments().items():
        if writers is not None and writer_of(segment) not in writers:
            continue
        if state == SEALED and (summary := read_seal(layout, segment)) and builder.trace_id not in summary.trace_ids:
            continue
        for record in read_segment(layout, segment, SPAN_RECORDS, lambda problem: None):
            if isinstance(record, SPAN_RECORDS) and record.trace_id == builder.trace_id:
                builder.add(segment, record)


class _Pending(TraceFile):
    def __init__(self, layout: Layout, trace_id: str) -> None:
        super().__init__(layout, trace_id)
        self.open_spans = 0
        self.due = 0.0


class TraceFileKeeper:
    """Follows one journal. A segment is sealed only once the trace files hold all its steps.

    With `seal_later`, a large one is handed to that, so that it holds up neither trace files nor the program's exit.
    """

    def __init__(self, journal: Journal, seal_later: Callable[[str], None] | None = None) -> None:
        self._journal = journal
        self._seal_later = seal_later
        self._files: dict[str, _Pending] = {}
        self._stale: dict[str, _Pending] = {}
        self._closed: list[str] = []
        self._in_open_segment: set[str] = set()
        self._tombstones_seen: object = None

    def catch_up(self, *, everything: bool) -> None:
        layout = self._journal.layout
        self._follow()
        tombstones = layout.tombstones_version()
        if tombstones is not None and not self._in_open_segment.isdisjoint(layout.deleted_runs()):
            self._journal.close_segment()  # sealing it removes them
            self._follow()
        now = time.monotonic()
        for trace_id, file in list(self._stale.items()):
            if everything or self._closed or file.open_spans <= 0 or now >= file.due:
                self._write(trace_id, file)
        while self._closed:
            self._seal(self._closed[0])
            del self._closed[0]
        if tombstones != self._tombstones_seen and lift_tombstones(layout):
            self._tombstones_seen = tombstones

    def close(self) -> None:
        """Its journal has written its last record."""
        self._journal.close_segment()
        try:
            with suppress(OSError):  # the next reader does it from the journal
                self.catch_up(everything=True)
        finally:
            self._journal.release()

    def _seal(self, segment: str) -> None:
        layout = self._journal.layout
        with suppress(FileNotFoundError):
            if self._seal_later and layout.segment_file(segment, OPEN).stat().st_size > LARGE_SEGMENT_BYTES:
                self._seal_later(segment)
                return
        seal(layout, segment)

    def _follow(self) -> None:
        layout, written = self._journal.layout, self._journal.written
        while written:
            segment, record = written.popleft()
            if record is None:
                self._closed.append(segment)
                self._in_open_segment.clear()
                continue
            self._in_open_segment.add(record.trace_id)
            file = self._files.get(record.trace_id)
            if file is None:
                file = self._files[record.trace_id] = _Pending(layout, record.trace_id)
            file.builder.add(segment, record)
            file.open_spans += isinstance(record, Start) - isinstance(record, End)
            self._stale[record.trace_id] = file

    def _write(self, trace_id: str, file: _Pending) -> None:
        layout = self._journal.layout
        began = time.thread_time()
        if not layout.journal.is_dir():
            layout.create()
        with layout.exclusive():
            file.write()
        # A long run's file is rewritten less often, so that it never takes over 1% of a core.
        file.due = time.monotonic() + 100 * (time.thread_time() - began)
        del self._stale[trace_id]
        if file.open_spans <= 0 or file.is_deleted:
            del self._files[trace_id]
