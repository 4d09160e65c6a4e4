"""Messages as span attributes, for when the user has asked to export them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain

import msgspec

from lumen_otel.core import dialects
from lumen_otel.core.dialects.blobs import without_blobs
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.values import plain_value, to_json
from lumen_otel.core.system.fingerprints import SizedCache, fingerprint

MAX_ATTRIBUTE_BYTES = 512 * 1024

_converted: SizedCache[bytes] = SizedCache(32 * 1024 * 1024)


def model_content(
    endpoint: dialects.Endpoint,
    fields: dict[str, bytes],
    history: list[bytes],
    reply: dialects.Reply | None,
) -> names.Attributes:
    """All the arguments are masked already."""
    dialect = endpoint.dialect
    prompt = dialect.prompt_messages(fields, history)
    newest, is_cut = _newest_that_fit(chain(reversed(prompt), _newest_first(endpoint, history)))
    answer = dialect.output_messages(reply) if reply is not None else None
    attributes = bounded(
        {
            names.INPUT_MESSAGES: b"[%b]" % b",".join(newest) if newest else None,
            names.SYSTEM_INSTRUCTIONS: dialect.system_instructions(fields),
            names.TOOL_DEFINITIONS: dialect.tool_definitions(fields),
            names.OUTPUT_MESSAGES: msgspec.json.encode(answer) if answer else None,
        }
    )
    if is_cut:
        attributes[names.CONTENT_CUT] = True
    return attributes


def tool_content(arguments: dict[str, bytes], result: object, *, has_result: bool) -> names.Attributes:
    """Masked already: the arguments as they were encoded, and the result as it is shown."""
    plain = {name: plain_value(value) for name, value in arguments.items()}
    return bounded(
        {
            names.TOOL_ARGUMENTS: to_json(without_blobs(plain)),
            names.TOOL_RESULT: to_json(without_blobs(result)) if has_result else None,
        }
    )


def bounded(values: dict[str, bytes | None]) -> names.Attributes:
    """A value that is too large is left out whole, since half of one is not JSON."""
    attributes: names.Attributes = {}
    for name, value in values.items():
        if value is not None and len(value) > MAX_ATTRIBUTE_BYTES:
            attributes[names.CONTENT_CUT] = True
        elif value is not None:
            attributes[name] = value.decode("utf-8", "replace")
    return attributes


def _newest_first(endpoint: dialects.Endpoint, history: list[bytes]) -> Iterator[bytes]:
    """As elements of `gen_ai.input.messages`, each converted only the first time it is sent."""
    api = hash(endpoint.api)
    for message in reversed(history):
        if (converted := _converted.get(key := fingerprint(message) ^ api)) is None:
            converted = endpoint.dialect.input_message(message)
            _converted.put(key, converted, len(converted))
        yield converted


def _newest_that_fit(messages: Iterable[bytes]) -> tuple[list[bytes], bool]:
    """Takes the newest first, and gives them in the order sent. True if any were left out."""
    kept: list[bytes] = []
    room = MAX_ATTRIBUTE_BYTES - 1
    for message in filter(None, messages):
        room -= len(message) + 1
        if room < 0:
            return kept[::-1], True
        kept.append(message)
    return kept[::-1], False
