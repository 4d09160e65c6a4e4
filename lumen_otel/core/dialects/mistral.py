"""What Mistral has beside OpenAI's dialect, in which its chat, embeddings and fill-in-the-middle are read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lumen_otel.core.dialects import content
from lumen_otel.core.dialects.generic import Generic
from lumen_otel.core.dialects.known_fields import KNOWN_FIELDS
from lumen_otel.core.dialects.lenient_json import Object, as_count, as_object, as_objects, as_text, loads
from lumen_otel.core.dialects.openai import chat
from lumen_otel.core.dialects.parts import content_parts
from lumen_otel.core.dialects.reply import Reply
from lumen_otel.core.dialects.request import Request
from lumen_otel.core.dialects.routes import Endpoint, Route
from lumen_otel.core.model.usage import Usage

_OF_OCR = """
bbox_annotation_format confidence_scores_granularity document document_annotation_format document_annotation_prompt
extract_footer extract_header id image_limit image_min_size include_blocks include_image_base64 model pages table_format
"""
_ANNOTATION_FIELDS = ("bbox_annotation_format", "document_annotation_format")


class _Ocr(Generic):
    provider = "mistral_ai"
    known_fields = frozenset(_OF_OCR.split())
    prompt_fields = ("document",)

    def has_shape(self, request: Request, endpoint: Endpoint) -> bool:
        return "ocr" in (request.model or "") and type(request.value("document")) is dict

    def prompt_messages(self, fields: Mapping[str, bytes], history: Sequence[bytes] = ()) -> list[bytes]:
        message = content.message("user", content_parts(loads(fields.get("document", b"null"))))
        return [message] if message else []

    def read_body(self, body: Object, request: Request) -> Reply:
        reply = Reply(as_text(body.get("model")), finished=True)
        pages = as_objects(body.get("pages"))
        reply.text = "\n\n".join([as_text(page.get("markdown")) or "" for page in pages])
        reply.answers.append(({"content": [reply.text, body.get("document_annotation")]}, None))
        processed = as_count(as_object(body.get("usage_info")).get("pages_processed")) or len(pages)
        fees = ("annotation",) if any(map(request.value, _ANNOTATION_FIELDS)) else ()
        reply.usages = (Usage(reply.model or request.model or "", pages=processed, unknown_fees=fees),)
        return reply

    def is_open_ended(self, request: Request) -> bool:
        return _pages_asked(request) is None

    def possible_usages(self, request: Request, usage: Usage) -> tuple[Usage, list[Usage]]:
        return Usage(usage.model, pages=_pages_asked(request) or usage.pages), []


class _Agents(Generic):
    """Chat with a stored agent, whose model, instructions and tools the request does not show."""

    provider = "mistral_ai"
    known_fields = KNOWN_FIELDS | {"agent_id"}
    label_fields = frozenset({"metadata", "prompt_cache_key", "service_tier"})
    history_field = "messages"
    has_bare_items = False
    must_answer = True

    def has_shape(self, request: Request, endpoint: Endpoint) -> bool:
        return "agent_id" in request.fields and bool(request.history)

    def read_body(self, body: Object, request: Request) -> Reply:
        return chat.read_body(body, request)

    def read_stream(self, events: bytes, request: Request) -> Reply:
        return chat.read_stream(events, request)


def _pages_asked(request: Request) -> int | None:
    """None where only the document knows."""
    pages = request.value("pages")
    if type(pages) is list and pages:
        return len(pages)
    return 1 if "image_url" in as_object(request.value("document")) else None


DIALECTS = (
    _Ocr("mistral.ocr", Route("/v1/ocr", "ocr")),
    _Agents("mistral.agents", Route("/v1/agents/completions", "chat")),
)
