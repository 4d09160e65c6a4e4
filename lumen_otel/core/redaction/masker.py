"""Mask whatever the program supplied, with one method for each type of thing that a recording holds."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from lumen_otel.core.dialects.blobs import without_inline_blobs
from lumen_otel.core.model.run import MAX_MESSAGE_CHARS, Failure, Labels, ModelCall, Span
from lumen_otel.core.model.values import plain_value, to_json
from lumen_otel.core.redaction import Redactor
from lumen_otel.core.redaction.cache import MaskCache
from lumen_otel.core.system.fingerprints import fingerprint
from lumen_otel.core.system.lru import LRU

if TYPE_CHECKING:
    from lumen_otel.core.dialects.base import Dialect
    from lumen_otel.core.model.events import Event
    from lumen_otel.core.model.usage import Usage

PREVIEW_CHARS = 300
_MAX_ERROR_TYPE_CHARS = 200
_MEDIA = ("audio/", "image/", "video/")


class Masker:
    """Decides how each type is masked, for recording, importing, anonymizing and exporting alike.

    A method for bytes returns the very object it was given when there is nothing to mask.
    """

    def __init__(self, presets: Collection[str], patterns: Mapping[str, str], key: Callable[[], bytes]) -> None:
        self._redactor = Redactor(presets, patterns, key)
        self._cache = MaskCache()
        self._latest_secret = ""
        self.secrets_added = 0  # when it rises, what was masked before may be masked differently
        # For each masked identity, what a budget knows it by on every machine. No recording holds these.
        self.name_digests: LRU[str, str] = LRU(10_000)
        # As `text`, for the few that come up again and again.
        self.name: Callable[[str], str] = lru_cache(maxsize=256)(self.text)

    def add_secret(self, secret: str) -> None:
        self._redactor.add_secret(secret)
        if secret != self._latest_secret:  # each model call adds its key
            self._latest_secret = secret
            self.secrets_added += 1

    def text(self, text: str) -> str:
        masked = self._redactor.mask_text(text)
        # A lone surrogate would fail the encoding of a whole batch of spans.
        return masked if masked.isascii() else masked.encode("utf-8", "replace").decode()

    def preview(self, text: str) -> str:
        """Masked first: a secret that was cut in two would no longer be recognised."""
        return shortened(self.text(text))

    # A model's request and response.

    def fields(self, fields: dict[str, bytes], known_fields: frozenset[str]) -> dict[str, bytes]:
        """A request's fields. One that its dialect does not know may hold anything, so all its strings are hidden."""
        masked, unchanged = fields.copy(), self._cache.unchanged
        for name, value in fields.items():
            is_known = name in known_fields
            if (key := fingerprint(value) ^ hash((name, is_known))) not in unchanged:
                masked[name] = self._mask_field(key, name, value, is_known=is_known)
        return masked

    def history(self, messages: list[bytes]) -> list[bytes]:
        """Each message is searched only the first time it is sent."""
        unchanged, masked, mask = self._cache.unchanged, self._cache.masked, self._redactor.mask_json
        return [one if (key := fingerprint(one)) in unchanged else masked(key, one, mask) for one in messages]

    def response_body(
        self,
        body: bytes,
        dialect: Dialect,
        content_type: str,
        streamed_texts: Sequence[str],
        coalesced: bytes | None = None,
    ) -> bytes:
        """`streamed_texts` are those that came in pieces, joined. `coalesced` says the same in fewer events."""
        # Gateways mislabel streams, so pieces count whatever the type says.
        if streamed_texts or dialect.is_stored_as_events(content_type, body):
            return self._redactor.mask_stream(body, streamed_texts, coalesced, pieces=dialect.text_pieces)
        return body if content_type.startswith(_MEDIA) else self._redactor.mask_json(body)

    def headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {self.name(name): self.name(value) for name, value in headers.items()}

    # The program's own values, encoded.

    def value(self, encoded: bytes) -> bytes:
        """Such as a tool's result."""
        return self._redactor.mask_json(encoded)

    def named_value(self, name: str, encoded: bytes) -> bytes:
        """A value under a name such as `api_key` is a secret whatever it looks like."""
        return self._redactor.mask_field(name, encoded)

    def named_values(self, values: Mapping[str, bytes]) -> dict[str, bytes]:
        """A tool's arguments, a step's effects or an event's fields. The names are masked too."""
        return {self.name(name): self._redactor.mask_field(name, value) for name, value in values.items()}

    # Spans and events.

    def span(self, span: Span, *, keeps_content: bool) -> Span:
        def preview(text: str | None) -> str | None:
            return self.text(text)[:MAX_MESSAGE_CHARS] if text and keeps_content else None

        failure = span.failure
        return replace(
            span,
            name=self.name(span.name),
            labels=self.labels(span.labels),
            call=span.call and self.model_call(span.call),
            failure=failure and self.failure(failure.type, failure.message if keeps_content else None),
            input_preview=preview(span.input_preview),
            output_preview=preview(span.output_preview),
            details=self.attributes(span.details) if span.details else {},
        )

    def model_call(self, call: ModelCall) -> ModelCall:
        name = self.name
        return replace(
            call,
            model=name(call.model),
            provider=call.provider and name(call.provider),
            host=call.host and name(call.host),
            usages=tuple(map(self.usage, call.usages)),
            cost=replace(call.cost, note=name(call.cost.note)) if call.cost.note else call.cost,
            tool_calls=tuple(map(name, call.tool_calls)),
            finish_reasons=tuple(map(name, call.finish_reasons)),
        )

    def usage(self, usage: Usage) -> Usage:
        model = self.name(usage.model)
        return usage if model == usage.model else replace(usage, model=model)

    def failure(self, kind: str, message: str | None) -> Failure:
        return Failure(self.text(kind)[:_MAX_ERROR_TYPE_CHARS], self.error_message(message) if message else None)

    def error_message(self, message: str) -> str:
        return without_inline_blobs(self.text(message))[:MAX_MESSAGE_CHARS]

    def event(self, event: Event, *, keeps_content: bool) -> Event:
        return replace(
            event,
            type=self.name(event.type),
            labels=self.labels(event.labels),
            message=event.message and self.text(event.message) if keeps_content else None,
            fields=json.loads(self.value(to_json(event.fields))) if keeps_content else {},
        )

    def identity(self, name: str) -> str:
        """A user's or an agent's name."""
        if (masked := self.text(name)) != name:
            self.name_digests.put(masked, hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:16])
        return masked

    def labels(self, labels: Labels) -> Labels:
        def masked(text: str | None) -> str | None:
            return text and self.text(text)

        return Labels(
            labels.agent and self.identity(labels.agent),
            labels.user_id and self.identity(labels.user_id),
            masked(labels.session_id),
            masked(labels.conversation_id),
            {self.text(key): self._named_attribute(key, value) for key, value in labels.tags.items()},
        )

    def attributes(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        return {self.name(name): self._named_attribute(name, value) for name, value in attributes.items()}

    def attribute(self, value: Any) -> Any:
        if isinstance(value, str):
            if value.startswith(("{", "[")):
                return self._redactor.mask_json(value.encode("utf-8", "replace")).decode()
            return self.text(str.__str__(value))
        if isinstance(value, Mapping):
            return self.attributes(value)
        if isinstance(value, list | tuple):
            return tuple(map(self.attribute, value))
        if isinstance(value, bytes):
            return self._redactor.mask_json(value)
        if isinstance(value, bool) or value is None:
            return value
        # Subclasses, such as NumPy's, and very large integers have no encoding in the journal.
        return int(value) if isinstance(value, int) and abs(value) < 2**63 else float(value)

    def is_secret_attribute(self, name: str) -> bool:
        return self._redactor.is_secret_name(name.rpartition(".")[2])

    def _named_attribute(self, name: str, value: Any) -> Any:
        if isinstance(value, str) and self._redactor.is_secret_name(last := name.rpartition(".")[2]):
            value = json.loads(self._redactor.mask_field(last, to_json(value)))
        return self.attribute(value)

    def _mask_field(self, key: int, name: str, value: bytes, *, is_known: bool) -> bytes:
        mask = partial(self._redactor.mask_field, name) if is_known else self._redactor.conceal
        return self._cache.masked(key, value, mask)


def shortened(text: str) -> str:
    return text if len(text) <= PREVIEW_CHARS else text[: PREVIEW_CHARS - 1] + "…"


def spelled_arguments(arguments: dict[str, bytes]) -> str:
    spelled = (f"{name}={plain_value(value)!r:.{PREVIEW_CHARS}}" for name, value in arguments.items())
    return shortened(", ".join(spelled))
