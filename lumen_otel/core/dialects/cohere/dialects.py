"""Cohere's APIs: their routes, their requests and their bounds."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from lumen_otel.core.dialects import content
from lumen_otel.core.dialects.cohere import chat
from lumen_otel.core.dialects.generic import Generic
from lumen_otel.core.dialects.lenient_json import Object, as_count, as_object, as_objects, as_text, loads
from lumen_otel.core.dialects.reply import Reply
from lumen_otel.core.dialects.request import Request
from lumen_otel.core.dialects.retrieval import Embeddings, Rerank
from lumen_otel.core.dialects.routes import Endpoint, Route
from lumen_otel.core.dialects.streams.json_lines import json_lines_if_streamed
from lumen_otel.core.dialects.streams.pieces import Piece
from lumen_otel.core.dialects.streams.sse import DONE, read_objects
from lumen_otel.core.model.usage import Usage

if TYPE_CHECKING:
    from lumen_otel.core.dialects.streams.framing import Framing

_OF_V2 = """
citation_options documents frequency_penalty k logprobs max_tokens messages model p presence_penalty priority
response_format safety_mode seed stop_sequences stream strict_tools temperature thinking tool_choice tools
"""
_OF_EMBED = "embedding_types images input_type inputs max_tokens model output_dimension priority texts truncate"
_LABEL_FIELDS = frozenset({"priority"})
_TELLING_FIELDS = ("preamble", "prompt_truncation", "citation_quality", "force_single_step", "raw_prompting")
_OWN_MODEL = r"(?i)(?:cohere|command|c4ai|(?:tiny-)?aya|north)\b"


class _Generation(Generic):
    provider = "cohere"
    label_fields = _LABEL_FIELDS
    finish_reasons = MappingProxyType(chat.FINISH_REASONS)
    must_answer = True
    schema_fields = ("tools", "response_format")

    def amend_request(self, request: Request) -> None:
        request.describe({"top_p": request.value("p"), "top_k": request.value("k")})

    def tools_in(self, value: Any) -> list[Object]:
        return list(map(chat.tool_definition_of, as_objects(value)))

    def is_open_ended(self, request: Request) -> bool:
        return any(request.value(name) for name in ("connectors", "conversation_id", "preset"))

    def possible_usages(self, request: Request, usage: Usage) -> tuple[Usage, list[Usage]]:
        return usage, []


class _Chat(_Generation):
    known_fields = frozenset(_OF_V2.split())
    history_field = "messages"
    text_fields = ("documents",)
    last_event_hints = ("[DONE]",)

    def has_shape(self, request: Request, endpoint: Endpoint) -> bool:
        first = request.first_message()
        has_own_fields = bool(request.model) and request.fields.keys() <= self.known_fields
        return (has_own_fields or _names_own_model(request)) and "role" in first

    def input_message(self, raw: bytes) -> bytes:
        message = loads(raw)
        return content.input_message(chat.usual_message(message) if type(message) is dict else message)

    def read_body(self, body: Object, request: Request) -> Reply:
        return chat.read_body(body, request)

    def read_stream(self, events: bytes, request: Request) -> Reply:
        return chat.read_events(read_objects(events)[0], request)

    def is_last_event(self, name: bytes, data: bytes) -> bool:
        return data.startswith(DONE)

    def text_pieces(self, event: Object) -> Iterable[Piece]:
        return chat.pieces(event)


class _Generate(_Generation):
    known_fields = chat.V1_FIELDS
    answer_count_paths = ("num_generations",)
    last_event_hints = ("stream-end", '"is_finished":true', '"is_finished": true')

    def has_shape(self, request: Request, endpoint: Endpoint) -> bool:
        return _names_own_model(request) and type(request.value("prompt")) is str

    def read_body(self, body: Object, request: Request) -> Reply:
        return chat.read_v1_body(body, request)

    def read_stream(self, events: bytes, request: Request) -> Reply:
        return chat.read_v1_events(read_objects(events)[0], request)

    def framing(self, content_type: str, *, streams: bool) -> Framing | None:
        return json_lines_if_streamed(content_type, streams=streams)

    def is_last_event(self, name: bytes, data: bytes) -> bool:
        event = as_object(loads(data))
        return event.get("is_finished") is True or event.get("event_type") == "stream-end"

    def text_pieces(self, event: Object) -> Iterable[Piece]:
        return chat.v1_pieces(event)


class _ChatV1(_Generate):
    history_field = "chat_history"
    system_fields = ("preamble",)
    prompt_fields = ("message", "tool_results")
    stored_context_fields = ("conversation_id",)
    text_fields = (*system_fields, *prompt_fields, "documents")

    def has_shape(self, request: Request, endpoint: Endpoint) -> bool:
        is_telling = any(name in request.fields for name in _TELLING_FIELDS)
        return (is_telling or _names_own_model(request)) and type(request.value("message")) is str

    def input_message(self, raw: bytes) -> bytes:
        return chat.v1_message(as_object(loads(raw)))

    def prompt_messages(self, fields: Mapping[str, bytes], history: Sequence[bytes] = ()) -> list[bytes]:
        return chat.v1_new_messages(fields)


class _Embed(Embeddings):
    provider = "cohere"
    label_fields = _LABEL_FIELDS
    known_fields = frozenset(_OF_EMBED.split())
    prompt_fields = text_fields = ("texts", "inputs")

    def has_shape(self, request: Request, endpoint: Endpoint) -> bool:
        has_input = not request.fields.keys().isdisjoint(("texts", "images", "inputs"))
        return has_input and bool(re.match(r"(?i)(?:cohere|embed)-", request.model or ""))

    def amend_request(self, request: Request) -> None:
        request.describe({"dimensions": request.value("output_dimension")})

    def read_body(self, body: Object, request: Request) -> Reply:
        counts = as_object(body.get("meta"))
        usage = replace(chat.read_usage(counts, request.model or ""), output_tokens=None)
        billed = as_object(counts.get("billed_units"))
        if billed.get("image_tokens") or billed.get("images"):  # the table has only the rate for text, which is lower
            of_images = as_count(billed.get("image_tokens")) or 0
            read = (usage.input_tokens or 0) + of_images
            usage = replace(usage, input_tokens=read, input_image_tokens=of_images, unknown_fees=("image",))
        return Reply(response_id=as_text(body.get("id")), usages=(usage,), finished=True)


class _Rerank(Rerank):
    provider = "cohere"
    label_fields = _LABEL_FIELDS


def _names_own_model(request: Request) -> bool:
    """Many services have a `/v1/chat` that takes a message and a model, and few of those models are Cohere's."""
    return bool(re.match(_OWN_MODEL, request.model or ""))


DIALECTS = (
    _Chat("cohere.chat", Route("/v2/chat", "chat")),
    _ChatV1("cohere.chat_v1", Route("/v1/chat", "chat")),
    _Generate("cohere.generate", Route("/v1/generate", "text_completion")),
    _Embed("cohere.embed", Route("/v1/embed", "embeddings"), Route("/v2/embed", "embeddings")),
    _Rerank("cohere.rerank", Route("/v1/rerank", "rerank"), Route("/v2/rerank", "rerank")),
)
