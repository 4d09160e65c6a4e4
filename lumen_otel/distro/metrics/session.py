"""Measure on the program's meter provider or on Lumen's own, through forks and the exit."""

from __future__ import annotations

import time
import uuid
from collections import Counter
from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary

from opentelemetry.metrics import CallbackOptions, Meter, Observation
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.view import DropAggregation, View
from opentelemetry.sdk.resources import Resource

from lumen_otel.core import faults
from lumen_otel.core.model.dedup import SCOPE_NAME
from lumen_otel.core.system import fork
from lumen_otel.core.system.greenlets import patched_by
from lumen_otel.distro.export.losses import dropped_spans
from lumen_otel.distro.export.spans import EXIT_TIMEOUT_SECONDS
from lumen_otel.distro.metrics.exporters import MetricsExporter, exporters_for
from lumen_otel.recording import current, metrics, otel_compat
from lumen_otel.recording.recorder import Recorder
from lumen_otel.storage.journal.records import End, Start
from lumen_otel.version import __version__

_INSTANCE = "service.instance.id"


class _Metrics(metrics.StepMetrics):
    def ended(self, start: Start, end: End) -> None:
        super().ended(start, end)
        if not session.has_measured and not fork.in_uwsgi_master():
            session.first_measurement()


_OwnProvider = otel_compat.fork_aware_meter_provider(may_start_threads=lambda: not patched_by("threading"))


class MetricsSession:
    """One for the process."""

    def __init__(self) -> None:
        self.has_measured = False
        self._own: MeterProvider | None = None
        self._exporters: list[MetricsExporter] = []
        self._chosen: Any = None
        self._metrics: _Metrics | None = None
        self._used: WeakValueDictionary[int, MeterProvider] = WeakValueDictionary()
        self._earlier_faults: Counter[str] = Counter()
        self._deadline = 0.0

    def connect(self, recorder: Recorder, global_provider: Any, exporter_names: list[str]) -> None:
        provider = global_provider or self._own or self._own_provider(recorder, exporter_names)
        if provider is not None and provider is not self._chosen:
            meter = provider.get_meter(SCOPE_NAME, __version__)
            self._chosen, self._metrics = provider, _Metrics(meter)
            self._observe_lumen(meter, provider)
            if isinstance(provider, MeterProvider):
                self._used[id(provider)] = provider
        recorder.metrics = self._metrics

    def share(self) -> None:
        if self._own is not None and otel_compat.global_meter_provider() is None:
            otel_compat.lend_meter_provider(self._own)

    def stop(self) -> None:
        if self._own is not None and self._own is otel_compat.global_meter_provider():
            return  # the program's instruments still need it
        for exporter in self._exporters:
            exporter.close()
        self._own, self._exporters, self._chosen, self._metrics, self.has_measured = None, [], None, None, False

    def first_measurement(self) -> None:
        self.has_measured = True
        with faults.contained("serving metrics"):
            for exporter in self._exporters if self._chosen is self._own else ():
                exporter.is_needed()

    def begin_flush(self) -> None:
        self._deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
        for exporter in self._exporters:
            exporter.begin_flush()

    def finish_flush(self) -> None:
        for exporter in self._exporters:
            exporter.finish_flush(self._deadline - time.monotonic())

    def after_fork_in_child(self) -> None:
        """The parent reports what it has measured, so the child starts from zero, as another instance."""
        self._earlier_faults, self.has_measured = faults.counts.copy(), False
        for provider in [*self._used.values()]:
            otel_compat.forget_measurements(provider, scope_name=None if provider is self._own else SCOPE_NAME)
        if self._own is not None:
            otel_compat.add_to_meter_resource(self._own, Resource({_INSTANCE: str(uuid.uuid4())}))
        for exporter in self._exporters:
            exporter.after_fork_in_child()

    def _own_provider(self, recorder: Recorder, exporter_names: list[str]) -> MeterProvider | None:
        self._exporters = exporters_for(exporter_names, recorder.destination.settings)
        if not self._exporters:
            return None
        # Without an instance id, two processes' counts would overwrite each other as one series.
        resource = Resource({_INSTANCE: str(uuid.uuid4())}).merge(
            getattr(recorder.spans.tracer, "resource", None) or Resource.create()
        )
        # Other instrumentors measure the same requests under these names.
        shared = (metrics.TOKEN_USAGE, metrics.DURATION, metrics.FIRST_CHUNK, metrics.TOOL_DURATION)
        views = [View(instrument_name=name, aggregation=DropAggregation()) for name in shared]
        views += [View(instrument_name=name, meter_name=SCOPE_NAME) for name in shared]
        readers = [exporter.reader for exporter in self._exporters]
        self._own = _OwnProvider(readers, resource, AlwaysOffExemplarFilter(), shutdown_on_exit=False, views=views)
        for exporter in self._exporters:
            exporter.open()
        return self._own

    def _observe_lumen(self, meter: Meter, provider: object) -> None:
        def observe_faults(options: CallbackOptions) -> Iterable[Observation]:
            counts = faults.counts.copy() - self._earlier_faults if provider is self._chosen else {}
            return [Observation(count, {"lumen.fault.kind": kind}) for kind, count in counts.items()]

        def observe_drops(options: CallbackOptions) -> Iterable[Observation]:
            counts = dropped_spans.copy() if provider is self._chosen else {}
            return [Observation(count, {"lumen.drop.reason": reason}) for reason, count in counts.items()]

        meter.create_observable_counter("lumen.faults", [observe_faults], "{fault}", "Lumen's own failures")
        meter.create_observable_counter("lumen.spans.dropped", [observe_drops], "{span}", "Spans not exported")


session = MetricsSession()
# Around the wait for spans, so that a dead collector is waited for only once.
current.after_close.insert(0, session.begin_flush)
current.after_close.append(session.finish_flush)
fork.register(fork.Part.METRICS, in_child=session.after_fork_in_child)
