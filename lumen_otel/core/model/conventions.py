"""Read a span's attributes in any of the GenAI vocabularies: official, OpenInference and OpenLLMetry."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import Labels, SpanKind
from lumen_otel.core.model.usage import Usage

# The first of each that a span has applies. ClickHouse's queries are built from these too.
KINDS: dict[str, dict[str, SpanKind]] = {
    names.OPERATION: {
        "chat": "llm",
        "text_completion": "llm",
        "generate_content": "llm",
        "embeddings": "llm",
        "embedding": "llm",  # Spring AI, LangChain4j
        "call_llm": "llm",  # any-agent
        "execute_tool": "tool",
        "invoke_agent": "agent",
        "invoke_workflow": "agent",
    },
    "openinference.span.kind": {"llm": "llm", "embedding": "llm", "tool": "tool", "agent": "agent"},
    "traceloop.span.kind": {"tool": "tool", "agent": "agent", "workflow": "agent"},
    "llm.request.type": {"chat": "llm", "completion": "llm", "embedding": "llm"},
}
INPUT = (names.INPUT_TOKENS, "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
OUTPUT = (names.OUTPUT_TOKENS, "gen_ai.usage.completion_tokens", "llm.token_count.completion")
CACHE_READ = (
    names.CACHE_READ_TOKENS,
    "gen_ai.usage.cache_read_input_tokens",
    "llm.token_count.prompt_details.cache_read",
)
CACHE_WRITE = (
    names.CACHE_WRITE_TOKENS,
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "llm.token_count.prompt_details.cache_write",
)
REASONING = (
    names.REASONING_TOKENS,
    "gen_ai.usage.reasoning_tokens",
    "llm.usage.reasoning_tokens",
    "llm.token_count.completion_details.reasoning",
)
TIER = ("openai.response.service_tier", "gen_ai.openai.response.service_tier", "anthropic.response.service_tier")
DEFERRAL = "pydantic_ai.tool.deferral.name"
TOOL_NAME = (names.TOOL_NAME, "tool.name", "traceloop.entity.name")
AGENT_NAME = (names.AGENT_NAME, names.WORKFLOW_NAME, "agent.name", "traceloop.entity.name")
REQUEST_MODEL = (names.REQUEST_MODEL, "llm.request.model_name")
RESPONSE_MODEL = (names.RESPONSE_MODEL, "llm.response.model_name", "llm.model_name", "embedding.model_name")
PROVIDER = (names.PROVIDER, "gen_ai.system", "llm.provider", "llm.system")
AGENT = (names.AGENT_NAME, "agent.name")
USER = (names.USER_ID, "enduser.id", "traceloop.association.properties.user_id")
SESSION = (names.SESSION_ID, "traceloop.association.properties.session_id")
CACHE_WRITE_1H = ("anthropic.usage.cache_creation.ephemeral_1h_input_tokens",)
INPUT_AUDIO = ("llm.token_count.prompt_details.audio",)
OUTPUT_AUDIO = ("llm.token_count.completion_details.audio",)
UNKNOWN_MODEL = "unknown"
MERGED_TOOLS = "(merged tools)"  # ADK's name for a span that only sums up parallel tool calls

_NUMBERS = (int, float)
_GENAI_PREFIXES = ("gen_ai.", "llm.", "openinference.", "traceloop.")
# Each vocabulary keeps adding places for content, so a GenAI span's text passes only where it is known to hold none.
_CONTENT_FREE = (
    r"(lumen|server|code|network|thread)\..*|error\.type|user\.(id|hash|roles)|session\.(id|previous_id)"
    r"|http\.(request\.method|route)|url\.(scheme|path)"
    r"|gen_ai\.(system|(operation|provider|agent|workflow|tool)\.(name|id|type)|tool\.call\.id|conversation\.id"
    r"|evaluation\.name|output\.type|request\.(model|encoding_formats|reasoning\..*)|response\.(id|model|finish_reasons))"
    r"|.*\.(service_tier|system_fingerprint|span\.kind|model_name|stop_reason)|openai\.api\.type"
    r"|llm\.(provider|system|request\.type|finish_reason)|tool\.name|traceloop\.(entity|workflow)\.(name|path)"
)


class StatedCall(NamedTuple):
    """What a span says of its model call."""

    asked: str | None
    answered: str | None
    response_id: str | None
    usage: Usage | None

    @property
    def model(self) -> str:
        return self.answered or self.asked or UNKNOWN_MODEL


def stated_call(attributes: Mapping[str, Any]) -> StatedCall:
    asked, answered = request_model(attributes), response_model(attributes)
    stated_usage = usage(attributes, answered or asked or UNKNOWN_MODEL)
    return StatedCall(asked, answered, response_id(attributes), stated_usage)


def is_genai(attributes: Mapping[str, Any]) -> bool:
    return any(name.startswith(_GENAI_PREFIXES) for name in attributes)


def without_content(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if isinstance(value, _NUMBERS) or _is_content_free(name)}


@lru_cache(maxsize=4096)
def _is_content_free(name: str) -> bool:
    return bool(re.fullmatch(_CONTENT_FREE, name))


def kind_of(attributes: Mapping[str, Any]) -> SpanKind:
    labelled = False
    for name, kinds in KINDS.items():
        if (label := text(attributes, name)) is not None:
            labelled = True
            if label.lower() in kinds:
                return "span" if attributes.get(names.TOOL_NAME) == MERGED_TOOLS else kinds[label.lower()]
    # A chain that repeats its children's tokens says what it is, so it is not taken for a model call.
    has_usage = count(attributes, *INPUT, *OUTPUT) is not None
    return "llm" if has_usage and not labelled and (request_model(attributes) or response_model(attributes)) else "span"


def name_of(attributes: Mapping[str, Any], kind: SpanKind) -> str | None:
    if kind == "llm":
        return request_model(attributes)
    if kind == "tool":
        return text(attributes, *TOOL_NAME)
    if kind == "agent":
        return text(attributes, *AGENT_NAME)
    return None


def request_model(attributes: Mapping[str, Any]) -> str | None:
    return text(attributes, *REQUEST_MODEL)


def response_model(attributes: Mapping[str, Any]) -> str | None:
    return text(attributes, *RESPONSE_MODEL)


def is_deferred(attributes: Mapping[str, Any]) -> bool:
    """A tool that waits for an approval, or for work elsewhere. Its span may call that an error."""
    return bool(attributes.get(DEFERRAL))


def response_id(attributes: Mapping[str, Any]) -> str | None:
    return text(attributes, names.RESPONSE_ID)


def provider(attributes: Mapping[str, Any]) -> str | None:
    return text(attributes, *PROVIDER)


def host(attributes: Mapping[str, Any]) -> str | None:
    return text(attributes, names.SERVER_ADDRESS)


def labels(attributes: Mapping[str, Any]) -> Labels:
    """Those on the span itself."""
    tagged = attributes.items() if names.TAG_PREFIX in "".join(attributes) else ()
    tags = {name[len(names.TAG_PREFIX) :]: str(value) for name, value in tagged if name.startswith(names.TAG_PREFIX)}
    return Labels(
        text(attributes, *AGENT),
        text(attributes, *USER),
        text(attributes, *SESSION),
        text(attributes, names.CONVERSATION_ID),
        tags,
    )


def usage(attributes: Mapping[str, Any], model: str) -> Usage | None:
    input_tokens, output_tokens = count(attributes, *INPUT), count(attributes, *OUTPUT)
    if input_tokens is None and output_tokens is None:
        return None
    cache_read, cache_write = count(attributes, *CACHE_READ) or 0, count(attributes, *CACHE_WRITE) or 0
    if input_tokens is not None and cache_read + cache_write > input_tokens:
        input_tokens += cache_read + cache_write  # it copied Anthropic's count, which leaves the cache out
    return Usage(
        model,
        input_tokens,
        output_tokens,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
        cache_write_1h_tokens=count(attributes, *CACHE_WRITE_1H) or 0,
        reasoning_tokens=count(attributes, *REASONING) or 0,
        input_audio_tokens=count(attributes, *INPUT_AUDIO) or 0,
        output_audio_tokens=count(attributes, *OUTPUT_AUDIO) or 0,
        service_tier=text(attributes, *TIER),
    )


def text(attributes: Mapping[str, Any], *keys: str) -> str | None:
    for key in keys:
        if (value := attributes.get(key)) and isinstance(value, str):
            return value
    return None


def count(attributes: Mapping[str, Any], *keys: str) -> int | None:
    for key in keys:
        if (value := attributes.get(key)) is None:
            continue
        if isinstance(value, str) and value.isdecimal() and len(value) < 16:
            return int(value)
        if isinstance(value, _NUMBERS) and not isinstance(value, bool) and 0 <= value < 1e15:
            return int(value)
    return None
