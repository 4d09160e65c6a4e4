"""Send events to log exporters, off the call's path, and to the program's logger provider."""

from __future__ import annotations

import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from lumen_exporters.logs import ConsoleLogExporter, FileLogExporter
from lumen_otel.analysis.events.stream import EventStream
from lumen_otel.core import faults
from lumen_otel.core.config import Settings, exports_content
from lumen_otel.core.model.dedup import SCOPE_NAME
from lumen_otel.core.model.events import Event
from lumen_otel.distro.export.exporters import ExportTarget, destinations_named
from lumen_otel.distro.export.log_records import log_record, readable
from lumen_otel.distro.export.losses import ExportLosses
from lumen_otel.distro.export.queue import BatchQueue
from lumen_otel.recording import current, destination, otel_compat
from lumen_otel.recording.background import Background
from lumen_otel.storage.journal.events import event_of
from lumen_otel.storage.journal.records import Logged, Record
from lumen_otel.storage.journal.writer import SentWithContent
from lumen_otel.storage.layout import Layout
from lumen_otel.version import __version__

DERIVE_SECONDS = 0.2


class EventQueue(BatchQueue[Event]):
    def __init__(self, where: ExportTarget, layout: Layout, *, was_named: bool) -> None:
        losses = ExportLosses(where, "event", is_quiet=not was_named)  # many an endpoint that takes spans refuses logs
        super().__init__(where, layout, losses, "OTEL_BLRP", max_waiting=2048, delay_ms=1000)
        self._has_content = where.kind in (FileLogExporter, ConsoleLogExporter) or exports_content("EVENT")

    def size_of(self, item: Event) -> int:
        return 1000 + len(item.message or "") + len(str(item.fields))

    def time_of(self, item: Event) -> int:
        return item.time_ns

    def exportable(self, item: Event) -> object:
        return readable(log_record(item, has_content=self._has_content))

    def packed(self, item: Event) -> bytes:
        return pickle.dumps(item)

    def unpacked(self, entry: bytes) -> object:
        return self.exportable(pickle.loads(entry))


class EventExporters:
    """Named exporters get derived events too. An endpoint alone, or the program's provider, has the spans for those."""

    def __init__(self, settings: Settings, names: Sequence[str], programs_provider: Callable[[], Any]) -> None:
        self._filter = settings.event_filter
        self._programs_provider = programs_provider
        self._were_named = bool(names)
        found = destinations_named(names or ["otlp"], settings, "logs")
        self._queues = [EventQueue(where, Layout(settings.trace_dir), was_named=self._were_named) for where in found]
        self._background = Background("lumen-events", self._derive_events, DERIVE_SECONDS)
        self.reset()
        if self._were_named and self._queues:
            destination.listeners.append(self._on_write)

    def reset(self) -> None:
        self._pending: deque[Sequence[Record | SentWithContent]] = deque()
        self._stream = EventStream()
        self._deriving = threading.RLock()
        self._background.reset()
        for queue in self._queues:
            queue.reset()

    def logged(self, record: Logged) -> None:
        if (provider := self._programs_provider()) is not None:
            # At once: its own exit handler may shut it down before Lumen's runs.
            made = log_record(event_of(record), has_content=exports_content("EVENT"))
            provider.get_logger(SCOPE_NAME, __version__).emit(made)
        elif not self._were_named:
            for queue in self._queues:
                queue.add(event_of(record))

    def wake(self) -> None:
        self._background.wake()
        for queue in self._queues:
            queue.wake()

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        self._derive_events()
        flushed = [queue.flush(deadline - time.monotonic()) for queue in self._queues]
        return all(flushed)

    def drain(self, timeout: float) -> None:
        with faults.contained("exporting events"):
            self._derive_events()
        for queue in self._queues:
            queue.drain(timeout)

    def stop(self) -> None:
        if self._on_write in destination.listeners:
            destination.listeners.remove(self._on_write)
        self._background.stop(timeout=0)
        for queue in self._queues:
            queue.stop()

    def before_fork(self) -> None:
        self._background.stop(timeout=1.0)
        for queue in self._queues:
            queue.before_fork()

    def _on_write(self, entries: Sequence[Record | SentWithContent]) -> None:
        self._pending.append(entries)
        if current.recorder is not None and not current.recorder.exiting:
            self._background.ensure_running()

    def _derive_events(self) -> None:
        with self._deriving:
            for _ in range(len(self._pending)):
                for entry in self._pending.popleft():
                    self._stream.add("", entry.record if isinstance(entry, SentWithContent) else entry)
            events = [event for event in self._stream.events() if self._filter.admits(event.type, event.severity)]
            theirs = otel_compat.log_exporters_of(self._programs_provider())
            for queue in self._queues if events else ():
                is_served = any(map(queue.where.is_served_by, theirs))
                for event in events:
                    if event.derived or not is_served:
                        queue.add(event)
                queue.wake()
