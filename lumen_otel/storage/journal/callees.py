"""What a step called and what else a tool did, as types, and how the journal's records spell them.

A `Sent` record has the shape of an HTTP request whatever was called, so the others are spelled with reserved words.
No other module knows those words.
"""

from __future__ import annotations

from collections.abc import Mapping
from hashlib import sha256

import msgspec

from lumen_otel.storage.journal.records import Sent

# Every call of a library's store has this field. It tells the store from others, but may be made up anew each time.
STORE_FIELD = "(store)"
_LONGEST_SETTING = 128
WEBSOCKET = "WS"  # in place of the method, for a websocket and for each step on it

COMMAND_API, ARGUMENTS_API, STDIN_API = "input.command", "input.arguments", "input.stdin"

_TOOL = "tool"
_RECONSTRUCTED = "RECONSTRUCTED"
_LANGCHAIN = "LANGCHAIN"
_ITEMS_BEFORE_ERROR = ""
_SHARED_STATE = "(shared state)"


class HttpModel(msgspec.Struct, frozen=True, gc=False):
    """A provider's API, as it was seen on the wire."""

    api: str
    method: str
    url: str  # without credentials


class LangChainModel(msgspec.Struct, frozen=True, gc=False):
    """A model that LangChain reached out of Lumen's sight, translated to the dialect `api`."""

    api: str
    class_name: str


class ReconstructedModel(msgspec.Struct, frozen=True, gc=False):
    """A model call that is known only from a span's attributes, translated to the dialect `api`."""

    api: str


class Tool(msgspec.Struct, frozen=True, gc=False):
    is_reconstructed: bool = False


class Attachment(msgspec.Struct, frozen=True, gc=False):
    """Content of a span that is no step, such as a retrieval, a graph's checkpoint, I/O or a run's input."""

    name: str


Model = HttpModel | LangChainModel | ReconstructedModel
Callee = Model | Tool | Attachment

TOOL = Tool()


def callee_of(sent: Sent) -> Callee:
    if sent.api == _TOOL:
        return Tool(is_reconstructed=sent.method == _RECONSTRUCTED)
    if sent.method == _RECONSTRUCTED:
        return ReconstructedModel(sent.api)
    if sent.method == _LANGCHAIN:
        return LangChainModel(sent.api, sent.url)
    return HttpModel(sent.api, sent.method, sent.url) if sent.method else Attachment(sent.api)


def sent_to(callee: Callee, span_id: str, attempt: int, time_ns: int, history_field: str | None = None) -> Sent:
    """The record of a request, as yet without its content."""
    match callee:
        case HttpModel(api, method, url):
            pass
        case Tool(is_reconstructed):
            api, method, url = _TOOL, _RECONSTRUCTED if is_reconstructed else "", ""
        case LangChainModel(api, class_name):
            method, url = _LANGCHAIN, class_name
        case ReconstructedModel(api):
            method, url = _RECONSTRUCTED, ""
        case Attachment(name):
            api, method, url = name, "", ""
    return Sent(span_id, attempt, time_ns, api, method, url, None, history_field)


def is_reconstructed(callee: Callee) -> bool:
    return isinstance(callee, ReconstructedModel) or (isinstance(callee, Tool) and callee.is_reconstructed)


class ToolEffects(msgspec.Struct, gc=False):
    """What a program could see of a tool's call besides its result. Each is an encoded value."""

    changed_arguments: dict[str, bytes] = {}
    items_before_error: bytes | None = None  # what a generator had yielded when it raised
    shared_state: bytes | None = None  # its changes to the state that its framework keeps

    @classmethod
    def read(cls, stored: Mapping[str, bytes]) -> ToolEffects:
        arguments = dict(stored)
        items, shared_state = arguments.pop(_ITEMS_BEFORE_ERROR, None), arguments.pop(_SHARED_STATE, None)
        return cls(arguments, items, shared_state)

    def stored(self) -> dict[str, bytes]:
        named = {
            _ITEMS_BEFORE_ERROR: self.items_before_error,
            **self.changed_arguments,
            _SHARED_STATE: self.shared_state,
        }
        return {name: value for name, value in named.items() if value is not None}


def without_texts(fields: Mapping[str, bytes]) -> dict[str, bytes]:
    """A bulk embedding request's masked fields, as they are stored and matched."""
    return {
        name: value if len(value) <= _LONGEST_SETTING else b'"sha256:%b"' % sha256(value).hexdigest().encode()
        for name, value in fields.items()
    }
