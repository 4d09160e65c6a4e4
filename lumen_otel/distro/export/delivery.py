"""Hand a batch to an exporter, and tell a failure that will pass from one that will not."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

from lumen_otel.distro.export.exporters import exporting
from lumen_otel.recording import otel_compat

# As the OTLP specification lists them.
RETRYABLE_HTTP = (429, 502, 503, 504)
RETRYABLE_GRPC = ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")
# A gateway says these both of a batch that it cannot take and of a collector that is down.
_UNCLEAR_GRPC = ("UNKNOWN", "INTERNAL")


class Verdict(Enum):
    TAKEN = auto()
    AWAY = auto()  # out of reach, or busy
    FAILED = auto()  # for no known reason, which may lie in the batch
    TOO_LARGE = auto()  # or cannot be encoded: a part of it may do
    REFUSED = auto()


class Delivery(NamedTuple):
    verdict: Verdict
    status: int | str | None = None  # HTTP's or gRPC's

    @property
    def shown_status(self) -> str:
        return f" ({self.status})" if self.status else ""


def deliver(exporter: Any, items: Sequence[object]) -> Delivery:
    return exporting(exporter, partial(_hand_over, exporter, items))


def is_too_large_for_grpc(code: str, details: str) -> bool:
    return code in ("RESOURCE_EXHAUSTED", "OUT_OF_RANGE") and "large" in details


def _hand_over(exporter: Any, items: Sequence[object]) -> Delivery:
    try:
        with otel_compat.answers_to(exporter) as answers:
            is_taken = getattr(exporter.export(items), "name", None) != "FAILURE"
        # Kafka's exporter, for one, has only queued them so far. Older log exporters have no flush.
        is_flushed = getattr(exporter, "force_flush", lambda: True)() is not False
    except OSError:  # older exporters raise what newer ones return
        return Delivery(Verdict.AWAY)
    except UnicodeError:
        return Delivery(Verdict.TOO_LARGE)
    if is_taken and is_flushed:
        return Delivery(Verdict.TAKEN)
    if answers is None:
        # Lumen's Kafka exporter refuses only a span that is too large, and sends the rest. It drops what a flush
        # fails on, whereas another exporter may still hold that.
        is_kafka = type(exporter).__module__.startswith("lumen_exporters.") and "Kafka" in type(exporter).__name__
        needs_resending = is_taken if is_kafka else not is_taken
        return Delivery(Verdict.FAILED if needs_resending else Verdict.REFUSED)
    if not answers:  # it made no request
        return Delivery(Verdict.TOO_LARGE)
    status, details = answers[-1]
    return Delivery(_verdict_of(status, details), status)


def _verdict_of(status: int | str | None, details: str) -> Verdict:
    if status == 413 or (isinstance(status, str) and is_too_large_for_grpc(status, details)):
        return Verdict.TOO_LARGE
    if status in (None, 408, "RESOURCE_EXHAUSTED", *RETRYABLE_HTTP, *RETRYABLE_GRPC):
        return Verdict.AWAY
    if status in _UNCLEAR_GRPC or (isinstance(status, int) and status >= 500):
        return Verdict.FAILED
    return Verdict.REFUSED
