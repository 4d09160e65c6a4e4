"""Choose the exporters that the settings and the standard variables ask for."""

from __future__ import annotations

import codecs
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import urlsplit

from lumen_otel.core import faults
from lumen_otel.core.config import Settings, otlp_endpoint
from lumen_otel.core.system import fork, fork_warning
from lumen_otel.core.system.greenlets import on_real_thread
from lumen_otel.distro.export.variables import exporter_names, uses_grpc
from lumen_otel.recording import otel_compat
from lumen_otel.recording.background import mute_in_background

T = TypeVar("T")
Signal = Literal["traces", "logs"]
_NOUNS = {"traces": ("trace", "spans"), "logs": ("log", "events")}

_FORK_WAIT_SECONDS = 5.0

_making = threading.RLock()


class ExportTarget(NamedTuple):
    name: str  # for messages; holds no credentials
    kind: type[Any]
    make: Callable[[], Any]

    @property
    def is_otlp(self) -> bool:
        return "otlp" in self.kind.__module__

    def is_served_by(self, exporter: object) -> bool:
        """Whether the program's own exporter already sends there."""
        if not self.is_otlp or "otlp" not in type(exporter).__module__:
            return type(exporter) is self.kind
        theirs = otel_compat.endpoint_of(exporter)
        return not isinstance(theirs, str) or _address(theirs) == self.name


def destinations(settings: Settings) -> list[ExportTarget]:
    return destinations_named(exporter_names("traces") or ["otlp"], settings, "traces")


def destinations_named(names: Iterable[str], settings: Settings, signal: Signal) -> list[ExportTarget]:
    endpoint, found = otlp_endpoint(settings, signal), []
    for name in names:
        if name in ("otlp", "otlp_proto_http"):
            destination = _otlp(name, settings, endpoint, signal) if endpoint else None
        else:
            destination = None if name.lower() == "none" else _installed(name, name, signal)
        found += [destination] if destination else []
    return found


def exporting(exporter: object, export: Callable[[], T]) -> T:
    """The clients of gRPC and Kafka wait in C, so a dead collector would stop all of a program's greenlets."""
    return on_real_thread(export) if _has_client_in_c(type(exporter)) else export()


def new_exporter(make: Callable[[], T]) -> T:
    """That imports modules. A fork waits for it, or the child would inherit them half loaded, and locked for good."""
    with _making:
        codecs.lookup("idna")  # which the first connection would import
        return make()


def load_exporter(entry_point: Any) -> Any:
    kind = entry_point.load()
    if _has_client_in_c(kind):
        fork_warning.note_native_threads()
    return kind


def _has_client_in_c(kind: Any) -> bool:
    name = f"{kind.__module__}.{getattr(kind, '__name__', '')}".lower()
    return "grpc" in name or "kafka" in name


def _otlp(name: str, settings: Settings, endpoint: str, signal: Signal) -> ExportTarget | None:
    if name == "otlp" and uses_grpc(settings, signal):
        mute_in_background("opentelemetry.exporter.otlp.proto.grpc.exporter")
        return _installed("otlp_proto_grpc", _address(endpoint), signal)
    kind: Any
    if signal == "traces":  # without the search of every installed package's entry points
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as kind
    elif (kind := _exporter_class("otlp_proto_http", signal)) is None:
        return None

    def make() -> Any:
        exporter = kind(endpoint)
        otel_compat.stop_retries(exporter)  # the queue sends it again
        return exporter

    mute_in_background(kind.__module__)
    return ExportTarget(_address(endpoint), kind, make)


def _exporter_class(entry_name: str, signal: Signal) -> Any:
    for entry in otel_compat.entry_points(group=f"opentelemetry_{signal}_exporter", name=entry_name):
        return load_exporter(entry)
    sort, items = _NOUNS[signal]
    message = f"the {sort} exporter {entry_name!r} is not installed, so it gets no {items}."
    faults.report(f"exporter {entry_name}", message)
    return None


def _installed(entry_name: str, name: str, signal: Signal) -> ExportTarget | None:
    if (kind := _exporter_class(entry_name, signal)) is None:
        return None
    if not kind.__module__.startswith("lumen_exporters."):
        return ExportTarget(name, kind, kind)
    try:
        exporter = kind()  # now, before the program changes directory; these survive a fork
    except (ImportError, ValueError) as error:
        faults.report(f"exporter {entry_name}", f"{entry_name} gets no {_NOUNS[signal][1]}: {error}")
        return None
    return ExportTarget(name, kind, lambda: exporter)


def _address(endpoint: str) -> str:
    return urlsplit(endpoint if "//" in endpoint else f"//{endpoint}").netloc.rpartition("@")[2]


def _hold_making() -> None:
    _making.acquire(timeout=_FORK_WAIT_SECONDS)


def _release_making() -> None:
    with suppress(RuntimeError):  # the wait for it timed out
        _making.release()


def _renew_making() -> None:
    global _making
    _making = threading.RLock()


fork.register(fork.Part.NEW_EXPORTER, before=_hold_making, in_parent=_release_making, in_child=_renew_making)
