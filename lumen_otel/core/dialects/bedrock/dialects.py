"""Bedrock's APIs: their routes, their requests and their bounds."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

from msgspec.structs import replace

from lumen_otel.core.dialects import aws, content
from lumen_otel.core.dialects.bedrock import content as blocks
from lumen_otel.core.dialects.bedrock import converse, invoke
from lumen_otel.core.dialects.cohere import chat as cohere
from lumen_otel.core.dialects.generic import Generic
from lumen_otel.core.dialects.known_fields import KNOWN_FIELDS
from lumen_otel.core.dialects.lenient_json import Object, as_count, as_object, as_objects, as_text, loads
from lumen_otel.core.dialects.parts import content_parts
from lumen_otel.core.dialects.reply import Reply
from lumen_otel.core.dialects.request import Request
from lumen_otel.core.dialects.retrieval import Embeddings, Rerank, search_units
from lumen_otel.core.dialects.routes import Endpoint, Route
from lumen_otel.core.dialects.streams.aws_eventstream import AwsEventStream
from lumen_otel.core.dialects.streams.pieces import Piece
from lumen_otel.core.dialects.streams.sse import read_objects
from lumen_otel.core.model.model_names import without_arn
from lumen_otel.core.model.usage import Usage

if TYPE_CHECKING:
    from lumen_otel.core.dialects.composing import Answer, Composed
    from lumen_otel.core.dialects.streams.framing import Framing

_OF_CONVERSE = """
additionalModelRequestFields additionalModelResponseFieldPaths guardrailConfig inferenceConfig messages outputConfig
performanceConfig projectIdentifier promptVariables requestMetadata serviceTier system toolConfig
"""
_OF_VENDORS = """
amazon-bedrock-guardrailConfig api_version aspect_ratio backgroundRemovalParams cfg_scale colorGuidedGenerationParams
countPenalty embeddingConfig embeddingTypes embedding_types frequencyPenalty imageGenerationConfig imageVariationParams
inPaintingParams inputImage inputPrompt inputText inputType inputs maxOutputTokens maxTokens max_gen_len mediaSource
mode negative_prompt normalize numResults outPaintingParams presencePenalty samples schemaVersion singleEmbeddingParams
steps stopSequences strength style_preset taskType textGenerationConfig textToImageParams text_prompts texts topP
"""
_CONVERSE_FIELDS = frozenset(_OF_CONVERSE.split())
_INVOKE_FIELDS = KNOWN_FIELDS | _CONVERSE_FIELDS | cohere.V1_FIELDS | Rerank.known_fields | set(_OF_VENDORS.split())
_TELLING_FIELDS = ("anthropic_version", "inferenceConfig", "textGenerationConfig", "max_gen_len")
_FINISH_REASONS = {
    **Generic.finish_reasons,
    **cohere.FINISH_REASONS,
    **dict.fromkeys(("guardrail_intervened", "content_filtered", "CONTENT_FILTERED"), "content_filter"),
    **dict.fromkeys(("malformed_model_output", "malformed_tool_use"), "error"),
    **dict.fromkeys(("FINISH", "FINISHED", "STOP_CRITERIA_MET", "endoftext"), "stop"),
    **dict.fromkeys(("LENGTH", "model_length"), "length"),
}
_USUAL_NAME_OF_SETTING = {
    **dict.fromkeys(("maxTokens", "max_new_tokens", "maxTokenCount"), "max_tokens"),
    "temperature": "temperature",
    "topP": "top_p",
    "topK": "top_k",
}
_EVENTS, _CHUNKS = AwsEventStream(), aws.ChunkStream()


class _Bedrock(aws.OnBedrock, Generic):
    provider = "aws.bedrock"
    label_fields = frozenset({"performanceConfig", "projectIdentifier", "requestMetadata", "serviceTier"})


class _Converse(_Bedrock):
    known_fields = _CONVERSE_FIELDS
    cache_marker: str | None = "cachePoint"
    history_field = "messages"
    system_fields: tuple[str, ...] = ("system",)
    prompt_fields: tuple[str, ...] = ()
    tool_fields: tuple[str, ...] = ("toolConfig",)
    finish_reasons = MappingProxyType(_FINISH_REASONS)
    must_answer = is_bounded = True
    last_event_hints = ("metadata", "error")
    text_fields: tuple[str, ...] = ("system", "promptVariables")
    schema_fields: tuple[str, ...] = ("toolConfig", "outputConfig")
    maximum_paths: tuple[str, ...] = ("inferenceConfig.maxTokens", "additionalModelRequestFields.max_tokens")
    attachment_hint = blocks.ATTACHMENT_HINT

    def has_shape(self, request: Request, endpoint: Endpoint) -> bool:
        first = request.first_message()
        return "promptVariables" in request.fields or bool(first.get("role") and as_objects(first.get("content")))

    def amend_request(self, request: Request) -> None:
        request.attributes.pop("openai.request.service_tier", None)
        settings = as_object(request.value("inferenceConfig") or request.value("textGenerationConfig"))
        request.describe({usual: settings[name] for name, usual in _USUAL_NAME_OF_SETTING.items() if name in settings})

    def input_message(self, raw: bytes) -> bytes:
        message = loads(raw)
        if type(message) is dict:
            message["content"] = blocks.typed_content(message.get("content"))
        return content.input_message(message)

    def system_parts(self, value: Any) -> list[Object]:
        return content_parts(blocks.typed_content(value))

    def tools_in(self, value: Any) -> list[Object]:
        return blocks.tool_definitions(as_object(value))

    def read_body(self, body: Object, request: Request) -> Reply:
        return converse.read_body(body, request)

    def read_stream(self, events: bytes, request: Request) -> Reply:
        return converse.read_events([(event["type"], event) for event in read_objects(events)[0]], request)

    def framing(self, content_type: str, *, streams: bool) -> Framing | None:
        return _EVENTS if "amazon.eventstream" in content_type else None

    def is_last_event(self, name: bytes, data: bytes) -> bool:
        return name in (b"metadata", b"error")

    def text_pieces(self, event: Object) -> Iterable[Piece]:
        return converse.text_pieces(event)

    def attachment_kind(self, part: Object) -> Literal["image", "unmeasured"] | None:
        return blocks.attachment_kind(part) or super().attachment_kind(part)

    def is_attachment(self, part: Object) -> bool:
        return blocks.attachment_kind(part) is not None or super().is_attachment(part)

    def estimate(self, usage: Usage, endpoint: Endpoint, request: Request, reply: Reply) -> Usage:
        was_blocked = usage.input_tokens == 0 and "guardrail_intervened" in reply.finish_reasons  # before the model ran
        return usage if was_blocked else super().estimate(usage, endpoint, request, reply)

    def is_open_ended(self, request: Request) -> bool:
        return (
            b'"systemTool"' in request.fields.get("toolConfig", b"")
            or "promptVariables" in request.fields  # they fill a stored prompt
            or bool(request.value("additionalModelRequestFields.tools"))
            or super().is_open_ended(request)
        )

    def possible_usages(self, request: Request, usage: Usage) -> tuple[Usage, list[Usage]]:
        tier, latency = request.value("serviceTier.type"), request.value("performanceConfig.latency")
        plain = replace(usage, service_tier=as_text(tier), speed=as_text(latency))
        variants = [replace(plain, service_tier=None, speed=None)]  # to which Bedrock falls back
        texts = (*request.history, *request.fields.values())
        if marked := [raw for raw in texts if b'"cachePoint"' in raw or b'"ephemeral"' in raw]:
            read, for_an_hour = usage.input_tokens or 0, any(b'"1h"' in raw for raw in marked)
            variants.append(replace(plain, cache_write_tokens=read, cache_write_1h_tokens=read * for_an_hour))
        return plain, variants


class _Invoke(_Converse):
    """A text model of any vendor. Requests for Nova are nearly those of Converse."""

    known_fields = _INVOKE_FIELDS
    cache_marker = None
    system_fields = ("system", "preamble")
    prompt_fields = ("prompt", "inputText", "inputPrompt", *cohere.V1_PROMPT_FIELDS)
    tool_fields = ("toolConfig", "tools")
    last_event_hints = (aws.METRICS, "error")
    text_fields = (*system_fields, *prompt_fields, "documents")
    schema_fields = (*tool_fields, "response_format")
    maximum_paths = (
        *Generic.maximum_paths,
        *("inferenceConfig.maxTokens", "inferenceConfig.max_new_tokens", "textGenerationConfig.maxTokenCount"),
        *("max_gen_len", "maxTokens", "maxOutputTokens"),
    )
    answer_count_paths = ("n", "num_generations", "numResults")
    attachment_hint = re.compile(blocks.ATTACHMENT_HINT.pattern + b"|" + Generic.attachment_hint.pattern)

    def has_shape(self, request: Request, endpoint: Endpoint) -> bool:
        return _names_a_model(request) or any(name in request.fields for name in _TELLING_FIELDS)

    def amend_request(self, request: Request) -> None:
        super().amend_request(request)
        request.model = None  # the URL's sets the price, whatever the body says
        request.describe({"max_tokens": request.value("max_gen_len")})

    def prompt_messages(self, fields: Mapping[str, bytes], history: Sequence[bytes] = ()) -> list[bytes]:
        if fields.keys().isdisjoint(cohere.V1_PROMPT_FIELDS):
            return super().prompt_messages(fields, history)
        earlier = as_objects(loads(fields.get("chat_history", b"[]")))
        return [*filter(None, map(cohere.v1_message, earlier)), *cohere.v1_new_messages(fields)]

    def tools_in(self, value: Any) -> list[Object]:
        return super().tools_in(value) or list(map(cohere.tool_definition_of, as_objects(value)))

    def read_body(self, body: Object, request: Request) -> Reply:
        return _under_bedrocks_id(invoke.read_body(body, request), request)

    def read_stream(self, events: bytes, request: Request) -> Reply:
        return _under_bedrocks_id(invoke.read_stream(events, request), request)

    def framing(self, content_type: str, *, streams: bool) -> Framing | None:
        return _CHUNKS if "amazon.eventstream" in content_type else None

    def is_last_event(self, name: bytes, data: bytes) -> bool:
        return name == b"error" or aws.METRICS in as_object(loads(data))

    def text_pieces(self, event: Object) -> Iterable[Piece]:
        return invoke.text_pieces(event)

    def compose(self, answer: Answer, request: Request, url: str, *, stream: bool) -> Composed | None:
        from lumen_otel.core.dialects.anthropic.composing import message_reply  # only a replay needs it

        return message_reply(answer, url, stream=stream) if "anthropic_version" in request.fields else None


class _Embeddings(_Bedrock, Embeddings):
    known_fields = _INVOKE_FIELDS
    prompt_fields = text_fields = ("inputText", "texts", "inputs")

    def has_shape(self, request: Request, endpoint: Endpoint) -> bool:
        return _names_a_model(request)

    def read_body(self, body: Object, request: Request) -> Reply:
        usage = Usage(request.model or "", as_count(body.get("inputTextTokenCount")))
        return Reply(response_id=as_text(body.get("id")), usages=(usage,), finished=True)


class _Images(_Bedrock):
    known_fields = _INVOKE_FIELDS

    def has_shape(self, request: Request, endpoint: Endpoint) -> bool:
        return _names_a_model(request)

    def amend_request(self, request: Request) -> None:
        request.attributes["gen_ai.output.type"] = "image"

    def read_body(self, body: Object, request: Request) -> Reply:
        listed = body.get("images")
        encoded = listed if type(listed) is list else [made.get("base64") for made in as_objects(body.get("artifacts"))]
        images = [{"type": "image", "source": {"data": data}} for data in encoded if as_text(data)]
        usage = Usage(request.model or "", images=len(images))
        return Reply(usages=(usage,), finished=True, answers=[({"content": images}, None)])

    def possible_usages(self, request: Request, usage: Usage) -> tuple[Usage, list[Usage]]:
        asked = as_count(request.value("imageGenerationConfig.numberOfImages") or request.value("samples"))
        return Usage(usage.model, images=asked or 1), []


class _Rerank(_Bedrock, Rerank):
    """Bedrock bills by the search unit and reports none, so they are counted from the request."""

    known_fields = _INVOKE_FIELDS

    def has_shape(self, request: Request, endpoint: Endpoint) -> bool:
        return _names_a_model(request)

    def read_body(self, body: Object, request: Request) -> Reply:
        reply = super().read_body(body, request)
        units = search_units(*self.query_and_documents(request))
        reply.usages = (Usage(request.model or "", search_units=units, estimated=True),)
        return reply


class _AgentRerank(_Rerank):
    """The Rerank operation of `bedrock-agent-runtime`, whose model is named in the body."""

    known_fields = frozenset({"nextToken", "queries", "rerankingConfiguration", "sources"})

    def has_shape(self, request: Request, endpoint: Endpoint) -> bool:
        return "rerankingConfiguration" in request.fields

    def amend_request(self, request: Request) -> None:
        arn = request.value("rerankingConfiguration.bedrockRerankingConfiguration.modelConfiguration.modelArn")
        request.model = without_arn(arn) if as_text(arn) else None

    def query_and_documents(self, request: Request) -> tuple[Any, Any]:
        sources = [as_object(source.get("inlineDocumentSource")) for source in as_objects(request.value("sources"))]
        documents = [source.get("textDocument") or source.get("jsonDocument") for source in sources]
        return [query.get("textQuery") for query in as_objects(request.value("queries"))], documents


def _names_a_model(request: Request) -> bool:
    """InvokeModel's bodies have nothing in common, but its ids do: a vendor, a dot and a name with a version."""
    return request.is_json and bool(re.fullmatch(r"(?:[a-z-]+\.)?[a-z0-9]+\.[\w.:-]*\d[\w.:-]*", request.model or ""))


def _under_bedrocks_id(reply: Reply, request: Request) -> Reply:
    """Bedrock's id sets the price. Only where that hides the model, as a profile's does, is the body's name used."""
    if request.model and "." in request.model:
        reply.model = None
        reply.usages = tuple([replace(usage, model=request.model) for usage in reply.usages])
    return reply


def _invoking(model: str, operation: str) -> Route:
    return Route(f"/model/(?P<model>{model})/invoke(?P<stream>-with-response-stream)?", operation)


DIALECTS = (
    _Converse("bedrock.converse", Route("/model/(?P<model>.+)/converse(?P<stream>-stream)?", "chat")),
    _Embeddings("bedrock.embeddings", _invoking(r".*\.[\w-]*embed.*", "embeddings")),
    _Rerank("bedrock.rerank", _invoking(r".*\.rerank.*", "rerank")),
    _Images(
        "bedrock.images", _invoking(r".*(?:stability\.|amazon\.(?:titan-image|nova-canvas)).*", "generate_content")
    ),
    _Invoke("bedrock.invoke", _invoking(r"(?!.*(?:anthropic\.|claude)).+", "chat")),  # those are `anthropic.messages`
    _AgentRerank("bedrock.agent_rerank", Route("/rerank", "rerank", host="bedrock-agent-runtime")),
)
