"""The queue of spans, and how a span waits in its backlog."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util import BoundedList
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags, TraceState

from lumen_otel.distro.export.exporters import ExportTarget
from lumen_otel.distro.export.losses import ExportLosses
from lumen_otel.distro.export.queue import BatchQueue
from lumen_otel.distro.export.redact import exportable, storable, withholds_content_from_disk
from lumen_otel.recording.otel_fast_path import encoded_size_of, size_of
from lumen_otel.storage.layout import Layout

# All but its attributes' text.
_SPAN_BYTES_IN_MEMORY = 3000
_SPAN_BYTES_SENT = 1000

_Plain = tuple[Any, ...]


class SpanQueue(BatchQueue[ReadableSpan]):
    """Pickle keeps every value as it is. It reads only what this process wrote, to a file that no other can name."""

    def __init__(self, where: ExportTarget, layout: Layout) -> None:
        super().__init__(where, layout, ExportLosses(where, "span"), "OTEL_BSP", max_waiting=2048, delay_ms=5000)
        # Many spans share these, so they stay in memory, under the ids that the backlog knows them by.
        self._resources: dict[int, Resource] = {}
        self._scopes: dict[int, InstrumentationScope | None] = {}
        self._first_scopes: dict[InstrumentationScope | None, InstrumentationScope | None] = {}

    def size_of(self, item: ReadableSpan) -> int:
        return _SPAN_BYTES_IN_MEMORY + size_of(item)

    def sent_size_of(self, item: ReadableSpan) -> int:
        return _SPAN_BYTES_SENT + encoded_size_of(item)

    def time_of(self, item: ReadableSpan) -> int:
        return item.start_time or 0

    def exportable(self, item: ReadableSpan) -> object:
        return exportable(item)

    def packs_whole(self) -> bool:
        return not withholds_content_from_disk()

    def packed(self, item: ReadableSpan) -> bytes:
        span = storable(item)
        # Older SDKs make an equal scope each time that a library asks for its tracer.
        scope = self._first_scopes.setdefault(span.instrumentation_scope, span.instrumentation_scope)
        self._resources[id(span.resource)], self._scopes[id(scope)] = span.resource, scope
        events = [(event.name, _plain_attributes(event), event.timestamp) for event in span.events]
        links = [(_plain_ids(link.context), _plain_attributes(link)) for link in span.links]
        return pickle.dumps(
            (
                (span.name, span.kind.value, span.start_time, span.end_time),
                (_plain_ids(span.context), span.parent and _plain_ids(span.parent)),
                (id(span.resource), id(scope)),
                (span.status.status_code.value, span.status.description),
                _plain_attributes(span),
                (events, span.dropped_events, links, span.dropped_links),
            )
        )

    def unpacked(self, entry: bytes) -> object:
        head, (ids, parent), (resource, scope), (code, description), attributes, lists = pickle.loads(entry)
        name, kind, start_ns, end_ns = head
        events, dropped_events, links, dropped_links = lists
        return ReadableSpan(
            name,
            context=_ids(*ids),
            parent=parent and _ids(*parent),
            resource=self._resources[resource],
            attributes=_attributes(*attributes),
            events=_list([Event(title, _attributes(*known), at) for title, known, at in events], dropped_events),
            links=_list([Link(_ids(*linked), _attributes(*known)) for linked, known in links], dropped_links),
            kind=SpanKind(kind),
            status=Status(StatusCode(code), description),
            start_time=start_ns,
            end_time=end_ns,
            instrumentation_scope=self._scopes[scope],
        )


def _plain_ids(ids: SpanContext) -> _Plain:
    return ids.trace_id, ids.span_id, ids.is_remote, int(ids.trace_flags), [*(ids.trace_state or {}).items()]


def _ids(trace_id: int, span_id: int, is_remote: bool, flags: int, state: list[tuple[str, str]]) -> SpanContext:
    return SpanContext(trace_id, span_id, is_remote, TraceFlags(flags), TraceState(state) if state else None)


def _plain_attributes(holder: ReadableSpan | Event | Link) -> _Plain:
    return dict((holder.attributes or {}).items()), holder.dropped_attributes


def _attributes(values: dict[str, Any], dropped: int) -> Any:
    if not dropped:
        return values
    bounded = BoundedAttributes(None, values)
    bounded.dropped = dropped
    return bounded


def _list(items: list[Any], dropped: int) -> Sequence[Any]:
    if not dropped:
        return items
    bounded: BoundedList[Any] = BoundedList.from_seq(None, items)
    bounded.dropped = dropped
    return bounded
