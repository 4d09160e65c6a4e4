"""Make a recorded chat request fit to be sent again: to the user's own endpoint, and with no side effect."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import msgspec

from lumen_otel.core.dialects.hosts import host_owner
from lumen_otel.core.dialects.lenient_json import as_object, as_objects, as_text, loads
from lumen_otel.core.dialects.registry import dialect_of
from lumen_otel.core.dialects.request import Request

_encode = msgspec.json.Encoder().encode

# These store the exchange, let another model answer, or only say how the answer is delivered.
_LEFT_OUT = frozenset(
    {"store", "metadata", "background", "models", "fallbacks", "route", "stream", "stream_options"}
    | {"anthropic_version", "anthropic_beta", "betas", "fallback_credit_token"}
)
# Beside those that make a request open-ended, these have the provider keep or do something.
_ACTING_FIELDS = ("thread", "multi_agent", "compound_custom", "storage_routing")
_PROGRAMS_TOOLS = (
    "bash_",
    "text_editor_",
    "memory_",
    "computer",
    "local_shell",
    "apply_patch",
)  # how their types start
_READ_ONLY_CONTEXT = "previous_response_id"  # an answer that is not stored adds nothing to it


class NotSendableError(ValueError):
    """The message says why, in a sentence."""


class Api(NamedTuple):
    """How a chat API is reached. The variables are those of its vendor's SDK."""

    url_variable: str
    usual_url: str
    path: str
    key_variables: tuple[str, ...]
    key_header: str = "authorization"
    headers: Mapping[str, str] = {}
    fields: Mapping[str, bytes] = {}  # which every request gets

    def address(self, model: str, recorded_url: str, environment: Mapping[str, str]) -> tuple[str, dict[str, str]]:
        """The URL and the headers. The recording chooses neither: it only keeps its prompts from a new vendor."""
        base = environment.get(self.url_variable, "").strip()
        key = next(filter(None, (environment.get(name, "").strip() for name in self.key_variables)), "")
        if not base:
            base = self.usual_url
            if not base or _place(base) != _place(recorded_url):
                raise NotSendableError(f"Set {self.url_variable} to the endpoint that is to get the recorded requests.")
            if not key and base.startswith("https:"):
                raise NotSendableError(f"Set {self.key_variables[0]}, or {self.url_variable} for a server with no key.")
        if not (key.isascii() and key.isprintable()):
            raise NotSendableError(f"{self.key_variables[0]} holds characters that no key has.")
        headers = {"content-type": "application/json", **self.headers}
        if key:
            headers[self.key_header] = f"Bearer {key}" if self.key_header == "authorization" else key
        if "://" not in base:  # as OLLAMA_HOST is often written
            base = f"http://{base}"
        return base.rstrip("/") + self.path.format(model=quote(model, safe="")), headers


class Resent(NamedTuple):
    body: bytes
    unknown_fields: tuple[str, ...]  # left out: their text was stored as hashes, and they could do anything


_OPENAI = Api("OPENAI_BASE_URL", "https://api.openai.com/v1", "/chat/completions", ("OPENAI_API_KEY",))
_GEMINI = Api(
    "GOOGLE_GEMINI_BASE_URL",
    "https://generativelanguage.googleapis.com",
    "/v1beta/models/{model}:generateContent",
    ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    key_header="x-goog-api-key",
)
APIS = {
    "openai.chat": _OPENAI,
    "openai.responses": _OPENAI._replace(path="/responses", fields={"store": b"false"}),
    "anthropic.messages": Api(
        "ANTHROPIC_BASE_URL",
        "https://api.anthropic.com",
        "/v1/messages",
        ("ANTHROPIC_API_KEY",),
        key_header="x-api-key",
        headers={"anthropic-version": "2023-06-01"},
    ),
    "google.generate": _GEMINI,
    "google.vertex.generate": _GEMINI,
    "bedrock.converse": Api(
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "", "/model/{model}/converse", ("AWS_BEARER_TOKEN_BEDROCK",)
    ),
    "cohere.chat": Api("CO_API_URL", "https://api.cohere.com", "/v2/chat", ("CO_API_KEY",)),
    "ollama.chat": Api(
        "OLLAMA_HOST", "http://127.0.0.1:11434", "/api/chat", ("OLLAMA_API_KEY",), fields={"stream": b"false"}
    ),
}


def resent(api: str, model: str, fields: Mapping[str, bytes], history: list[bytes]) -> Resent:
    """`api` is one of `APIS`. The answer is asked for whole, and is not to be stored."""
    dialect, reached = dialect_of(api), APIS[api]
    kept = {name: value for name, value in fields.items() if name not in _LEFT_OUT and name != "model"}
    if _provider_may_act(api, model, kept, history):
        raise NotSendableError(
            "A request has hosted tools or a stored conversation, through which the provider could act or bill more."
        )
    unknown = tuple(name for name in kept if name not in dialect.known_fields)
    body: dict[str, Any] = {} if "{model}" in reached.path else {"model": model}
    body |= {name: msgspec.Raw(value) for name, value in {**kept, **reached.fields}.items() if name not in unknown}
    if dialect.history_field and history:
        body[dialect.history_field] = list(map(msgspec.Raw, history))
    return Resent(_encode(body), unknown)


def _provider_may_act(api: str, model: str, fields: Mapping[str, bytes], history: list[bytes]) -> bool:
    if any(fields.get(name, b"null") != b"null" for name in _ACTING_FIELDS):
        return True
    tools = list(as_objects(loads(fields.get("tools", b"[]"))))
    for item in history:  # a conversation can bring more tools with it
        if b'"tools"' in item:
            tools += as_objects(as_object(loads(item)).get("tools"))
    hosted = [tool for tool in tools if not (as_text(tool.get("type")) or "").startswith(_PROGRAMS_TOOLS)]
    checked = {name: value for name, value in fields.items() if name != _READ_ONLY_CONTEXT}
    if tools:
        checked["tools"] = _encode(hosted)
    return dialect_of(api).is_open_ended(Request(model, fields=checked, history=history, is_json=True))


def _place(url: str) -> str | None:
    """A vendor's hosts count as one, and so do this machine's names."""
    host = urlsplit(url).netloc.replace("localhost", "127.0.0.1")
    return host_owner(host) or host
