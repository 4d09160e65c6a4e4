"""Mask a span that comes from elsewhere, and its content, as a recorded one would have been."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

from msgspec.structs import astuple, replace

from lumen_otel.core import dialects
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import NO_LABELS, SIDE_KINDS, Labels, Span
from lumen_otel.core.model.values import to_json
from lumen_otel.core.redaction.masker import Masker
from lumen_otel.storage.journal.exchanges import Exchange
from lumen_otel.storage.journal.records import Received
from lumen_otel.storage.otlp.reading.previews import reply_of

_LONGEST_REMEMBERED = 200  # characters


class SpanMasker(Masker):
    """Takes stored records apart for `Masker`'s methods, with short cuts for the many spans of an import."""

    def __init__(self, presets: Collection[str], patterns: Mapping[str, str], key: Callable[[], bytes]) -> None:
        super().__init__(presets, patterns, key)
        remembered = lru_cache(4096)(self.text)
        self.name = lambda text: remembered(text) if len(text) <= _LONGEST_REMEMBERED else self.text(text)
        self._are_plain = lru_cache(1024)(self._names_are_plain)
        self._clean: set[object] = set()

    def look_over(self, attribute_sets: Iterable[Mapping[str, Any]]) -> None:
        """One scan of a whole run's ids and names is much quicker than one for each, and seldom finds anything."""
        texts = {text for one in attribute_sets for text in _texts_in(one) if type(text) is str and text.isascii()}
        together = to_json(list(texts))
        self._clean = set(texts) if self.value(together) is together else set()

    def attributes(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        if self._are_plain(tuple(attributes)) and self._clean.issuperset(_texts_in(attributes)):
            return dict(attributes)
        return super().attributes(attributes)

    def labels(self, labels: Labels) -> Labels:
        if labels == NO_LABELS:
            return NO_LABELS
        if labels.tags:
            return super().labels(labels)
        agent, user, session, conversation = [text and self.name(text) for text in astuple(labels)[:4]]
        return Labels(agent, user, session, conversation)

    def imported_span(self, span: Span, rank: int, *, keeps_content: bool) -> Span:
        if span.kind in SIDE_KINDS and not keeps_content:
            span = replace(span, name=span.bare_name)
        masked = self.span(span, keeps_content=keeps_content)
        details = masked.details  # a new dict
        details[names.IMPORTED] = rank
        if span.parent_id is None:
            details.setdefault(names.IMPORTED_WRITER, self.name(span.writer))
        if not keeps_content:
            details.pop(names.OTHER_METADATA, None)
        return masked

    def exchange(self, exchange: Exchange) -> Exchange:
        sent = replace(exchange.sent, url=self.name(exchange.sent.url), fields=None)
        received = exchange.received and self.received(exchange.received, sent.api)
        request = self.request_of(exchange)
        return Exchange(sent, received) if request is None else Exchange.of(sent, received, *request)

    def request_of(self, exchange: Exchange) -> tuple[dict[str, bytes], list[bytes]] | None:
        """Not by `fields`: these may be a tool's, and a model's unknown ones were hidden when they were recorded."""
        request = exchange.request()
        return request and (self.named_values(request[0]), self.history(request[1]))

    def received(self, received: Received, api: str) -> Received:
        body, content_type = received.body, received.headers.get("content-type", "")
        if body is not None:
            may_be_a_stream = received.status is not None and not body.startswith(b"{")
            streamed_texts = reply_of(received, api).streamed_texts if may_be_a_stream else ()
            body = self.response_body(body, dialects.dialect_of(api), content_type, streamed_texts)
        effects = self.named_values(received.effects)
        return replace(
            received,
            headers=self.headers(received.headers),
            body=body,
            masked=received.masked or body != received.body or effects != received.effects,
            error_message=received.error_message and self.text(received.error_message),
            effects=effects,
        )

    def _names_are_plain(self, names: tuple[str, ...]) -> bool:
        return all(self.name(name) == name and not self.is_secret_attribute(name) for name in names)


def _texts_in(attributes: Mapping[str, Any]) -> list[object]:
    """None stands for a value that is more than texts and numbers."""
    texts: list[object] = []
    for value in attributes.values():
        if (kind := type(value)) is str:
            texts.append(value)
        elif kind is list:
            texts += [item if type(item) is str else None for item in value]
        elif kind is not int and kind is not float and kind is not bool:
            texts.append(None)
    return texts
