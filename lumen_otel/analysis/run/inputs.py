"""Read back what a run was given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lumen_otel.core.model.run import Run, Span
from lumen_otel.storage.journal.exchanges import Exchange
from lumen_otel.storage.journal.records import Received


class RecordedInput(NamedTuple):
    span: Span
    api: str  # such as "input.http"
    fields: dict[str, bytes]  # encoded values, masked
    response: Received | None  # what the program made of it


def inputs_of(run: Run, exchanges: Mapping[str, Sequence[Exchange]], api: str | None = None) -> list[RecordedInput]:
    """In the order that they came, and only those whose content can be read."""
    found = []
    for span in run.inputs:
        for exchange in exchanges.get(span.span_id, ())[-1:]:
            if api in (None, exchange.sent.api) and (request := exchange.request()) is not None:
                found.append(RecordedInput(span, exchange.sent.api, request[0], exchange.received))
    return found
