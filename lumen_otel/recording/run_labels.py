"""Label a request's run with what its steps agree on, since whom it is for shows only after it has begun."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace
from opentelemetry import trace as otel_trace

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import NO_LABELS, Labels
from lumen_otel.storage.journal.records import Note

_IDS = {"user_id": names.USER_ID, "session_id": names.SESSION_ID, "conversation_id": names.CONVERSATION_ID}
_MOST_LEADS = 8


class Lead(NamedTuple):
    """A span that may be the one to name the run, and whose labels are then the run's."""

    span: otel_trace.Span
    labels: Labels  # those that it began with, which stand


class RunLabels:
    """A run has an id if no two of its steps differ on it, and a tag if all of them have it."""

    def __init__(self, trace_id: str) -> None:
        self._trace_id = trace_id
        self._leads: dict[int, Lead] = {}
        self._written: dict[int, Labels] = {}
        self._ids: dict[str, str] = {}  # empty where steps differ
        self._tags: dict[str, str] | None = None

    @property
    def user(self) -> str | None:
        return self._ids.get("user_id") or None

    def add_step(self, labels: Labels, leads: Iterable[Lead]) -> list[Note]:
        """The records of what has changed."""
        for field in _IDS:
            if (value := getattr(labels, field)) is not None:
                self._ids[field] = value if self._ids.get(field, value) == value else ""
        self._tags = labels.tags if self._tags is None else dict(self._tags.items() & labels.tags.items())
        for lead in leads:
            if len(self._leads) < _MOST_LEADS:
                self._leads.setdefault(lead.span.get_span_context().span_id, lead)
        shared = replace(NO_LABELS, tags=self._tags, **{field: value or None for field, value in self._ids.items()})
        notes = []
        for span_id, (span, own) in self._leads.items():
            if (now := shared.overlaid(own)) != self._written.get(span_id, own):
                self._written[span_id] = now
                notes.append(Note(self._trace_id, f"{span_id:016x}", {names.RELABELLED: True, **now.attributes()}))
                if span.is_recording():  # without tags, which could not be taken off again
                    span.set_attributes({_IDS[field]: getattr(now, field) or "" for field in self._ids})
        return notes
