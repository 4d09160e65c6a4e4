"""What all of Google's APIs share: their keys, their errors and how they name a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lumen_otel.core.dialects.base import Dialect
from lumen_otel.core.dialects.google.fields import field
from lumen_otel.core.dialects.lenient_json import Object, as_object, as_text
from lumen_otel.core.dialects.reply import Reply
from lumen_otel.core.dialects.request import AttributeValue, Request
from lumen_otel.core.dialects.routes import Route
from lumen_otel.core.dialects.streams.sse import read_objects

GEMINI, VERTEX = "gcp.gemini", "gcp.vertex_ai"

_SETTINGS: Mapping[str, tuple[str, type[int | float]]] = {
    "maxOutputTokens": ("gen_ai.request.max_tokens", int),
    "candidateCount": ("gen_ai.request.choice.count", int),
    "seed": ("gen_ai.request.seed", int),
    "temperature": ("gen_ai.request.temperature", float),
    "topP": ("gen_ai.request.top_p", float),
    "topK": ("gen_ai.request.top_k", float),
    "frequencyPenalty": ("gen_ai.request.frequency_penalty", float),
    "presencePenalty": ("gen_ai.request.presence_penalty", float),
}


class Google(Dialect):
    """An API of the Gemini API or of Vertex AI. As it stands, it reads a reply that has no answer and no usage."""

    key_headers = Dialect.key_headers | {b"x-goog-api-key"}
    key_parameters = frozenset({"key", "$key", "access_token"})
    kept_query = frozenset({"alt", "$alt", "stream", "last_event_id", "pageSize"})
    label_fields = frozenset({"displayName", "display_name", "labels", "serviceTier", "service_tier", "store"})
    must_answer = False

    def __init__(self, api: str, *routes: Route) -> None:
        super().__init__(api, *routes)
        self.provider = VERTEX if api.startswith("google.vertex.") else GEMINI

    def amend_request(self, request: Request) -> None:
        request.attributes.pop("openai.request.service_tier", None)
        request.model = bare_model(request.model)

    def read_body(self, body: Object, request: Request) -> Reply:
        return Reply(response_id=as_text(body.get("name")), finished=True)

    def read_stream(self, events: bytes, request: Request) -> Reply:
        objects = read_objects(events)[0]
        return self.read_body(objects[-1], request) if objects else Reply()


def bare_model(name: Any) -> str | None:
    """A body names a model by its resource, such as `models/gemini-2.5-flash`."""
    return as_text((as_text(name) or "").rpartition("models/")[2])


def setting_attributes(config: Any) -> dict[str, AttributeValue]:
    """The span attributes of a generation config."""
    attributes: dict[str, AttributeValue] = {}
    for name, (attribute, kind) in _SETTINGS.items() if as_object(config) else ():
        value = field(config, name)
        if type(value) in (int, kind) and abs(value) < 2**63 and (name, value) != ("candidateCount", 1):
            attributes[attribute] = kind(value)
    return attributes
