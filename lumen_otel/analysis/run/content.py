"""Turn a step's recorded bytes into messages, arguments and results."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import TYPE_CHECKING, Any

from lumen_otel.core import dialects
from lumen_otel.core.dialects.lenient_json import loads
from lumen_otel.core.model.attributes import IMPORTED, VECTORS_DROPPED
from lumen_otel.core.model.run import Span
from lumen_otel.core.model.values import plain_value
from lumen_otel.storage.journal.callees import is_reconstructed
from lumen_otel.storage.journal.exchanges import Exchange

if TYPE_CHECKING:
    from lumen_otel.core.dialects.base import Dialect

Message = dict[str, Any]  # a role and its parts, as in the GenAI conventions

NOT_CAPTURED = "Content was not recorded: capture was metadata_only, or the trace directory was at its size cap."
NOT_IN_JOURNAL = "Content is not available: another instrumentor recorded this step, or its journal file is gone."
NOT_ON_SPAN = "Content is not available: the span that this step was read from carries none."
RECONSTRUCTED = "Reconstructed from the span's attributes, which hold only what its instrumentor chose to keep."
DAMAGED = "The request cannot be read: its part of the journal is damaged."
NOT_JSON = "The request was not JSON, so only its hash was recorded."
BULK = "The vectors were not kept, because they were made in bulk."
TOO_LARGE = "The result was not recorded: it was too large, or the trace directory was at its size cap."


@dataclass(frozen=True)
class AttemptSummary:
    method: str
    url: str
    status: int | None
    duration_ms: float | None  # None when its process died first
    error: str | None


@dataclass
class StepContent:
    attempts: list[AttemptSummary] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)
    tools: list[str] = field(default_factory=list)  # offered to the model
    messages: list[Message] = field(default_factory=list)
    repeated_messages: int = 0  # left out of `messages`, because an earlier step has them
    answers: list[Message] = field(default_factory=list)
    arguments: dict[str, Any] | None = None
    result: Any = None
    has_result: bool = False  # a tool may return None
    notes: list[str] = field(default_factory=list)  # what is missing, and why

    def as_json(self) -> dict[str, Any]:
        return {**vars(self), "attempts": [vars(attempt) for attempt in self.attempts]}

    def answer_parts(self, kind: str) -> list[dict[str, Any]]:
        return [part for answer in self.answers for part in answer["parts"] if part["type"] == kind]


class ContentReader:
    """Converts each distinct message once, so equal messages are the same object."""

    def __init__(self, exchanges: dict[str, list[Exchange]]) -> None:
        self._exchanges = exchanges
        self._by_raw: dict[str, dict[bytes, Message | None]] = {}
        self._by_converted: dict[bytes, Message] = {}

    def read(self, step: Span) -> StepContent:
        exchanges = self._exchanges.get(step.span_id)
        if not exchanges:
            return StepContent(notes=[NOT_ON_SPAN if IMPORTED in step.details else NOT_IN_JOURNAL])
        content, last = StepContent(), exchanges[-1]
        request = last.request()
        if request is None:
            content.notes.append(NOT_CAPTURED if last.sent.fields is None else DAMAGED)
        elif last.sent.digest:
            content.notes.append(NOT_JSON)
        elif is_reconstructed(last.callee):
            content.notes.append(RECONSTRUCTED)
        if step.kind == "tool":
            _read_tool(content, last, None if request is None else request[0])
        else:
            content.attempts = [attempt_of(one) for one in exchanges if not is_reconstructed(one.callee)]
            self._read_request(content, dialects.dialect_of(last.sent.api), *(request or ({}, [])))
            content.answers = answers_of(last)
        if request is not None and last.received and last.received.body is None and step.status == "ok":
            content.notes.append(BULK if VECTORS_DROPPED in step.details else TOO_LARGE)
        return content

    def _read_request(
        self, content: StepContent, dialect: Dialect, fields: dict[str, bytes], history: list[bytes]
    ) -> None:
        if system := dialect.system_instructions(fields):
            content.messages.append(self._shared(b'{"role":"system","parts":%b}' % system))
        known = self._by_raw.setdefault(dialect.api, {})
        for raw in filterfalse(known.__contains__, history):
            converted = dialect.input_message(raw)
            known[raw] = self._shared(converted) if converted else None
        content.messages += filter(None, map(known.__getitem__, history))
        content.messages += map(self._shared, dialect.prompt_messages(fields, history))
        content.tools = [tool["name"] for tool in json.loads(dialect.tool_definitions(fields) or b"[]")]
        content.parameters = {name: loads(raw) for name, raw in fields.items() if name not in dialect.content_fields}

    def _shared(self, converted: bytes) -> Message:
        if converted not in self._by_converted:
            self._by_converted[converted] = json.loads(converted)
        return self._by_converted[converted]


def value_text(value: Any, indent: int | None = None) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)


def _read_tool(content: StepContent, exchange: Exchange, fields: dict[str, bytes] | None) -> None:
    if fields is not None:
        content.arguments = {name: plain_value(raw) for name, raw in fields.items()}
    received = exchange.received
    if received is not None and received.body is not None and received.error is None:
        content.result, content.has_result = plain_value(received.body), True


def answer_parts(exchange: Exchange, kind: str) -> list[dict[str, Any]]:
    """Without the cost of converting the request."""
    return StepContent(answers=answers_of(exchange)).answer_parts(kind)


def attempt_of(exchange: Exchange) -> AttemptSummary:
    sent, received = exchange.sent, exchange.received
    if received is None:
        return AttemptSummary(sent.method, sent.url, None, None, None)
    error = received.error
    if error is None and (received.status or 0) >= 300 and (reply := _reply(exchange)):
        error = reply.error_message or reply.error_type
    return AttemptSummary(sent.method, sent.url, received.status, max(received.time_ns - sent.time_ns, 0) / 1e6, error)


def answers_of(exchange: Exchange) -> list[Message]:
    reply = _reply(exchange)
    return dialects.dialect_of(exchange.sent.api).output_messages(reply) if reply else []


def _reply(exchange: Exchange) -> dialects.Reply | None:
    received = exchange.received
    if received is None or received.status is None or received.body is None:
        return None
    content_type = received.headers.get("content-type", "")
    # Not billable: the step has its usage already, so none need be estimated.
    endpoint, request = dialects.Endpoint(exchange.sent.api, "", billable=False), dialects.Request()
    return dialects.read_reply(
        endpoint, request, received.status, content_type, received.body, received.complete, received.headers
    )
