"""OpenAI's APIs: their routes, and how each differs from the generic dialect."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from lumen_otel.core.dialects import registry
from lumen_otel.core.dialects.generic import Generic
from lumen_otel.core.dialects.known_fields import GATEWAY_LABELS
from lumen_otel.core.dialects.lenient_json import Object, as_object, as_objects, as_text, loads
from lumen_otel.core.dialects.openai import batches, chat, responses
from lumen_otel.core.dialects.reply import Reply
from lumen_otel.core.dialects.request import Request
from lumen_otel.core.dialects.retrieval import Embeddings
from lumen_otel.core.dialects.routes import Endpoint, Route
from lumen_otel.core.dialects.streams.coalesce import folded
from lumen_otel.core.dialects.streams.sse import DONE
from lumen_otel.core.model.usage import Usage

if TYPE_CHECKING:
    from lumen_otel.core.dialects.composing import Answer, Composed

_IMAGE_TOKENS = 6240  # a tall image of high quality from gpt-image-1
_GEMINI_BATCHES = "google.batches.retrieve"
_MEDIA_HINTS = ("[DONE]", '"error"', ".completed", ".done")


class _OpenAI(Generic):
    label_fields = GATEWAY_LABELS | {
        *("completion_window", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "routing_key"),
        *("safety_identifier", "service_tier", "storage_routing", "store", "user_security_context"),
    }
    collects_jobs = False

    def model_in(self, route_match: re.Match[str]) -> str | None:
        deployment = re.search("/deployments/([^/]+)/", route_match.string)  # Azure's
        return deployment[1] if deployment else None

    def streamed_texts(self, events: bytes, reply: Reply) -> tuple[str, ...]:
        return reply.streamed_texts  # every reader of this family joins them


class _Choices(_OpenAI):
    """Chat and the older completions, whose replies share a frame."""

    must_answer = is_bounded = True

    def read_body(self, body: Object, request: Request) -> Reply:
        return chat.read_body(body, request)

    def read_stream(self, events: bytes, request: Request) -> Reply:
        return chat.read_stream(events, request)

    def coalesce(self, events: bytes) -> bytes:
        return folded(events)


class _Chat(_Choices):
    history_field = "messages"
    has_bare_items = False

    def has_shape(self, request: Request, endpoint: Endpoint) -> bool:
        """A server with one model, such as llama.cpp, needs no name for it."""
        return "role" in request.first_message()

    def asks_for_usage(self, fields: Iterable[str]) -> bool:
        return "stream_options" in fields

    def compose(self, answer: Answer, request: Request, url: str, *, stream: bool) -> Composed:
        from lumen_otel.core.dialects.openai.composing import chat_reply  # only a replay needs it

        return chat_reply(answer, stream=stream, reports_usage=request.value("stream_options.include_usage") is True)


class _Completions(_Choices):
    def answers_asked(self, request: Request) -> int:
        prompts = request.value("prompt")
        is_batch = type(prompts) is list and prompts and type(prompts[0]) is not int  # numbers are token ids
        return super().answers_asked(request) * (len(prompts) if is_batch else 1)


class _TakesItems(_OpenAI):
    history_field: str | None = "input"


class _GivesResponse(_TakesItems):
    must_answer = collects_jobs = True

    def read_body(self, body: Object, request: Request) -> Reply:
        return responses.read_body(body, request)

    def read_stream(self, events: bytes, request: Request) -> Reply:
        return responses.read_stream(events, request)


class _Retrieval(_GivesResponse):
    history_field: str | None = None
    last_event_hints = ("[DONE]", '"error"', '"response"')


class _Responses(_GivesResponse):
    last_event_hints = _Retrieval.last_event_hints
    is_bounded = keeps_responses = True
    shapes = (("model", "input"), ("model", "previous_response_id"), ("model", "conversation"), ("model", "prompt"))

    def is_open_ended(self, request: Request) -> bool:
        return "prompt" in request.fields or super().is_open_ended(request)  # it names a stored one

    def tool_usages(self, request: Request) -> Sequence[Usage]:
        if b"image_generation" not in request.fields.get("tools", b""):
            return ()
        model = responses.image_tool_model(request.value("tools"))
        return [Usage(model, 1000, _IMAGE_TOKENS, output_image_tokens=_IMAGE_TOKENS, images=1)] if model else ()

    def compose(self, answer: Answer, request: Request, url: str, *, stream: bool) -> Composed:
        from lumen_otel.core.dialects.openai.composing import responses_reply  # only a replay needs it

        return responses_reply(answer, stream=stream)


class _Decisions(_TakesItems):
    """A model has other rates here than in the other APIs."""

    def read_units(self, usage: Object, model: str, tier: str | None) -> Usage:
        return replace(super().read_units(usage, model, tier), price_list="openai-decisions")

    def possible_usages(self, request: Request, usage: Usage) -> tuple[Usage, list[Usage]]:
        return super().possible_usages(request, replace(usage, price_list="openai-decisions"))


class _Embeddings(_OpenAI, Embeddings):
    """As the other vendors', with Azure's deployments."""


class _Images(_OpenAI):
    last_event_hints = _MEDIA_HINTS

    def amend_request(self, request: Request) -> None:
        request.attributes["gen_ai.output.type"] = "image"

    def read_body(self, body: Object, request: Request) -> Reply:
        reply = super().read_body(body, request)
        images = as_objects(body.get("data")) or [body]
        reply.answers = [({"content": [_image_part(image, body) for image in images]}, None)]
        made = sum(bool(image.get("b64_json") or image.get("url")) for image in images)
        reply.usages = (replace(reply.usages[0], images=made), *reply.usages[1:])
        return reply

    def possible_usages(self, request: Request, usage: Usage) -> tuple[Usage, list[Usage]]:
        images = self.answers_asked(request)
        plain, variants = super().possible_usages(request, replace(usage, images=images))
        return plain, [*variants, replace(plain, output_image_tokens=plain.output_tokens or 0)]

    def read_units(self, usage: Object, model: str, tier: str | None) -> Usage:
        units = super().read_units(usage, model, tier)
        # It need not say that its output is not text.
        is_itemised = usage.get("output_tokens_details")
        return units if is_itemised else replace(units, output_image_tokens=units.output_tokens or 0)


def _image_part(image: Object, body: Object) -> Object:
    if image.get("b64_json"):
        mime_type = f"image/{as_text(body.get('output_format')) or 'png'}"
        return {"type": "image", "source": {"type": "base64", "media_type": mime_type, "data": image["b64_json"]}}
    return {"type": "image", "source": {"url": image.get("url")}}


class _AnyFormat(_OpenAI):
    def accepts_non_object(self, parsed: Any) -> bool:
        return True


class _Speech(_OpenAI):
    last_event_hints = _MEDIA_HINTS
    is_bounded = True

    def amend_request(self, request: Request) -> None:
        request.attributes["gen_ai.output.type"] = "speech"

    def parse_body(self, body: bytes) -> Any:
        return as_object(loads(body)) if body[:1] == b"{" else {}

    def read_body(self, body: Object, request: Request) -> Reply:
        """Audio comes with no usage, and needs none where the model is billed by the characters that it was sent."""
        reply = super().read_body(body, request)
        if not body.get("error"):
            reply.usages = (_with_characters(reply.usages[0], request), *reply.usages[1:])
        return reply

    def possible_usages(self, request: Request, usage: Usage) -> tuple[Usage, list[Usage]]:
        return super().possible_usages(request, _with_characters(usage, request))

    def read_units(self, usage: Object, model: str, tier: str | None) -> Usage:
        units = super().read_units(usage, model, tier)
        return replace(units, output_audio_tokens=units.output_tokens or 0)


def _with_characters(usage: Usage, request: Request) -> Usage:
    return replace(usage, input_characters=len(as_text(request.value("input")) or ""))


class _Translations(_OpenAI):
    answers_in_text = True

    def has_shape(self, request: Request, endpoint: Endpoint) -> bool:
        return request.model is not None  # the rest is a file


class _Transcriptions(_Translations):
    last_event_hints = _MEDIA_HINTS


class _Agents(_AnyFormat):
    last_event_hints = ("[DONE]",)

    def is_last_event(self, name: bytes, data: bytes) -> bool:
        return data.startswith(DONE)


class _Batch(_OpenAI):
    collects_jobs = True


class _BatchStatus(_OpenAI):
    def read_body(self, body: Object, request: Request) -> Reply:
        first = next(iter(as_objects(body.get("operations"))), body)
        if not (as_text(first.get("name")) or "").startswith("batches/"):
            return batches.read_status(body)
        # Behind a gateway, the Gemini API's batches have the same path.
        return replace(registry.dialect_of(_GEMINI_BATCHES).read_body(body, request), jobs_api=_GEMINI_BATCHES)


class _FileContent(_AnyFormat):
    def read_result(self, line: bytes) -> Sequence[Usage] | None:
        return batches.read_result(line)


class _Models(Generic):
    def accepts_non_object(self, parsed: Any) -> bool:
        return type(parsed) is list


DIALECTS = (
    _Chat("openai.chat", Route("/chat/completions", "chat")),
    _Responses("openai.responses", Route("/responses", "chat")),
    _Embeddings("openai.embeddings", Route("/embeddings", "embeddings")),
    _Completions("openai.completions", Route("/completions", "text_completion")),
    _GivesResponse("openai.responses.compact", Route("/responses/compact", "compact")),
    _TakesItems("openai.responses.input_tokens", Route("/responses/input_tokens", "count_tokens", billable=False)),
    _Retrieval(
        "openai.responses.retrieve",
        Route("/responses/[^/]+", "retrieve_response", billable=False, method="GET"),
        Route("/responses/[^/]+/cancel", "cancel_response", billable=False),
    ),
    _OpenAI("openai.moderations", Route("/moderations", "moderation", billable=False)),
    _Decisions("openai.decisions", Route("/decisions", "decision")),
    _Images("openai.images", Route("/images/(?:generations|edits|variations)", "generate_content")),
    _Speech("openai.audio.speech", Route("/audio/speech", "generate_content")),
    _Transcriptions("openai.audio.transcriptions", Route("/audio/transcriptions", "transcription")),
    _Translations("openai.audio.translations", Route("/audio/translations", "translation")),
    _OpenAI("openai.videos", Route("/videos(?:/edits|/extensions|/[^/]+/remix)?", "generate_content")),
    _Batch(
        "openai.batches",
        Route("/batches", "create_batch"),
        shapes=(("input_file_id", "completion_window"),),
        unbounded="a batch whose requests are in a file",
    ),
    _OpenAI(
        "openai.fine_tuning",
        Route("/fine_tuning/jobs(?:/[^/]+/resume)?", "fine_tune"),
        shapes=(("model", "training_file"),),
        unbounded="a fine-tuning job",
    ),
    _BatchStatus(
        "openai.batches.retrieve",
        Route("/batches(?:/[^/]+)?", "retrieve_batch", billable=False, method="GET"),
        Route("/batches/[^/]+/cancel", "cancel_batch", billable=False),
    ),
    _FileContent(
        "openai.files.content",
        Route("/(?:v1|openai)/files/(?P<job>[^/]+)/content", "retrieve_file", billable=False, method="GET"),
    ),
    _OpenAI("openai.graders", Route("/fine_tuning/alpha/graders/run", "evaluate")),
    _OpenAI("openai.evals", Route("/evals/[^/]+/runs", "evaluate"), unbounded="an evaluation run"),
    _OpenAI("openai.assistants", Route("/threads(?:/[^/]+)?/runs(?:/[^/]+/submit_tool_outputs)?", "invoke_agent")),
    _Agents(
        "openai.agents",
        Route("/agents/(?:sessions(?:/[^/]+/events)?|automations/[^/]+/invocations)", "invoke_agent"),
        unbounded="a hosted agent's session",
    ),
    _AnyFormat(
        "openai.realtime",
        Route("/(?:realtime/calls|live/sessions)(?:/[^/]+/(?:accept|fork))?", "realtime"),
        unbounded="a live call",
    ),
    _OpenAI("openai.containers", Route("/containers", "create_container")),
    # Anthropic's SDK lists models at the same path.
    _Models("models", Route("/models(?:/[^/]+){0,2}", "list_models", billable=False, method="GET")),
)
