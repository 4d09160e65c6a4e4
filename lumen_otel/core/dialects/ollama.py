"""Ollama's own API: chat, generate and embeddings."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

from lumen_otel.core.dialects import content
from lumen_otel.core.dialects.base import Dialect
from lumen_otel.core.dialects.known_fields import KNOWN_FIELDS
from lumen_otel.core.dialects.lenient_json import Object, as_count, as_object, as_objects, as_text, loads
from lumen_otel.core.dialects.reply import Reply
from lumen_otel.core.dialects.request import Request
from lumen_otel.core.dialects.retrieval import Embeddings
from lumen_otel.core.dialects.routes import Endpoint, Route
from lumen_otel.core.dialects.streams.json_lines import json_lines_if_streamed
from lumen_otel.core.dialects.streams.pieces import Piece
from lumen_otel.core.dialects.streams.sse import read_objects
from lumen_otel.core.model.usage import Usage

if TYPE_CHECKING:
    from lumen_otel.core.dialects.streams.framing import Framing

_OF_OLLAMA = """
context dimensions format height images input keep_alive logprobs messages model options prompt raw shift steps stream
suffix system template think tools top_logprobs truncate width
"""
_FIELDS = frozenset(_OF_OLLAMA.split())
_LABEL_FIELDS = frozenset({"keep_alive", "user"})
_TELLING_FIELDS = ("keep_alive", "think")
_SETTINGS = ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")
_NO_INFERENCE = ("load", "unload")  # the reasons given for a request that only moves a model in or out of memory


class _Generation(Dialect):
    """Chat and generate, whose replies differ only in where the text is."""

    provider = "ollama"
    known_fields = KNOWN_FIELDS | _FIELDS  # clients pass OpenAI's parameters too, which the server ignores
    label_fields = _LABEL_FIELDS
    finish_reasons = MappingProxyType(dict.fromkeys(_NO_INFERENCE, "stop"))
    last_event_hints = ('"done":true', '"done": true', '"error"')
    schema_fields = ("tools", "format")
    maximum_paths = ("options.num_predict",)
    attachment_hint = re.compile(rb'"images": ?\["')

    def amend_request(self, request: Request) -> None:
        request.stream = request.is_json and request.fields.get("stream") != b"false"
        options = as_object(request.value("options"))
        request.describe({name: options.get(name) for name in _SETTINGS})
        request.describe({"max_tokens": as_count(options.get("num_predict"))})
        if request.value("format"):
            request.attributes["gen_ai.output.type"] = "json"

    def input_message(self, raw: bytes) -> bytes:
        message = loads(raw)
        return content.input_message(_usual_message(message) if type(message) is dict else message)

    def read_body(self, body: Object, request: Request) -> Reply:
        return _read([body], request)

    def read_stream(self, events: bytes, request: Request) -> Reply:
        return _read(read_objects(events)[0], request)

    def framing(self, content_type: str, *, streams: bool) -> Framing | None:
        return json_lines_if_streamed(content_type, streams=streams)

    def is_last_event(self, name: bytes, data: bytes) -> bool:
        line = as_object(loads(data))
        return line.get("done") is True or bool(line.get("error"))

    def text_pieces(self, event: Object) -> Iterator[Piece]:
        for holder in (event, as_object(event.get("message"))):
            for key in ("response", "content", "thinking"):
                if as_text(holder.get(key)):
                    yield Piece((key,), holder, key)

    def attachment_kind(self, part: Object) -> Literal["image", "unmeasured"] | None:
        images = part.get("images")
        return None if type(images) is not list or not images else "image" if len(images) == 1 else "unmeasured"

    def is_attachment(self, part: Object) -> bool:
        return False  # images sit beside a message's text, which must still be counted

    def estimate(self, usage: Usage, endpoint: Endpoint, request: Request, reply: Reply) -> Usage:
        ran_nothing = any(reason in _NO_INFERENCE for reason in reply.finish_reasons)
        return usage if ran_nothing else super().estimate(usage, endpoint, request, reply)

    def is_open_ended(self, request: Request) -> bool:
        return False


class _Chat(_Generation):
    history_field = "messages"

    def has_shape(self, request: Request, endpoint: Endpoint) -> bool:
        first = request.first_message()
        return _has_own_fields(request) and "role" in first and type(first.get("content", "")) is str


class _Generate(_Generation):
    system_fields = ("system",)
    prompt_fields = ("prompt", "images")
    text_fields = ("system", "prompt", "suffix", "context")
    stored_context_fields = ("context",)

    def has_shape(self, request: Request, endpoint: Endpoint) -> bool:
        return _has_own_fields(request) and type(request.value("prompt")) is str

    def prompt_messages(self, fields: Mapping[str, bytes], history: Sequence[bytes] = ()) -> list[bytes]:
        prompt, images = (loads(fields.get(name, b"null")) for name in self.prompt_fields)
        message = content.input_message(_usual_message({"role": "user", "content": prompt, "images": images}))
        return [message] if message else []


class _Embeddings(Embeddings):
    label_fields = _LABEL_FIELDS
    provider = "ollama"
    known_fields = KNOWN_FIELDS | _FIELDS

    def has_shape(self, request: Request, endpoint: Endpoint) -> bool:
        return super().has_shape(request, endpoint) and request.fields.keys() <= self.known_fields

    def read_body(self, body: Object, request: Request) -> Reply:
        reply = super().read_body(body, request)  # some gateways answer in OpenAI's form at `/api/embeddings`
        if (count := as_count(body.get("prompt_eval_count"))) is not None:
            reply.usages = (Usage(reply.model or request.model or "", count),)
        return reply


def _has_own_fields(request: Request) -> bool:
    """Many web applications have an `/api/chat` too. Theirs name no model, or take fields that Ollama lacks."""
    is_telling = any(name in request.fields for name in _TELLING_FIELDS)
    return bool(request.model) and (is_telling or request.fields.keys() <= _FIELDS | {*_SETTINGS, "max_tokens"})


def _usual_message(message: Object) -> Object:
    """In the form of OpenAI's chat. Ids are left out: clients drop them, and results answer calls by their order."""
    images = message.get("images")
    return {
        "role": message.get("role"),
        "content": message.get("content"),
        "reasoning": message.get("thinking"),
        "images": [{"type": "image", "source": {"data": data}} for data in (images if type(images) is list else ())],
        "tool_calls": [{"function": call.get("function")} for call in as_objects(message.get("tool_calls"))],
    }


def _read(lines: list[Object], request: Request) -> Reply:
    """An unstreamed reply is like a stream of one line."""
    reply = Reply()
    texts: list[str] = []
    thoughts: list[str] = []
    calls: list[Object] = []
    images: list[Any] = []
    last: Object = {}
    for line in lines:
        if line.get("error"):
            reply.fail(line["error"])
        elif "done" in line or "message" in line or "response" in line:
            message, last = as_object(line.get("message")), line
            texts.append(as_text(message.get("content") or line.get("response")) or "")
            thoughts.append(as_text(message.get("thinking") or line.get("thinking")) or "")
            calls += as_objects(message.get("tool_calls"))
            images += filter(None, [as_text(line.get("image"))])
    if not last:
        return reply

    reply.model, reply.text = as_text(last.get("model")), "".join(texts)
    names = [as_text(as_object(call.get("function")).get("name")) for call in calls]
    reply.tool_calls = tuple(filter(None, names))
    reply.finished = last.get("done") is True and not reply.error_type
    if reason := as_text(last.get("done_reason")):
        reply.finish_reasons = (reason,)
    answer = {"content": reply.text, "thinking": "".join(thoughts), "tool_calls": calls, "images": images}
    reply.answers.append((_usual_message(answer), "tool_call" if calls and reason == "stop" else reason))
    read, written = as_count(last.get("prompt_eval_count")), as_count(last.get("eval_count"))
    reply.usages = (Usage(reply.model or request.model or "", read, written),)
    return reply


DIALECTS = (
    _Chat("ollama.chat", Route("/api/chat", "chat")),
    _Generate("ollama.generate", Route("/api/generate", "text_completion")),
    _Embeddings("ollama.embed", Route("/api/embed", "embeddings")),
    _Embeddings("ollama.embeddings", Route("/api/embeddings", "embeddings")),
)
