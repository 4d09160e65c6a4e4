"""The metrics exporters that OTEL_METRICS_EXPORTER can name."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

from opentelemetry.sdk.metrics.export import MetricExporter, MetricExportResult, MetricReader, MetricsData

from lumen_otel.core import faults
from lumen_otel.core.config import Settings
from lumen_otel.core.system import fork, fork_warning
from lumen_otel.distro.export.exporters import exporting, load_exporter, new_exporter
from lumen_otel.distro.export.variables import uses_grpc, whole_number
from lumen_otel.recording import otel_compat
from lumen_otel.recording.background import Background, condition, mute_in_background

THREAD_NAME = "lumen-metrics"


class MetricsExporter:
    """The base class, which suits a reader that runs by itself."""

    def __init__(self, reader: MetricReader) -> None:
        self.reader = reader

    def open(self) -> None:
        """The reader now has a provider."""

    def is_needed(self) -> None:
        """This process has measured its first step."""

    def begin_flush(self) -> None:
        """Start sending, without waiting."""

    def finish_flush(self, timeout: float) -> None:
        """Wait for what `begin_flush` started."""

    def after_fork_in_child(self) -> None:
        """Let go of what is the parent's."""

    def close(self) -> None:
        self.reader.shutdown()


class Push(MetricsExporter, MetricReader):
    """The SDK's periodic reader logs every failure, and can hold up exit for 30 s."""

    def __init__(self, name: str, make_exporter: Callable[[], MetricExporter]) -> None:
        self._name, self._make_exporter = name, make_exporter
        exporter = make_exporter()
        MetricsExporter.__init__(self, self)
        MetricReader.__init__(self, *otel_compat.preferences_of(exporter))
        self._exporter: MetricExporter | None = exporter
        self._background = Background(
            THREAD_NAME, self._send, whole_number("OTEL_METRIC_EXPORT_INTERVAL", 60_000) / 1e3
        )
        self._changed = condition()
        self._asked = self._served = 0
        self._is_stuck = self._is_closed = False

    def open(self) -> None:
        self._background.ensure_running()

    def is_needed(self) -> None:
        self.open()  # uWSGI's first process can become a worker with no fork

    def begin_flush(self) -> None:
        self._asked += 1
        self._background.wake()

    def finish_flush(self, timeout: float) -> None:
        if self._is_stuck or not self._background.ensure_running():
            return
        with self._changed:
            self._is_stuck = not self._changed.wait_for(lambda: self._served >= self._asked, timeout)
        if self._is_stuck:
            self._report("did not answer in time")

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        self.begin_flush()
        self.finish_flush(timeout_millis / 1000)
        return not self._is_stuck

    def after_fork_in_child(self) -> None:
        self._exporter, self._changed = None, condition()
        self._background.reset()
        self.open()

    def shutdown(self, timeout_millis: float = 30_000, **kwargs: Any) -> None:
        """By the program, if the provider is shared. Lumen still flushes at exit."""
        self.force_flush(min(timeout_millis, 1500))

    def close(self) -> None:
        self._is_closed = True
        self._background.stop(timeout=0)

    def _send(self) -> None:
        asked = self._asked
        try:
            if not self._is_closed:
                self.collect()
        finally:
            with self._changed:
                self._served, self._is_stuck = asked, False
                self._changed.notify_all()

    def _receive_metrics(self, metrics_data: MetricsData, timeout_millis: float = 10_000, **kwargs: Any) -> None:
        self._exporter = self._exporter or new_exporter(self._make_exporter)
        try:
            has_failed = (
                exporting(self._exporter, partial(self._exporter.export, metrics_data)) is MetricExportResult.FAILURE
            )
        except OSError:  # older exporters raise what newer ones return
            has_failed = True
        if has_failed:
            self._report("did not take them")

    def _report(self, what: str) -> None:
        faults.report("metrics export", f"metrics were not exported: the {self._name} destination {what}.")


class PrometheusEndpoint(MetricsExporter):
    """Serves only this provider's metrics, and leaves prometheus_client's global registry to the program."""

    def __init__(self) -> None:
        from opentelemetry.exporter.prometheus import PrometheusMetricReader
        from prometheus_client import REGISTRY, CollectorRegistry

        reader: Any = PrometheusMetricReader.__new__(PrometheusMetricReader)
        self._registry = CollectorRegistry()
        if "registry" in (PrometheusMetricReader.__init__.__kwdefaults__ or ()):
            reader.__init__(registry=self._registry)
        else:
            reader.__init__()
            collector = otel_compat.collector_of(reader)
            REGISTRY.unregister(collector)
            self._registry.register(collector)
        super().__init__(reader)
        self._host = os.environ.get("OTEL_EXPORTER_PROMETHEUS_HOST", "").strip() or "127.0.0.1"
        self._port = whole_number("OTEL_EXPORTER_PROMETHEUS_PORT", 9464)
        self._server: Any = None

    def open(self) -> None:
        if not fork.in_uwsgi_master():
            self._listen()

    def is_needed(self) -> None:
        """Not said at the start, or every child process would say it, with or without steps."""
        if self._server is None and (problem := self._listen()):
            faults.report(
                "metrics endpoint",
                f"this process's metrics are not served on {self._host}:{self._port}: {problem}. "
                "One port serves one process; with several, set OTEL_METRICS_EXPORTER=otlp.",
            )

    def after_fork_in_child(self) -> None:
        if self._server is not None:
            self._server.socket.close()
            self._server = None

    def close(self) -> None:
        if self._server is not None:
            self._server.shutdown()
            self._server.server_close()

    def _listen(self) -> str | None:
        from prometheus_client import start_http_server

        try:
            self._server, listening = start_http_server(self._port, self._host, self._registry)
        except (OSError, OverflowError) as error:
            return str(error)
        answer = self._server.process_request_thread

        def answer_on_own_thread(*request: object) -> None:
            threading.current_thread().name = THREAD_NAME
            fork_warning.note_own_thread()
            answer(*request)

        listening.name, self._server.process_request_thread = THREAD_NAME, answer_on_own_thread
        return None


def exporters_for(names: list[str], settings: Settings) -> list[MetricsExporter]:
    return [exporter for name in names if (exporter := _exporter_named(name, settings)) is not None]


def _exporter_named(name: str, settings: Settings) -> MetricsExporter | None:
    if name == "prometheus" and find_spec("prometheus_client") and _installed(name):
        return PrometheusEndpoint()
    if name in ("otlp", "otlp_proto_http"):
        if settings.otlp_enabled is False:
            return None
        if name != "otlp" or not uses_grpc(settings, "metrics"):
            return _otlp_http(settings)
        name = "otlp_proto_grpc"
    if not (kinds := _installed(name)):
        advice = " Install it with: pip install 'lumen-otel[prometheus]'" if name == "prometheus" else ""
        faults.report(f"metrics exporter {name}", f"the metrics exporter {name!r} is not installed.{advice}")
        return None
    kind = load_exporter(kinds[0])
    mute_in_background("opentelemetry.exporter.otlp.proto.grpc.exporter")
    return MetricsExporter(kind()) if issubclass(kind, MetricReader) else Push(name, kind)


def _installed(name: str) -> list[Any]:
    return otel_compat.entry_points("opentelemetry_metrics_exporter", name)


def _otlp_http(settings: Settings) -> MetricsExporter:
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter

    base = settings.otlp_endpoint
    endpoint = base.rstrip("/").removesuffix("/v1/traces") + "/v1/metrics" if base else None

    def make() -> MetricExporter:
        exporter = OTLPMetricExporter(endpoint)
        otel_compat.stop_retries(exporter)  # the next export repeats these totals
        return exporter

    mute_in_background(OTLPMetricExporter.__module__)
    return Push("otlp", make)
