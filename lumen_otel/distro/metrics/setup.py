"""Switch metrics on when they are asked for, and only then import them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from lumen_otel.core.faults import contained
from lumen_otel.distro.export.variables import exporter_names
from lumen_otel.integrations.patching import Patches
from lumen_otel.recording import current, otel_compat


def follow_meter_provider(patches: Patches) -> None:
    """The program may set its provider after Lumen has started."""

    def set_provider(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        configure_metrics()

    def patch(api: ModuleType) -> None:
        patches.wrap(api, otel_compat.SET_METER_PROVIDER, set_provider)

    patches.when_imported(otel_compat.METRICS_API, patch)


def configure_metrics() -> None:
    """An OTLP endpoint alone names no exporter, since many that take spans refuse metrics."""
    recorder, names = current.recorder, exporter_names("metrics")
    if recorder is None or not recorder.exports or "none" in map(str.lower, names):
        return
    global_provider = otel_compat.global_meter_provider()
    if names or global_provider is not None:
        with contained("setting up metrics"):
            from lumen_otel.distro.metrics.session import session

            session.connect(recorder, global_provider, names)


def share_meter_provider() -> None:
    """Under `opentelemetry-instrument`, the variables choose the export of the program's metrics too."""
    if (loaded := sys.modules.get("lumen_otel.distro.metrics.session")) is not None:
        with contained("sharing the meter provider"):
            loaded.session.share()


def stop_metrics() -> None:
    if (loaded := sys.modules.get("lumen_otel.distro.metrics.session")) is not None:
        with contained("stopping metrics"):
            loaded.session.stop()
