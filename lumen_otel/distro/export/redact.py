"""The one gate on what other libraries' spans carry out through Lumen's exporters."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import Status

from lumen_otel.core.dialects.blobs import without_inline_blobs
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.conventions import is_genai, without_content
from lumen_otel.core.model.dedup import SCOPE_NAME
from lumen_otel.recording import current
from lumen_otel.recording.otel_compat import replace_attributes, replace_events, replace_status
from lumen_otel.recording.steps.exported_content import MAX_ATTRIBUTE_BYTES

_KEPT_OF_EVENTS = ("exception.type", names.SCORE_NAME, names.SCORE_VALUE)


def exportable(span: ReadableSpan) -> ReadableSpan:
    """Several instrumentors record prompts unless told not to. The program's own exporters still get those."""
    if _is_lumens(span):
        return span
    recorder, attributes, description = current.recorder, span.attributes or {}, span.status.description
    if is_genai(attributes) and (recorder is None or not recorder.exports_content):
        return _without_content(span, {})
    gated = copy.copy(span)
    if recorder is not None:
        masker = recorder.destination.masker
        replace_attributes(gated, _bounded(masker.attributes(attributes)))
        events = [
            Event(event.name, _bounded(masker.attributes(event.attributes or {})), event.timestamp)
            for event in span.events
        ]
        replace_events(gated, events)
        description = description and masker.error_message(description)
    replace_status(gated, Status(span.status.status_code, description))
    return gated


def withholds_content_from_disk() -> bool:
    """Whether spans carry content to a collector that the user has told Lumen not to store."""
    recorder = current.recorder
    return recorder is not None and recorder.exports_content and not recorder.may_store_all_content


def storable(span: ReadableSpan) -> ReadableSpan:
    """As it is exported, but with no content that the journal would be denied."""
    if withholds_content_from_disk() and (_is_lumens(span) or is_genai(span.attributes or {})):
        return _without_content(span, {names.CONTENT_CUT: True})
    return exportable(span)


def _is_lumens(span: ReadableSpan) -> bool:
    return span.instrumentation_scope is not None and span.instrumentation_scope.name == SCOPE_NAME


def _without_content(span: ReadableSpan, marks: Mapping[str, Any]) -> ReadableSpan:
    bare = copy.copy(span)
    replace_attributes(bare, {**without_content(span.attributes or {}), **marks})
    replace_events(bare, [_bare(event) for event in span.events])
    replace_status(bare, Status(span.status.status_code))
    return bare


def _bare(event: Event) -> Event:
    kept = {name: value for name, value in (event.attributes or {}).items() if name in _KEPT_OF_EVENTS}
    return Event(event.name, kept, event.timestamp)


def _bounded(attributes: Mapping[str, Any]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    room = 3 * MAX_ATTRIBUTE_BYTES
    for name, value in attributes.items():
        if isinstance(value, str):
            value = without_inline_blobs(value)
            if len(value) > min(room, MAX_ATTRIBUTE_BYTES):
                kept[names.CONTENT_CUT] = True
                continue
            room -= len(value)
        kept[name] = value
    return kept
