"""Take out of a test's recording what changes every time and tells nothing: ids, clock times and mask hashes."""

from __future__ import annotations

import dataclasses
import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from lumen_otel.core.model.run import Run, Span
from lumen_otel.core.redaction import PLACEHOLDER
from lumen_otel.pytest_plugin.session import IN_TEARDOWN
from lumen_otel.storage.journal.exchanges import Exchange
from lumen_otel.storage.otlp.bundle.recorded import Recorded
from lumen_otel.storage.otlp.codec.json_decoding import decode_json
from lumen_otel.storage.otlp.codec.json_lines import encode_line
from lumen_otel.storage.otlp.codec.spans import Batch

_EPOCH_NS = 1_577_836_800 * 10**9  # 2020-01-01
_TICK_NS = 10**6


def steadied(recorded: Recorded, test: str, body_ended_ns: int) -> Recorded:
    """Times keep only their order. A test that made no call gets one empty run, so that any later call diverges."""
    runs = [run.on_steady_clock() for run in recorded.runs] or [
        Run("empty", [Span("0", "process", test, 0, "", "ok", end_ns=1)])
    ]
    spans = sorted((span for run in runs for span in run.spans), key=lambda span: (span.start_ns, span.span_id))
    ids = {run.trace_id: _hashed(f"{test} {number}", 32) for number, run in enumerate(runs)}
    seen: Counter[str] = Counter()
    for span in spans:
        seen[sort := f"{test} {span.kind} {span.name}"] += 1
        ids[span.span_id] = _hashed(f"{sort} {seen[sort]}", 16)
    writers = {writer: f"test{at}" for at, writer in enumerate(dict.fromkeys(span.writer for span in spans), 1)}
    starts, ends = _clock(spans)

    def steady_span(span: Span) -> Span:
        details = {
            key: ids.get(value, value) if isinstance(value, str) else value for key, value in span.details.items()
        }
        return replace(
            span,
            span_id=ids[span.span_id],
            parent_id=ids.get(span.parent_id or ""),
            start_ns=starts[span.span_id],
            end_ns=ends.get(span.span_id),
            writer=writers[span.writer],
            call=span.call and replace(span.call, first_chunk_ms=None),
            details={**details, IN_TEARDOWN: True} if span.start_ns > body_ended_ns else details,
        )

    def steady_exchange(exchange: Exchange) -> Exchange:
        old = exchange.sent.span_id
        sent = replace(exchange.sent, span_id=ids[old], time_ns=starts[old])
        received = exchange.received and replace(
            exchange.received, span_id=ids[old], time_ns=ends.get(old, starts[old])
        )
        return dataclasses.replace(exchange, sent=sent, received=received)

    return Recorded(
        [Run(ids[run.trace_id], list(map(steady_span, run.spans))) for run in runs],
        {ids[span_id]: list(map(steady_exchange, found)) for span_id, found in recorded.exchanges.items()},
    )


def without_command(run: Run) -> Run:
    """How pytest was started, where, and at which commit."""
    return dataclasses.replace(run, spans=[span for span in run.spans if not span.is_command])


def with_numbered_masks(batches: Iterable[Batch]) -> list[Batch]:
    """Each recording has a new mask key. Numbers tell the masked values apart as well as its hashes do."""
    numbers: dict[str, int] = {}

    def numbered(found: re.Match[str]) -> str:
        return f"{found[0].rpartition(':')[0]}:{numbers.setdefault(found[0], len(numbers) + 1):08x}]"

    return [one for batch in batches for one in decode_json(PLACEHOLDER.sub(numbered, encode_line(batch).decode()))]


def _clock(spans: list[Span]) -> tuple[dict[str, int], dict[str, int]]:
    moments = [(span.start_ns, False, at) for at, span in enumerate(spans)]
    moments += [(span.end_ns, True, at) for at, span in enumerate(spans) if span.end_ns is not None]
    starts: dict[str, int] = {}
    ends: dict[str, int] = {}
    now = _EPOCH_NS
    for _, is_end, at in sorted(moments):
        span, now = spans[at], now + _TICK_NS
        if is_end and span.status == "cancelled":  # a replay waits this long for the test to cancel it again
            now = max(now, starts[span.span_id] + math.ceil((span.duration_ms or 0) / 1000) * 10**9)
        (ends if is_end else starts)[span.span_id] = now
    return starts, ends


def _hashed(text: str, digits: int) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:digits]
