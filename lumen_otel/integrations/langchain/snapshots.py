"""Journal the checkpoint that a graph starts from, with each item of a list stored once however many turns hold it."""

from __future__ import annotations

import marshal
from typing import Any

from lumen_otel.core.model.values import encode_value, to_json
from lumen_otel.core.objects.classes import class_of
from lumen_otel.core.objects.loaded import model_parts
from lumen_otel.core.system.fingerprints import SizedCache, fingerprint
from lumen_otel.integrations.foreign import is_a
from lumen_otel.recording.open_span import OpenSpan
from lumen_otel.recording.steps.attempt import MAX_BODY_BYTES
from lumen_otel.storage.journal.callees import Attachment, sent_to
from lumen_otel.storage.journal.records import Sent
from lumen_otel.storage.journal.writer import SentWithContent

API = "langgraph.checkpoint.v1"
INPUT, OUTLINE, METADATA = "input", "outline", "metadata"
VALUE, WRITE = "value:", "write:"  # before a channel's name, and a pending write's position
STEP_OF_AN_EMPTY_CHECKPOINT = -2

_BOOKKEEPING = ("v", "id", "ts", "channel_versions", "versions_seen", "updated_channels")
_KEPT_OUTSIDE_THE_CHECKPOINT = ("DeltaChannel", "TranscriptChannel")
_ANY_SECRET = b'["Zq7-probe-4kX9w2"]'
_CACHE_BYTES = 32 * 1024 * 1024


class _Messages:
    """A saver makes every message anew on each turn, and marshal recognises one far faster than it can be encoded."""

    def __init__(self) -> None:
        self._known: SizedCache[bytes] = SizedCache(_CACHE_BYTES)

    def encoded(self, item: Any) -> bytes:
        if (known := class_of(item)).form != "pydantic":
            return encode_value(item)
        try:
            extra, given, private = model_parts(item)
            parts = (known.dictionary(item), extra, private, len(given))
            plain = marshal.dumps(parts, 2)  # later versions depend on reference counts
        except (TypeError, AttributeError, ValueError):  # it holds more than plain data
            return encode_value(item)
        key = fingerprint(plain) ^ hash((type(item), type(item).__qualname__))
        if (found := self._known.get(key)) is None:
            found = encode_value(item)
            self._known.put(key, found, len(found))
        return found


_messages = _Messages()


def namespace_of(loop: Any) -> str:
    return str(loop.config["configurable"].get("checkpoint_ns") or "")


def has_checkpoint(loop: Any) -> bool:
    return bool(loop.checkpoint_metadata.get("step") != STEP_OF_AN_EMPTY_CHECKPOINT)


def records(span: OpenSpan, loop: Any, given: Any) -> list[SentWithContent]:
    """One request for the input and single values, then one for each list. The outline is LangGraph's bookkeeping."""
    masker = span.destination.masker
    fields: dict[str, bytes] = {}
    lists: dict[str, list[bytes]] = {}
    masked: list[str] = []

    def keep(field: str, name: str, value: Any) -> None:
        encoded = encode_value(value)
        if len(encoded) <= MAX_BODY_BYTES:
            fields[field] = masker.named_value(name, encoded)
            if fields[field] != encoded:
                masked.append(field)

    if not loop.is_nested:
        keep(INPUT, INPUT, given)
    outline: dict[str, Any] = {"step": loop.checkpoint_metadata.get("step"), "masked": masked}
    if has_checkpoint(loop):
        values = _values(loop)
        for name, value in values.items():
            # A list under a name such as `passwords` is masked whole.
            if type(value) is list and value and masker.named_value(name, _ANY_SECRET) == _ANY_SECRET:
                encoded = list(map(_messages.encoded, value))
                lists[name] = masker.history(encoded)
                if lists[name] != encoded:
                    masked.append(VALUE + name)
            else:
                keep(VALUE + name, name, value)
        writes = loop.checkpoint_pending_writes
        for position, (_, channel, value) in enumerate(writes):
            keep(f"{WRITE}{position}", channel, value)
        fields[METADATA] = masker.value(encode_value(dict(loop.checkpoint_metadata)))
        bookkeeping = {key: loop.checkpoint.get(key) for key in _BOOKKEEPING}
        outline["checkpoint"] = {**bookkeeping, "channel_values": list(values)}
        outline["writes"] = [write[:2] for write in writes]
        outline["source"] = loop.checkpoint_metadata.get("source")
    fields[OUTLINE] = to_json(outline)

    def sent(number: int, channel: str | None) -> Sent:
        return sent_to(Attachment(API), span.span_id, number, span.start_ns, history_field=channel)

    of_lists = (SentWithContent(sent(number, name), {}, items) for number, (name, items) in enumerate(lists.items(), 2))
    return [SentWithContent(sent(1, None), fields, ()), *of_lists]


def _values(loop: Any) -> dict[str, Any]:
    values = dict(loop.checkpoint["channel_values"])
    for name, channel in loop.channels.items():
        is_elsewhere = is_a(channel, *_KEPT_OUTSIDE_THE_CHECKPOINT)
        if is_elsewhere and name in loop.checkpoint["channel_versions"] and channel.is_available():
            values[name] = channel.get()
    return values
