"""Send sampled spans to each destination that the program's own exporters do not already serve."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from lumen_otel.core.config import Settings
from lumen_otel.core.faults import contained
from lumen_otel.core.system import fork
from lumen_otel.distro.export.exporters import destinations
from lumen_otel.distro.export.logs import event_export
from lumen_otel.recording import current, otel_compat
from lumen_otel.recording.background import borrowed_threads
from lumen_otel.storage.layout import Layout

if TYPE_CHECKING:
    from lumen_otel.distro.export.span_queue import SpanQueue

EXIT_TIMEOUT_SECONDS = 1.5


class Export:
    """One for the process: its queues outlive a change of provider."""

    def __init__(self) -> None:
        self.queues: tuple[SpanQueue, ...] = ()
        self.is_lumens_own = False  # named by a Lumen setting, which no other library reads

    def configure(self, settings: Settings | None) -> None:
        self.drain()
        for queue in self.queues:
            queue.stop()
        self.queues = ()
        if settings is not None and (found := destinations(settings)):
            from lumen_otel.distro.export.span_queue import SpanQueue

            self.queues = tuple(SpanQueue(where, Layout(settings.trace_dir)) for where in found)
        self.is_lumens_own = settings is not None and bool(settings.otlp_endpoint)
        event_export.configure(settings)

    def processor_for(self, provider: Any) -> SpanProcessor:
        return _ExportProcessor(self, provider)

    def drain(self, timeout: float = EXIT_TIMEOUT_SECONDS) -> None:
        for queue in self.queues:  # so that they all send at once
            queue.wake()
        for queue in self.queues:
            queue.drain(timeout)
        event_export.drain(timeout)

    def wake(self) -> None:
        for queue in self.queues:
            queue.wake()
        event_export.wake()

    @property
    def goes_anywhere(self) -> bool:
        return bool(self.queues) or event_export.goes_anywhere

    def before_fork(self) -> None:
        for queue in self.queues:
            queue.before_fork()

    def after_fork_in_child(self) -> None:
        for queue in self.queues:
            queue.reset()


class _ExportProcessor(SpanProcessor):
    def __init__(self, export: Export, provider: Any) -> None:
        self._export = export
        self._provider = provider
        self._chosen: tuple[object, int, list[SpanQueue]] = ((), 0, [])

    def _queues(self) -> list[SpanQueue]:
        """Decided late, since a program may add its exporter after Lumen has joined."""
        queues, visible = self._export.queues, otel_compat.span_processors(self._provider)
        processors = visible or ()
        if self._chosen[0] is not queues or self._chosen[1] != len(processors):
            theirs = [getattr(processor, "span_exporter", None) for processor in processors]
            # A vendor's provider hides its exporters, and reads the standard variables itself.
            may_export = visible is not None or self._export.is_lumens_own
            chosen = [queue for queue in queues if may_export and not any(map(queue.where.is_served_by, theirs))]
            self._chosen = (queues, len(processors), chosen)
        return self._chosen[2]

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if self._export.queues:
            with contained("starting the export"):
                for queue in self._queues():
                    queue.prepare()

    def on_end(self, span: ReadableSpan) -> None:
        is_replaying = current.recorder is not None and not current.recorder.exports
        if self._export.queues and span.context.trace_flags.sampled and not is_replaying:
            with contained("queueing a span for export"):
                for queue in self._queues():
                    queue.add(span)
                if span.parent is None and fork.in_uwsgi_master():  # which has no thread to send it later
                    with borrowed_threads():
                        self._export.drain()

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        deadline = time.monotonic() + timeout_millis / 1000
        flushed = [queue.flush(deadline - time.monotonic()) for queue in self._export.queues]
        return event_export.flush(deadline - time.monotonic()) and all(flushed)

    def shutdown(self) -> None:
        self._export.drain()


export = Export()
fork.register(fork.Part.SPAN_EXPORT, before=export.before_fork, in_child=export.after_fork_in_child)
