"""Read back what a run was given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import Run, Span
from lumen_otel.storage.journal.callees import COMMAND_API
from lumen_otel.storage.journal.exchanges import Exchange
from lumen_otel.storage.journal.records import Received
from lumen_otel.storage.requests.served import HTTP_API, binary_body


class RecordedInput(NamedTuple):
    span: Span
    api: str  # such as "input.http"
    fields: dict[str, bytes]  # encoded values, masked
    response: Received | None  # what the program made of it

    @property
    def masked_fields(self) -> list[str]:
        """For people, who know a body as that in whichever form it is stored."""
        fields = self.fields
        with suppress(ValueError):
            fields = {**fields, "body": binary_body(fields)} if self.api == HTTP_API else fields
        masked = (name for name, value in fields.items() if b"[masked:" in value)
        return ["body" if name in ("json", "form", "text") else name for name in masked]


class RecordedCommand(NamedTuple):
    words: list[str]
    folder: str


def command_of(run: Run, exchanges: Mapping[str, Sequence[Exchange]]) -> RecordedCommand | None:
    """To be shown, and never run."""
    return next((command_in(one.fields) for one in inputs_of(run, exchanges, COMMAND_API)), None)


def command_in(fields: Mapping[str, bytes]) -> RecordedCommand | None:
    with suppress(KeyError, ValueError):  # a file may hold anything in its place
        if words := msgspec.json.decode(fields["command"], type=list[str]):
            return RecordedCommand(words, msgspec.json.decode(fields.get("folder", b'""'), type=str))
    return None


def inputs_of(run: Run, exchanges: Mapping[str, Sequence[Exchange]], api: str | None = None) -> list[RecordedInput]:
    """In the order that they came, and only those whose content can be read."""
    found = []
    for span in run.inputs:
        for exchange in exchanges.get(span.span_id, ())[-1:]:
            if api in (None, exchange.sent.api) and (request := exchange.request()) is not None:
                found.append(
                    RecordedInput(span, exchange.sent.api, whole_fields(exchange, *request), exchange.received)
                )
    return found


def whole_fields(exchange: Exchange, fields: dict[str, bytes], history: list[bytes]) -> dict[str, bytes]:
    """With the list that was stored item by item."""
    name = exchange.sent.history_field
    return fields if name is None else {name: b"[%b]" % b",".join(history), **fields}


def title_of(given: Span) -> str:
    status, commit = given.details.get(names.STATUS_CODE), given.details.get(names.COMMIT)
    return given.name + (f" → {status}" if status else "") + (f" at commit {commit!s:.8}" if commit else "")
