"""Choose the next runs that a retention setting leaves no room for, from the directory's files alone."""

from __future__ import annotations

import heapq
import math
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress

from lumen_otel.core.system.files import retry_if_busy
from lumen_otel.storage.deletion.delete import is_being_resumed
from lumen_otel.storage.deletion.footprint import fewest_to_remove
from lumen_otel.storage.journal.records import End, NewerFormatError, Start
from lumen_otel.storage.journal.run_builder import RunBuilder
from lumen_otel.storage.journal.segments import read_segment, runs_in
from lumen_otel.storage.layout import OPEN, Layout, writer_of
from lumen_otel.storage.trace_json import decode_file

BATCH_RUNS = 10_000


class Expiry:
    """One look at a directory. A run is as old as the last change to its trace file, or without one to its journal."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._segments = layout.segments()

    def next_batch(self, *, before: float, max_bytes: int | None) -> list[str]:
        """Oldest first: those last active before that time, and more until the rest fit. None is in use."""
        changed = dict(self._trace_files())
        oldest_segment = min(map(self._changed_at, self._segments), default=math.inf)
        if max_bytes is None and min(oldest_segment, min(changed.values(), default=math.inf)) >= before:
            return []
        journalled = self._journalled()
        changed = journalled | changed
        unchecked = changed.keys() - self._layout.deleted_runs()
        chosen: list[str] = []
        while unchecked and len(chosen) < BATCH_RUNS:
            oldest = heapq.nsmallest(BATCH_RUNS - len(chosen), unchecked, key=changed.__getitem__)
            count = bisect_left(oldest, before, key=changed.__getitem__)
            if max_bytes is not None:
                needed = fewest_to_remove(self._layout, chosen + oldest, max_bytes, is_rough=True)
                count = max(count, needed - len(chosen))
            going = [one for one in oldest[:count] if self._may_go(one, is_journalled=one in journalled)]
            chosen += going
            if len(going) == count:
                break
            unchecked.difference_update(oldest[:count])
        at_work = self._at_work() if chosen else ()
        return [trace_id for trace_id in chosen if trace_id not in at_work]

    def _trace_files(self) -> Iterator[tuple[str, float]]:
        for trace_id in self._layout.trace_ids():
            self._layout.pause()
            with suppress(FileNotFoundError):
                yield trace_id, self._layout.trace_file(trace_id).stat().st_mtime

    def _changed_at(self, segment: str) -> float:
        self._layout.pause()
        try:
            return self._layout.segment_file(segment, self._segments[segment]).stat().st_mtime
        except FileNotFoundError:
            return math.inf

    def _journalled(self) -> dict[str, float]:
        """When each run in a sealed segment was last written there."""
        found: dict[str, float] = {}
        for segment, state in self._segments.items():
            if state != OPEN:
                changed_at = self._changed_at(segment)
                with suppress(FileNotFoundError, NewerFormatError):
                    for trace_id in runs_in(self._layout, self._layout.segment_file(segment, state)):
                        found[trace_id] = max(found.get(trace_id, 0), changed_at)
        return found

    def _may_go(self, trace_id: str, *, is_journalled: bool) -> bool:
        layout, builder = self._layout, RunBuilder(trace_id)
        layout.pause()
        try:
            builder.merge(decode_file(retry_if_busy(layout.trace_file(trace_id).read_bytes)))
        except NewerFormatError:
            return False
        except (OSError, ValueError):
            return is_journalled  # or else it is someone else's file, with a name like one of Lumen's
        run = builder.build(layout.is_alive)
        return run.status != "running" and not is_being_resumed(layout, run)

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
