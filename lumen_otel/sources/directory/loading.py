"""Put runs together from their trace files, and from the journal for what those do not hold."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

from lumen_otel.core.model.calendar import END_OF_TIME
from lumen_otel.core.model.run import Run
from lumen_otel.core.system.files import retry_if_busy
from lumen_otel.storage.journal.records import SPAN_RECORDS, NewerFormatError, Record, read_frames
from lumen_otel.storage.journal.run_builder import RunBuilder
from lumen_otel.storage.journal.segments import read_seal, read_segment, runs_in
from lumen_otel.storage.layout import OPEN, SEALED, Layout, writer_of
from lumen_otel.storage.trace_json import decode_file

Stretches = Mapping[str, Iterable[tuple[int, int]]]  # for each open segment, ranges of bytes
SealedWith = Callable[[str], Iterable[str]]  # the sealed segments that hold a run, read only for want of its file

_CLOCK_SLACK_NS = 60 * 10**9  # between a file's times and its spans'


class Loader:
    def __init__(self, layout: Layout, on_problem: Callable[[str], None]) -> None:
        self._layout = layout
        self._note = on_problem
        self.unread: dict[str, str] = {}  # why a run's trace file was of no use
        # Liveness comes first: a writer that finishes while its records are being read must not look crashed.
        self.alive: set[str] = set()

    def load(self, trace_ids: Iterable[str], stretches: Stretches, sealed_with: SealedWith) -> Iterator[Run]:
        """In the order given. Each trace file is read only when its run is asked for."""
        builders = {trace_id: RunBuilder(trace_id) for trace_id in trace_ids}
        for segment, ranges in stretches.items():
            self._fold(segment, self._read_stretches(segment, ranges), builders)
        return self._complete(builders, sealed_with)

    def load_alone(self, trace_id: str) -> Iterator[Run]:
        """One run, without the index."""
        states, builders = self._layout.segments(), {trace_id: RunBuilder(trace_id)}
        unsealed = [segment for segment, state in states.items() if state == OPEN]
        self.alive.update(filter(self._layout.is_alive, set(map(writer_of, unsealed))))
        for segment in unsealed:
            self._fold(segment, read_segment(self._layout, segment, SPAN_RECORDS, self._note), builders)

        def sealed_with(wanted: str) -> Iterator[str]:
            for segment in (segment for segment, state in states.items() if state == SEALED):
                with suppress(OSError, NewerFormatError):
                    if (summary := read_seal(self._layout, segment)) is None or wanted in summary.trace_ids:
                        yield segment

        return self._complete(builders, sealed_with)

    def _complete(self, builders: dict[str, RunBuilder], sealed_with: SealedWith) -> Iterator[Run]:
        folded: set[str] = set()
        for trace_id in list(builders):
            if not self._merge_file(builders[trace_id]) and trace_id not in folded:
                # Those to come that have no file either are filled now, so that each segment is read once.
                absent = () if folded else (one for one in builders if not self._layout.trace_file(one).exists())
                fileless = {one: builders[one] for one in (trace_id, *absent)}
                folded.update(fileless)
                for segment in sorted({segment for one in fileless for segment in sealed_with(one)}):
                    self._fold(segment, read_segment(self._layout, segment, SPAN_RECORDS, self._note), fileless)
            run = builders.pop(trace_id).build(self._is_alive)
            if not run.is_empty:
                yield run

    def _is_alive(self, writer: str) -> bool:
        return writer in self.alive or self._layout.is_alive(writer)

    def _merge_file(self, builder: RunBuilder) -> bool:
        path = self._layout.trace_file(builder.trace_id)
        try:
            run = decode_file(retry_if_busy(path.read_bytes))
            if not 0 <= run.start_ns <= max(run.last_seen_ns, run.spans[-1].start_ns) < END_OF_TIME:
                raise ValueError("it has a time that is not between 1970 and 2262")
        except FileNotFoundError:
            return False
        except (OSError, ValueError) as error:
            self.unread[builder.trace_id] = reason = getattr(error, "strerror", None) or str(error)
            self._note(unread_file(self._layout, builder.trace_id, reason))
            return False
        builder.merge(run)
        return True

    def _fold(self, segment: str, records: Iterable[Record], builders: Mapping[str, RunBuilder]) -> None:
        try:
            for record in records:
                if isinstance(record, SPAN_RECORDS) and (builder := builders.get(record.trace_id)):
                    builder.add(segment, record)
        except FileNotFoundError:
            pass  # sealed meanwhile, so the trace files, which are read next, hold its steps
        except (OSError, NewerFormatError) as error:
            self._note(str(error))

    def _read_stretches(self, segment: str, ranges: Iterable[tuple[int, int]]) -> Iterator[Record]:
        with retry_if_busy(lambda: self._layout.segment_file(segment, OPEN).open("rb")) as file:
            done = 0
            for first, last in sorted(ranges):
                if last > done:
                    file.seek(first := max(first, done))
                    # The survey that found these stretches has reported any damage in them.
                    yield from read_frames(file.read(last - first), SPAN_RECORDS, lambda offset: None)
                    done = last


def changed_runs(layout: Layout, on_problem: Callable[[str], None], *, since_ns: int) -> Iterator[Run]:
    """At least the runs that have changed since then, without the index."""
    trace_ids: set[str] = set()
    stretches = {}
    # The journal first: a segment is sealed only when the trace files have its steps.
    for segment in (segment for segment, state in layout.segments().items() if state == OPEN):
        with suppress(FileNotFoundError, NewerFormatError):
            file = layout.segment_file(segment, OPEN)
            if (status := file.stat()).st_mtime_ns >= since_ns - _CLOCK_SLACK_NS:
                trace_ids.update(runs_in(layout, file))
                stretches[segment] = [(0, status.st_size)]
    for trace_id in layout.trace_ids():
        with suppress(FileNotFoundError):
            if os.stat(f"{layout.root}/{trace_id}.json").st_mtime_ns >= since_ns - _CLOCK_SLACK_NS:
                trace_ids.add(trace_id)
    return Loader(layout, on_problem).load(trace_ids - layout.deleted_runs(), stretches, lambda trace_id: ())


def unread_file(layout: Layout, trace_id: str, reason: str) -> str:
    return f"{layout.trace_file(trace_id)} was not read: {reason}"
