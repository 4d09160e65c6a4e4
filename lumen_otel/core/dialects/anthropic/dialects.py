"""Anthropic's APIs: their routes, and how each differs from the generic dialect."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from lumen_otel.core.dialects.anthropic import replies
from lumen_otel.core.dialects.anthropic.bedrock import AlsoOnBedrock, InvokeModelStream
from lumen_otel.core.dialects.aws import unwrap_counted_body
from lumen_otel.core.dialects.generic import Generic
from lumen_otel.core.dialects.known_fields import GATEWAY_LABELS
from lumen_otel.core.dialects.lenient_json import Object, as_object, as_objects, loads
from lumen_otel.core.dialects.reply import Reply
from lumen_otel.core.dialects.request import Request
from lumen_otel.core.dialects.routes import Endpoint, Route
from lumen_otel.core.dialects.streams.coalesce import folded
from lumen_otel.core.model.usage import Usage

if TYPE_CHECKING:
    from lumen_otel.core.dialects.composing import Answer, Composed
    from lumen_otel.core.dialects.streams.framing import Framing

_VERTEX = "/publishers/anthropic/models/"
_ON_BEDROCK = InvokeModelStream()


class _Anthropic(Generic):
    provider = "anthropic"
    label_fields = GATEWAY_LABELS | {
        "billing_policy",
        "inference_geo",
        "service_tier",
        "user_profile_id",
        "workspace_id",
    }
    system_fields = ("system",)

    def amend_request(self, request: Request) -> None:
        request.attributes.pop("openai.request.service_tier", None)

    def streamed_texts(self, events: bytes, reply: Reply) -> tuple[str, ...]:
        return reply.streamed_texts  # every reader of this family joins them

    def framing(self, content_type: str, *, streams: bool) -> Framing | None:
        return _ON_BEDROCK if "amazon.eventstream" in content_type else None

    def is_last_event(self, name: bytes, data: bytes) -> bool:
        if name in (b"message_stop", b"error"):
            return True
        event = as_object(loads(data))
        return event.get("type") == "message_stop" or ("completion" in event and bool(event.get("stop_reason")))


class _Completions(_Anthropic):
    must_answer = is_bounded = True
    last_event_hints = ("stop_reason", "error")

    def read_body(self, body: Object, request: Request) -> Reply:
        return replies.read_body(body, request)

    def read_stream(self, events: bytes, request: Request) -> Reply:
        return replies.read_stream(events, request)


class _Messages(AlsoOnBedrock, _Completions):
    history_field = "messages"
    has_bare_items = False
    shapes = (("model", "messages", "max_tokens"), ("anthropic_version", "messages"))
    last_event_hints = ("message_stop", "error")
    previous_response_field = "thread.previous_message_id"
    stored_context_fields = (previous_response_field,)
    keeps_responses = True

    def is_open_ended(self, request: Request) -> bool:
        """A thread keeps its tools as well as its history, and those may be the server's own."""
        return bool(request.value(self.previous_response_field)) or super().is_open_ended(request)

    def coalesce(self, events: bytes) -> bytes:
        return folded(events)

    def compose(self, answer: Answer, request: Request, url: str, *, stream: bool) -> Composed:
        from lumen_otel.core.dialects.anthropic.composing import message_reply  # only a replay needs it

        return message_reply(answer, url, stream=stream)


class _TokenCount(AlsoOnBedrock, _Anthropic):
    history_field = "messages"

    def amend_request(self, request: Request) -> None:
        super().amend_request(request)
        unwrap_counted_body(request)


class _Batch(_Anthropic):
    def batched_requests(self, request: Request) -> tuple[Endpoint, list[bytes]]:
        bodies = [msgspec.json.encode(item.get("params")) for item in as_objects(request.value("requests"))]
        return Endpoint("anthropic.messages", "chat"), bodies


class _BatchResults(_Anthropic):
    def accepts_non_object(self, parsed: Any) -> bool:
        return True

    def read_result(self, line: bytes) -> Sequence[Usage] | None:
        result = as_object(as_object(loads(line)).get("result"))
        if result.get("type") != "succeeded":  # one that failed, expired or was cancelled is not billed
            return () if result else None
        return replies.read_body(as_object(result.get("message")), Request()).usages or [Usage("")]


class _Agents(_Anthropic):
    collects_jobs = False
    last_event_hints = ("error",)

    def accepts_non_object(self, parsed: Any) -> bool:
        return True


DIALECTS = (
    _Messages(
        "anthropic.messages",
        Route("/v1/messages", "chat"),
        Route(_VERTEX + "(?!count-tokens:rawPredict)(?P<model>.+):(?:rawPredict|(?P<stream>streamRawPredict))", "chat"),
        Route("/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?", "chat"),
    ),
    _Completions("anthropic.complete", Route("/v1/complete", "text_completion")),
    _TokenCount(
        "anthropic.count_tokens",
        Route("/v1/messages/count_tokens", "count_tokens", billable=False),
        Route(_VERTEX + "count-tokens:rawPredict", "count_tokens", billable=False),
        Route("/model/(?P<model>.+)/count-tokens", "count_tokens", billable=False),
    ),
    _Batch("anthropic.batches", Route("/v1/messages/batches", "create_batch")),
    _Anthropic(
        "anthropic.batches.retrieve",
        Route("/v1/messages/batches(?:/[^/]+)?", "retrieve_batch", billable=False, method="GET"),
        Route("/v1/messages/batches/[^/]+/cancel", "cancel_batch", billable=False),
    ),
    _BatchResults(
        "anthropic.batches.results",
        Route("/v1/messages/batches/(?P<job>[^/]+)/results", "retrieve_results", billable=False, method="GET"),
    ),
    _Agents(
        "anthropic.agents",
        Route("/v1/(?:sessions(?:/[^/]+/events)?|deployments(?:/[^/]+(?:/run|/unpause)?)?|dreams)", "invoke_agent"),
        unbounded="a hosted agent's work",
    ),
)
