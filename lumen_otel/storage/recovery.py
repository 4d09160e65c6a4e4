"""Do what a dead writer could not: bring its trace files up to date, and seal its segments."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from lumen_otel.core.system.files import retry_if_busy
from lumen_otel.storage.journal.outages import marked_beside
from lumen_otel.storage.journal.records import FORMAT, SPAN_RECORDS, Header, NewerFormatError, frame, read_frames
from lumen_otel.storage.journal.segments import lift_tombstones, read_segment, seal
from lumen_otel.storage.journal.tombstones import sole_deleter
from lumen_otel.storage.layout import OPEN, Layout, writer_of
from lumen_otel.storage.trace_files import LARGE_SEGMENT_BYTES, TraceFile


def may_write(layout: Layout) -> bool:
    """Files that root wrote would be unreadable to the user who recorded the runs."""
    folder = layout.journal if layout.journal.is_dir() else layout.root
    return os.access(folder, os.W_OK) and (not hasattr(os, "geteuid") or folder.stat().st_uid == os.geteuid())


def settle_dead_writers(layout: Layout) -> None:
    with suppress(OSError):
        for segment, state in layout.segments().items():
            if state == OPEN and not layout.is_alive(writer_of(segment)) and may_write(layout):
                settle(layout, segment)


def settle_spare(layout: Layout, writer: str) -> bool:
    """Whether a dead writer had left gaps in its spare file, which it could not make a segment of."""
    with suppress(OSError):
        spare, segment = layout.spare_file(writer), f"{writer}-000000"
        if not (writer.isalnum() and spare.exists()) or layout.is_alive(writer) or not may_write(layout):
            return False
        _take_in_marks(layout, spare)
        if any(read_frames(spare.read_bytes(), SPAN_RECORDS, lambda offset: None)):
            spare.rename(layout.segment_file(segment, OPEN))
            settle(layout, segment)
            return True
        spare.unlink()
    return False


def _take_in_marks(layout: Layout, spare: Path) -> None:
    if outages := marked_beside(spare):
        written = [*read_frames(spare.read_bytes(), (Header, *SPAN_RECORDS), lambda offset: None)]
        gaps = [record for outage in outages.values() for record in outage.records()]
        layout.replace(spare, *map(frame, [*(written or [Header(FORMAT, spare.stem)]), *gaps]))
        for mark in outages:
            mark.unlink(missing_ok=True)


def settle(layout: Layout, segment: str) -> bool:
    """Whether it was sealed. A reader gets the same runs either way."""
    settle_spare(layout, writer_of(segment))
    with suppress(OSError, NewerFormatError):
        files: dict[str, TraceFile] = {}
        for record in read_segment(layout, segment, SPAN_RECORDS, lambda problem: None):
            if isinstance(record, SPAN_RECORDS):
                if record.trace_id not in files:
                    files[record.trace_id] = TraceFile(layout, record.trace_id)
                files[record.trace_id].builder.add(segment, record)
        with layout.exclusive():
            # A deletion that sealed it meanwhile has made these records out of date.
            if layout.is_alive(writer_of(segment)) or not layout.segment_file(segment, OPEN).exists():
                return False
            for trace_id in files.keys() - layout.deleted_runs():
                files[trace_id].write()
            if not (is_large := layout.segment_file(segment, OPEN).stat().st_size > LARGE_SEGMENT_BYTES):
                seal(layout, segment)
        if is_large:  # programs that record need the directory's lock, so only deletions are kept waiting
            with sole_deleter(layout, timeout=0):
                seal(layout, segment)
            lift_tombstones(layout)
        retry_if_busy(layout.writer_lock(writer_of(segment)).unlink, missing_ok=True)
        return True
    return False
