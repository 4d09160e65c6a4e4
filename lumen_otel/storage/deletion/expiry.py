"""Choose the next runs that a retention setting leaves no room for, from the directory's files alone."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lumen_otel.core.model.run import Run
from lumen_otel.core.system.files import retry_if_busy
from lumen_otel.storage.deletion.delete import is_being_resumed
from lumen_otel.storage.journal.records import End, NewerFormatError, Start
from lumen_otel.storage.journal.run_builder import RunBuilder
from lumen_otel.storage.journal.segments import read_segment, runs_in
from lumen_otel.storage.layout import OPEN, SEALED, Layout, StoredFile, writer_of
from lumen_otel.storage.trace_json import decode_file

BATCH_RUNS = 10_000
_FILES_FOR_A_RUN = 3  # its trace file, a segment, and room for those that must stay


class Batch(NamedTuple):
    trace_ids: set[str]
    writers: set[str]


class Expiry:
    """One look at a directory. A run is as old as its trace file, or without a readable one, as its segment."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.size = 0
        self._oldest = heapq.nsmallest(_FILES_FOR_A_RUN * BATCH_RUNS, self._measured())
        self._segments: dict[str, tuple[tuple[str, ...], float]] = {}

    def next_batch(self, *, before: float, excess: float) -> Batch:
        """The oldest runs that are not in use: all from before that time, and enough to free about `excess` bytes."""
        layout, batch = self._layout, Batch(set(), set())
        deleted, unreadable = layout.deleted_runs(), set()
        for file in self._oldest:
            if (file.changed_at >= before and excess <= 0) or len(batch.trace_ids) >= BATCH_RUNS:
                break
            layout.pause()
            path = Path(file.path)
            if path.suffix == SEALED:
                trace_ids, share = self._runs_and_share(path.stem)
                for trace_id in set(trace_ids) - deleted - batch.trace_ids:
                    if trace_id in unreadable or not layout.trace_file(trace_id).exists():
                        batch.trace_ids.add(trace_id)
                        batch.writers.add(writer_of(path.stem))
                        excess -= share
            elif path.parent == layout.root and path.stem not in deleted:
                try:
                    run = self._load(path)
                except (OSError, NewerFormatError):
                    continue
                except ValueError:  # unless a segment names it, it is someone else's, with a name like one of Lumen's
                    unreadable.add(path.stem)
                    continue
                if run.status != "running" and not is_being_resumed(layout, run):
                    batch.trace_ids.add(path.stem)
                    batch.writers.update(map(writer_of, run.segments))
                    batch.writers.update(span.writer for span in run.spans if span.kind == "score")
                    excess -= file.size + sum(self._runs_and_share(segment)[1] for segment in run.segments)
        if batch.trace_ids:
            batch.trace_ids.difference_update(self._at_work())
        return batch

    def _measured(self) -> Iterator[StoredFile]:
        for file in self._layout.recordings():
            self.size += file.size
            yield file

    def _load(self, path: Path) -> Run:
        builder = RunBuilder(path.stem)
        builder.merge(decode_file(retry_if_busy(path.read_bytes)))
        return builder.build(self._layout.is_alive)

    def _runs_and_share(self, segment: str) -> tuple[tuple[str, ...], float]:
        """A segment's runs, each of which is taken to have an equal share of its bytes."""
        if segment not in self._segments:
            self._segments[segment] = ((), 0)
            for state in (OPEN, SEALED):
                with suppress(OSError, ValueError):
                    file = self._layout.segment_file(segment, state)
                    trace_ids = runs_in(self._layout, file)
                    self._segments[segment] = (trace_ids, file.stat().st_size / max(len(trace_ids), 1))
        return self._segments[segment]

    def _at_work(self) -> set[str]:
        """Runs with a span open in a live writer's newest records, which their trace files may not show yet."""
        unended: dict[str, str] = {}
        for segment, state in self._layout.segments().items():
            if state == OPEN and self._layout.is_alive(writer_of(segment)):
                with suppress(FileNotFoundError, NewerFormatError):
                    for record in read_segment(self._layout, segment, [Start, End], lambda problem: None):
                        if isinstance(record, Start):
                            unended[record.span_id] = record.trace_id
                        elif isinstance(record, End):
                            unended.pop(record.span_id, None)
        return set(unended.values())
